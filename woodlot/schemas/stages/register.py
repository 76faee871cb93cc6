"""The settings of the `register` and `upload` stages."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from woodlot.schemas.metrics import Metric
from woodlot.schemas.stage import Input, Model, Settings, Stage, Table, TimeSeries, as_list

NAME = r"^[A-Za-z][A-Za-z0-9_-]{0,62}$"
WARNING_CODES = ("gate_unsure", "leak")
_DATE_PLACEHOLDER = re.compile(r"\{\s*date")
_VERTEX_ID = r"^[a-z]([a-z0-9-]{0,46}[a-z0-9])?$"


class Gate(Settings):
    """Promotes a model only if a paired test finds it better than the current one."""

    metric: Metric | None = Field(
        default=None,
        description="By default that of the new model's loss, or mae for a forecaster.",
    )
    min_gain: float = Field(
        default=0,
        allow_inf_nan=False,
        description="The least gain that is worth a change. Below zero, the most that it may lose.",
    )
    time: bool | str | None = Field(
        default=None,
        description="The column by which only rows later than all training rows count. By default "
        "the split's. false lets a {date} source go without one.",
    )


class Register(Stage):
    """Gives a model the next version of a name, and an alias unless its gate says no.

    Its output is the model that the alias points at afterwards.
    """

    outputs: ClassVar[dict[str, str]] = {"": "model"}

    kind: Literal["register"] = "register"
    model: Input[Model]
    name: str = Field(pattern=NAME, description="The registered model's name.")
    alias: str = Field(default="champion", pattern=NAME, description="What a promotion moves.")
    gate: Gate | None = None
    table: Input[Table] | None = Field(default=None, description="The rows that the gate tests on.")
    series: Input[TimeSeries] | None = Field(
        default=None, description="What it tests a forecaster on, in place of a table."
    )

    accept: Annotated[
        list[Literal["leak"]],
        BeforeValidator(as_list, json_schema_input_type=Literal["leak"] | list[Literal["leak"]]),
    ] = Field(default=[], description="Warnings in spite of which a model may be promoted.")

    @classmethod
    def infer_defaults(
        cls, settings: Mapping[str, Any], stages: Mapping[str, Mapping[str, Any]]
    ) -> dict[str, Any]:
        """Set the gate's `time` if a source in `stages` has {date}, which only raw
        settings show.
        """
        gate, visited, pending = settings.get("gate"), set[str](), [settings]
        if not isinstance(gate, dict) or gate.get("time") is not None or settings.get("series"):
            return {}
        for stage in pending:
            if _DATE_PLACEHOLDER.search(str(stage.get("source"))):
                return {"gate": {**gate, "time": True}}
            references = (
                reference
                for key, value in stage.items()
                for reference in (
                    value.values() if key == "tables" and isinstance(value, dict) else [value]
                )
                if key not in ("kind", "name") and isinstance(reference, str)
            )
            unvisited = {
                reference.partition(".")[0] for reference in references
            } & stages.keys() - visited
            visited |= unvisited
            pending += (stages[stage_name] for stage_name in unvisited)
        return {}

    @model_validator(mode="after")
    def _validate_gate(self) -> Self:
        if self.gate and bool(self.table) == bool(self.series):
            raise ValueError(
                "a gate needs rows to test on: table: split.test, or for a forecaster series: data"
            )
        if self.gate and self.series and self.gate.metric not in (None, "mae", "rmse"):
            raise ValueError("a forecaster's gate has the metric mae or rmse")
        if self.alias == "latest":
            raise ValueError("latest is a reserved name; choose another alias")
        return self


class Upload(Stage):
    """Puts a model in Vertex AI's Model Registry, and optionally on an endpoint."""

    kind: Literal["upload"] = "upload"
    model: Input[Model]
    name: str = Field(pattern=_VERTEX_ID, description="Its name on Vertex AI, in lower case.")
    project: str = Field(pattern=r"^[a-z0-9:.-]+$", description="The Google Cloud project.")
    location: str = Field(pattern=r"^[a-z0-9-]+$", description="The region, as in europe-west4.")
    staging: str = Field(
        pattern=r"^gs://.+", description="A gs:// directory for the model's files."
    )
    serving_image: str = Field(description="Built from deployments/images/serve.Dockerfile.")
    endpoint: str | None = Field(
        default=None, pattern=_VERTEX_ID, description="Deploys it there. Made if it is new."
    )
    machine_type: str = Field(default="n1-standard-2", description="Of the endpoint's machines.")
    replicas: int = Field(default=1, ge=1, description="The endpoint's machines.")
    keep: int = Field(
        default=1,
        ge=0,
        description="Earlier models that stay deployed, and billed, for a rollback.",
    )
