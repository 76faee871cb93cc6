"""The `monitor` stage."""

import datetime as dt
from collections.abc import Iterable, Mapping, Sequence

from woodlot import notices
from woodlot.errors import InputError, suggest_closest
from woodlot.schemas.stage import Stage
from woodlot.schemas.stages.monitor import MIN_LABELLED_ROWS, Monitor
from woodlot.schemas.summary import JudgedPeriod, MonitoringSummary
from woodlot.store import files
from woodlot.store.artifacts import LOGS_DIRECTORY, Store
from woodlot.tasks.kind import Context, Kind, Outcome, Prepared
from woodlot.tasks.stages.delivery import copy_to_output
from woodlot.units import format_count, format_metric


def prepare(settings: Monitor, inputs: Mapping[str, Prepared]) -> Prepared:
    """Validate the log that `settings.log` names, and return its extent as a fingerprint."""
    from woodlot.models.prediction_log import PredictionLog

    if settings.out:
        from woodlot.data.write.outputs import infer_format

        infer_format(settings.out)
    store = Store.get_default()
    log = PredictionLog.from_name(settings.log, store)
    if not (days := log.list_days()):
        hint = suggest_closest(
            settings.log, set(files.list_names(store.get_path(LOGS_DIRECTORY))) - {settings.log}
        )
        raise InputError(
            f'The log "{settings.log}" has no predictions in {store.root}.{hint}\n'
            f"Serve with --log {settings.log}, or give a predict stage log: {settings.log}"
        )
    if (settings.min or settings.max) and not settings.labels:
        raise InputError(
            "min and max need labels to be checked.\nName a load of them: labels: NAME"
        )
    last_files = log.list_files(days[-1])
    if last_files:
        settings.reject_unknown_metrics(log.read_model(last_files[-1]).task)
    return Prepared(
        {log.directory: f"until {days[-1]}, which has {format_count(len(last_files), 'file')}"}
    )


def run(settings: Monitor, context: Context) -> Outcome:
    """Compute drift and metrics for the log that `settings.log` names, and return them."""
    from woodlot.models.monitoring import monitor_log
    from woodlot.models.prediction_log import PredictionLog

    log = PredictionLog.from_name(settings.log, context.store)
    labels = context.table("labels") if settings.labels else None
    monitored = monitor_log(log, labels, settings, context.executor)
    judged = monitored["judged"]
    total = sum(version["predictions"] for version in monitored["versions"])
    labelled = sum(version["rows"] for version in monitored["versions"])
    headline_parts = [f"{format_count(total, 'prediction')}, {labelled:,} with labels"]
    if judged:
        name = "auc" if "auc" in judged["metrics"] else next(iter(judged["metrics"]))
        value = format_metric(judged["metrics"][name])
        headline_parts.append(f"{name} {value} for {judged['version']} on {judged['name']}")
    drifted = dict.fromkeys(
        name for version in monitored["serving_versions"] for name in version["drift"]
    )
    headline_parts.append(f"drift in {', '.join(drifted)}" if drifted else "no drift")
    outcome = Outcome("; ".join(headline_parts), summary={"monitored": monitored})
    if settings.out is None:
        return outcome
    from woodlot.data.write.outputs import infer_format
    from woodlot.models.monitoring_rows import tabulate_days
    from woodlot.models.scoring import write_rows

    address = files.join(context.folder, f"monitor.{infer_format(settings.out)}")
    write_rows(tabulate_days(monitored["days"]), address, context.folder, exact_labels=False)
    return outcome.with_summary({"exports": {"monitor": address}})


def deliver(settings: Monitor, outcome: Outcome) -> Outcome:
    """Copy the daily figures to `settings.out`, if set, and return `outcome` with that address."""
    if settings.out is None:
        return outcome
    copy = copy_to_output(outcome.summary["exports"]["monitor"], settings.out)
    return outcome.with_summary({"exports": {"monitor": copy}})


