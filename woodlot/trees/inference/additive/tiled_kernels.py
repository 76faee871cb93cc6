"""Sums small trees without traversing them: every split is applied to a whole tile of rows.

Each row has a *label*, 0 at the root. A tree's splits are applied parents first. Split n gives the
label n to those of its rows that go right, and the others keep theirs. The final labels index the
leaves, at the cost of a few vector instructions per split, with no branch or gather.

Numeric features are tested in their lanes. A feature that is tested against sets has *marks*: a row
bitmask for each bin.
"""

from typing import Any

import numpy as np

from woodlot.kernels.cpu import tiles
from woodlot.kernels.cpu.casts import int64
from woodlot.kernels.cpu.compiler import inlined, kernel, subroutine
from woodlot.kernels.cpu.pointers import advance, choose, get_pointer, join_double, pin_value
from woodlot.kernels.cpu.tiles import TILE
from woodlot.kernels.flags import FLAG_BITS, IS_SET, MISSING_RIGHT
from woodlot.trees.ensemble.target import VOTE
from woodlot.trees.inference.additive.tile_binning import CUTS, fill_lanes

MAX_LEAVES = 256
GROUP = 4
"""Trees of one output whose leaves are looked up together."""
MARK_WORDS = TILE // 64
OFFSET, OLD, NEW, SHIFT, CUT, STEP_WORDS = range(6)
"""A split's fields.

For a set, OFFSET is the complement of its offset in `members`, CUT is its size, and SHIFT is all
ones if the members go left.
"""
_REPEAT_BYTE = 0x01010101


@kernel
def find_cuts(records: np.ndarray, bins: np.ndarray, used: np.ndarray, sets: np.ndarray) -> None:
    """Marks each cut that is used, and counts each feature's sets. `bins` has their first bins."""
    for node in range(len(records)):
        test, cut = records[node, 0], records[node, 1]
        if test >= 0 and test & IS_SET:
            sets[test >> FLAG_BITS] += 1
        else:  # Leaves mark bin 0, which is no cut.
            get_pointer(used)[
                choose(test < 0, 0, get_pointer(bins)[max(test, 0) >> FLAG_BITS] + cut)
            ] = 1
    used[0] = 0


@subroutine
def _list_set_members(bits: Any, count: int, first: int, members: Any, out: Any) -> int:
    """Writes the mark offsets of the side with fewer bins to `members`, and returns their count."""
    right = size = 0
    for bin_index in range(count):
        right += bits[bin_index >> 5] >> (bin_index & 31) & 1
    member_bit = int64(2 * right <= count)
    for bin_index in range(count):
        members[size] = (first + bin_index) * MARK_WORDS
        size += (bits[bin_index >> 5] >> (bin_index & 31) & 1) == member_bit
    out[SHIFT], out[CUT] = member_bit - 1, size
    return size


@kernel
def pack(
    records: np.ndarray,
    extras: np.ndarray,
    starts: np.ndarray,
    bins: np.ndarray,
    ranks: np.ndarray,
    first_marks: np.ndarray,
    steps: np.ndarray,
    members: np.ndarray,
    leaves: np.ndarray,
    labels: np.ndarray,
) -> None:
    """Fills `steps`, `members`, and each digit's row of `leaves`, tree after tree."""
    out, size, first_leaf = get_pointer(steps), 0, 0
    for tree in range(len(starts) - 1):
        tree_extras, new, labels[0] = advance(get_pointer(extras), starts[tree, 1]), 0, 0
        for node in range(starts[tree + 1, 0] - starts[tree, 0]):
            node_words = advance(get_pointer(records), 3 * (starts[tree, 0] + node))
            test = int64(node_words[0])
            cut = int64(node_words[1])
            left = int64(node_words[2])
            old = labels[node]
            if test < 0:
                remainder = join_double(tree_extras[cut], tree_extras[cut + 1])
                for digit in range(len(leaves)):
                    leaves[digit, first_leaf + old] = rounded = np.rint(remainder * VOTE)
                    remainder = remainder * VOTE - rounded
                continue
            feature, new = test >> FLAG_BITS, new + 1
            labels[left], labels[left + 1] = old, new
            out[OLD], out[NEW] = old * _REPEAT_BYTE, new * _REPEAT_BYTE
            if test & IS_SET:
                count, out[OFFSET] = bins[feature + 1] - bins[feature], ~size
                free = advance(get_pointer(members), size)
                size += _list_set_members(
                    advance(tree_extras, cut), count, first_marks[feature], free, out
                )
            else:  # Taking one from both sides wraps a missing cell round to the highest.
                rank, shift = ranks[bins[feature] + cut], test & MISSING_RIGHT
                out[OFFSET], out[SHIFT] = rank // CUTS * TILE, -shift
                out[CUT] = (rank % CUTS + 1 - shift ^ 128) * _REPEAT_BYTE
            out = advance(out, STEP_WORDS)
        first_leaf += new + 1


