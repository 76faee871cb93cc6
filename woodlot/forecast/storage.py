"""The stored form of a blend: JSON, and a directory of arrays or trees per method."""

from dataclasses import asdict
from typing import Any

import numpy as np

from woodlot.forecast.blend import Blend, Bounds
from woodlot.forecast.boosted.trees import Trees
from woodlot.forecast.classical.method import TITLES, ClassicalMethod
from woodlot.forecast.evaluation.intervals import Intervals
from woodlot.forecast.horizon import Horizon
from woodlot.forecast.method import Method
from woodlot.forecast.networks.network import Network
from woodlot.forecast.pretrained.method import Chronos
from woodlot.store import files

_METHOD_CLASSES: dict[str, type[Method]] = {
    "boost": Trees,
    "chronos": Chronos,
    **dict.fromkeys(TITLES, ClassicalMethod),
}


def to_json(blend: Blend) -> dict[str, Any]:
    """Return the JSON form of `blend`."""
    intervals = vars(blend.intervals) | {"margins": blend.intervals.margins.tolist()}
    if not blend.intervals.lag:  # A model that was stored without it keeps its digest.
        del intervals["lag"]
    return {
        "horizon": asdict(blend.horizon),
        "methods": [{"name": method.name, **method.to_json()} for method in blend.methods],
        "weights": blend.weights,
        "young": blend.min_history,
        "bounds": blend.bounds.to_json(),
        "intervals": intervals,
    }


def save_blend(blend: Blend, directory: str) -> None:
    """Write the files of each method of `blend` under `directory`."""
    for index, method in enumerate(blend.methods):
        method.save(files.join(directory, f"{index}-{method.name}"))


def load_blend(stored: dict[str, Any], directory: str) -> Blend:
    """Return the Blend from its `stored` form and its files under `directory`."""
    methods = [
        _METHOD_CLASSES.get(entry["name"], Network).load(
            entry, files.join(directory, f"{index}-{entry['name']}")
        )
        for index, entry in enumerate(stored["methods"])
    ]
    intervals = Intervals(
        **stored["intervals"] | {"margins": np.array(stored["intervals"]["margins"])}
    )
    horizon, bounds = Horizon(**stored["horizon"]), Bounds.from_json(stored["bounds"])
    return Blend(horizon, methods, stored["weights"], stored["young"], bounds, intervals)
