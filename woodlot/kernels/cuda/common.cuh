// Binned values, random draws, and warp and block primitives.

#define DEVICE __device__ __forceinline__
#ifndef RESIDENT_BLOCKS
#define RESIDENT_BLOCKS 3
#endif
#define BOUNDED_KERNEL(threads, blocks) extern "C" __global__ __launch_bounds__(threads, blocks) void
#define KERNEL BOUNDED_KERNEL(MAX_THREADS, RESIDENT_BLOCKS)
#ifndef DYNAMIC_SHARED
#define DYNAMIC_SHARED(name) extern __shared__ int name[]
#endif
typedef long long i64;
typedef unsigned long long u64;

enum { MISSING_RIGHT = 1, IS_SET = 2, FLAG_BITS = 2 };  // As in flags.py.
enum { HAS_MISSING = 2, CATEGORICAL = 4 };
enum { WARP = 32, MAX_THREADS = 256 };
constexpr unsigned ALL = 0xffffffffu;

// A feature's location in a row of the binned matrix. No cell crosses a 32-bit word.
struct alignas(16) Column {
  int offset, bins, traits;
  unsigned mask;
  DEVICE int read_from_word(unsigned word) const { return word >> 8 * (offset & 3) & mask; }
  DEVICE int read_from_row(const unsigned char* row) const {
    return read_from_word(((const unsigned*)row)[offset >> 2]);
  }
};

DEVICE i64 hash_counter(i64 key, i64 number) {
  u64 z = (u64)key + ((u64)number + 1) * 0x9E3779B97F4A7C15ull;
  z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9ull;
  z = (z ^ (z >> 27)) * 0x94D049BB133111EBull;
  return z ^ (z >> 31);
}

DEVICE i64 get_thread_index() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }
DEVICE int get_lane_index() { return threadIdx.x % WARP; }
DEVICE int get_warp_index() { return threadIdx.x / WARP; }
DEVICE int get_warp_count() { return blockDim.x / WARP; }
DEVICE int count_bits_before_lane(unsigned flags) { return __popc(flags & ((1u << get_lane_index()) - 1)); }

struct Add { template <class T> DEVICE T operator()(T a, T b) const { return a + b; } };
struct Min { template <class T> DEVICE T operator()(T a, T b) const { return b < a ? b : a; } };
struct Max { template <class T> DEVICE T operator()(T a, T b) const { return b > a ? b : a; } };

template <class T, class Op> DEVICE T warp_reduce(T value, Op op) {
  for (int shift = 16; shift; shift >>= 1) value = op(value, __shfl_xor_sync(ALL, value, shift));
  return value;
}

#if __CUDA_ARCH__ >= 800
DEVICE int warp_reduce(int value, Add) { return __reduce_add_sync(ALL, value); }
DEVICE int warp_reduce(int value, Min) { return __reduce_min_sync(ALL, value); }
DEVICE int warp_reduce(int value, Max) { return __reduce_max_sync(ALL, value); }
#endif

template <class T, class Op> DEVICE T block_reduce(T value, Op op) {
  __shared__ T warp_values[1024 / WARP];
  value = warp_reduce(value, op);
  if (blockDim.x == WARP) return value;
  if (get_lane_index() == 0) warp_values[get_warp_index()] = value;
  __syncthreads();
  value = warp_values[0];
  for (int warp = 1; warp < get_warp_count(); warp++) value = op(value, warp_values[warp]);
  __syncthreads();
  return value;
}

// Returns `total` plus the `count` of each earlier warp, and adds all warps' counts to `total`.
DEVICE int reserve_warp_offset(int count, int& total) {
  __shared__ int warp_values[MAX_THREADS / WARP];
  int before = total;
  if (blockDim.x == WARP) {
    total += count;
    return before;
  }
  if (get_lane_index() == 0) warp_values[get_warp_index()] = count;
  __syncthreads();
  for (int warp = 0; warp < get_warp_count(); warp++) {
    if (warp == get_warp_index()) before = total;
    total += warp_values[warp];
  }
  __syncthreads();
  return before;
}

// Returns `total` plus the number of earlier threads with `flag`. Adds the block's count to
// `total`.
DEVICE int compute_block_rank(bool flag, int& total) {
  unsigned flags = __ballot_sync(ALL, flag);
  return reserve_warp_offset(__popc(flags), total) + count_bits_before_lane(flags);
}

DEVICE int scan_warp(int value) {
  for (int shift = 1; shift < WARP; shift <<= 1) {
    int earlier = __shfl_up_sync(ALL, value, shift);
    if (get_lane_index() >= shift) value += earlier;
  }
  return value;
}

// In-place prefix sum by one warp. Each lane takes an odd number of consecutive values, which
// avoids bank conflicts. Long arrays are usually in global memory, and use coalesced reads instead.
DEVICE void scan_in_place(int* values, int size) {
  int lane_size = (size + WARP - 1) / WARP | 1, sum = 0;
  if (lane_size > 17) {
    for (int index = get_lane_index(); index - get_lane_index() < size; index += WARP) {
      int prefix_sum = sum + scan_warp(index < size ? values[index] : 0);
      if (index < size) values[index] = prefix_sum;
      sum = __shfl_sync(ALL, prefix_sum, WARP - 1);
    }
    return __syncwarp();
  }
  int first = get_lane_index() * lane_size, stop = min(size, first + lane_size);
  for (int index = first; index < stop; index++) sum += values[index];
  sum = scan_warp(sum) - sum;
  for (int index = first; index < stop; index++) values[index] = sum += values[index];
  __syncwarp();
}
