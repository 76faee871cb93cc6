"""What every stage's settings are built from."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar, NewType, TypeVar, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from woodlot.errors import suggest_closest

Table = NewType("Table", str)
Model = NewType("Model", str)
TimeSeries = NewType("TimeSeries", str)
_REFERENCE_TYPES: dict[Any, str] = {Table: "table", Model: "model", TimeSeries: "series"}

_Product = TypeVar("_Product")
Input = Annotated[_Product, "input"]
"""A setting that names another stage's output: `data`, or `split.train`."""


def as_list(value: Any) -> Any:
    """Return `value` if it is a list or tuple, else a list of it alone."""
    return value if isinstance(value, list | tuple) else [value]


Names = Annotated[list[str], BeforeValidator(as_list, json_schema_input_type=str | list[str])]
"""A list of names, which may be written as one name."""


class Settings(BaseModel):
    """A group of settings. Unknown keys are errors, and `2024` may be a name."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Stage(Settings):
    """The settings of one stage of a pipeline."""

    outputs: ClassVar[dict[str, str]] = {}
    """Each output's name and type. The output named "" goes by the stage's own name."""

    kind: str
    fail_on: Names = Field(default=[], description="Codes of warnings that stop the run.")

    def get_references(self) -> dict[str, tuple[str, str]]:
        """Return, for each input that is set, the output that it names and the expected type.

        A setting that holds inputs by name gives one entry for each: `tables.orders`.
        """
        inputs = self.iter_inputs(dict(self))
        return {
            ".".join(key_path): (value, expected_type) for key_path, value, expected_type in inputs
        }

    @classmethod
    def iter_inputs(cls, raw: Mapping[str, Any]) -> Iterator[tuple[tuple[str, ...], Any, str]]:
        """Yield the key path, value and expected type of each input in the unvalidated `raw`
        settings.
        """
        for name, expected_type in cls.get_input_types().items():
            value = raw.get(name)
            if not any(
                get_origin(member) is dict
                for member in iter_nested_types(cls.model_fields[name].annotation)
            ):
                yield from [((name,), value, expected_type)] if value is not None else []
            elif isinstance(value, Mapping):
                yield from (
                    ((name, str(key)), reference, expected_type) for key, reference in value.items()
                )

    @classmethod
    def infer_defaults(
        cls, settings: Mapping[str, Any], stages: Mapping[str, Mapping[str, Any]]
    ) -> dict[str, Any]:
        """Return the defaults for `settings` that follow from the pipeline's other `stages`.

        Both arguments are raw and unvalidated.
        """
        return {}

    @classmethod
    def get_input_types(cls) -> dict[str, str]:
        """Return the expected output type of each setting that is an input."""
        return {
            name: _REFERENCE_TYPES[member]
            for name, field in cls.model_fields.items()
            for member in iter_nested_types(field.annotation)
            if isinstance(member, NewType) and member in _REFERENCE_TYPES
        }


def iter_nested_types(annotation: Any) -> Iterator[Any]:
    """Yield `annotation` and, recursively, its type arguments."""
    yield annotation
    for argument in get_args(annotation):
        yield from iter_nested_types(argument)


def get_warning_codes(stage: Stage) -> tuple[str, ...]:
    """Return the `WARNING_CODES` of the module of `stage`. With none, any code is accepted."""
    return getattr(inspect.getmodule(type(stage)), "WARNING_CODES", ())


def describe_unknown_warnings(codes: Sequence[str], known_codes: Sequence[str]) -> Iterator[str]:
    """Yield a message for each of `codes` not in `known_codes`: in `fail_on` it would never
    stop a run.
    """
    for code in codes if known_codes else ():
        if code not in known_codes:
            hint = (
                suggest_closest(code, known_codes)
                or f" Its warnings are: {', '.join(known_codes)}."
            )
            yield f'this stage has no warning "{code}".{hint}'
