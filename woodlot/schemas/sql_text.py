"""Settings that hold SQL, and the values that go with it as parameters."""

import datetime as dt
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ValidationInfo

from woodlot.schemas.locations import expand_dates


def _validate_sql_text(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty. Write the SQL, or remove the setting")
    if match := re.search(r"\{\s*date\s*([+-]\s*\d+\s*)?(:%[^}]*)?\}", text):
        raise ValueError(
            f'nothing is pasted into SQL. Write $day, and give it params: {{day: "{match[0]}"}}'
        )
    return text


def _resolve_parameter(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, dt.date):
        return value.isoformat()
    if not isinstance(value, str) or "{date" not in value:
        return value
    first, *others = expand_dates(value, (info.context or {}).get("date") or dt.date.today())
    if others:
        raise ValueError("a parameter is one value, so give the first and last day one each")
    return first


SqlText = Annotated[str, AfterValidator(_validate_sql_text)]
Parameters = dict[
    str, Annotated[bool | int | float | str | None, BeforeValidator(_resolve_parameter)]
]
"""Text may name the run's date, as a source may."""
