"""Chronos as a forecasting method. A model stores the checkpoint's revision, not its weights."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from woodlot import notices
from woodlot.data.formatting import format_list
from woodlot.forecast import installed
from woodlot.forecast.horizon import Horizon
from woodlot.forecast.method import ExecutionContext, Method
from woodlot.forecast.pretrained.checkpoint import Checkpoint
from woodlot.forecast.series.holidays import HolidayColumns
from woodlot.forecast.series.panel import Panel
from woodlot.forecast.task import Task, Trial

_CONTEXT_STEPS, _CONTEXT_SEASONS, _MAX_CONTEXT_STEPS = 512, 30, 2048
_BATCH_WINDOWS, _BATCHES_PER_MAP = 16, 256


@dataclass(frozen=True)
class Chronos:
    checkpoint: Checkpoint
    reads_covariates: bool
    future: Sequence[str]
    use_median: bool

    name = "chronos"
    required_steps = 3

    @property
    def summary(self) -> str:
        return f"Chronos ({self.checkpoint.source})"

    @property
    def settings(self) -> dict[str, Any]:
        source_key = "chronos_directory" if self.checkpoint.is_local else "chronos_model"
        return {source_key: self.checkpoint.source, "chronos_revision": self.checkpoint.revision}

    def predict_points(
        self, panel: Panel, origins: np.ndarray, horizon: Horizon, tools: ExecutionContext
    ) -> np.ndarray:
        """Return the (origin, step, target) point forecasts from `origins` in `panel`."""
        installed.require(self.name)
        from woodlot.forecast.pretrained import inference

        device = inference.find_device(tools.gpu) if tools.gpu else "cpu"
        predict = partial(
            inference.predict_batch, self.checkpoint, device, horizon.reach, self.use_median
        )
        context = min(max(_CONTEXT_STEPS, _CONTEXT_SEASONS * horizon.season), _MAX_CONTEXT_STEPS)
        starts = np.maximum(origins - context, panel.starts[panel.series_indices[origins - 1]])
        # Windows of similar length share a batch, which is padded to its longest.
        order = (origins - starts).argsort(kind="stable")
        targets = np.ascontiguousarray(panel.values.T, np.float32)
        known, observed = self._list_covariates(panel)

        def build_batch(indices: np.ndarray) -> list[dict[str, Any]]:
            return [
                {
                    "target": values[start:origin],
                    "past_covariates": _slice_columns(known | observed, start, origin),
                    "future_covariates": _slice_columns(known, origin, origin + horizon.reach),
                }
                for start, origin in zip(starts[indices], origins[indices], strict=True)
                for values in targets
            ]

        index_batches = np.split(order, range(_BATCH_WINDOWS, len(order), _BATCH_WINDOWS))
        results: list[np.ndarray] = []
        for offset in range(0, len(index_batches), _BATCHES_PER_MAP):
            batches = map(build_batch, index_batches[offset : offset + _BATCHES_PER_MAP])
            results += map(predict, batches) if tools.gpu else tools.executor.map(predict, batches)
        forecasts = np.concatenate(results).reshape(len(origins), len(targets), horizon.reach)
        return forecasts[order.argsort(), :, horizon.skip :].transpose(0, 2, 1)

    def _list_covariates(self, panel: Panel) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Return the known and the observed covariates, with categories as text."""
        if not self.reads_covariates:
            return {}, {}
        columns = {}
        for name in panel.spec.covariates:
            values = panel.get_covariate(name)
            if name in panel.categories:
                texts = np.array([*panel.categories[name], ""])
                columns[name] = texts[np.nan_to_num(values, nan=-1).astype(np.intp)]
            else:
                columns[name] = values.astype(np.float32)
        known = {name: columns.pop(name) for name in panel.spec.known}
        if panel.spec.holidays:
            holidays = HolidayColumns.from_panel(panel)
            known["(holidays)"] = holidays.counts.astype(np.float32)
            for distance in (-1, 1):
                known[f"(holiday {distance:+})"] = np.float32(1) * (holidays.distances == distance)
        return known, columns

    def to_json(self) -> dict[str, Any]:
        """Return the stored form, which names the checkpoint."""
        return asdict(self) | {"future": list(self.future)}

    def save(self, directory: str) -> None:
        """Write nothing: the weights stay where the checkpoint is."""

    @classmethod
    def load(cls, stored: dict[str, Any], directory: str) -> Self:
        """Return the method from its `stored` form. The weights are read when it forecasts."""
        checkpoint = Checkpoint(**stored["checkpoint"])
        return cls(checkpoint, stored["reads_covariates"], stored["future"], stored["use_median"])


def _slice_columns(columns: dict[str, np.ndarray], low: int, high: int) -> dict[str, np.ndarray]:
    return {name: values[low:high] for name, values in columns.items()}


class ChronosCandidate:
    """The constructor fetches the weights, and raises InputError if it cannot."""

    name = Chronos.name
    required_steps = Chronos.required_steps

    def __init__(self, task: Task) -> None:
        spec, checkpoint = task.series.spec, Checkpoint.from_settings(task.settings)
        reads_covariates = checkpoint.supports_covariates()
        inputs = [*spec.covariates, *["holidays"] * bool(spec.holidays)]
        if inputs and not reads_covariates:
            notices.warn(
                "ignored_covariates",
                f"{checkpoint.source} ignores {format_list(inputs)}. Chronos-2 uses them.",
            )
        self.task, self.future = task, spec.known if reads_covariates else []
        self.method = Chronos(
            checkpoint, reads_covariates, self.future, task.settings.loss == "mae"
        )

    def run(self, tools: ExecutionContext) -> list[Trial]:
        """Return the one trial, with its validation forecasts."""
        return [self.task.run_trial(self.name, self.method, tools, {})]

    def refit_trial(self, trial: Trial, tools: ExecutionContext) -> Method:
        """Return the method of `trial` unchanged."""
        return trial.method
