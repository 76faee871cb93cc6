"""Measures logged predictions against their labels, by day and version."""

import datetime as dt
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from woodlot.answers.explaining import get_explained_class_index
from woodlot.data.quality.drift import Drift
from woodlot.data.table import Table
from woodlot.executor import Executor
from woodlot.learning.predictions import PredictionResult
from woodlot.models import segments
from woodlot.models.label_matching import match_labels
from woodlot.models.logged_days import LoggedDay, read_day
from woodlot.models.prediction_log import PredictionLog
from woodlot.schemas.stages.monitor import MIN_LABELLED_ROWS, Monitor
from woodlot.schemas.summary import JudgedPeriod, MonitoringSummary, Period

_Pair = tuple[LoggedDay, PredictionResult | None]
_CONCURRENCY_WINDOW = dt.timedelta(hours=12)
"""Versions whose predictions are this close in time are taken to serve side by side."""


def monitor_log(
    log: PredictionLog, labels: Table | None, settings: Monitor, executor: Executor
) -> MonitoringSummary:
    """Return the metrics and drift of `log` by day and version, against any `labels`."""
    all_days, recent_days = log.list_days(), settings.recent
    days = [day for day in all_days if (all_days[-1] - day).days < settings.days]
    entries = [entry for day in executor.map(partial(read_day, log), days, "days") for entry in day]
    entries.sort(key=lambda entry: entry.last)
    for entry in entries:
        entry.model.facts["scored_by"] = [*settings.min, *settings.max]
    labelled_results: Sequence[PredictionResult | None] = [None] * len(entries)
    ambiguous_count = 0
    if labels:
        labelled_results, ambiguous_count = match_labels(entries, labels, settings.time)
    pairs = list(zip(entries, labelled_results, strict=True))
    serving = [
        _summarize_period(
            [
                pair
                for pair in version_pairs
                if (version_pairs[-1][0].day - pair[0].day).days < recent_days
            ]
        )
        for version_pairs in _select_serving_versions(pairs, recent_days)
    ]
    # Labels are delayed, so limits apply to the versions serving on the last labelled day.
    labelled = [pair for pair in pairs if _count_labels(pair)]
    earlier = [pair for pair in pairs if labelled and pair[0].day <= labelled[-1][0].day]
    judged = [
        _measure_latest_labels(version_pairs, recent_days)
        for version_pairs in _select_serving_versions(earlier, recent_days, MIN_LABELLED_ROWS)
    ]
    return {
        "days": [_summarize_period([pair]) for pair in pairs],
        "versions": [
            _summarize_period(version_pairs) for version_pairs in _group_by_version(pairs)
        ],
        "recent": max(serving, key=lambda period: period["predictions"]),
        "judged": max(judged, key=lambda period: period["rows"], default=None),
        "serving_versions": serving,
        "judged_versions": judged,
        "ambiguous_labels": ambiguous_count,
        "unknown_labels": sum(
            int((version_pairs.y_true < 0).sum())
            for entry, version_pairs in labelled
            if version_pairs and entry.model.classes
        ),
    }


def _count_labels(pair: _Pair) -> int:
    return 0 if pair[1] is None else int(np.count_nonzero(pair[1].row_weights))


def _group_by_version(pairs: Sequence[_Pair]) -> list[list[_Pair]]:
    groups: dict[str, list[_Pair]] = {}
    for pair in pairs:
        groups.setdefault(pair[0].version, []).append(pair)
    return list(groups.values())


def _select_serving_versions(
    pairs: Sequence[_Pair], recent_days: int, min_labels: int = 0
) -> Iterator[list[_Pair]]:
    """Yield the pairs of each version that has not been replaced.

    A version is replaced once others have predicted its average daily row count, `min_labels` of
    them labelled, or once the log has continued for `recent_days` without it.
    """
    for version_pairs in _group_by_version(pairs):
        last_entry = version_pairs[-1][0]
        later = [pair for pair in pairs if pair[0].last > last_entry.last + _CONCURRENCY_WINDOW]
        later_count, version_count = (
            sum(pair[0].rows.num_rows for pair in group) for group in (later, version_pairs)
        )
        is_replaced = (
            later_count >= version_count / len(version_pairs)
            and sum(map(_count_labels, later)) >= min_labels
        )
        if not is_replaced and (pairs[-1][0].day - last_entry.day).days < recent_days:
            yield version_pairs


def _measure_latest_labels(pairs: Sequence[_Pair], recent_days: int) -> JudgedPeriod:
    """Score one version's last `recent_days` labelled days, extended to have enough labels."""
    counts = np.array([_count_labels(pair) for pair in pairs])
    end = int(np.flatnonzero(counts)[-1]) + 1 if counts.any() else len(pairs)
    start = sum((pairs[end - 1][0].day - entry.day).days >= recent_days for entry, _ in pairs)
    sufficient = np.flatnonzero(counts[::-1].cumsum()[::-1] >= MIN_LABELLED_ROWS)
    if not len(sufficient):
        return {**_summarize_period(pairs[start:end]), "as_of": None}
    as_of = pairs[sufficient[-1]][0].day
    return {**_summarize_period(pairs[min(start, sufficient[-1]) : end]), "as_of": str(as_of)}


def _summarize_period(pairs: Sequence[_Pair]) -> Period:
    """Return the metrics and drift of `pairs`, which are all of one version."""
    days, model, drift = [item for item, _ in pairs], pairs[0][0].model, Drift()
    for item in days:
        drift.add(item.drift)
    labelled_results = [item for _, item in pairs if item is not None]
    scores: Any = {"rows": 0, "metrics": {}, "intervals": {}}
    if labelled_results:
        scores = segments.score_segment(model, PredictionResult.concatenate_folds(labelled_results))
    return {
        "name": " to ".join(dict.fromkeys(str(item.day) for item in (days[0], days[-1]))),
        "version": days[0].version,
        "predictions": sum(item.rows.num_rows for item in days),
        "rows": scores["rows"],
        "metrics": scores["metrics"],
        "intervals": scores["intervals"],
        "mean": float(np.concatenate(list(_iter_predicted_values(days))).mean()),
        "drift": drift.find_shifted_columns(model.columns),
    }


def _iter_predicted_values(days: Sequence[LoggedDay]) -> Iterator[np.ndarray]:
    """Yield the predicted values, or the positive (else the top) class's probabilities."""
    for entry in days:
        prediction_index, class_count = (
            entry.rows.column_names.index("prediction"),
            len(entry.model.classes),
        )
        probabilities = [
            entry.rows.column(prediction_index + 1 + class_index).to_numpy()
            for class_index in range(class_count)
        ]
        if class_count > 2 and "positive" not in entry.model.facts:
            yield np.max(probabilities, axis=0)
        else:
            yield (
                probabilities[get_explained_class_index(entry.model)]
                if class_count
                else entry.rows[prediction_index].to_numpy()
            )
