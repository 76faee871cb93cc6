"""The dashboard's content by address. The caller mounts it behind a login."""

from collections.abc import Callable
from typing import Annotated, Any
from urllib.parse import urlsplit

from fastapi import APIRouter, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from woodlot import notices
from woodlot.dashboard import models
from woodlot.dashboard.comparison import build_comparison
from woodlot.dashboard.index import Snapshot, StoreIndex
from woodlot.dashboard.monitoring import build_monitoring_page
from woodlot.dashboard.rendering import render_content
from woodlot.dashboard.run_list import RunQuery, build_run_list
from woodlot.dashboard.subjects import RunSubject
from woodlot.dashboard.urls import format_url
from woodlot.errors import InputError, WoodlotError
from woodlot.report.page import REPORT_FILE
from woodlot.store import files
from woodlot.store.runs import Runs

_router = APIRouter()


def create_app(index: StoreIndex) -> FastAPI:
    """Return the application that serves the content of each page, from `index`."""
    app = FastAPI(openapi_url=None)
    app.state.index = index
    app.include_router(_router)
    for error_type in (WoodlotError, OSError, RequestValidationError, HTTPException):
        app.add_exception_handler(error_type, _handle_error)
    return app


def render_report(address: str) -> Response:
    """Return the content that frames the report at `address`, or an error if it is gone."""
    try:
        return render_content("report.html", report=files.read_bytes(address).decode())
    except FileNotFoundError:
        message = f"There is no report at {address}.\nThe run has not ended, or was removed."
        return render_error(message, 404)
    except (OSError, WoodlotError) as error:
        return render_error(f"{address} cannot be read: {error}", 502)


def render_error(message: str, status_code: int) -> Response:
    """Return the content that shows `message`, with `status_code`."""
    return render_content("error.html", status_code, message=message)


def _handle_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return render_error(f"{error.detail}.", error.status_code)
    if isinstance(error, RequestValidationError):
        lines = (f"{item['loc'][-1]}: {item['msg']}." for item in error.errors())
        return render_error("\n".join(lines), 400)
    return render_error(str(error), 400 if isinstance(error, InputError) else 502)


def _render_page(
    request: Request, template: str, build: Callable[..., dict[str, Any]], *arguments: Any
) -> Response:
    """Render `template` with what `build` returns for a new snapshot and `arguments`."""
    with notices.collect() as store_notices:
        snapshot = request.app.state.index.take_snapshot()
        variables = build(snapshot, *arguments)
        return render_content(
            template, store=snapshot.store, store_notices=store_notices, **variables
        )


@_router.get("/")
@_router.get("/models")
def _serve_model_list(request: Request, page: int = 1) -> Response:
    return _render_page(request, "model_list.html", models.build_model_list, page)


@_router.get("/models/{name}")
def _serve_model(request: Request, name: str, page: int = 1) -> Response:
    return _render_page(request, "versions.html", models.build_model_page, name, page)


@_router.get("/models/{name}/{label}")
def _serve_version(request: Request, name: str, label: str) -> Response:
    return _render_page(request, "version.html", models.build_version_page, name, label)


@_router.get("/aliases/{name}")
def _serve_confirmation(
    request: Request, name: str, alias: str, version: int | None = None
) -> Response:
    return _render_page(request, "confirm.html", models.plan_alias_move, name, alias, version)


@_router.post("/aliases/{name}")
def _move_alias(request: Request, name: str, move: models.AliasMove) -> Response:
    if _is_cross_origin(request):
        return render_error("Another site cannot move an alias.", 403)
    models.apply_alias_move(request.app.state.index.store, name, move)
    return JSONResponse({"location": format_url("models", name)})


def _is_cross_origin(request: Request) -> bool:
    """The login is a header that other sites cannot send, but a proxy may add it to any request."""
    if site := request.headers.get("Sec-Fetch-Site"):
        return site != "same-origin"
    origin = request.headers.get("Origin")
    return origin is not None and urlsplit(origin).netloc != request.headers.get("Host")


@_router.get("/runs")
def _serve_run_list(request: Request, query: Annotated[RunQuery, Query()]) -> Response:
    return _render_page(request, "run_list.html", build_run_list, query)


@_router.get("/runs/{run_id}")
def _serve_run(request: Request, run_id: str) -> Response:
    return _render_page(request, "run.html", _build_run_page, run_id)


def _build_run_page(snapshot: Snapshot, run_id: str) -> dict[str, Any]:
    subject = RunSubject(snapshot, run_id)
    earlier_ids = (
        earlier_id
        for earlier_id, entry in snapshot.runs.items()
        if earlier_id < run_id
        and entry.run.status == "completed"
        and snapshot.pipeline_labels[earlier_id] == subject.pipeline_label
    )
    return {"subject": subject, "previous_id": next(earlier_ids, None)}


@_router.get("/runs/{run_id}/report")
def _serve_report(request: Request, run_id: str) -> Response:
    snapshot = request.app.state.index.take_snapshot()
    snapshot.require_run(run_id)
    return render_report(files.join(Runs(snapshot.store).get_directory(run_id), REPORT_FILE))


@_router.get("/compare")
def _serve_comparison(
    request: Request, item: Annotated[list[str], Query(default_factory=list)], baseline: str = ""
) -> Response:
    return _render_page(request, "comparison.html", build_comparison, item, baseline)


@_router.get("/monitoring")
def _serve_monitoring(request: Request, log: str = "") -> Response:
    return _render_page(request, "monitoring.html", build_monitoring_page, log)
