"""A layout for wide slices: entries grouped by column bands whose weights fit the CPU cache.

Band offsets replace `starts`. One packed word per entry replaces `columns`: the row index, then the
column index within the band. An empty `values` array means that all values are 1.
"""

import numpy as np
from numpy import ndarray

from woodlot.kernels.cpu.compiler import allocating_kernel
from woodlot.linear.solvers.kernels import get_entry_range

MIN_COLUMNS = 2**16
"""Fewer weights fit the CPU cache in any access order."""
_COLUMN_BITS = np.uint64(14)
_COLUMN_MASK = np.uint64(2**14 - 1)
MAX_ROWS = 2 ** (32 - 14)


@allocating_kernel
def to_banded(
    starts: ndarray, columns: ndarray, values: ndarray, width: int
) -> tuple[ndarray, ndarray, ndarray]:
    """Return band offsets, packed words and values for a CSR matrix of `width` columns."""
    bands = np.zeros((width >> np.int64(_COLUMN_BITS)) + 2, np.int64)
    for column in columns:
        bands[np.int64(column >> _COLUMN_BITS) + 1] += 1
    bands = bands.cumsum()
    packed_entries, banded_values = (
        np.empty(len(columns), np.uint32),
        np.empty(len(values), np.float32),
    )
    ends = bands.astype(np.uint64)
    for row in range(len(starts) - 1):
        for entry in get_entry_range(starts, row):
            band = columns[entry] >> _COLUMN_BITS
            position = ends[band]
            ends[band] = position + np.uint64(1)
            packed_entries[position] = (
                np.uint64(row) << _COLUMN_BITS | columns[entry] & _COLUMN_MASK
            )
            if len(values):
                banded_values[position] = values[entry]
    return bands, packed_entries, banded_values


@allocating_kernel
def add_margins(
    bands: ndarray, packed_entries: ndarray, values: ndarray, weights: ndarray, margins: ndarray
) -> None:
    """Add each row's dot product with `weights` to `margins`."""
    for band in range(len(bands) - 1):
        band_weights = weights[band << np.int64(_COLUMN_BITS) :]
        for entry in get_entry_range(bands, band):
            value = values[entry] if len(values) else 1.0
            margins[packed_entries[entry] >> _COLUMN_BITS] += (
                band_weights[packed_entries[entry] & _COLUMN_MASK] * value
            )


@allocating_kernel
def add_column_sums(
    bands: ndarray, packed_entries: ndarray, values: ndarray, factors: ndarray, sums: ndarray
) -> None:
    """Add each value, times its row's element of `factors`, to its column in `sums`."""
    for band in range(len(bands) - 1):
        band_sums = sums[band << np.int64(_COLUMN_BITS) :]
        for entry in get_entry_range(bands, band):
            value = values[entry] if len(values) else 1.0
            band_sums[packed_entries[entry] & _COLUMN_MASK] += (
                factors[packed_entries[entry] >> _COLUMN_BITS] * value
            )
