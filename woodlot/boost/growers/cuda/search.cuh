// Finds each new leaf's best split on each feature, with the arithmetic of kernels/splits.py.
// A block takes one feature of one split: the new leaf's histogram, and its parent's remainder.

enum { SHARED_KEYS = 1024 };
constexpr double UNBOUNDED = 1e300;
constexpr i64 EXCLUDED_KEY = 0x7FFFFFFFFFFFFFFFll;

// A histogram's three planes, at one feature's first bin.
struct Planes {
  i64* first;
  i64 stride;
  DEVICE Sums load(int bin) const { return {first[bin], first[stride + bin], first[2 * stride + bin]}; }
  DEVICE void store(int bin, Sums sums) const { first[bin] = sums.gradient, first[stride + bin] = sums.hessian, first[2 * stride + bin] = sums.count; }
};

DEVICE double shrink_gradient(double gradient, double l1) {
  double size = fabs(gradient) - l1;
  return size > 0 ? size : 0.0;
}

// Newton's step within the leaf's bounds. `hessian` includes the L2 penalty.
DEVICE double compute_step(double gradient, double hessian, double l1, const Leaf& leaf) {
  double size = shrink_gradient(gradient, l1), value = (gradient < 0 ? size : -size) / hessian;
  value = value < leaf.low ? leaf.low : value;
  return value > leaf.high ? leaf.high : value;
}

DEVICE double compute_step_score(double gradient, double hessian, double l1, double value) {
  return -value * (2.0 * gradient + hessian * value) - 2.0 * l1 * fabs(value);
}

DEVICE double compute_leaf_value(const Leaf& leaf, Sums sums, Penalties penalties) {
  return compute_step(sums.gradient, sums.hessian + penalties.l2 + 1e-300, penalties.l1, leaf);
}

DEVICE bool can_split(const Boosting& job, Sums sums, int depth, Penalties penalties) {
  return sums.count >= 2 * job.min_leaf_rows && sums.hessian >= 2 * penalties.min_hessian && depth < job.max_depth;
}

// The bits of the score of a split with these sums on its left, or 0 if it is not allowed.
DEVICE i64 score_cut(const Boosting& job, const Leaf& leaf, Sums left, Penalties penalties, int sign) {
  double l1 = penalties.l1, gl = left.gradient, hl = left.hessian;
  double gr = (double)leaf.sums.gradient - gl, hr = (double)leaf.sums.hessian - hl;
  if (left.count < job.min_leaf_rows || leaf.sums.count - left.count < job.min_leaf_rows) return 0;
  if (hl < penalties.min_hessian || hr < penalties.min_hessian) return 0;
  hl += penalties.l2, hr += penalties.l2;
  if (!sign && leaf.low == -UNBOUNDED && leaf.high == UNBOUNDED) {
    double a = shrink_gradient(gl, l1), b = shrink_gradient(gr, l1);
    return __double_as_longlong((a * a * hr + b * b * hl) / (hl * hr));
  }
  double left_value = compute_step(gl, hl, l1, leaf), right_value = compute_step(gr, hr, l1, leaf);
  if ((right_value - left_value) * sign < 0) return 0;
  return __double_as_longlong(compute_step_score(gl, hl, l1, left_value) + compute_step_score(gr, hr, l1, right_value));
}

// Tries the cuts from 1 to `stop - 1` of cumulative sums. If bin 0 holds rows, it then tries them,
// and `stop` too, with those rows on the right. Writes the first of the best to `candidate`, with
// MISSING_RIGHT set as for a number, and returns whether there is one. Ends with a barrier.
DEVICE bool find_best_cut(const Boosting& job, const Leaf& leaf, Planes sums, int stop, Penalties penalties, int sign, Candidate* candidate) {
  constexpr int SIDE = 1 << 30;
  bool has_missing = sums.load(0).count > 0;
  i64 thread_best = 0;
  int position = 0;
  for (int side = 0; side <= has_missing; side++)
    for (int cut = 1 + threadIdx.x; cut < stop + side; cut += blockDim.x) {
      i64 score = score_cut(job, leaf, side ? sums.load(cut) - sums.load(0) : sums.load(cut), penalties, sign);
      if (score > thread_best) thread_best = score, position = side * SIDE + cut;
    }
  i64 best = block_reduce(thread_best, Max());
  position = block_reduce(thread_best == best ? position : 2 * (SIDE - 1), Min());
  if (get_warp_index() == 0 && best) {
    int side = position / SIDE, cut = position % SIDE, last = cut;
    Sums left = sums.load(cut);
    for (int run = WARP; run == WARP; last += run) {  // The bins after `cut` that hold no rows.
      int bin = last + 1 + get_lane_index();
      run = __popc(__ballot_sync(ALL, bin < stop + side && sums.load(bin).count == left.count));
    }
    if (side) left = left - sums.load(0);
    bool missing_right = has_missing ? side : 2 * left.count < leaf.sums.count;
    if (threadIdx.x == 0) *candidate = {best, left, (cut + last) / 2, missing_right * MISSING_RIGHT};
  }
  if (threadIdx.x == 0 && !best) candidate->score = 0;
  __syncthreads();
  return best;
}

