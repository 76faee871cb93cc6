"""The artifact that links a run's page in the Prefect UI to all of its results."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from prefect.client.schemas.actions import ArtifactCreate
from prefect.context import FlowRunContext

from woodlot.dashboard.urls import format_url
from woodlot.logs import logger
from woodlot.schemas.leaderboard import build_leaderboards, format_leaderboard_rows
from woodlot.schemas.summary import RegistrationSummary
from woodlot.store.artifacts import Manifest
from woodlot.store.runs import Run
from woodlot.tasks.prefect.artifacts import render_scores
from woodlot.tasks.prefect.markdown import escape_markdown, render_code, render_table
from woodlot.units import format_metric

KEY = "summary"
REPORTS = "/reports"
"""Where `woodlot ui` serves the report of each flow run."""
_FORECAST_ROWS = 10


def publish_summary(
    run: Run, manifests: Mapping[str, Manifest], models: Sequence[str], report: str
) -> None:
    """Attach the page that `render_summary` returns for these arguments to the flow run."""
    context = FlowRunContext.get()
    assert context is not None
    try:
        artifact = ArtifactCreate.model_validate(
            {
                "key": KEY,
                "type": "markdown",
                "description": "Metrics, the model's name, files and the report.",
                "data": render_summary(run, manifests, models, report),
                "metadata_": {"report": report},
                "flow_run_id": run.prefect_run,
            }
        )
        context.client.create_artifact(artifact)
    except Exception as error:  # The result is already in the store, so this is not fatal.
        logger.warning("The summary could not be shown in Prefect: %s", error)


def render_summary(
    run: Run, manifests: Mapping[str, Manifest], models: Sequence[str], report: str
) -> str:
    """Return the Markdown summary of `run`. `models` name its model, the most convenient first."""
    in_order = {
        stage.name: manifests[stage.name] for stage in run.stages if stage.name in manifests
    }
    parts = [
        f"**[Open the report]({REPORTS}/{run.prefect_run})** of {escape_markdown(run.name)}, which "
        f"{'was ' * (run.status == 'stopped')}{run.status}.",
        f"{' · '.join(_iter_dashboard_links(run, in_order))}. The links work under `woodlot ui`.",
        *map(escape_markdown, run.error.splitlines()),
    ]
    heading = "### Model"
    for manifest in in_order.values():
        if registered := manifest.summary.get("registered"):
            parts += _render_registration(registered, manifest.headline)
            heading = "### Model" if registered["promoted"] else "### The model that stays"
    if models:
        model_list = "".join(f"- {render_code(model)}\n" for model in models)
        parts += [heading, "The predict form and `woodlot predict` take it as:", model_list]
    parts += _render_results(run, in_order)
    outputs = [*_iter_output_files(in_order), ("report", report)]
    parts += [
        "### Files",
        "".join(
            f"- {escape_markdown(label)}: {render_code(address)}\n" for label, address in outputs
        ),
    ]
    return "\n\n".join(part.strip("\n") for part in parts) + "\n"


def _iter_dashboard_links(run: Run, manifests: Mapping[str, Manifest]) -> Iterator[str]:
    yield f"[This run]({format_url('runs', run.id)})"
    yield f"[All runs]({format_url('runs')})"
    summaries = [manifest.summary for manifest in manifests.values()]
    names = [summary["registered"]["name"] for summary in summaries if "registered" in summary]
    yield f"[Models]({format_url('models', *names[:1])})"
    logs = (item.recipe["settings"]["log"] for item in manifests.values() if item.kind == "monitor")
    yield f"[Monitoring]({format_url('monitoring', log=next(logs, None))})"


def _render_registration(registered: RegistrationSummary, headline: str) -> Iterator[str]:
    version = render_code(f"{registered['name']}@{registered['version']}")
    yield "### Promoted" if registered["promoted"] else "### Not promoted"
    yield f"{escape_markdown(headline)}."
    if not registered["promoted"]:
        yield f"This run trained {version}, and its metrics are not those of the model that stays."


def _render_results(run: Run, manifests: Mapping[str, Manifest]) -> Iterator[str]:
    summaries = {name: manifest.summary for name, manifest in manifests.items()}
    for name, summary in summaries.items():
        forecast: Any = summary.get("forecast")
        if isinstance(forecast, dict) and (rows := forecast.get("first_rows")):
            first_rows = [list(map(_format_cell, row.values())) for row in rows[:_FORECAST_ROWS]]
            yield f"### Forecast: the first {len(first_rows)} of {forecast['rows']:,} rows"
            yield render_table(list(rows[0]), first_rows)
        if "metrics" in summary:
            yield f"### Metrics of {escape_markdown(name)}"
            yield render_scores(summary)
    for board in build_leaderboards(run.pipeline["stages"], summaries):
        heading, *board_body = format_leaderboard_rows(board)
        yield f"### Leaderboard, on {escape_markdown(board['scored_on'])}"
        yield render_table(heading, board_body)


def _format_cell(value: Any) -> str:
    return format_metric(value) if value is None or isinstance(value, float) else str(value)


def _iter_output_files(manifests: Mapping[str, Manifest]) -> Iterator[tuple[str, str]]:
    for name, manifest in manifests.items():
        summary = manifest.summary
        if isinstance(exports := summary.get("exports"), dict):
            for kind, address in exports.items():
                yield kind if kind == name else f"{kind}, from {name}", address
        if isinstance(predictions := summary.get("predictions"), dict):
            yield f"predictions, from {name}", predictions["out"]
        if "validation" in summary and (rejects := summary["validation"].get("rejects")):
            yield f"rejected rows, from {name}", rejects
