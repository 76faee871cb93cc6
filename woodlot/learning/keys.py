"""Reads the group and time columns that a holdout rule names, as one number for each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from woodlot.data import names, parts
from woodlot.data.formatting import quote_value
from woodlot.data.hashing import hash_rows
from woodlot.data.table import Table
from woodlot.data.types.text import flatten_values
from woodlot.errors import InputError, suggest_closest
from woodlot.executor import Executor
from woodlot.schemas.columns import Column
from woodlot.schemas.holdout import HoldoutRule, TimeOrder, parse_duration
from woodlot.units import format_count


@dataclass(frozen=True)
class TimeKeys:
    column: Column
    values: np.ndarray
    """Dates are in microseconds."""
    gap: float
    """In the units of `values`."""


def resolve_columns(rule: HoldoutRule, columns: Sequence[str]) -> HoldoutRule:
    """Returns `rule` with its columns spelled as in `columns`."""

    def resolve(setting: str, name: str) -> str:
        if (resolved := names.find(name, columns)) is None:
            raise InputError(
                f"The table has no column {quote_value(name)}, which {setting} names here or in an "
                f"earlier split.{suggest_closest(name, columns)}\nKeep it in the load and in every "
                "query. To split by it without learning from it, list it under id."
            )
        return resolved

    return HoldoutRule(
        tuple(resolve("group", name) for name in rule.groups),
        tuple(TimeOrder(resolve("time", order.column), order.gap) for order in rule.times),
    )


def read_group_keys(
    addresses: Sequence[str], groups: Sequence[str], executor: Executor
) -> np.ndarray:
    """Returns a hash for each row, equal for rows that any of the `groups` columns links."""
    hashes = [
        np.concatenate(list(executor.map(partial(_hash_part, name), addresses))) for name in groups
    ]
    return hashes[0] if len(hashes) == 1 else _link_groups(hashes)


def _hash_part(name: str, address: str) -> np.ndarray:
    return hash_rows(parts.read(address, [name]), [name])


def _link_groups(hashes: Sequence[np.ndarray]) -> np.ndarray:
    """The connected components of the graph whose nodes are values and whose edges are rows."""
    from scipy.sparse import coo_array, csgraph

    nodes, node_count = [], 0
    for column_hashes in hashes:
        distinct, indices = np.unique(column_hashes, return_inverse=True)
        nodes.append(indices + node_count)
        node_count += len(distinct)
    sources, targets = np.tile(nodes[0], len(nodes) - 1), np.concatenate(nodes[1:])
    graph = coo_array((np.ones(len(sources), bool), (sources, targets)), (node_count, node_count))
    components = csgraph.connected_components(graph, directed=False)[1]
    return np.asarray(components[nodes[0]], np.uint64)


def read_time_keys(table: Table, order: TimeOrder, executor: Executor) -> TimeKeys:
    """Returns each row's time in the column of `order`. Raises InputError if one has none."""
    name, column = order.column, table.get_column(order.column)
    if column.type not in ("datetime", "number"):
        raise InputError(
            f"Column {quote_value(name)} is read as a {column.type}, "
            "so it cannot order a split by time."
            f"\nGive its type in the load stage: types: {{{quote_value(name)}: datetime}}"
        )
    if column.missing:
        raise InputError(
            f"Column {quote_value(name)} is empty in {format_count(column.missing, 'row')}, "
            "which a split by "
            "time cannot place.\nDrop them in the load stage: nullable: false in the contract, "
            "with on_invalid: drop."
        )
    gap = convert_gap(order, column.type)
    values = np.concatenate(list(executor.map(partial(_read_times, name), table.addresses)))
    return TimeKeys(column, values, gap)


def convert_gap(order: TimeOrder, column_type: str) -> float:
    """Returns the gap of `order`: in microseconds for dates, else in the column's units."""
    if not order.gap:
        return 0
    if isinstance(order.gap, str):
        if column_type == "datetime":
            return round(parse_duration(order.gap) * 1e6)
        raise InputError(
            f"gap is the duration {order.gap}, but {quote_value(order.column)} holds numbers.\n"
            "Give gap as a number in that column's units, or load the column as a datetime."
        )
    if column_type == "datetime":
        raise InputError(
            f"gap is {order.gap:g} without a unit, but {quote_value(order.column)} holds dates.\n"
            f"Add the unit, as in gap: {order.gap:g}d"
        )
    return order.gap


def _read_times(name: str, address: str) -> np.ndarray:
    values = flatten_values(parts.read(address, [name])[name])
    values = values.cast(pa.int64()) if pa.types.is_timestamp(values.type) else values
    return np.asarray(values.to_numpy())
