// Splits large nodes with the whole GPU. Kernels with a block per tile read the rows, and between
// them kernels with a block per node reduce the results. They run in this order.

enum { LARGE_WORDS = 320, MAX_TILE_ROWS = 8192 };
enum State { OPEN, SPLIT, LEAF };

struct LargeNode {
  Search search;
  Totals totals;
  Gap gap;
  int first_tile, tiles, left;
  State state;
};
static_assert(sizeof(LargeNode) <= 4 * LARGE_WORDS, "scratch.py reserves LARGE_WORDS for it");

struct Slot {
  Node& node;
  LargeNode& large;
  Scratch scratch;
};

DEVICE Slot get_slot(const Plan& plan, int slot) {
  int* global_memory = plan.global_memory + slot * plan.global_words;
  return {plan.level[plan.queue[slot]], *(LargeNode*)global_memory, divide_scratch(plan, global_memory + LARGE_WORDS, nullptr)};
}

DEVICE int count_tiles(const Plan& plan, int rows) { return (rows + (int)plan.tile_rows - 1) / (int)plan.tile_rows; }
DEVICE int get_run_size(const Scratch& s, int run) { return s.run_ends[run] - (run ? s.run_ends[run - 1] : 0); }

// A tile has room for two sums of each of its chunks.
DEVICE double* get_partials(const Plan& plan, i64 tile) { return plan.partials + tile * (plan.tile_rows / CHUNK) * 2; }

template <class T, int N, class Term> DEVICE void sum_tile(const Plan& plan, int tile, int size, Term term) {
  int chunks = plan.tile_rows / CHUNK;
  for (int chunk = 0; chunk < chunks; chunk += blockDim.x / LANES)
    sum_chunks<T, N>(chunk * CHUNK, size, get_partials(plan, tile) + chunk * N, chunks - chunk, term);
}

// Adds the chunks of some tiles one by one. Every warp does so, loading 32 values at a time.
template <int N> DEVICE void sum_tile_partials(const Plan& plan, int first, int tiles, double (&total)[N]) {
  int values_per_tile = plan.tile_rows / CHUNK * N, values = tiles * values_per_tile;
  auto value_at = [&](int offset) {
    return offset < values ? get_partials(plan, first + offset / values_per_tile)[offset % values_per_tile] : 0;
  };
  for (int n = 0; n < N; n++) total[n] = 0;
  double next = value_at(get_lane_index());
  for (int base = 0; base < values; base += WARP) {
    double current = next;
    next = value_at(base + WARP + get_lane_index());
#pragma unroll
    for (int lane = 0; lane < WARP; lane++) total[lane % N] += __shfl_sync(ALL, current, lane);
  }
}

// For each node: finds its classes' runs, and cuts them into tiles.
KERNEL cut_tiles(const Plan plan) {
  auto [node, large, s] = get_slot(plan, blockIdx.x);
  Rows r = get_rows(plan, node, {});
  for (int label = threadIdx.x; label - (int)threadIdx.x < plan.classes; label += blockDim.x) {
    int end = 0;
    for (int stop = r.size; end < stop;) {
      int middle = (end + stop) >> 1;
      if (r.label(middle) <= label) end = middle + 1;
      else stop = middle;
    }
    bool present = end && r.label(end - 1) == label;
    int run = compute_block_rank(present, r.runs);
    if (present) s.run_ends[run] = end;
  }
  if (!plan.classes && threadIdx.x == 0) s.run_ends[0] = r.size;
  for (int feature = threadIdx.x; feature < plan.features; feature += blockDim.x) s.permutation[feature] = feature;
  for (int lane = threadIdx.x; lane < r.lanes(); lane += blockDim.x) s.sums[lane] = 0;
  __syncthreads();
  int runs = max(1, r.runs);
  if (threadIdx.x == 0) {
    int tiles = 0;
    for (int run = 0; run < runs; run++) tiles += count_tiles(plan, get_run_size(s, run));
    large.totals = r, large.gap = {}, large.state = OPEN, large.tiles = tiles;
    large.first_tile = atomicAdd(plan.counters + TILES, (u64)tiles);
    begin_search(plan, r.size, large.search);
  }
  __syncthreads();
  for (int run = 0, first = large.first_tile; run < runs; run++) {
    int rows = get_run_size(s, run), tiles = count_tiles(plan, rows);
    for (int k = threadIdx.x; k < tiles; k += blockDim.x) {
      int start = s.run_ends[run] - rows + k * plan.tile_rows, size = min((int)plan.tile_rows, s.run_ends[run] - start);
      int segment = (i64)r.row(start + size / 2) * SEGMENT_COUNT / plan.rows;
      int rank = atomicAdd(plan.counters + SEGMENTS + segment, 1ull);
      plan.tiles[first + k] = {0, 0, (int)blockIdx.x, run, start, size, segment, rank};
    }
    first += tiles;
  }
}

