"""Compares an imported model with its source on synthetic rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from woodlot.models.importing.columns import Input
from woodlot.models.importing.foreign import ForeignModel, UnsupportedModelError
from woodlot.models.importing.lightgbm_text import ZERO
from woodlot.trees.binning.features import Feature
from woodlot.trees.export.probes import generate_probe_rows
from woodlot.trees.model import TreeModel

MAX_ROWS = 4096
_MAX_CELLS = 2**23
_LARGE = 1e30
"""In place of infinity, which XGBoost refuses."""
_FLOAT32_EPSILON = 2.0**-23


def check_against_source(
    model: TreeModel, foreign: ForeignModel, inputs: Sequence[Input]
) -> dict[str, Any]:
    """Return the comparison of `model` with `foreign`. Raise if they differ beyond rounding."""
    if foreign.judge is None:
        return {}
    rows = _build_probe_rows(model, foreign)
    matrix = np.column_stack(
        [
            _encode_for_source(rows, feature, model_input)
            for feature, model_input in zip(model.features, inputs, strict=True)
        ]
    )
    for index, value in foreign.missing_values.items() if foreign.is_from_xgboost else ():
        matrix[matrix[:, index] == value, index] = np.nan  # As DMatrix(missing=value) does.
    try:
        reference_name, predict = foreign.judge()
        expected = np.asarray(predict(matrix), np.float64).reshape(len(rows), -1)
    except MemoryError:
        raise
    except Exception as error:  # Each library has errors of its own.
        reason = str(error).strip().partition("\n")[0]
        raise UnsupportedModelError(
            f"could not be loaded to check against: {reason}\n"
            f"Install the release of {foreign.library} that wrote it, or save it again."
        ) from error
    actual = model.predict_from_votes(
        model.get_evaluator().evaluate_table(model.inputs.read(rows), None)
    )
    is_mismatch, difference = compare_predictions(
        model, actual, expected, compute_tolerance(foreign)
    )
    if is_mismatch.any():
        raise UnsupportedModelError(
            f"would not predict as it does in {reference_name}: {is_mismatch.sum():,} of "
            f"{len(rows):,} made-up "
            f"rows differ, by up to {difference:.3g}.\nInstall the release of {foreign.library} "
            "that wrote it. If it still differs, please report this."
        )
    return {"checked_against": reference_name, "rows": len(rows), "difference": difference}


def compare_predictions(
    model: TreeModel, actual: np.ndarray, expected: np.ndarray, tolerance: float
) -> tuple[np.ndarray, float]:
    """Returns a mask of the rows that differ, and the largest difference.

    Of two classes, `expected` may hold only the second's probability.
    """
    actual = actual[:, -expected.shape[1] :]
    differences = np.abs(actual - expected)
    is_relative = getattr(model.output, "link", None) == "exp"
    is_mismatch = ~(differences <= tolerance * (actual if is_relative else 1)).all(axis=1)
    return is_mismatch, float(differences.max())


def _build_probe_rows(model: TreeModel, foreign: ForeignModel) -> pa.Table:
    row_count = min(MAX_ROWS, _MAX_CELLS // foreign.feature_count)
    rows, random = generate_probe_rows(model, row_count), np.random.default_rng(0)
    columns = dict(zip(rows.column_names, rows.columns, strict=True))
    for index, column in enumerate(model.columns):
        if column.type == "number":
            values = model.features[index].extract_values(rows).clip(-_LARGE, _LARGE)
            special_value = foreign.missing_values.get(index, 0)
            tiny = (np.abs(values) <= ZERO) & (index in foreign.missing_values)
            values[tiny | (random.random(row_count) < 0.05)] = special_value
            columns[column.name] = pa.array(values, from_pandas=True)
    return pa.table(columns)


def _encode_for_source(rows: pa.Table, feature: Feature, model_input: Input) -> np.ndarray:
    """Return the column in the library's encoding. As in pandas, unknown categories are NaN."""
    values = feature.extract_values(rows)
    if model_input.categories is None:
        return values
    codes = np.r_[model_input.codes, np.nan if model_input.blank is None else model_input.blank]
    return codes[np.nan_to_num(values, nan=-1).astype(np.int64)]


def compute_tolerance(foreign: ForeignModel) -> float:
    """Return the margin tolerance for a reference that sums `foreign`'s trees in float32."""
    max_margins = np.abs(foreign.base)
    for tree in foreign.trees:
        max_margins[tree.output] += np.abs(tree.values[tree.left < 0]).max()
    trees_per_output = len(foreign.trees) / (1 if foreign.link == "mean" else len(foreign.base))
    magnitude = max_margins.max() / (trees_per_output if foreign.link == "mean" else 1)
    has_link = foreign.link not in ("identity", "mean")
    return float(_FLOAT32_EPSILON * (4 + np.sqrt(trees_per_output)) * (magnitude + has_link))