// Sorts the categories by their shrunken steps, and tries each prefix. Rare ones join the missing
// values in bin 0. `set` receives a bit for each bin, 1 if it goes right.
DEVICE void search_categories(const Boosting& job, const Leaf& leaf, Planes sums, int bin_count, Penalties penalties, Candidate* candidate, unsigned* set) {
  __shared__ i64 shared_keys[SHARED_KEYS];
  i64* scratch = job.search_scratch + blockIdx.x * (4 * job.sort_capacity + 3);
  int capacity = 2, size = 0;
  while (capacity < bin_count) capacity *= 2;
  i64* keys = capacity <= SHARED_KEYS ? shared_keys : scratch;
  Planes cumulative = {scratch + job.sort_capacity, job.sort_capacity + 1};

  Sums frequent = {}, frequent_total = {};
  for (int bin = 1 + threadIdx.x; bin < bin_count; bin += blockDim.x)
    if (Sums bin_sums = sums.load(bin); bin_sums.count >= job.min_category_rows) frequent = frequent + bin_sums, size++;
  scan_block(frequent, frequent_total);
  Sums rare_sums = leaf.sums - frequent_total;
  size = block_reduce(size, Add()) + (rare_sums.count > 0);
  double mean = (double)leaf.sums.gradient / max(1ll, leaf.sums.hessian), row_hessian = (double)leaf.sums.hessian / leaf.sums.count;
  for (int bin = threadIdx.x; bin < capacity; bin += blockDim.x) {
    Sums bin_sums = bin >= bin_count ? Sums{} : bin ? sums.load(bin) : rare_sums;
    int bits = __float_as_int((float)((bin_sums.gradient - bin_sums.hessian * mean)
        / (bin_sums.hessian + job.category_smoothing * row_hessian + 1.0)));
    keys[bin] = bin_sums.count >= (bin ? job.min_category_rows : 1)
        ? (i64)(bits ^ (bits >> 31 & 0x7FFFFFFF)) * (1ll << 32) | bin : EXCLUDED_KEY;
  }
  sort_keys(keys, capacity);

  Sums total = {};
  int rare_rank = -1;
  if (threadIdx.x == 0) cumulative.store(0, total);
  for (int first = 0; first < size; first += blockDim.x) {
    int rank = first + threadIdx.x, bin = rank < size ? (int)keys[rank] : -1;
    Sums through = scan_block(bin < 0 ? Sums{} : bin ? sums.load(bin) : rare_sums, total);
    if (bin >= 0) cumulative.store(rank + 1, through);
    if (bin == 0) rare_rank = rank;
  }
  __syncthreads();
  rare_rank = block_reduce(rare_rank, Max());
  penalties.l2 += job.category_smoothing * row_hessian * (size > 2);
  if (!find_best_cut(job, leaf, cumulative, size, penalties, 0, candidate)) return;

  int cut = candidate->cut;
  bool rare_right = rare_rank < 0 ? candidate->flags & MISSING_RIGHT : rare_rank >= cut;
  for (int word = threadIdx.x; 32 * word < bin_count; word += blockDim.x)
    set[word] = rare_right ? ALL >> max(0, 32 * word + 32 - bin_count) : 0;
  __syncthreads();
  for (int rank = threadIdx.x; rank < size; rank += blockDim.x)
    if (int bin = keys[rank]; (rank >= cut) != rare_right) atomicXor((int*)set + (bin >> 5), 1 << (bin & 31));
  if (threadIdx.x == 0) candidate->flags = IS_SET | rare_right * MISSING_RIGHT;
  __syncthreads();
}

