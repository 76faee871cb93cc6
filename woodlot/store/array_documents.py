"""JSON documents whose values may be NumPy arrays. Nothing is pickled."""

import io
import json
from typing import Any

import numpy as np

_ARRAY_KEY = "$array"


def encode_document(document: Any) -> bytes:
    """Returns `document` as one line of JSON, followed by its arrays in NumPy's `.npy` format."""
    arrays: list[np.ndarray] = []

    def replace_array(array: np.ndarray) -> dict[str, int]:
        arrays.append(np.ascontiguousarray(array))
        return {_ARRAY_KEY: len(arrays) - 1}

    buffer = io.BytesIO()
    buffer.write(json.dumps(document, default=replace_array).encode() + b"\n")
    for array in arrays:
        np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def decode_document(content: bytes | memoryview) -> Any:
    """The inverse of `encode_document`. Tuples come back as lists."""
    buffer = io.BytesIO(content)

    def restore_array(value: dict[str, Any]) -> Any:
        return np.load(buffer, allow_pickle=False) if _ARRAY_KEY in value else value

    return json.loads(buffer.readline(), object_hook=restore_array)
