"""Writes exports, and keeps only those that predict what the model does."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from woodlot import notices, progress
from woodlot.data.formatting import format_list
from woodlot.data.hashing import sample_row_indices
from woodlot.data.table import Table
from woodlot.errors import InputError, WoodlotError, suggest_closest
from woodlot.executor import ThreadExecutor
from woodlot.schemas.stages.export import Exported, reject_uncalibrated_formats
from woodlot.store import files
from woodlot.trees.export import json_trees, onnx, treelite
from woodlot.trees.export.probes import denormalize_rows, generate_probe_rows
from woodlot.trees.export.source import ExportSource

FORMATS: dict[str, Any] = {"treelite": treelite, "json": json_trees, "onnx": onnx}
TOLERANCE = 1e-6
"""Absolute for a probability, and relative for a number."""
_CANCELLATION_TOLERANCE = 4e-12
"""Relative to the largest leaf: the rounding error of a sum of large leaves of both signs."""
_CHECKED_VISITS = 10_000_000
"""Rows times trees: other predictors are slow."""


def export(
    model: ExportSource,
    folder: Any,
    formats: Iterable[str] = ("treelite",),
    rows: Any = None,
    threads: int = 1,
    bare_trees: bool = False,
) -> Exported:
    """Writes a tree model or an ensemble to `folder`, and returns the files and their differences.

    Each of `formats` is compared with the model on probe rows and on `rows`: a stored table, or
    any input of `predict`. A format that disagrees is removed, and raises WoodlotError.
    `bare_trees` allows formats that omit the model's calibration.
    """
    folder = str(folder)
    formats = [formats] if isinstance(formats, str) else list(dict.fromkeys(formats))
    for name in formats:
        if name not in FORMATS:
            hint = suggest_closest(name, FORMATS) or f" Choose from {', '.join(FORMATS)}."
            raise InputError(f'There is no export format "{name}".{hint}')
    if model.calibration and model.classes and not bare_trees:
        reject_uncalibrated_formats(formats)
    if derived := [column.name for column in model.columns if column.expression]:
        notices.warn(
            "derived_inputs",
            f"An export does not compute the derived columns ({format_list(derived)}): it takes "
            "them as inputs. Its spec has their expressions, under derived.",
        )
    probes = generate_probe_rows(model)
    checks = [pa.concat_tables([probes, denormalize_rows(model, probes[:128])])]
    if rows is not None:
        checks.append(_sample_rows(model, rows))
    # In one table, so that each format's file is read once.
    table = pa.concat_tables([entry.cast(checks[0].schema, safe=False) for entry in checks])
    raw = model.predict_canonical_rows(model.inputs.underived.read(table), threads)
    size = -(-table.num_rows // threads)
    slices = [table.slice(first, size) for first in range(0, table.num_rows, size)]
    written_paths, differences = {}, {}
    for done, name in enumerate(formats):
        progress.report("formats", done, len(formats))
        module = FORMATS[name]
        paths = {name: files.join(folder, module.FILE)}
        if module is treelite:
            paths["treelite_mapping"] = files.join(folder, treelite.MAPPING_FILE)
        module.write(model, folder)
        try:
            inputs = [table] if module is json_trees else slices  # Parsing dominates.
            outputs = list(
                ThreadExecutor(threads).map(module.load_predictor(model, folder), inputs)
            )
            joined = {key: np.concatenate([entry[key] for entry in outputs]) for key in outputs[0]}
            expected = _apply_calibration(model, raw) if module is onnx else raw
            differences[name] = _compare(model, name, expected, **joined)
        except BaseException:
            for address in paths.values():
                files.remove(address)
            raise
        written_paths.update(paths)
    progress.report("formats", len(formats), len(formats))
    return Exported(written_paths, table.num_rows - checks[0].num_rows, differences)


def _apply_calibration(model: ExportSource, raw: np.ndarray) -> np.ndarray:
    if model.calibration and not model.classes:
        return np.column_stack([raw, *model.calibration.compute_bounds(raw[:, 0]).values()])
    return model.apply_calibration(raw)


def _sample_rows(model: ExportSource, rows: Any) -> pa.Table:
    max_rows = max(1000, _CHECKED_VISITS // len(model.nodes))
    if not isinstance(rows, Table):
        table = model.inputs.read(rows)
        return table.take(sample_row_indices(table.num_rows, max_rows))
    return model.inputs.read(rows.sample_rows(max_rows))


def _compare(
    model: ExportSource,
    name: str,
    expected: np.ndarray,
    predictions: np.ndarray,
    labels: np.ndarray | None = None,
) -> float:
    differences = np.abs(predictions - expected).max(axis=1)
    target = model.output
    sizes = 1 if model.classes else np.abs(expected - target.centre).max(axis=1)
    allowed = TOLERANCE * sizes + _CANCELLATION_TOLERANCE * (target.unit + abs(target.centre))
    wrong = ~(differences <= allowed)
    if labels is not None:
        wrong |= np.array(model.classes, object)[model.choose_classes(predictions)] != labels
    if wrong.any():
        raise WoodlotError(
            f"The {name} export disagrees with the model on {wrong.sum():,} of {len(wrong):,} "
            f"rows, by up to {differences.max():.3g}, so it was not kept.\n"
            "Please report this, with the versions of woodlot and of that format's library."
        )
    return float(differences.max())
