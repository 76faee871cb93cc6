"""The forecast steps, and the history lengths derived from them."""

from dataclasses import dataclass

import numpy as np

from woodlot.forecast.series.frequency import DAY, Frequency


@dataclass(frozen=True)
class Horizon:
    """A window is identified by its origin: the row after its last known row."""

    steps: int
    skip: int
    season: int

    @property
    def reach(self) -> int:
        """Steps from the origin to the end of the forecast."""
        return self.skip + self.steps

    @property
    def ahead(self) -> np.ndarray:
        return np.arange(self.skip, self.reach)

    def get_future_rows(self, origins: np.ndarray) -> np.ndarray:
        """Return the (origin, step) row indices that are forecast from `origins`."""
        return origins[:, None] + self.ahead

    def get_recent_length(self, frequency: Frequency) -> int:
        """Return the steps that estimate a level at `frequency`.

        That is a week of hours, four weeks of days, or two years of months.
        """
        seasons = 7 if frequency.is_shorter_than(DAY) else 4 if self.season < 12 else 2
        return max(seasons * self.season, 8)

    def get_min_history(self, frequency: Frequency) -> int:
        """Return the steps under which a series counts as new: about two seasons."""
        return min(max(2 * self.season, 8), self.get_recent_length(frequency))
