"""Arrow's extension and interval types, whose stored values are not what they mean."""

import json

import numpy as np
import pyarrow as pa

_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
_UUID_DIGIT_INDICES = np.delete(np.arange(36), [8, 13, 18, 23])
_MICROSECONDS_PER_DAY = 86_400 * 10**6


def decode_extension(values: pa.Array) -> pa.Array:
    """Return the extension array `values` in the plain type that has its meaning."""
    serialize = getattr(values.type, "__arrow_ext_serialize__", bytes)
    return _decode_storage(values.storage, values.type.extension_name, serialize())


def decode_unregistered_extension(
    values: pa.Array | pa.ChunkedArray, field: pa.Field
) -> pa.Array | pa.ChunkedArray:
    """Like `decode_extension`, if only the metadata of `field` names the type. Else `values`.

    pandas registers its types only in a process that has converted one.
    """
    metadata = field.metadata or {}
    name = metadata.get(b"ARROW:extension:name")
    if name is None or isinstance(values.type, pa.BaseExtensionType):
        return values
    storage = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    return _decode_storage(storage, name.decode(), metadata.get(b"ARROW:extension:metadata", b""))


def _decode_storage(storage: pa.Array, name: str, parameters: bytes) -> pa.Array:
    if name == "arrow.uuid":
        return _format_uuids(storage)
    if name == "arrow.bool8":
        return storage.cast(pa.bool_())
    if name == "pandas.period":  # Its start, which is also what a CSV file's 2020-01 gives.
        import pandas as pd

        ordinals = storage.fill_null(np.iinfo(np.int64).min).to_numpy()
        periods = pd.PeriodIndex.from_ordinals(ordinals, freq=json.loads(parameters)["freq"])
        return pa.array(periods.to_timestamp())
    if name == "pandas.interval":
        brackets = {"left": "[)", "right": "(]", "both": "[]", "neither": "()"}
        opening, closing = iter(brackets[json.loads(parameters)["closed"]])
        texts = [v and f"{opening}{v['left']}, {v['right']}{closing}" for v in storage.to_pylist()]
        return pa.array(texts, pa.string())
    return storage


def _view_records(values: pa.Array, dtype: np.dtype) -> np.ndarray:
    buffer = values.buffers()[1] or b""
    return np.frombuffer(buffer, dtype, len(values), values.offset * dtype.itemsize)


def _get_null_mask(values: pa.Array) -> np.ndarray:
    return np.asarray(values.is_null().to_numpy(zero_copy_only=False))


def _format_uuids(storage: pa.Array) -> pa.Array:
    octets = _view_records(storage, np.dtype((np.uint8, 16)))
    text = np.full((len(storage), 36), ord("-"), np.uint8)
    text[:, _UUID_DIGIT_INDICES[0::2]] = _HEX_DIGITS[octets >> 4]
    text[:, _UUID_DIGIT_INDICES[1::2]] = _HEX_DIGITS[octets & 15]
    cells = pa.array(text.view("S36").ravel(), pa.binary(), mask=_get_null_mask(storage))
    return cells.cast(pa.string())


def convert_interval(values: pa.Array) -> pa.Array:
    """Return Arrow's intervals, or Parquet's of 12 bytes, as durations.

    As in PostgreSQL and DuckDB, a year is 365.25 days and a further month is 30.
    """
    is_arrow = pa.types.is_interval(values.type)
    records = _view_records(values, np.dtype("<i4,<i4,<i8" if is_arrow else "<i4,<i4,<u4"))
    months, days, time = (records[name].astype(np.int64) for name in ("f0", "f1", "f2"))
    years = np.sign(months) * (np.abs(months) // 12)
    quarter_days = years * 1461 + 4 * (30 * (months - 12 * years) + days)
    micros = quarter_days * (_MICROSECONDS_PER_DAY // 4) + (
        time // 1000 if is_arrow else time * 1000
    )
    return pa.array(micros, pa.duration("us"), mask=_get_null_mask(values))
