"""Filters and sorts the runs, and charts a metric over time for each pipeline."""

import datetime as dt
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Annotated, Any, Literal, NamedTuple

from markupsafe import Markup
from pydantic import BaseModel, BeforeValidator, FiniteFloat

from woodlot.dashboard.index import RunEntry, Snapshot
from woodlot.dashboard.pagination import select_page
from woodlot.dashboard.trend_chart import draw_trend
from woodlot.errors import InputError
from woodlot.store.runs import Run

_PAGE_SIZE = 50
_MAX_METRIC_COLUMNS = 5
_MAX_CHARTS = 12
_EmptyAsNone = BeforeValidator(lambda value: value or None)


class RunQuery(BaseModel):
    """The fields of the list's form."""

    pipeline: str = ""
    status: str = ""
    search: str = ""
    since: Annotated[dt.date | None, _EmptyAsNone] = None
    metric: str = ""
    min: Annotated[FiniteFloat | None, _EmptyAsNone] = None
    max: Annotated[FiniteFloat | None, _EmptyAsNone] = None
    sort: str = "started"
    """`started`, `duration`, `pipeline`, `status`, or the name of a metric."""
    order: Literal["ascending", "descending"] = "descending"
    page: int = 1


class RunRow(NamedTuple):
    entry: RunEntry
    pipeline: str
    status: str

    @property
    def run(self) -> Run:
        return self.entry.run

    @property
    def metrics(self) -> dict[str, float]:
        return self.entry.metrics

    def get_sort_value(self, column: str) -> Any:
        """Return the row's value in `column`, or None if it has none."""
        if column in ("pipeline", "status"):
            return getattr(self, column)
        if column == "duration":
            return self.run.updated - self.run.started
        return self.run.started if column == "started" else self.metrics.get(column)


def build_run_list(snapshot: Snapshot, query: RunQuery) -> dict[str, Any]:
    """Return the template's variables for the runs of `snapshot` that `query` selects."""
    if not query.metric and (query.min is not None or query.max is not None):
        raise InputError("A minimum or a maximum needs a metric.\nChoose one in the form.")
    all_rows = [
        RunRow(entry, snapshot.pipeline_labels[run_id], entry.run.state)
        for run_id, entry in snapshot.runs.items()
    ]
    pipeline_rows = [row for row in all_rows if query.pipeline in ("", row.pipeline)]
    metric_names = _rank_metric_names(pipeline_rows)
    rows = _filter_rows(pipeline_rows, query)
    page = select_page(_sort_rows(rows, query), query.page, _PAGE_SIZE)
    requested = [name for name in (query.metric, query.sort) if name in metric_names]
    columns = list(dict.fromkeys([*requested, *_rank_metric_names(page.items)]))
    trends = _draw_trends(rows, [row.pipeline for row in page.items], query)
    return {
        "query": query,
        "page": page,
        "pipelines": sorted({row.pipeline for row in all_rows}),
        "metric_names": sorted(metric_names),
        "metric_columns": columns[:_MAX_METRIC_COLUMNS],
        "trends": list(islice(trends, _MAX_CHARTS)),
    }


def _rank_metric_names(rows: Sequence[RunRow]) -> list[str]:
    """Each run's first metric comes before the others, so that every row shows a value."""
    first_names = Counter(next(iter(row.metrics)) for row in rows if row.metrics)
    all_names = Counter(chain.from_iterable(row.metrics for row in rows))
    ranked = (name for counts in (first_names, all_names) for name, _ in counts.most_common())
    return list(dict.fromkeys(ranked))


def _filter_rows(rows: list[RunRow], query: RunQuery) -> list[RunRow]:
    if query.status:
        rows = [row for row in rows if row.status == query.status]
    if query.since:
        start = dt.datetime.combine(query.since, dt.time(), dt.UTC).timestamp()
        rows = [row for row in rows if row.run.started >= start]
    if text := query.search.strip().casefold():
        rows = [row for row in rows if text in _format_searchable_text(row).casefold()]
    if query.min is not None:
        rows = [row for row in rows if row.metrics.get(query.metric, -math.inf) >= query.min]
    if query.max is not None:
        rows = [row for row in rows if row.metrics.get(query.metric, math.inf) <= query.max]
    return rows


def _format_searchable_text(row: RunRow) -> str:
    versions = (f"{item['name']}@{item['version']}" for item in row.entry.registrations)
    return "\n".join([row.run.id, row.pipeline, *versions, row.run.error])


def _sort_rows(rows: list[RunRow], query: RunQuery) -> list[RunRow]:
    """Rows without a value come last in either order, and ties stay newest first."""
    valued = [row for row in rows if row.get_sort_value(query.sort) is not None]
    valued.sort(key=lambda row: row.get_sort_value(query.sort), reverse=query.order == "descending")
    return valued + [row for row in rows if row.get_sort_value(query.sort) is None]


def _draw_trends(
    rows: Sequence[RunRow], pipelines: Sequence[str], query: RunQuery
) -> Iterator[tuple[str, Markup]]:
    """Yield charts of `pipelines`: of `query.metric`, or else the newest run's first metrics."""
    rows_by_pipeline = defaultdict(list)
    for row in rows:
        if row.metrics:
            rows_by_pipeline[row.pipeline].append(row)
    for pipeline in [name for name in dict.fromkeys(pipelines) if name in rows_by_pipeline]:
        scored_rows = rows_by_pipeline[pipeline]
        default_metrics = list(scored_rows[0].metrics)[: 3 if query.pipeline else 1]
        for metric in [query.metric] if query.metric else default_metrics:
            measured = [row for row in scored_rows if metric in row.metrics]
            if points := sorted((row.run.started, row.metrics[metric]) for row in measured):
                yield pipeline, draw_trend(points, metric)
