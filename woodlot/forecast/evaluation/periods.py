"""Splits time into training, validation and test periods, and finds each one's windows."""

from dataclasses import dataclass

import numpy as np

from woodlot.errors import InputError
from woodlot.forecast.series.panel import Panel
from woodlot.schemas.stages.forecast import Forecaster

_MIN_INPUTS_PER_PERIOD = 10


@dataclass(frozen=True)
class Periods:
    """The boundaries are the same in every series, so no series leaks another's future."""

    panel: Panel
    validation_from: int
    test_from: int

    @classmethod
    def from_settings(
        cls, panel: Panel, settings: Forecaster, steps: np.ndarray, counts: np.ndarray
    ) -> "Periods":
        """Return the periods of `settings`. `counts` is the series count at each of `steps`."""
        steps = np.append(steps, steps[-1] + 1 if len(steps) else 0)
        cumulative_counts = np.append(0, counts.cumsum())

        def find_boundary(end: int, fraction: float) -> int:
            """Return the step `fraction` of the rows before `end`, at least one horizon back."""
            row = cumulative_counts[np.searchsorted(steps[:-1], end)] - round(
                cumulative_counts[-1] * fraction
            )
            boundary = steps[np.searchsorted(cumulative_counts, max(row, 0), "right") - 1]
            return (
                min(int(boundary), end - settings.steps - settings.skip_chunk_len)
                if fraction
                else end
            )

        until, end = settings.validation_until, int(steps[-1])
        test = panel.find_step_after(until) if until else find_boundary(end, settings.test)
        until = settings.train_until
        return cls(
            panel,
            panel.find_step_after(until) if until else find_boundary(test, settings.validation),
            test,
        )

    def get_row_mask(self, period: str) -> np.ndarray:
        """Return a mask of the history rows in `period`."""
        low, high = self._get_bounds(period)
        panel = self.panel
        is_history = panel.ages < panel.lengths[panel.series_indices]
        return is_history & (panel.positions >= low) & (panel.positions < high)

    def find_origins(
        self, period: str, input_length: int, lead_count: int, stride: int = 1
    ) -> np.ndarray:
        """Return the origins of windows forecast within `period`. Inputs may precede it."""
        return self._find_origins_between(
            *self._get_bounds(period), input_length, lead_count, stride
        )

    def require_windows(self, input_length: int, lead_count: int) -> np.ndarray:
        """Return the validation origins. Raise InputError if there are none."""
        if not len(origins := self.find_origins("validation", input_length, lead_count)):
            boundaries = [
                self.panel.format_step(boundary)
                for boundary in (self.validation_from, self.test_from)
            ]
            raise InputError(
                f"{self.panel.where}: validation needs {lead_count:,} unbroken steps from "
                f"{boundaries[0]} to "
                f"before {boundaries[1]}, with {max(input_length, 1):,} more before them.\n"
                "Add history, lower "
                "horizon, or move train_until or validation_until. If gaps break the series, raise "
                "max_gap, or set gaps: zero"
            )
        return origins

    def find_early_stopping_origins(
        self, input_length: int, lead_count: int, stride: int
    ) -> np.ndarray:
        """Return the origins for early stopping.

        As in PaddleTS, the inputs are also within the validation period, unless that is too short.
        """
        low, high = self._get_bounds("validation")
        if high - low >= _MIN_INPUTS_PER_PERIOD * input_length:
            inside = self._find_origins_between(
                low + input_length, high, input_length, lead_count, stride
            )
            if len(inside):
                return inside
        spaced = self._find_origins_between(low, high, input_length, lead_count, stride)
        return (
            spaced
            if len(spaced)
            else self._find_origins_between(low, high, input_length, lead_count, 1)
        )

    def _get_bounds(self, period: str) -> tuple[float, float]:
        return {
            "train": (-np.inf, self.validation_from),
            "validation": (self.validation_from, self.test_from),
            "test": (self.test_from, np.inf),
        }[period]

    def _find_origins_between(
        self, low: float, high: float, input_length: int, lead_count: int, stride: int
    ) -> np.ndarray:
        panel = self.panel
        offsets = (
            panel.positions
            - np.maximum(panel.first + max(input_length, 1), low)[panel.series_indices]
        )
        # The windows of a hierarchy start at the same steps, as they are reconciled together.
        phases = panel.positions - max(low, panel.first.min()) if panel.spec.hierarchy else offsets
        origins = np.flatnonzero((offsets >= 0) & (phases % stride == 0))
        origins = origins[panel.positions[origins] + lead_count <= high]
        return origins[panel.mark_complete_windows(origins, input_length, lead_count)]
