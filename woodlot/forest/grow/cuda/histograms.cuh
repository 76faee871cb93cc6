// Adds rows into the bins of a group of features.

enum { ROWS_IN_FLIGHT = 2, FETCHED_BYTES = 32 };

// A short row is fetched in one or two loads, as a load per feature would saturate the cache.
struct FetchedRow {
  uint4 low, high;
  const unsigned char* cells;

  DEVICE void fetch(const Plan& plan, int row) {
    cells = get_cells(plan, row);
    if (plan.row_bytes == 8) {
      uint2 both = *(const uint2*)cells;
      low.x = both.x, low.y = both.y;
    } else if (plan.row_bytes <= FETCHED_BYTES) {
      low = *(const uint4*)cells;
      if (plan.row_bytes > 16) high = ((const uint4*)cells)[1];
    }
  }

  DEVICE int bin(const Plan& plan, Column column) const {
    if (plan.row_bytes > FETCHED_BYTES) return column.read_from_row(cells);
    bool is_high = column.offset & 16, is_upper_half = column.offset & 8;
    unsigned even = is_high ? (is_upper_half ? high.z : high.x) : (is_upper_half ? low.z : low.x);
    unsigned odd = is_high ? (is_upper_half ? high.w : high.y) : (is_upper_half ? low.w : low.y);
    return column.read_from_word(column.offset & 4 ? odd : even);
  }
};

DEVICE void clear(int* histograms, int words) {
  for (int offset = threadIdx.x; offset < words; offset += blockDim.x) histograms[offset] = 0;
  __syncthreads();
}

// `get_plane(i)` is where a row's weight goes, among each feature's `planes`.
template <class GetPlane>
DEVICE void add_rows(const Plan& plan, const Rows& r, const Search& g, int* histograms, int planes, GetPlane get_plane) {
  int count = g.count;
  for (int base = threadIdx.x; base < r.size; base += ROWS_IN_FLIGHT * blockDim.x) {
    FetchedRow rows[ROWS_IN_FLIGHT] = {};
    int quantized[ROWS_IN_FLIGHT], moments[ROWS_IN_FLIGHT], row_planes[ROWS_IN_FLIGHT];
#pragma unroll
    for (int u = 0; u < ROWS_IN_FLIGHT; u++) {
      int i = base + u * blockDim.x < r.size ? base + u * blockDim.x : base;
      rows[u].fetch(plan, r.row(i));
      quantized[u] = __float2int_rn(r.scaled(i)), row_planes[u] = r.runs ? get_plane(i) : 0;
      moments[u] = r.runs ? 0 : __float2int_rn(r.moment(i) * r.moment_scale);
    }
    for (int k = 0; k < count; k++) {
      int start = g.starts[k];
      if (start < 0) continue;
      Column column = g.columns[k];
#pragma unroll
      for (int u = 0; u < ROWS_IN_FLIGHT; u++) {
        if (base + u * blockDim.x >= r.size) continue;
        int* bin = histograms + planes * start + rows[u].bin(plan, column);
        atomicAdd(bin + row_planes[u] * column.bins, quantized[u]);
        if (!r.runs) atomicAdd(bin + column.bins, moments[u]);
        if (r.counted) atomicAdd(bin + (planes - 1) * column.bins, 1);
      }
    }
  }
  __syncthreads();
}

// Turns every plane into running sums.
DEVICE void accumulate(const Rows& r, const Search& g, int* histograms) {
  int planes = r.planes();
  for (int k = 0, next_warp = 0; k < g.count; k++) {
    int bins = g.columns[k].bins;
    for (int plane = 0; g.starts[k] >= 0 && plane < planes;
         plane++, next_warp = next_warp + 1 < get_warp_count() ? next_warp + 1 : 0)
      if (next_warp == get_warp_index()) scan_in_place(histograms + planes * g.starts[k] + plane * bins, bins);
  }
  __syncthreads();
}