// For each tile. Also orders the tiles by where their rows lie in the table, so that all trees
// later read the same cells at the same time, from the cache.
KERNEL sum_tiles(const Plan plan) {
  Tile& tile = plan.tiles[blockIdx.x];
  auto [node, large, s] = get_slot(plan, tile.slot);
  Rows r = get_rows(plan, node, large.totals).part(tile.start, tile.size);
  int earlier = 0;
  for (int segment = threadIdx.x; segment < tile.segment; segment += blockDim.x) earlier += plan.counters[SEGMENTS + segment];
  earlier = block_reduce(earlier, Add());
  if (threadIdx.x == 0) plan.tile_order[earlier + tile.rank] = blockIdx.x;
  if (r.runs) return sum_tile<double, 1>(plan, blockIdx.x, r.size, Weights{r});
  double minimum = r.value(0), maximum = minimum;
  sum_tile<double, 2>(plan, blockIdx.x, r.size, Targets{r, minimum, maximum});
  minimum = block_reduce(minimum, Min()), maximum = block_reduce(maximum, Max());
  if (threadIdx.x == 0) tile.minimum = minimum, tile.maximum = maximum;
}

// For each node, one warp.
KERNEL total_sums(const Plan plan) {
  auto [node, large, s] = get_slot(plan, blockIdx.x);
  Rows r = get_rows(plan, node, large.totals);
  bool pure = r.runs == 1;
  for (int run = 0, first = large.first_tile; run < r.runs; run++) {
    double total[1];
    int tiles = count_tiles(plan, get_run_size(s, run));
    sum_tile_partials(plan, first, tiles, total);
    if (threadIdx.x == 0) s.run_weights[run] = total[0];
    r.weight += total[0], first += tiles;
  }
  if (!r.runs) {
    double total[2], minimum = r.value(0), maximum = minimum;
    sum_tile_partials(plan, large.first_tile, large.tiles, total);
    for (int k = threadIdx.x; k < large.tiles; k += blockDim.x) {
      const Tile& tile = plan.tiles[large.first_tile + k];
      minimum = Min()(minimum, tile.minimum), maximum = Max()(maximum, tile.maximum);
    }
    pure = set_mean(r, total, block_reduce(minimum, Min()), block_reduce(maximum, Max()));
  }
  __syncthreads();
  if (threadIdx.x) return;
  r.weight_scale = compute_scale(r.weight), large.totals = r;
  if (pure || !may_split(plan, r.size)) large.state = LEAF, write_leaf(plan, r, s, node);
}

// For each tile, unless rows are sorted by class.
KERNEL spread_tiles(const Plan plan) {
  const Tile& tile = plan.tiles[blockIdx.x];
  auto [node, large, s] = get_slot(plan, tile.slot);
  if (large.state != OPEN) return;
  Rows r = get_rows(plan, node, large.totals).part(tile.start, tile.size);
  sum_tile<float, 1>(plan, blockIdx.x, r.size, Spread{r});
}

// A tile's rows are of one class, so its own histograms need one plane for them.
DEVICE int count_tile_planes(const Rows& r) { return (r.runs ? 1 : 2) + r.counted; }

// For each node. This and the next two repeat, a round for each group of features.
KERNEL draw_features(const Plan plan) {
  auto [node, large, s] = get_slot(plan, blockIdx.x);
  if (large.state != OPEN) return;
  Rows r = get_rows(plan, node, large.totals);
  double spread[1] = {};
  bool scales = !plan.round && !r.runs;
  if (scales && get_warp_index() == 0) sum_tile_partials(plan, large.first_tile, large.tiles, spread);
  __syncthreads();
  if (threadIdx.x == 0) {
    if (scales) large.totals.moment_scale = compute_scale(spread[0]);
    int capacity = min(plan.shared_words / count_tile_planes(r), plan.histogram_words / r.planes());
    draw_group(plan, r.size, s, large.search, node.key, capacity);
  }
  __syncthreads();
  clear(s.histograms, r.planes() * large.search.bins);
}

