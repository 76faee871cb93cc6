"""The registry of stage kinds, and the reading of pipelines that use them."""

import datetime as dt
import os
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import metadata
from typing import Any

from pydantic.json_schema import models_json_schema

from woodlot import families
from woodlot.errors import InputError, suggest_closest
from woodlot.schemas import pipeline as pipelines
from woodlot.schemas import yaml_text
from woodlot.schemas.locations import to_absolute
from woodlot.schemas.overrides import Override
from woodlot.schemas.pipeline import Pipeline, PipelineFile
from woodlot.store import files, runs
from woodlot.tasks import user_code
from woodlot.tasks.kind import Kind

ENTRY_POINT_GROUP = "woodlot.stages"
BUILT_IN = {
    "load": "woodlot.tasks.stages.load:KIND",
    "sql": "woodlot.tasks.stages.sql:KIND",
    "split": "woodlot.tasks.stages.split:KIND",
    "evaluate": "woodlot.tasks.stages.evaluate:KIND",
    "tune": "woodlot.tasks.stages.tune.stage:KIND",
    "auto": "woodlot.tasks.stages.auto.stage:KIND",
    "refit": "woodlot.tasks.stages.refit:KIND",
    "register": "woodlot.tasks.stages.register:KIND",
    "upload": "woodlot.tasks.stages.upload:KIND",
    "export": "woodlot.tasks.stages.export:KIND",
    "predict": "woodlot.tasks.stages.predict:KIND",
    "monitor": "woodlot.tasks.stages.monitor:KIND",
    "mlflow": "woodlot.tasks.stages.mlflow:KIND",
    "series": "woodlot.tasks.stages.series:KIND",
    "forecast": "woodlot.tasks.stages.forecast:KIND",
}
_FUNCTION_SETTINGS = ("loss_function", "stopping_metric")
_INTERNAL_KINDS = {
    **BUILT_IN,
    **{kind: families.require_family(kind).trainer for kind in families.BUILT_IN},
    "fold": "woodlot.tasks.stages.split:FOLD",  # Only other stages run it.
}


def list_stage_kinds() -> dict[str, str]:
    """Return the `module:attribute` that defines each kind, by name."""
    installed = {
        entry_point.name: entry_point.value
        for entry_point in metadata.entry_points(group=ENTRY_POINT_GROUP)
    }
    return (
        installed
        | BUILT_IN
        | {kind: families.require_family(kind).trainer for kind in families.list_kinds()}
    )


@cache
def _get_import_path(name: str) -> str:
    import_path = name if ":" in name else _INTERNAL_KINDS.get(name) or list_stage_kinds().get(name)
    if import_path is None:
        hint = (
            suggest_closest(name, list_stage_kinds())
            or f" The kinds are: {', '.join(list_stage_kinds())}."
        )
        raise InputError(f'there is no kind of stage called "{name}".{hint}')
    return import_path


def get_stage_kind(name: str) -> Kind:
    """Return the kind called `name`, which may also be a user's `module:attribute`."""
    import_path = _get_import_path(name)
    kind = user_code.load_object(import_path)
    if not isinstance(kind, Kind):
        raise InputError(f'"{import_path}" is not a woodlot.tasks.Kind.')
    if name not in _INTERNAL_KINDS:
        user_code.record_source_hashes(kind)
    return kind


def is_built_in(name: str) -> bool:
    """Return whether woodlot itself defines the kind `name`."""
    return name in _INTERNAL_KINDS


def get_code_version(name: str) -> int | str:
    """Return the version of the kind `name`. For a custom kind, it includes its source's hash."""
    kind = get_stage_kind(name)
    if name in _INTERNAL_KINDS:
        return kind.version
    return user_code.compute_version(kind)


def read_pipeline(
    source: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Sequence[Override] = (),
    date: dt.date | None = None,
) -> Pipeline:
    """Read and validate the file or dict `source`, with `overrides` applied, for `date`."""
    if isinstance(source, Mapping):
        document, base, address = yaml_text.Document("pipeline", dict(source)), os.getcwd(), ""
    else:
        address = to_absolute(os.fspath(source))
        base = address.rpartition("/")[0] or "/"
        runs.verify_stored_pipeline(address, content := _read_pipeline_file(address))
        document = yaml_text.parse_bytes(content, os.fspath(source))

    def get_settings_class(name: str) -> Any:
        if ":" in name and files.is_local(base):
            user_code.use_pipeline_directory(base, name.partition(":")[0])
        return get_stage_kind(name).settings

    day = date or dt.date.today()
    pipeline = pipelines.build_pipeline(document, get_settings_class, base, day, overrides, address)
    for path in list_user_functions(pipeline) if files.is_local(base) else ():
        user_code.use_pipeline_directory(base, path.partition(":")[0])
    return pipeline


def list_user_functions(pipeline: Pipeline) -> list[str]:
    """Return each `module:function` in the settings of `pipeline`, also those of tuned stages."""
    paths, pending = list[str](), [dict(stage) for stage in pipeline.stages.values()]
    while pending:
        settings = pending.pop()
        pending += (value for value in settings.values() if isinstance(value, dict))
        paths += (
            str(settings[name]) for name in _FUNCTION_SETTINGS if ":" in str(settings.get(name))
        )
    return paths


def _read_pipeline_file(address: str) -> bytes:
    try:
        with files.open_for_reading(address) as file:
            return file.read(yaml_text.MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        directory, _, name = address.rpartition("/")
        hint = suggest_closest(name, files.list_names(directory)) or " Check the path."
        raise InputError(f"There is no pipeline file at {address}.{hint}") from None
    except (IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"{address} cannot be read as a pipeline: {error.strerror}.") from None


def build_pipeline_json_schema() -> dict[str, Any]:
    """Return the JSON Schema of pipeline files, for completion in editors."""
    classes = {name: get_stage_kind(name).settings for name in list_stage_kinds()}
    models: list[Any] = [PipelineFile, *classes.values()]
    references, shared = models_json_schema([(model, "validation") for model in models])
    definitions = shared["$defs"]
    schema = definitions.pop(PipelineFile.__name__)
    schema["properties"]["stages"]["additionalProperties"] = {
        "type": "object",
        "required": ["kind"],
        "properties": {"kind": {"anyOf": [{"enum": list(classes)}, {"pattern": ":"}]}},
        "allOf": [
            {"if": {"properties": {"kind": {"const": name}}}, "then": references[cls, "validation"]}
            for name, cls in classes.items()
        ],
    }
    cluster = schema["properties"]["cluster"]
    schema["properties"]["cluster"] = {"anyOf": [cluster, {"type": "string"}]}
    definitions["Cluster"]["properties"]["gpus"]["anyOf"].append({"type": "integer"})
    dialect = "https://json-schema.org/draft/2020-12/schema"
    return {"$schema": dialect, **schema, "$defs": definitions}
