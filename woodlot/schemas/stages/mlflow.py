"""The settings of the `mlflow` stage."""

from typing import Literal

from pydantic import Field

from woodlot.schemas.stage import Input, Model, Stage


class Mlflow(Stage):
    """Logs a model to MLflow, with its settings, its sources and the metrics of this run."""

    kind: Literal["mlflow"] = "mlflow"
    model: Input[Model]
    tracking_uri: str | None = Field(default=None, description="By default MLFLOW_TRACKING_URI.")
    experiment: str | None = Field(default=None, description="By default the pipeline's name.")
    name: str | None = Field(default=None, description="Registers it in MLflow under this name.")
