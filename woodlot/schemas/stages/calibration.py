"""Settings that every family for tables has."""

from typing import Annotated, Literal, Protocol

from pydantic import Field

from woodlot.errors import InputError

Calibrate = Annotated[
    Literal["isotonic", "sigmoid"] | None,
    Field(description="Makes probabilities come true as often as they say."),
]
Interval = Annotated[
    Annotated[float, Field(gt=0, lt=1)] | None,
    Field(description="Adds lower and upper, which hold this share of true values, as in 0.9."),
]
UNCALIBRATED = {"calibrate": None, "interval": None}


class CalibrationSettings(Protocol):
    @property
    def calibrate(self) -> str | None: ...

    @property
    def interval(self) -> float | None: ...


def is_calibrated(settings: CalibrationSettings) -> bool:
    """Return whether `settings` request calibration or a prediction interval."""
    return bool(settings.calibrate or settings.interval)


def validate_calibration_task(
    settings: CalibrationSettings, target: str, is_classification: bool
) -> None:
    """Raise InputError if the calibration `settings` do not suit the task of `target`."""
    if settings.calibrate and not is_classification:
        raise InputError(
            f'calibrate is for probabilities, but "{target}" is a number to regress.\n'
            "For a range around each prediction, write interval: 0.9"
        )
    if settings.interval and is_classification:
        raise InputError(
            f'interval is for a number, but "{target}" has classes.\n'
            "For probabilities that can be trusted, write calibrate: isotonic"
        )
