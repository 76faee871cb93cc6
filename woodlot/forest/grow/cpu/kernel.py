"""Grows one tree, depth first. `woodlot.trees.ensemble.nodes` describes what it writes."""

from typing import Any, NamedTuple

import numpy as np

from woodlot.forest.grow.cpu.categories import RIGHT
from woodlot.forest.grow.cpu.histograms import gather
from woodlot.forest.grow.cpu.partition import partition
from woodlot.forest.grow.cpu.quantize import (
    compute_binary_moments,
    compute_numeric_moments,
    quantize_classes,
    quantize_moments,
    sum_classes,
    sum_numbers,
    sum_two_classes,
)
from woodlot.forest.grow.cpu.splits import finalize_split, find_best_split
from woodlot.forest.grow.cpu.workspace import Node, Workspace
from woodlot.kernels.cpu.casts import float32, int32, int64, uint16
from woodlot.kernels.cpu.compiler import inlined, kernel, subroutine
from woodlot.kernels.cpu.draws import hash_counter, reduce_to_range
from woodlot.kernels.cpu.pointers import (
    advance,
    cast_pointer,
    double_bits,
    float_bits,
    get_pointer,
    subtract_pointers,
)
from woodlot.kernels.flags import CATEGORICAL, FLAG_BITS, IS_SET, WIDE

SPARSE_RATIO = 8
"""A node copies its cells to a block once it has at most 1 in this many of its source's rows."""
MAX_BLOCKS = 12
STACK_FIELDS = 7
STACK_DEPTH = 64
"""Sufficient, because the smaller child is always grown first."""


class Limits(NamedTuple):
    classes: int
    """0 where the target is a number or has two classes."""
    numbers: bool
    fields: int
    """The number of sample fields that move with their rows."""
    max_depth: int
    min_leaf_rows: int
    tried_feature_count: int
    cached_rows: int
    """Rows whose cells fit the processor's cache."""


class Buffers(NamedTuple):
    """The arrays behind a `Workspace`, and those of the search itself."""

    workspace: Workspace
    samples: np.ndarray
    """One row each for row indices, targets and weights; a node's are contiguous.

    A numeric target is a float64, with its high half as the target and its low half in a fourth
    row.
    """
    blocks: np.ndarray
    """A node whose rows are sparse copies their cells here, for its whole subtree."""
    sources: np.ndarray
    """For the table and each block in use: its row count, its end, and its features' offsets."""
    order: np.ndarray
    """Three arrays: the features, unsplittable ones first; their inverse; the draw permutation."""
    stack: np.ndarray


@inlined
def _get_weight(weights: np.ndarray, class_weights: np.ndarray, targets: Any, row: int) -> Any:
    weight = weights[row] if weights.size else float32(1)
    return weight * class_weights[int64(targets[row])] if class_weights.size else weight


@kernel
def take_rows(
    draws: np.ndarray,
    targets: np.ndarray,
    numbers: bool,
    weights: np.ndarray,
    class_weights: np.ndarray,
    class_offsets: np.ndarray,
    samples: np.ndarray,
) -> int:
    """Writes the drawn rows to `samples`, by class unless `class_offsets` is empty.

    Returns their count. `targets` are viewed as float32, even if they are `numbers`.
    """
    draw_counts, y, offsets = get_pointer(draws), get_pointer(targets), get_pointer(class_offsets)
    rows, stride = get_pointer(samples), samples.shape[1]
    out_y = cast_pointer(advance(rows, stride), float32)
    out_w = cast_pointer(advance(rows, 2 * stride), float32)
    size = 0
    for i in range(draws.size):  # Without a branch: a row that is not drawn is written over.
        rows[size] = i
        size += draw_counts[i] != 0
    weighted = weights.size or class_weights.size
    if weighted:
        drawn, size = size, 0
        for i in range(drawn):
            rows[size] = rows[i]
            size += _get_weight(weights, class_weights, y, rows[i]) > 0
    if class_offsets.size:
        unsorted = cast_pointer(out_w, int32)
        for label in range(class_offsets.size):
            offsets[label] = 0
        for i in range(size):
            unsorted[i] = rows[i]
            offsets[int64(y[rows[i]])] += 1
        start = 0
        for label in range(class_offsets.size):
            start, offsets[label] = start + offsets[label], start
        for i in range(size):
            label = int64(y[unsorted[i]])
            rows[offsets[label]] = unsorted[i]
            offsets[label] += 1
    if numbers:
        halves = cast_pointer(y, int32)
        highs = advance(rows, stride)
        lows = advance(rows, 3 * stride)
        for i in range(size):
            row = int64(rows[i])
            lows[i], highs[i], out_w[i] = halves[2 * row], halves[2 * row + 1], draw_counts[row]
    else:
        for i in range(size):
            out_y[i], out_w[i] = y[rows[i]], draw_counts[rows[i]]
    if weighted:
        for i in range(size):
            out_w[i] *= _get_weight(weights, class_weights, y, rows[i])
    return size


