// Work that the threads of a block, or the blocks of a grid, divide among them.

// Divides the rows of `entry_count` leaves, once for each of `group_count` groups, evenly among
// the blocks. Calls `process(entry, group, from, to)`, on all threads of the block, for each range
// of an entry's rows that falls to this block. `get_size(entry)` gives the entry's row count.
// Starting an entry costs `overhead` rows, and no block takes fewer than `min_length`.
template <class GetSize, class Process>
DEVICE void for_each_range(int entry_count, int group_count, int overhead, int min_length, GetSize get_size, Process process) {
  int total = 0;
  for (int entry = get_lane_index(); entry < entry_count; entry += WARP)
    if (int size = get_size(entry)) total += size + overhead;
  total = warp_reduce(total, Add());
  i64 length = max((i64)min_length, (i64)((total + gridDim.x - 1) / gridDim.x) * group_count);
  for (int group = 0; total && group < group_count; group++) {
    i64 begin = blockIdx.x * length - (i64)group * total;
    if (begin >= total) continue;
    if (begin + length <= 0) return;
    int low = max(0ll, begin), high = min((i64)total, begin + length);
    for (int first = 0, offset = 0; offset < high; first += WARP) {
      int size = first + get_lane_index() < entry_count ? get_size(first + get_lane_index()) : 0;
      int end = offset + scan_warp(size ? size + overhead : 0);
      int from = max(0, low - (end - size)), to = min(size, high - (end - size));
      offset = __shfl_sync(ALL, end, WARP - 1);
      for (unsigned lanes = __ballot_sync(ALL, from < to); lanes; lanes &= lanes - 1) {
        int lane = __ffs(lanes) - 1;
        process(first + lane, group, __shfl_sync(ALL, from, lane), __shfl_sync(ALL, to, lane));
      }
    }
  }
}

// Returns `total` plus the values of the threads up to and including this one, and adds all the
// block's values to `total`. A count must fit 32 bits.
DEVICE Sums scan_block(Sums value, Sums& total) {
  __shared__ Sums warp_totals[MAX_THREADS / WARP];
  for (int shift = 1; shift < WARP; shift <<= 1) {
    Sums earlier = {__shfl_up_sync(ALL, value.gradient, shift), __shfl_up_sync(ALL, value.hessian, shift),
                    __shfl_up_sync(ALL, (int)value.count, shift)};
    if (get_lane_index() >= shift) value = value + earlier;
  }
  if (get_lane_index() == WARP - 1) warp_totals[get_warp_index()] = value;
  __syncthreads();
  for (int warp = 0; warp < get_warp_count(); warp++) {
    if (warp == get_warp_index()) value = value + total;
    total = total + warp_totals[warp];
  }
  __syncthreads();
  return value;
}

// Sorts `size` keys, a power of two, with a bitonic network. Begins and ends with a barrier.
DEVICE void sort_keys(i64* keys, int size) {
  __syncthreads();
  for (int run = 2; run <= size; run <<= 1)
    for (int gap = run >> 1; gap; gap >>= 1) {
      for (int pair = threadIdx.x; pair < size / 2; pair += blockDim.x) {
        int index = 2 * pair - (pair & (gap - 1));
        i64 first = keys[index], second = keys[index + gap];
        if ((first > second) == !(index & run)) keys[index] = second, keys[index + gap] = first;
      }
      __syncthreads();
    }
}

// 64-bit counters in shared memory, which adds only 32 bits at a time at full speed.
template <int SIZE> struct SharedCounters {
  unsigned low[SIZE], high[SIZE];

  DEVICE void clear() {
    for (int index = threadIdx.x; index < SIZE; index += blockDim.x) low[index] = high[index] = 0;
    __syncthreads();
  }

  DEVICE void add(int index, unsigned value) {
    if (atomicAdd(low + index, value) > ~value) atomicAdd(high + index, 1u);
  }

  DEVICE void flush(u64* totals) {
    __syncthreads();
    for (int index = threadIdx.x; index < SIZE; index += blockDim.x)
      if (u64 sum = (u64)high[index] << 32 | low[index]) atomicAdd(totals + index, sum);
  }
};
