"""Sparse rows: text such as `3:1 10:0.5` as lists of (index, value), sorted by index."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.data.types.text import as_text, to_mask

_ENTRY = pa.struct([pa.field("index", pa.uint64(), False), pa.field("value", pa.float32(), False)])
TYPE = pa.list_(pa.field("element", _ENTRY, False))
NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
PAIR = rf"(?:\d+:)?\d{{1,20}}:{NUMBER}"
"""libffm writes a field before the index. Its indices are already distinct across fields."""


@dataclass(frozen=True)
class Entries:
    """Compressed sparse rows. Row `i` has the entries from `starts[i]` up to `starts[i + 1]`."""

    starts: np.ndarray
    indices: np.ndarray
    values: np.ndarray

    @classmethod
    def from_column(cls, column: pa.Array | pa.ChunkedArray) -> "Entries":
        """Return the entries of the Arrow list `column`."""
        flat = pc.list_flatten(column)
        return cls(
            _compute_offsets(pc.list_value_length(column).fill_null(0).to_numpy()),
            np.asarray(pc.struct_field(flat, "index").to_numpy()),
            np.asarray(pc.struct_field(flat, "value").to_numpy()),
        )

    def get_row_indices(self) -> np.ndarray:
        """Return each entry's row index."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def to_matrix(self, indices: np.ndarray) -> Any:
        """Return the rows as a SciPy matrix with a column for each of the ascending `indices`."""
        from scipy import sparse

        positions = indices.searchsorted(self.indices).clip(max=len(indices) - 1)
        is_listed = indices[positions] == self.indices
        starts = _compute_offsets(is_listed)[self.starts]
        shape = len(self.starts) - 1, len(indices)
        return sparse.csr_array((self.values[is_listed], positions[is_listed], starts), shape)

    def to_arrow(self) -> pa.Array:
        """Return the rows as an Arrow array of `TYPE`."""
        entries = pa.StructArray.from_arrays([self.indices, self.values], fields=list(_ENTRY))
        return pa.ListArray.from_arrays(pa.array(self.starts, pa.int32()), entries, TYPE)


def _compute_offsets(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def is_sparse(arrow_type: pa.DataType) -> bool:
    """Return whether `arrow_type` is the type of a sparse column."""
    return bool(pa.types.is_list(arrow_type) and arrow_type.value_type == _ENTRY)


def parse(raw: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Return `raw` as sparse rows, and the indices of the invalid rows, which are left empty."""
    if is_sparse(raw.type):
        return raw, np.empty(0, np.int64)
    if pa.types.is_nested(raw.type):
        return parse(pa.repeat("?", len(raw)))
    text = pc.ascii_trim_whitespace(as_text(raw).fill_null(""))
    is_invalid = ~to_mask(pc.match_substring_regex(text, rf"^(?:{PAIR}(?:[ \t]+{PAIR})*)?$"))
    text = pc.if_else(pc.or_(pa.array(is_invalid), pc.equal(text, "")), None, text)
    tokens = pc.ascii_split_whitespace(text)
    starts = _compute_offsets(pc.list_value_length(tokens).fill_null(0).to_numpy())
    pairs = pc.split_pattern(tokens.flatten(), ":")
    ends = pairs.offsets.to_numpy()[1:]
    digits = pairs.values.take(ends - 2)
    too_long = pc.and_(pc.equal(pc.binary_length(digits), 20), pc.greater(digits, str(2**64 - 1)))
    if too_long.true_count:
        digits = pc.if_else(too_long, "0", digits)
    values = pairs.values.take(ends - 1).cast(pa.float32()).to_numpy()
    entries = Entries(starts, digits.cast(pa.uint64()).to_numpy(), values)
    if (overflows := to_mask(too_long) | ~np.isfinite(values)).any():
        is_invalid[entries.get_row_indices()[overflows]] = True
        return parse(pc.if_else(pa.array(is_invalid), "?", text))
    return _canonicalize(entries).to_arrow(), np.flatnonzero(is_invalid)


def _canonicalize(entries: Entries) -> Entries:
    """Sort `entries` and drop zeros, so that the result does not depend on the input's order."""
    rows, indices, values = entries.get_row_indices(), entries.indices, entries.values
    if ((indices[1:] < indices[:-1]) & (rows[1:] == rows[:-1])).any():
        order = np.lexsort((indices, rows))
        indices, values = indices[order], values[order]
    if (is_nonzero := values != 0).all():
        return Entries(entries.starts, indices, values)
    lengths = np.bincount(rows[is_nonzero], minlength=len(entries.starts) - 1)
    return Entries(_compute_offsets(lengths), indices[is_nonzero], values[is_nonzero])


def format_rows(column: pa.Array | pa.ChunkedArray) -> list[str]:
    """Return the rows of `column` as text. Meant for a few rows."""
    return [
        " ".join(f"{entry['index']}:{entry['value']:g}" for entry in row or ())
        for row in column.to_pylist()
    ]
