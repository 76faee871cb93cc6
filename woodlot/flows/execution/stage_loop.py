"""The loop that runs a pipeline's stages, reused or not. Does not import Prefect."""

from collections.abc import Mapping
from typing import Protocol

from woodlot.compute.gpu.engine import EngineChoice, describe_engines
from woodlot.errors import DamageError, WoodlotError
from woodlot.flows.execution import effects
from woodlot.flows.execution.run_recorder import RunRecorder
from woodlot.flows.planning.plan import Plan
from woodlot.flows.result import Observer, Result
from woodlot.store.artifacts import Manifest


class Dispatcher(Protocol):
    """Obtains the result of each stage that the loop starts."""

    batch_size: int | None
    """The maximum number of stages to start between two results. None starts all ready ones."""

    def submit(self, name: str, stored: Manifest | None) -> None:
        """Starts the stage `name`. `stored` is its result, if the store has one."""

    def wait_for_stage(self) -> str:
        """Blocks until a submitted stage ends, and returns its name."""

    def get_result(self, name: str) -> Manifest:
        """Returns the manifest of a stage that has ended, or raises its error."""

    def recover(self, name: str, error: DamageError) -> set[str]:
        """Returns the stages to run again after `name` raised `error`, or raises it."""


def run_stages(
    recorder: RunRecorder, engines: Mapping[str, EngineChoice], dispatcher: Dispatcher
) -> None:
    """Starts each stage once its inputs exist, records its result, and delivers its files."""
    pipeline, started = recorder.pipeline, set[str]()
    while len(recorder.manifests) < len(recorder.stages):
        for name in effects.find_startable_stages(pipeline, started, recorder.manifests)[
            : dispatcher.batch_size
        ]:
            if effects.has_effect(pipeline, name):
                recorder.deliver(pipeline.find_ancestors(name))
            dispatcher.submit(name, recorder.start(name, engines))
            started.add(name)
        name = dispatcher.wait_for_stage()
        try:
            recorder.finish(name, dispatcher.get_result(name))
        except DamageError as error:
            for stale_name in dispatcher.recover(name, error):
                started.remove(stale_name)
                recorder.reset_stage(stale_name)
    recorder.deliver(recorder.stages)


class _ResultRemovedError(WoodlotError):
    pass


class _StoreDispatcher:
    """Takes each result from the store, in the pipeline's order."""

    batch_size: int | None = 1

    def submit(self, name: str, stored: Manifest | None) -> None:
        if stored is None:
            raise _ResultRemovedError(f'The result of "{name}" was removed during the run.')
        self._name, self._manifest = name, stored

    def wait_for_stage(self) -> str:
        return self._name

    def get_result(self, name: str) -> Manifest:
        return self._manifest

    def recover(self, name: str, error: DamageError) -> set[str]:
        raise error


def run_from_store(
    plan: Plan, engines: Mapping[str, EngineChoice], observer: Observer, command: str
) -> Result | None:
    """Records a run whose stages are all reused. Returns None if a result has been removed."""
    recorder = RunRecorder(plan, observer, command)
    recorder.run.engine = describe_engines(engines)
    if engines:
        observer.on_message(f"Engine: {recorder.run.engine}.")
    try:
        run_stages(recorder, engines, _StoreDispatcher())
    except BaseException as error:
        recorder.fail(error)
        if isinstance(error, _ResultRemovedError):
            return None
        raise
    return recorder.complete()
