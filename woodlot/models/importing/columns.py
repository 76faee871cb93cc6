"""Decides which raw column each feature of a foreign model is, and how it is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from woodlot import notices
from woodlot.data import names as naming
from woodlot.data.formatting import format_list, quote_value
from woodlot.data.types.text import as_it_looks, as_text, clean_text, format_cell
from woodlot.errors import InputError
from woodlot.models.importing.foreign import ForeignModel, UnsupportedModelError
from woodlot.schemas.columns import Column, ColumnType, Format

_MIN_CODES, _MAX_CODES = 256, 2**20
_TYPES_HINT = "Give --types a file that lists its categories in the order of their codes."


@dataclass(frozen=True, eq=False)
class Input:
    column: Column
    categories: tuple[str, ...] | None = None
    codes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """The library's code of each category."""
    blank: int | None = None
    """The code of the empty string, which woodlot cannot distinguish from a missing value."""


def resolve_inputs(
    model: ForeignModel, features: Sequence[str] | None, types: Mapping[str, Any]
) -> list[Input]:
    """Return an Input per feature of `model`. `features` and `types` override the file."""
    names = _resolve_names(model, features)
    user_types = {
        names.index(naming.require(str(name), names, "--types", "The model")): feature_type
        for name, feature_type in types.items()
    }
    if ambiguous := [
        feature_index
        for feature_index in model.ambiguous_features
        if feature_index not in user_types
    ]:
        raise UnsupportedModelError(
            f"cannot read {quote_value(names[ambiguous[0]])}: "
            f"{model.ambiguous_features[ambiguous[0]]}.\n{_TYPES_HINT}"
        )
    if model.unassigned_categories and sum(
        isinstance(entry, list) for entry in user_types.values()
    ) < len(model.unassigned_categories):
        lists = "; ".join(format_list(entry) for entry in model.unassigned_categories)
        raise UnsupportedModelError(
            f"does not say which columns have these categories: {lists}.\n"
            "Give --types a file that lists each such column's, in that order, as in: "
            "region: [east, north, south]"
        )
    max_codes: dict[int, int] = {}
    for tree in model.trees:
        for node, (codes, _) in tree.sets.items():
            feature_index = int(tree.feature[node])
            max_codes[feature_index] = max(
                max_codes.get(feature_index, 0), int(codes.max(initial=0))
            )
    inputs = []
    for feature_index, name in enumerate(names):
        feature_type = user_types.get(feature_index, model.types.get(feature_index))
        if isinstance(feature_type, list) and model.codes_are_values:
            inputs.append(
                _build_category_input(name, feature_type, _parse_codes(name, feature_type))
            )
        elif isinstance(feature_type, list):
            if len(feature_type) <= max_codes.get(feature_index, -1):
                raise InputError(
                    f"{quote_value(name)} has {len(feature_type):,} categories, but the model "
                    f"tests the code {max_codes[feature_index]:,}.\n"
                    f"{_TYPES_HINT}"
                )
            inputs.append(_build_category_input(name, feature_type, np.arange(len(feature_type))))
        elif feature_index in max_codes:
            inputs.append(
                _build_coded_input(name, model.codes.get(feature_index), max_codes[feature_index])
            )
        elif feature_type in (None, "number", "boolean"):
            parse_format = Format()
            if feature_index in model.missing_values:
                parse_format["missing"] = [str(format_cell(model.missing_values[feature_index]))]
            # A boolean column could not take false for missing.
            column_type: ColumnType = (
                "boolean" if feature_type == "boolean" and not parse_format else "number"
            )
            inputs.append(Input(Column(name, column_type, 1, (), parse_format)))
        else:
            raise InputError(
                f"--types gives {quote_value(name)} the type {quote_value(feature_type)}.\n"
                "Write number, boolean, or a list of its categories."
            )
    return inputs


def _resolve_names(model: ForeignModel, features: Sequence[str] | None) -> list[str]:
    if features and len(features) != model.feature_count:
        raise UnsupportedModelError(
            f"reads {model.feature_count:,} features, but --features names {len(features):,}.\n"
            "Name each, in the order of training."
        )
    names = [name.strip() for name in features or model.names or ()]
    if not names:
        names = [f"f{feature_index}" for feature_index in range(model.feature_count)]
        notices.note(
            "feature_names",
            f"The file names no features, so they are {format_list(names)}. --features names them.",
        )
    if len(names) != model.feature_count:
        raise ValueError("it has another number of names than of features")
    naming.check(names, "The model")
    return names


def _parse_codes(name: str, values: list[Any]) -> np.ndarray:
    try:
        return np.array(values, np.float64).astype(np.int64)
    except ValueError:
        raise InputError(
            f"--types gives {quote_value(name)} categories that are not numbers.\n"
            "List the integers that the column held in training."
        ) from None


def _build_coded_input(name: str, known_codes: np.ndarray | None, max_code: int) -> Input:
    """Leave spare codes, because an unlisted code need not go the way of a missing value."""
    if known_codes is None and max_code >= _MAX_CODES:
        raise UnsupportedModelError(
            f"tests {quote_value(name)} for the code {max_code:,}, "
            f"and the limit is {_MAX_CODES:,}.\n"
            "Train it on codes that count up from 0."
        )
    codes = np.arange(max(_MIN_CODES, 2 * (max_code + 1))) if known_codes is None else known_codes
    notices.note(
        "category_codes",
        f"The file does not name the categories of {quote_value(name)}, "
        "so rows must hold their codes, "
        f"up to {codes[-1]:,}. --types names them.",
    )
    return _build_category_input(name, codes.tolist(), codes)


def _build_category_input(name: str, values: list[Any], codes: np.ndarray) -> Input:
    """Return the Input for `values`, normalised as woodlot reads a column's cells."""
    raw_texts = [
        str(category) if type(category) in (str, int) else as_text(pa.array([category]))[0].as_py()
        for category in values
    ]
    texts = as_it_looks(clean_text(pa.array(raw_texts, pa.string()))).to_pylist()
    first_indices: dict[str | None, int] = {}
    for position, text in enumerate(texts):
        if first_indices.setdefault(text, position) != position:
            raise UnsupportedModelError(
                f"has the categories {quote_value(values[first_indices[text]])} and "
                f"{quote_value(values[position])} in "
                f"{quote_value(name)}, which woodlot reads as one.\nTrim them, and train it again."
            )
    blank = first_indices.pop(None, None)
    if blank is not None:
        notices.note(
            "blank_category",
            f"In {quote_value(name)}, missing and unknown values count as the empty category.",
        )
    for index, value in enumerate(values):
        for spelling in _list_other_spellings(value):
            first_indices.setdefault(spelling, index)
    categories = tuple(map(str, first_indices))
    column = Column(name, "category", 1, tuple(sorted(categories)), Format(alike="spaces"))
    return Input(column, categories, codes[list(first_indices.values())], blank)


def _list_other_spellings(value: Any) -> list[str]:
    """How else a boolean or float category arrives: from a float32 column, or in a CSV file."""
    if isinstance(value, bool):
        return [str(value), str(value).upper()]
    if not isinstance(value, float) or value.is_integer():
        return []
    with np.errstate(over="ignore"):
        narrow = np.float32(value)
    if float(narrow) != value:
        return [str(value)]
    return [str(value), str(narrow), as_text(pa.array([narrow]))[0].as_py()]
