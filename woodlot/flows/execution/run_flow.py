"""Runs a pipeline inside a Prefect flow. Every woodlot flow calls this."""

import datetime as dt
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from zoneinfo import ZoneInfo

from prefect.context import FlowRunContext
from prefect.logging import get_run_logger
from prefect.states import Failed

from woodlot.errors import WoodlotError
from woodlot.flows.execution import secrets
from woodlot.flows.execution.run_context import RunContext
from woodlot.flows.execution.scheduler import StageScheduler
from woodlot.schemas.pipeline import Pipeline
from woodlot.tasks.jobs import translate_disk_error
from woodlot.tasks.prefect import internals
from woodlot.tasks.prefect.form_messages import adapt_errors_to_form

FLOW_OPTIONS: dict[str, Any] = {"persist_result": False}


def run_in_flow(build: Callable[[dt.date], Pipeline], date: dt.date | None, force: bool) -> Any:
    """Runs the pipeline that `build` returns for `date`, by default the flow's scheduled day."""
    return _execute_run(lambda: RunContext(build(date or _get_scheduled_date()), force))


def run_prepared(run_context: RunContext) -> Any:
    """The flow of `woodlot.run`, which prepares `run_context` while the Prefect server starts."""
    return _execute_run(lambda: run_context)


def _execute_run(create_context: Callable[[], RunContext]) -> Any:
    """Return the run's result, or a Failed state.

    A WoodlotError becomes the state's message, with no traceback. A direct call of the flow still
    raises it.
    """
    internals.suppress_traceback(WoodlotError)
    try:
        with adapt_errors_to_form({}):
            run_context = create_context()
        try:
            with (
                adapt_errors_to_form(run_context.pipeline.stages),
                run_context,
                secrets.export_secrets(run_context.pipeline.secrets) as added,
            ):
                run_context.resources.env.update(added)
                run_context.warm_up()
                return StageScheduler(run_context).execute()
        except OSError as error:
            raise translate_disk_error(error, run_context.store) or error from None
    except WoodlotError as error:
        get_run_logger().error("%s", error)
        return Failed(message=str(error), data=error)


def _get_scheduled_date() -> dt.date:
    """Return the run's scheduled date in its schedule's time zone, however late it starts."""
    context = FlowRunContext.get()
    assert context is not None
    run = context.flow_run
    if run is None or run.expected_start_time is None:
        return dt.date.today()
    zone: dt.tzinfo | None = None
    if run.deployment_id and run.auto_scheduled:
        zone = dt.UTC
        with suppress(IndexError):
            schedules: Any = context.client.read_deployment_schedules(run.deployment_id)
            matching = [
                schedule
                for schedule in schedules
                if run.created_by and schedule.id == run.created_by.id
            ]
            zone = ZoneInfo((matching or schedules)[0].schedule.timezone or "UTC")
    return run.expected_start_time.astimezone(zone).date()
