"""A run's result, and the observer of its progress."""

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

from woodlot.notices import WoodlotWarning
from woodlot.schemas.leaderboard import Leaderboard, build_leaderboards
from woodlot.schemas.summary import (
    Comparison,
    MonitoringSummary,
    RegistrationSummary,
    Segment,
    Study,
    UploadSummary,
)
from woodlot.store.artifacts import Manifest
from woodlot.store.runs import Run, StageRecord

_METRIC_DETAIL_KEYS = ("segments", "folds", "held_out", "by_level")


class ScoredModel(TypedDict):
    stage: str
    model: str
    model_digest: str


class StageResult(TypedDict):
    name: str
    kind: str
    status: str
    seconds: float
    why: str
    summary: str
    notices: list[dict[str, str]]
    folder: str
    metrics: NotRequired[dict[str, float]]


class Result(dict[str, Any]):
    """The object that `--json` prints. `result.metrics` is `result["metrics"]`."""

    run: str
    report: str | None
    engine: str
    rows: dict[str, int]
    metrics: dict[str, float]
    intervals: dict[str, list[float]]
    baseline: dict[str, float]
    scored: ScoredModel | None
    model: str | None
    model_digest: str | None
    exports: dict[str, str]
    stages: list[StageResult]
    # The remaining keys are present only if a stage produces them.
    study: Study
    comparison: Comparison
    candidates: list[dict[str, Any]]
    registered: RegistrationSummary
    vertex: UploadSummary
    device: str
    monitored: MonitoringSummary
    mlflow: dict[str, str]
    leaderboards: list[Leaderboard]
    segments: dict[str, list[Segment]]
    folds: list[Segment]
    held_out: Segment

    if not TYPE_CHECKING:  # So that a type checker knows only the names above.
        __setattr__ = dict.__setitem__

        def __getattr__(self, name: str) -> Any:
            if name not in self:
                raise AttributeError(f"a result has no {name!r}; it has {', '.join(self)}")
            return self[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self]


def build_result(run: Run, manifests: Mapping[str, Manifest], report: str | None) -> Result:
    """Return the result of `run`, from its stages' `manifests` and its `report`'s address."""
    result = Result(run=run.id, rows={}, metrics={}, model=None, model_digest=None, exports={})
    result.update(report=report, intervals={}, baseline={}, scored=None)
    result.update(engine=run.engine, stages=[])
    for stage in run.stages:
        if stage.name in manifests:
            _add_stage(result, stage, manifests[stage.name])
    summaries = {
        stage.name: manifests[stage.name].summary for stage in run.stages if stage.name in manifests
    }
    if any(manifest.kind == "register" and not manifest.outputs for manifest in manifests.values()):
        # Otherwise `PIPELINE@latest` would resolve to a rejected model.
        result.model = result.model_digest = None
    if boards := build_leaderboards(run.pipeline["stages"], summaries):
        result.leaderboards = boards
    return result


def _add_stage(result: Result, stage: StageRecord, manifest: Manifest) -> None:
    summary = manifest.summary
    stage_result = StageResult(
        name=stage.name,
        status=stage.status,
        seconds=round(stage.seconds, 3),
        kind=stage.kind,
        why=stage.rerun_reason,
        summary=manifest.headline,
        notices=manifest.notices,
        folder=manifest.folder,
    )
    result.stages.append(stage_result)
    for name in ("rows", "exports"):
        if isinstance(entries := summary.get(name), dict):
            result[name].update(entries)
    if "metrics" in summary:
        stage_result["metrics"] = result.metrics = summary["metrics"]
        result.intervals, result.baseline = (
            summary.get("intervals", {}),
            summary.get("baseline", {}),
        )
        result.scored = _find_scored_model(stage.name, manifest)
        for name in _METRIC_DETAIL_KEYS:  # They describe the previous stage's metrics.
            result.pop(name, None)
        result.update(item for item in summary.items() if item[0] in _METRIC_DETAIL_KEYS)
    copied_keys = (
        "study",
        "comparison",
        "candidates",
        "registered",
        "vertex",
        "monitored",
        "mlflow",
    )
    result.update(item for item in summary.items() if item[0] in copied_keys)
    if isinstance(model := summary.get("model"), dict) and "device" in model:
        result.device = model["device"]
    # A gate's output is the winner, whichever run trained it.
    inputs = manifest.inputs.values() if result.model is None else ()
    for reference in (*reversed([*inputs]), *manifest.outputs.values()):
        if reference.type == "model":
            result.model, result.model_digest = reference.folder, reference.digest


def _find_scored_model(stage: str, manifest: Manifest) -> ScoredModel | None:
    if (model := manifest.get_scored_model()) is None:
        return None
    return {"stage": stage, "model": model.folder, "model_digest": model.digest}


class Observer:
    """Receives a run's events, from any thread. This base class only emits the warnings."""

    def on_message(self, message: str) -> None:
        """Receive a `message` about the run as a whole."""

    def on_warning(self, message: str) -> None:
        """Handle a warning about the run itself. A stage's warnings are in its manifest."""
        warnings.warn(message, WoodlotWarning, stacklevel=2)

    def on_stage_start(self, stage: StageRecord) -> None:
        """Receive the record of a `stage` that has started."""

    def on_progress(self, stage: str, label: str, done: int, total: int) -> None:
        """Receive the progress of `stage`: `done` of `total` units, which `label` names."""

    def on_stage_end(self, stage: StageRecord, manifest: Manifest) -> None:
        """Receive the record and the `manifest` of a `stage` that has completed or been reused."""

    def on_failure(self, run: Run) -> None:
        """Receive the record of a `run` that did not complete."""
