// Accumulates the histograms of a split batch's new leaves in shared memory.
//
// A cell is three 32-bit words, one in each plane of the table: the low bits of the gradients,
// each raised by OFFSET; the low bits of the hessians; and a word with three fields, for the row
// count and the carries of the other two. The thread whose addition overflows a field corrects the
// histogram in global memory, so a table takes any number of rows.
//
// For one-byte features the table is [bin][column], with COLUMNS columns. At any moment the lanes
// of a warp add to different columns, so with 32 columns there are no bank conflicts.

enum { OFFSET = 1 << 30, GRADIENT_CARRY = 11, HESSIAN_CARRY = 22, HISTOGRAM_THREADS = 1024, LOADS_IN_FLIGHT = 4 };
enum { FLUSH_COST = 768 };  // Clearing and flushing a table takes as long as adding this many rows.

struct ScaledPair { unsigned raised_gradient, hessian; };

DEVICE void add_to_histogram(const Boosting& job, u64* bin, i64 raised_gradient, i64 hessian, i64 count) {
  atomicAdd(bin, (u64)(raised_gradient - count * OFFSET));
  atomicAdd(bin + job.bin_count, (u64)hessian);
  atomicAdd(bin + 2 * job.bin_count, (u64)count);
}

// `find_bin()` gives the cell's bin in global memory, or null if it has none.
template <int CELLS, class FindBin>
DEVICE void add_to_cell(const Boosting& job, unsigned* cell, ScaledPair pair, FindBin find_bin) {
  unsigned addend = 1;
  if (atomicAdd(cell, pair.raised_gradient) > ~pair.raised_gradient) addend |= 1 << GRADIENT_CARRY;
  if (atomicAdd(cell + CELLS, pair.hessian) > ~pair.hessian) addend |= 1 << HESSIAN_CARRY;
  unsigned before = atomicAdd(cell + 2 * CELLS, addend), after = before + addend;
  unsigned overflows = (before ^ addend ^ after) & (1 << GRADIENT_CARRY | 1 << HESSIAN_CARRY);
  if (!overflows && after > before) return;
  i64 count_overflow = overflows >> GRADIENT_CARRY & 1, gradient_overflow = overflows >> HESSIAN_CARRY,
      hessian_overflow = after < before;
  if (u64* bin = find_bin())
    add_to_histogram(job, bin, ((gradient_overflow << (HESSIAN_CARRY - GRADIENT_CARRY)) - count_overflow) * (1ll << 32),
                     ((hessian_overflow << (32 - HESSIAN_CARRY)) - gradient_overflow) * (1ll << 32),
                     count_overflow << GRADIENT_CARRY);
}

template <int CELLS> DEVICE void flush_cell(const Boosting& job, const unsigned* cell, u64* bin) {
  unsigned gradient = cell[0], hessian = cell[CELLS], fields = cell[2 * CELLS];
  i64 gradient_carries = (fields & ((1 << HESSIAN_CARRY) - 1)) >> GRADIENT_CARRY, hessian_carries = fields >> HESSIAN_CARRY;
  if (gradient | hessian | fields)
    add_to_histogram(job, bin, gradient_carries << 32 | gradient, hessian_carries << 32 | hessian, fields & ((1 << GRADIENT_CARRY) - 1));
}

DEVICE ScaledPair scale_pair(float2 pair, float2 scales) {
  return {(unsigned)((int)(pair.x * scales.x) + OFFSET), (unsigned)(int)(pair.y * scales.y)};
}

