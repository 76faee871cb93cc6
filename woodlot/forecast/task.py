"""The forecasting problem, as shared by the training of every method."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd

from woodlot.forecast.evaluation.baseline import get_actual_values
from woodlot.forecast.evaluation.periods import Periods
from woodlot.forecast.horizon import Horizon
from woodlot.forecast.method import ExecutionContext, Method
from woodlot.forecast.series.collection import Collection
from woodlot.forecast.survey import SeriesStatistics
from woodlot.schemas.stages.forecast import Forecaster


@dataclass(frozen=True)
class Trial:
    """A trained method, and its forecasts of the shared validation windows that it can read."""

    label: str
    method: Method
    points: np.ndarray
    facts: dict[str, Any]


@dataclass
class Task:
    series: Collection
    settings: Forecaster
    horizon: Horizon
    statistics: SeriesStatistics
    periods: Periods
    """The periods of a sample of the series, on which methods are compared."""
    validation_origins: np.ndarray = field(init=False)
    """Set once the history that every method requires is known."""

    def run_trial(
        self,
        label: str,
        method: Method,
        tools: ExecutionContext,
        metadata: dict[str, Any],
        required_steps: int = 0,
    ) -> Trial:
        """Return the Trial of `method`, with its forecasts of the validation windows.

        They are NaN where the history is shorter than `required_steps`, or than `method` needs.
        """
        panel, origins = self.periods.panel, self.validation_origins
        points = np.full(self.actual_values.shape, np.nan)
        mask = panel.mark_complete_windows(origins, max(required_steps, method.required_steps))
        points[mask] = method.predict_points(panel, origins[mask], self.horizon, tools)
        return Trial(label, method, points, metadata)

    @cached_property
    def actual_values(self) -> np.ndarray:
        return get_actual_values(self.periods.panel, self.validation_origins, self.horizon)

    @cached_property
    def deviation(self) -> np.ndarray:
        """(window, 1, target): each window's series' standard deviation before the test period."""
        panel = self.periods.panel
        is_known = panel.real & (panel.positions < self.periods.test_from)[:, None]
        values = pd.DataFrame(np.where(is_known, panel.values, np.nan)).groupby(
            panel.series_indices
        )
        deviations = values.std(ddof=0).to_numpy()
        deviations = np.where(deviations > 1e-12 * np.abs(values.mean().to_numpy()), deviations, 1)
        return deviations[panel.series_indices[self.validation_origins], None]

    def count_disjoint_windows(self, origins: np.ndarray) -> float:
        """Return the number of horizons of time that the windows at `origins` cover."""
        positions = self.periods.panel.positions[self.horizon.get_future_rows(origins)]
        return len(np.unique(positions)) / self.horizon.steps

    def compute_scaled_errors(self, points: np.ndarray) -> np.ndarray:
        """Return the errors of `points` over `deviation`, so that no large series dominates."""
        return (points - self.actual_values) / self.deviation

    def compute_loss(self, errors: np.ndarray) -> float:
        """Return the RMS of `errors`, or their mean absolute value with `loss: mae`."""
        power = 1 if self.settings.loss == "mae" else 2
        valid_errors = errors[~np.isnan(errors)]
        return (
            float((np.abs(valid_errors) ** power).mean() ** (1 / power))
            if len(valid_errors)
            else 0.0
        )


class Candidate(Protocol):
    """The training of one method."""

    @property
    def name(self) -> str: ...

    @property
    def required_steps(self) -> int:
        """The largest `Method.required_steps` among its trials."""

    @property
    def future(self) -> Sequence[str]: ...

    def run(self, tools: ExecutionContext) -> list[Trial]:
        """Return the trials, trained on the training rows only."""

    def refit_trial(self, trial: Trial, tools: ExecutionContext) -> Method:
        """Return the method of `trial`, retrained on all rows."""
