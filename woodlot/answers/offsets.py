"""The part of a margin that comes from offset and exposure columns, for any family."""

from collections.abc import Callable

import numpy as np

from woodlot.errors import InputError
from woodlot.units import format_count

_MIN_EXPOSURE = 1e-300
"""Stands for an exposure of 0, which has no logarithm."""


def compute_offset_terms(
    offset: str | None, exposure: str | None, get_values: Callable[[str], np.ndarray]
) -> dict[str, np.ndarray]:
    """Returns what each of the columns `offset` and `exposure` adds to the margins, by name.

    `get_values` returns a column's numbers. Raises InputError for one that is out of range.
    """
    terms = {}
    if offset:
        terms[offset] = values = np.asarray(get_values(offset), np.float64)
        _require_valid(
            np.isfinite(values), values, f'The offset "{offset}" must be a finite number'
        )
    if exposure:
        from woodlot.answers.logarithms import compute_logarithms  # It imports Numba.

        values = np.asarray(get_values(exposure), np.float64)
        is_valid = np.isfinite(values) & (values >= 0)
        _require_valid(is_valid, values, f'The exposure "{exposure}" must be a number of 0 or more')
        terms[exposure] = compute_logarithms(np.maximum(values, _MIN_EXPOSURE))
    return terms


def validate_exposed_targets(exposure: str, values: np.ndarray, targets: np.ndarray) -> None:
    """Raises InputError if a row has a non-zero target although `exposure` has the value 0."""
    if row_count := int(np.count_nonzero((values == 0) & (targets != 0))):
        raise InputError(
            f'The exposure "{exposure}" is 0 in {format_count(row_count, "row")} whose target is '
            "not 0, which no rate explains.\nCorrect the exposure, or leave those rows out."
        )


def _require_valid(is_valid: np.ndarray, values: np.ndarray, rule: str) -> None:
    if not is_valid.all():
        value = values[is_valid.argmin()]
        finding = "has none" if np.isnan(value) else f"holds {value:g}"
        raise InputError(
            f"{rule} in every row, but one {finding}.\nCorrect that column, or leave such rows out."
        )
