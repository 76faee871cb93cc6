"""Scans a sorted column for ranks where the density of a group's rows, its hits, changes.

A run of hits is tested against the rows on either side of it, its flanks, by the likelihood ratio
of two rates to one.
"""

from typing import Any

import numpy as np

from woodlot.kernels.cpu.casts import int64
from woodlot.kernels.cpu.compiler import kernel, subroutine
from woodlot.kernels.cpu.pointers import advance, bits_double, double_bits, get_pointer

FLANK = 4
"""A flank has at most this many times a run's hits, and the longest run's rows."""
RUNS = tuple(4 << scale for scale in range(8))
"""The hits in a run."""


@subroutine
def _log(x: float) -> float:
    """Returns log(`x`) to six digits. Unlike the C library's, it is equal on every machine."""
    bits = double_bits(x)
    fraction = bits_double(bits & (1 << 52) - 1 | 1023 << 52)
    s = (fraction - 1) / (fraction + 1)
    q = s * s
    series = 2 * s * (1 + q * (1 / 3 + q * (1 / 5 + q * (1 / 7 + q * (1 / 9)))))
    return ((bits >> 52) - 1023) * 0.6931471805599453 + series


@subroutine
def _compute_log_likelihood(hits: int, row_count: int) -> float:
    return hits * _log(hits / row_count) + (row_count - hits) * _log((row_count - hits) / row_count)


@subroutine
def _find_change(
    hits: Any, direction: int, run: int, max_flank_hits: int, flank_rows: int, min_log_ratio: float
) -> int:
    """Returns the index of the last hit before the rate falls, or -1 if it does not fall.

    The run is `hits[0]` to `hits[run * side]`. Up to `max_flank_hits` more lie in `flank_rows`.
    """
    inner = hits[run * direction]
    span = (inner - hits[0]) * direction
    flank = 0
    while (
        flank < max_flank_hits
        and (hits[(run + flank + 1) * direction] - inner) * direction <= flank_rows
    ):
        flank += 1
    if flank == FLANK * run:
        flank_rows = (hits[(run + flank) * direction] - inner) * direction
    if run * flank_rows <= flank * span or not flank_rows:
        return -1
    separate_likelihood = _compute_log_likelihood(run, span) + _compute_log_likelihood(
        flank, flank_rows
    )
    if (
        separate_likelihood - _compute_log_likelihood(run + flank, span + flank_rows)
        < min_log_ratio
    ):
        return -1
    dense, sparse = (run + 0.5) / (span + 1), (flank + 0.5) / (flank_rows + 1)
    per_row = _log((1 - sparse) / (1 - dense))
    per_hit = _log(dense / sparse) + per_row
    last, best = 0, 0.0
    for i in range(1, run + flank + 1):
        score = i * per_hit - (hits[i * direction] - hits[0]) * direction * per_row
        if score > best:
            last, best = i, score
    return last


@kernel
def scan_groups(
    order: np.ndarray,
    groups: np.ndarray,
    depths: np.ndarray,
    starts: np.ndarray,
    ratios: np.ndarray,
    max_run_rows: int,
    min_log_ratio: float,
    scratch: np.ndarray,
    out_runs: np.ndarray,
) -> int:
    """Fills rows of `out_runs`, and returns their count.

    `order` sorts the sample's rows by the column. Each group is scanned in full, then its rows of
    depth 1 or more, and so on. `starts` reserves each group's row count plus one in `scratch`. A
    run is tested only if its rate is at least `ratios` times a flank's.

    A row of `out_runs` is the first rank after the change, the side with fewer hits, the group, and
    the run's hit and row counts.
    """
    size, count, rows = order.size, 0, get_pointer(order)
    ends, out = advance(get_pointer(scratch), groups.size + starts.size), get_pointer(out_runs)
    for group in range(starts.size):
        ends[group] = get_pointer(starts)[group]
    if starts.size == 2:  # Twice as fast, with the ends in registers.
        zeros, ones = 0, int64(ends[1])
        for rank in range(size):
            group = get_pointer(groups)[rows[rank]]
            get_pointer(scratch)[zeros] = get_pointer(scratch)[ones] = rank
            zeros, ones = zeros + 1 - group, ones + group
        ends[0], ends[1] = zeros, ones
    else:
        for rank in range(size):
            group = get_pointer(groups)[rows[rank]]
            get_pointer(scratch)[ends[group]] = rank
            ends[group] += 1
    for group in range(starts.size):
        hits = advance(get_pointer(scratch), get_pointer(starts)[group])
        total, depth = ends[group] - get_pointer(starts)[group], 0
        while total:
            # Short runs of a common group are not significant.
            for scale in range((total * 32 > size) + (total * 4 > size), ratios.size):
                run, ratio = 4 << scale, get_pointer(ratios)[scale]
                if run > min(max_run_rows, total - 1):
                    break
                for start in range(0, total - run + run // 2 - 1, run // 2):
                    first = min(start, total - 1 - run)
                    low, high = hits[first], hits[first + run]
                    if FLANK * run <= first < total - (FLANK + 1) * run:
                        before = low - hits[first - FLANK * run]
                        after = hits[first + (FLANK + 1) * run] - high
                        if max(before, after) < ratio * FLANK * (high - low):
                            continue
                    if high - low > max_run_rows:
                        continue
                    for direction in range(-1, 2, 2):
                        max_flank_hits = min(
                            FLANK * run, first if direction < 0 else total - 1 - first - run
                        )
                        outer = advance(hits, first + run if direction < 0 else first)
                        flank_rows = min(
                            FLANK * max_run_rows, low if direction < 0 else size - 1 - high
                        )
                        last = _find_change(
                            outer, direction, run, max_flank_hits, flank_rows, min_log_ratio
                        )
                        if last >= 0 and count < out_runs.shape[0]:
                            row = advance(out, 5 * count)
                            row[0], row[1], row[2] = (
                                outer[last * direction] + (direction > 0),
                                direction,
                                group,
                            )
                            row[3], row[4] = run, high - low
                            count += 1
            retained_count = 0
            for i in range(total if depths.size else 0):
                hits[retained_count] = hits[i]
                retained_count += get_pointer(depths)[rows[hits[i]]] > depth
            total, depth = retained_count, depth + 1
    return count
