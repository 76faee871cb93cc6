// Splits nodes that are small enough for one block each.

enum { ROWS_PER_THREAD = 4 };

// Each returns whether the node is pure.
DEVICE bool sum_targets(Rows& r) {
  double total[2], minimum = r.value(0), maximum = minimum;
  sum_in_order<double>(r.size, total, Targets{r, minimum, maximum});
  return set_mean(r, total, block_reduce(minimum, Min()), block_reduce(maximum, Max()));
}

DEVICE bool sum_classes(Rows& r, const Scratch& s) {
  for (int i = threadIdx.x; i - (int)threadIdx.x < r.size; i += blockDim.x) {
    bool last = i < r.size && (i == r.size - 1 || r.label(i) != r.label(i + 1));
    int run = compute_block_rank(last, r.runs);
    if (last) s.run_ends[run] = i + 1, s.run_by_label[(int)r.label(i)] = run;
  }
  __syncthreads();
  for (int run = 0, start = 0; run < r.runs; start = s.run_ends[run++]) {
    double total[1];
    Rows run_rows = r.part(start, s.run_ends[run] - start);
    sum_in_order<double>(run_rows.size, total, Weights{run_rows});
    if (threadIdx.x == 0) s.run_weights[run] = total[0];
    r.weight += total[0];
  }
  __syncthreads();
  return r.runs == 1;
}

DEVICE void load_rows(Rows& r, const Scratch& s) {
  double total[1];
  r.weight_scale = compute_scale(r.weight);
  if (r.runs) {
    return set_quantized_classes(r, s, [&](int run, int start) {
      int int_weight = 0, unused = 0;
      Rows run_rows = r.part(start, s.run_ends[run] - start);
      sum_in_order<float>(run_rows.size, total, Squares{run_rows, int_weight, unused});
      int_weight = block_reduce(int_weight, Add());
      if (threadIdx.x == 0) s.sums[run] = int_weight;
      return total[0];
    });
  }
  sum_in_order<float>(r.size, total, Spread{r});
  r.moment_scale = compute_scale(total[0]);
  int int_weight = 0, moments = 0;
  sum_in_order<float>(r.size, total, Squares{r, int_weight, moments});
  int_weight = block_reduce(int_weight, Add()), moments = block_reduce(moments, Add());
  set_quantized(r, s, int_weight, moments, total[0]);
}

DEVICE void search(const Plan& plan, const Rows& r, const Scratch& s, Search& g, i64 key, int* shared_memory) {
  int capacity = (int)plan.shared_words / r.planes();
  if (threadIdx.x == 0) begin_search(plan, r.size, g);
  for (bool should_search = true; should_search;) {
    if (threadIdx.x == 0) draw_group(plan, r.size, s, g, key, capacity);
    __syncthreads();
    auto fill = [&](int* histograms) {
      clear(histograms, r.planes() * g.bins);
      add_rows(plan, r, g, histograms, r.planes(), [&](int i) { return s.run_by_label[(int)r.label(i)]; });
      accumulate(r, g, histograms);
    };
    // Separate calls, so that the compiler knows which atomics are on shared memory.
    if (g.bins > capacity) fill(s.histograms);
    else if (g.bins) fill(shared_memory);
    score_group(plan, r, s, g, g.bins > capacity ? s.histograms : shared_memory);
    should_search = should_continue(plan, g);
    __syncthreads();
  }
  for (int k = threadIdx.x; k < g.drawn; k += blockDim.x) {  // Restores the identity.
    int other = draw_swap_index(key, k, plan.features);
    s.permutation[other] = other;
  }
}

// Moves left rows to the front and right rows, backwards, to the end: one pass keeps both in
// order. Returns the rows on the left.
DEVICE int partition(const Plan& plan, const Rows& r, const Scratch& s, Column column, Split split, Gap& gap, int* out) {
  int left = 0;
  for (int base = 0; base < r.size; base += ROWS_PER_THREAD * blockDim.x) {
    int first = base + get_warp_index() * WARP * ROWS_PER_THREAD + get_lane_index(), count = 0;
    int rows[ROWS_PER_THREAD], bins[ROWS_PER_THREAD], fields[ROWS_PER_THREAD][3];
    unsigned lefts[ROWS_PER_THREAD];
#pragma unroll
    for (int u = 0; u < ROWS_PER_THREAD; u++) {
      int i = min(first + u * WARP, r.size - 1);
      rows[u] = r.row(i), bins[u] = column.read_from_row(get_cells(plan, rows[u]));
      fields[u][0] = r.field(1, i), fields[u][1] = r.field(2, i), fields[u][2] = r.has_lows ? r.field(3, i) : 0;
    }
#pragma unroll
    for (int u = 0; u < ROWS_PER_THREAD; u++) {
      lefts[u] = __ballot_sync(ALL, first + u * WARP < r.size && goes_left(bins[u], split, s.sides, gap));
      count += __popc(lefts[u]);
    }
    int before = reserve_warp_offset(count, left);
#pragma unroll
    for (int u = 0; u < ROWS_PER_THREAD; before += __popc(lefts[u++])) {
      int i = first + u * WARP, rank = before + count_bits_before_lane(lefts[u]);
      if (i >= r.size) continue;
      int* to = out + (lefts[u] >> get_lane_index() & 1 ? rank : r.size - 1 - (i - rank));
      to[0] = rows[u], to[plan.stride] = fields[u][0], to[2 * plan.stride] = fields[u][1];
      if (r.has_lows) to[3 * plan.stride] = fields[u][2];
    }
  }
  gap = reduce_gap(gap);
  return left;
}

// Each block takes nodes from its thread group's queue until that is empty.
BOUNDED_KERNEL(MAX_THREADS, 2) split_nodes(const Plan plan) {
  DYNAMIC_SHARED(shared_memory);
  __shared__ double small[SMALL_WORDS / 2];
  __shared__ Search g;
  __shared__ int taken;
  const Scratch s = divide_scratch(plan, plan.global_memory + blockIdx.x * plan.global_words, (int*)small);
  for (int feature = threadIdx.x; feature < plan.features; feature += blockDim.x) s.permutation[feature] = feature;
  while (true) {
    if (threadIdx.x == 0) taken = atomicAdd(plan.counters + TAKEN + plan.thread_group, 1ull);
    __syncthreads();
    if (taken >= plan.count) return;
    Node& node = plan.level[plan.queue[taken]];
    Rows r = get_rows(plan, node, {});
    bool pure = plan.classes ? sum_classes(r, s) : sum_targets(r);
    bool splits = !pure && may_split(plan, r.size);
    if (splits) {
      load_rows(r, s);
      search(plan, r, s, g, node.key, shared_memory);
      splits = g.best_feature >= 0;
    }
    if (splits) {
      Column column = plan.columns[g.best_feature];
      Split split = normalize_split(g.best, column);
      Gap gap;
      int low = r.step > 0 ? node.start : node.start - r.size + 1;
      int left = partition(plan, r, s, column, split, gap, plan.moved + node.tree * plan.fields * plan.stride + low);
      if (threadIdx.x == 0) write_split(plan, r, s, node, g.best_feature, split, gap, low, left, -1);
    } else if (threadIdx.x == 0) {
      write_leaf(plan, r, s, node);
    }
    __syncthreads();
  }
}
