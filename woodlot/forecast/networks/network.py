"""A trained PaddleTS network."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from woodlot.forecast.horizon import Horizon
from woodlot.forecast.method import ExecutionContext
from woodlot.forecast.networks.scaling import Scaler
from woodlot.forecast.networks.windows import Hyperparameters
from woodlot.forecast.paddle.catalog import ARCHITECTURES
from woodlot.forecast.paddle.runtime import Weights
from woodlot.forecast.series.panel import Panel, compute_arrays_digest, read_arrays, write_arrays
from woodlot.store import files

WEIGHTS_FILE = "weights.npz"


@dataclass(frozen=True)
class Network:
    params: Hyperparameters
    scaler: Scaler
    weights: Weights

    @property
    def name(self) -> str:
        return self.params.model

    @property
    def summary(self) -> str:
        return f"{ARCHITECTURES[self.name].title} on {self.required_steps} steps"

    @property
    def settings(self) -> dict[str, Any]:
        return asdict(self.params) | {"options": self.params.options or None}

    @property
    def required_steps(self) -> int:
        return self.params.in_chunk_len

    @property
    def future(self) -> Sequence[str]:
        return list(self.scaler.known) if ARCHITECTURES[self.name].known == "future" else []

    def predict_points(
        self, panel: Panel, origins: np.ndarray, horizon: Horizon, tools: ExecutionContext
    ) -> np.ndarray:
        """Return the (origin, step, target) point forecasts from `origins` in `panel`."""
        forecasts = tools.paddle.predict(
            self.params, self.scaler.build_windows(panel), self.weights, origins
        )
        # A constant series has no scale, so a network could only add noise to it.
        has_variation = (
            self.scaler.get_statistics(panel)[panel.series_indices[origins - 1], None, :, 2] > 0
        )
        is_constant = ~has_variation & (
            np.ptp(panel.get_past_values(origins, self.required_steps), axis=1, keepdims=True) == 0
        )
        return np.where(is_constant, panel.values[origins - 1, None], forecasts)

    def to_json(self) -> dict[str, Any]:
        """Return the stored form, with the digest of the weights."""
        stored = {"recipe": asdict(self.params), "scaler": asdict(self.scaler)}
        return stored | {"weights": compute_arrays_digest(self.weights)}

    def save(self, directory: str) -> None:
        """Write the weights to `directory`."""
        write_arrays(files.join(directory, WEIGHTS_FILE), self.weights)

    @classmethod
    def load(cls, stored: dict[str, Any], directory: str) -> Self:
        """Return the network from its `stored` form and its weights in `directory`."""
        weights = read_arrays(files.join(directory, WEIGHTS_FILE))
        return cls(Hyperparameters(**stored["recipe"]), Scaler(**stored["scaler"]), weights)
