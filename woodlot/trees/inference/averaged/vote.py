"""Sends rows down trees and adds the leaves' votes.

Rows become *keys*: unsigned integers in the order of their values, 0 if missing. A tile holds the
keys of sixteen rows, feature by feature, after a slot of zeros.

Siblings share 32 bytes: two thresholds, two slots, two links and two payloads. A step is then
`link + (key > threshold)`, with no branch. A leaf reads the slot of zeros and links to itself, so
a row stays there until the other rows of its group reach their leaves.
"""

from typing import Any

import numpy as np

from woodlot.kernels.cpu import simd
from woodlot.kernels.cpu.casts import float32, float64, int32, int64, uint32
from woodlot.kernels.cpu.compiler import inlined, kernel, subroutine
from woodlot.kernels.cpu.pointers import (
    advance,
    bits_float,
    cast_pointer,
    choose,
    double_bits,
    get_pointer,
    pin_value,
    prefetch,
)
from woodlot.kernels.cpu.simd import LANES, broadcast, convert, get_lane_indices, load, store, where
from woodlot.kernels.flags import FLAG_BITS, IS_SET, MISSING_RIGHT
from woodlot.trees.ensemble.target import VOTE

SLOT, LINK, PAYLOAD = 2, 4, 6
ROOT = 1
IN_FLIGHT = 8
_MAX_PREFETCH_FEATURES = 64
"""With up to this many features a tree reads most of a tile, so it is fetched ahead."""
_ROUNDER = 1.5 * 2**52
"""Added to a float64, it leaves the nearest integer in the low bits: a vector's way to convert."""


@inlined
def _get_node_offset(index: int) -> int:
    return ((index + 1) >> 1) * 8 + ((index + 1) & 1)


@kernel
def pack(nodes: np.ndarray, thresholds: np.ndarray, starts: np.ndarray, packed: np.ndarray) -> bool:
    """Writes a tree to `packed` for `vote`. Returns whether it has a split on a category set."""
    out, records, sets = get_pointer(packed), get_pointer(nodes), 0
    for index in range(nodes.shape[0]):
        test = int64(records[3 * index])
        cut = int64(records[3 * index + 1])
        offset = _get_node_offset(index)
        leaf = test < 0
        feature, flags = choose(leaf, 0, test >> FLAG_BITS), choose(leaf, 0, test & 3)
        is_numeric_split = (test >= 0) & (flags < IS_SET)
        threshold = get_pointer(thresholds)[
            choose(is_numeric_split, get_pointer(starts)[feature] + cut, 0)
        ]
        out[offset] = choose(is_numeric_split, threshold, cut)
        out[offset + SLOT] = choose(leaf, 0, (feature + 1) * LANES)
        out[offset + LINK] = choose(leaf, offset, _get_node_offset(int64(records[3 * index + 2])))
        out[offset + PAYLOAD] = flags
        sets |= flags & IS_SET
    return sets != 0


@kernel
def make_keys(
    values: np.ndarray,
    size: int,
    row_step: int,
    feature_step: int,
    coded: np.ndarray,
    tiles: np.ndarray,
) -> bool:
    """Returns whether any value is missing. A `coded` feature's key is its value plus one.

    Other values are rounded up to float32, which keeps their side of any float32 threshold.
    """
    out, missing = cast_pointer(get_pointer(tiles), int32), 0
    for first in range(0, size, LANES):
        x = advance(get_pointer(values), first * row_step)
        offsets = simd.select_min(get_lane_indices(), size - first - 1) * row_step
        store(out, 0, broadcast(0, int32))
        for feature in range(coded.size):
            if feature_step == 1:  # The next tile's rows, a part for each feature.
                prefetch(x, LANES * (row_step + feature))
                prefetch(x, LANES * (row_step + feature) + 8)
            if row_step == 1 and first + LANES <= size:
                value = load(x, feature * feature_step)
            else:
                value = simd.gather(advance(x, feature * feature_step), offsets)
            as_float32 = convert(value, float32)
            if coded[feature]:
                key = convert(where(value == value, as_float32, 0), int32) + 1
            else:
                bits = simd.to_int_bits(as_float32)
                key = where(bits < 0, broadcast(0, int32) - bits, bits ^ -(2**31))
                key = where(convert(as_float32, float64) < convert(value, float64), key + 1, key)
            store(out, (feature + 1) * LANES, where(value == value, key, 0))
            missing += LANES - simd.count(value == value)
        out = advance(out, (coded.size + 1) * LANES)
    return missing > 0


