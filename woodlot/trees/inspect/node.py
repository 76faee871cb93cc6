"""A node, and a step of a row's path, as users see them."""

from dataclasses import dataclass

from woodlot.schemas.columns import Label


@dataclass(frozen=True)
class Node:
    """A row goes left if its value is at most `threshold`, or is among `categories`."""

    index: int
    depth: int
    rows: int
    """Distinct training rows that reached it."""
    value: float | dict[Label, float]
    """The mean target, or each class's fraction. In a boosted tree, what it adds to the margin."""
    prediction: Label
    column: str | None = None
    part: str | None = None
    """Of a date: year, month, day, weekday or hour."""
    threshold: float | None = None
    """Infinite where the split only asks whether the value is missing."""
    categories: tuple[str, ...] | None = None
    missing_left: bool | None = None
    """Where missing values and unknown categories go."""
    left: int | None = None
    right: int | None = None

    @property
    def is_leaf(self) -> bool:
        return self.left is None

    @property
    def feature(self) -> str | None:
        return f"{self.column}.{self.part}" if self.part else self.column


@dataclass(frozen=True)
class Step:
    """A node on a row's path."""

    node: Node
    value: float | str | None = None
    """The row's value of the node's feature."""
    went_left: bool | None = None
