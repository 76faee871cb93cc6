// Chooses and applies the next split batch's splits as kernels/split_batches.py does, and advances
// `Progress`. One block runs this, and no other kernel of a step writes `Progress`.

enum { MIN_BATCH_SPLITS = 3, SELECTION_THREADS = 512 };
constexpr double MIN_GAIN_FRACTION = 0.4;

// Gives the leaves of the split batch that has just been partitioned their ranges of rows.
DEVICE void assign_row_ranges(const Boosting& job, int phase) {
  for (int index = threadIdx.x; index < job.progress->split_batch_size; index += blockDim.x) {
    SplitBatchEntry entry = job.split_batch[index];
    Leaf &parent = job.leaves[entry.split.leaf], &leaf = job.leaves[get_first_new_leaf(job, phase) + index];
    int boundary = entry.end - (int)entry.counts;
    parent.end = boundary, parent.buffer = entry.target_buffer;  // The root is its own parent.
    leaf.start = boundary, leaf.end = entry.end, leaf.buffer = entry.target_buffer;
  }
}

// A warp takes one of the split batch's leaves, and keeps its best candidate: of equals, the first
// feature's.
DEVICE void gather_candidates(const Boosting& job, int phase, Penalties penalties) {
  int leaf_count = phase == SCORING ? 1 : 2 * job.progress->split_batch_size, feature_count = job.feature_count;
  for (int slot = get_warp_index(); slot < leaf_count; slot += get_warp_count()) {
    Split split = job.split_batch[slot / 2].split;
    const Candidate* candidates = job.candidates + (i64)slot * feature_count;
    i64 lane_best = 0;
    int lane_feature = 0, index = slot & 1 ? split.leaf : get_first_new_leaf(job, phase) + slot / 2;
#pragma unroll 4
    for (int feature = get_lane_index(); feature < feature_count; feature += WARP)
      if (i64 score = candidates[feature].score; score > lane_best) lane_best = score, lane_feature = feature;
    if (!(split.flags & NEEDS_HISTOGRAM)) continue;
    Leaf& leaf = job.leaves[index];
    double hessian = leaf.sums.hessian + penalties.l2 + 1e-300, value = compute_leaf_value(leaf, leaf.sums, penalties);
    double unsplit_score = fabs(compute_step_score(leaf.sums.gradient, hessian, penalties.l1, value));
    i64 best = warp_reduce(lane_best, Max());
    int feature = warp_reduce(lane_best == best ? lane_feature : feature_count, Min());
    if (get_lane_index()) continue;
    bool has_gain = best > __double_as_longlong(unsplit_score * (1 + 1e-12));  // Beyond rounding.
    job.leaf_gains[index] = has_gain ? __longlong_as_double(best) - unsplit_score : 0;
    leaf.best = candidates[feature], leaf.best_feature = feature;
  }
}

// Splits leaf `index` by its best candidate. The side with fewer rows becomes `new_leaf`.
DEVICE void apply_split(const Boosting& job, int index, int new_leaf, double gain, Penalties penalties, SplitBatchEntry* entry) {
  Leaf &parent = job.leaves[index], &leaf = job.leaves[new_leaf];
  Split split = {index, parent.best_feature, parent.best.cut, parent.best.flags};
  FeatureInfo info = job.features[split.feature];
  Column column = job.columns[split.feature];
  Sums left = parent.best.left, right = parent.sums - left;
  bool moves_right = 2 * left.count > parent.sums.count;
  int depth = parent.depth + 1, start = parent.start, end = parent.end, buffer = parent.buffer;
  double low = parent.low, high = parent.high;
  double middle = info.monotone ? (compute_leaf_value(parent, left, penalties) + compute_leaf_value(parent, right, penalties)) / 2 : 0;
  bool is_left_open = can_split(job, left, depth, penalties), is_right_open = can_split(job, right, depth, penalties);
  split.flags |= moves_right * MOVES_RIGHT | (is_left_open || is_right_open) * NEEDS_HISTOGRAM;
  if (split.flags & IS_SET) {
    int word_count = (column.bins + 31) / 32;
    const unsigned* set = job.candidate_sets + index * job.candidate_set_words + info.set_start;
    split.cut = atomicAdd((u64*)&job.progress->set_size, (u64)word_count);
    for (int word = 0; word < word_count; word++) job.tree_sets[split.cut + word] = set[word];
  }
  for (int word = 0; word < job.group_words; word++) {
    u64* groups = job.leaf_groups + word;
    u64 common = job.feature_groups[split.feature * job.group_words + word] & (depth > 1 ? groups[index * job.group_words] : ~0ull);
    groups[index * job.group_words] = groups[new_leaf * job.group_words] = common;
  }
  link_node(job, split, new_leaf);
  Leaf &left_leaf = moves_right ? parent : leaf, &right_leaf = moves_right ? leaf : parent;
  leaf.low = low, leaf.high = high, leaf.gain = gain, leaf.depth = parent.depth = depth;
  left_leaf.sums = left, left_leaf.is_open = is_left_open, right_leaf.sums = right, right_leaf.is_open = is_right_open;
  if (info.monotone > 0) left_leaf.high = right_leaf.low = middle;
  if (info.monotone < 0) right_leaf.high = left_leaf.low = middle;
  job.leaf_gains[index] = job.leaf_gains[new_leaf] = 0;
  job.splits[new_leaf - 1] = split;
  *entry = {split, 0, info.column_start, start, end, 1 - buffer, column.mask > 0xff};
}