// A thread takes one word of a row, and begins at a byte that depends on its lane. A group of fewer
// than COLUMNS features has several columns for each.
template <int COLUMNS>
DEVICE void accumulate_bytes(const Boosting& job, FeatureGroup group, const int* rows, int row_count, float2 scales, unsigned* table, u64* histogram) {
  constexpr int CELLS = 256 * COLUMNS;
  const int* bin_starts = job.byte_bin_starts + group.offset;
  int word_shift = __ffs(group.word_count) - 1, byte_mask = 4 * group.word_count - 1;
  int first_column = 4 * get_lane_index() % COLUMNS, rotation = get_lane_index() / (COLUMNS / 4);
  const unsigned char* cells = job.cells + group.offset + (first_column & byte_mask);
  int stride = blockDim.x >> word_shift;
  for (int first = threadIdx.x >> word_shift; first < row_count; first += LOADS_IN_FLIGHT * stride) {
    unsigned indices[LOADS_IN_FLIGHT], words[LOADS_IN_FLIGHT];
    float2 pairs[LOADS_IN_FLIGHT];
#pragma unroll
    for (int k = 0; k < LOADS_IN_FLIGHT; k++) indices[k] = rows[min(first + k * stride, row_count - 1)];
#pragma unroll
    for (int k = 0; k < LOADS_IN_FLIGHT; k++) {
      words[k] = *(const unsigned*)(cells + (u64)indices[k] * (unsigned)job.row_bytes);
      pairs[k] = job.gradients[indices[k]];
    }
#pragma unroll
    for (int k = 0; k < LOADS_IN_FLIGHT; k++) {
      if (first + k * stride >= row_count) break;
      ScaledPair pair = scale_pair(pairs[k], scales);
#pragma unroll
      for (int step = 0; step < 4; step++) {
        int byte = (step + rotation) & 3, bin = words[k] >> 8 * byte & 255, column = first_column + byte;
        add_to_cell<CELLS>(job, table + bin * COLUMNS + column, pair, [&] {
          int start = bin_starts[column & byte_mask];
          return start < 0 ? nullptr : histogram + start + bin;
        });
      }
    }
  }
  __syncthreads();
  // Four neighbouring lanes take four neighbouring bins, which are one sector of global memory.
  int column = threadIdx.x / 4 % COLUMNS, start = bin_starts[column & byte_mask];
  for (int bin = threadIdx.x / (4 * COLUMNS) * 4 + threadIdx.x % 4; start >= 0 && bin < 256; bin += blockDim.x / COLUMNS)
    flush_cell<CELLS>(job, table + bin * COLUMNS + column, histogram + start + bin);
}

// A thread takes a row. Bins that the table cannot hold are added in global memory.
template <int CELLS>
DEVICE void accumulate_wide(const Boosting& job, int feature, const int* rows, int row_count, float2 scales, unsigned* table, u64* histogram) {
  const unsigned short* column = (const unsigned short*)(job.column_cells + job.features[feature].column_start);
  histogram += job.features[feature].bin_start;
  for (int index = threadIdx.x; index < row_count; index += blockDim.x) {
    int row = rows[index], bin = column[row];
    ScaledPair pair = scale_pair(job.gradients[row], scales);
    if (bin < CELLS) add_to_cell<CELLS>(job, table + bin, pair, [&] { return histogram + bin; });
    else add_to_histogram(job, histogram + bin, pair.raised_gradient, pair.hessian, 1);
  }
  __syncthreads();
  for (int bin = threadIdx.x; bin < CELLS; bin += blockDim.x) flush_cell<CELLS>(job, table + bin, histogram + bin);
}

template <int COLUMNS> DEVICE void build_histograms(const Boosting& job, unsigned* table) {
  constexpr int CELLS = 256 * COLUMNS;
  float2 scales = {(float)get_scale(job, 0), (float)get_scale(job, 1)};
  auto get_size = [&](int index) {
    return job.split_batch[index].split.flags & NEEDS_HISTOGRAM ? (int)job.split_batch[index].counts : 0;
  };
  for_each_range(job.progress->split_batch_size, job.group_count, FLUSH_COST, FLUSH_COST, get_size,
      [&](int index, int group_index, int from, int to) {
    const SplitBatchEntry& entry = job.split_batch[index];
    const int* rows = get_row_buffer(job, entry.target_buffer) + entry.end - (int)entry.counts + from;
    FeatureGroup group = job.groups[group_index];
    u64* histogram = job.split_batch_histograms + 3 * job.bin_count * index;
    __syncthreads();
    for (int quad = threadIdx.x; quad < 3 * CELLS / 4; quad += blockDim.x) ((uint4*)table)[quad] = {0, 0, 0, 0};
    __syncthreads();
    if (group.word_count) accumulate_bytes<COLUMNS>(job, group, rows, to - from, scales, table, histogram);
    else accumulate_wide<CELLS>(job, group.offset, rows, to - from, scales, table, histogram);
  });
}

BOUNDED_KERNEL(HISTOGRAM_THREADS, 1) boost_build_histograms(const Boosting job) {
  DYNAMIC_SHARED(table);
  if (get_phase(job) > SPLITTING) return;
  if (job.table_columns == 32) build_histograms<32>(job, (unsigned*)table);
  else build_histograms<16>(job, (unsigned*)table);
}
