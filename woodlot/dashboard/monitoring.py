"""Finds the latest result of each `monitor` stage."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from woodlot.dashboard.index import Snapshot, StageEntry
from woodlot.dashboard.metrics import rank_metrics
from woodlot.store import files
from woodlot.store.artifacts import LOGS_DIRECTORY, Manifest
from woodlot.store.runs import Run


@dataclass(frozen=True)
class MonitorResult:
    """The latest result of one pipeline's `monitor` stage."""

    pipeline: str
    manifest: Manifest
    run: Run
    """The stage's latest run. It is later than the manifest's if it failed before any result."""

    @property
    def metric_names(self) -> list[str]:
        """The metrics that have a column and a chart."""
        versions = self.manifest.summary["monitored"]["versions"]
        metrics = dict(item for version in versions for item in version["metrics"].items())
        return list(rank_metrics(metrics))[:3]


def build_monitoring_page(snapshot: Snapshot, requested_log: str) -> dict[str, Any]:
    """Return the template's variables for `requested_log`, or else the last monitored one."""
    entries_by_log = {
        log: entries for (kind, log), entries in snapshot.stages.items() if kind == "monitor"
    }
    logs = sorted({*entries_by_log, *files.list_names(snapshot.store.get_path(LOGS_DIRECTORY))})
    log = requested_log or next(iter([*entries_by_log, *logs]), "")
    return {
        "logs": logs,
        "log": log,
        "results": list(_iter_latest_results(snapshot, entries_by_log.get(log, []))),
    }


def _iter_latest_results(
    snapshot: Snapshot, newest_first: Sequence[StageEntry]
) -> Iterator[MonitorResult]:
    entries_by_stage: dict[tuple[str, str], list[StageEntry]] = {}
    for entry in newest_first:
        if pipeline := snapshot.pipeline_labels.get(entry.run_id):
            entries_by_stage.setdefault((pipeline, entry.name), []).append(entry)
    for (pipeline, _), entries in entries_by_stage.items():
        manifests = (snapshot.store.find(entry.key) for entry in entries)
        if manifest := next(filter(None, manifests), None):
            yield MonitorResult(pipeline, manifest, snapshot.runs[entries[0].run_id].run)
