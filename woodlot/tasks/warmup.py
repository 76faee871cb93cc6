"""Trains a tiny model while a run is starting, to compile or load its kernels."""

import shutil
import tempfile
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import Any

from woodlot import families, notices, progress
from woodlot.compute.gpu.engine import EngineChoice
from woodlot.executor import ThreadExecutor
from woodlot.schemas.columns import Task
from woodlot.schemas.facts import Facts
from woodlot.schemas.stage import Stage
from woodlot.schemas.stages.auto import Auto
from woodlot.schemas.stages.tune import Tune
from woodlot.store import files
from woodlot.store.artifacts import Store
from woodlot.tasks.kind import Context, Prepared
from woodlot.tasks.kinds import get_stage_kind

_ROW_COUNT = 300
_warmed_up: set[tuple[str, int]] = set()


class KernelWarmup:
    """Compiles kernels on a background thread, and reports that through `log_message`."""

    def __init__(self, log_message: Callable[[str], None]) -> None:
        self._log_message, self._stopped, self._directory = log_message, False, ""
        self._announced: set[str] = set()
        self._thread: threading.Thread | None = None
        self._stages: set[str] = set()

    def start(self, stages: Mapping[str, tuple[Stage, Facts]]) -> None:
        """Start compiling the kernels of `stages`, except those that this process already has."""
        variants = {
            name: {(kind, min(facts.classes, 3)) for kind in _list_trained_kinds(settings)}
            - _warmed_up
            for name, (settings, facts) in stages.items()
        }
        if pending := sorted(set[tuple[str, int]]().union(*variants.values())):
            self._directory = tempfile.mkdtemp(prefix="woodlot-")
            exports = any(settings.kind == "export" for settings, _ in stages.values())
            self._stages = {name for name in variants if variants[name]}
            self._thread = threading.Thread(target=self._warm_up, args=(pending, exports))
            self._thread.start()

    def wait_for(self, stage: str) -> None:
        """Block until the warm-up ends, if it includes kernels of `stage`."""
        if self._thread and stage in self._stages:
            self._thread.join()

    def stop(self) -> None:
        """Cancel the warm-up. It ends after the kernel that it is compiling."""
        self._stopped = True
        shutil.rmtree(self._directory, ignore_errors=True)

    def _handle_compilation(self, kind: str) -> None:
        if self._stopped:
            raise CancelledError
        if kind not in self._announced:
            self._announced.add(kind)
            self._log_message(
                f"Compiling {kind} kernels for this machine. Later runs have them at once."
            )

    def _warm_up(self, pending: list[tuple[str, int]], exports: bool) -> None:
        for kind, class_count in takewhile(lambda _: not self._stopped, pending):
            progress.ON_COMPILING.set(partial(self._handle_compilation, kind))
            # The stage itself will encounter and report any error.
            with suppress(Exception), notices.collect():
                _train_tiny_model(
                    kind, class_count, exports, files.join(self._directory, f"{kind}-{class_count}")
                )
                _warmed_up.add((kind, class_count))
        shutil.rmtree(self._directory, ignore_errors=True)


def _list_trained_kinds(settings: Stage) -> list[str]:
    kinds = [settings.model if isinstance(settings, Tune) else settings.kind]
    if isinstance(settings, Auto) and not settings.blend:
        kinds = settings.families or families.list_table_kinds()
    return [kind for kind in kinds if _get_rehearsal(kind)]


def _get_rehearsal(kind: str) -> Mapping[str, Any]:
    is_auto = kind == families.AUTO
    family = families.find_by_name("ensemble") if is_auto else families.find_by_kind(kind)
    return (family.rehearsal if family else None) or {}


def _train_tiny_model(kind: str, class_count: int, exports: bool, directory: str) -> None:
    import numpy as np

    from woodlot.data import parts
    from woodlot.data.load.frames import from_frame
    from woodlot.data.table import Part, Table
    from woodlot.models.evaluation import EvaluationOptions, evaluate
    from woodlot.models.interface import Exportable
    from woodlot.models.loading import load_model

    numbers, executor = np.random.default_rng(0).normal(size=_ROW_COUNT), ThreadExecutor(1)
    target = np.arange(_ROW_COUNT) % class_count if class_count else numbers[::-1]
    columns = {"x": numbers, "kind": ["a", "b", "c"] * (_ROW_COUNT // 3), "y": target}
    rows, schema = from_frame(columns)
    parts.write(files.join(directory, "rows.parquet"), rows)
    task: Task = "classify" if class_count else "regress"
    stored_parts, labels = (Part("rows.parquet", _ROW_COUNT),), tuple(range(class_count))
    table = Table(directory, stored_parts, schema, "", ("x", "kind"), "y", task, labels)
    table.save()
    model, store = files.join(directory, "model"), Store(files.join(directory, "store"))
    context = Context(
        kind, {"train": table.reference}, model, store, executor, EngineChoice(), Prepared(), ""
    )
    settings = {"train": "train", **_get_rehearsal(kind)}
    get_stage_kind(kind).run(get_stage_kind(kind).settings.model_validate(settings), context)
    evaluate(model, table, executor, options=EvaluationOptions(effects=True))
    if exports and kind != families.AUTO and isinstance(trained := load_model(model), Exportable):
        trained.export(directory, ["treelite"], None, 1)
