"""Prefect flows: `pipeline` runs a pipeline file, and the others have typed forms for the UI."""

from typing import TYPE_CHECKING

from woodlot import lazy

if TYPE_CHECKING:
    from woodlot.flows.files import pipeline
    from woodlot.flows.typed import forecast, predict, train, tune

__all__ = ["forecast", "pipeline", "predict", "train", "tune"]

# Imported on first use, so that a run can start its server before it imports Prefect.
__getattr__, __dir__ = lazy.create_lazy_accessors(
    globals(), **dict.fromkeys(__all__, "typed") | {"pipeline": "files"}
)
