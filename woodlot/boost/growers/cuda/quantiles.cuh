// Leaf values for the quantile loss, as in boost/quantiles.py: each leaf's weighted quantile of its
// residuals, found by two digits of their sort keys.

enum { HIGH_SHIFT = 32 - DIGIT_BITS, LOW_SHIFT = 32 - 2 * DIGIT_BITS };

// What the high digit leaves for the low one. A `remaining_weight` of 0 marks an empty leaf.
struct QuantileState { i64 high_digit, remaining_weight; };

KERNEL boost_count_digits(const Boosting job) {
  __shared__ SharedCounters<DIGITS> weights;
  int phase = get_phase(job);
  if (phase != HIGH_DIGITS && phase != LOW_DIGITS) return;
  auto get_size = [&](int leaf) { return job.leaves[leaf].end - job.leaves[leaf].start; };
  for_each_range(job.progress->leaf_count, 1, DIGITS, DIGITS, get_size, [&](int leaf, int, int from, int to) {
    const int* rows = get_row_buffer(job, job.leaves[leaf].buffer) + job.leaves[leaf].start;
    i64 high_digit = ((QuantileState*)job.quantile_states)[leaf].high_digit;
    weights.clear();
    for (int index = from + threadIdx.x; index < to; index += blockDim.x) {
      int row = rows[index], bits = __float_as_int((float)(get_target(job, row) - job.scores[row]));
      unsigned key = bits ^ (bits >> 31 | 0x80000000), weight = get_weight(job, row) * (1 << SCALED_BITS);
      if (phase == HIGH_DIGITS) weights.add(key >> HIGH_SHIFT, weight);
      else if (key >> HIGH_SHIFT == high_digit) weights.add(key >> LOW_SHIFT & (DIGITS - 1), weight);
    }
    weights.flush(job.digit_weights + (i64)leaf * DIGITS);
  });
}

// A block takes a leaf, and a thread a run of digits.
KERNEL boost_select_digits(const Boosting job) {
  int phase = get_phase(job), run = DIGITS / blockDim.x;
  if (phase != HIGH_DIGITS && phase != LOW_DIGITS) return;
  for (int leaf = blockIdx.x; leaf < job.progress->leaf_count; leaf += gridDim.x) {
    u64* weights = job.digit_weights + (i64)leaf * DIGITS + threadIdx.x * run;
    QuantileState* stored = (QuantileState*)job.quantile_states + leaf;
    QuantileState state = *stored;
    Sums thread_sums = {}, total = {};
    for (int k = 0; k < run; k++) thread_sums.gradient += weights[k];
    i64 before = scan_block(thread_sums, total).gradient - thread_sums.gradient;
    i64 required = phase == LOW_DIGITS ? state.remaining_weight : min(total.gradient, (i64)ceil(job.loss_parameter * total.gradient));
    if (!required && threadIdx.x == 0) *stored = {0, 0}, job.leaf_values[leaf] = 0;
    for (int k = 0; k < run; k++) {
      i64 through = before + weights[k], digit = threadIdx.x * run + k;
      if (before < required && required <= through) {
        unsigned key = (state.high_digit << DIGIT_BITS | digit) << LOW_SHIFT;
        if (phase == HIGH_DIGITS) *stored = {digit, required - before};
        else job.leaf_values[leaf] = __int_as_float(key >> 31 ? key ^ 0x80000000 : ~(key | ((1 << LOW_SHIFT) - 1)));
      }
      before = through, weights[k] = 0;
    }
  }
}

DEVICE double clip_value(double value, double low, double high) { return Min()(Max()(value, low), high); }

// On one thread: bounds `leaf_values` as `enforce_monotone` does. Overwrites the leaves' bounds.
DEVICE void enforce_monotone(const Boosting& job, int leaf_count) {
  double *sums = job.monotone_scratch, *counts = sums + leaf_count, *middles = counts + leaf_count;
  for (int leaf = 0; leaf < leaf_count; leaf++) sums[leaf] = job.leaf_values[leaf] * (counts[leaf] = job.leaves[leaf].sums.count);
  for (int leaf = leaf_count - 1; leaf; leaf--) {
    int parent = job.splits[leaf - 1].leaf;
    middles[leaf] = (sums[parent] / counts[parent] + sums[leaf] / counts[leaf]) / 2;
    sums[parent] += sums[leaf], counts[parent] += counts[leaf];
  }
  job.leaves[0].low = -UNBOUNDED, job.leaves[0].high = UNBOUNDED;
  for (int index = 1; index < leaf_count; index++) {
    Split split = job.splits[index - 1];
    Leaf &leaf = job.leaves[index], &parent = job.leaves[split.leaf];
    leaf.low = parent.low, leaf.high = parent.high;
    if (int sign = job.features[split.feature].monotone) {
      double middle = clip_value(middles[index], leaf.low, leaf.high);
      if ((sign > 0) == bool(split.flags & MOVES_RIGHT)) leaf.low = parent.high = middle;
      else leaf.high = parent.low = middle;
    }
  }
  for (int leaf = 0; leaf < leaf_count; leaf++) job.leaf_values[leaf] = clip_value(job.leaf_values[leaf], job.leaves[leaf].low, job.leaves[leaf].high);
}
