"""Series names, built from the key columns: `north / milk`. Slashes in a key are doubled."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.data.types.text import flatten_values

_SEPARATOR = " / "
TOTAL_KEY = "(all)"
"""The value of each key that a total of a hierarchy sums over."""


def join_keys(keys: Sequence[str]) -> str:
    """Return the series name for the key values `keys`."""
    return keys[0] if len(keys) == 1 else _SEPARATOR.join(key.replace("/", "//") for key in keys)


def split_names(names: Sequence[str], columns: Sequence[str]) -> dict[str, list[str]]:
    """Return, for each of the key `columns`, its value in each series of `names`."""
    if len(columns) < 2:
        return {column: list(names) for column in columns}
    split = [[key.replace("//", "/") for key in name.split(_SEPARATOR)] for name in names]
    return {column: [keys[index] for keys in split] for index, column in enumerate(columns)}


def index_series(rows: pa.Table, columns: Sequence[str]) -> tuple[list[str], np.ndarray]:
    """Return the sorted series names, and each row's index into them.

    The key `columns` of `rows` must have no nulls.
    """
    if not columns:
        return [""], np.zeros(rows.num_rows, np.int64)
    codes = np.zeros(rows.num_rows, np.int64)
    for column in columns:
        encoded = flatten_values(rows[column]).dictionary_encode()
        combined_codes = pa.array(codes * len(encoded.dictionary) + encoded.indices.to_numpy())
        codes = combined_codes.dictionary_encode().indices.to_numpy().astype(np.int64)
    example_rows = np.empty(codes.max(initial=-1) + 1, np.int64)
    example_rows[codes] = np.arange(len(codes))
    keys = (rows[column].take(example_rows).to_pylist() for column in columns)
    names = [join_keys(key_values) for key_values in zip(*keys, strict=True)]
    order = pc.sort_indices(pa.array(names, pa.string())).to_numpy()
    return [names[index] for index in order], order.argsort()[codes]


def is_selected(names: Sequence[str], columns: Sequence[str], only: Sequence[str]) -> np.ndarray:
    """Return a mask of the `names` that `only` selects, by full name or by first key.

    An empty `only` selects all.
    """
    selected, first_keys = set(only or names), split_names(names, columns)[columns[0]]
    return np.array(
        [
            not selected.isdisjoint(identifiers)
            for identifiers in zip(names, first_keys, strict=True)
        ],
        bool,
    )
