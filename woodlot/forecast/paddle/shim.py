"""Lets the unedited PaddleTS 1.1.0 run on today's Python and NumPy."""

import collections
import collections.abc
import importlib
import logging
import sys
from typing import Any

import numpy as np


class _OlderNumpy:
    """NumPy with two renamed arguments, for two of PaddleTS's modules alone."""

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    def reshape(self, array: Any, newshape: Any) -> Any:
        """Return `array` reshaped, accepting the old argument name `newshape`."""
        return np.reshape(array, newshape)

    def quantile(self, *arguments: Any, interpolation: Any = "linear", **options: Any) -> Any:
        """Return `np.quantile`, accepting the old argument name `interpolation`."""
        return np.quantile(*arguments, method=interpolation, **options)


def import_paddlets(directory: str) -> None:
    """Import PaddleTS from `directory`, and patch it for current Python and NumPy."""
    sys.path.insert(0, directory)
    collections.Iterable = collections.abc.Iterable  # type: ignore[attr-defined]
    for name in ("paddlets.models.utils", "paddlets.metrics.metrics"):
        importlib.import_module(name).np = _OlderNumpy()  # type: ignore[attr-defined]
    logging.disable(logging.INFO)