// Splits the leaves that gain most, in the order of their gains, and returns how many. `shared`
// has 10 bytes for each leaf.
DEVICE int split_best_leaves(const Boosting& job, int leaf_count, int leaf_budget, Penalties penalties, void* shared) {
  __shared__ int eligible_count;
  double* gains = (double*)shared;
  unsigned short* indices = (unsigned short*)(gains + leaf_count);
  double best = 0;
  if (threadIdx.x == 0) eligible_count = 0;
  for (int leaf = threadIdx.x; leaf < leaf_count; leaf += blockDim.x) best = Max()(best, job.leaf_gains[leaf]);
  best = block_reduce(best, Max());
  for (int leaf = threadIdx.x; leaf < leaf_count; leaf += blockDim.x)
    if (double gain = job.leaf_gains[leaf]; gain > best * MIN_GAIN_FRACTION) {
      int slot = atomicAdd(&eligible_count, 1);
      gains[slot] = gain, indices[slot] = leaf;
    }
  __syncthreads();
  int remaining = leaf_budget - leaf_count, count = eligible_count;
  int split_count = min(count, min(remaining, max((int)MIN_BATCH_SPLITS, remaining / 2)));
  for (int slot = threadIdx.x; slot < count; slot += blockDim.x) {
    double gain = gains[slot];
    int index = indices[slot], rank = 0;
    for (int other = 0; other < count; other++) rank += (gains[other] > gain) | ((gains[other] == gain) & (indices[other] < index));
    if (rank < split_count) apply_split(job, index, leaf_count + rank, gain, penalties, job.split_batch + rank);
  }
  return split_count;
}

BOUNDED_KERNEL(SELECTION_THREADS, 1) boost_select_splits(const Boosting job) {
  DYNAMIC_SHARED(shared);
  int phase = get_phase(job);
  if (phase == PAUSED) return;
  Progress* progress = job.progress;
  Penalties penalties = get_penalties(job);
  int leaf_budget = get_plan(job).leaf_budget, leaf_count = phase == SCORING ? 1 : progress->leaf_count;
  int log_size = progress->log_size, split_batch_size = 0, next_phase = phase == LOW_DIGITS ? SCORING : phase + 1;
  if (phase == SCORING && (unsigned)progress->tree_index % (unsigned)job.output_count == 0)
    log_size += log_validation_loss(job, job.log + log_size);
  if (phase <= FINAL_PARTITION) assign_row_ranges(job, phase);
  if (phase <= SPLITTING) {
    gather_candidates(job, phase, penalties);
    __syncthreads();
    leaf_count += split_batch_size = split_best_leaves(job, leaf_count, leaf_budget, penalties, shared);
    next_phase = split_batch_size && leaf_count < leaf_budget ? SPLITTING
                 : has_quantile_leaves(job.loss) ? FINAL_PARTITION : SCORING;
  }
  if (phase == LOW_DIGITS && job.has_monotone && leaf_count > 1 && threadIdx.x == 0) enforce_monotone(job, leaf_count);
  __syncthreads();
  if (next_phase == SCORING) {
    log_size += log_tree(job, leaf_count, penalties, job.log + log_size);
    __syncthreads();
  }
  if (threadIdx.x) return;
  progress->phase = next_phase, progress->split_batch_size = split_batch_size, progress->leaf_count = leaf_count;
  progress->log_size = log_size, progress->rooted_count += phase == SCORING, progress->step_count++;
  if (next_phase == SCORING) progress->tree_index++, reset_for_root(job);
}
