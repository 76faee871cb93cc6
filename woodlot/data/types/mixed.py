"""A column whose cells differ in type, such as 1.234 beside "n/a", as an Arrow union.

Each cell keeps its type, so that how it is read does not depend on the cells around it.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

Group = tuple[np.ndarray, pa.Array]
"""Row indices, and their values, which are of one type."""


def is_mixed(arrow_type: pa.DataType) -> bool:
    """Return whether `arrow_type` is a union."""
    return bool(pa.types.is_union(arrow_type))


def build_union(groups: Sequence[Group]) -> pa.Array:
    """Return the dense union array of `groups`."""
    row_count = sum(len(rows) for rows, _ in groups)
    codes, offsets = np.empty(row_count, np.int8), np.empty(row_count, np.int32)
    for code, (rows, _) in enumerate(groups):
        codes[rows], offsets[rows] = code, np.arange(len(rows))
    children = [values for _, values in groups]
    return pa.UnionArray.from_dense(pa.array(codes), pa.array(offsets), children)


def split_groups(values: pa.Array | pa.ChunkedArray) -> list[Group]:
    """Return the union `values` as one group per child type."""
    # Taking every row undoes any slicing, which a union's accessors do not follow.
    unsliced = values.take(np.arange(len(values)))
    unsliced = unsliced.combine_chunks() if isinstance(unsliced, pa.ChunkedArray) else unsliced
    codes, result = unsliced.type_codes.to_numpy(), []
    for child_index, code in enumerate(unsliced.type.type_codes):
        rows = np.flatnonzero(codes == code)
        offsets = unsliced.offsets.take(rows) if unsliced.type.mode == "dense" else rows
        result.append((rows, unsliced.field(child_index).take(offsets)))
    return result


def merge_groups(groups: Sequence[Group]) -> pa.Array:
    """Return the values of `groups` in row order. Numbers of several types become float64."""
    arrays = [values for _, values in groups]
    if len({values.type for values in arrays}) > 1:
        arrays = [values.cast(pa.float64(), safe=False) for values in arrays]
    return pa.concat_arrays(arrays).take(np.argsort(np.concatenate([rows for rows, _ in groups])))


def select_text_cells(values: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Return `values` with non-text union cells as null, as they show nothing about
    text formats.
    """
    if not is_mixed(values.type):
        return values
    null = pa.scalar(None, pa.string())
    return merge_groups(
        [
            (rows, group_values if group_values.type == pa.string() else pa.repeat(null, len(rows)))
            for rows, group_values in split_groups(values)
        ]
    )
