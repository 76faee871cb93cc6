// Before the levels, draws each tree's rows. After them, lays the nodes out as the CPU does.

// A block for each tile of the table and each tree. With a stride of 0 it only counts the rows
// into `drawn`; otherwise `drawn` says where they go.
KERNEL take_rows(const Plan plan) {
  int tree = blockIdx.x % plan.trees, tile = blockIdx.x / plan.trees;
  i64 first = tile * plan.tile_rows, stop = min(plan.rows, first + plan.tile_rows), key = plan.draw_keys[tree];
  int size = plan.stride ? plan.drawn[blockIdx.x] : 0, takes_all = plan.takes_all[tree];
  for (i64 base = first; base < stop; base += ROWS_PER_THREAD * blockDim.x) {
    int rows[ROWS_PER_THREAD], count = 0;
    float weights[ROWS_PER_THREAD];
    unsigned taken[ROWS_PER_THREAD];
#pragma unroll
    for (int u = 0; u < ROWS_PER_THREAD; u++) {
      i64 offset = base + (get_warp_index() * ROWS_PER_THREAD + u) * WARP + get_lane_index();
      int row = offset >= stop ? 0 : plan.by_class ? plan.by_class[offset] : offset, draw_count = takes_all;
      i64 bits = hash_counter(key, row) & 0x7FFFFFFF;
      while (!takes_all && draw_count < MAX_DRAWS && bits >= plan.draw_levels[draw_count]) draw_count++;
      float weight = plan.weights ? plan.weights[row] : 1;
      if (plan.class_weights) weight *= plan.class_weights[(int)__int_as_float(plan.targets[row])];
      rows[u] = row, weights[u] = draw_count * weight;
      taken[u] = __ballot_sync(ALL, offset < stop && weights[u] > 0), count += __popc(taken[u]);
    }
    int before = reserve_warp_offset(count, size);
#pragma unroll
    for (int u = 0; u < ROWS_PER_THREAD; before += __popc(taken[u++])) {
      if (!plan.stride || !(taken[u] >> get_lane_index() & 1)) continue;
      int* to = plan.samples + tree * plan.fields * plan.stride + before + count_bits_before_lane(taken[u]);
      const int* target = plan.targets + ((i64)rows[u] << plan.numbers);
      to[0] = rows[u], to[plan.stride] = target[plan.numbers], to[2 * plan.stride] = __float_as_int(weights[u]);
      if (plan.fields > 3) to[3 * plan.stride] = target[0];
    }
  }
  if (!plan.stride && threadIdx.x == 0) plan.drawn[blockIdx.x] = size;
}

// From the deepest level up.
KERNEL count_subtrees(const Plan plan) {
  if (get_thread_index() >= plan.count) return;
  Node& node = plan.level[get_thread_index()];
  node.splits = 0, node.extras = node.extra_size;
  if (node.words[0] < 0) return;
  const Node* child = plan.next + node.words[2];
  node.splits = 1 + child[0].splits + child[1].splits;
  node.extras += child[0].extras + child[1].extras;
}

// From the roots down: numbers nodes as the CPU does, depth first and the smaller side first.
KERNEL write_trees(const Plan plan) {
  if (get_thread_index() >= plan.count) return;
  Node node = plan.level[get_thread_index()];
  if (plan.depth == 0) node.splits = node.extras = node.index = 0;
  i64 first_split = plan.tree_starts[2 * node.tree], first_extra = plan.tree_starts[2 * node.tree + 1];
  for (int word = 0; word < node.extra_size; word++)
    plan.out_extras[first_extra + node.extras + word] = plan.extras[node.extra + word];
  if (node.extra_size) node.words[1] = node.extras + (node.words[0] < 0 ? plan.classes : 0);
  if (node.words[0] >= 0) {
    Node* child = plan.next + node.words[2];
    child[0].index = node.words[2] = 1 + 2 * node.splits, child[1].index = child[0].index + 1;
    int first = child[0].size > child[1].size;
    int splits = node.splits + 1, extras = node.extras + node.extra_size;
    child[1 - first].splits = splits + child[first].splits, child[first].splits = splits;
    child[1 - first].extras = extras + child[first].extras, child[first].extras = extras;
    plan.split_features[first_split + node.splits] = node.words[0] >> FLAG_BITS;
    plan.split_gains[first_split + node.splits] = node.gain;
  }
  int* out = plan.out_words + 3 * (2 * first_split + node.tree + node.index);
  out[0] = node.words[0], out[1] = node.words[1], out[2] = node.words[2];
}

// A warp for each tree and feature, which adds that feature's gains in the CPU's order.
KERNEL sum_gains(const Plan plan) {
  i64 gain_index = get_thread_index() / WARP, tree = gain_index / plan.features;
  if (tree >= plan.trees) return;
  int feature = gain_index % plan.features;
  i64 stop = plan.tree_starts[2 * tree + 2];
  double sum = 0;
  for (i64 offset = plan.tree_starts[2 * tree] + get_lane_index(); offset - get_lane_index() < stop; offset += WARP) {
    bool is_match = offset < stop && plan.split_features[offset] == feature;
    double gain = offset < stop ? plan.split_gains[offset] : 0;
    for (unsigned remaining = __ballot_sync(ALL, is_match); remaining; remaining &= remaining - 1)
      sum += __shfl_sync(ALL, gain, __ffs(remaining) - 1);
  }
  if (get_lane_index() == 0) plan.gains[gain_index] = sum;
}
