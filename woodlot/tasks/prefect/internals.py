"""All uses of Prefect's private API. Check each when Prefect's version bound changes."""

import logging
import ssl
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from types import SimpleNamespace
from typing import Any

from prefect.client import orchestration
from prefect.events.worker import EventsWorker
from prefect.logging.configuration import ensure_logging_setup
from prefect.logging.handlers import APILogWorker
from pydantic_core import to_jsonable_python

__all__ = ["ensure_logging_setup"]

UI_PASSWORD = "prefect-password"
"""Where in the browser's local storage the UI keeps the password, in base 64."""

# Each of a run's dozen clients would read all the root certificates anew, even for plain HTTP.
vars(orchestration)["ssl"] = SimpleNamespace(
    **vars(ssl) | {"create_default_context": cache(ssl.create_default_context)}
)


@cache
def suppress_traceback(error_type: type[Exception]) -> None:
    """Omit `error_type` tracebacks, which Prefect logs as unexpected after a Failed
    deployed run.
    """

    def should_log(record: logging.LogRecord) -> bool:
        if record.exc_info and isinstance(record.exc_info[1], error_type):
            record.exc_info = record.exc_text = None
            return "exited with unexpected exception" not in str(record.msg)
        return True

    for name in ("flow_runs", "task_runs", "engine"):
        logging.getLogger(f"prefect.{name}").addFilter(should_log)


def flush_to_api() -> None:
    """Waits until this process has sent the states and logs that it holds."""
    # On a thread with a running event loop, as in a notebook, `drain_all` would not wait.
    with ThreadPoolExecutor(1) as thread:
        for worker in (APILogWorker, EventsWorker):
            thread.submit(worker.drain_all, timeout=10).result()


def import_engines() -> None:
    """Import what a flow's first call would, so that it overlaps with the server's start."""
    import prefect.flow_engine
    import prefect.task_engine  # noqa: F401


def record_parameters_as(flow: Any, describe: Callable[[Any], dict[str, Any]]) -> Any:
    """Makes a `flow` of one parameter record `describe(argument)` as each run's parameters.

    Pydantic serializes them, as Prefect's own serializer would import FastAPI.
    """
    flow.serialize_parameters = lambda parameters: to_jsonable_python(
        describe(*parameters.values())
    )
    return flow


def get_state_result(state: Any) -> Any:
    """Return the result of `state` synchronously, even in a notebook's running event loop."""
    return state.result(_sync=True)


def adopt_client(dask_task_runner: Any, client: Any) -> None:
    """Make `dask_task_runner` use `client`, instead of any client open in the process."""
    dask_task_runner._client = client


def create_server_app() -> Any:
    """Return the API app. Routers are built on first use, so those that a run needs come first."""
    from prefect.logging import configuration
    from prefect.server.api import server
    from prefect.settings import Settings

    # Both would serialize all settings. They never change here, and only errors are read.
    vars(configuration)["setup_logging"] = dict
    Settings.hash_key = lambda self: ""  # type: ignore[method-assign]
    priority_prefixes = (
        "/flows",
        "/flow_runs",
        "/logs",
        "/artifacts",
        "/events",
        "/csrf-token",
        "/admin",
    )
    ordered: Any = sorted(
        server.API_ROUTERS, key=lambda router: router.prefix not in priority_prefixes
    )
    server.API_ROUTERS = ordered
    return server.create_app(ephemeral=True)


def create_server_with_ui() -> tuple[Any, Any]:
    """Return the full application, and its API sub-application, which requires the password."""
    from prefect.server.api.server import create_app

    app: Any = create_app()
    return app, app.api_app


def get_server_database() -> Any:
    from prefect.server.database import provide_database_interface

    return provide_database_interface()
