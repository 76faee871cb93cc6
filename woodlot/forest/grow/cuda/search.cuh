// Draws a node's features and finds the best split on them. See cpu/splits.py.

// `get_left_sum(lane)` is what the left side holds; the lane after the last counts its rows.
template <class GetLeftSum> DEVICE float compute_score(const Plan& plan, const Rows& r, const Scratch& s,
    GetLeftSum get_left_sum) {
  int left = get_left_sum(0);
  for (int lane = 1; lane < r.runs; lane++) left += get_left_sum(lane);
  int right = r.int_weight - left, minimum = plan.min_leaf_rows;
  if (!left || !right) return -1;
  if (r.counted) {
    int rows = get_left_sum(r.lanes());
    if (rows < minimum || rows > r.size - minimum) return -1;
  }
  auto squared_surplus = [&](int lane) {
    int lane_sum = left <= right ? get_left_sum(lane) : s.sums[lane] - get_left_sum(lane);
    float surplus = (float)lane_sum - (float)min(left, right) * s.fractions[lane];
    return surplus * surplus;
  };
  float squares = r.runs ? 0 : squared_surplus(1);
  for (int lane = 0; lane < r.runs; lane++) squares += squared_surplus(lane);
  return squares / ((float)left * (float)right);
}

DEVICE Split reduce_best_split(float score, int cut, int flags) {  // The lowest cut wins a tie.
  int top = warp_reduce(__float_as_int(score), Max());
  return {__int_as_float(top), warp_reduce(__float_as_int(score) == top ? cut : (int)NO_BIN, Min()), flags};
}

// By one warp. `sums` are running sums, `bins` to a plane.
DEVICE Split scan_bins(const Plan& plan, const Rows& r, const Scratch& s, const int* sums, int bins, int flags) {
  float best = -1;
  int cut = 0;
  for (int offset = get_lane_index(); offset < bins; offset += WARP) {
    float cut_score = compute_score(plan, r, s, [&](int lane) {
      return sums[lane * bins + offset] - (flags & MISSING_RIGHT ? sums[lane * bins] : 0);
    });
    if (cut_score > best) best = cut_score, cut = offset;
  }
  return reduce_best_split(best, cut, flags);
}

// For a block of one warp, and at most a warp of rows: tries each row's bin against all others.
DEVICE Split scan_rows(const Plan& plan, const Rows& r, const Scratch& s, Column column) {
  __shared__ int keys[WARP], quantized[2][WARP];
  int i = threadIdx.x, key = NO_BIN;
  if (i < r.size) {
    key = column.read_from_row(get_cells(plan, r.row(i)));
    quantized[0][i] = __float2int_rn(r.scaled(i));
    if (!r.runs) quantized[1][i] = __float2int_rn(r.moment(i) * r.moment_scale);
  }
  Split best = {-1, 0, 0};
  for (int side = 0, sides = __ballot_sync(ALL, key == 0) ? 2 : 1; side < sides; side++) {
    keys[i] = key = side && !key ? column.bins : key;
    __syncwarp();
    float cut_score = i >= r.size ? -1 : compute_score(plan, r, s, [&](int lane) {
      bool counts = lane == r.lanes(), in_run = r.runs && !counts;
      const int* int_weight = quantized[r.runs || counts ? 0 : lane];
      int sum = 0, stop = in_run ? s.run_ends[lane] : r.size;
      for (int j = in_run && lane ? s.run_ends[lane - 1] : 0; j < stop; j++)
        if (keys[j] <= key) sum += counts ? 1 : int_weight[j];
      return sum;
    });
    Split split = reduce_best_split(cut_score, key, side);
    if (split.score > best.score) best = split;
    __syncwarp();
  }
  return best;
}

