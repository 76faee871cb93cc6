"""The `export` stage."""

import importlib.util
import shlex
from collections.abc import Iterable, Mapping, Sequence

from woodlot import notices
from woodlot.errors import InputError, import_extra
from woodlot.schemas.facts import Facts
from woodlot.schemas.stage import Stage
from woodlot.schemas.stages.export import (
    TREES_ONLY_FORMATS,
    Export,
    reject_ensemble_formats,
    reject_uncalibrated_formats,
)
from woodlot.schemas.summary import Summary
from woodlot.store import files
from woodlot.tasks.kind import Context, Kind, Outcome, Prepared
from woodlot.tasks.stages.delivery import copy_to_output
from woodlot.units import format_size

_FILES = {
    "treelite": ("model.treelite", "model.treelite.json"),
    "json": ("trees.json", "trees.json"),
    "onnx": ("model.onnx", "model.onnx"),
}
"""Each format's model file, and the file that contains the model's digest."""
_BYTES = {"treelite": (73, 8), "json": (43, 10), "onnx": (21, 0)}
"""Bytes per node, and per class in each leaf. Exact for Treelite."""


def prepare(settings: Export, inputs: Mapping[str, Prepared]) -> Prepared:
    """Validates `settings` against `inputs`, and returns what is known before the run."""
    for module in ("onnx", "onnxruntime") if "onnx" in settings.formats else ():
        if importlib.util.find_spec(module) is None:
            import_extra(module, "onnx", "Exporting to ONNX")
    if inputs["model"].facts.is_calibrated and not (settings.bare_trees or settings.optional):
        reject_uncalibrated_formats(settings.formats)
    if inputs["model"].facts.is_ensemble and not settings.optional:
        reject_ensemble_formats(settings.formats)
    return Prepared(facts=inputs["model"].facts)


def estimate_disk(settings: Export, facts: Facts) -> int | None:
    """Returns the bytes of the formats in `settings`, or None if `facts` lack the model's size."""
    if not facts.leaves:
        return None
    formats = set(settings.formats).difference(TREES_ONLY_FORMATS * facts.is_ensemble)
    sizes = [_estimate_size(format_name, facts) for format_name in formats]
    return sum(sizes if settings.max_size is None else (min(n, settings.max_size) for n in sizes))


def _estimate_size(format_name: str, facts: Facts) -> int:
    node_bytes, class_bytes = _BYTES[format_name]
    return facts.leaves * (2 * node_bytes + class_bytes * facts.classes)


