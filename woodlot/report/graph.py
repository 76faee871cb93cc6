"""Draws directed graphs: a run's stages, and its lineage."""

import graphlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from markupsafe import Markup, escape

from woodlot.report.charts import PHONE_WIDTH, render_svg, render_text, truncate_middle
from woodlot.store.artifacts import Manifest
from woodlot.store.lineage import Lineage, Node
from woodlot.units import format_count

_PAGE_WIDTH, _BOX_HEIGHT, _PADDING = 1060, 44, 10
_TITLE_CHAR_WIDTH, _DETAIL_CHAR_WIDTH = 8.4, 6.9
"""Widths in a broad system font, so that text stays inside its box."""

GridPosition = tuple[int, int]
"""A step along the flow, and a track across it."""


@dataclass(frozen=True)
class Box:
    title: str
    detail: str
    style: str
    parents: Sequence[str]


@dataclass(frozen=True)
class _Grid:
    down: bool
    width: int
    step_gap: int
    track_gap: int = 22

    @property
    def size(self) -> tuple[int, int]:
        """A box's size along the flow and across it."""
        return (_BOX_HEIGHT, self.width) if self.down else (self.width, _BOX_HEIGHT)

    def get_origin(self, position: GridPosition) -> tuple[int, int]:
        """Return the start of the box at `position`, along the flow and across it."""
        along, across = self.size
        return 2 + position[0] * (along + self.step_gap), 16 + position[1] * (
            across + self.track_gap
        )

    def to_page_coordinates(self, along: float, across: float) -> tuple[float, float]:
        """Return the page's x and y for the offsets `along` and `across` the flow."""
        return (across, along) if self.down else (along, across)


