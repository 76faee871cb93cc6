"""Rolling-origin evaluation on the test period, against the seasonal-naive forecast."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa

from woodlot import notices
from woodlot.data.formatting import quote_value
from woodlot.forecast.blend import Blend
from woodlot.forecast.evaluation import scores
from woodlot.forecast.evaluation.baseline import get_actual_values
from woodlot.forecast.evaluation.periods import Periods
from woodlot.forecast.method import ExecutionContext
from woodlot.forecast.prediction import build_forecast_table
from woodlot.forecast.series.panel import Panel
from woodlot.forecast.series.spec import SeriesSpec
from woodlot.forecast.series.totals import compute_depths, mark_totals
from woodlot.forecast.task import Task
from woodlot.units import format_metric

_MIN_DISJOINT_WINDOWS = 20
_MAX_REPORTED_SERIES = 50
_MAX_BLOCKS = 10
_MAX_BIAS = 0.1


@dataclass(frozen=True)
class Backtest:
    windows: int
    metrics: dict[str, float]
    intervals: dict[str, list[float]]
    baseline: dict[str, float]
    parts: list[dict[str, Any]]
    """The scores of each series and target, worst relative to the baseline first."""
    rows: list[Any]
    """What was kept of each part's table of values."""
    levels: list[dict[str, Any]]
    """In a hierarchy, the scores of each level, from the top. `metrics` leaves out the totals."""


@dataclass(frozen=True)
class _Plan:
    blend: Blend
    validation_from: int
    test_from: int
    stride: int
    block_length: int
    """Steps per time block of the test period, for the jackknife."""
    block_count: int
    keep: Callable[[pa.Table], Any]


@dataclass(frozen=True)
class _PartResult:
    names: list[str]
    windows: int
    model_errors: np.ndarray
    naive: np.ndarray
    """(sum, series × target, stretch)."""
    units: np.ndarray
    rows: Any