@subroutine
def _copy_block(
    table: Any,
    source: Any,
    block: Any,
    traits: Any,
    features: Any,
    count: int,
    rows: Any,
    size: int,
) -> None:
    """Copies `rows` of `features` from `source` to `block`, and renumbers `rows` to match."""
    end = source[1]
    for k in range(count):
        feature = features[k]
        column, out = advance(table, source[2 + feature]), advance(table, end)
        wide = traits[feature] & WIDE
        if wide:
            gather(column, wide, rows, size, cast_pointer(out, uint16))
        else:
            _copy_cells(column, rows, size, out)
        block[2 + feature] = end
        end += ((size + 1) & -2) << wide
    block[0], block[1] = size, end
    for i in range(size):
        rows[i] = i


@inlined
def _copy_cells(column: Any, rows: Any, size: int, out: Any) -> None:
    unrolled_size = size & -4
    for i in range(0, unrolled_size, 4):
        low = int64(column[rows[i]]) | int64(column[rows[i + 1]]) << 8
        high = int64(column[rows[i + 2]]) | int64(column[rows[i + 3]]) << 8
        out[i], out[i + 1], out[i + 2], out[i + 3] = low, low >> 8, high, high >> 8
    for i in range(unrolled_size, size):
        out[i] = column[rows[i]]


@inlined
def _push(stack: Any, top: int, entry: Any) -> None:
    for field in range(STACK_FIELDS):
        stack[top * STACK_FIELDS + field] = entry[field]


@inlined
def _write_class_fractions(
    space: Workspace, targets: Any, class_count: int, weight: float, out: Any
) -> None:
    out[0] = class_count
    for run in range(class_count):
        out[1 + 2 * run] = int64(targets[space.run_ends[run] - 1])
        out[2 + 2 * run] = float_bits(space.run_weights[run] / weight)


@inlined
def _write_set(sides: Any, bin_count: int, out: Any) -> None:
    for word_index in range((bin_count + 31) >> 5):
        out[word_index] = 0
    for bin_index in range(bin_count):
        out[bin_index >> 5] |= int64(sides[bin_index] == RIGHT) << (bin_index & 31)


