"""The settings of the `auto` stage."""

from typing import Annotated, ClassVar, Literal, Self, get_args

from pydantic import BeforeValidator, Field, JsonValue, model_validator

from woodlot.schemas.metrics import Metric
from woodlot.schemas.stage import Input, Names, Settings, Stage, Table, as_list
from woodlot.schemas.stages.calibration import Calibrate, Interval

Quality = Literal["fast", "standard", "best"]
FeatureGroup = Literal["categories", "crosses", "arithmetic", "groups", "dates", "text"]
FEATURE_GROUPS: tuple[str, ...] = get_args(FeatureGroup)
_Omitted = FeatureGroup | Literal["all"]


class EnsembleSettings(Settings):
    """How an ensemble is trained, in a pipeline or in an estimator."""

    quality: Quality = Field(
        default="standard", description="The amount of work: how many members and folds."
    )
    families: Names = Field(
        default=[], description="Those that members come from. By default forest, boost and linear."
    )
    omit: Annotated[
        list[_Omitted], BeforeValidator(as_list, json_schema_input_type=_Omitted | list[_Omitted])
    ] = Field(default=[], description="Generated features to leave out, or all.")
    settings: dict[str, dict[str, JsonValue]] = Field(
        default={}, description="By family, for all its members: {boost: {max_leaves: 63}}."
    )
    members: dict[str, Annotated[float, Field(gt=0, allow_inf_nan=False)]] = Field(
        default={},
        description="Trains only these members, with these weights. By default the out-of-fold "
        "predictions decide both.",
    )
    validation: float | None = Field(
        default=None,
        gt=0,
        lt=1,
        description="Holds out this share of rows once, in place of folds.",
    )
    folds: int | None = Field(
        default=None, ge=2, le=100, description="By default 5 to 10, or fewer on many rows."
    )
    calibrate: Calibrate = None
    interval: Interval = None
    seed: int = Field(default=42, ge=0, lt=2**32, description="Decides every random draw.")

    @property
    def feature_groups(self) -> frozenset[str]:
        """The generated features that members may use."""
        return frozenset(() if "all" in self.omit else FEATURE_GROUPS).difference(self.omit)

    @property
    def gives_tree_model(self) -> bool:
        """Whether all members are boosted trees on the raw columns, which sum to one tree model."""
        return set(self.families) == {"boost"} and not self.feature_groups


class Auto(EnsembleSettings, Stage):
    """Trains a portfolio of models on shared folds, and blends them into one model."""

    outputs: ClassVar[dict[str, str]] = {"": "model"}

    kind: Literal["auto"] = "auto"
    train: Input[Table] = Field(description="The rows to learn from.")
    blend: bool = Field(
        default=True, description="If false, compares whole families and keeps the best one."
    )
    metric: Metric | None = Field(default=None, description="By default that of the loss.")
    engine: Literal["auto", "cpu", "cuda"] = Field(
        default="auto", description="For the families that can use a GPU."
    )

    @model_validator(mode="after")
    def _validate_blend_settings(self) -> Self:
        for name in () if self.blend else ("quality", "omit", "members"):
            if getattr(self, name) != type(self).model_fields[name].default:
                raise ValueError(f"{name} has no effect unless blend is true")
        return self
