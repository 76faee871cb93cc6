"""Chooses the columns with UTC offsets that a query must see as instants."""

from collections.abc import Iterable, Mapping

import pyarrow.compute as pc

from woodlot import notices
from woodlot.data.database import quote_identifier
from woodlot.data.expressions.time_uses import TimeUses
from woodlot.data.expressions.validation import validate_expression
from woodlot.data.formatting import format_list, quote_value
from woodlot.data.sql.query import QUERY_LABEL, Query
from woodlot.data.table import Table
from woodlot.data.types import zones
from woodlot.errors import InputError


def choose_instants(
    query: Query, derive: Mapping[str, str], tables: Mapping[str, Table], zone: str
) -> frozenset[str]:
    """Return the offset columns of `tables` that `query` must read as instants.

    `derive` maps derived column names to SQL expressions. `zone` is the session time zone.
    """
    columns = [(table, column) for table in tables.values() for column in table.columns]
    with_offsets = [
        (table, column.name) for table, column in columns if "offsets" in column.reading
    ]
    if not with_offsets:
        return frozenset()
    uses = TimeUses.from_columns(
        column.name for _, column in columns if column.reading.get("times") == "zoned"
    )
    uses.visit_query(query.tree)
    # `derive` is also evaluated at prediction time, on rows with arbitrary UTC offsets.
    derive_uses = TimeUses(dict(uses.origins))
    for name, text in derive.items():
        derive_uses.visit_expression(validate_expression(text, f"derive.{name}").text, name)
    required = uses.as_instants | derive_uses.as_instants
    selected = [(table, name) for table, name in with_offsets if name in required]
    selected_names = frozenset(name for _, name in selected)
    offsets = {offset for name in selected_names for offset in list_offsets(tables.values(), name)}
    needs_only_differences = not (
        uses.as_absolute or derive_uses.as_instants or required - selected_names
    )
    # With one UTC offset, local times have the same order and differences as instants.
    if not selected or (len(offsets) <= 1 and needs_only_differences):
        return frozenset()
    for table, name in selected:
        if not _has_instants(table, name):
            raise InputError(
                f"{QUERY_LABEL} uses {quote_value(name)} as an instant, but an earlier query kept "
                "only its wall clock.\n"
                "Set timezone in the load stage that reads this column, as in timezone: UTC"
            )
    uses.as_wall_clocks |= derive_uses.as_wall_clocks
    uses.reject_mixed_uses(selected_names, QUERY_LABEL)
    notices.note(
        "time_zone",
        f"{QUERY_LABEL} compares or subtracts {format_list(sorted(selected_names))}, so it "
        f"converts them to time zone {zone}. To change it, set timezone in their load stage.",
    )
    return selected_names


def _has_instants(table: Table, name: str) -> bool:
    return zones.get_instant_name(name) in table.list_stored_names()


def list_offsets(tables: Iterable[Table], name: str) -> list[str]:
    """Return the UTC offsets of column `name` in `tables`, from the stored rows if possible."""
    offsets: set[str] = set()
    for table in tables:
        if not _has_instants(table, name):
            readings = (column.reading for column in table.columns if column.name == name)
            offsets.update(*(reading.get("offsets", ()) for reading in readings))
            continue
        for index in range(len(table.parts)):
            rows = table.read_part(index, [name, zones.get_instant_name(name)])
            offset_microseconds = pc.subtract(*(values.cast("int64") for values in rows.columns))
            offset_minutes = (
                value // 60_000_000
                for value in offset_microseconds.unique().drop_null().to_pylist()
            )
            offsets.update(map(zones.format_offset, offset_minutes))
    return sorted(offsets)


def get_projection(table: Table, instant_names: frozenset[str]) -> str:
    """Return the select list of `table`, with the columns `instant_names` read as instants."""
    return ", ".join(
        f"{quote_identifier(zones.get_instant_name(column.name))} AS "
        f"{quote_identifier(column.name)}"
        if column.name in instant_names and "offsets" in column.reading
        else quote_identifier(column.name)
        for column in table.columns
    )
