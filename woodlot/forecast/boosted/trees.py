"""Boosted trees that forecast every step of the horizon directly, for any series."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from woodlot.boost.model import BoostModel
from woodlot.forecast.boosted import linear
from woodlot.forecast.boosted.features import Features, Layout
from woodlot.forecast.horizon import Horizon
from woodlot.forecast.method import ExecutionContext
from woodlot.forecast.series.panel import Panel
from woodlot.store import files
from woodlot.units import format_count

_BATCH_ROWS = 100_000


@dataclass(frozen=True)
class Trees:
    layouts: list[Layout]
    starts: list[linear.Coefficients]
    models: list[BoostModel]
    """`layouts`, `starts` and `models` each have one element per target."""
    future: Sequence[str]

    name = "boost"
    required_steps = 0

    @property
    def summary(self) -> str:
        rounds = sum(model.rounds for model in self.models)
        return f"boosted trees, {format_count(rounds, 'round')}"

    @property
    def settings(self) -> dict[str, Any]:
        model_settings = self.models[0].facts["settings"]
        return {
            name: model_settings[name]
            for name in ("learning_rate", "max_leaves", "min_samples_leaf")
        }

    def predict_points(
        self, panel: Panel, origins: np.ndarray, horizon: Horizon, tools: ExecutionContext
    ) -> np.ndarray:
        """Return the (origin, step, target) point forecasts from `origins` in `panel`."""
        forecasts = np.empty((len(origins), horizon.steps, len(self.layouts)))
        batch_size = -(-_BATCH_ROWS // horizon.steps)
        for layout, coefficients, model in zip(self.layouts, self.starts, self.models, strict=True):
            features = Features(panel, horizon, layout)
            for offset in range(0, len(origins), batch_size):
                batch_origins = origins[offset : offset + batch_size, None]
                shape = len(batch_origins), horizon.steps
                batch = features.compute_batch(
                    panel.starts[panel.series_indices[batch_origins - 1]],
                    batch_origins,
                    horizon.ahead,
                )
                matrix = batch.to_matrix(shape)
                change = (
                    model.get_evaluator()
                    .evaluate_matrix(matrix.T, 1, model.predict_from_votes)
                    .reshape(shape)
                )
                change += batch.is_dense * linear.predict_linear(coefficients, matrix).reshape(
                    shape
                )
                forecasts[offset : offset + batch_size, :, layout.target] = np.where(
                    batch.is_constant,
                    features.values[batch_origins - 1],
                    batch.level + batch.unit * change,
                )
        return forecasts

    def to_json(self) -> dict[str, Any]:
        """Return the stored form, with each target's model digest."""
        return {
            "layouts": [asdict(layout) for layout in self.layouts],
            "starts": self.starts,
            "future": list(self.future),
            "trees": [model.digest for model in self.models],
        }

    def save(self, directory: str) -> None:
        """Write each target's model under `directory`."""
        for target, model in enumerate(self.models):
            model.save(files.join(directory, str(target)))

    @classmethod
    def load(cls, stored: dict[str, Any], directory: str) -> Self:
        """Return the trees from their `stored` form and their models under `directory`."""
        layouts = [Layout(**layout) for layout in stored["layouts"]]
        models = [BoostModel.load(files.join(directory, str(layout.target))) for layout in layouts]
        return cls(layouts, stored["starts"], models, stored["future"])