def draw_graph(
    boxes: Mapping[str, Box], label: str, down: bool = False, for_phone: bool = False
) -> Markup:
    """Return an SVG graph of `boxes`, which must be in topological order.

    It is vertical if `down` or `for_phone` is set, or if the chain would not fit the page.
    """
    positions = _assign_positions(boxes)
    steps = 1 + max(step for step, _ in positions.values())
    gap = 40 if steps <= 5 else 24
    grid = _Grid(down=False, width=min(160, (_PAGE_WIDTH + gap) // steps - gap), step_gap=gap)
    required_width = 2 * _PADDING + max(
        max(len(box.title) * _TITLE_CHAR_WIDTH, len(box.detail) * _DETAIL_CHAR_WIDTH)
        for box in boxes.values()
    )
    tracks = 1 + max(track for _, track in positions.values())
    if for_phone:
        box_width = max(100, (PHONE_WIDTH - 6) // tracks - 12)
        grid = _Grid(down=True, width=box_width, step_gap=20, track_gap=12)
    elif down or grid.width < min(required_width, 160):
        grid = _Grid(down=True, width=max(190, min(500, _PAGE_WIDTH // tracks - 22)), step_gap=28)
    body = [
        _render_edge(grid, positions[source], positions[name])
        for name, box in boxes.items()
        for source in box.parents
    ]
    corners = [grid.to_page_coordinates(*grid.get_origin(positions[name])) for name in boxes]
    text_width = grid.width - 2 * _PADDING
    for box, (x, y) in zip(boxes.values(), corners, strict=True):
        title = truncate_middle(box.title, int(text_width / _TITLE_CHAR_WIDTH))
        # Truncate the end: removing the middle could pair a name with the wrong number.
        max_characters = int(text_width / _DETAIL_CHAR_WIDTH)
        detail = (
            box.detail
            if len(box.detail) <= max_characters
            else f"{box.detail[: max_characters - 1]}…"
        )
        body.append(
            f'<g class="box {box.style}"><title>{escape(box.title)}: {escape(box.detail)}</title>'
            f'<rect x="{x}" y="{y}" width="{grid.width}" height="{_BOX_HEIGHT}" rx="6"/>'
            + render_text(x + _PADDING, y + 18, title, extra='class="name"')
            + render_text(x + _PADDING, y + 35, detail)
            + "</g>"
        )
    width = max(x for x, _ in corners) + grid.width + 2
    return render_svg(width, max(y for _, y in corners) + _BOX_HEIGHT + 4, label, body)


def _assign_positions(boxes: Mapping[str, Box]) -> dict[str, GridPosition]:
    positions: dict[str, GridPosition] = {}
    for name, box in boxes.items():
        # Reuse the track of the nearest parent if it is free, which keeps a chain straight.
        step, negated_track = max(
            ((positions[parent][0], -positions[parent][1]) for parent in box.parents),
            default=(-1, 0),
        )
        taken = {track for other_step, track in positions.values() if other_step == step + 1}
        positions[name] = (
            step + 1,
            next(track for track in (-negated_track, *range(len(boxes))) if track not in taken),
        )
    return positions


def _render_edge(grid: _Grid, source: GridPosition, target: GridPosition) -> str:
    def format_points(*pairs: tuple[float, float]) -> str:
        return " ".join("{:g} {:g}".format(*grid.to_page_coordinates(*pair)) for pair in pairs)

    def format_curve(along: float, exit_offset: float, entry_offset: float) -> str:
        middle = along + grid.step_gap / 2
        return "C" + format_points(
            (middle, exit_offset), (middle, entry_offset), (along + grid.step_gap, entry_offset)
        )

    (length, breadth), (start, side0), (end, side1) = (
        grid.size,
        *map(grid.get_origin, (source, target)),
    )
    start, exit_offset, entry_offset = start + length, side0 + breadth / 2, side1 + breadth / 2
    route = format_curve(start, exit_offset, entry_offset)
    if target[0] - source[0] > 1:  # Runs between two tracks, so as not to pass behind a box.
        lane, turn = side1 - grid.track_gap / 2, end - grid.step_gap
        route = (
            f"{format_curve(start, exit_offset, lane)}L{format_points((turn, lane))}"
            f"{format_curve(turn, lane, entry_offset)}"
        )
    arrow = f"m{format_points((-6, -4))}l{format_points((6, 4), (-6, 4))}"
    return f'<path class="edge" d="M{format_points((start, exit_offset))}{route}{arrow}"/>'


_MAX_SOURCE_BOXES = 3


def draw_lineage(manifests: Iterable[Manifest], for_phone: bool = False) -> Markup:
    """Return the lineage graph of `manifests`, in narrow boxes if `for_phone`.

    A study's trials are collapsed into one box, and so are the sources after the first few.
    """
    nodes = Lineage(manifests).nodes
    sources = [node.id for node in nodes.values() if node.type == "source"]
    collapsed_sources = set(
        sources[_MAX_SOURCE_BOXES - 1 :] if len(sources) > _MAX_SOURCE_BOXES else ()
    )
    box_names = {
        node_id: "more"
        if node_id in collapsed_sources
        else node.name
        if node.type == "trial"
        else node_id
        for node_id, node in nodes.items()
    }
    members: dict[str, list[Node]] = {}
    for node_id, node in nodes.items():
        members.setdefault(box_names[node_id], []).append(node)
    parents = {
        name: sorted({box_names[parent] for node in group for parent in node.parents})
        for name, group in members.items()
    }
    boxes = {
        name: _build_box(members[name], parent_names)
        for name, parent_names in _compute_transitive_reduction(parents).items()
    }
    return draw_graph(boxes, "The lineage", down=True, for_phone=for_phone)


def _compute_transitive_reduction(parents: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Return `parents` in topological order, without the edges that a longer path implies."""
    ancestors: dict[str, set[str]] = {}
    reduced = {}
    for name in graphlib.TopologicalSorter(parents).static_order():
        implied = {ancestor for parent in parents[name] for ancestor in ancestors[parent]}
        reduced[name] = [parent for parent in parents[name] if parent not in implied]
        ancestors[name] = implied.union(parents[name])
    return reduced


def _build_box(group: Sequence[Node], parent_names: Sequence[str]) -> Box:
    node = group[0]
    if node.type == "trial":
        return Box(format_count(len(group), "trial"), f"of {node.name}", "ran", parent_names)
    if len(group) > 1:
        return Box(format_count(len(group), "more file"), "listed below", "source", parent_names)
    if node.id.startswith(f"{node.type}-"):
        return Box(node.title, node.detail, "ran", parent_names)
    return Box(node.name.rpartition("/")[2], node.detail or node.type, "source", parent_names)