@kernel
def grow(
    cells: np.ndarray,
    layout: np.ndarray,
    limits: Limits,
    buffers: Buffers,
    root_key: int,
    root_size: int,
    nodes: np.ndarray,
    extras: np.ndarray,
    gains: np.ndarray,
) -> tuple[int, int]:
    """Grows one tree. Returns the node and extra counts, or (-1, -1) if `extras` is too short.

    `layout` is the matrix's `description`.
    """
    arrays = buffers.workspace
    space = Workspace(
        get_pointer(arrays.packed),
        get_pointer(arrays.planes),
        get_pointer(arrays.keys),
        get_pointer(arrays.histogram),
        get_pointer(arrays.counts),
        get_pointer(arrays.copies),
        get_pointer(arrays.reordered),
        get_pointer(arrays.run_ends),
        get_pointer(arrays.run_weights),
        get_pointer(arrays.sums),
        get_pointer(arrays.fractions),
        get_pointer(arrays.carries),
        get_pointer(arrays.ranking),
        get_pointer(arrays.sides),
    )
    features, stride = layout.shape[1], buffers.samples.shape[1]
    table, sources = get_pointer(cells), get_pointer(buffers.sources)
    bins = advance(get_pointer(layout), features)
    traits = advance(get_pointer(layout), 2 * features)
    sources[1] = subtract_pointers(table, get_pointer(buffers.blocks))
    order, stack, out = get_pointer(buffers.order), get_pointer(buffers.stack), get_pointer(nodes)
    feature_positions, permutation = advance(order, features), advance(order, 2 * features)
    for feature in range(features):
        order[feature], sources[2 + feature] = feature, layout[0, feature]
        feature_positions[feature] = permutation[feature] = feature
    node_count, extra_count, top = 1, 0, 1
    for field in range(STACK_FIELDS):
        stack[field] = 0
    stack[2], stack[6] = root_size, root_key

    while top:
        top -= 1
        entry = advance(stack, top * STACK_FIELDS)
        index, start, size, depth = entry[0], entry[1], entry[2], entry[3]
        # `order[:unsplittable_count]` are the features that could not split an ancestor.
        unsplittable_count, blocks, key = entry[4], entry[5], entry[6]
        rows = advance(get_pointer(buffers.samples), start)
        highs, lows = advance(rows, stride), advance(rows, 3 * stride)
        targets = cast_pointer(highs, float32)
        weights = cast_pointer(advance(rows, 2 * stride), float32)
        classes, mean, value_range = 0, 0.0, 0.0
        if limits.classes:
            weight, classes = sum_classes(space, targets, weights, size)
            pure = classes == 1
        elif limits.numbers:
            weight, mean, value_range = sum_numbers(highs, lows, weights, size)
            pure = value_range == 0
        else:
            weight, mean, pure = sum_two_classes(targets, weights, size)

        if not pure and depth < limits.max_depth and size >= 2 * limits.min_leaf_rows:
            # Copying a cell costs about half as much as one level's scattered read of it.
            source = advance(sources, blocks * (features + 2))
            if (
                source[0] > limits.cached_rows
                and 64 <= size <= source[0] // SPARSE_RATIO
                and features - unsplittable_count
                < min(limits.max_depth - depth, 12) * 2 * limits.tried_feature_count
            ):
                block = advance(source, features + 2)
                splittable = advance(order, unsplittable_count)
                _copy_block(
                    table,
                    source,
                    block,
                    traits,
                    splittable,
                    features - unsplittable_count,
                    rows,
                    size,
                )
                source, blocks = block, blocks + 1
            starts = advance(source, 2)

            if limits.classes:
                total, noise, unit = quantize_classes(space, weights, classes, weight)
            else:
                if limits.numbers:
                    spread, deviation_scale = compute_numeric_moments(
                        space, highs, lows, weights, size, mean, value_range
                    )
                else:
                    spread = compute_binary_moments(space, targets, weights, size, mean)
                    deviation_scale = 1.0
                total, noise, unit = quantize_moments(
                    space, weights, size, weight, spread, deviation_scale
                )
            node = Node(rows, size, classes, total, noise, limits.min_leaf_rows)
            best, best_feature, cut, flags = float32(-1), -1, 0, 0
            remaining_tries = (
                1 if size == 2 else limits.tried_feature_count
            )  # Any split of two rows is perfect.
            drawn = 0
            for k in range(features):  # The draws depend on the node's key alone.
                other = k + reduce_to_range(hash_counter(key, k), features - k)
                feature, permutation[other], drawn = permutation[other], permutation[k], k + 1
                if feature_positions[feature] < unsplittable_count:
                    continue
                column = advance(table, starts[feature])
                score, feature_cut, feature_flags = find_best_split(
                    space, node, column, traits[feature], bins[feature], depth, best
                )
                if score < 0:
                    if limits.min_leaf_rows == 1 or not traits[feature] & CATEGORICAL:
                        moved, position = order[unsplittable_count], feature_positions[feature]
                        order[position], order[unsplittable_count] = moved, feature
                        feature_positions[moved], feature_positions[feature] = (
                            position,
                            unsplittable_count,
                        )
                        unsplittable_count += 1
                    continue
                if score > best:
                    best, best_feature, cut, flags = score, feature, feature_cut, feature_flags
                remaining_tries -= 1
                if remaining_tries == 0:
                    break

            for k in range(drawn):
                other = k + reduce_to_range(hash_counter(key, k), features - k)
                permutation[other] = other

            if best_feature >= 0:
                column = advance(table, starts[best_feature])
                left, cut, flags = finalize_split(
                    space, node, column, traits[best_feature], bins[best_feature], cut, flags
                )
                partition(
                    cast_pointer(space.packed, int32), cut, size, left, rows, stride, limits.fields
                )
                if flags & IS_SET:
                    cut, extra_count = extra_count, extra_count + ((bins[best_feature] + 31) >> 5)
                    if extra_count > extras.size:
                        return -1, -1
                    _write_set(space.sides, bins[best_feature], advance(get_pointer(extras), cut))
                get_pointer(gains)[best_feature] += best * unit
                out[3 * index] = best_feature << FLAG_BITS | flags
                out[3 * index + 1], out[3 * index + 2] = cut, node_count
                left_first = int64(2 * left <= size)
                for side in range(2):
                    child = (
                        node_count + side,
                        start + side * left,
                        size - left if side else left,
                        depth + 1,
                        unsplittable_count,
                        blocks,
                        hash_counter(key, side - 3),
                    )
                    _push(stack, top + (side ^ left_first), child)
                top += 2
                node_count += 2
                continue

        if limits.numbers:
            if extra_count + 2 > extras.size:
                return -1, -1
            halves = advance(get_pointer(extras), extra_count)
            halves[0], halves[1] = double_bits(mean), double_bits(mean) >> 32
            value, extra_count = extra_count, extra_count + 2
        elif classes == 0:
            value = int64(float_bits(mean))
        elif classes == 1:
            value = int64(targets[0])
        else:
            if extra_count + 1 + 2 * classes > extras.size:
                return -1, -1
            _write_class_fractions(
                space, targets, classes, weight, advance(get_pointer(extras), extra_count)
            )
            value, extra_count = limits.classes + extra_count, extra_count + 1 + 2 * classes
        out[3 * index], out[3 * index + 1], out[3 * index + 2] = -size, value, float_bits(weight)
    return node_count, extra_count