// Moves the new leaf's histogram out of the split batch's buffer, and subtracts it from its
// parent's. Returns its total if `is_cumulative` or `is_root`. Ends with a barrier.
DEVICE Sums store_histograms(Planes accumulated, Planes new_leaf, Planes parent, int bin_count, bool is_cumulative,
    bool is_root) {
  Sums total = {};
  for (int first = 0; first < bin_count; first += blockDim.x) {
    int bin = first + threadIdx.x;
    Sums sums = bin < bin_count ? accumulated.load(bin) : Sums{};
    Sums parent_sums = bin < bin_count && !is_root ? parent.load(bin) : Sums{};
    if (sums.count) accumulated.store(bin, {});
    if (is_cumulative || is_root) {
      Sums through = scan_block(sums, total);
      if (is_cumulative) sums = through;
    }
    if (bin < bin_count) new_leaf.store(bin, sums);
    if (bin < bin_count && !is_root) parent.store(bin, parent_sums - sums);
  }
  __syncthreads();
  return total;
}

// Whether an interaction group holds `feature` and every feature on the path to `leaf`.
DEVICE bool shares_group(const Boosting& job, i64 leaf, i64 feature) {
  u64 common = 0;
  for (int word = 0; word < job.group_words; word++)
    common |= job.leaf_groups[leaf * job.group_words + word] & job.feature_groups[feature * job.group_words + word];
  return common;
}

BOUNDED_KERNEL(MAX_THREADS, 2) boost_search_splits(const Boosting job) {
  __shared__ Leaf root;
  int phase = get_phase(job), feature_count = job.feature_count;
  if (phase > SPLITTING) return;
  Penalties penalties = get_penalties(job);
  int item_count = job.progress->split_batch_size * feature_count, first_new_leaf = get_first_new_leaf(job, phase);
  for (int item = blockIdx.x; item < item_count; item += gridDim.x) {
    int entry = item / feature_count, feature = item % feature_count, new_leaf = first_new_leaf + entry;
    Split split = job.split_batch[entry].split;
    Column column = job.columns[feature];
    FeatureInfo info = job.features[feature];
    if (!(split.flags & NEEDS_HISTOGRAM)) continue;
    auto get_planes = [&](void* histograms, int index) { return Planes{(i64*)histograms + 3 * job.bin_count * index + info.bin_start, job.bin_count}; };
    Sums total = store_histograms(get_planes(job.split_batch_histograms, entry), get_planes(job.leaf_histograms, new_leaf),
                                  get_planes(job.leaf_histograms, split.leaf), column.bins, !(column.traits & CATEGORICAL), phase == SCORING);
    if (phase == SCORING) {
      if (threadIdx.x == 0) {
        root = {total, -UNBOUNDED, UNBOUNDED};
        root.is_open = can_split(job, total, 0, penalties), root.parent_link = -1;
        if (feature == 0) job.leaves[0] = root;
      }
      __syncthreads();
    }
    for (int is_parent = 0; is_parent <= (phase != SCORING); is_parent++) {
      i64 index = is_parent ? split.leaf : new_leaf;
      const Leaf& leaf = phase == SCORING ? root : job.leaves[index];
      Candidate* candidate = job.candidates + (2ll * entry + is_parent) * feature_count + feature;
      bool is_sampled = job.sampled_feature_count == feature_count ||
                        job.feature_masks[index * ((feature_count + 31) / 32) + feature / 32] >> (feature & 31) & 1;
      Planes sums = get_planes(job.leaf_histograms, index);
      if (!leaf.is_open || !is_sampled || (job.group_words && leaf.depth && !shares_group(job, index, feature))) {
        if (threadIdx.x == 0) candidate->score = 0;
      } else if (column.traits & CATEGORICAL) {
        search_categories(job, leaf, sums, column.bins, penalties, candidate, job.candidate_sets + index * job.candidate_set_words + info.set_start);
      } else {
        find_best_cut(job, leaf, sums, column.bins - 1, penalties, info.monotone, candidate);
      }
    }
  }
}
