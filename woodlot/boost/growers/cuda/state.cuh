// The grower's state in device memory. buffers.py allocates it, and has the structs' sizes.

enum { MOVES_RIGHT = 4, NEEDS_HISTOGRAM = 8, SCALED_BITS = 30 };  // As in kernels/layout.py.
enum { MAXIMA = 2, EXPONENTS = 256, DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS };

// The last three phases are for the quantile loss alone. As `Phase` in buffers.py.
enum Phase { SCORING, SPLITTING, FINAL_PARTITION, HIGH_DIGITS, LOW_DIGITS, PAUSED };

struct Progress {
  i64 phase;
  i64 tree_index;
  i64 rooted_count;  // Trees whose root has been searched.
  i64 step_count;
  i64 log_size;      // Words used in `Boosting::log`.
  i64 split_batch_size;     // The splits of the current split batch; 1 for the root.
  i64 leaf_count;    // While SCORING: of the tree to add to the scores, or 0 if there is none.
  i64 set_size;      // Words used in `Boosting::tree_sets`.
};

struct TreePlan { i64 leaf_budget, feature_key, row_key; };

// The host writes this before each batch of steps. `plans[0]` is for `first_tree`.
struct Batch {
  i64 first_tree;
  i64 last_tree;  // The grower pauses when it has searched this tree's root.
  TreePlan plans[1];
};

// In the tree's integer units.
struct Sums {
  i64 gradient, hessian, count;
  DEVICE Sums operator+(Sums other) const { return {gradient + other.gradient, hessian + other.hessian, count + other.count}; }
  DEVICE Sums operator-(Sums other) const { return {gradient - other.gradient, hessian - other.hessian, count - other.count}; }
};

// The best split of one leaf on one feature. `score` is a float64's bits, or 0 if there is none.
struct Candidate {
  i64 score;
  Sums left;
  int cut, flags;
};

struct Leaf {
  Sums sums;
  double low, high;  // Monotone bounds on its value.
  double gain;       // Of the split that made it.
  Candidate best;
  int best_feature, depth, is_open;
  int start, end, buffer;  // Its rows on this GPU, as a range of one of the two index buffers.
  int parent_link;         // 2 * node + side of the node that points to it, or -1 for the root.
};

struct alignas(16) Split { int leaf, feature, cut, flags; };  // For a set, `cut` indexes `tree_sets`.

// A split as rows traverse it. A child is a node's index, or the complement of a leaf's.
struct alignas(16) Node {
  int test;  // The cell's offset in a row << 3 | 4 if it has two bytes | IS_SET | MISSING_RIGHT.
  int cut;
  int children[2];
};

// One split of the current split batch. The rows that stay with `split.leaf` are written upwards
// from `start`, and those that move to the new leaf downwards from `end`.
struct alignas(16) SplitBatchEntry {
  Split split;
  u64 counts;  // The rows that stayed << 32 | the rows that moved.
  i64 column_start;
  int start, end, target_buffer, is_wide;
};

struct FeatureInfo { i64 column_start, bin_start, set_start, monotone; };

// Features whose histograms one block accumulates together: `word_count` words of one-byte cells
// from `offset` in each row or, if `word_count` is 0, the two-byte feature `offset`.
struct FeatureGroup { int offset, word_count; };

static_assert(sizeof(Candidate) == 40 && sizeof(Leaf) == 120 && sizeof(SplitBatchEntry) == 48, "see buffers.py");

struct Boosting {
  i64 row_count;
  i64 first_row;
  const unsigned char* cells;  // By row.
  i64 row_bytes;
  const unsigned char* column_cells;  // The same by column, of which a partition reads less.
  const Column* columns;
  const FeatureInfo* features;
  i64 feature_count;
  const FeatureGroup* groups;
  i64 group_count;
  const int* byte_bin_starts;  // For each byte of a row: its one-byte feature's first bin, or -1.
  i64 bin_count;
  i64 table_columns;
  const u64* eligible_bits;
  const u64* validation_bits;
  const void* targets;
  const float* weights;

  i64 loss;
  double loss_parameter;
  i64 output_count;
  double learning_rate;
  double max_step;
  double l1;  // The three penalties are multiplied by each tree's scales.
  double l2;
  double min_hessian;
  i64 max_depth;
  i64 min_leaf_rows;
  i64 min_category_rows;
  double category_smoothing;
  i64 sampled_feature_count;
  i64 draw_level;
  i64 has_monotone;
  i64 group_words;  // The words of a set of interaction groups, or 0.
  const u64* feature_groups;

  Progress* progress;
  const Batch* batch;
  double* scores;
  double* normalisers;
  float2* gradients;  // With the hessians.
  int* row_indices;   // Two buffers of `row_count`.
  u64* report;        // As in kernels/layout.py.
  Leaf* leaves;
  double* leaf_gains;  // Of each leaf's best split, or 0.
  unsigned* feature_masks;
  u64* leaf_groups;  // The interaction groups that hold every feature on a leaf's path.
  SplitBatchEntry* split_batch;
  u64* split_batch_histograms;  // Zero between steps.
  i64* leaf_histograms;  // A number's bins hold cumulative sums.
  Candidate* candidates;
  unsigned* candidate_sets;
  i64 candidate_set_words;
  i64* search_scratch;
  i64 sort_capacity;
  u64* digit_weights;  // Zero between steps.
  i64* quantile_states;
  double* monotone_scratch;
  Split* splits;
  Node* nodes;
  unsigned* tree_sets;
  double* leaf_values;
  i64* log;

  const double* given_pairs;  // Each output's gradients and hessians from a user's function.
  i64 replayed_leaf_count;
  i64 replayed_output;
};

DEVICE int get_phase(const Boosting& job) {
  return job.progress->rooted_count > job.batch->last_tree ? PAUSED : job.progress->phase;
}

DEVICE TreePlan get_plan(const Boosting& job) { return job.batch->plans[job.progress->tree_index - job.batch->first_tree]; }

// The index of the leaf that the current split batch's first split made.
DEVICE int get_first_new_leaf(const Boosting& job, int phase) {
  return phase == SCORING ? 0 : job.progress->leaf_count - job.progress->split_batch_size;
}

DEVICE int* get_row_buffer(const Boosting& job, int buffer) { return job.row_indices + buffer * job.row_count; }

// The power of two that scales gradients (`index` 0) or hessians (1), as in kernels/trees.py.
DEVICE double get_scale(const Boosting& job, int index) {
  i64 exponent = SCALED_BITS - max(-90, ((int)job.report[index] >> 23) - 126);
  return __longlong_as_double((exponent + 1023) << 52);
}

struct Penalties { double l1, l2, min_hessian; };

DEVICE Penalties get_penalties(const Boosting& job) {
  double hessian_scale = get_scale(job, 1);
  return {job.l1 * get_scale(job, 0), job.l2 * hessian_scale, Max()(1.0, job.min_hessian * hessian_scale)};
}

DEVICE bool goes_right(const Boosting& job, int bin, int cut, int flags) {
  if (flags & IS_SET) return job.tree_sets[cut + (bin >> 5)] >> (bin & 31) & 1;
  return bin ? bin > cut : flags & MISSING_RIGHT;
}
