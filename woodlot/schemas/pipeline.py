"""A pipeline: named stages, in the order that their references give."""

import datetime as dt
import graphlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import Field, ValidationError, field_validator

from woodlot.errors import InputError, suggest_closest
from woodlot.schemas import origins, overrides
from woodlot.schemas.cluster import Cluster
from woodlot.schemas.locations import Location, resolve_model_address, to_absolute
from woodlot.schemas.problems import Problem, explain_errors
from woodlot.schemas.stage import Settings, Stage, describe_unknown_warnings, get_warning_codes
from woodlot.schemas.yaml_text import Document, KeyPath

PIPELINE_FORMAT = 1
_STAGE_NAME = re.compile(r"[\w][\w -]{0,63}")


class PipelineFile(Settings):
    """A woodlot pipeline."""

    version: int = Field(PIPELINE_FORMAT, ge=1, description="The format of this file.")
    name: str | None = Field(None, description="Names the runs. By default, the file's name.")
    origin: str | None = Field(
        None, description="Tells it from other pipelines of its name. By default, the file's path."
    )
    cluster: Cluster = Field(default_factory=Cluster.model_construct)
    store: Location | None = Field(None, description="The store. By default, WOODLOT_HOME.")
    secrets: dict[str, str] = Field(
        {}, description="Environment variables, each with the Prefect Secret block that holds it."
    )
    stages: dict[str, Any] = Field(min_length=1, description="The stages, by name.")

    @field_validator("version")
    @classmethod
    def _validate_version(cls, version: int) -> int:
        if version > PIPELINE_FORMAT:
            raise ValueError(f"this woodlot reads versions up to {PIPELINE_FORMAT}; upgrade it")
        return version


@dataclass(frozen=True)
class Pipeline:
    name: str
    cluster: Cluster
    store: str | None
    secrets: dict[str, str]
    stages: dict[str, Stage]
    """The stages in topological order."""
    date: dt.date
    base: str
    """The directory that relative paths start from."""
    origin: str = ""
    """Distinguishes it from other pipelines of the same name."""

    def find_producer(self, reference: str) -> tuple[str, str] | None:
        """Return the stage and output that `reference` names, or None for an external model."""
        stage, _, output = reference.partition(".")
        return (stage, output) if stage in self.stages and "@" not in output else None

    def get_upstream_stages(self, name: str) -> set[str]:
        """Return the stages whose outputs the stage `name` reads."""
        producers = (
            self.find_producer(reference)
            for reference, _ in self.stages[name].get_references().values()
        )
        return {producer[0] for producer in producers if producer}

    def find_ancestors(self, name: str) -> set[str]:
        """Return all stages that the stage `name` depends on, directly or indirectly."""
        names = self.get_upstream_stages(name)
        for stage in reversed(self.stages):
            if stage in names:
                names |= self.get_upstream_stages(stage)
        return names

    def to_resolved_dict(self) -> dict[str, Any]:
        """Return the pipeline with paths and dates resolved: the content of a file that
        repeats it.
        """
        stages = {
            name: {"kind": stage.kind, **_dump_settings(stage)}
            for name, stage in self.stages.items()
        }
        header = {
            "name": self.name,
            "cluster": _dump_settings(self.cluster),
            "secrets": self.secrets,
        }
        nonempty = {key: value for key, value in header.items() if value}
        return nonempty | {"origin": self.origin, "stages": stages}


def _dump_settings(settings: Settings) -> dict[str, Any]:
    return settings.model_dump(mode="json", exclude_unset=True, by_alias=True)


def build_pipeline(
    document: Document,
    get_settings_class: Callable[[str], type[Stage]],
    base: str,
    date: dt.date,
    changes: Sequence[overrides.Override] = (),
    file: str = "",
) -> Pipeline:
    """Validate `document` with `changes` applied. Raise one InputError that lists every problem.

    `get_settings_class` returns a kind's settings class, or raises InputError. Paths are relative
    to `base`, `date` is the run's date, and `file` is the default origin.
    """
    content = document.value
    if not isinstance(content, dict):
        problem = "is empty" if content is None else "is not a pipeline file"
        raise InputError(
            f'{document.name} {problem}: it needs a "stages:" section.\n'
            "To write one from your data, run: woodlot init DATA --target COLUMN"
        )
    override_texts: dict[KeyPath, str] = {}
    for override in changes:
        content, key_path = overrides.apply_override(content, override)
        override_texts[key_path] = str(override)

    context = {"base": base, "date": date}
    problems: list[Problem] = []
    header = _validate_model(PipelineFile, content, context, (), problems)
    raw_stages = content["stages"] if isinstance(content.get("stages"), dict) else {}
    raw_stages = {str(name): settings for name, settings in raw_stages.items()}
    classes = dict(_iter_stage_classes(raw_stages, get_settings_class, problems))
    known_stages = {name: raw_stages[name] for name in classes}
    for name, cls in classes.items():
        raw_stages[name] = {
            **known_stages[name],
            **cls.infer_defaults(known_stages[name], known_stages),
        }
    order = _sort_stages(raw_stages, classes, base, problems)
    stages = {
        name: _validate_model(classes[name], raw_stages[name], context, ("stages", name), problems)
        for name in order
    }
    for name, stage in stages.items():
        if stage is not None:
            unknown = describe_unknown_warnings(stage.fail_on, get_warning_codes(stage))
            problems += ((("stages", name, "fail_on"), text) for text in unknown)
    if problems:
        raise InputError(_format_problems(problems, document, override_texts))
    name = header.name or os.path.splitext(os.path.basename(document.name))[0]
    if ("name",) in override_texts and ("origin",) not in override_texts:
        origin = ""  # The caller has said which pipeline this is.
    elif header.origin is not None:
        origin = header.origin
    else:
        origin = file or (
            "" if header.name else origins.derive_origin(origins.list_first_sources(raw_stages))
        )
    return Pipeline(name, header.cluster, header.store, header.secrets, stages, date, base, origin)


