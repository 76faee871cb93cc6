"""The artifacts that a run shows in the Prefect UI."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from uuid import UUID

from prefect.artifacts import (
    create_markdown_artifact,
    create_progress_artifact,
    update_progress_artifact,
)

from woodlot.logs import logger
from woodlot.schemas.summary import Summary, format_period_rows, format_score_rows, get_score_title
from woodlot.store.artifacts import Manifest
from woodlot.tasks.prefect.markdown import escape_markdown, render_code, render_table
from woodlot.units import format_count, format_metric

_PROGRESS_INTERVAL = 2.0
_COUNT_LABELS = {
    "checked": "Rows checked",
    "filtered": "Left out by where",
    "dropped": "Dropped as invalid",
    "unlabelled": "Left out for a missing target",
    "rows": "Rows kept",
}


def publish_stage_artifacts(stage: str, manifest: Manifest) -> None:
    """Attach the metrics, validation summary and tree of `manifest` to the running task."""
    for subject, markdown in render_pages(manifest):
        key = re.sub(r"[^a-z0-9]+", "-", f"{stage}-{subject}".lower()).strip("-")
        try:
            create_markdown_artifact(
                markdown, key, escape_markdown(f"{stage}: {manifest.headline}")
            )
        # The result is already in the store, so this is not fatal.
        except Exception as error:
            logger.warning("The %s of %s could not be shown in Prefect: %s", subject, stage, error)


def render_pages(manifest: Manifest) -> Iterator[tuple[str, str]]:
    """Yield the subject and Markdown of each artifact for `manifest`."""
    summary = manifest.summary
    if "metrics" in summary:
        yield "metrics", render_scores(summary)
    if "monitored" in summary:
        heading, *rows = format_period_rows(summary["monitored"]["days"][::-1])
        yield "days", render_table(heading, rows)
    if "validation" in summary:
        yield "validation", "\n\n".join(_render_validation(summary["validation"], manifest.notices))
    if "tree" in summary:
        # An indented block is literal, and unlike a fence no value can close it.
        block = "".join(f"    {line}\n" for line in summary["tree"]["text"].splitlines())
        yield "tree", f"The top of the first tree. {summary['tree'].get('counted', '')}\n\n{block}"


def render_scores(summary: Summary) -> str:
    """Return the metrics of `summary` as a Markdown table, without empty columns."""
    rows = [
        ("metric", get_score_title(summary), "95% interval", "baseline"),
        *format_score_rows(summary),
    ]
    filled = [
        cells for cells in zip(*rows, strict=True) if set(cells[1:]) - {"", format_metric(None)}
    ]
    heading, *body = zip(*filled, strict=True) if filled else rows
    return render_table(heading, body)


def _render_validation(
    validation: Mapping[str, Any], notices: Sequence[Mapping[str, str]]
) -> Iterator[str]:
    """Yield paragraphs and lists, since the UI truncates a table's long cells."""
    yield "\n".join(
        f"- {label}: {validation[key]:,}"
        for key, label in _COUNT_LABELS.items()
        if validation.get(key)
    )
    if violations := validation.get("faults"):
        from woodlot.data.read.validation_errors import describe_problem

        yield "### Broken rules"
        yield "\n".join(
            f"- {format_count(violation['rows'], 'row')}: "
            + escape_markdown(
                f"{violation['column'] or 'the row'} {describe_problem(violation['problem'])}"
            )
            for violation in violations
        )
    if validation.get("rejects"):
        yield f"The dropped rows are in {render_code(validation['rejects'])}"
    for level, heading in (("warning", "Warnings"), ("note", "Choices made")):
        if messages := [notice["message"] for notice in notices if notice["level"] == level]:
            yield f"### {heading}"
            yield "\n".join(f"- {escape_markdown(message)}" for message in messages)


class ProgressArtifact:
    """One progress bar for the whole run."""

    def __init__(self) -> None:
        self._id: UUID | None = None
        self._last_state: tuple[float, str] | None = None
        self._updated_at = time.monotonic()

    def update(self, fraction: float, description: str, is_final: bool = False) -> None:
        """Set the bar to `fraction` and `description`. Rate-limited unless `is_final`."""
        now = time.monotonic()
        if (fraction, description) == self._last_state or (
            not is_final and now - self._updated_at < _PROGRESS_INTERVAL
        ):
            return
        self._last_state, self._updated_at = (fraction, description), now
        try:
            if self._id is None:
                self._id = create_progress_artifact(
                    100 * fraction, "progress", escape_markdown(description)
                )  # type: ignore[assignment]
            else:
                update_progress_artifact(self._id, 100 * fraction, escape_markdown(description))
        except Exception as error:
            logger.warning("Progress could not be shown in Prefect: %s", error)