def run(settings: Export, context: Context) -> Outcome:
    """Writes the formats of `settings` to the directory of `context`, and checks each."""
    from woodlot.models.interface import Calibratable, Exportable, HasExportFormats
    from woodlot.models.loading import load_model, read_facts

    model = load_model(directory := context.inputs["model"].folder)
    empty_summary = Summary(exports={}, model_digest=model.digest)
    if not isinstance(model, Exportable):
        if settings.optional:
            return Outcome(f"left out: a {model.family} model has no export", summary=empty_summary)
        raise InputError(
            f"A {model.family} model cannot be exported.\n"
            "Remove the export stage; `woodlot predict` and `woodlot serve` run any model."
        )
    if settings.optional and isinstance(model, HasExportFormats):
        if not (supported := [name for name in settings.formats if name in model.export_formats]):
            reason = _explain_unsupported_formats(model.family, model.export_formats, context.name)
            return Outcome(f"left out: {reason}", summary=empty_summary)
        settings = settings.model_copy(update={"formats": supported})
    formats = _select_formats_within_size(settings, context.name, read_facts(directory))
    if not formats:
        return Outcome(
            f"left out: over {format_size(settings.max_size or 0)}", summary=empty_summary
        )
    is_calibrated = isinstance(model, Calibratable) and model.calibration and model.classes
    if is_calibrated and settings.optional and not settings.bare_trees:
        formats = _drop_bare_formats(formats, context.name)
        if not formats:
            return Outcome("left out: the model is calibrated", summary=empty_summary)
    table = context.table("table") if "table" in context.inputs else None
    thread_count = max(1, context.executor.threads // context.executor.workers)
    # Passed only if set, since a custom family's `export` may lack this parameter.
    options = {"bare_trees": True} if settings.bare_trees else {}
    exported = model.export(context.folder, formats, table, thread_count, **options)
    checked = f"{exported.rows:,} rows" if exported.rows else "made-up rows"
    return Outcome(
        f"{', '.join(exported.differences)}, checked on {checked}",
        summary={
            "exports": exported.files,
            "checked_rows": exported.rows,
            "differences": exported.differences,
            "model_digest": model.digest,
        },
    )


def _explain_unsupported_formats(family: str, supported: Sequence[str], stage: str) -> str:
    if not supported:
        return "no format holds text features, which omit: [text] avoids"
    flag = shlex.join(["--set", f"{stage}.formats={supported[-1]}"])
    return f"{'an ensemble' if family == 'ensemble' else 'this model'} exports only with {flag}"


def _drop_bare_formats(formats: list[str], stage: str) -> list[str]:
    if bare := [name for name in formats if name in TREES_ONLY_FORMATS]:
        notices.note(
            "export_limit",
            f"No {' or '.join(bare)} export was made, as it would lack the model's calibration. "
            f"For ONNX, run again with: {shlex.join(['--set', f'{stage}.formats=onnx'])}",
        )
    return [name for name in formats if name not in bare]


def _select_formats_within_size(settings: Export, stage: str, facts: Facts) -> list[str]:
    selected: list[str] = []
    for format_name in settings.formats:
        estimated_bytes = _estimate_size(format_name, facts)
        if settings.max_size is None or estimated_bytes <= settings.max_size:
            selected.append(format_name)
            continue
        notices.note(
            "export_size",
            f"The {format_name} export would take about {format_size(estimated_bytes)}, so it was "
            "not made. To have it, run again with: "
            f"{shlex.join(['--set', f'{stage}.max_size=null'])}",
        )
    return selected


def deliver(settings: Export, outcome: Outcome) -> Outcome:
    """Copies the exports of `outcome` to `settings.out`, and returns it with their new paths."""
    if settings.out is None:
        return outcome
    copies = {
        name: copy_to_output(address, files.join(settings.out, address.rpartition("/")[2]))
        for name, address in outcome.summary["exports"].items()
    }
    return outcome.with_summary({"exports": copies})


def list_output_files(settings: Export) -> set[str]:
    """Returns the paths that `deliver` writes for `settings`."""
    names = {name for format_name in settings.formats for name in _FILES[format_name]}
    return {files.join(settings.out, name) for name in names} if settings.out else set()


def review(settings: Export, outcome: Outcome, stages: Iterable[Stage]) -> None:
    """Warns of files of another model in `settings.out` that none of `stages` replaces."""
    if settings.out is None:
        return
    out = settings.out.rstrip("/")
    exports = (stage for stage in (settings, *stages) if isinstance(stage, Export) and stage.out)
    exported_formats = {
        name for stage in exports if str(stage.out).rstrip("/") == out for name in stage.formats
    }
    skipped = set(settings.formats) - set(outcome.summary["exports"])
    for format_name, (name, digest_file) in _FILES.items():
        address = files.join(out, name)
        is_leftover = (
            format_name not in exported_formats or format_name in skipped
        ) and files.exists(address)
        if is_leftover and not _has_digest(
            files.join(out, digest_file), outcome.summary["model_digest"]
        ):
            notices.warn(
                "stale_export",
                f"{address} is of another model. Remove it, or add {format_name} to formats.",
            )


def _has_digest(address: str, digest: str) -> bool:
    if not files.exists(address):
        return False
    with files.open_for_reading(address) as file:
        tail = b""
        while chunk := file.read(2**23):
            if digest.encode() in tail + chunk:
                return True
            tail = chunk[-len(digest) :]
    return False


KIND = Kind(
    Export,
    run,
    version=3,
    prepare=prepare,
    deliver=deliver,
    review=review,
    writes=list_output_files,
    disk=estimate_disk,
)
