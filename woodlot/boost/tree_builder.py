"""Grows one tree on a shard, which is in this process or on workers."""

import numpy as np

from woodlot.boost.cpu import CpuShard
from woodlot.boost.growers.protocol import CATEGORY_ROWS, GrowthPlan, Tree
from woodlot.boost.kernels import layout, search, split_batches, splits, trees
from woodlot.boost.kernels.histograms import MAX_ROWS
from woodlot.boost.shard import Shard, SplitBatch
from woodlot.kernels.cpu.arrays import allocate_aligned
from woodlot.kernels.cpu.thread_pool import KernelArguments, SpinThreadPool, run_prepared
from woodlot.trees.binning.matrix import BinnedMatrix

_BINS_PER_LANE = 600
_LISTED_ROWS_PER_BIN = 2.0
"""Searching a leaf by its rows costs as much as by histogram at this many rows for each bin."""
_MAX_SCANNED_ROWS_PER_BIN = 16
"""Listing a leaf's rows scans all rows, which costs more than it saves on a longer table."""


class TreeBuilder:
    def __init__(self, plan: GrowthPlan, shard: Shard, thread_pool: SpinThreadPool) -> None:
        self._plan, self._shard = plan, shard
        features, parameters = plan.features, plan.parameters
        starts = np.cumsum([0, *(feature.bins for feature in features)])
        max_leaves = parameters.max_leaves
        bins = int(starts[-1])
        widest = int(np.diff(starts).max()) + 8
        width = plan.split_width
        self._lanes = lanes = max(
            1, min(thread_pool.threads, len(features), bins // _BINS_PER_LANE)
        )
        self._histograms = allocate_aligned(max_leaves * 3 * bins, np.int64).reshape(
            max_leaves, 3, bins
        )
        self._splits = np.zeros((max_leaves, width), np.int32)
        self._slots = np.zeros(max_leaves, np.int64)
        feature_lanes = (starts[:-1] + np.diff(starts) // 2) * lanes // bins
        self._job = KernelArguments(
            splits.GROWER,
            features=len(features),
            bins=bins,
            widest=widest,
            starts=starts,
            categorical=np.array(
                [feature.categories is not None for feature in features], np.uint8
            ),
            monotone=plan.monotone.astype(np.int64),
            sampled_feature_count=parameters.max_features,
            tried=np.ones((max_leaves, len(features)), np.uint8),
            max_leaves=max_leaves,
            max_depth=parameters.max_depth,
            min_leaf_rows=parameters.min_samples_leaf,
            min_category_rows=plan.min_category_rows,
            category_smoothing=CATEGORY_ROWS,
            category_l2=CATEGORY_ROWS,
            histograms=self._histograms,
            slots=self._slots,
            ranking=np.zeros(max_leaves, np.int64),
            states=np.zeros((max_leaves, splits.STATE), np.int64),
            scratch=allocate_aligned(lanes * splits.SCRATCH_PLANES * widest, np.int64),
            lane_sums=np.zeros((lanes, max_leaves, splits.CANDIDATE_WORDS), np.int64),
            lane_splits=np.zeros((lanes, max_leaves, width), np.int32),
            candidates=np.zeros((max_leaves, width), np.int32),
            splits=self._splits,
            split_width=width,
            lane_features=np.searchsorted(feature_lanes, np.arange(lanes + 1)),
            group_words=plan.feature_groups.shape[1],
            feature_groups=plan.feature_groups,
            leaf_groups=np.zeros((max_leaves, plan.feature_groups.shape[1]), np.int64),
            unscaled_l1=plan.l1,
            unscaled_l2=plan.l2,
            unscaled_min_hessian=plan.min_hessian,
            max_listed_rows=-1,
        )
        if isinstance(shard, CpuShard) and isinstance(shard.matrix, BinnedMatrix):
            self._enable_row_search(shard.matrix, bins)
        self._search = thread_pool.prepare(search.search_splits, self._job, lanes)

    def _enable_row_search(self, matrix: BinnedMatrix, bin_count: int) -> None:
        parameters = self._plan.parameters
        if matrix.rows > _MAX_SCANNED_ROWS_PER_BIN * bin_count:
            return
        max_rows = min(MAX_ROWS, int(_LISTED_ROWS_PER_BIN * bin_count / parameters.max_features))
        capacity = min(matrix.rows, max_rows * parameters.max_leaves)
        self._job.set(
            max_listed_rows=max_rows,
            cells=matrix.data,
            columns=matrix.description,
            listed_rows=np.empty(capacity, np.int32),
            entries=np.empty(2 * capacity, np.int64),
        )

    def grow(self, tree_index: int, report: np.ndarray) -> tuple[Tree, SplitBatch]:
        """Returns the tree with unscaled Newton steps as leaves, and the splits not yet applied.

        `report` is the shard's on the tree's gradients.
        """
        plan, record = self._plan, self._job.record
        budget = plan.get_leaf_budget(tree_index)
        scales = trees.start_tree(record, report, budget, plan.derive_feature_key(tree_index))
        if isinstance(self._shard, CpuShard):
            histograms = self._shard.prepare_histograms(budget)
            first, count = trees.grow_tree(record, self._search, *histograms)
        else:
            first, count = self._grow_by_exchanges(scales)
        tree = Tree(self._splits[: count - 1].copy(), np.empty((count, layout.GAIN + 1)))
        trees.describe_leaves(record, tree.leaves)
        return tree, SplitBatch(tree.splits[first - 1 :], first)

    def _grow_by_exchanges(self, scales: tuple[float, float]) -> tuple[int, int]:
        """As `trees.grow_tree`, with a call to the shard for each batch's histograms."""
        shard, record, count = self._shard, self._job.record, 1
        shard.build_histograms(
            SplitBatch(self._splits[:0], 1), scales, self._histograms, self._slots[:1]
        )
        split_batches.initialize_root(record)
        while True:
            run_prepared(*self._search)
            first = count
            count, should_continue = split_batches.apply_next_batch(record, self._lanes)
            if not should_continue:
                return first, count
            split_batch = SplitBatch(self._splits[first - 1 : count - 1], first)
            shard.build_histograms(split_batch, scales, self._histograms, self._slots[first:count])
