// Runs CUDA kernels on one CPU thread, with a fiber for each of a block's threads. It checks
// logic, barriers and the size of shared memory; not speed, and only the races that its two
// orders of threads meet.
#undef _FORTIFY_SOURCE
#include <algorithm>
#include <cmath>
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ucontext.h>
#include <utility>
#if defined(__x86_64__)
#include <xmmintrin.h>
#endif
using std::max;
using std::min;

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads, blocks)
#define __shared__ static
#define DYNAMIC_SHARED(name) int* name = emulator::shared

static struct { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(8) float2 { float x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };

namespace emulator {
enum { MOST_THREADS = 256, SHARED_BYTES = 99 << 10, GUARD_BYTES = 1 << 16 };
enum Fault { NONE, BARRIER, SHARED_OVERRUN, BAD_LAUNCH };
struct Barrier { unsigned waiting, round; };
struct Fiber { jmp_buf state; bool made, done; char stack[1 << 15]; };
static Fiber fibers[MOST_THREADS];
static Barrier block, warps[MOST_THREADS / 32];
static jmp_buf host;
static long long exchanged[2][MOST_THREADS], idle;
alignas(16) static int shared[(SHARED_BYTES + GUARD_BYTES) / 4];
static void (*body)();
static int direction = 1;
static unsigned running;
static Fault fault;

[[noreturn]] static void resume(unsigned thread);

static unsigned after(unsigned first, unsigned size) { return first + (threadIdx.x - first + size + direction) % size; }

__attribute__((noinline)) static void pass_to(unsigned thread) {
  if (!_setjmp(fibers[threadIdx.x].state)) resume(thread);
}

static void run_fiber() {
  while (true) {
    body();
    Fiber& own = fibers[threadIdx.x];
    own.done = true;
    if (_setjmp(own.state)) continue;
    if (!--running) _longjmp(host, 1);
    do threadIdx.x = after(0, blockDim.x);
    while (fibers[threadIdx.x].done);
    resume(threadIdx.x);
  }
}

static void resume(unsigned thread) {
  Fiber& fiber = fibers[threadIdx.x = thread];
  if (fiber.made) _longjmp(fiber.state, 1);
  fiber.made = true;
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = fiber.stack, context.uc_stack.ss_size = sizeof fiber.stack;
  makecontext(&context, run_fiber, 0);
  setcontext(&context);
  abort();
}

static void wait(Barrier& barrier, unsigned first, unsigned size) {
  unsigned round = barrier.round;
  if (++barrier.waiting == size) barrier = {0, round + 1}, idle = 0;
  while (barrier.round == round) {
    unsigned next = after(first, size);
    if (fibers[next].done || ++idle > 1 << 20) fault = BARRIER, _longjmp(host, 1);
    pass_to(next);
  }
}

// Every lane offers a value; returns where the warp's 32 lie.
template <class T> long long* exchange(T value) {
  unsigned first = threadIdx.x & -32;
  long long* slots = exchanged[warps[first / 32].round & 1];
  memcpy(slots + threadIdx.x, &value, sizeof value);
  wait(warps[first / 32], first, 32);
  return slots + first;
}

__attribute__((noinline)) static void run_block() {
  for (unsigned thread = 0; thread < blockDim.x; thread++) fibers[thread].done = false;
  running = blockDim.x, direction = -direction;
  if (!_setjmp(host)) resume(direction > 0 ? 0 : blockDim.x - 1);
}

// Makes the processor flush denormals, as a kernel that was compiled wrongly would.
static void flush_denormals(bool on) {
#if defined(__x86_64__)
  _mm_setcsr(on ? _mm_getcsr() | 0x8040 : _mm_getcsr() & ~0x8040);
#else
  unsigned long long control;
  asm volatile("mrs %0, fpcr" : "=r"(control));
  asm volatile("msr fpcr, %0" : : "r"(on ? control | 1 << 24 : control & ~(1ull << 24)));
#endif
}

template <class Argument>
int launch(void (*kernel)(Argument), int blocks, int threads, int shared_bytes, int flushes, const void* argument, int size) {
  static void (*its_kernel)(Argument);
  static Argument its_argument;
  if (size != sizeof(Argument) || blocks < 1 || threads % 32 || threads > MOST_THREADS || shared_bytes > SHARED_BYTES)
    return BAD_LAUNCH;
  memcpy(&its_argument, argument, size);
  its_kernel = kernel, body = [] { its_kernel(its_argument); };
  blockDim.x = threads, gridDim.x = blocks, fault = NONE;
  char* guard = (char*)shared + shared_bytes;
  memset(guard, 0xCD, GUARD_BYTES);
  flush_denormals(flushes);
  for (blockIdx.x = 0; blockIdx.x < (unsigned)blocks && !fault; blockIdx.x++) {
    memset(shared, 0xAB, shared_bytes);  // A GPU does not clear it either.
    run_block();
  }
  flush_denormals(false);
  if (fault) {
    for (Fiber& fiber : fibers) fiber.made = false;
    block = {}, memset(warps, 0, sizeof warps);
  }
  return fault ? fault : std::count(guard, guard + GUARD_BYTES, (char)0xCD) < GUARD_BYTES ? SHARED_OVERRUN : NONE;
}

template <class To, class From> To bits_as(From value) {
  To result;
  memcpy(&result, &value, sizeof result);
  return result;
}
}  // namespace emulator

#define LAUNCHER(kernel)                                                                                     \
  extern "C" int launch_##kernel(int blocks, int threads, int shared, int flushes, const void* at, int size) { \
    return emulator::launch(kernel, blocks, threads, shared, flushes, at, size);                             \
  }

inline void __syncthreads() { emulator::wait(emulator::block, 0, blockDim.x); }
inline void __syncwarp() { emulator::exchange(0); }
template <class T> T __shfl_sync(unsigned, T value, int lane) {
  memcpy(&value, emulator::exchange(value) + lane, sizeof value);
  return value;
}
template <class T> T __shfl_xor_sync(unsigned all, T value, int mask) { return __shfl_sync(all, value, threadIdx.x % 32 ^ mask); }
template <class T> T __shfl_up_sync(unsigned all, T value, unsigned by) {
  return __shfl_sync(all, value, threadIdx.x % 32 - (threadIdx.x % 32 >= by ? by : 0));
}
inline unsigned __ballot_sync(unsigned, bool flag) {
  long long* flags = emulator::exchange((long long)flag);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; lane++) bits |= (unsigned)flags[lane] << lane;
  return bits;
}
template <class T> T atomicAdd(T* at, T value) { return std::exchange(*at, *at + value); }
inline int atomicXor(int* at, int value) { return std::exchange(*at, *at ^ value); }
inline int atomicMax(int* at, int value) { return std::exchange(*at, int{max(*at, value)}); }
inline int atomicMin(int* at, int value) { return std::exchange(*at, int{min(*at, value)}); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __float2int_rn(float value) { return (int)rintf(value); }
inline int __float_as_int(float value) { return emulator::bits_as<int>(value); }
inline float __int_as_float(int bits) { return emulator::bits_as<float>(bits); }
inline long long __double_as_longlong(double value) { return emulator::bits_as<long long>(value); }
inline double __longlong_as_double(long long bits) { return emulator::bits_as<double>(bits); }
inline double __hiloint2double(int high, int low) { return __longlong_as_double((unsigned long long)high << 32 | (unsigned)low); }
inline int __double2loint(double value) { return __double_as_longlong(value); }
inline int __double2hiint(double value) { return __double_as_longlong(value) >> 32; }
