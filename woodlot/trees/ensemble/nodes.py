"""One tree as it is stored: three int32 words a node, the root first.

          first                     second                         third
a split   feature << 2 | flags      last bin on the left, or       the left child;
                                    where its set is in `extras`   the right one follows it
a leaf    minus its rows            its value                      its weight, a float32

A leaf's value is, for a number, the index in `extras` of a float64, low word first. For two classes
it is the second one's fraction as a float32; format 1 holds a number that way too. For more it is a
class, or, for a leaf of several, the number of classes plus an index in `extras`: there a count is
followed by pairs of class and float32 fraction. A set has a bit per bin: 1 if it goes right.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np

from woodlot.kernels.flags import FLAG_BITS, IS_SET, MISSING_RIGHT
from woodlot.trees.binning.features import Feature
from woodlot.trees.ensemble.target import Target

_MIN_VECTORIZED_NODES = 5000
"""Below this, a loop over the nodes is quicker than NumPy's calls for each depth."""
_CHECKED_BATCH_NODES = 2**16


@dataclass(frozen=True, eq=False)
class Nodes:
    records: np.ndarray
    extras: np.ndarray

    def __len__(self) -> int:
        return len(self.records)

    @property
    def is_leaf(self) -> np.ndarray:
        return self.records[:, 0] < 0

    @property
    def feature(self) -> np.ndarray:
        """-1 for a leaf."""
        return np.where(self.is_leaf, -1, self.records[:, 0] >> FLAG_BITS)

    @property
    def is_set(self) -> np.ndarray:
        return ~self.is_leaf & (self.records[:, 0] & IS_SET != 0)

    @property
    def missing_right(self) -> np.ndarray:
        return ~self.is_leaf & (self.records[:, 0] & MISSING_RIGHT != 0)

    @property
    def cut(self) -> np.ndarray:
        return self.records[:, 1]

    @property
    def left(self) -> np.ndarray:
        """-1 for a leaf."""
        return np.where(self.is_leaf, -1, self.records[:, 2])

    def get_thresholds(self, features: Sequence[Feature]) -> np.ndarray:
        """Returns each node's threshold in the units of `features`; 0 for leaves and sets."""
        table, starts = get_bin_upper_bounds(features)
        has_threshold = ~self.is_leaf & ~self.is_set
        return table[np.where(has_threshold, starts[self.feature] + self.cut, 0)]

    def get_right_category_mask(self, index: int, feature: Feature) -> np.ndarray:
        """Returns whether each category of `feature` goes right at node `index`."""
        test, cut = self.records[index, :2]
        count = len(feature.categories or ())
        if not test & IS_SET:
            return np.arange(count) >= cut
        records = self.extras[cut : cut + (feature.bins + 31) // 32].astype("<i4")
        return np.unpackbits(records.view(np.uint8), bitorder="little")[1 : count + 1] == 1

    def get_smaller_category_set(self, index: int, feature: Feature) -> tuple[np.ndarray, bool]:
        """Returns the codes on the smaller non-empty side of node `index`, and whether
        it is right.
        """
        right = self.get_right_category_mask(index, feature)
        on_right = bool(right.all() or 0 < 2 * right.sum() < len(right))
        return np.flatnonzero(right == on_right), on_right

    def list_levels(self) -> list[np.ndarray]:
        """Returns the node indices at each depth."""
        levels, level, left = [], np.zeros(1, np.int64), self.left
        while len(level):
            levels.append(level)
            children = left[level]
            level = (children[children >= 0, None] + np.arange(2)).ravel()
        return levels

    def get_leaf_values(self, target: Target) -> np.ndarray:
        """Returns a row of values for each leaf, in node order, in the units of `target`."""
        leaf_words, width = self.cut[self.is_leaf], target.width
        if target.digits:
            return self.extras[leaf_words[:, None] + np.arange(2)].view("<f8")
        if width == 1:
            return leaf_words.view(np.float32).astype(np.float64)[:, None]
        values, pure = np.zeros((len(leaf_words), width)), leaf_words < width
        values[pure, leaf_words[pure]] = 1
        owner, indices = self._locate_class_fractions(leaf_words[~pure] - width)
        fractions = self.extras[indices + 1].view(np.float32)
        values[np.flatnonzero(~pure)[owner], self.extras[indices]] = fractions
        return values

    def count_rows(self) -> np.ndarray:
        """Returns the number of distinct training rows in each node."""
        return self.sum_subtrees(-self.records[self.is_leaf, 0].astype(np.int64))

    def compute_values(self, target: Target) -> np.ndarray:
        """Returns a row of values for each node. A split's is the weighted mean of its leaves'."""
        leaves = self.get_leaf_values(target)
        weights = self.records[self.is_leaf, 2].view(np.float32).astype(np.float64)[:, None]
        values = self.sum_subtrees(leaves * weights) / self.sum_subtrees(weights)
        values[self.is_leaf] = leaves
        return values

    def sum_subtrees(self, leaf_values: np.ndarray) -> np.ndarray:
        """Returns the sum of `leaf_values` over each node's subtree."""
        sums, left = np.zeros((len(self), *leaf_values.shape[1:]), leaf_values.dtype), self.left
        sums[self.is_leaf] = leaf_values
        if sums.ndim == 1 and len(self) < _MIN_VECTORIZED_NODES:
            totals, splits = sums.tolist(), np.flatnonzero(left >= 0)[::-1]
            for split, child in zip(splits.tolist(), left[splits].tolist(), strict=True):
                totals[split] = totals[child] + totals[child + 1]
            return np.array(totals, sums.dtype)
        for level in reversed(self.list_levels()):
            splits = level[left[level] >= 0]
            sums[splits] = sums[left[splits]] + sums[left[splits] + 1]
        return sums

    def to_bytes(self) -> bytes:
        return self.records.astype("<i4").tobytes() + self.extras.astype("<i4").tobytes()

    @classmethod
    def from_bytes(cls, content: bytes, node_count: int) -> "Nodes":
        """Returns the tree of `node_count` nodes that `to_bytes` wrote as `content`."""
        records = np.frombuffer(content, "<i4")
        return cls(records[: 3 * node_count].reshape(node_count, 3), records[3 * node_count :])

    def compute_checksum(self) -> str:
        return hashlib.sha256(self.to_bytes()).hexdigest()[:32]

    def _locate_class_fractions(self, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns, for each (class, fraction) pair, its index in `starts` and its offset."""
        counts = self.extras[starts]
        owner = np.repeat(np.arange(len(starts)), counts)
        within = np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
        return owner, starts[owner] + 1 + 2 * within


ZERO_TREE = Nodes(np.array([[-1, 0, 0x3F800000]], np.int32), np.zeros(2, np.int32))
"""A single leaf with the float64 value 0 and the weight 1."""


def get_bin_upper_bounds(features: Sequence[Feature]) -> tuple[np.ndarray, np.ndarray]:
    """Returns each bin's largest value (0 for the missing bin), and the features' offsets."""
    table = np.concatenate([part for entry in features for part in ([0.0], entry.edges, [np.inf])])
    return table, np.cumsum([0, *(feature.bins for feature in features)])


def concatenate_trees(trees: Sequence[Nodes]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns all words, all extras, and each tree's first node and extra, then the totals."""
    records = [np.empty((0, 3), np.int32), *(tree.records for tree in trees)]
    extras = [np.empty(0, np.int32), *(tree.extras for tree in trees)]
    starts = np.column_stack([list(map(len, records)), list(map(len, extras))]).cumsum(axis=0)
    return np.ascontiguousarray(np.concatenate(records)), np.concatenate(extras), starts


def split_trees(records: np.ndarray, extras: np.ndarray, starts: np.ndarray) -> tuple[Nodes, ...]:
    """The inverse of `concatenate_trees`. The trees are views of `records` and `extras`."""
    return tuple(
        Nodes(records[first_node:node_stop], extras[first_extra:extra_stop])
        for (first_node, first_extra), (node_stop, extra_stop) in pairwise(starts.tolist())
    )


def check_trees(trees: Sequence[Nodes], features: Sequence[Feature], target: Target) -> None:
    """Raises ValueError unless a kernel can traverse `trees` without reading out of bounds."""
    _require(all(len(tree) for tree in trees), "a tree has no nodes")
    batch_indices = np.cumsum([len(tree) for tree in trees]) // _CHECKED_BATCH_NODES
    for _, batch in groupby(zip(batch_indices.tolist(), trees, strict=True), lambda pair: pair[0]):
        _check_batch(*concatenate_trees([tree for _, tree in batch]), features, target)


def _check_batch(
    records: np.ndarray,
    extras: np.ndarray,
    starts: np.ndarray,
    features: Sequence[Feature],
    target: Target,
) -> None:
    node_counts, extra_counts = np.diff(starts, axis=0).T
    owners, is_leaf = np.repeat(np.arange(len(node_counts)), node_counts), records[:, 0] < 0
    splits = np.flatnonzero(~is_leaf)
    tree, (test, cut, left) = owners[splits], records[splits].astype(np.int64).T
    feature, is_set, child = test >> FLAG_BITS, test & IS_SET != 0, starts[tree, 0] + left
    split_counts = np.bincount(tree, minlength=len(node_counts))
    _require(node_counts == 2 * split_counts + 1, "leaves and splits do not pair up")
    is_valid_child = (child > splits) & (left < node_counts[tree] - 1) & (left & 1 == 1)
    _require(is_valid_child, "a child is misplaced")
    _require(np.bincount(child) <= 1, "two splits share children")
    _require(feature < len(features), "a split names no feature")
    bins = np.array([entry.bins for entry in features])[feature]
    categorical = np.array([entry.categories is not None for entry in features])[feature]
    set_limits = np.minimum(extra_counts[tree], 2**29)
    good_set = categorical & (cut >= 0) & (cut + (bins + 31) // 32 <= set_limits)
    _require(np.where(is_set, good_set, (cut >= 1) & (cut < bins)), "a split is out of range")

    leaves, width = records[is_leaf, 1], target.width
    first_extras, limits = starts[owners[is_leaf], 1], extra_counts[owners[is_leaf]]
    if width == 1:
        values = leaves.view(np.float32)
        if target.digits:
            _require((leaves >= 0) & (leaves < limits - 1), "a leaf is out of range")
            values = extras[(first_extras + leaves)[:, None] + np.arange(2)].view("<f8")
        _require(np.abs(values) <= 1, "a leaf's value is out of range")
        return
    is_mixed = leaves >= width
    offsets, limits = leaves[is_mixed].astype(np.int64) - width, limits[is_mixed]
    _require((leaves >= 0).all() and (offsets < limits).all(), "a leaf is out of range")
    counts = extras[first_extras[is_mixed] + offsets].astype(np.int64)
    _require(
        (counts >= 1) & (counts <= width) & (offsets + 2 * counts < limits),
        "a leaf's class count is out of range",
    )
    indices = Nodes(records, extras)._locate_class_fractions(first_extras[is_mixed] + offsets)[1]
    labels, fractions = extras[indices], extras[indices + 1].view(np.float32)
    _require(
        (labels >= 0) & (labels < width) & (fractions >= 0) & (fractions <= 1),
        "a leaf's class or fraction is out of range",
    )


def _require(condition: np.ndarray | np.bool_ | bool, error_message: str) -> None:
    if not np.all(condition):
        raise ValueError(error_message)