KERNEL fill_tiles(const Plan plan) {
  DYNAMIC_SHARED(shared_memory);
  __shared__ Search g;
  int tile_index = plan.tile_order[blockIdx.x];
  const Tile& tile = plan.tiles[tile_index];
  auto [node, large, s] = get_slot(plan, tile.slot);
  if (large.state != OPEN) return;
  Rows r = get_rows(plan, node, large.totals).part(tile.start, tile.size);
  for (int word = threadIdx.x; word < sizeof(Search) / 4; word += blockDim.x)
    ((int*)&g)[word] = ((const int*)&large.search)[word];
  __syncthreads();
  int run = tile.run, planes = count_tile_planes(r);
  if (planes * g.bins > plan.shared_words) {
    add_rows(plan, r, g, s.histograms, r.planes(), [=](int) { return run; });
  } else {
    clear(shared_memory, planes * g.bins);
    add_rows(plan, r, g, shared_memory, planes, [](int) { return 0; });
    for (int k = 0; k < g.count; k++)
      for (int plane = 0, bins = g.columns[k].bins; plane < planes; plane++) {
        const int* from = shared_memory + planes * g.starts[k] + plane * bins;
        int* to = s.histograms + r.planes() * g.starts[k] + (!r.runs ? plane : plane ? r.runs : run) * bins;
        for (int offset = threadIdx.x; offset < bins; offset += blockDim.x)
          if (from[offset]) atomicAdd(to + offset, from[offset]);
      }
  }
  if (plan.round) return;
  int int_weight = 0, moments = 0;
  sum_tile<float, 1>(plan, tile_index, r.size, Squares{r, int_weight, moments});
  int_weight = warp_reduce(int_weight, Add()), moments = warp_reduce(moments, Add());
  if (get_lane_index() == 0) atomicAdd(s.sums + run, int_weight);
  if (get_lane_index() == 0 && !r.runs) atomicAdd(s.sums + 1, moments);
}

// For each node. Counts those that need another round.
BOUNDED_KERNEL(MAX_THREADS, 2) score_features(const Plan plan) {
  Slot slot = get_slot(plan, blockIdx.x);
  LargeNode& large = slot.large;
  const Scratch& s = slot.scratch;
  if (large.state != OPEN) return;
  Rows r = get_rows(plan, slot.node, large.totals);
  if (!plan.round) {
    double squares[1];
    int first = large.first_tile;
    if (r.runs) {
      set_quantized_classes(r, s, [&](int run, int) {
        int tiles = count_tiles(plan, get_run_size(s, run));
        sum_tile_partials(plan, first, tiles, squares);
        first += tiles;
        return squares[0];
      });
    } else {
      int int_weight = s.sums[0], moments = s.sums[1];
      sum_tile_partials(plan, first, large.tiles, squares);
      __syncthreads();
      set_quantized(r, s, int_weight, moments, squares[0]);
    }
  }
  accumulate(r, large.search, s.histograms);
  score_group(plan, r, s, large.search, s.histograms);
  if (threadIdx.x) return;
  large.totals = r;
  if (should_continue(plan, large.search)) atomicAdd(plan.counters + SEARCHING, 1ull);
  else if (large.search.best_feature >= 0) large.state = SPLIT;
  else large.state = LEAF, write_leaf(plan, r, s, slot.node);
}

DEVICE unsigned* get_marks(const Plan& plan, i64 tile) { return plan.marks + tile * (plan.tile_rows / WARP); }

