"""Builds, trains and runs PaddleTS's models. Import it after the shim.

Windows are cut a batch at a time and handed to PaddleTS's own training loop. Its `fit` would
first make every window a Python object, and cannot leave out those that touch an outage.
"""

import importlib
import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import paddle
from paddlets.models.common.callbacks import Callback

from woodlot.errors import InputError, suggest_closest
from woodlot.forecast.networks.windows import Hyperparameters, Windows
from woodlot.forecast.paddle.catalog import ARCHITECTURES

_PREDICTION_BATCH = 256
_RESERVED_ARGUMENTS = {"optimizer_fn", "loss_fn", "likelihood_model", "output_mode", "verbose"}


class _Batches:
    """Shuffled as Paddle's DataLoader shuffles, so that a seed means what it does in a script."""

    def __init__(self, windows: Windows, origins: np.ndarray, params: Hyperparameters) -> None:
        self.windows, self.origins, self.params = windows, origins, params

    def __iter__(self) -> Iterator[dict[str, Any]]:
        shuffled = self.origins[list(paddle.io.RandomSampler(range(len(self.origins))))]
        for start in range(0, len(shuffled), self.params.batch_size):
            batch_origins = shuffled[start : start + self.params.batch_size]
            yield _to_tensors(self.windows.build_examples(batch_origins, self.params))


def fit(
    params: Hyperparameters,
    windows: Windows,
    training: np.ndarray,
    validation: np.ndarray,
    report: Callable[[float, float], None],
) -> dict[str, np.ndarray]:
    """Return the best epoch's weights. `report` gets each epoch's training and validation loss."""

    class LossMonitor(Callback):
        def on_batch_end(self, batch: int, logs: dict[str, float]) -> None:
            _require_finite(logs["loss"], params)

        def on_epoch_end(self, epoch: int, logs: dict[str, float]) -> None:
            report(float(logs["loss"]), float(logs[self._trainer._metrics_names[-1]]))

    model = _build_model(params, windows, [LossMonitor()])
    predict_batch = model._predict_batch

    def predict_checked_batch(batch: dict[str, Any]) -> Any:
        # Otherwise DeepAR is validated on a future of random numbers.
        model._network.predicting = True
        scores = predict_batch(batch)
        model._network.predicting = False
        _require_finite(float(np.sum(scores[0] if isinstance(scores, tuple) else scores)), params)
        return scores

    model._predict_batch = predict_checked_batch
    model._fit(_Batches(windows, training, params), [_Batches(windows, validation, params)])
    return {name: value.numpy() for name, value in model._network.state_dict().items()}


def predict(
    params: Hyperparameters, windows: Windows, weights: dict[str, np.ndarray], origins: np.ndarray
) -> np.ndarray:
    """Return the (origin, step, target) forecasts from `origins`, in the target's units."""
    model = _build_model(params, windows, [])
    if params.model == "deepar":
        model._output_mode = "predictions"  # Its mean, in place of 101 sampled quantiles.
    model._network = model._init_network()
    missing_keys, unexpected_keys = model._network.set_state_dict(weights)
    if missing_keys or unexpected_keys:
        raise ValueError(
            f"the stored weights do not fit the network: {[*missing_keys, *unexpected_keys][:3]}"
        )
    parts = []
    for start in range(0, len(origins), _PREDICTION_BATCH):
        batch, level, unit = windows.build_inputs(
            origins[start : start + _PREDICTION_BATCH], params
        )
        _set_seed(params)  # Informer draws samples even as it predicts.
        with paddle.no_grad():
            scaled = model._predict([_to_tensors(batch)])
        if params.model == "tft":
            scaled = scaled[..., np.abs(np.array(model._output_quantiles) - 0.5).argmin()]
        parts.append(scaled * unit + level)
    return np.concatenate(parts)


def _build_model(params: Hyperparameters, windows: Windows, callbacks: list[Any]) -> Any:
    architecture = ARCHITECTURES[params.model]
    module, _, name = architecture.import_path.partition(":")
    model_class = getattr(importlib.import_module(f"paddlets.models.forecasting.dl.{module}"), name)
    accepted = inspect.signature(model_class).parameters
    arguments = {name: value for name, value in vars(params).items() if name in accepted}
    arguments |= {"optimizer_params": {"learning_rate": params.learning_rate}}
    arguments |= {"callbacks": callbacks}
    if architecture.batch_norm:
        arguments[architecture.batch_norm] = params.use_bn
    if not architecture.has_fixed_loss:
        losses = paddle.nn.functional
        arguments["loss_fn"] = losses.l1_loss if params.loss == "mae" else losses.mse_loss
    available_options = sorted(accepted.keys() - arguments.keys() - _RESERVED_ARGUMENTS)
    for option in params.options.keys() - set(available_options):
        raise InputError(
            f"options: {architecture.title} has no option "
            f'"{option}".{suggest_closest(option, available_options)}\n'
            f"Its options are {', '.join(available_options)}."
        )
    _set_seed(params)
    model = model_class(**arguments | params.options)
    model._fit_params = _build_fit_params(windows.build_inputs(np.empty(0, int), params)[0])
    return model


def _build_fit_params(batch: dict[str, np.ndarray]) -> dict[str, Any]:
    """Return the input widths that `fit` would infer from a TSDataset, under every alias."""
    sizes = {name: array.shape[2] for name, array in batch.items()}
    target = sizes["past_target"]
    parts = {part: sizes.get(f"{part}_cov_numeric", 0) for part in ("known", "observed", "static")}
    widths: dict[str, Any] = {"target_dim": target, "input_dim": target + sum(parts.values())}
    for part, width in parts.items():
        widths |= {f"{part}_num_dim": width, f"{part}_cov_dim": width}
        widths |= {f"{part}_cat_dim": 0, f"{part}_cat_size": []}
    return widths


def _set_seed(params: Hyperparameters) -> None:
    np.random.seed(params.seed)
    paddle.seed(params.seed)


def _to_tensors(batch: dict[str, np.ndarray]) -> dict[str, Any]:
    return {name: paddle.to_tensor(array) for name, array in batch.items()}


def _require_finite(value: float, params: Hyperparameters) -> None:
    if not math.isfinite(value):
        raise InputError(
            f"{ARCHITECTURES[params.model].title} diverged: its loss became NaN or infinite.\n"
            f"Lower learning_rate (it is {params.learning_rate:g}), and look for extreme values "
            "in the series with `woodlot inspect`."
        )
