// Builds the binned matrix. On a GPU it is row-major: a node's rows are far apart, and one load
// then fetches all of a row's features.

enum { FEATURES_PER_THREAD = 8 };

struct Binning {
  unsigned char* cells;
  i64 row_bytes;
  const Column* columns;
  i64 features;
  i64 rows;
  const void* values;
  i64 value_bytes;
  i64 value_kind;  // NumPy's letter: f, i, u or b.
  i64 row_step;
  i64 feature_step;
  const void* edges;
  const i64* starts;
  int* missing;
  const i64* selected_rows;
  unsigned char* out;
};

DEVICE void write_cell(unsigned char* row, Column column, int bin) {
  unsigned char* cell = row + column.offset;
  if (column.mask == 0xff) *cell = bin;
  else if (column.mask == 0xffff) *(unsigned short*)cell = bin;
  else *(int*)cell = bin;
}

// Calls `work(row, feature)` for a few features of one row. A warp takes neighbouring rows.
template <class Work> DEVICE void for_each_thread_cell(const Binning& job, Work work) {
  i64 groups = (job.features + FEATURES_PER_THREAD - 1) / FEATURES_PER_THREAD;
  i64 warp = get_thread_index() / WARP, row = warp / groups * WARP + get_lane_index();
  int first = warp % groups * FEATURES_PER_THREAD;
  int stop = min((int)job.features, first + FEATURES_PER_THREAD);
  for (int feature = first; row < job.rows && feature < stop; feature++) work(row, feature);
}

DEVICE bool has_float32_values(const Binning& job) { return job.value_kind == 'f' && job.value_bytes == 4; }

DEVICE double convert_half(int bits) {
  int exponent = bits >> 10 & 31, mantissa = bits & 1023;
  if (exponent == 31) return __hiloint2double((bits & 0x8000) << 16 | 0x7FF00000 | mantissa, 0);
  double size = (double)((i64)(exponent ? mantissa | 1024 : 2 * mantissa) << exponent) * (1.0 / (1 << 25));
  return bits & 0x8000 ? -size : size;
}

// Element `index` of values of any type but float32, as NumPy would cast it.
DEVICE double load_as_double(const Binning& job, i64 index) {
  int size = job.value_bytes;
  u64 bits = size == 8   ? ((const u64*)job.values)[index]
             : size == 4 ? ((const unsigned*)job.values)[index]
             : size == 2 ? ((const unsigned short*)job.values)[index]
                         : ((const unsigned char*)job.values)[index];
  if (job.value_kind == 'f') return size == 8 ? __longlong_as_double(bits) : convert_half(bits);
  return job.value_kind == 'i' ? (double)((i64)(bits << (64 - 8 * size)) >> (64 - 8 * size)) : (double)bits;
}

template <class T> DEVICE int find_bin(const Binning& job, T value, int feature, int bins) {
  if (value != value) return 0;
  const T* edges = (const T*)job.edges + job.starts[feature];
  int below = 0;
  for (int remaining = bins - 2; remaining;) {
    int half = remaining >> 1;
    bool passed = edges[below + half] < value;
    below += passed ? half + 1 : 0, remaining = passed ? remaining - half - 1 : half;
  }
  return below + 1;
}

// `edges` are float32 for float32 values, else float64. `starts` has each feature's first edge.
KERNEL bin_values(const Binning job) {
  for_each_thread_cell(job, [&](i64 row, int feature) {
    Column column = job.columns[feature];
    i64 index = row * job.row_step + feature * job.feature_step;
    int bin = has_float32_values(job) ? find_bin(job, ((const float*)job.values)[index], feature, column.bins)
                                      : find_bin(job, load_as_double(job, index), feature, column.bins);
    if (!bin && job.missing) job.missing[feature] = 1;
    write_cell(job.cells + row * job.row_bytes, column, bin);
  });
}

// Converts `out`, in the CPU's column-major layout with column offsets `starts`, to `cells`.
KERNEL cells_from_columns(const Binning job) {
  for_each_thread_cell(job, [&](i64 row, int feature) {
    Column column = job.columns[feature];
    const unsigned char* column_cells = job.out + job.starts[feature];
    int bin = column.mask == 0xff ? column_cells[row] : ((const unsigned short*)column_cells)[row];
    write_cell(job.cells + row * job.row_bytes, column, bin);
  });
}

KERNEL cells_to_columns(const Binning job) {
  for_each_thread_cell(job, [&](i64 row, int feature) {
    Column column = job.columns[feature];
    unsigned char* column_cells = job.out + job.starts[feature];
    int bin = column.read_from_row(job.cells + row * job.row_bytes);
    if (column.mask == 0xff) column_cells[row] = bin;
    else ((unsigned short*)column_cells)[row] = bin;
  });
}

// Copies the `selected_rows` rows of the values to `out`, by column: as float64, unless they are
// float32.
KERNEL sample_values(const Binning job) {
  for_each_thread_cell(job, [&](i64 row, int feature) {
    i64 from = job.selected_rows[row] * job.row_step + feature * job.feature_step;
    i64 to = feature * job.rows + row;
    if (has_float32_values(job)) ((int*)job.out)[to] = ((const int*)job.values)[from];
    else ((double*)job.out)[to] = load_as_double(job, from);
  });
}

// Copies rows of `cells` to `out`. Each feature reads `selected_rows` from its offset in `starts`.
KERNEL sample_cells(const Binning job) {
  for_each_thread_cell(job, [&](i64 row, int feature) {
    Column column = job.columns[feature];
    int bin = column.read_from_row(job.cells + job.selected_rows[job.starts[feature] + row] * job.row_bytes);
    write_cell(job.out + row * job.row_bytes, column, bin);
  });
}