// For each tile: a bit for each row, which is 1 if it goes left.
KERNEL mark_tiles(const Plan plan) {
  int tile_index = plan.tile_order[blockIdx.x], left = 0;
  Tile& tile = plan.tiles[tile_index];
  auto [node, large, s] = get_slot(plan, tile.slot);
  if (large.state != SPLIT) return;
  Rows r = get_rows(plan, node, {}).part(tile.start, tile.size);
  Column column = plan.columns[large.search.best_feature];
  Split split = normalize_split(large.search.best, column);
  Gap gap;
  for (int base = get_warp_index() * WARP * ROWS_PER_THREAD; base < r.size; base += ROWS_PER_THREAD * blockDim.x) {
    int first = base + get_lane_index(), bins[ROWS_PER_THREAD];
#pragma unroll
    for (int u = 0; u < ROWS_PER_THREAD; u++)
      bins[u] = column.read_from_row(get_cells(plan, r.row(min(first + u * WARP, r.size - 1))));
#pragma unroll
    for (int u = 0; u < ROWS_PER_THREAD; u++) {
      unsigned lefts = __ballot_sync(ALL, first + u * WARP < r.size && goes_left(bins[u], split, s.sides, gap));
      if (get_lane_index() == 0) get_marks(plan, tile_index)[base / WARP + u] = lefts, left += __popc(lefts);
    }
  }
  left = block_reduce(left, Add()), gap = reduce_gap(gap);
  if (threadIdx.x) return;
  tile.left = left;
  atomicMax(&large.gap.missing, gap.missing), atomicMax(&large.gap.below, gap.below), atomicMin(&large.gap.above, gap.above);
}

// For each node, one warp.
KERNEL place_children(const Plan plan) {
  auto [node, large, s] = get_slot(plan, blockIdx.x);
  if (large.state != SPLIT) return;
  Tile* tiles = plan.tiles + large.first_tile;
  int left = 0;
  for (int k = threadIdx.x; k - (int)threadIdx.x < large.tiles; k += WARP) {
    int tile_left = k < large.tiles ? tiles[k].left : 0, prefix_sum = scan_warp(tile_left);
    if (k < large.tiles) tiles[k].left = left + prefix_sum - tile_left;
    left += __shfl_sync(ALL, prefix_sum, WARP - 1);
  }
  if (threadIdx.x) return;
  int feature = large.search.best_feature;
  Split split = normalize_split(large.search.best, plan.columns[feature]);
  large.left = left;
  write_split(plan, get_rows(plan, node, large.totals), s, node, feature, split, large.gap, node.start, left, 1);
}

// For each tile.
KERNEL move_tiles(const Plan plan) {
  __shared__ int prefix_sum[MAX_TILE_ROWS / WARP];
  __shared__ unsigned marks[MAX_TILE_ROWS / WARP];
  const Tile tile = plan.tiles[blockIdx.x];
  auto [node, large, s] = get_slot(plan, tile.slot);
  if (large.state != SPLIT) return;
  Rows r = get_rows(plan, node, {}).part(tile.start, tile.size);
  int words = (r.size + WARP - 1) / WARP, all_left = large.left;
  for (int word = threadIdx.x; word < words; word += blockDim.x)
    prefix_sum[word] = __popc(marks[word] = get_marks(plan, blockIdx.x)[word]);
  __syncthreads();
  if (get_warp_index() == 0) scan_in_place(prefix_sum, words);
  __syncthreads();
  int* out = plan.moved + node.tree * plan.fields * plan.stride + node.start;
  for (int base = threadIdx.x; base < r.size; base += ROWS_PER_THREAD * blockDim.x) {
    int fields[ROWS_PER_THREAD][4];
#pragma unroll
    for (int u = 0; u < ROWS_PER_THREAD; u++)
#pragma unroll
      for (int field = 0; field < 4; field++)
        fields[u][field] = field < plan.fields ? r.field(field, min(base + u * (int)blockDim.x, r.size - 1)) : 0;
#pragma unroll
    for (int u = 0; u < ROWS_PER_THREAD; u++) {
      int i = base + u * blockDim.x;
      if (i >= r.size) continue;
      unsigned lefts = marks[i / WARP];
      int rank = tile.left + prefix_sum[i / WARP] - __popc(lefts) + count_bits_before_lane(lefts);
      int* to = out + (lefts >> get_lane_index() & 1 ? rank : all_left + tile.start + i - rank);
#pragma unroll
      for (int field = 0; field < 4; field++)
        if (field < plan.fields) to[field * plan.stride] = fields[u][field];
    }
  }
}
