"""A network's settings, and the scaled windows that it reads. Shared with the child process."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Hyperparameters:
    """Every setting of one network, with all defaults resolved."""

    model: str
    in_chunk_len: int
    out_chunk_len: int
    skip_chunk_len: int
    sampling_stride: int
    anchor: str
    loss: str
    eval_metrics: list[str]
    batch_size: int
    max_epochs: int
    patience: int
    use_bn: bool
    learning_rate: float
    seed: int
    options: dict[str, Any]

    @property
    def reach(self) -> int:
        """Steps from the end of the input to the end of the forecast."""
        return self.skip_chunk_len + self.out_chunk_len

    def get_future_rows(self, origins: np.ndarray) -> np.ndarray:
        """Return the (origin, step) row indices that are forecast from `origins`."""
        return origins[:, None] + np.arange(self.skip_chunk_len, self.reach)


@dataclass(frozen=True)
class Windows:
    """A window is identified by its origin: the row after its input."""

    values: np.ndarray
    known: np.ndarray
    observed: np.ndarray
    owner: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray
    """(series, target), from training rows. NaN for a series that had too few."""

    def build_inputs(
        self, origins: np.ndarray, params: Hyperparameters
    ) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
        """Return the PaddleTS batch for `origins`, and the level and unit of its targets."""
        rows = origins[:, None] + np.arange(-params.in_chunk_len, 0)
        past, series_indices = self.values[rows], self.owner[origins - 1]
        level, unit = self.mean[series_indices, None], self.deviation[series_indices, None]
        if params.anchor == "window" or np.isnan(unit).any():
            # The floor stops a flat window from inflating the scaled values after it.
            window_deviation = np.fmax(past.std(axis=1, keepdims=True), 0.2 * unit)
            use_window_scale = np.isnan(unit) | (params.anchor == "window")
            level = np.where(use_window_scale, past.mean(axis=1, keepdims=True), level)
            unit = np.where(
                use_window_scale, np.where(window_deviation > 0, window_deviation, 1), unit
            )
        if params.anchor == "last":
            level = past[:, -1:]
        batch = {"past_target": ((past - level) / unit).astype(np.float32)}
        if self.known.shape[1]:
            batch["known_cov_numeric"] = self.known[
                np.hstack([rows, params.get_future_rows(origins)])
            ]
        if self.observed.shape[1]:
            batch["observed_cov_numeric"] = self.observed[rows]
        elif params.model == "tft":  # Paddle 3 rejects the shape of TFT's own placeholder.
            batch["observed_cov_numeric"] = np.zeros((*rows.shape, 1), np.float32)
        return batch, level, unit

    def build_examples(self, origins: np.ndarray, params: Hyperparameters) -> dict[str, np.ndarray]:
        """Return the training batch for `origins`: the inputs and the scaled future targets."""
        batch, level, unit = self.build_inputs(origins, params)
        future = self.values[params.get_future_rows(origins)]
        return batch | {"future_target": ((future - level) / unit).astype(np.float32)}
