"""The scratch memory and node description that the grower's subroutines share."""

from typing import Any, NamedTuple

SMALL_NODE_ROWS = 512
"""Nodes up to this size keep a histogram plane for each row, and may skip the histogram."""
COPIES = 4
"""A large node fills this many histograms in rotation, as repeated adds to one bin stall."""
COPY_STRIDE = 264


class Workspace(NamedTuple):
    """Pointers to one thread's scratch memory.

    `packed` has two int32 lanes for each row, so one addition sums both. For a number or two
    classes they are the weight and the weighted deviation from the node's mean. For more classes
    each has a lane for its weight, and each pair of classes a *plane* of the histogram.
    """

    packed: Any
    planes: Any
    """For each row of a small node."""
    keys: Any
    """One feature's bins, for each row of a small node."""
    histogram: Any
    """All zero between features, as are the three below."""
    counts: Any
    copies: Any
    reordered: Any
    run_ends: Any
    """Rows are sorted by class. For each class in the node: where its rows end."""
    run_weights: Any
    sums: Any
    """For each lane: the sum over the node's rows."""
    fractions: Any
    """For each lane: that sum over the node's weight."""
    carries: Any
    ranking: Any
    sides: Any
    """For the best set of categories so far: where each bin goes."""


class Node(NamedTuple):
    """The node being split, in the integer units that histograms add."""

    rows: Any
    size: int
    classes: int
    """Present in the node; 0 where the target is a number or has two classes."""
    weight: int
    noise: float
    """The score that one more free category gains by chance."""
    min_leaf_rows: int
