"""Reads what scikit-learn's callers pass: arrays, sparse matrices, DataFrames and labels."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from scipy import sparse
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from woodlot.data.inputs import InputSpec, conform
from woodlot.data.load.frames import from_frame, with_derived
from woodlot.data.read.memory import as_frame
from woodlot.errors import InputError
from woodlot.kernels.cuda.arrays import GpuValues, is_on_gpu, to_host
from woodlot.schemas.columns import Column, Label
from woodlot.units import format_count

Rows: TypeAlias = np.ndarray | GpuValues | pa.Table | sparse.csr_array
_CHUNK = 2**16


def read_training_rows(estimator: Any, rows: Any) -> tuple[Rows, Sequence[Column]]:
    """Returns `rows` and their columns, and records their count and names on `estimator`."""
    frame = as_frame(rows)
    if frame is not None and all(frame.shape):
        table, columns = from_frame(_to_named_frame(frame))
        estimator.n_features_in_ = len(columns)
        if all(isinstance(name, str) for name in frame.columns):  # As scikit-learn has it.
            estimator.feature_names_in_ = np.array([column.name for column in columns], object)
        if estimator.derive:
            return with_derived(_to_named_frame(frame), table, columns, estimator.derive)
        return table, columns
    if estimator.derive:
        raise InputError("derive reads columns by name.\nPass X as a DataFrame.")
    values = _to_matrix(estimator, rows, reset=True)
    return values, [Column(name, "number") for name in _generate_column_names(values.shape[1])]


def read_prediction_rows(estimator: Any, rows: Any, columns: Sequence[Column]) -> Rows:
    """Returns `rows` matched to `columns`: by name if training had names, else by position."""
    inputs, frame = InputSpec(columns), as_frame(rows)
    named = hasattr(estimator, "feature_names_in_") or inputs.names != _generate_column_names(
        len(inputs.raw)
    )
    if frame is not None and _is_numbered(frame):
        if not named and not (inputs.is_numeric and frame.columns == sorted(frame.columns)):
            return conform(_to_named_frame(frame), columns)
    elif frame is not None and named:
        return conform(frame.to_native(), columns)
    if inputs.is_numeric:
        return _to_matrix(estimator, rows, reset=False)
    values = validate_data(
        estimator, to_host(rows), reset=False, dtype=object, ensure_all_finite=False
    )
    return conform(dict(zip(inputs.names, values.T.tolist(), strict=True)), columns)


def _generate_column_names(count: int) -> list[str]:
    return [f"x{index}" for index in range(count)]


def _is_numbered(frame: Any) -> bool:
    """Whether its columns are 0, 1, 2, as pandas calls an array's; in any order."""
    return set(frame.columns) == set(range(frame.shape[1]))


def _to_named_frame(frame: Any) -> Any:
    rows = frame.to_native()
    return rows.set_axis([f"x{n}" for n in frame.columns], axis=1) if _is_numbered(frame) else rows


def _to_matrix(estimator: Any, rows: Any, reset: bool) -> Rows:
    if estimator.device != "cpu" and is_on_gpu(rows) and len(rows.shape) == 2 and all(rows.shape):
        values = GpuValues.from_array(rows)
        validate_data(estimator, values, reset=reset, skip_check_array=True)
        return values
    values = validate_data(
        estimator,
        to_host(rows),
        reset=reset,
        accept_sparse="csr",
        dtype=[np.float64, np.float32],
        ensure_all_finite=False,
    )
    if sparse.issparse(values) and not values.has_canonical_format:
        (values := values.copy()).sum_duplicates()
    return values


def get_target_name(targets: Any) -> str:
    """Returns the name of the series `targets`, or `target`."""
    name = getattr(targets, "name", None)
    return name if name and isinstance(name, str) else "target"


def read_targets(estimator: Any, targets: Any, row_count: int, numeric: bool) -> np.ndarray:
    """Returns `targets` as a validated array of `row_count` values."""
    if targets is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None"
        )
    dtype = np.float64 if numeric else None
    if hasattr(targets, "isna") and not is_on_gpu(targets):
        if missing := int(np.sum(np.asarray(targets.isna()))):
            raise InputError(
                f"y is missing (NaN) in {format_count(missing, 'row')}.\nLeave those out."
            )
        targets = np.asarray(targets)  # scikit-learn would make floats of pandas' nullable types.
    values = column_or_1d(
        check_array(to_host(targets), ensure_2d=False, dtype=dtype, input_name="y"), warn=True
    )
    if len(values) != row_count:
        raise InputError(f"X has {row_count:,} rows, but y has {len(values):,}.")
    return values


def encode_classes(targets: np.ndarray) -> tuple[np.ndarray, list[Label], np.ndarray]:
    """Returns the sorted labels, the same as Python values, and each row's class index."""
    if targets.dtype.kind not in "iub":
        check_classification_targets(targets)
    classes, to_indices = _find_classes(targets)
    labels = [label.item() if isinstance(label, np.generic) else label for label in classes]
    if not all(isinstance(label, str | int | float) for label in labels):
        labels = [str(label) for label in classes]
    indices = np.empty(len(targets), np.float32)
    for start in range(0, len(targets), _CHUNK):
        indices[start : start + _CHUNK] = to_indices(targets[start : start + _CHUNK])
    return classes, labels, indices


def _find_classes(targets: np.ndarray) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]:
    """Returns the classes and their encoder. Small integers are counted, as sorting is slow."""
    is_integer = targets.dtype.kind in "iub"
    if not is_integer or not 0 <= int(targets.min()) <= (maximum := int(targets.max())) < 2**12:
        classes = np.unique(targets)
        return classes, classes.searchsorted
    seen = np.zeros(maximum + 1, bool)
    for start in range(0, len(targets), _CHUNK):
        seen[targets[start : start + _CHUNK].astype(np.intp)] = True
        if seen.all():  # Each label is its own index.
            return np.arange(maximum + 1).astype(targets.dtype), np.asarray
    return np.flatnonzero(seen).astype(targets.dtype), (np.cumsum(seen, dtype=np.float32) - 1).take


def read_sample_weights(weights: Any, row_count: int) -> np.ndarray | None:
    """Returns `weights` as a validated float64 array of `row_count` values, or None."""
    if weights is None:
        return None
    weights = to_host(weights)
    if np.isscalar(weights):
        weights = np.full(row_count, weights)
    values = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if values.shape != (row_count,):
        raise InputError(f"sample_weight has shape {values.shape}, but X has {row_count:,} rows.")
    return values
