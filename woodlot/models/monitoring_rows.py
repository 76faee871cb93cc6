"""A monitor's daily figures as a table, whose columns do not depend on the model or the labels."""

import datetime as dt
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from woodlot.schemas.summary import Period

_SCHEMA = pa.schema(
    {"day": pa.date32(), "version": pa.string(), "measure": pa.string()}
    | dict.fromkeys(("value", "lower", "upper"), pa.float64())
    | {"drifted_columns": pa.string()}
)


def tabulate_days(days: Iterable[Period]) -> pa.Table:
    """Return a row for each measure of each of `days`. Day, version and measure identify it."""
    rows = [
        {"day": dt.date.fromisoformat(day["name"]), "version": day["version"], **measure}
        for day in days
        for measure in _iter_measures(day)
    ]
    return pa.Table.from_pylist(rows, _SCHEMA)


def _iter_measures(day: Period) -> Iterator[dict[str, Any]]:
    yield {"measure": "predictions", "value": day["predictions"]}
    yield {"measure": "labelled", "value": day["rows"]}
    yield {"measure": "mean", "value": day["mean"]}
    yield {
        "measure": "drift",
        "value": max(day["drift"].values(), default=None),
        "drifted_columns": ", ".join(day["drift"]) or None,
    }
    for name, value in day["metrics"].items():
        lower, upper = day["intervals"].get(name) or (None, None)
        yield {"measure": name, "value": value, "lower": lower, "upper": upper}