DEVICE void sort(i64* values, int size) {  // Bitonic, by one warp; any size.
  for (int run = 2; run / 2 < size; run <<= 1)
    for (int mask = run - 1, gap = run / 2; gap; mask = gap >>= 1) {
      for (int i = get_lane_index(); i < size; i += WARP) {
        int j = i ^ mask;
        if (i < j && j < size && values[i] > values[j]) {
          i64 previous = values[i];
          values[i] = values[j], values[j] = previous;
        }
      }
      __syncwarp();
    }
}

// By one warp: the best set's score. If that is above `min_score`, the set is left in `s.sides`.
DEVICE float scan_sets(const Plan& plan, const Rows& r, const Scratch& s, const int* sums, int bins, float min_score) {
  int lane = get_lane_index(), present = 0, leading = 1;
  auto in_bin = [&](int plane, int offset) {
    return sums[plane * bins + offset] - (offset ? sums[plane * bins + offset - 1] : 0);
  };
  int* weights = s.reordered;  // Until the categories are ranked.
  __syncwarp();
  for (int offset = lane; offset < bins; offset += WARP) {
    int total = in_bin(0, offset);
    for (int plane = 1; plane < r.runs; plane++) total += in_bin(plane, offset);
    weights[offset] = total, present += total > 0;
  }
  __syncwarp();
  if ((present = warp_reduce(present, Add())) < 3) return -1;

  double ceiling = 0, maximum = -1;
  for (int plane = r.runs ? 0 : 1; plane < r.lanes(); plane++) {
    float between = 0;
    for (int offset = lane % LANES; offset < bins; offset += LANES) {
      float w = weights[offset], surplus = (float)in_bin(plane, offset) - w * s.fractions[plane];
      if (w > 0) between += surplus * surplus / w;
    }
    double explained = (double)reduce_lanes(between) / r.int_weight;
    ceiling += explained;
    if (explained > maximum) maximum = explained, leading = plane;
  }
  double penalty = (present - 1) * r.noise / max(1, r.runs - 1);
  min_score = fmaxf(min_score, 0.f);
  if (ceiling - penalty <= min_score) return -1;

  for (int offset = lane, ranked_count = 0; offset - lane < bins; offset += WARP) {
    bool seen = offset < bins && weights[offset];
    unsigned all = __ballot_sync(ALL, seen);
    if (seen) {
      i64 bits = __float_as_int((float)((double)in_bin(leading, offset) / weights[offset]));
      i64 order = bits >= 0 ? bits : -(bits & 0x7FFFFFFF);
      s.ranking[ranked_count + count_bits_before_lane(all)] = order * (1ll << 32) + offset;
    }
    ranked_count += __popc(all);
  }
  __syncwarp();
  sort(s.ranking, present);
  for (int plane = 0; plane < r.planes(); plane++) {
    for (int rank = lane; rank < present; rank += WARP)
      s.reordered[plane * present + rank] = in_bin(plane, (int)s.ranking[rank]);
    __syncwarp();
    scan_in_place(s.reordered + plane * present, present);
  }
  Split raw = scan_bins(plan, r, s, s.reordered, present, 0);
  float set_score = (float)(raw.score - penalty);
  if (set_score <= min_score) return -1;

  i64 left = 0;
  for (int plane = 0; plane < max(1, r.runs); plane++) left += s.reordered[plane * present + raw.cut];
  bool unseen_right = 2 * left < r.int_weight;  // Categories not seen here follow the majority.
  for (int word = lane; word * 32 < bins; word += WARP)
    s.sides[word] = !unseen_right ? 0 : bins - word * 32 >= 32 ? ALL : (1u << (bins & 31)) - 1;
  __syncwarp();
  for (int rank = lane; rank < present; rank += WARP) {
    int offset = (int)s.ranking[rank];
    if ((rank > raw.cut) != unseen_right) atomicXor(s.sides + (offset >> 5), (int)(1u << (offset & 31)));
  }
  __syncwarp();
  return set_score;
}

