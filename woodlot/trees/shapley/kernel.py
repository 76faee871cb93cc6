"""One tree's Shapley values, for sixteen rows at a time.

On the path to a leaf, each column has a `fraction` of the training weight that follows it, and a
row either `follows` all of that column's tests or does not. The column's factor is

    f(t) = fraction + t (follows - fraction)

and the leaf gives it its value times the integral, from 0 to 1, of (follows - fraction) / f(t)
times the product of all the factors. That is a polynomial, so a Gauss-Legendre rule of half as many
points as columns is exact. Products go down the tree and sums of them come up, so a node costs a
few operations for each point, where the usual algorithm costs its depth squared.
"""

import numpy as np

from woodlot.kernels.cpu.casts import int64
from woodlot.kernels.cpu.compiler import kernel
from woodlot.kernels.cpu.pointers import advance, get_pointer
from woodlot.kernels.cpu.simd import LANES, broadcast, load, store, where
from woodlot.kernels.flags import FLAG_BITS, IS_SET, MISSING_RIGHT

NODE, SIDE, COLUMN, EARLIER = range(4)
"""For each depth: its node, the child to visit next, the column that was tested to get there, and
the depth at which that column was tested before, or 0."""


@kernel
def sum_weights(records: np.ndarray, weights: np.ndarray, depths: np.ndarray) -> None:
    """Replaces the leaves' `weights` with each node's fraction of its parent's weight."""
    for node in range(len(records) - 1, -1, -1):
        if records[node, 0] >= 0:
            left = records[node, 2]
            weights[node] = total = weights[left] + weights[left + 1]
            weights[left] = weights[left] / total if total > 0 else 0.5
            weights[left + 1] = 1 - weights[left]
            depths[node] = 1 + max(depths[left], depths[left + 1])


@kernel
def compute_node_means(records: np.ndarray, fractions: np.ndarray, values: np.ndarray) -> None:
    """Sets each split's entry of `values` to the weighted mean of its leaves."""
    for node in range(len(records) - 1, -1, -1):
        if records[node, 0] >= 0:
            left = records[node, 2]
            values[node] = fractions[left] * values[left] + fractions[left + 1] * values[left + 1]


@kernel
def add_tree(
    records: np.ndarray,
    extras: np.ndarray,
    fractions: np.ndarray,
    values: np.ndarray,
    columns: np.ndarray,
    rule: np.ndarray,
    bins: np.ndarray,
    path: np.ndarray,
    last: np.ndarray,
    scalars: np.ndarray,
    vectors: np.ndarray,
    out: np.ndarray,
) -> None:
    """Adds one tree's Shapley values to `out`, which is by block, column and lane.

    `bins` is by block, feature and lane. `rule` has the points, their weights, and 1 / (1 - point).
    The other arrays are scratch; `last` must be zeros. At each depth, `scalars` has 1 / f at each
    point for a row that follows, then the fraction. `vectors` has the products, the sums,
    `follows`, and which rows go right.
    """
    points = rule.shape[1]
    abscissas = get_pointer(rule)
    weight = get_pointer(rule[1])
    inverse_complements = get_pointer(rule[2])
    sums, follows, rights = points * LANES, 2 * points * LANES, (2 * points + 1) * LANES
    width, zero = vectors.shape[1], broadcast(0, np.float64)
    scalars[0, :], vectors[0, :] = 1.0, 1.0
    for block in range(len(bins)):
        depth, path[0, NODE], path[0, SIDE] = 0, 0, 0
        while True:
            current, node = advance(get_pointer(vectors), depth * width), path[depth, NODE]
            test, side = int64(records[node, 0]), path[depth, SIDE]
            if test >= 0 and side == 0:
                cut, row_bins = int64(records[node, 1]), get_pointer(bins[block, test >> FLAG_BITS])
                if test & IS_SET:
                    for lane in range(LANES):
                        bin_index = int64(row_bins[lane])
                        current[rights + lane] = (
                            extras[cut + (bin_index >> 5)] >> (bin_index & 31) & 1
                        )
                else:
                    cells = load(row_bins, 0)
                    above = where(cells > cut, zero + 1, 0)
                    store(current, rights, where(cells == 0, test & MISSING_RIGHT, above))
                for point in range(points):
                    store(current, sums + point * LANES, zero)
            if test >= 0 and side < 2:  # Down to the next child.
                child, column = records[node, 2] + side, columns[test >> FLAG_BITS]
                path[depth, SIDE], earlier, depth = side + 1, last[column], depth + 1
                path[depth, NODE], path[depth, SIDE] = child, 0
                path[depth, COLUMN], path[depth, EARLIER], last[column] = column, earlier, depth
                child_vectors = advance(current, width)
                before = advance(get_pointer(vectors), earlier * width)
                old, new = get_pointer(scalars[earlier]), get_pointer(scalars[depth])
                new[points] = fraction = old[points] * fractions[child]
                followed = load(before, follows)
                still_follows = where(load(current, rights) == side, followed, 0)
                store(child_vectors, follows, still_follows)
                for point in range(points):
                    remainder = fraction - abscissas[point] * fraction
                    new[point] = 1 / (remainder + abscissas[point])
                    followed_ratio = (remainder + abscissas[point]) * old[point]
                    diverged_ratio = remainder * old[point]
                    ratio = where(followed > 0, zero + diverged_ratio, fractions[child])
                    ratio = where(still_follows > 0, followed_ratio, ratio)
                    store(child_vectors, point * LANES, load(current, point * LANES) * ratio)
                continue
            if depth == 0:
                break
            # Ascend. This test contributes its change of (follows - fraction) / f.
            column, earlier = path[depth, COLUMN], path[depth, EARLIER]
            parent = advance(current, -width)
            before = advance(get_pointer(vectors), earlier * width)
            old, new = get_pointer(scalars[earlier]), get_pointer(scalars[depth])
            source, scale = (sums, 1.0) if test >= 0 else (0, values[node])
            gain_if_followed = gain_if_diverged = zero
            for point in range(points):
                total = load(current, source + point * LANES) * scale
                offset = sums + point * LANES
                store(parent, offset, load(parent, offset) + total)
                previous_term = (1 - old[points]) * old[point]
                gain_if_followed += total * (
                    weight[point] * ((1 - new[points]) * new[point] - previous_term)
                )
                gain_if_diverged += total * (
                    weight[point] * (-inverse_complements[point] - previous_term)
                )
            gain = where(load(before, follows) > 0, gain_if_diverged, 0)
            gain = where(load(current, follows) > 0, gain_if_followed, gain)
            result = get_pointer(out[block, column])
            store(result, 0, load(result, 0) + gain)
            last[column], depth = earlier, depth - 1
