"""Backtest metrics, computed from sums that are additive over parts of the series."""

import numpy as np
import pandas as pd
from scipy import special

from woodlot.forecast.series.panel import Panel
from woodlot.forecast.series.rolling import compute_differences

_SUMS = ("count", "absolute", "squared", "error", "size", "covered", "inside", "pinball")


def compute_sums(
    points: np.ndarray,
    y_true: np.ndarray,
    cells: np.ndarray,
    cell_count: int,
    bands: dict[str, np.ndarray] | None = None,
    quantiles: dict[str, float] | None = None,
) -> np.ndarray:
    """Return the (sum, cell) totals of `_SUMS` for `points` against `y_true`, by `cells`."""
    errors = points - y_true
    terms = [np.ones_like(errors), np.abs(errors), errors**2, errors, np.abs(y_true)]
    if bands:
        lower, upper = bands["lower"], bands["upper"]
        terms += [(lower <= y_true) & (y_true <= upper), (lower < y_true) & (y_true < upper)]
        residuals = [(level, y_true - bands[name]) for name, level in (quantiles or {}).items()]
        if residuals:
            terms.append(
                np.mean(
                    [
                        np.maximum(level * residual, (level - 1) * residual)
                        for level, residual in residuals
                    ],
                    axis=0,
                )
            )
    is_valid = ~np.isnan(errors)
    cell_indices = np.broadcast_to(cells, errors.shape)[is_valid]
    return np.array([np.bincount(cell_indices, term[is_valid], cell_count) for term in terms])


def compute_error_scales(
    panel: Panel, training: np.ndarray, earlier: np.ndarray, season: int
) -> np.ndarray:
    """Return the (2, series × target) denominators of MASE and RMSSE, with NaN for 0.

    These are the seasonal-naive MAE on the `training` rows, and the mean squared first difference
    on the `earlier` rows.
    """
    scales = []
    for values in np.where(panel.real, panel.values, np.nan).T:
        seasonal = np.abs(values - np.roll(values, season))
        seasonal[~training | (panel.ages < season)] = np.nan
        squares = np.where(earlier, compute_differences(panel, values) ** 2, np.nan)
        means = pd.DataFrame({0: seasonal, 1: squares}).groupby(panel.series_indices).mean()
        scales.append(means.to_numpy().T)
    units = np.stack(scales, axis=-1).reshape(2, -1)
    return np.where(units > 0, units, np.nan)


def compute_metrics(sums: np.ndarray, units: np.ndarray) -> dict[str, float]:
    """Return the metrics from (sum, series × target) `sums` and the error scales `units`."""
    series_sums = dict(zip(_SUMS, sums, strict=False))
    total = {name: values.sum() for name, values in series_sums.items()}
    if not (count := total["count"]):
        return {}
    metrics = {"mae": total["absolute"] / count, "rmse": np.sqrt(total["squared"] / count)}
    by_season, by_step = ~np.isnan(units) & (series_sums["count"] > 0)
    if by_season.any():
        metrics["mase"] = (series_sums["absolute"] / units[0])[by_season].sum() / series_sums[
            "count"
        ][by_season].sum()
    if by_step.any():
        squares = series_sums["squared"][by_step] / series_sums["count"][by_step]
        metrics["rmsse"] = np.sqrt(squares / units[1, by_step]).mean()
    if total["size"]:
        metrics["bias"] = total["error"] / total["size"]
    if "covered" in total:
        metrics["coverage"] = total["covered"] / count
    if "pinball" in total:
        metrics["pinball_loss"] = total["pinball"] / count
    return {name: float(value) for name, value in metrics.items()}


def compute_strict_coverage(sums: np.ndarray) -> float:
    """Return the coverage in `sums` without values on a bound, such as intermittent zeros."""
    return float(sums[_SUMS.index("inside")].sum() / sums[0].sum())


def compute_confidence_intervals(sums: np.ndarray, units: np.ndarray) -> dict[str, list[float]]:
    """Return 95% intervals from (sum, series × target, block) `sums`, by a block jackknife."""
    sums = sums[..., sums[0].any(axis=0)]
    if (block_count := sums.shape[2]) < 3:
        return {}
    total = sums.sum(axis=2)
    replicates = pd.DataFrame(
        [compute_metrics(total - sums[..., index], units) for index in range(block_count)]
    )
    half_width = special.stdtrit(block_count - 1, 0.975) * np.sqrt(
        (block_count - 1) * replicates.var(ddof=0)
    )
    return {
        name: [
            float(max(value - half_width[name], -np.inf if name == "bias" else 0)),
            float(min(value + half_width[name], 1 if name == "coverage" else np.inf)),
        ]
        for name, value in compute_metrics(total, units).items()
        if name in half_width
    }
