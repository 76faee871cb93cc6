"""`woodlot.run`: a pipeline from this process, with or without a Prefect server."""

import datetime as dt
import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import lru_cache
from typing import Any

from woodlot.flows.execution.run_context import RunContext, load_pipeline
from woodlot.flows.result import Result
from woodlot.flows.server.lifecycle import Server
from woodlot.notices import WoodlotWarning
from woodlot.schemas.overrides import parse_overrides
from woodlot.store import files
from woodlot.tasks.jobs import translate_disk_error


def run(
    pipeline: str | os.PathLike[str] | Mapping[str, Any],
    *,
    set: Sequence[str] | Mapping[str, Any] = (),
    workers: int | None = None,
    date: dt.date | str | None = None,
    force: bool = False,
) -> Result:
    """Runs a pipeline file, or the same content as a dict, in which a source may be a DataFrame.

    `set` changes settings: `["forest.trees=200"]` or `{"forest.trees": 200}`. `date` is what
    `{date}` stands for. With `force`, nothing is reused. Raises InputError if the data or the
    settings are at fault.
    """
    result = start_run(
        RunContext(load_pipeline(pipeline, parse_overrides(set), date, workers), force)
    )
    for stage in result["stages"]:
        for notice in stage["notices"]:
            if notice["level"] == "warning":
                warnings.warn(f"{stage['name']}: {notice['message']}", WoodlotWarning, stacklevel=2)
    return result


def start_run(run_context: RunContext, server: Server | None = None) -> Result:
    """Run `run_context` and return its result. A `server` that is passed in is left running."""
    pipeline = run_context.pipeline
    with ExitStack() as stack:
        server = server or stack.enter_context(Server(run_context.observer.on_warning))
        stack.enter_context(run_context)
        # Start early, so that the slow imports of server, workers and caller overlap.
        if (
            run_context.force
            or pipeline.secrets
            or not files.exists(run_context.store.get_path("artifacts"))
        ):
            server.start()
        if not pipeline.secrets:  # The sources may need secrets, which require the server.
            if server.is_temporary and not run_context.get_plan().has_work(run_context.engines):
                result = _run_from_store(run_context)
                if result is not None:
                    return result
            server.start()
            run_context.warm_up()
        return _run_in_flow(run_context, server)


def _run_from_store(run_context: RunContext) -> Result | None:
    from woodlot.flows.execution.stage_loop import run_from_store

    try:
        return run_from_store(
            run_context.get_plan(), run_context.engines, run_context.observer, run_context.command
        )
    except OSError as error:
        raise translate_disk_error(error, run_context.store) or error from None


@lru_cache(maxsize=1)
def _create_flow(run_name: str) -> Any:
    """Prefect records its runs as runs of `flows.pipeline`, with that flow's parameters."""
    from prefect import Flow

    from woodlot.flows.execution.run_flow import FLOW_OPTIONS, run_prepared
    from woodlot.flows.files import pipeline
    from woodlot.tasks.prefect.internals import record_parameters_as

    flow = Flow(
        run_prepared,
        name=pipeline.name,
        description=pipeline.description,
        flow_run_name=run_name.replace("{", "{{").replace("}", "}}"),
        validate_parameters=False,
        **FLOW_OPTIONS,
    )
    return record_parameters_as(flow, RunContext.to_parameters)


def _run_in_flow(run_context: RunContext, server: Server) -> Result:
    from woodlot.flows.execution.placement import import_before_threads
    from woodlot.report.page import compile_templates
    from woodlot.tasks.prefect.internals import get_state_result, import_engines

    import_engines()
    if server.is_temporary:  # It is still starting.
        import_before_threads()
        compile_templates()
    if run_context.resources.is_warm:
        import woodlot.flows.execution.runner  # noqa: F401
    pipeline = run_context.pipeline
    flow = _create_flow(pipeline.name)
    with server.connect():
        state = flow(run_context, return_state=True)
        task_count = 1 + len(pipeline.stages) if state.is_completed() else 0
        server.expect_task_runs(str(state.state_details.flow_run_id), task_count)
        result: Result = get_state_result(state)
        return result
