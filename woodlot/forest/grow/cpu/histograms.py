"""Adds a node's rows into the bins of one feature."""

from typing import Any

from woodlot.forest.grow.cpu.workspace import COPIES, COPY_STRIDE, SMALL_NODE_ROWS, Node, Workspace
from woodlot.kernels.cpu.casts import int32, int64, uint16
from woodlot.kernels.cpu.compiler import inlined, subroutine
from woodlot.kernels.cpu.pointers import advance, cast_pointer
from woodlot.kernels.cpu.simd import LANES, broadcast, load, store

MIN_ROWS_FOR_COPIES = 1024
MIN_ROWS_FOR_PROBES = 256
_PROBES = 16


@inlined
def get_plane_stride(bin_count: int) -> int:
    """Returns `bin_count` padded to whole vectors, with a slot to move the missing bin to."""
    return (bin_count + LANES) & -LANES


@inlined
def count_planes(node: Node) -> int:
    """Returns the histogram planes of `node`: one for each two classes, and at least one."""
    return max(1, (node.classes + 1) >> 1)


@inlined
def gather(column: Any, wide: int, rows: Any, size: int, out: Any) -> None:
    """Copies the cells of `column` at the first `size` of `rows` to `out`."""
    if wide:
        cells = cast_pointer(column, uint16)
        for i in range(size):
            out[i] = cells[rows[i]]
    else:
        for i in range(size):
            out[i] = column[rows[i]]


@subroutine
def _add_with_copies(
    column: Any, rows: Any, packed: Any, size: int, plane: Any, bin_count: int, copies: Any
) -> None:
    unrolled_size = size & -COPIES
    for i in range(0, unrolled_size, COPIES):
        a, b = int64(column[rows[i]]), int64(column[rows[i + 1]])
        c, d = int64(column[rows[i + 2]]), int64(column[rows[i + 3]])
        plane[a] += packed[i]
        copies[b] += packed[i + 1]
        copies[c + COPY_STRIDE] += packed[i + 2]
        copies[d + 2 * COPY_STRIDE] += packed[i + 3]
    for i in range(unrolled_size, size):
        plane[int64(column[rows[i]])] += packed[i]
    for copy in range(COPIES - 1):
        for i in range(0, bin_count, LANES):
            store(plane, i, load(plane, i) + load(copies, copy * COPY_STRIDE + i))
            store(copies, copy * COPY_STRIDE + i, broadcast(0, int64))


@inlined
def _find_dominant_bin(column: Any, rows: Any, size: int) -> int:
    """Returns the bin that all probed rows share, or -1. Only speed depends on it."""
    probe_stride = size // _PROBES
    dominant_bin = int64(column[rows[0]])
    for probe in range(1, _PROBES):
        if column[rows[probe * probe_stride]] != dominant_bin:
            return -1
    return dominant_bin


@subroutine
def _add_non_dominant(
    column: Any, rows: Any, packed: Any, size: int, plane: Any, counts: Any, dominant_bin: int
) -> tuple[Any, int]:
    """Skips groups of eight rows that are all in `dominant_bin`.

    Returns the added sum and count.
    """
    unrolled_size, added, added_count = size & -8, int64(0), size & 7
    for first in range(0, unrolled_size, 8):
        group, differing = advance(rows, first), 0
        for i in range(8):
            differing |= int64(column[group[i]]) ^ dominant_bin
        if differing:
            for i in range(first, first + 8):
                bin_index = int64(column[rows[i]])
                plane[bin_index] += packed[i]
                counts[bin_index] += 1
                added += packed[i]
            added_count += 8
    for i in range(unrolled_size, size):
        bin_index = int64(column[rows[i]])
        plane[bin_index] += packed[i]
        counts[bin_index] += 1
        added += packed[i]
    return added, added_count


@inlined
def _get_run_sum(space: Workspace, node: Node, run: int) -> Any:
    """Returns the packed sum of class `run`, or of all rows if they are not sorted by class."""
    if node.classes:
        return int64(space.sums[run]) << 32 * (run & 1)
    return node.weight + (int64(space.sums[1]) << 32)


@inlined
def _fill_run(space: Workspace, node: Node, column: Any, bin_count: int, run: int) -> None:
    """Fills the histogram of one `run`. A dominant bin's sum is obtained by subtraction."""
    start = int64(space.run_ends[run - 1]) if run else 0
    size = (int64(space.run_ends[run]) if node.classes else node.size) - start
    rows, packed, counts = advance(node.rows, start), advance(space.packed, start), space.counts
    plane = advance(space.histogram, (run >> 1) * get_plane_stride(bin_count))
    dominant_bin = _find_dominant_bin(column, rows, size) if size >= MIN_ROWS_FOR_PROBES else -1
    if dominant_bin >= 0:
        added, added_count = _add_non_dominant(
            column, rows, packed, size, plane, counts, dominant_bin
        )
        plane[dominant_bin] += _get_run_sum(space, node, run) - added
        counts[dominant_bin] += size - added_count
    elif node.min_leaf_rows > 1:
        for i in range(size):
            bin_index = int64(column[rows[i]])
            plane[bin_index] += packed[i]
            counts[bin_index] += 1
    elif size >= MIN_ROWS_FOR_COPIES:
        _add_with_copies(column, rows, packed, size, plane, bin_count, space.copies)
    else:
        for i in range(size):
            plane[int64(column[rows[i]])] += packed[i]


@inlined
def fill(space: Workspace, node: Node, column: Any, wide: int, bin_count: int) -> None:
    """Adds the rows of `node` to the histogram of `column`, which has `bin_count` bins."""
    rows, packed, stride = node.rows, space.packed, get_plane_stride(bin_count)
    cells = cast_pointer(column, uint16)
    if wide:
        start, planes = 0, count_planes(node)
        for index in range(planes):
            stop = node.size if index == planes - 1 else int64(space.run_ends[2 * index + 1])
            plane = advance(space.histogram, index * stride)
            for i in range(start, stop):
                plane[int64(cells[rows[i]])] += packed[i]
            start = stop
    elif node.size > SMALL_NODE_ROWS:
        for run in range(max(1, node.classes)):
            _fill_run(space, node, column, bin_count, run)
        return
    elif node.classes > 2:
        for i in range(node.size):
            space.histogram[space.planes[i] * stride + int64(column[rows[i]])] += packed[i]
    else:
        for i in range(node.size):
            space.histogram[int64(column[rows[i]])] += packed[i]
    if node.min_leaf_rows > 1:
        for i in range(node.size):
            space.counts[int64(cells[rows[i]]) if wide else int64(column[rows[i]])] += 1


@inlined
def clear(node: Node, histogram: Any, counts: Any, stride: int) -> None:
    """Zeroes the planes of `histogram`, and `counts` where `node` uses them."""
    for i in range(0, count_planes(node) * stride, LANES):
        store(histogram, i, broadcast(0, int64))
    if node.min_leaf_rows > 1 or node.size > SMALL_NODE_ROWS:
        for i in range(0, stride, LANES):
            store(counts, i, broadcast(0, int32))
