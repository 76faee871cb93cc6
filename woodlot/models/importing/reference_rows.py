"""Compares an imported model with predictions that its own library made for the user's rows."""

from typing import Any

import numpy as np

from woodlot.data.inputs import InputSpec
from woodlot.data.types.text import to_floats
from woodlot.errors import InputError
from woodlot.models.importing.verification import compare_predictions
from woodlot.schemas.columns import Column, format_label
from woodlot.trees.model import TreeModel

CHECK_ADVICE = "--check with a file of rows that also has the library's own predictions"


def check_reference_rows(
    model: TreeModel, model_address: str, rows_address: str, tolerance: float
) -> dict[str, Any]:
    """Return the comparison of `model` with the predictions in `rows_address`.

    Raise InputError if a row differs by more than `tolerance`.
    """
    labels = model.classes[1:] if len(model.classes) == 2 else model.classes
    names = [f"probability_{format_label(label)}" for label in labels] or ["prediction"]
    try:
        reference = InputSpec([Column(name, "number") for name in names]).read(rows_address)
    except InputError as error:
        raise InputError(
            f"--check needs the library's predictions in {', '.join(names)}.\n{error}"
        ) from None
    if not reference.num_rows:
        raise InputError(f"--check {rows_address} has no rows.\nGive {CHECK_ADVICE}.")
    expected = np.column_stack([to_floats(column) for column in reference.columns])
    actual = model.predict_from_votes(model.predict_partial_sums(rows_address))
    is_mismatch, difference = compare_predictions(model, actual, expected, tolerance)
    if is_mismatch.any():
        first_mismatch = int(is_mismatch.argmax())
        raise InputError(
            f"{model_address} would not predict as {rows_address} says: {is_mismatch.sum():,} of "
            f"{len(is_mismatch):,} rows differ. "
            f"Row {first_mismatch + 1:,} has {expected[first_mismatch, -1]:.7g} in "
            f"{names[-1]}, and the import gives {actual[first_mismatch, -1]:.7g}.\n"
            "Check --types, --features and --rounds. For XGBoost, give --missing 0 if it was "
            "trained on a sparse matrix, or else the value of missing=."
        )
    return {"rows": len(is_mismatch), "difference": difference}
