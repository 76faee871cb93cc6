"""Rules that keep a holdout's rows separate from its training rows."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

_UNIT_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}


def parse_duration(text: str) -> float:
    """Return the duration `text` in seconds. `m` is no unit, as it could mean minutes or months."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*(s|min|h|d|w)", text.strip())
    if not match:
        raise ValueError("write a duration as 90s, 10min, 12h, 30d or 4w, or a number of 0 or more")
    return float(match[1]) * _UNIT_SECONDS[match[2]]


def _validate_gap(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"[\d.]+", value):
        value = float(value)
    if isinstance(value, bool) or not (isinstance(value, int | float) and 0 <= value < 1e300):
        parse_duration(str(value))
    return value


Gap = Annotated[Annotated[float, Field(ge=0)] | str, BeforeValidator(_validate_gap)]
"""A duration for a date column, or a number in the units of a number column."""


@dataclass(frozen=True)
class TimeOrder:
    """Training rows precede validation rows in `column`, by more than `gap`."""

    column: str
    gap: float | str | None = None


@dataclass(frozen=True)
class HoldoutRule:
    """The `group`, `time` and `gap` of every split that a table came through, the last one last.

    It is false if rows may be drawn at random.
    """

    groups: tuple[str, ...] = ()
    times: tuple[TimeOrder, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.groups or self.times)

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.groups, *(order.column for order in self.times))

    def extend(
        self, group: str | None = None, time: str | None = None, gap: float | str | None = None
    ) -> "HoldoutRule":
        """Return the rule with a later split's `group`, `time` and `gap` added.

        Without `time`, `gap` applies to the inherited time column.
        """
        groups, times = self.groups, self.times
        if group:
            groups = (*(name for name in groups if name.casefold() != group.casefold()), group)
        if gap is not None and times and not time:
            time = times[-1].column
        if time:
            orders = {order.column.casefold(): order for order in times}
            inherited = orders.pop(time.casefold(), TimeOrder(time))
            times = (*orders.values(), TimeOrder(time, inherited.gap if gap is None else gap))
        return HoldoutRule(groups, times)

    def merge(self, other: "HoldoutRule") -> "HoldoutRule":
        """Return the rule with the groups and times of `other` added."""
        rule = self
        for group in other.groups:
            rule = rule.extend(group=group)
        for order in other.times:
            rule = rule.extend(time=order.column, gap=order.gap)
        return rule

    def drop_columns(self, columns: Collection[str]) -> "HoldoutRule":
        """Return the rule without the groups and times in `columns`."""
        return HoldoutRule(
            tuple(name for name in self.groups if name not in columns),
            tuple(order for order in self.times if order.column not in columns),
        )

    def describe(self) -> str:
        """Return a phrase such as `by "customer" and "day"`, or `at random`."""
        return "by " + " and ".join(f'"{name}"' for name in self.columns) if self else "at random"

    def to_key(self) -> dict[str, int | str]:
        """Return the rule's entries for the key of a stage or checkpoint that depends on it."""
        times = (
            order.column if order.gap is None else f"{order.column} (gap {order.gap})"
            for order in self.times
        )
        entries = {"group": ", ".join(self.groups), "time": ", ".join(times)}
        return {name: value for name, value in entries.items() if value}


RANDOM_ROWS = HoldoutRule()
