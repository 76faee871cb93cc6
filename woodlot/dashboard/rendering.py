"""Renders the dashboard's templates, which share the reports' filters, charts and styles."""

import base64
import datetime as dt
import hashlib
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
from fastapi.responses import HTMLResponse

from woodlot.dashboard import urls
from woodlot.dashboard.metrics import rank_metrics
from woodlot.report.page import get_environment as get_report_environment
from woodlot.schemas.summary import format_score_rows
from woodlot.store.recipes import format_value
from woodlot.units import format_count


@cache
def _get_environment() -> jinja2.Environment:
    report_environment = get_report_environment()
    loaders = [jinja2.PackageLoader(f"woodlot.{name}") for name in ("dashboard", "report")]
    environment = report_environment.overlay(loader=jinja2.ChoiceLoader(loaders), cache_size=100)
    environment.filters = report_environment.filters | {
        "ranked": rank_metrics,
        "setting": format_value,
        "counted": format_count,
        "timestamp": _format_timestamp,
    }
    environment.globals = {
        **report_environment.globals,
        "url": urls.format_url,
        "format_score_rows": format_score_rows,
    }
    return environment


def render_content(template: str, status_code: int = 200, **variables: Any) -> HTMLResponse:
    """Return `template` with `variables`, as the content that the shell inserts."""
    content = _get_environment().get_template(template).render(variables)
    return HTMLResponse(content, status_code, {"Cache-Control": "no-store"})


def render_shell(password_key: str) -> HTMLResponse:
    """Return the page that every address opens. It holds no data, and so needs no login.

    Its script fetches the content with the password that local storage has under `password_key`.
    No other script may run, and no other site may frame it to make a user click on a button.
    """
    script = files("woodlot.dashboard").joinpath("static", "shell.js").read_text("utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; "
        "img-src data:; connect-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    )
    response = render_content(
        "shell.html", script=script, password_key=password_key, prefect=urls.PREFECT_HOME_PAGE
    )
    response.headers["Content-Security-Policy"] = policy
    return response


def _format_timestamp(seconds: float) -> str:
    return f"{dt.datetime.fromtimestamp(seconds, dt.UTC):%Y-%m-%d %H:%M}"