@inlined
def _advance_numeric(tree: Any, sets: Any, keys: Any, offset: int) -> Any:
    key = keys[int64(tree[offset + SLOT])]
    return pin_value(int64(tree[offset + LINK]) + (key > tree[offset]))


@inlined
def _advance_with_missing(tree: Any, sets: Any, keys: Any, offset: int) -> Any:
    """Subtracting 1 from both operands wraps a missing key to the maximum."""
    key, shift = keys[int64(tree[offset + SLOT])], tree[offset + PAYLOAD]
    return pin_value(
        int64(tree[offset + LINK]) + (uint32(key - shift) > uint32(tree[offset] - shift))
    )


@inlined
def _advance_with_sets(tree: Any, sets: Any, keys: Any, offset: int) -> Any:
    key, flags = int64(keys[int64(tree[offset + SLOT])]), int64(tree[offset + PAYLOAD])
    cut, shift, is_set = int64(tree[offset]), flags & MISSING_RIGHT, flags >= IS_SET
    member = sets[choose(is_set, cut + (key >> 5), 0)] >> (key & 31) & 1
    right = choose(is_set, member, uint32(key - shift) > uint32(cut - shift))
    return pin_value(int64(tree[offset + LINK]) + right)


def _define_traversal(take_step: Any) -> Any:
    def descend(tree: Any, sets: Any, tiles: Any, stride: int, size: int, leaves: Any) -> None:
        """Traverses eight rows at a time, to overlap their memory latencies."""
        slots = advance(tree, SLOT)
        prefetch_end = stride if stride <= _MAX_PREFETCH_FEATURES * LANES else 0
        for i in range(0, size, IN_FLIGHT):
            keys = advance(tiles, (i >> 4) * stride + (i & IN_FLIGHT))
            for index in range((i & IN_FLIGHT) * 2, prefetch_end, 2 * LANES):
                prefetch(keys, 2 * stride + index)
            a = b = c = d = e = f = g = h = ROOT
            is_active = True
            while is_active:
                for _ in range(2):
                    a = take_step(tree, sets, keys, a)
                    b = take_step(tree, sets, advance(keys, 1), b)
                    c = take_step(tree, sets, advance(keys, 2), c)
                    d = take_step(tree, sets, advance(keys, 3), d)
                    e = take_step(tree, sets, advance(keys, 4), e)
                    f = take_step(tree, sets, advance(keys, 5), f)
                    g = take_step(tree, sets, advance(keys, 6), g)
                    h = take_step(tree, sets, advance(keys, 7), h)
                first = slots[a] | slots[b] | slots[c] | slots[d]
                is_active = first | slots[e] | slots[f] | slots[g] | slots[h] != 0
            leaves[i], leaves[i + 1], leaves[i + 2] = tree[a], tree[b], tree[c]
            leaves[i + 3], leaves[i + 4], leaves[i + 5] = tree[d], tree[e], tree[f]
            leaves[i + 6], leaves[i + 7] = tree[g], tree[h]

    return subroutine(descend)


_traverse_numeric, _traverse_with_missing, _traverse_with_sets = map(
    _define_traversal, (_advance_numeric, _advance_with_missing, _advance_with_sets)
)


@inlined
def _as_vote(bits: Any) -> Any:
    return int64(float64(bits_float(bits)) * VOTE)


@subroutine
def _add_digits(
    leaves: Any, extras: Any, skip: Any, skips: bool, remainders: Any, votes: Any
) -> None:
    """Adds the leaves to `votes`, digit by digit. Each digit rounds the previous remainder."""
    digits, size = votes.shape
    halves = cast_pointer(remainders, int32)
    for i in range(size):
        halves[2 * i], halves[2 * i + 1] = extras[leaves[i]], extras[leaves[i] + 1]
    if skips:
        for i in range(size):
            remainders[i] *= skip[i] == 0
    for digit in range(digits):
        out = advance(get_pointer(votes), digit * size)
        for i in range(size):
            scaled = remainders[i] * VOTE
            rounded = scaled + _ROUNDER
            out[i] += double_bits(rounded) - double_bits(_ROUNDER)
            remainders[i] = scaled - (rounded - _ROUNDER)


