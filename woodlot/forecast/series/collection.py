"""A collection of series, partitioned into panels that each fit in a worker's memory."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from woodlot import notices
from woodlot.forecast.series.panel import Panel
from woodlot.forecast.series.spec import SeriesSpec
from woodlot.store import documents, files
from woodlot.units import format_count

FORMAT = 1
_INDEX_FILE = "parts.json"
Part = Panel | str
"""A panel in memory, or its directory."""


@dataclass(frozen=True)
class Collection:
    spec: SeriesSpec
    where: str
    parts: Sequence[Part]
    """Each part holds complete series. Parts are ordered by series name."""
    series: int
    steps: int
    first: int
    last: int
    """The last step of history that any series has."""

    @classmethod
    def from_panel(cls, panel: Panel) -> Self:
        """Return a collection whose only part is `panel`."""
        span = int(panel.first.min()), int(panel.last.max())
        return cls(
            panel.spec, panel.where, [panel], len(panel.names), int(panel.lengths.sum()), *span
        )

    @classmethod
    def concatenate(cls, collections: Sequence[Self]) -> Self:
        """Return one collection with the parts of all `collections`."""
        return replace(
            collections[0],
            parts=[part for collection in collections for part in collection.parts],
            series=sum(collection.series for collection in collections),
            steps=sum(collection.steps for collection in collections),
            first=min(collection.first for collection in collections),
            last=max(collection.last for collection in collections),
        )

    def save_index(self, directory: str) -> None:
        """Write the index to `directory`, whose parts are named by `get_part_directory`."""
        index = vars(self) | {"spec": self.spec.to_json(), "parts": len(self.parts)}
        documents.write(files.join(directory, _INDEX_FILE), FORMAT, index)

    @classmethod
    def open(cls, directory: str) -> Self:
        """Return the collection in `directory`, which holds indexed parts or one panel."""
        if not files.exists(address := files.join(directory, _INDEX_FILE)):
            return cls.from_panel(Panel.open(directory))
        index = documents.read(address, FORMAT)
        parts = [get_part_directory(directory, part_index) for part_index in range(index["parts"])]
        index |= {"spec": SeriesSpec.from_json(index["spec"]), "parts": parts}
        return cls(**index)


def get_part_directory(directory: str, part_index: int) -> str:
    """Return the path of part `part_index` under `directory`."""
    return files.join(directory, f"part-{part_index:05}")


def open_part(part: Part) -> Panel:
    """Return `part` as a Panel, reading it if it is a directory."""
    return Panel.open(part) if isinstance(part, str) else part


def emit_merged_notices(notices_by_part: Iterable[Sequence[notices.Notice]]) -> None:
    """Emit the first part's notices for each level and code, with a count of differing parts."""
    groups: dict[tuple[str, str], list[list[notices.Notice]]] = {}
    for part_notices in notices_by_part:
        for key in dict.fromkeys((item.level, item.code) for item in part_notices):
            groups.setdefault(key, []).append(
                [notice for notice in part_notices if (notice.level, notice.code) == key]
            )
    for first, *others in groups.values():
        other_count = format_count(sum(item != first for item in others), "more part")
        suffix = f"\nThat is of one part of the series, and {other_count} had the like."
        has_differences = any(item != first for item in others)
        notices.emit_notices(
            *(replace(item, message=item.message + suffix * has_differences) for item in first)
        )
