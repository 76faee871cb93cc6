"""Divides a long list into pages."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

Item = TypeVar("Item")


@dataclass(frozen=True)
class Page(Generic[Item]):
    """Page `number` of `page_count`, counted from 1, in a list of `total_count` items."""

    items: Sequence[Item]
    number: int
    page_count: int
    total_count: int


def select_page(items: Sequence[Item], number: int, size: int) -> Page[Item]:
    """Return page `number` of `items`, or the nearest that exists. A page has `size` items."""
    page_count = max(1, -(-len(items) // size))
    number = min(max(number, 1), page_count)
    return Page(items[(number - 1) * size : number * size], number, page_count, len(items))
