"""Handles the parent's requests, one JSON line each. Arrays pass through a scratch directory."""

import json
import os
import sys
from typing import Any

import numpy as np

from woodlot.compute import child_process
from woodlot.errors import InputError, WoodlotError
from woodlot.forecast.networks.windows import Hyperparameters, Windows
from woodlot.forecast.paddle.catalog import ARCHITECTURES
from woodlot.forecast.paddle.shim import import_paddlets


def _send(**message: Any) -> None:
    child_process.send_reply(json.dumps(message))


def main(scratch_directory: str, library_directory: str, requested_device: str) -> None:
    """Import PaddleTS from `library_directory`, and serve requests on `requested_device`."""
    requests = child_process.watch_parent(scratch_directory)
    try:
        with child_process.pause_garbage_collection():
            device = _select_device(requested_device)
            import_paddlets(library_directory)
    except WoodlotError as error:
        _send(error=str(error), input=False)
        return
    _send(done=device)
    while True:
        try:
            _handle_request(json.loads(requests.get()), scratch_directory)
        except InputError as error:
            _send(error=str(error), input=True)


def _select_device(requested_device: str) -> str:
    """Select `requested_device`, and return the name of the device that a tensor is put on."""
    import paddle

    hint = "Install Paddle's GPU build as docs/forecast.md shows, or set engine: cpu"
    if requested_device == "gpu" and not paddle.device.is_compiled_with_cuda():
        raise WoodlotError(f"A GPU was asked for, but this Paddle is the CPU build.\n{hint}")
    try:
        paddle.set_device(requested_device)
        probe = paddle.ones([2, 2]) @ paddle.ones([2, 2])
        probe.numpy()
    except Exception as error:
        raise WoodlotError(
            f"Paddle cannot use the {requested_device.upper()}: {error}\n{hint}"
        ) from error
    if probe.place.is_gpu_place():
        return f"{paddle.device.cuda.get_device_name()} ({os.environ['CUDA_VISIBLE_DEVICES']})"
    if requested_device == "gpu":
        raise WoodlotError(f"A GPU was asked for, but Paddle fell back to the CPU.\n{hint}")
    return "CPU"


def _handle_request(request: dict[str, Any], scratch_directory: str) -> None:
    from woodlot.forecast.paddle import networks

    def load_arrays(name: str) -> dict[str, Any]:
        with np.load(f"{scratch_directory}/{name}.npz", allow_pickle=False) as stored:
            return dict(stored)

    params, windows = Hyperparameters(**request["recipe"]), Windows(**load_arrays("windows"))
    origins = load_arrays("origins")
    results: dict[str, Any]
    try:
        if request["do"] == "fit":
            results = networks.fit(
                params, windows, report=lambda *losses: _send(epoch=losses), **origins
            )
        else:
            results = {
                "forecasts": networks.predict(params, windows, load_arrays("weights"), **origins)
            }
    except InputError:
        raise
    except (ValueError, TypeError, AssertionError) as error:
        raise InputError(
            f"PaddleTS's {ARCHITECTURES[params.model].title} cannot run with in_chunk_len "
            f"{params.in_chunk_len}, horizon {params.out_chunk_len} and options {params.options}: "
            f"{str(error).strip()[:600]}\nChange those settings, or choose another model."
        ) from error
    np.savez(f"{scratch_directory}/answer.npz", **results)
    _send(done="")


if __name__ == "__main__":
    main(*sys.argv[2:])
