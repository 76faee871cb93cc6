"""Adds the dashboard and the runs' reports to Prefect's server, behind its login.

A link carries no password, so it opens a page without data. That page fetches its content from
under Prefect's API, with the password that the UI has stored.
"""

from typing import Any
from uuid import UUID

from fastapi import Response
from prefect import get_client
from prefect.client.schemas.filters import ArtifactFilter
from prefect.client.schemas.sorting import ArtifactSort

from woodlot.dashboard import routes, urls
from woodlot.dashboard.index import StoreIndex
from woodlot.dashboard.rendering import render_shell
from woodlot.report.page import REPORT_FILE
from woodlot.tasks.prefect.internals import UI_PASSWORD
from woodlot.tasks.prefect.summary import KEY, REPORTS


def add_pages(app: Any, api: Any, index: StoreIndex) -> None:
    """Add the pages of `index` to `app`, and their content to `api`, which needs the login."""
    api.mount(urls.PREFIX, routes.create_app(index))
    api.add_api_route(f"{REPORTS}/{{run}}", _serve_report, include_in_schema=False)
    for path in (urls.PREFIX, f"{urls.PREFIX}/{{page:path}}", f"{REPORTS}/{{run}}"):
        app.add_route(path, lambda _: render_shell(UI_PASSWORD))
        app.routes.insert(0, app.routes.pop())  # Before the UI's catch-all route.


def _serve_report(run: UUID) -> Response:
    """Find the report through the flow run's summary, as it may be in any store."""
    artifact_filter = ArtifactFilter.model_validate(
        {"flow_run_id": {"any_": [run]}, "key": {"any_": [KEY]}}
    )
    with get_client(sync_client=True) as client:
        newest = client.read_artifacts(
            artifact_filter=artifact_filter, sort=ArtifactSort.CREATED_DESC, limit=1
        )
    address = (newest[0].metadata_ or {}).get("report", "") if newest else ""
    if not address.endswith(f"/{REPORT_FILE}"):
        return routes.render_error("That run has no report.", 404)
    return routes.render_report(address)