@kernel
def build_leaf_table(
    nodes: np.ndarray, extras: np.ndarray, packed: np.ndarray, table: np.ndarray
) -> None:
    """Fills `table` with a row for each class, then for each mixed leaf, and links those leaves."""
    used = classes = table.shape[1]
    for label in range(classes):
        table[label, label] = VOTE
    for index in range(nodes.shape[0]):
        if nodes[index, 0] < 0 and nodes[index, 1] >= classes:
            fractions = advance(get_pointer(extras), nodes[index, 1] - classes)
            for k in range(fractions[0]):
                table[used, fractions[1 + 2 * k]] += _as_vote(fractions[2 + 2 * k])
            packed[_get_node_offset(index)], used = used, used + 1


@inlined
def _add_rows(leaves: Any, table: Any, class_count: int, size: int, out: Any) -> None:
    for i in range(size):
        row_votes = advance(out, i * class_count)
        leaf_votes = advance(table, int64(leaves[i]) * class_count)
        for label in range(class_count):
            row_votes[label] += leaf_votes[label]


@kernel
def vote(
    packed: np.ndarray,
    extras: np.ndarray,
    tables: np.ndarray,
    trees: np.ndarray,
    tiles: np.ndarray,
    missing: bool,
    skipped: np.ndarray,
    scratch: np.ndarray,
    remainders: np.ndarray,
    votes: np.ndarray,
) -> None:
    """Adds the trees' votes on a block of rows to `votes`.

    Each row of `trees` holds a tree's offsets in `packed` and `extras`, whether it has sets, its
    length, and its first row in `tables` (whose row 0 is zeros), or 0 if it has none. `skipped` is
    empty, or marks the rows that each tree must not vote on. `remainders` is empty unless leaves
    are float64; `votes` then has a row for each digit.
    """
    size, classes = (remainders.size, 0) if remainders.size else votes.shape
    keys = get_pointer(tiles)
    stride = tiles.shape[1]
    out = get_pointer(votes)
    leaves = get_pointer(scratch)
    for tree_index in range(trees.shape[0]):
        tree = advance(get_pointer(packed), trees[tree_index, 0])
        tree_extras = advance(get_pointer(extras), trees[tree_index, 1])
        if trees[tree_index, 3] < 64 * size:  # A sequential prefetch beats random cache misses.
            for index in range(0, trees[tree_index, 3], LANES):
                prefetch(tree, index)
        if trees[tree_index, 2]:
            _traverse_with_sets(tree, tree_extras, keys, stride, size, leaves)
        elif missing:
            _traverse_with_missing(tree, tree_extras, keys, stride, size, leaves)
        else:
            _traverse_numeric(tree, tree_extras, keys, stride, size, leaves)
        skip = advance(get_pointer(skipped), tree_index * size)
        if classes == 0:
            if trees[tree_index, 3] < 64 * size:  # Its leaves are a quarter of its size.
                for index in range(0, trees[tree_index, 3] // 4, LANES):
                    prefetch(tree_extras, index)
            _add_digits(leaves, tree_extras, skip, skipped.size > 0, get_pointer(remainders), votes)
            continue
        if classes == 1:
            if skipped.size:
                for i in range(size):
                    leaves[i] = choose(skip[i] == 0, leaves[i], 0)
            for i in range(size):
                out[i] += _as_vote(leaves[i])
            continue
        if trees[tree_index, 4]:
            for i in range(size if skipped.size else 0):
                leaves[i] = choose(skip[i] == 0, leaves[i], -trees[tree_index, 4])
            table = advance(get_pointer(tables), trees[tree_index, 4] * classes)
            if classes == 3:  # Constant counts, which unroll.
                _add_rows(leaves, table, 3, size, out)
            elif classes == 4:
                _add_rows(leaves, table, 4, size, out)
            else:
                _add_rows(leaves, table, classes, size, out)
            continue
        for i in range(size):
            row_votes, leaf = advance(out, i * classes), int64(leaves[i])
            counts = skip[i] == 0 if skipped.size else True
            if leaf < classes:
                row_votes[leaf] += VOTE * counts
            elif counts:
                fractions = advance(tree_extras, leaf - classes)
                for k in range(fractions[0]):
                    row_votes[fractions[1 + 2 * k]] += _as_vote(fractions[2 + 2 * k])
