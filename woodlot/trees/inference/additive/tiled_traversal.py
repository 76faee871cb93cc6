"""Converts small trees to the layout that `tiled_kernels` evaluates."""

from collections.abc import Sequence

import numpy as np

from woodlot.kernels.cpu.arrays import allocate_aligned, to_strided_arguments
from woodlot.kernels.cpu.simd import LANES
from woodlot.kernels.cpu.tiles import TILE
from woodlot.trees.binning.features import Feature
from woodlot.trees.binning.matrix import round_down_to_float32
from woodlot.trees.ensemble.nodes import ZERO_TREE, Nodes, concatenate_trees, get_bin_upper_bounds
from woodlot.trees.inference.additive import tiled_kernels
from woodlot.trees.inference.additive.tile_binning import RUN, assign_lanes
from woodlot.trees.inference.additive.tiled_kernels import GROUP


class TiledTraversal:
    """`trees` has a list for each output."""

    def __init__(
        self, features: Sequence[Feature], trees: Sequence[Sequence[Nodes]], digits: int
    ) -> None:
        padded = [
            [*output_trees, *[ZERO_TREE] * (-len(output_trees) % GROUP)] for output_trees in trees
        ]
        outputs = np.repeat(
            np.arange(len(trees)), [len(output_trees) // GROUP for output_trees in padded]
        )
        records, extras, starts = concatenate_trees(
            [tree for output_trees in padded for tree in output_trees]
        )
        upper_bounds, bins = get_bin_upper_bounds(features)
        used, sets = np.zeros(len(upper_bounds), np.uint8), np.zeros(len(features), np.int64)
        tiled_kernels.find_cuts(records, bins, used, sets)
        ranks, self._lanes, edges = assign_lanes(upper_bounds, bins, np.flatnonzero(used))
        self._edges = {8: _copy_aligned(edges), 4: _copy_aligned(round_down_to_float32(edges))}

        counts = np.diff(bins) * (sets > 0)
        first_marks, self._marks = np.cumsum(counts) - counts, int(counts.sum())
        marked = np.column_stack([np.arange(len(features)), first_marks, counts])[sets > 0]
        first_leaves = (starts[:, 0] + np.arange(len(starts))) // 2
        steps = np.empty((len(records) - first_leaves[-1], tiled_kernels.STEP_WORDS), np.int32)
        members = np.empty(sets @ (counts // 2) + 1, np.int32)
        leaves = np.empty((digits, first_leaves[-1]), np.int64)
        labels = np.empty(2 * tiled_kernels.MAX_LEAVES, np.int64)
        tiled_kernels.pack(
            records, extras, starts, bins, ranks, first_marks, steps, members, leaves, labels
        )
        self._trees = marked, steps, members, leaves, first_leaves, outputs

    def add_votes(self, values: np.ndarray, votes: np.ndarray) -> None:
        """Adds to `votes`, which has a column for each row of the float32 or float64 `values`."""
        cells = allocate_aligned((len(self._lanes) + GROUP) * TILE, np.int8, zeros=False)
        marks = np.empty(self._marks * tiled_kernels.MARK_WORDS, np.int64)
        edges = self._edges[values.itemsize]
        buffers = allocate_aligned(LANES * RUN, values.dtype), cells, marks
        tiled_kernels.traverse_tiles(
            *to_strided_arguments(values), edges, self._lanes, *self._trees, *buffers, votes
        )


def _copy_aligned(values: np.ndarray) -> np.ndarray:
    copy = allocate_aligned(len(values), values.dtype, zeros=False)
    copy[:] = values
    return copy
