"""Stage summaries: the JSON that manifests store and the report reads."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NotRequired, TypedDict

from woodlot.schemas.metrics import LOSS_METRICS
from woodlot.units import format_metric

_SEGMENT_METRICS = (
    "accuracy",
    "auc",
    "log_loss",
    "rmse",
    "mae",
    "coverage",
    *list(LOSS_METRICS.values())[2:],
)


class Scores(TypedDict, total=False):
    """Each is by the metric's name, up to `baseline`."""

    metrics: dict[str, float]
    intervals: dict[str, list[float]]
    baseline: dict[str, float]
    baseline_is: str
    loss: dict[str, Any]
    """For a number: the name and the parameters of the model's loss."""
    exposure: str
    figures: dict[str, Any]
    """Points and counts to plot, by the figure's name."""


def format_score_rows(scores: Mapping[str, Any]) -> Iterator[tuple[str, str, str, str]]:
    """Yield the name, value, interval and baseline of each metric in `scores`, as text cells."""
    for name, value in scores["metrics"].items():
        interval = " to ".join(map(format_metric, scores.get("intervals", {}).get(name) or ()))
        yield (
            name,
            format_metric(value),
            interval,
            format_metric(scores.get("baseline", {}).get(name)),
        )


def get_score_title(scores: Mapping[str, Any]) -> str:
    """Return the heading of the value column for `scores`."""
    return "training score" if "held_out" in scores else "value"


class Segment(TypedDict):
    name: str
    rows: int
    metrics: dict[str, float]
    intervals: dict[str, list[float]]


def format_segment_rows(title: str, segments: Sequence[Segment]) -> Iterator[Sequence[str]]:
    """Yield a header row that starts with `title`, then each of `segments`' metrics and
    intervals.
    """
    metric_names = [
        name for name in _SEGMENT_METRICS if any(name in segment["metrics"] for segment in segments)
    ]
    yield title, "rows", *metric_names
    for number, segment in enumerate(segments, 1):
        cells = (
            "{} ({} to {})".format(
                *map(format_metric, (segment["metrics"][name], *segment["intervals"][name]))
            )
            if name in segment["metrics"]
            else ""
            for name in metric_names
        )
        yield segment["name"] or str(number), f"{segment['rows']:,}", *cells


class Period(Segment):
    """Statistics of one version's logged predictions. `rows` counts those that have a label."""

    version: str
    predictions: int
    mean: float
    drift: dict[str, float]
    """The population stability index of each column that has drifted."""


class JudgedPeriod(Period):
    as_of: str | None
    """The last day from which on the version has enough labels for a limit, if it has."""


class MonitoringSummary(TypedDict):
    days: list[Period]
    versions: list[Period]
    recent: Period
    """Of `serving_versions`, the one with the most predictions."""
    judged: JudgedPeriod | None
    """Of `judged_versions`, the one with the most labels."""
    serving_versions: list[Period]
    """The recent days of each version that has not been replaced."""
    judged_versions: list[JudgedPeriod]
    """The same, as of the last day that has labels."""
    ambiguous_labels: int
    """Labels without a date whose id was predicted on several days."""
    unknown_labels: int


def format_period_rows(periods: Sequence[Period]) -> Iterator[Sequence[str]]:
    """Yield a header row, then a row of text cells for each of `periods`."""
    heading, *rows = format_segment_rows("", periods)
    yield "days", "version", "predictions", "mean", "labelled", *heading[2:], "drift"
    for period, (name, *scores) in zip(periods, rows, strict=True):
        counts = f"{period['predictions']:,}", format_metric(period["mean"])
        yield name, period["version"], *counts, *scores, ", ".join(period["drift"])


class Effects(TypedDict):
    rows: int
    of: str
    columns: list[dict[str, Any]]
    """Each has a `name`, and either `points` of value and effect or the `means` by value."""


class Validation(TypedDict):
    rows: int
    checked: int
    filtered: int
    dropped: int
    unlabelled: int
    rejects: str | None
    faults: list[dict[str, str | int]]


class QuerySummary(TypedDict):
    text: str
    how: str
    tables: dict[str, int]
    """The rows of each, under its name in the query."""


class Study(TypedDict):
    metric: str
    goal: str
    scored_on: str
    best: dict[str, Any]
    trials: list[dict[str, Any]]
    """Each has the fields of `tuning.study.Trial`, as `best` does."""
    space: dict[str, dict[str, Any]]


class Comparison(TypedDict):
    metric: str
    scored_on: str
    families: list[dict[str, Any]]
    """The `family`, `value`, `seconds` and `replicates` of each, the best first."""


class RegistrationSummary(TypedDict):
    name: str
    version: int
    alias: str
    promoted: bool
    gate: dict[str, Any] | None
    """The fields of `models.gate.GateResult`."""


class UploadSummary(TypedDict):
    model: str
    endpoint: str | None


class Predictions(TypedDict):
    rows: int
    out: str
    waiting: str
    """The file's temporary address until the run's checks have passed."""
    checksum: str
    log: NotRequired[str]
    """The directory of the log that it adds to."""


class Plots(TypedDict):
    plots: list[dict[str, Any]]
    series: int
    cover: float
    rows: int
    first_rows: list[dict[str, Any]]
    """The start of the forecast, by column, as its CSV file has it; but numbers are numbers."""


class Summary(Scores, total=False):
    """Every key that woodlot's stages report. A user's stage may add others."""

    rows: dict[str, int]
    exports: dict[str, str]
    """Files, by format."""
    validation: Validation
    query: QuerySummary
    model: dict[str, Any]
    """From `Model.describe`."""
    tree: dict[str, str]
    """The top of the first tree, as `svg` and `text`, and what its nodes have `counted`."""
    broadcast: str
    scored_on: str
    scored_rows: str
    """An identifier that is equal for scores that can be paired."""
    held_out: Segment
    """Only if the model trained on some of the scored rows: the scores of the others."""
    replicates: dict[str, list[float]]
    """By metric, as `models.pairing` describes them."""
    folds: list[Segment]
    segments: dict[str, list[Segment]]
    effects: Effects
    monitored: MonitoringSummary
    mlflow: dict[str, str]
    """The `run`, the `model`'s URI, and any registered `version`."""
    by_series: list[dict[str, Any]]
    by_level: list[dict[str, Any]]
    """Of a forecaster with a hierarchy: the backtest's metrics for each `level`."""
    candidates: list[dict[str, Any]]
    """Of a forecaster: each `method`'s `error` and `weight`, for each kind of `series`."""
    forecast: Plots
    predictions: Predictions
    study: Study
    comparison: Comparison
    registered: RegistrationSummary
    vertex: UploadSummary
    model_digest: str
    """The digest of the exported model."""
    checked_rows: int
    differences: dict[str, float]
    relations: list[str]
    """Identifiers of the database tables that it read, which a later stage may not write."""
    uses: list[str]
    """For lineage: the keys of artifacts that it ran."""
    outside: Sequence[tuple[str, str]]
    """For lineage: the type and name of what it made outside the store, each from the last."""
