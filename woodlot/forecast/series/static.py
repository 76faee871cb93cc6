"""Static columns, such as a shop's floor space, which have one value per series."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.data.formatting import quote_value
from woodlot.data.types.text import flatten_values
from woodlot.errors import InputError
from woodlot.forecast.series.spec import SeriesSpec


def extract_static_values(
    rows: pa.Table, series: np.ndarray, names: Sequence[str], spec: SeriesSpec, source_name: str
) -> dict[str, list[Any]]:
    """Return each series' value, or None, by static column.

    One row of `rows` is enough. `series` holds each row's index into `names`, or -1. Conflicting
    values raise InputError.
    """
    static_values = {}
    for name in spec.static:
        values = flatten_values(rows[name])
        if spec.get_column(name).type != "category":
            values = values.cast(pa.float64(), safe=False)
            values = pc.if_else(pc.is_finite(values), values, None)
        encoded = values.dictionary_encode()
        codes = encoded.indices.fill_null(-1).to_numpy()
        present_rows = np.flatnonzero((codes >= 0) & (series >= 0))
        series_codes = np.full(len(names), -1)
        series_codes[series[present_rows]] = codes[present_rows]
        distinct = [*encoded.dictionary.to_pylist(), None]
        if len(
            conflicts := present_rows[series_codes[series[present_rows]] != codes[present_rows]]
        ):
            series_index, conflicting_codes = (
                series[conflicts[0]],
                (codes[conflicts[0]], series_codes[series[conflicts[0]]]),
            )
            first, last = (quote_value(distinct[code]) for code in conflicting_codes)
            raise InputError(
                f"{source_name}: the static column {quote_value(name)} has both {first} and "
                f"{last} in series {quote_value(names[series_index])}.\n"
                "Give a series one value. If it changes over time, list the column under known "
                "or observed."
            )
        static_values[name] = [distinct[code] for code in series_codes]
    return static_values
