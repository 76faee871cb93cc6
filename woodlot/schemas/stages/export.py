"""The settings of the `export` stage."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ByteSize, Field

from woodlot.errors import InputError
from woodlot.schemas.locations import Location
from woodlot.schemas.stage import Input, Model, Stage, Table, as_list

WARNING_CODES = ("derived_inputs", "export_limit", "stale_export")
AUTO_MAX_SIZE = "50MB"
"""The `max_size` of an export that a command adds by default."""
TREES_ONLY_FORMATS = ("treelite", "json")
"""These formats hold the trees, and no post-processing."""
Format = Literal["treelite", "json", "onnx"]
Formats = Annotated[
    list[Format],
    Field(min_length=1),
    BeforeValidator(
        as_list,
        json_schema_input_type=Format | list[Format],
    ),
]


class Export(Stage):
    """Writes a tree model in formats that other programs run, and checks each against it."""

    kind: Literal["export"] = "export"
    model: Input[Model] = Field(description="The forest or boosted model to export.")
    formats: Formats = Field(default=["treelite"], description="Any of treelite, json and onnx.")
    table: Input[Table] | None = Field(
        default=None, description="Rows to check on. By default the pipeline's held-out rows."
    )
    out: Location | None = Field(default=None, description="A directory to copy the files to.")
    max_size: ByteSize | None = Field(
        default=None, description="A format that would be larger is left out, as in 50MB."
    )
    optional: bool = Field(
        default=False, description="Whether to pass over a model that cannot be exported."
    )
    bare_trees: bool = Field(
        default=False, description="Whether treelite and json may leave out a calibration."
    )

    @classmethod
    def infer_defaults(
        cls, settings: Mapping[str, Any], stages: Mapping[str, Mapping[str, Any]]
    ) -> dict[str, Any]:
        """Return the default `table` to verify on, preferring held-out rows among `stages`."""
        if settings.get("table") is not None:
            return {}
        model = str(settings.get("model"))
        evaluations = (stage for stage in stages.values() if stage["kind"] == "evaluate")
        tables = [stage.get("table") for stage in evaluations if stage.get("model") == model]
        model_stage = stages.get(model, {})
        if isinstance(trained_on := model_stage.get("train") or model_stage.get("table"), str):
            tables.append(re.sub(r"\.train$", ".test", trained_on))
        usable = [table for table in tables if str(table).partition(".")[0] in stages]
        return {"table": usable[0]} if usable else {}


def reject_uncalibrated_formats(formats: Iterable[str]) -> None:
    """Raise InputError if `formats` cannot hold a calibrated classifier. Only ONNX can."""
    if bare := [name for name in formats if name in TREES_ONLY_FORMATS]:
        raise InputError(
            f"The model is calibrated, and {' and '.join(bare)} can hold only its trees, which "
            "give other probabilities.\nExport it with formats: [onnx]. For the trees without "
            "their calibration, set bare_trees: true."
        )


def reject_ensemble_formats(formats: Iterable[str]) -> None:
    """Raise InputError if `formats` cannot hold an ensemble. Only ONNX can."""
    if bare := [name for name in formats if name in TREES_ONLY_FORMATS]:
        raise InputError(
            f"The model is an ensemble, and {' and '.join(bare)} can hold only one set of trees "
            "on the raw columns.\nExport it with formats: [onnx]. Or train one tree model, with "
            "families: [boost] and omit: all."
        )


@dataclass(frozen=True)
class Exported:
    files: dict[str, str]
    """The file of each format, and `treelite_mapping`, which describes a checkpoint's inputs."""
    rows: int
    """The number of real rows that each format was verified on."""
    differences: dict[str, float]
    """The largest prediction difference of each format."""
