// A tree's nodes, and the log of records that the host downloads. tree_log.py has its format.

// Makes the node of split `new_leaf - 1`, in place of the leaf that it splits.
DEVICE void link_node(const Boosting& job, Split split, int new_leaf) {
  Column column = job.columns[split.feature];
  int node = new_leaf - 1, new_side = bool(split.flags & MOVES_RIGHT), link = job.leaves[split.leaf].parent_link;
  int test = column.offset << 3 | (column.mask > 0xff) << 2 | (split.flags & (IS_SET | MISSING_RIGHT));
  job.nodes[node] = {test, split.cut, {~(new_side ? split.leaf : new_leaf), ~(new_side ? new_leaf : split.leaf)}};
  if (link >= 0) job.nodes[link >> 1].children[link & 1] = node;
  job.leaves[new_leaf].parent_link = 2 * node + new_side;
  job.leaves[split.leaf].parent_link = 2 * node + 1 - new_side;
}

// Links the nodes of a tree whose `splits` the host has uploaded.
KERNEL boost_load_tree(const Boosting job) {
  if (get_thread_index()) return;
  job.leaves[0].parent_link = -1;
  for (int leaf = 1; leaf < job.replayed_leaf_count; leaf++) link_node(job, job.splits[leaf - 1], leaf);
}

// Moves the validation loss from `report` to `record`, and returns the record's size in words.
DEVICE int log_validation_loss(const Boosting& job, i64* record) {
  if (threadIdx.x == 0) record[0] = record[1] = 0;
  for (int exponent = threadIdx.x; exponent < EXPONENTS; exponent += blockDim.x)
    record[2 + exponent] = job.report[MAXIMA + exponent], job.report[MAXIMA + exponent] = 0;
  return 2 + EXPONENTS;
}

// Computes the final `leaf_values`, writes the tree to `record`, and returns its size in words.
DEVICE int log_tree(const Boosting& job, int leaf_count, Penalties penalties, i64* record) {
  int set_size = job.progress->set_size;
  double unit = 1 / get_scale(job, 1), ratio = get_scale(job, 1) / get_scale(job, 0);
  double* descriptions = (double*)record + 2 * leaf_count;
  if (threadIdx.x == 0) record[0] = leaf_count, record[1] = set_size;
  for (int index = threadIdx.x; index < leaf_count; index += blockDim.x) {
    const Leaf& leaf = job.leaves[index];
    double value = has_quantile_leaves(job.loss) ? job.leaf_values[index] : compute_leaf_value(leaf, leaf.sums, penalties) * ratio;
    double* description = descriptions + 4 * index;
    description[0] = job.leaf_values[index] = clip_value(value * job.learning_rate, -job.max_step, job.max_step);
    description[1] = leaf.sums.count, description[2] = leaf.sums.hessian * unit, description[3] = leaf.gain * ratio * ratio * unit;
    if (index) ((Split*)record)[index] = job.splits[index - 1];
  }
  for (int word = threadIdx.x; word < set_size; word += blockDim.x) ((unsigned*)(record + 6 * leaf_count))[word] = job.tree_sets[word];
  return 6 * leaf_count + (set_size + 3) / 4 * 2;
}

// On one thread: resets what a tree accumulates. The root is a split batch of one entry over all
// rows.
DEVICE void reset_for_root(const Boosting& job) {
  job.split_batch[0] = {{0, 0, 0, NEEDS_HISTOGRAM}, 0, 0, 0, (int)job.row_count, 0, 0};
  job.report[0] = job.report[1] = 0;
  job.progress->phase = SCORING, job.progress->split_batch_size = 1, job.progress->set_size = 0;
}

KERNEL boost_initialize_state(const Boosting job) {
  if (!get_thread_index()) reset_for_root(job);
}