@subroutine
def _mark_categories(
    x: Any, size: int, row_step: int, feature_step: int, marked: Any, marks: Any
) -> None:
    for position in range(marks.size):
        get_pointer(marks)[position] = 0
    for index in range(len(marked)):
        column, last = advance(x, marked[index, 0] * feature_step), marked[index, 2] - 1
        out = advance(get_pointer(marks), marked[index, 1] * MARK_WORDS)
        for i in range(size):
            position = convert_code_to_bin(column[i * row_step], last)
            out[position * MARK_WORDS + (i >> 6)] |= 1 << (i & 63)


@inlined
def convert_code_to_bin(code: Any, last: int) -> Any:
    """Returns the bin of a category's `code`, clipped to `last`, or 0 for NaN."""
    within = min(code if code > 0 else 0.0, last - 1.0)
    return choose(code == code, int64(within) + 1, 0)


@subroutine
def _label_rows(split: Any, count: int, cells: Any, members: Any, marks: Any, out: Any) -> None:
    labels = tiles.create_zeros()
    for _ in range(count):
        offset = int64(split[OFFSET])
        if offset >= 0:
            lane = advance(cells, offset)
            labels = tiles.relabel_above(
                labels, split[OLD], split[NEW], lane, split[SHIFT], split[CUT]
            )
        else:
            a = b = c = d = 0
            for member in range(~offset, ~offset + split[CUT]):
                member_marks = advance(marks, members[member])
                a = a | member_marks[0]
                b = b | member_marks[1]
                c = c | member_marks[2]
                d = d | member_marks[3]
            flip = int64(split[SHIFT])
            right = a ^ flip, b ^ flip, c ^ flip, d ^ flip
            labels = tiles.relabel_marked(labels, split[OLD], split[NEW], right)
        split = advance(split, STEP_WORDS)
    tiles.store_labels(out, labels)


@inlined
def _get_leaf_value(leaves: Any, labels: Any, index: int) -> Any:
    return leaves[int64(labels[index]) & 255]


@subroutine
def _add_leaf_values(leaves: Any, firsts: Any, labels: Any, size: int, out: Any) -> None:
    a, b = advance(leaves, firsts[0]), advance(leaves, firsts[1])
    c, d = advance(leaves, firsts[2]), advance(leaves, firsts[3])
    for i in range(size):  # Pinned, or LLVM would gather, which is slower than single loads.
        total = _get_leaf_value(a, labels, i) + _get_leaf_value(b, labels, TILE + i)
        out[i] += pin_value(
            total
            + _get_leaf_value(c, labels, 2 * TILE + i)
            + _get_leaf_value(d, labels, 3 * TILE + i)
        )


@kernel
def traverse_tiles(
    values: np.ndarray,
    row_count: int,
    row_step: int,
    feature_step: int,
    edges: np.ndarray,
    lanes: np.ndarray,
    marked: np.ndarray,
    steps: np.ndarray,
    members: np.ndarray,
    leaves: np.ndarray,
    first_leaves: np.ndarray,
    outputs: np.ndarray,
    scratch: np.ndarray,
    cells: np.ndarray,
    marks: np.ndarray,
    votes: np.ndarray,
) -> None:
    """Adds to `votes`, which has a row for each digit of each output.

    A row of `marked` is a feature, its first mark, and its bin count. `outputs` has each group's
    output. `cells` holds the lanes, followed by a group's labels.
    """
    digits, labels = len(leaves), advance(get_pointer(cells), len(lanes) * TILE)
    for first in range(0, row_count, TILE):
        size, x = min(TILE, row_count - first), advance(get_pointer(values), first * row_step)
        fill_lanes(
            x, size, row_step, feature_step, lanes, edges, get_pointer(scratch), get_pointer(cells)
        )
        _mark_categories(x, size, row_step, feature_step, marked, marks)
        split = get_pointer(steps)
        for group in range(outputs.size):
            firsts = advance(get_pointer(first_leaves), group * GROUP)
            for tree in range(GROUP):
                count, out = firsts[tree + 1] - firsts[tree] - 1, advance(labels, tree * TILE)
                _label_rows(
                    split, count, get_pointer(cells), get_pointer(members), get_pointer(marks), out
                )
                split = advance(split, count * STEP_WORDS)
            for digit in range(digits):
                sums = advance(
                    get_pointer(votes), (outputs[group] * digits + digit) * row_count + first
                )
                _add_leaf_values(
                    advance(get_pointer(leaves), digit * leaves.shape[1]),
                    firsts,
                    labels,
                    size,
                    sums,
                )
