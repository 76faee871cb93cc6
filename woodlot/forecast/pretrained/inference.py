"""Runs a Chronos model. This is the only module that imports PyTorch."""

import threading
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from chronos import BaseChronosPipeline
from transformers.utils import logging

from woodlot.errors import GpuError
from woodlot.forecast.pretrained.checkpoint import Checkpoint

_load_lock = threading.Lock()


def find_device(gpu_uuid: str) -> str:
    """Return PyTorch's name of the GPU `gpu_uuid`. Raise GpuError if PyTorch cannot use it."""
    for index in range(torch.cuda.device_count()):
        if gpu_uuid.endswith(str(torch.cuda.get_device_properties(index).uuid)):
            return f"cuda:{index}"
    raise GpuError(
        f"Chronos was to run on {gpu_uuid}, which PyTorch {torch.__version__} cannot use.\n"
        "Install a CUDA build of PyTorch, or set engine: cpu"
    )


def predict_batch(
    checkpoint: Checkpoint, device: str, steps: int, use_median: bool, inputs: list[dict[str, Any]]
) -> np.ndarray:
    """Return the (input, step) means or medians for `inputs`, which are in Chronos-2's format."""
    with _load_lock:
        pipeline = _load_pipeline(checkpoint, device)
    torch.set_num_threads(1)  # So that the order of summation is the same on every machine.
    batch = [item if item["past_covariates"] else torch.tensor(item["target"]) for item in inputs]
    levels = np.array(pipeline.quantiles)
    quantiles = np.array(
        [
            tensor.cpu().numpy().reshape(len(levels), steps)
            for tensor in pipeline.predict(batch, prediction_length=steps)
        ],
        np.float64,
    )
    if use_median:
        return quantiles[:, np.abs(levels - 0.5).argmin()]
    # The mean is the integral of the quantile function.
    widths = np.diff([0, *(levels[1:] + levels[:-1]) / 2, 1])
    return np.asarray((quantiles * widths[:, None]).sum(axis=1))


@lru_cache(1)
def _load_pipeline(checkpoint: Checkpoint, device: str) -> Any:
    logging.disable_progress_bar()
    # With use_kernels, Transformers may download and run code from the Hub.
    return BaseChronosPipeline.from_pretrained(
        str(checkpoint.fetch_directory()),
        device_map=device,
        use_safetensors=True,
        use_kernels=False,
    )