DEVICE bool should_try_sets(const Plan& plan, int size, Column column) {
  bool is_small = size <= LANES || (size <= SMALL_NODE_ROWS && size * size <= 8 * column.bins);
  return column.traits & CATEGORICAL && (!is_small || plan.depth < ALWAYS_SET_DEPTH);
}

DEVICE int draw_swap_index(i64 key, int k, int features) {
  return k + (int)(((hash_counter(key, k) & 0x7FFFFFFF) * (features - k)) >> 31);
}

DEVICE void begin_search(const Plan& plan, int size, Search& g) {
  g.best = {-1, 0, 0}, g.best_feature = -1, g.drawn = g.unsplittable_count = 0;
  g.remaining_tries = size == 2 ? 1 : plan.tried_feature_count;  // Any split of two rows is perfect.
}

DEVICE bool should_continue(const Plan& plan, const Search& g) { return g.remaining_tries && g.drawn < plan.features; }

// One thread draws the next features, up to `capacity` bins unless the first alone has more. After
// unsplittable features it draws extra ones, which are scored only if they are needed.
DEVICE void draw_group(const Plan& plan, int size, const Scratch& s, Search& g, i64 key, int capacity) {
  int count = 0, bins = 0, k = g.drawn;
  for (int maximum = min(g.remaining_tries + g.unsplittable_count, (int)GROUP); count < maximum && k < plan.features;
      count++, k++) {
    int other = draw_swap_index(key, k, plan.features), feature = s.permutation[other];
    Column column = plan.columns[feature];
    int need = size > WARP || should_try_sets(plan, size, column) ? column.bins : 0;
    if (count && bins + need > capacity) break;
    s.permutation[other] = s.permutation[k];
    g.features[count] = feature, g.columns[count] = column, g.starts[count] = need ? bins : -1;
    bins += need;
  }
  g.count = count, g.bins = bins, g.drawn = k;
}

// The warps scan the features in parallel. The first warp then selects in draw order.
DEVICE void score_group(const Plan& plan, const Rows& r, const Scratch& s, Search& g, const int* histograms) {
  for (int k = get_warp_index(); k < g.count; k += get_warp_count()) {
    Column column = g.columns[k];
    Split splits[2] = {{-1, 0, 0}, {-1, 0, 0}};
    if (g.starts[k] < 0) {
      splits[0] = scan_rows(plan, r, s, column);
    } else {
      const int* sums = histograms + r.planes() * g.starts[k];
      splits[0] = scan_bins(plan, r, s, sums, column.bins, 0);
      if (column.traits & HAS_MISSING) splits[1] = scan_bins(plan, r, s, sums, column.bins, MISSING_RIGHT);
    }
    if (get_lane_index() == 0) g.missing_left[k] = splits[0], g.missing_right[k] = splits[1];
  }
  __syncthreads();
  if (get_warp_index() == 0) {
    Split best = g.best;
    int best_feature = g.best_feature, remaining_tries = g.remaining_tries, unsplittable_count = g.unsplittable_count;
    for (int k = 0; k < g.count && remaining_tries; k++) {
      Split candidate = g.missing_left[k];
      if (should_try_sets(plan, r.size, g.columns[k])) {
        const int* sums = histograms + r.planes() * g.starts[k];
        float set = scan_sets(plan, r, s, sums, g.columns[k].bins, fmaxf(candidate.score, best.score));
        if (set > candidate.score) candidate = {set, 0, IS_SET};
      }
      if (g.missing_right[k].score > candidate.score) candidate = g.missing_right[k];
      remaining_tries -= candidate.score >= 0, unsplittable_count += candidate.score < 0;
      if (candidate.score > best.score) best = candidate, best_feature = g.features[k];
    }
    __syncwarp();
    if (threadIdx.x == 0) g.best = best, g.best_feature = best_feature, g.remaining_tries = remaining_tries,
        g.unsplittable_count = unsplittable_count;
  }
  __syncthreads();
}
