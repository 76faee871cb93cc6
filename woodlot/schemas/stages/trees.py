"""Settings that forests and boosted trees share."""

from typing import Annotated, Any, Literal, Protocol, Self

from pydantic import BeforeValidator, Field, model_validator

from woodlot.schemas.stage import Settings
from woodlot.schemas.stages.calibration import CalibrationSettings

MAX_BINS = 16_383


def parse_amount(value: Any) -> Any:
    """Return `value` with text parsed as a number, keeping `1` (a count) and `1.0` (a fraction)."""
    if isinstance(value, str):
        for number in (int, float):
            try:
                return number(value)
            except ValueError:
                continue
    return value


def _to_label_text(value: Any) -> Any:
    return str(value).lower() if isinstance(value, bool) else value


def is_amount(value: Any) -> bool:
    """Return whether `value` is a count of at least 1, or a fraction in (0, 1]."""
    if isinstance(value, float):
        return 0 < value <= 1
    return isinstance(value, int) and not isinstance(value, bool) and value >= 1


LabelText = Annotated[str, BeforeValidator(_to_label_text)]
"""A class label, matched to the target's classes by its text."""


class Goal(Settings):
    """Chooses the threshold on rows that the trees were not trained on."""

    precision: float | None = Field(
        default=None, gt=0, le=1, description="Find as many positives as this precision allows."
    )
    recall: float | None = Field(
        default=None, gt=0, le=1, description="Be as precise as this recall allows."
    )

    @model_validator(mode="after")
    def _require_one_goal(self) -> Self:
        if (self.precision is None) == (self.recall is None):
            raise ValueError("give either precision or recall")
        return self


def _validate_max_features(value: Any) -> Any:
    value = parse_amount(value)
    if value not in ("auto", "sqrt", "log2", "all") and not is_amount(value):
        raise ValueError("write a count, a fraction up to 1.0, auto, sqrt, log2 or all")
    return value


def _validate_class_weight(value: Any) -> Any:
    if value is not None and value != "balanced" and not isinstance(value, dict):
        raise ValueError("write balanced, or a weight for each label: {fraud: 10}")
    return value


def _validate_threshold(value: Any) -> Any:
    value = parse_amount(value)
    if isinstance(value, dict):
        if len(value) != 1 or not set(value) <= {"precision", "recall"}:
            raise ValueError("write {precision: 0.9} or {recall: 0.9}")
    elif not (value is None or isinstance(value, Goal)) and not (
        isinstance(value, int | float) and 0 <= value <= 1
    ):
        raise ValueError("write a probability, {precision: 0.9} or {recall: 0.9}")
    return value


MaxFeatures = Annotated[
    Literal["auto", "sqrt", "log2", "all"] | int | float, BeforeValidator(_validate_max_features)
]
ClassWeight = Annotated[
    Literal["balanced"]
    | dict[LabelText, Annotated[float, Field(ge=0, allow_inf_nan=False)]]
    | None,
    BeforeValidator(_validate_class_weight),
    Field(
        description="A weight for each label (1 if not named), or balanced to weigh all classes "
        "alike."
    ),
]
Positive = Annotated[
    LabelText | None,
    Field(description="The label to find. Of two, the second; with a threshold, the rarer."),
]
Threshold = Annotated[float | Goal | None, BeforeValidator(_validate_threshold)]


class ClassificationSettings(CalibrationSettings, Protocol):
    """Settings that depend on what kind of target there is."""

    @property
    def class_weight(self) -> str | dict[str, float] | None: ...

    @property
    def positive(self) -> str | None: ...

    @property
    def threshold(self) -> float | Goal | None: ...
