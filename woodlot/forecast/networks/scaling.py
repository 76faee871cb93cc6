"""The scales and categories that are fitted on the training rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from woodlot import notices
from woodlot.data.formatting import format_list, quote_value
from woodlot.errors import InputError
from woodlot.forecast.networks.windows import Windows
from woodlot.forecast.series.panel import Panel

_MAX_CATEGORIES = 50
_MIN_ROWS = 4


@dataclass(frozen=True)
class Scaler:
    series: dict[str, list[list[float]]]
    """By series, and then by target: the mean, the deviation and the mean size of a step."""
    known: dict[str, dict[str, Any]]
    observed: dict[str, dict[str, Any]]
    """Each covariate that the network reads: its `mean` and `deviation`, or its `categories`."""
    cycle: int = 0
    """If set, the phase in a cycle of that many steps is added as a known covariate."""

    @classmethod
    def fit(
        cls,
        panel: Panel,
        training_mask: np.ndarray,
        known: list[str],
        observed: list[str],
        cycle: int,
    ) -> "Scaler":
        """Return a Scaler fitted only on the rows of `panel` in `training_mask`."""
        scales = [
            {name: _fit_covariate_scale(panel, training_mask, name) for name in names}
            for names in (known, observed)
        ]
        return cls(compute_series_scales(panel, training_mask), scales[0], scales[1], cycle)

    def get_statistics(self, panel: Panel) -> np.ndarray:
        """Return the (series, target, 3) statistics for `panel`, with NaN for unseen series."""
        unseen = [[np.nan] * 3] * len(panel.spec.targets)
        return np.array([self.series.get(name, unseen) for name in panel.names])

    def build_windows(self, panel: Panel) -> Windows:
        """Return the Windows of `panel`, with encoded covariates."""
        known, statistics = _encode_covariates(panel, self.known), self.get_statistics(panel)
        if self.cycle:
            angle = 2 * np.pi * (panel.positions % self.cycle) / self.cycle
            known = np.column_stack([known, np.sin(angle), np.cos(angle)]).astype(np.float32)
        observed = _encode_covariates(panel, self.observed)
        return Windows(
            panel.values,
            known,
            observed,
            panel.series_indices,
            statistics[..., 0],
            statistics[..., 1],
        )


def compute_series_scales(panel: Panel, training_mask: np.ndarray) -> dict[str, list[list[float]]]:
    """Return each series' mean, deviation and mean step size per target in `training_mask`."""
    series_indices = panel.series_indices[training_mask]
    real = pd.DataFrame(np.where(panel.real, panel.values, np.nan)[training_mask]).groupby(
        series_indices
    )
    mean, deviation = real.mean(), real.std(ddof=0)
    deviation = deviation.where(deviation > 1e-12 * mean.abs(), 1.0)
    step_sizes = real.diff().abs().groupby(series_indices).mean().fillna(0)
    statistics = np.stack([mean, deviation, step_sizes], axis=-1)
    has_enough_rows = real.count().min(axis=1).to_numpy() >= _MIN_ROWS
    return {
        panel.names[index]: values.tolist()
        for index, values in zip(
            mean.index[has_enough_rows], statistics[has_enough_rows], strict=True
        )
    }


def _fit_covariate_scale(panel: Panel, training_mask: np.ndarray, name: str) -> dict[str, Any]:
    values = panel.get_covariate(name)[training_mask]
    has_blank_category = name in panel.categories and np.isnan(values).any()
    values = values[~np.isnan(values)]
    distinct = np.unique(values)
    if len(distinct) + has_blank_category < 2:
        message = f"The covariate {quote_value(name)} never changes in the training rows"
        notices.warn("constant_column", f"{message}, so it has no effect on the model.")
    if name not in panel.categories:
        varies = len(distinct) > 1
        return {"mean": values.mean() if varies else 0, "deviation": values.std() if varies else 0}
    if len(distinct) > _MAX_CATEGORIES:
        raise InputError(
            f"{panel.where}: "
            f"the covariate {quote_value(name)} has {len(distinct):,} different texts, "
            f"and the limit is {_MAX_CATEGORIES}.\nGroup them, or leave the column out."
        )
    return {"categories": [panel.categories[name][int(code)] for code in distinct]}


def _encode_covariates(panel: Panel, scales: dict[str, dict[str, Any]]) -> np.ndarray:
    columns: list[np.ndarray] = [np.empty((len(panel.values), 0))]
    for name, scale in scales.items():
        values = panel.get_covariate(name)
        if "categories" in scale:
            codes = {text: code for code, text in enumerate(panel.categories.get(name, ()))}
            columns += [values == codes.get(text, np.nan) for text in scale["categories"]]
            if unseen := sorted(codes.keys() - set(scale["categories"])):
                message = f"Training never had {format_list(unseen)} in {quote_value(name)}"
                notices.warn("unseen_category", f"{message}; it counts as none of the others.")
        elif scale["deviation"]:
            columns.append(np.nan_to_num((values - scale["mean"]) / scale["deviation"]))
        else:
            columns.append(np.zeros(len(values)))
    return np.column_stack(columns).astype(np.float32)
