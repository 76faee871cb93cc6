"""A load's `derive` and `where`: their inputs, and the rows and columns that they produce."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from woodlot.data import derived
from woodlot.data.formatting import format_list, quote_value
from woodlot.data.parameters import bind_parameters, list_parameters
from woodlot.data.read.validation_errors import RuleViolation
from woodlot.data.types import zones
from woodlot.data.types.convert import convert
from woodlot.data.types.text import to_mask
from woodlot.errors import InputError
from woodlot.notices import Notice
from woodlot.schemas.columns import Column
from woodlot.schemas.stages.load import Load


@dataclass(frozen=True)
class DerivationPlan:
    """The untyped expressions and their dependencies. Column names are as in the files."""

    expressions: Mapping[str, str] = field(default_factory=dict)
    reads: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    where: str | None = None
    where_reads: tuple[str, ...] = ()
    parameters: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def from_settings(
        cls, settings: Load, columns: Sequence[str], expressions: Mapping[str, str]
    ) -> "DerivationPlan":
        """Return the plan for `expressions` and the `where` of `settings`, over `columns`."""
        if not (expressions or settings.where or settings.params):
            return cls()
        from woodlot.data.expressions import definitions
        from woodlot.data.expressions.validation import validate_expression

        reads, where = definitions.find_all_sources(expressions, columns), settings.where
        used_parameters = validate_expression(where, "where").parameters if where else ()
        query_only = set(list_parameters(settings.query)).difference(used_parameters)
        values = {name: value for name, value in settings.params.items() if name not in query_only}
        parameters = bind_parameters(values, used_parameters, "where")
        where_reads = definitions.find_sources(where, "where", [*columns, *reads]) if where else ()
        return cls(expressions, reads, where, where_reads, parameters)

    def list_dependencies(self, names: Iterable[str]) -> list[str]:
        """Return `names`, and all the columns that they are derived from."""
        dependencies = list(names)
        seen = set(dependencies)
        for name in dependencies:
            dependencies += [source for source in self.reads.get(name, ()) if source not in seen]
            seen.update(self.reads.get(name, ()))
        return dependencies

    def list_raw_columns(self, names: Iterable[str]) -> list[str]:
        """Return the file columns needed to produce the columns `names`."""
        return [
            name for name in self.list_dependencies(dict.fromkeys(names)) if name not in self.reads
        ]

    def reject_target_leakage(self, features: Sequence[str], target: str | None) -> None:
        """Raise InputError if `features` derive from `target`, or include all of its sources."""
        for name in features:
            if target in self.list_dependencies([name]):
                raise InputError(
                    f"derive.{name} reads the target {quote_value(target)}, which would leak it, "
                    "and which a model does not have when it predicts.\n"
                    "Derive it from other columns."
                )
        origin = self.list_raw_columns([target]) if target and target in self.reads else []
        if origin and set(origin) <= set(self.list_raw_columns(features)):
            raise InputError(
                f"The target {quote_value(target)} is derived from "
                f"{format_list(origin)} alone, which the "
                "model would be given too.\nExclude what is not known when it predicts, and "
                "derive no feature from that."
            )

    def align_time_zones(self, raw_columns: Sequence[Column]) -> tuple[list[Column], list[Notice]]:
        """Return `raw_columns`, with instants where `derive` needs their offsets, and notices."""
        changed = _convert_to_instants(raw_columns, self.expressions, "derive")
        zone_names = sorted({str(zones.get_zone_name(column)) for column in changed.values()})
        message = (
            f"derive compares or subtracts {format_list(list(changed))}, "
            "so those times are read on one "
            f"clock ({format_list(zone_names)}). The timezone setting chooses another."
        )
        emitted = [Notice("note", "time_zone", message)] if changed else []
        return [changed.get(column.name, column) for column in raw_columns], emitted

    def build_derivation(self, raw_columns: Sequence[Column]) -> "Derivation":
        """Return the typed derivation, given the `raw_columns` that are read."""
        if not (self.expressions or self.where):
            return Derivation()
        from woodlot.data.expressions.definitions import define_column

        columns_by_name = {
            column.name: replace(column, categories=(), profile={}) for column in raw_columns
        }
        for name, text in self.expressions.items():
            if (
                set(self.reads[name]) <= columns_by_name.keys()
            ):  # Else it is excluded, and nothing reads it.
                sources = [columns_by_name[source] for source in self.reads[name]]
                columns_by_name[name] = define_column(name, text, sources, f"derive.{name}")
        where, instants = None, {}
        if self.where:
            # Only the filter reads these as instants, so that it does not change the table.
            dependencies = {
                key: expression
                for key, expression in self.expressions.items()
                if key in self.list_dependencies(self.where_reads)
            }
            instants = _convert_to_instants(raw_columns, {**dependencies, "": self.where}, "where")
            filter_columns = columns_by_name | instants
            for name, text in dependencies.items() if instants else ():
                filter_columns[name] = define_column(
                    name, text, [filter_columns[source] for source in self.reads[name]], "where"
                )
            sources = [filter_columns[source] for source in self.where_reads]
            where = define_column("where", self.where, sources, "where", self.parameters)
            if where.type != "boolean":
                raise InputError(
                    f"where: {quote_value(self.where)} gives a {where.type}, not true or false.\n"
                    "Compare it with something, as in amount > 0"
                )
        columns = tuple(
            columns_by_name[name] for name in self.expressions if name in columns_by_name
        )
        return Derivation(columns, where, self.parameters, tuple(instants.values()))


@dataclass(frozen=True)
class Derivation:
    """What a worker needs in order to filter a batch and derive its columns."""

    columns: tuple[Column, ...] = ()
    where: Column | None = None
    parameters: Mapping[str, Any] = field(default_factory=dict)
    where_instants: tuple[Column, ...] = ()
    """Columns with offsets, as `where` reads them."""

    def select_columns(self, names: Iterable[str]) -> "Derivation":
        """Return the derivation with only the derived columns in `names`."""
        required = set(names)
        return replace(
            self, columns=tuple(column for column in self.columns if column.name in required)
        )

    def apply_filter(
        self, rows: pa.Table, raw: pa.Table, parse_violations: Sequence[RuleViolation]
    ) -> tuple[np.ndarray, list[RuleViolation]]:
        """Return a mask of the `rows` to keep, and the violations from evaluating `where`.

        A row is kept if it meets `where`, or cannot be evaluated and so must be reported. `raw` has
        the same rows before conversion, and `parse_violations` their conversion errors.
        """
        from woodlot.data.expressions.program import get_program

        assert self.where is not None
        needed = [source.name for source in derived.list_raw_columns([self.where])]
        arrays = {name: rows[name] for name in needed}
        arrays |= {
            column.name: convert(raw[column.name], column)[0] for column in self.where_instants
        }
        computed, violations = derived.Deriver(self.where.sources).compute(pa.table(arrays))
        ((condition, failed),) = get_program([self.where]).run(computed, self.parameters)
        violations += [derived.build_failure_violation(self.where, failed)] if len(failed) else []
        keep = to_mask(condition).copy()
        for violation in (
            *violations,
            *(
                parse_violation
                for parse_violation in parse_violations
                if parse_violation.column in needed
            ),
        ):
            keep[violation.rows] = True
        return keep, violations

    def add_derived_columns(self, rows: pa.Table) -> tuple[pa.Table, list[RuleViolation]]:
        """Return `rows` with the derived columns appended, and the violations from
        computing them.
        """
        computed, violations = derived.Deriver(self.columns).compute(rows)
        for column in self.columns:
            values = computed[column.name]
            rows = rows.append_column(derived.build_field(column, values.type), values)
        return rows, violations


def _convert_to_instants(
    columns: Sequence[Column], expressions: Mapping[str, str], setting: str
) -> dict[str, Column]:
    """Return the offset `columns` that `expressions` use as instants, changed to parse as such."""
    with_offsets = [column for column in columns if "offsets" in column.reading]
    if not (with_offsets and expressions):
        return {}
    from woodlot.data.expressions.time_uses import TimeUses

    zoned_names = (column.name for column in columns if column.reading.get("times") == "zoned")
    uses = TimeUses.from_columns(zoned_names)
    for name, text in expressions.items():
        uses.visit_expression(text, name)
    selected = [column for column in with_offsets if column.name in uses.as_instants]
    if not selected:
        return {}
    offsets = {offset for column in selected for offset in column.reading["offsets"]}
    if (zone := zones.find_fixed_zone(offsets)) is None:
        uses.reject_mixed_uses([column.name for column in selected], setting)
    return {column.name: zones.as_instants(column, zone or "UTC") for column in selected}
