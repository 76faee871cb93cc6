"""A column, as tables and models record it."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, TypedDict

ColumnType = Literal["number", "category", "text", "boolean", "datetime", "sparse"]
Task = Literal["classify", "regress"]
Label = str | int | float | bool


class Format(TypedDict, total=False):
    """How a column's text is parsed. Training detects it, and the model stores it."""

    decimal: str
    """A point or a comma. With neither, a point is decimal and a comma is refused."""
    unit: str
    """A currency or a percent sign, which is left off; or h:mm:ss, which is read as seconds."""
    flags: list[str]
    """Marks that are left off after a number, such as p for provisional."""
    order: str
    """The order in 01/02/2024: day_first, month_first or year_first. If unset, it is invalid."""
    first_year: int
    """The earliest year that two digits mean."""
    times: str
    """plain or zoned, as in training. `woodlot.data.types.zones` explains this and the next two."""
    zone: str
    offsets: list[str]
    timezone: str
    """The setting: the zone that plain times are in."""
    mixed: bool
    """Whether plain and zoned times may be mixed. A warning has then been emitted."""
    alike: str
    """What is normalized in categories: `spaces` that look alike; for `codes`, also a `0`."""
    missing: list[str]
    """Further values that mean missing."""
    exact: bool
    """Whether an expression reads zoned times as instants, and long integers unrounded. Those of
    earlier models do not."""


@dataclass(frozen=True)
class Column:
    """A column's name and type, and what training saw in it.

    In Arrow a number is int64, float32 or float64, a category or text is a string, a boolean is a
    bool, and a datetime is a timestamp in microseconds, with its zone if one is known. Missing
    values are nulls. A sparse column is a list of (index, value) for each row.
    """

    name: str
    type: ColumnType
    missing: int = 0
    categories: tuple[str, ...] = ()
    """A category column's values, sorted."""
    reading: Format = field(default_factory=lambda: Format())
    profile: dict[str, Any] = field(default_factory=dict)
    """Its distribution, for reports and for noticing drift."""
    expression: str | None = None
    """For a derived column, the SQL that computes it from one row of `sources`."""
    sources: tuple["Column", ...] = field(default=(), repr=False, compare=False)
    """Each may be derived in its turn, and shared with other columns: visit each only once."""

    @property
    def parsed_type(self) -> ColumnType:
        """The type as parsers, expressions and exports see it: text is a category to them."""
        return "category" if self.type == "text" else self.type

    @cached_property
    def derivation(self) -> list[Any]:
        """All that decides a derived column's values, for digests. Empty for any other.

        Written out, it would double with each step that reads a column twice. So past a size, a
        source's part is its hash.
        """
        if self.expression is None:
            return []
        parts = [[source.name, source.type, *source.derivation] for source in self.sources]
        if self.reading.get("exact") and self._expanded_size > _MAX_EXPANDED_SIZE:
            hashes = (hashlib.sha256(json.dumps(part).encode()).hexdigest() for part in parts)
            return [self.expression, *hashes]
        return [self.expression, *parts]

    @cached_property
    def _expanded_size(self) -> int:
        return 1 + sum(source._expanded_size for source in self.sources)

    @property
    def missing_numbers(self) -> list[float]:
        """The numbers among the values that mean missing, such as -1."""
        numbers = []
        for word in self.reading.get("missing", ()):
            with suppress(ValueError):
                numbers.append(float(word))
        return numbers

    def to_json(self) -> dict[str, Any]:
        """Return the column as JSON. Values are shared, as copying every category would be slow."""
        return self._serialize(set())

    def _serialize(self, serialized_names: set[str]) -> dict[str, Any]:
        """A derived source that is already `serialized_names` is stored as its name alone."""
        stored = {name: getattr(self, name) for name in _ALWAYS_STORED}
        if self.expression is None:
            return stored
        if self.name in serialized_names and self.reading.get("exact"):
            return {"name": self.name}
        serialized_names.add(self.name)
        sources = [source._serialize(serialized_names) for source in self.sources]
        return {**stored, "expression": self.expression, "sources": sources}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Column":
        """Return the column that `to_json` serialized as `stored`."""
        return cls._deserialize(stored, {})

    @classmethod
    def _deserialize(cls, stored: dict[str, Any], earlier: dict[str, "Column"]) -> "Column":
        if "type" not in stored:
            return earlier[stored["name"]]
        sources = tuple([cls._deserialize(source, earlier) for source in stored.get("sources", ())])
        categories = tuple(stored.get("categories", ()))
        earlier[stored["name"]] = cls(**{**stored, "categories": categories, "sources": sources})
        return earlier[stored["name"]]


_MAX_EXPANDED_SIZE = 256
_ALWAYS_STORED = ("name", "type", "missing", "categories", "reading", "profile")


def derivations(columns: Iterable[Column]) -> list[Any]:
    """Return what a digest must cover of the expressions of `columns`. Empty if they have none."""
    return [
        [column.name, *column.derivation] for column in columns if column.expression is not None
    ]


def format_label(label: Label) -> str:
    """Return `label` as text, with booleans in lower case."""
    return str(label).lower() if isinstance(label, bool) else str(label)