def review(settings: Monitor, outcome: Outcome, stages: Iterable[Stage]) -> None:
    """Check `outcome` here, not in `run`, so that a failed run's report still has the metrics."""
    monitored = outcome.summary["monitored"]
    last = monitored["days"][-1]["name"]
    if _count_days_since(last) > settings.recent:
        notices.warn("stale_log", f'Nothing has been logged to "{settings.log}" since {last}.')
    if monitored["unknown_labels"]:
        rows = format_count(monitored["unknown_labels"], "row")
        notices.warn("unknown_labels", f"The model lacks the label of {rows}; they count as wrong.")
    for period in monitored["serving_versions"]:
        if drifted := ", ".join(f'"{name}" {index}' for name, index in period["drift"].items()):
            notices.warn(
                "drift",
                f"The rows that {period['version']} answered on {period['name']} have drifted from "
                f"its training. Population stability index: {drifted}.",
            )
    if settings.labels:
        _check_ambiguous_labels(settings, monitored)
        _check_limits(settings, monitored["judged_versions"])


def _count_days_since(day: str) -> int:
    return (dt.datetime.now(dt.UTC).date() - dt.date.fromisoformat(day)).days


def _check_ambiguous_labels(settings: Monitor, monitored: MonitoringSummary) -> None:
    if not (count := monitored["ambiguous_labels"]):
        return
    finding = f"{format_count(count, 'label')} fit predictions of the same id on several days"
    advice = "Name the labels' date column in the monitor stage: time: COLUMN"
    matched_count = max(period["rows"] for period in monitored["versions"])
    if (settings.min or settings.max) and count > matched_count / 2:
        raise InputError(f"min and max cannot be checked. {finding}.\n{advice}")
    notices.warn("ambiguous_labels", f"{finding}, and count for the first. {advice}")


def _check_limits(settings: Monitor, periods: Sequence[JudgedPeriod]) -> None:
    """Each version with enough recent labels must meet the limits, and these must be most of the
    predictions."""
    judged, unjudged = list[JudgedPeriod](), list[JudgedPeriod]()
    for period in periods:
        is_recent = period["as_of"] and _count_days_since(period["as_of"]) <= settings.max_label_age
        (judged if is_recent else unjudged).append(period)
    for period in judged:
        if violations := settings.describe_violations(period["metrics"]):
            name, is_registered, _ = period["version"].partition("@")
            rollback_hint = (
                f", or go back: woodlot models rollback {name}" if is_registered else "."
            )
            raise InputError(
                f"{period['version']} violates a limit on "
                f"{format_count(period['rows'], 'labelled row')} of {period['name']}: "
                f"{'; '.join(violations)}.\n"
                f"Train it again on newer rows{rollback_hint}"
            )
    largest = max(unjudged, key=lambda period: period["predictions"], default=None)
    if not periods:
        problem = "No logged prediction has a label. Check that both write the ids alike."
    elif largest is None:
        return
    else:
        problem = _describe_missing_labels(largest, settings)
    counts = [sum(period["predictions"] for period in group) for group in (judged, unjudged)]
    if counts[0] > counts[1]:
        notices.note("no_labels", problem)
    elif settings.min or settings.max:
        raise InputError(f"min and max cannot be checked. {problem}")
    else:
        notices.warn("no_labels", problem)


def _describe_missing_labels(period: JudgedPeriod, settings: Monitor) -> str:
    if period["as_of"] is None:
        return (
            f"{period['version']} has {format_count(period['rows'], 'labelled row')} among "
            f"{format_count(period['predictions'], 'prediction')} on {period['name']}, and a limit "
            f"needs {MIN_LABELLED_ROWS}.\nWait for more labels, and check that both write the ids "
            "alike."
        )
    return (
        f"The latest {MIN_LABELLED_ROWS} labels of {period['version']} go back to {period['as_of']}"
        f", {format_count(_count_days_since(period['as_of']), 'day')} ago, and max_label_age is "
        f"{settings.max_label_age}.\nCheck that the labels are current and that both write the ids "
        "alike. If labels take longer to arrive, raise max_label_age."
    )


KIND = Kind(
    Monitor,
    run,
    version=2,
    prepare=prepare,
    deliver=deliver,
    review=review,
    reusable=False,
    effect=False,
)
