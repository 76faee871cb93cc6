"""Trains a network with a few choices of anchor and input length."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from woodlot import notices
from woodlot.errors import InputError
from woodlot.forecast.evaluation.periods import Periods
from woodlot.forecast.method import ExecutionContext, Method
from woodlot.forecast.networks import defaults
from woodlot.forecast.networks.network import Network
from woodlot.forecast.networks.scaling import Scaler, compute_series_scales
from woodlot.forecast.networks.windows import Hyperparameters
from woodlot.forecast.paddle import runtime
from woodlot.forecast.paddle.catalog import ARCHITECTURES
from woodlot.forecast.series.panel import Panel
from woodlot.forecast.task import Task, Trial


class NetworkCandidate:
    """The constructor runs every check that is possible before Paddle starts."""

    def __init__(self, task: Task) -> None:
        self.task, settings = task, task.settings
        self.name = defaults.choose_model(settings, task.series.spec)
        self.lengths = defaults.list_input_lengths(settings, task.periods, task.horizon)
        self.anchors, self.required_steps = defaults.list_anchors(settings), self.lengths[-1]
        self._build_params(task.periods, self.lengths[0], self.anchors[0])
        self.known, self.observed = defaults.select_covariates(settings, task.series.spec)
        self.future = self.known if ARCHITECTURES[self.name].known == "future" else []
        self.cycle = max(task.horizon.season, 2) if self.name == "tft" and not self.known else 0
        if self.cycle:
            notices.note(
                "calendar", "TFT needs a known covariate, so it gets the place in the season."
            )
        self.scaler = self._fit_scaler(task.periods)

    def run(self, tools: ExecutionContext) -> list[Trial]:
        """Return a trial per anchor, then trials of longer inputs with the best anchor."""
        self.scaler = self._with_all_series(self.scaler, self.task.periods, tools)
        short_configurations = list(enumerate((self.lengths[0], anchor) for anchor in self.anchors))
        if tools.executor.workers > 1 and len(short_configurations) > 1 and not tools.paddle.gpu:
            trials = list(
                tools.executor.map(self._run_trial_on_worker, short_configurations, "networks")
            )
        else:
            trials = [self._run_trial(tools, item) for item in short_configurations]
        best_anchor = min(trials, key=lambda item: item.facts["error"]).facts["anchor"]
        long_configurations = enumerate(
            ((length, best_anchor) for length in self.lengths[1:]), len(trials)
        )
        return trials + [self._run_trial(tools, item) for item in long_configurations]

    def refit_trial(self, trial: Trial, tools: ExecutionContext) -> Method:
        """Retrain `trial` on all rows for its best epoch count.

        The epoch with the lowest loss on the latest rows is kept.
        """
        assert isinstance(trial.method, Network)
        trial_params, panel = trial.method.params, self.task.periods.panel
        end = int(panel.last.max()) + 1
        all_rows = Periods(panel, end, end)
        params = self._build_params(
            all_rows, trial_params.in_chunk_len, trial_params.anchor, validated=False
        )
        curve = trial.facts["loss_curve"]["validation"]
        epochs = int(np.argmin(curve)) + 1 if trial_params.patience else len(curve)
        params = replace(
            params, batch_size=trial_params.batch_size, max_epochs=epochs, patience=epochs
        )
        with notices.collect():  # Already emitted for the training rows.
            scaler = self._with_all_series(self._fit_scaler(all_rows), all_rows, tools)
        latest = Periods(panel, self.task.periods.validation_from, end)
        return self._fit_network(params, scaler, all_rows, latest, "epochs of the refit", tools)[0]

    def _build_params(
        self, periods: Periods, length: int, anchor: str, validated: bool = True
    ) -> Hyperparameters:
        task = self.task
        if validated:
            defaults.require_windows(task.settings, periods, length)
        return defaults.build_hyperparameters(
            task.settings, periods, task.horizon.season, length, anchor
        )

    def _fit_scaler(self, periods: Periods) -> Scaler:
        rows = periods.get_row_mask("train")
        return Scaler.fit(periods.panel, rows, self.known, self.observed, self.cycle)

    def _with_all_series(self, scaler: Scaler, periods: Periods, tools: ExecutionContext) -> Scaler:
        if self.task.series.series == len(periods.panel.names):
            return scaler
        part_scales = tools.map_parts(
            self.task.series, partial(_compute_part_scales, periods.validation_from)
        )
        return replace(
            scaler, series={name: scale for scales in part_scales for name, scale in scales.items()}
        )

    def _run_trial_on_worker(self, configuration: tuple[int, tuple[int, str]]) -> Trial:
        with runtime.start() as paddle, notices.collect():
            return self._run_trial(ExecutionContext(paddle), configuration)

    def _run_trial(
        self, tools: ExecutionContext, configuration: tuple[int, tuple[int, str]]
    ) -> Trial:
        task, (trial_index, (length, anchor)) = self.task, configuration
        total = len(self.anchors) + len(self.lengths) - 1
        label = f"epochs, try {trial_index + 1} of {total}" if total > 1 else "epochs"
        params = self._build_params(task.periods, length, anchor)
        network, curve = self._fit_network(
            params, self.scaler, task.periods, task.periods, label, tools
        )
        metadata: dict[str, Any] = {"in_chunk_len": length, "anchor": anchor, "loss_curve": curve}
        metadata |= {"device": tools.paddle.device, "epochs": len(curve["training"])}
        trial = task.run_trial(
            f"{self.name}, {length} steps in, anchor {anchor}",
            network,
            tools,
            metadata,
            self.required_steps,
        )
        metadata["error"] = task.compute_loss(task.compute_scaled_errors(trial.points))
        return trial

    def _fit_network(
        self,
        params: Hyperparameters,
        scaler: Scaler,
        training_periods: Periods,
        validation_periods: Periods,
        label: str,
        tools: ExecutionContext,
    ) -> tuple[Network, dict[str, list[float]]]:
        length, stride = params.in_chunk_len, self.task.settings.sampling_stride or 1
        # A default stride continues across series, so their windows start on different days.
        subsample = slice(None, None, params.sampling_stride // stride)
        training = training_periods.find_origins("train", length, params.reach, stride)[subsample]
        if not len(training):
            raise InputError(
                f"{training_periods.panel.where}: sampling_stride {stride} steps over every "
                "training window that the outages leave.\n"
                "Lower it."
            )
        validation = validation_periods.find_early_stopping_origins(length, params.reach, stride)[
            subsample
        ]
        windows = scaler.build_windows(training_periods.panel)
        weights, curve = tools.paddle.fit(params, windows, training, validation, label)
        return Network(params, scaler, weights), curve


def _compute_part_scales(
    before: int, panel: Panel, _: ExecutionContext
) -> dict[str, list[list[float]]]:
    return compute_series_scales(panel, Periods(panel, before, before).get_row_mask("train"))
