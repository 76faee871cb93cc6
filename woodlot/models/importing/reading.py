"""Reads another library's model file into a checked woodlot model."""

import codecs
import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from woodlot import notices
from woodlot.data.formatting import format_list
from woodlot.errors import InputError, import_extra
from woodlot.models.importing import lightgbm_text, treelite_file, verification, xgboost_json
from woodlot.models.importing.assembly import assemble_model
from woodlot.models.importing.columns import resolve_inputs
from woodlot.models.importing.foreign import ForeignModel, UnsupportedModelError
from woodlot.models.importing.isolation import ChildFailure, call_isolated
from woodlot.models.importing.options import ImportOptions
from woodlot.models.importing.reference_rows import CHECK_ADVICE, check_reference_rows
from woodlot.schemas.columns import Label
from woodlot.store import files
from woodlot.trees.model import TreeModel

_MALFORMED_FILE_ERRORS = (
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)
_SAVE_HINT = (
    "Save it with LightGBM's booster.save_model(\"model.txt\"), XGBoost's "
    'save_model("model.json"), or Treelite\'s serialize.'
)
_BASE_MEMORY_BYTES, _MEMORY_PER_FILE_BYTE = 2 * 2**30, 100
_BASE_CPU_SECONDS, _CPU_SECONDS_PER_MB = 120, 10


def import_model(address: str, **settings: Any) -> TreeModel:
    """Return the verified model in the file at `address`, with `imported` in its metadata.

    `settings` are the fields of `ImportOptions`.
    """
    options, content = ImportOptions(**settings), files.read_bytes(address)
    try:
        model, tolerance = call_isolated(
            partial(convert_model, address, content, options),
            _BASE_MEMORY_BYTES + _MEMORY_PER_FILE_BYTE * len(content),
            _BASE_CPU_SECONDS + _CPU_SECONDS_PER_MB * len(content) / 1e6,
        )
    except ChildFailure as failure:
        raise _create_damage_error(address, failure) from None
    if options.check is None:
        return model
    reference = check_reference_rows(model, address, options.check, tolerance)
    return model.with_facts({"imported": {**model.facts["imported"], "reference": reference}}, None)


def convert_model(address: str, content: bytes, options: ImportOptions) -> tuple[TreeModel, float]:
    """Convert and verify `content` in this process. Return the model and its tolerance."""
    try:
        foreign = _apply_task(
            _apply_missing(_read_foreign_model(content, options.rounds), options), options
        )
        if foreign.unverified and options.check is None:
            raise UnsupportedModelError(f"{foreign.unverified}.\nGive {CHECK_ADVICE}.")
        inputs = resolve_inputs(foreign, options.features, options.types)
        classes = _resolve_classes(options.classes, foreign.classes)
        model = assemble_model(foreign, inputs, _resolve_target_name(options.target), classes)
        imported = {
            "library": foreign.library,
            **verification.check_against_source(model, foreign, inputs),
        }
    except UnsupportedModelError as refusal:
        raise InputError(f"{address} {refusal}") from refusal.__cause__
    except InputError:
        raise
    except _MALFORMED_FILE_ERRORS as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise _create_damage_error(address, cause) from error
    if foreign.trained_with:
        imported["trained_with"] = foreign.trained_with
    return model.with_facts({"imported": imported}, None), verification.compute_tolerance(foreign)


def _create_damage_error(address: str, cause: object) -> InputError:
    return InputError(f"{address} is damaged, or is no model ({cause}).\n{_SAVE_HINT}")


def _read_foreign_model(content: bytes, rounds: int | None) -> ForeignModel:
    """Detect the format from `content`, because these files have no standard extension."""
    start = content[:256].removeprefix(codecs.BOM_UTF8).lstrip()
    if re.match(rb"tree\s*\n", start):
        return lightgbm_text.read_model(content, rounds)
    if re.match(rb"\{[iUIlL]", start):
        ubjson = import_extra("ubjson", "ubjson", "An XGBoost model in UBJSON, unlike one in JSON,")
        return xgboost_json.read_model(ubjson.loadb(content, no_bytes=True), rounds)
    if start.startswith(b"{") and "learner" in (document := json.loads(content)):
        return xgboost_json.read_model(document, rounds)
    if treelite_file.SIGNATURE.match(content):
        return treelite_file.read_model(content, rounds)
    if start.startswith(b"\x80"):
        raise UnsupportedModelError(
            f"is a pickle, which could run any code when opened.\n{_SAVE_HINT}"
        )
    raise UnsupportedModelError(f"is not a model file that woodlot reads.\n{_SAVE_HINT}")


def _apply_missing(foreign: ForeignModel, options: ImportOptions) -> ForeignModel:
    """XGBoost does not store which value it treated as missing, so the user must state it."""
    if options.missing is None:
        if foreign.is_from_xgboost and options.check is None:
            raise UnsupportedModelError(
                "does not record which value XGBoost treated as missing in training.\n"
                "Give --missing nan for a DataFrame or an array with the default setting, "
                f"--missing 0 for a sparse matrix, the value of missing=, or {CHECK_ADVICE}."
            )
        return foreign
    if math.isnan(options.missing):
        return foreign
    if not foreign.is_from_xgboost:
        raise UnsupportedModelError(
            "was not trained by XGBoost, which --missing is for.\nLeave out --missing."
        )
    return replace(
        foreign, missing_values=dict.fromkeys(range(foreign.feature_count), options.missing)
    )


def _apply_task(foreign: ForeignModel, options: ImportOptions) -> ForeignModel:
    """The same trees can predict a rate or the probability of the second of two classes."""
    task = options.task or ("classify" if options.classes else None)
    if task and foreign.link in ("logistic", "sigmoid"):
        return replace(foreign, link="logistic" if task == "classify" else "sigmoid")
    if options.task and (options.task == "classify") != bool(foreign.classes):
        raise UnsupportedModelError(
            f"has an objective that cannot {options.task}.\nLeave out --task."
        )
    return foreign


def _resolve_target_name(name: str | None) -> str:
    if not name:
        notices.note("target", 'Its target is called "target". To gate it, give --target.')
    return name or "target"


def _resolve_classes(labels: Sequence[str] | None, class_count: int) -> list[Label]:
    if not labels:
        if class_count:
            notices.note(
                "classes", f"Its classes are 0 to {class_count - 1}. --classes names them."
            )
        return list(range(class_count))
    if not class_count:
        raise UnsupportedModelError(
            "predicts a number, so it has no classes.\nLeave out --classes."
        )
    if len(labels) != class_count or len(set(labels)) != class_count:
        raise UnsupportedModelError(
            f"has {class_count} classes, but --classes has {format_list(labels)}.\n"
            "Name each once, in the order of the model's outputs, as in its classes_."
        )
    if {label.lower() for label in labels} == {"false", "true"}:
        return [label.lower() == "true" for label in labels]
    with suppress(ValueError):
        if all(str(int(label)) == label for label in labels):  # Not 007, which is a name.
            return [*map(int, labels)]
    return [*labels]
