"""Maps a target's values to class indices."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.data.types.convert import convert
from woodlot.data.types.text import flatten_values
from woodlot.schemas.columns import Column, Label


def find_class_indices(column: pa.ChunkedArray | pa.Array, classes: Sequence[Label]) -> np.ndarray:
    """Return the int32 index in `classes` of each value of `column`, or -1. "3" matches 3."""
    if not len(classes):
        return np.full(len(column), -1, np.int32)
    class_values = pa.array(list(classes))
    values = flatten_values(column)
    if values.type != class_values.type:
        if pa.types.is_string(class_values.type):
            like = Column("", "category", categories=tuple(map(str, classes)))
        else:
            like = Column("", "boolean" if pa.types.is_boolean(class_values.type) else "number")
        values, _ = convert(values, like)
    if values.type != class_values.type:
        values, class_values = (
            array.cast(pa.float64(), safe=False) for array in (values, class_values)
        )
    return np.asarray(pc.index_in(values, class_values).fill_null(-1).to_numpy(), np.int32)
