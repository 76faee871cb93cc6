"""Settings for reading files. Each overrides something that is otherwise detected and reported."""

import codecs
import zoneinfo
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from woodlot.errors import suggest_closest
from woodlot.schemas.contract import StatedType
from woodlot.schemas.sql_text import Parameters, SqlText
from woodlot.schemas.stage import Names, Settings

DateOrder = Literal["day_first", "month_first", "year_first"]

_SEPARATOR_NAMES = {
    "tab": "\t",
    "\\t": "\t",
    "comma": ",",
    "semicolon": ";",
    "pipe": "|",
    "space": " ",
}


def _wrap_in_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple | dict) else [value]


def _validate_separator(value: str) -> str:
    value = _SEPARATOR_NAMES.get(value.lower(), value)
    if len(value) != 1 or not value.isascii() or value in '"\r\n':
        raise ValueError('a separator is one ASCII character, such as ";", or the word tab')
    return value


def _validate_encoding(value: str) -> str:
    try:
        "a".encode(value)
    except LookupError:
        raise ValueError(
            f'"{value}" is not an encoding; try utf-8, utf-16, cp1252 or gb18030'
        ) from None
    return codecs.lookup(value).name


def _validate_timezone(value: str) -> str:
    zones_by_lowercase = {name.lower(): name for name in zoneinfo.available_timezones()}
    if value.lower() not in zones_by_lowercase:
        hint = suggest_closest(value, zones_by_lowercase.values())
        raise ValueError(f'"{value}" is not a time zone, such as Europe/Berlin or UTC.{hint}')
    return zones_by_lowercase[value.lower()]


class ReadOptions(Settings):
    """Settings shared by every stage that reads a user's files."""

    format: (
        Literal["csv", "parquet", "feather", "orc", "jsonl", "xlsx", "arff", "libsvm"] | None
    ) = Field(default=None, description="The files' format. By default, found from their content.")
    separator: Annotated[str, AfterValidator(_validate_separator)] | None = Field(
        default=None, description="The character between cells, or `tab`. Guessed by default."
    )
    encoding: Annotated[str, AfterValidator(_validate_encoding)] | None = Field(
        default=None, description="Such as utf-8, cp1252 or gb18030. Guessed by default."
    )
    header: bool | None = Field(
        default=None, description="Whether the first row names the columns. Guessed by default."
    )
    skip_rows: int | None = Field(
        default=None, ge=0, description="Lines above the header. Guessed by default."
    )
    skip_footer: int | None = Field(
        default=None, ge=0, description="Filled rows under the table. Guessed by default."
    )
    names: Names | None = Field(
        default=None, description="Names for the columns, in order, in place of the file's own."
    )
    sheet: str | None = Field(
        default=None, description="One of a file's tables: a sheet, a JSON key or a zip member."
    )
    query: SqlText | None = Field(
        default=None, description="A SELECT for the database to run, where the URL names no table."
    )
    params: Parameters = Field(default={}, description="The value of each $name in the SQL.")
    decimal: Literal[".", ","] | None = Field(
        default=None, description="The decimal mark. Needed only where a file is ambiguous."
    )
    date_order: DateOrder | None = Field(
        default=None, description="How 01/02/2024 is read. Needed only where a file is ambiguous."
    )
    first_year: int | None = Field(
        default=None, ge=1000, le=9900, description="The earliest year that two digits can mean."
    )
    timezone: Annotated[str, AfterValidator(_validate_timezone)] | None = Field(
        default=None,
        description="Such as Europe/Berlin: the zone of plain times, and the clock of all times.",
    )
    missing: Annotated[
        list[str] | dict[str, Names],
        BeforeValidator(
            _wrap_in_list, json_schema_input_type=str | list[str] | dict[str, list[str]]
        ),
    ] = Field(default=[], description="Further values that mean missing: a list, or one by column.")
    flags: Names = Field(
        default=[], description="Marks to remove after numbers, such as p in `1297 p`."
    )
    types: dict[str, StatedType] = Field(
        default={}, description="Types by column, where the inferred one is not wanted."
    )

    def to_read_options(self) -> "ReadOptions":
        """Return only these settings, without those of the stage that holds them."""
        return ReadOptions(**{name: getattr(self, name) for name in ReadOptions.model_fields})
