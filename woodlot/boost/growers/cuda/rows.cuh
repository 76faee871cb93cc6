// Keeps each leaf's row indices together, so that a split batch reads only the rows of the leaves
// it splits.

enum { ROWS_PER_THREAD = 8 };

// Writes the rows at positions `from` to `to` of the entry's range to its target buffer. Rows keep
// their order within a tile, which keeps later reads local. The order of the tiles is arbitrary,
// which changes no integer sum.
template <class GetRow, class GetBin, class Moves>
DEVICE void partition_range(const Boosting& job, SplitBatchEntry* entry, int from, int to, GetRow get_row,
    GetBin get_bin, Moves moves) {
  __shared__ int warp_counts[MAX_THREADS / WARP];
  __shared__ u64 reserved;
  int* target = get_row_buffer(job, entry->target_buffer);
  int start = entry->start, end = entry->end;
  for (int tile = from; tile < to; tile += ROWS_PER_THREAD * blockDim.x) {
    int warp_first = tile + get_warp_index() * WARP * ROWS_PER_THREAD, first = warp_first + get_lane_index();
    int rows[ROWS_PER_THREAD], bins[ROWS_PER_THREAD], moved_in_warp = 0;
    unsigned ballots[ROWS_PER_THREAD];
#pragma unroll
    for (int k = 0; k < ROWS_PER_THREAD; k++) rows[k] = get_row(start + min(first + k * WARP, to - 1));
#pragma unroll
    for (int k = 0; k < ROWS_PER_THREAD; k++) bins[k] = get_bin(rows[k]);
#pragma unroll
    for (int k = 0; k < ROWS_PER_THREAD; k++)
      moved_in_warp += __popc(ballots[k] = __ballot_sync(ALL, first + k * WARP < to && moves(bins[k])));
    if (get_lane_index() == 0) warp_counts[get_warp_index()] = moved_in_warp;
    __syncthreads();
    int moved_before = 0, moved_count = 0;
    for (int warp = 0; warp < get_warp_count(); warp++) {
      if (warp == get_warp_index()) moved_before = moved_count;
      moved_count += warp_counts[warp];
    }
    int tile_size = min(to - tile, (int)(ROWS_PER_THREAD * blockDim.x));
    if (threadIdx.x == 0) reserved = atomicAdd(&entry->counts, (u64)(tile_size - moved_count) << 32 | moved_count);
    __syncthreads();
    int stay_index = start + (int)(reserved >> 32) + first - tile, move_index = end - (int)reserved - moved_count;
#pragma unroll
    for (int k = 0; k < ROWS_PER_THREAD; k++) {
      int rank = moved_before + count_bits_before_lane(ballots[k]);
      if (first + k * WARP < to)
        target[ballots[k] >> get_lane_index() & 1 ? move_index + rank : stay_index + k * WARP - rank] = rows[k];
      moved_before += __popc(ballots[k]);
    }
  }
}

// Lists the drawn rows as the root's, at the end of buffer 0.
DEVICE void list_drawn_rows(const Boosting& job, i64 row_key) {
  int tile_size = ROWS_PER_THREAD * blockDim.x;
  for (int tile = blockIdx.x * tile_size; tile < job.row_count; tile += gridDim.x * tile_size)
    partition_range(
        job, job.split_batch, tile, min((int)job.row_count, tile + tile_size), [](int index) { return index; },
        [&](int row) { return is_drawn(job, row_key, row); }, [](int drawn) { return drawn; });
}

DEVICE void partition_split_batch(const Boosting& job) {
  auto get_size = [&](int index) {  // Only the quantile loss reads the rows of leaves that cannot split.
    const SplitBatchEntry& entry = job.split_batch[index];
    return entry.split.flags & NEEDS_HISTOGRAM || has_quantile_leaves(job.loss) ? entry.end - entry.start : 0;
  };
  int tile_size = ROWS_PER_THREAD * blockDim.x;
  for_each_range(job.progress->split_batch_size, 1, tile_size / 2, tile_size / 2, get_size,
      [&](int index, int, int from, int to) {
    SplitBatchEntry* entry = job.split_batch + index;
    const int* source = get_row_buffer(job, 1 - entry->target_buffer);
    const unsigned char* column = job.column_cells + entry->column_start;
    int cut = entry->split.cut, flags = entry->split.flags, is_wide = entry->is_wide;
    partition_range(
        job, entry, from, to, [&](int position) { return source[position]; },
        [&](int row) { return is_wide ? ((const unsigned short*)column)[row] : column[row]; },
        [&](int bin) { return goes_right(job, bin, cut, flags) == bool(flags & MOVES_RIGHT); });
  });
}

// Draws the features that each of the split batch's leaves may split on, as `_open_leaf` in
// kernels/split_batches.py does. The last blocks take this, since they are the likeliest to have no
// rows.
DEVICE void sample_features(const Boosting& job, int phase) {
  int feature_count = job.feature_count, leaf_count = phase == SCORING ? 1 : 2 * job.progress->split_batch_size;
  int first = (gridDim.x - 1 - blockIdx.x) * blockDim.x + threadIdx.x;
  for (int index = first; index < leaf_count; index += gridDim.x * blockDim.x) {
    int new_leaf = get_first_new_leaf(job, phase) + index / 2, is_parent = index & 1;
    i64 leaf = is_parent ? job.split_batch[index / 2].split.leaf : new_leaf, node = 2 * new_leaf - is_parent;
    i64 key = get_plan(job).feature_key;
    int remaining = job.sampled_feature_count;
    unsigned mask = 0;
    for (int feature = 0; feature < feature_count; feature++) {
      i64 draw = (hash_counter(key, node * feature_count + feature) & 0x7FFFFFFF) * (feature_count - feature) >> 31;
      if (draw < remaining) mask |= 1u << (feature & 31), remaining--;
      if ((feature & 31) == 31 || feature == feature_count - 1)
        job.feature_masks[leaf * ((feature_count + 31) / 32) + feature / 32] = mask, mask = 0;
    }
  }
}

BOUNDED_KERNEL(MAX_THREADS, 4) boost_process_rows(const Boosting job) {
  int phase = get_phase(job);
  if (phase <= SPLITTING && job.sampled_feature_count < job.feature_count) sample_features(job, phase);
  if (phase == SPLITTING || phase == FINAL_PARTITION) partition_split_batch(job);
  if (phase != SCORING) return;
  i64 row_key = get_plan(job).row_key;
  list_drawn_rows(job, row_key);
  update_scores(job, row_key);
}
