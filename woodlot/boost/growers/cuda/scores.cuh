// The work on every row between one tree and the next, as in kernels/scores.py.

enum { STAGED_WORDS = 8 };

DEVICE bool is_bit_set(const u64* bits, int row) { return bits[row >> 6] >> (row & 63) & 1; }
DEVICE double get_weight(const Boosting& job, int row) { return job.weights ? job.weights[row] : 1.0; }

DEVICE double get_target(const Boosting& job, int row) {
  return has_labels(job.loss) ? ((const float*)job.targets)[row] : ((const double*)job.targets)[row];
}

DEVICE bool is_drawn(const Boosting& job, i64 row_key, int row) {
  if (!is_bit_set(job.eligible_bits, row)) return false;
  return !job.draw_level || (hash_counter(row_key, job.first_row + row) & 0x7FFFFFFF) < job.draw_level;
}

// The value of the row's leaf in the finished tree. Traversing the tree reads the matrix in order,
// and serves validation rows too; scattering from the leaves' row lists would do neither.
DEVICE double find_leaf_value(const Boosting& job, int leaf_count, int row) {
  __shared__ unsigned staged[STAGED_WORDS][MAX_THREADS];
  const unsigned* words = (const unsigned*)(job.cells + row * job.row_bytes);
  bool is_staged = job.row_bytes <= 4 * STAGED_WORDS;
  if (is_staged) {  // Each thread has a bank to itself.
#pragma unroll
    for (int word = 0; word < STAGED_WORDS; word += 2) {
      if (4 * word >= job.row_bytes) break;
      uint2 pair = *(const uint2*)(words + word);
      staged[word][threadIdx.x] = pair.x, staged[word + 1][threadIdx.x] = pair.y;
    }
  }
  int child = leaf_count > 1 ? 0 : ~0;
  while (child >= 0) {
    uint4 node = ((const uint4*)job.nodes)[child];
    unsigned word = is_staged ? staged[node.x >> 5][threadIdx.x] : words[node.x >> 5];
    int bin = word >> (node.x & 24) & (node.x & 4 ? 0xffff : 0xff);
    child = goes_right(job, bin, node.y, node.x) ? node.w : node.z;
  }
  return job.leaf_values[~child];
}

// Softmax's log of the sum of exponentials, which all trees of a round start from.
DEVICE double compute_normaliser(const Boosting& job, int row) {
  double top = -1e300, sum = 0;
  for (int output = 0; output < job.output_count; output++) top = Max()(top, job.scores[output * job.row_count + row]);
  for (int output = 0; output < job.output_count; output++) sum += exact_exp(job.scores[output * job.row_count + row] - top);
  return top + exact_log(sum);
}

// Adds the finished tree to the scores, and computes the next tree's gradients. `report` receives
// their maxima and, at the start of a round, the validation loss.
DEVICE void update_scores(const Boosting& job, i64 row_key) {
  __shared__ SharedCounters<EXPONENTS> loss_sums;
  loss_sums.clear();
  int leaf_count = job.progress->leaf_count, output = (unsigned)job.progress->tree_index % (unsigned)job.output_count;
  int previous_output = (output ? output : job.output_count) - 1, max_gradient = 0, max_hessian = 0;
  for (int row = get_thread_index(); row < job.row_count; row += gridDim.x * blockDim.x) {
    double* previous_score = job.scores + previous_output * job.row_count + row;
    double score = *previous_score, y = get_target(job, row), weight = get_weight(job, row), normaliser = 0;
    bool is_validated = !output && is_bit_set(job.validation_bits, row), is_learned = is_drawn(job, row_key, row);
    if (leaf_count) *previous_score = score += find_leaf_value(job, leaf_count, row);
    if (has_normaliser(job.loss)) {
      normaliser = output ? job.normalisers[row] : job.normalisers[row] = compute_normaliser(job, row);
      score = job.scores[(is_validated ? (int)y : output) * job.row_count + row] - normaliser;
    }
    if (is_validated) {
      int bits = __float_as_int((float)(fabs(compute_loss(job.loss, job.loss_parameter, score, y)) * weight));
      loss_sums.add(bits >> 23 & 255, (bits & 0x7FFFFF) | (bits >= 0x800000) << 23);
    }
    float2 pair = {0, 0};
    if (is_learned) {
      if (has_labels(job.loss)) y = y == output + is_binary(job.loss);
      pair = compute_gradients(job.loss, job.loss_parameter, score, y, weight);
    }
    job.gradients[row] = pair;
    max_gradient = max(max_gradient, __float_as_int(pair.x) & 0x7FFFFFFF);
    max_hessian = max(max_hessian, __float_as_int(pair.y) & 0x7FFFFFFF);
  }
  max_gradient = block_reduce(max_gradient, Max()), max_hessian = block_reduce(max_hessian, Max());
  if (threadIdx.x == 0) atomicMax((int*)job.report, max_gradient), atomicMax((int*)(job.report + 1), max_hessian);
  loss_sums.flush(job.report + MAXIMA);
}

// Replaces the gradients of `update_scores` with `given_pairs`. The host has cleared their maxima.
KERNEL boost_take_gradients(const Boosting job) {
  i64 row = get_thread_index(), output = (unsigned)job.progress->tree_index % (unsigned)job.output_count;
  float2 pair = {0, 0};
  if (row < job.row_count && is_drawn(job, get_plan(job).row_key, row)) {
    const double* given = job.given_pairs + 2 * (output * job.row_count + row);
    job.gradients[row] = pair = weigh_pair(given[0], given[1], get_weight(job, row));
  }
  int max_gradient = block_reduce(__float_as_int(pair.x) & 0x7FFFFFFF, Max());
  int max_hessian = block_reduce(__float_as_int(pair.y) & 0x7FFFFFFF, Max());
  if (threadIdx.x == 0) atomicMax((int*)job.report, max_gradient), atomicMax((int*)(job.report + 1), max_hessian);
}

// Sets every row's scores to the base scores, which `leaf_values` holds.
KERNEL boost_initialize_scores(const Boosting job) {
  i64 row = get_thread_index();
  for (int output = 0; row < job.row_count && output < job.output_count; output++)
    job.scores[output * job.row_count + row] = job.leaf_values[output];
}

// Adds the tree that boost_load_tree linked to the scores.
KERNEL boost_replay_tree(const Boosting job) {
  if (i64 row = get_thread_index(); row < job.row_count)
    job.scores[job.replayed_output * job.row_count + row] += find_leaf_value(job, job.replayed_leaf_count, row);
}
