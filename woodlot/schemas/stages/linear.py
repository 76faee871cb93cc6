"""The settings of the `linear` stage."""

from typing import ClassVar, Literal, Self

from pydantic import ByteSize, Field, model_validator

from woodlot.schemas.stage import Input, Settings, Stage, Table
from woodlot.schemas.stages.calibration import Calibrate, Interval
from woodlot.schemas.stages.losses import (
    Exposure,
    HuberDelta,
    Offset,
    TweediePower,
    validate_loss_settings,
)

WARNING_CODES = ("not_converged", "server_lost")

Solver = Literal["auto", "gd", "lbfgs", "adagrad", "ftrl"]


class Servers(Settings):
    """The processes that hold the weights. They are started beside the cluster's workers."""

    instances: int = Field(default=1, ge=1, le=1024, description="Server processes.")
    cores: int = Field(default=1, ge=1, description="Threads for arithmetic in each server.")
    memory: ByteSize | None = Field(
        default=None,
        description="What each may hold, as in 4GB. By default, they share half of the machine's.",
    )


class LinearSettings(Settings):
    """How a linear model is trained."""

    loss: Literal["auto", "log_loss", "squared", "huber", "poisson", "gamma", "tweedie"] = Field(
        default="auto", description="auto is log_loss to classify and squared to regress."
    )
    huber_delta: HuberDelta = None
    tweedie_power: TweediePower = None
    offset: Offset = None
    exposure: Exposure = None
    solver: Solver = Field(
        default="auto", description="`auto` is lbfgs, or mini-batches where the problem is large."
    )
    l2: float = Field(
        default=1.0, ge=0, allow_inf_nan=False, description="Adds l2/2 × Σw² to the summed loss."
    )
    l1: float = Field(
        default=0.0, ge=0, allow_inf_nan=False, description="Adds l1 × Σ|w| to the summed loss."
    )
    epochs: int | None = Field(
        default=None, ge=1, description="At most: 1,000 for gd and lbfgs, 10 for mini-batches."
    )
    tolerance: float = Field(
        default=1e-6, ge=0, description="Stop once an epoch gains less than this share of the loss."
    )
    learning_rate: float | None = Field(
        default=None, gt=0, allow_inf_nan=False, description="Of adagrad and ftrl."
    )
    batch_size: int | None = Field(
        default=None, ge=1, description="Rows in a step of adagrad or ftrl, over all workers."
    )
    early_stopping: int | None = Field(
        default=None, ge=1, description="Stop after this many epochs with no gain in validation."
    )
    validation: float = Field(
        default=0.1, gt=0, lt=1, description="The share of rows that early stopping holds out."
    )
    dimension: int | None = Field(
        default=None, ge=1, lt=2**63, description="Folds the features into at most this many."
    )
    seed: int = Field(default=42, description="Decides the batches and the validation rows.")
    servers: Servers = Field(default=Servers(), description="The processes that hold the weights.")
    checkpoint_seconds: float = Field(
        default=30, ge=0, description="The least time between checkpoints, which follow an epoch."
    )

    @model_validator(mode="after")
    def _validate_solver_settings(self) -> Self:
        validate_loss_settings(self)
        if self.solver in ("gd", "lbfgs") and (self.learning_rate or self.batch_size):
            raise ValueError(
                f"{self.solver} takes every row in each step and finds its own step size; remove "
                "learning_rate and batch_size, or choose adagrad or ftrl"
            )
        return self


class Linear(LinearSettings, Stage):
    """Trains a generalised linear model on a parameter server."""

    outputs: ClassVar[dict[str, str]] = {"": "model"}

    kind: Literal["linear"] = "linear"
    train: Input[Table] = Field(description="The table to learn from.")
    calibrate: Calibrate = None
    interval: Interval = None
