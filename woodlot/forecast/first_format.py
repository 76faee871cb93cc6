"""Reads format 1 models: one network, whose intervals have their own error scale."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from woodlot.forecast.blend import Blend, Bounds
from woodlot.forecast.evaluation.demand import GRADE_COUNT
from woodlot.forecast.evaluation.intervals import Intervals
from woodlot.forecast.horizon import Horizon
from woodlot.forecast.networks.network import Network
from woodlot.forecast.networks.scaling import Scaler
from woodlot.forecast.series.panel import Panel
from woodlot.forecast.series.spec import SeriesSpec


@dataclass(frozen=True)
class _FirstIntervals(Intervals):
    scaler: Scaler

    def compute_error_scale(self, panel: Panel, origins: np.ndarray, *_: np.ndarray) -> np.ndarray:
        """Return the mean size of recent steps, shrunk towards the training mean."""
        step_sizes = np.abs(np.diff(panel.get_past_values(origins, self.length), axis=1))
        recent = np.nansum(step_sizes, axis=1) / np.maximum((~np.isnan(step_sizes)).sum(axis=1), 1)
        training_mean = self.scaler.get_statistics(panel)[panel.series_indices[origins - 1], :, 2]
        return np.where(np.isnan(training_mean), recent, 0.75 * recent + 0.25 * training_mean)[
            :, None
        ]


def with_categories(spec: SeriesSpec, stored: dict[str, Any]) -> SeriesSpec:
    """Return `spec` with the categories and series names of the `stored` scaler."""
    scaler = stored["scaler"]
    categories = {
        name: scale.get("categories", ())
        for name, scale in (scaler["known"] | scaler["observed"]).items()
    }
    return spec.with_categories(categories | dict.fromkeys(spec.series, scaler["series"]))


def load_blend(stored: dict[str, Any], directory: str) -> Blend:
    """Return the Blend of the `stored` network, whose weights are in `directory`."""
    network, margins = Network.load(stored, directory), stored["margins"]
    params = network.params
    by_grade = np.array([[margins[method]] * GRADE_COUNT for method in ("model", "naive")])
    return Blend(
        Horizon(params.out_chunk_len, params.skip_chunk_len, stored["season"]),
        [network],
        [[1.0]] * 3,
        0,
        Bounds(stored["least"], stored["most"], None),
        _FirstIntervals(stored["cover"], [], params.in_chunk_len, by_grade, network.scaler),
    )