def _validate_model(
    model: type[Settings], raw: Any, context: Any, prefix: KeyPath, problems: list[Problem]
) -> Any:
    try:
        return model.model_validate(raw, context=context)
    except ValidationError as error:
        problems.extend(
            ((*prefix, *key_path), text) for key_path, text in explain_errors(error, model, raw)
        )
        return None


def _iter_stage_classes(
    raw_stages: dict[str, Any],
    get_settings_class: Callable[[str], type[Stage]],
    problems: list[Problem],
) -> Iterator[tuple[str, type[Stage]]]:
    for name, settings in raw_stages.items():
        if not _STAGE_NAME.fullmatch(name):
            problems.append((("stages", name), 'name a stage with letters, digits, "_" and "-".'))
        if not isinstance(settings, dict) or not isinstance(settings.get("kind"), str):
            problems.append((("stages", name), "a stage needs a kind, as in {kind: load, ...}."))
            continue
        try:
            yield name, get_settings_class(settings["kind"])
        except InputError as error:
            problems.append((("stages", name, "kind"), str(error)))


def _sort_stages(
    raw_stages: dict[str, Any], classes: dict[str, type[Stage]], base: str, problems: list[Problem]
) -> list[str]:
    """Validate every reference, make external models' paths absolute, and sort the stages."""
    outputs = {
        f"{name}.{output}".rstrip("."): output_type
        for name, cls in classes.items()
        for output, output_type in cls.outputs.items()
    }
    dependencies: dict[str, set[str]] = {name: set() for name in classes}
    for name, cls in classes.items():
        for key_path, value, expected_type in cls.iter_inputs(raw_stages[name]):
            reference = str(value)
            stage = "" if "@" in reference else reference.partition(".")[0]
            if stage in classes:
                dependencies[name].add(stage)
            if outputs.get(reference) == expected_type or (
                stage in raw_stages and stage not in classes
            ):
                continue
            if (
                expected_type == "model"
                and stage not in raw_stages
                and _is_external_model(reference, base)
            ):
                address = resolve_model_address(reference, base)
                raw_stages[name] = overrides.with_value(raw_stages[name], list(key_path), address)
                continue
            problems.append(
                (
                    ("stages", name, *key_path),
                    _describe_invalid_reference(reference, expected_type, outputs, name),
                )
            )
    try:
        graphlib.TopologicalSorter(dependencies).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        message = f"these stages wait for each other: {' → '.join(cycle)}. Break the circle."
        problems.append((("stages", cycle[0]), message))
        return list(classes)
    order: list[str] = []
    while len(order) < len(dependencies):  # As written, wherever the references allow.
        order.append(
            next(
                candidate
                for candidate in dependencies
                if candidate not in order and dependencies[candidate] <= set(order)
            )
        )
    return order


def _is_external_model(reference: str, base: str) -> bool:
    return "/" in reference or "@" in reference or os.path.isdir(to_absolute(reference, base))


def _describe_invalid_reference(
    reference: str, expected_type: str, outputs: dict[str, str], stage_name: str
) -> str:
    candidates = [
        output
        for output, output_type in outputs.items()
        if output_type == expected_type and output.partition(".")[0] != stage_name
    ]
    parts = [output for output in candidates if output.startswith(f"{reference}.")]
    choices = f" Choose from: {', '.join(parts or candidates)}." if candidates else ""
    if reference in outputs:
        return (
            f'"{reference}" is a {outputs[reference]}, but this needs a {expected_type}.{choices}'
        )
    hint = "" if parts else suggest_closest(reference, candidates)
    return f'no stage makes a {expected_type} called "{reference}".{hint or choices}'


def _format_problems(
    problems: list[Problem], document: Document, override_texts: dict[KeyPath, str]
) -> str:
    def format_location(key_path: KeyPath) -> str:
        texts = (
            text for prefix, text in override_texts.items() if key_path[: len(prefix)] == prefix
        )
        return next(texts, None) or document.format_location(key_path)

    def get_line(problem: Problem) -> int:
        key_path = problem[0]
        return max(document.lines.get(key_path[:n], 0) for n in range(len(key_path) + 1))

    lines = []
    for key_path, message in sorted(problems, key=get_line):
        display_path = (
            key_path[1:] if key_path[:1] == ("stages",) and len(key_path) > 1 else key_path
        )
        lines.append(f"{format_location(key_path)}: {'.'.join(map(str, display_path))}: {message}")
    return "\n".join(lines)
