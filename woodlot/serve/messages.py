"""The server's request and responses as Pydantic models, which define its OpenAPI schema."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    ValidationError,
    WithJsonSchema,
    create_model,
)
from typing_extensions import TypedDict

from woodlot.errors import InputError
from woodlot.models.interface import Forecaster, Model
from woodlot.schemas.columns import Column

_Value = str | int | float | bool | None
_ID = Annotated[
    str | int | None,
    WithJsonSchema({"type": ["string", "integer"], "description": "Repeated in the answer"}),
]

_DESCRIPTIONS = {"category": "A category", "text": "Free text", "datetime": "ISO 8601"}


class Answer(BaseModel):
    predictions: list[dict[str, Any]] = Field(description="As `woodlot predict` names them.")
    version: str = Field(description="NAME@NUMBER, or the start of the model's digest.")
    warnings: list[str] = []
    notes: list[str] = []
    metadata: dict[str, list[str]] = Field(
        {}, description="The warnings and notes again: Vertex AI's :predict passes on only this."
    )


class Refusal(BaseModel):
    error: str
    version: str


class Parameters(BaseModel):
    reasons: int | None = Field(None, ge=0, le=100, description="How many, for each answer.")


Columns = dict[str, list[Any]]


class RequestParser:
    """Reads one model's requests. An instance is an object by column name, or a list in order."""

    def __init__(self, model: Model, ids: Sequence[str] = ()) -> None:
        columns = model.inputs.raw
        self._names, self._ids = [column.name for column in columns], ids
        fields = {column.name: _build_field_type(column) for column in columns}
        fields |= {name: _ID for name in ids if name not in fields}
        self._fields = list(fields)
        row = {column.name: _build_example_value(column) for column in columns}
        row |= {name: "1" for name in ids if name not in row}
        self.example = model.example_history(row) if isinstance(model, Forecaster) else [row]
        instance: Any = TypedDict("Instance", fields)  # type: ignore[misc]
        instances = list[Annotated[instance, BeforeValidator(self._convert_list_to_dict)]]
        self._model: Any = create_model(
            "Request",
            instances=(instances, Field(min_length=1)),
            parameters=(Parameters | None, None),
        )

    def build_schema(self) -> dict[str, Any]:
        """Return the JSON Schema of a request, with its definitions inlined."""
        schema: dict[str, Any] = self._model.model_json_schema()
        definitions, properties = schema.pop("$defs"), schema["properties"]
        properties["instances"]["items"] = definitions["Instance"]
        properties["parameters"] = definitions["Parameters"]
        return schema

    def read(self, body: bytes) -> tuple[Columns, Columns, int | None]:
        """Return the model's columns, the ids, and the requested reason count in `body`."""
        try:
            request = self._model.model_validate_json(body)
        except ValidationError as error:
            raise InputError(self._format_validation_error(error.errors()[0])) from None
        rows, ids = (
            {name: [row[name] for row in request.instances] for name in names}
            for names in (self._names, self._ids)
        )
        return rows, ids, request.parameters and request.parameters.reasons

    def _convert_list_to_dict(self, instance: Any) -> Any:
        is_positional = isinstance(instance, list) and len(instance) == len(self._fields)
        return dict(zip(self._fields, instance, strict=True)) if is_positional else instance

    def _format_validation_error(self, error: Any) -> str:
        match error["type"], error["loc"]:
            case "json_invalid", _:
                return f"The body is not JSON: {error['ctx']['error']}."
            case _, ("parameters", *_):
                return 'The field "parameters" must be like {"reasons": 3}.'
            case "missing", (_, row, name):
                return f'instances[{row}] has no field "{name}". Send null for no value.'
            case _, (_, row, name, *_):
                return f'instances[{row}]: the field "{name}" must be one value.'
            case _, (_, row):
                values = f"{len(self._fields)} values: {', '.join(self._fields)}"
                return f"instances[{row}] must be an object, or a list of {values}."
        return 'The field "instances" must be a list of rows: {"instances": [{...}]}'


def _build_field_type(column: Column) -> Any:
    """Accept any scalar, which the model parses as it would in a file."""
    description = _DESCRIPTIONS.get(column.type, "")
    if missing := column.reading.get("missing"):
        description = f"{description}; missing if {', '.join(missing)}".removeprefix("; ")
    json_type = column.type if column.type in ("number", "boolean") else "string"
    schema = WithJsonSchema({"type": [json_type, "null"], "description": description})
    value: Any = Any if column.type == "sparse" else _Value
    return Annotated[value, schema]


def _build_example_value(column: Column) -> Any:
    """Return a synthetic value, because training values may be personal data."""
    if column.type == "sparse":
        return f"{column.profile.get('min', 1)}:1"
    return {"number": 1, "boolean": True, "datetime": "2024-11-25"}.get(column.type, "text")
