"""The parent's interface to the child process that runs Paddle."""

import json
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict

import numpy as np

from woodlot import progress
from woodlot.compute.child_process import ChildProcess
from woodlot.errors import InputError, WoodlotError
from woodlot.forecast import installed
from woodlot.forecast.networks.windows import Hyperparameters, Windows
from woodlot.forecast.paddle import install
from woodlot.forecast.series.panel import read_arrays, write_arrays

Weights = dict[str, np.ndarray]
# A worker process owns one GPU, and may be handed several stages at once.
_gpu_lock = threading.Lock()


class Runtime:
    """A Paddle process, which starts on first use and serves one thread at a time."""

    def __init__(self, gpu: str | None, stack: ExitStack) -> None:
        self.gpu, self._stack, self._lock = gpu, stack, threading.RLock()
        self._device: str | None = None

    @property
    def device(self) -> str:
        """The device name that the child reports."""
        with self._acquire_child() as device:
            return device

    @contextmanager
    def _acquire_child(self) -> Iterator[str]:
        with self._lock:
            if self._device is None:
                self._start()
                self._device = self._wait_for_reply()
            yield self._device

    def _start(self) -> None:
        installed.require("network")
        library, stack = str(install.ensure()), self._stack
        # One thread, so that the order of summation is the same on every machine.
        threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
        env = {"CUDA_VISIBLE_DEVICES": self.gpu or "", "MPLBACKEND": "agg", **threads}
        if self.gpu:
            stack.enter_context(_gpu_lock)
        self._scratch_directory = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="woodlot-paddle-")
        )
        arguments = [self._scratch_directory, library, "gpu" if self.gpu else "cpu"]
        self._child = ChildProcess("woodlot.forecast.paddle.child", arguments, env)
        stack.callback(self._child.stop)

    def fit(
        self,
        params: Hyperparameters,
        windows: Windows,
        training: np.ndarray,
        validation: np.ndarray,
        label: str = "epochs",
    ) -> tuple[Weights, dict[str, list[float]]]:
        """Train on the `training` origins of `windows`. Return the weights and loss curves."""
        curve: dict[str, list[float]] = {"training": [], "validation": []}

        def record_epoch(training_loss: float, validation_loss: float) -> None:
            curve["training"].append(training_loss)
            curve["validation"].append(validation_loss)
            progress.report(label, len(curve["training"]), params.max_epochs)

        origins = {"training": training, "validation": validation}
        return self._send_request("fit", params, windows, {"origins": origins}, record_epoch), curve

    def predict(
        self, params: Hyperparameters, windows: Windows, weights: Weights, origins: np.ndarray
    ) -> np.ndarray:
        """Return the forecasts from `origins`. Raise InputError if any is not finite."""
        inputs = {"origins": {"origins": origins}, "weights": weights}
        forecasts = self._send_request("predict", params, windows, inputs)["forecasts"]
        if not np.isfinite(forecasts).all():
            raise InputError(
                "The forecast is not finite: the history holds values far beyond those of "
                "training.\nLook for them with `woodlot inspect`, or train the model again."
            )
        return forecasts

    def _send_request(
        self,
        operation: str,
        params: Hyperparameters,
        windows: Windows,
        inputs: dict[str, dict[str, np.ndarray]],
        on_epoch: Callable[..., None] | None = None,
    ) -> dict[str, np.ndarray]:
        with self._acquire_child():
            for name, arrays in (inputs | {"windows": vars(windows)}).items():
                write_arrays(f"{self._scratch_directory}/{name}.npz", arrays)
            self._child.send(json.dumps({"do": operation, "recipe": asdict(params)}))
            self._wait_for_reply(on_epoch)
            return read_arrays(f"{self._scratch_directory}/answer.npz")

    def _wait_for_reply(self, on_epoch: Callable[..., None] | None = None) -> str:
        for line in self._child.replies:
            message = json.loads(line)
            if "done" in message:
                return str(message["done"])
            if "error" in message:
                raise (InputError if message["input"] else WoodlotError)(message["error"])
            if on_epoch:
                on_epoch(*message["epoch"])
        status = self._child.process.wait()
        advice = "\nIf it ran out of memory, lower batch_size or in_chunk_len." * (status == -9)
        raise WoodlotError(
            f"The process that runs Paddle ended with status {status}. Its last words:\n"
            f"{self._child.read_output_tail(1500).strip()}{advice}"
        )


@contextmanager
def start(gpu: str | None = None) -> Iterator[Runtime]:
    """Yield a Runtime on the GPU whose UUID is `gpu`, or on the CPU if None."""
    with ExitStack() as stack:
        yield Runtime(gpu, stack)