def backtest(
    blend: Blend,
    task: Task,
    tools: ExecutionContext,
    keep: Callable[[pa.Table], Any] = lambda rows: rows,
) -> Backtest | None:
    """Return the test scores of `blend`, or None if the test period has no complete window.

    `keep` maps each part's table of forecasts to its element of `Backtest.rows`.
    """
    periods, horizon, targets = task.periods, blend.horizon, task.series.spec.targets
    disjoint_origins = periods.find_origins(
        "test", blend.required_steps, horizon.reach, horizon.steps
    )
    span = task.series.last + 1 - periods.test_from
    block_count = int(np.clip(span // horizon.steps, 1, _MAX_BLOCKS))
    stride = horizon.steps if len(disjoint_origins) >= _MIN_DISJOINT_WINDOWS else 1
    boundaries = periods.validation_from, periods.test_from
    plan = _Plan(blend, *boundaries, stride, -(-span // block_count), block_count, keep)
    parts = [
        part
        for part in tools.map_parts(task.series, partial(_backtest_part, plan), "parts backtested")
        if part
    ]
    if not parts:
        notices.warn("no_backtest", "The test period holds no whole window, so nothing is scored.")
        return None
    block_sums, naive_sums, units = (
        np.concatenate([getattr(part, name) for part in parts], axis=1)
        for name in ("model_errors", "naive", "units")
    )
    names, spec, levels = [name for part in parts for name in part.names], task.series.spec, []
    if spec.hierarchy:
        levels = _score_levels(names, spec, block_sums.sum(axis=2), naive_sums.sum(axis=2), units)
        is_leaf = ~mark_totals(names, spec)
        names = list(compress(names, is_leaf))
        block_sums, naive_sums, units = (
            array[:, is_leaf.repeat(len(targets))] for array in (block_sums, naive_sums, units)
        )
    model_sums, naive_sums = block_sums.sum(axis=2), naive_sums.sum(axis=2)
    metrics = scores.compute_metrics(model_sums, units)
    for index, target in enumerate(targets):
        target_slice = slice(index, None, len(targets))
        model, baseline = (
            scores.compute_metrics(sums[:, target_slice], units[:, target_slice])
            for sums in (model_sums, naive_sums)
        )
        confidence = scores.compute_confidence_intervals(
            block_sums[:, target_slice], units[:, target_slice]
        )
        _warn_of_errors(target, model, baseline, confidence.get("bias"), task.settings.loss)
    _warn_of_coverage(metrics, scores.compute_strict_coverage(model_sums), blend.intervals.cover)
    (counts, errors), naive_errors = model_sums[:2], naive_sums[1]
    relative_errors = np.where(counts > 0, errors / np.maximum(naive_errors, 1e-200), -1)
    worst = [
        {
            "series": names[index // len(targets)],
            "target": targets[index % len(targets)],
            **scores.compute_metrics(model_sums[:, [index]], units[:, [index]]),
            "naive": float(naive_errors[index] / counts[index]),
        }
        for index in (-relative_errors).argsort(kind="stable")[:_MAX_REPORTED_SERIES]
        if counts[index]
    ]
    windows, intervals = (
        sum(part.windows for part in parts),
        scores.compute_confidence_intervals(block_sums, units),
    )
    baseline = scores.compute_metrics(naive_sums, units)
    rows = [part.rows for part in parts]
    return Backtest(windows, metrics, intervals, baseline, worst, rows, levels)


def _score_levels(
    names: list[str],
    spec: SeriesSpec,
    model_sums: np.ndarray,
    naive_sums: np.ndarray,
    units: np.ndarray,
) -> list[dict[str, Any]]:
    """Return the metrics of each level of the hierarchy, and show them in a note."""
    depths, levels, lines = compute_depths(names, spec).repeat(len(spec.targets)), [], []
    for depth in np.unique(depths):
        metrics, baseline = (
            scores.compute_metrics(sums[:, depths == depth], units[:, depths == depth])
            for sums in (model_sums, naive_sums)
        )
        if metrics:
            level = " / ".join(spec.series[:depth]) or "total"
            levels.append({"level": level, **metrics, "naive": baseline["mae"]})
            lines.append(
                f"  {level}: mae {format_metric(metrics['mae'])}, seasonal naive "
                f"{format_metric(baseline['mae'])}, coverage {metrics['coverage']:.0%}."
            )
    notices.note("levels", "\n".join(["The backtest by level:", *lines]))
    return levels


def _backtest_part(plan: _Plan, panel: Panel, tools: ExecutionContext) -> _PartResult | None:
    blend, horizon = plan.blend, plan.blend.horizon
    periods = Periods(panel, plan.validation_from, plan.test_from)
    origins = periods.find_origins("test", blend.required_steps, horizon.reach, plan.stride)
    y_true = get_actual_values(panel, origins, horizon)
    if np.isnan(y_true).all():
        return None
    bands, naive = blend.forecast_bands(panel, origins, tools), blend.forecast_naive(panel, origins)
    rows, target_count = horizon.get_future_rows(origins), y_true.shape[2]
    blocks = (panel.positions[rows] - plan.test_from) // plan.block_length
    cells = (
        panel.series_indices[rows, None] * target_count + np.arange(target_count)
    ) * plan.block_count + blocks[..., None]
    shape = len(panel.names) * target_count, plan.block_count
    quantiles = dict(zip(blend.intervals.columns[2:], blend.intervals.quantiles, strict=True))
    model_sums = scores.compute_sums(
        bands["prediction"], y_true, cells, shape[0] * shape[1], bands, quantiles
    )
    naive_sums = scores.compute_sums(naive, y_true, cells, shape[0] * shape[1])
    is_before_test = panel.positions < plan.test_from
    units = scores.compute_error_scales(
        panel, periods.get_row_mask("train"), is_before_test, horizon.season
    )
    columns = {"steps_ahead": horizon.ahead[:, None] + 1, "actual": y_true, "naive": naive}
    retained = plan.keep(build_forecast_table(panel, rows, columns | bands))
    sums = model_sums.reshape(-1, *shape), naive_sums.reshape(-1, *shape)
    return _PartResult(panel.names, len(origins), *sums, units, retained)


def _warn_of_errors(
    target: str,
    metrics: dict[str, float],
    naive_metrics: dict[str, float],
    bias: list[float] | None,
    loss: str,
) -> None:
    # By MAE alone, forecasting no sale at all would beat any forecast of a slow seller's mean.
    if (
        metrics
        and metrics["mae"] > naive_metrics["mae"]
        and (loss == "mae" or metrics["rmse"] > naive_metrics["rmse"])
    ):
        notices.warn(
            "loses_to_naive",
            f"On {quote_value(target)} the model loses to the seasonal-naive forecast, "
            "with an MAE of "
            f"{format_metric(metrics['mae'])} against {format_metric(naive_metrics['mae'])}. Try "
            "the default settings, another model, or more history.",
        )
    could_be_chance = bias is not None and bias[0] <= 0 <= bias[1]
    if abs(metrics.get("bias", 0)) > _MAX_BIAS and not could_be_chance:
        cause = (
            "loss: mae aims at the median, which for slow sellers is below the mean."
            if loss == "mae"
            else "The series may have changed since the training rows."
        )
        notices.warn(
            "bias",
            f"The backtest's total of {quote_value(target)} is {abs(metrics['bias']):.0%} too "
            f"{'high' if metrics['bias'] > 0 else 'low'}. {cause}",
        )


def _warn_of_coverage(
    metrics: dict[str, float], strict_coverage: float, nominal_coverage: float
) -> None:
    if metrics["coverage"] < nominal_coverage - 0.15 or strict_coverage > nominal_coverage + 0.15:
        notices.warn(
            "coverage",
            f"The {nominal_coverage:.0%} intervals held {metrics['coverage']:.0%} of the test "
            "values: errors there differ from those of the validation period.",
        )
