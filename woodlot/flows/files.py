"""The flow that runs a pipeline file."""

import datetime as dt
from typing import Any

from woodlot.flows.execution.run_context import load_pipeline
from woodlot.flows.execution.run_flow import FLOW_OPTIONS, run_in_flow
from woodlot.flows.forms import define_form_flow
from woodlot.schemas.overrides import parse_overrides


@define_form_flow(
    name="woodlot-pipeline", description="Runs a woodlot pipeline file.", **FLOW_OPTIONS
)
def pipeline(
    file: str | dict[str, Any],
    set: list[str] | None = None,
    date: dt.date | None = None,
    workers: int | None = None,
    force: bool = False,
) -> Any:
    """Runs a woodlot pipeline file.

    Args:
        file: The pipeline file, as the worker sees it, or a gs:// address.
        set: Settings to change for this run, each as stage.key=value.
        date: What {date} stands for. By default, the day that the run is scheduled for.
        workers: Worker processes. By default, what the pipeline says.
        force: Run every stage, even one whose result is already in the store.
    """
    return run_in_flow(
        lambda day: load_pipeline(file, parse_overrides(set), day, workers), date, force
    )
