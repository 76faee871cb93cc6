// A node's result: the side that each row takes, and the leaf or split that is written.

// The bins that bound the gap between the two sides, and whether any value is missing.
struct Gap { int missing = 0, below = 0, above = NO_BIN; };

// A split of missing against present values sends missing right of an infinite threshold.
DEVICE Split normalize_split(Split split, Column column) {
  if (!(split.flags & IS_SET) && split.cut == 0) return {split.score, column.bins - 1, MISSING_RIGHT};
  return split;
}

DEVICE bool goes_left(int bin, Split split, const int* sides, Gap& gap) {
  if (split.flags & IS_SET) return !(sides[bin >> 5] >> (bin & 31) & 1);
  gap.missing |= !bin;
  if (!bin && split.flags) bin = NO_BIN;
  if (bin <= split.cut) gap.below = max(gap.below, bin);
  else gap.above = min(gap.above, bin);
  return bin <= split.cut;
}

DEVICE Gap reduce_gap(Gap thread_gap) {
  return {block_reduce(thread_gap.missing, Max()), block_reduce(thread_gap.below, Max()), block_reduce(thread_gap.above, Min())};
}

// Null if the level's extras are full; the host then runs the level again with more.
DEVICE int* claim_extras(const Plan& plan, Node& node, int size) {
  i64 offset = atomicAdd(plan.counters + EXTRAS, (u64)size);
  node.extra = offset, node.extra_size = size;
  return offset + size <= plan.extras_capacity ? plan.extras + offset : nullptr;
}

// The functions below run on one thread.
DEVICE void write_leaf(const Plan& plan, const Rows& r, const Scratch& s, Node& node) {
  node.words[0] = -r.size, node.words[2] = __float_as_int((float)r.weight);
  node.words[1] = r.runs ? (int)r.label(0) : __float_as_int((float)r.mean);
  int size = r.numbers ? 2 : r.runs > 1 ? 1 + 2 * r.runs : 0;
  int* out = size ? claim_extras(plan, node, size) : nullptr;
  if (!out) return;
  if (r.numbers) out[0] = __double2loint(r.mean), out[1] = __double2hiint(r.mean);
  else *out++ = r.runs;
  for (int run = 0; run < r.runs; run++) {
    *out++ = (int)r.label(s.run_ends[run] - 1);
    *out++ = __float_as_int((float)(s.run_weights[run] / r.weight));
  }
}

// The node's rows now start at `low`: the `left` ones, then the others in direction `right_step`.
DEVICE void write_split(const Plan& plan, const Rows& r, const Scratch& s, Node& node, int feature, Split split,
                        Gap gap, int low, int left, int right_step) {
  int bins = plan.columns[feature].bins;
  if (split.flags & IS_SET) {
    split.flags |= s.sides[0] & 1;
    int words = (bins + 31) >> 5, *out = claim_extras(plan, node, words);
    for (int word = 0; out && word < words; word++) out[word] = s.sides[word];
  } else {
    if (!gap.missing) split.flags = 2 * left < r.size;
    split.cut = gap.above == NO_BIN ? bins - 1 : (gap.below + gap.above - 1) >> 1;
  }
  int child = atomicAdd(plan.counters + CHILDREN, 2ull);
  node.words[0] = feature << FLAG_BITS | split.flags, node.words[1] = split.cut, node.words[2] = child;
  node.gain = split.score * r.unit;
  for (int side = 0; side < 2; side++) {
    int size = side ? r.size - left : left;
    int start = !side ? low : right_step > 0 ? low + left : low + r.size - 1;
    plan.next[child + side] = {hash_counter(node.key, side - 3), 0, node.tree, start, size, side ? right_step : 1};
    int thread_group = (size > plan.small_rows) + (size > plan.medium_rows) + (size > plan.large_rows);
    plan.next_queues[thread_group * plan.queue_capacity + atomicAdd(plan.counters + QUEUED + thread_group, 1ull)] = child + side;
  }
}
