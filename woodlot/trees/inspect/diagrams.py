"""A tree, or a row's path through it, as text and as SVG."""

import math
import re
import textwrap
from collections.abc import Sequence
from html import escape
from typing import Protocol

from woodlot.schemas.columns import format_label
from woodlot.trees.inspect.node import Node, Step
from woodlot.trees.predictor import TreePredictor
from woodlot.units import format_count

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8c6bb1", "#999933")
_TEXT_COLOUR, _MUTED_COLOUR, _LINE_COLOUR, _PATH_COLOUR = "#1f2933", "#52606d", "#9aa5b1", "#c2410c"
_HEIGHT, _ROW, _GAP, _MARGIN, _CHARACTER_WIDTH, _MAX_CHARACTERS = 54, 96, 12, 12, 7.0, 30
_MIN_WIDTH = 320


class SvgImage(str):
    """SVG text that a notebook renders inline."""

    def _repr_svg_(self) -> str:
        return str(self)


class Drawable(Protocol):
    model: TreePredictor
    number: int

    @property
    def role(self) -> str: ...

    def __getitem__(self, index: int) -> Node: ...


def format_condition(tree: Drawable, node: Node, max_categories: int = 6) -> str:
    """Returns the condition under which a row goes left at `node`."""
    name = node.feature
    if node.categories is not None:
        feature = next(candidate for candidate in tree.model.features if candidate.name == name)
        right = sorted(set(feature.categories or ()) - set(node.categories))
        if not right:
            return replace_control_characters(f"{name} is known")
        negated = len(right) < len(node.categories)
        categories = right if negated else node.categories
        if len(categories) == 1:
            return replace_control_characters(f"{name} {'≠' if negated else '='} {categories[0]}")
        omitted_count = len(categories) - max_categories
        category_list = ", ".join(categories[:max_categories]) + (
            f", +{omitted_count:,}" if omitted_count > 0 else ""
        )
        return replace_control_characters(
            f"{name} {'not in' if negated else 'in'} {{{category_list}}}"
        )
    assert node.threshold is not None
    if node.threshold == math.inf:
        return replace_control_characters(f"{name} is known")
    if any(column.name == name and column.type == "boolean" for column in tree.model.columns):
        return replace_control_characters(f"{name} is false")
    return replace_control_characters(f"{name} ≤ {_format_number(node.threshold)}")


def _format_short_condition(tree: Drawable, node: Node) -> str:
    for max_categories in (4, 3, 2, 1):
        if len(condition := format_condition(tree, node, max_categories)) <= _MAX_CHARACTERS:
            return condition
    if node.categories is not None and "{" in condition:
        return replace_control_characters(f"{node.feature} in a set of {len(node.categories):,}")
    return condition


def _format_number(value: float) -> str:
    """Returns seven significant digits, as in a float32, but never drops integer digits."""
    if 1e6 <= abs(value) < 1e17:
        return f"{value:.2f}".rstrip("0").rstrip(".")
    return f"{value:.7g}"


def _format_prediction(tree: Drawable, node: Node) -> str:
    if isinstance(node.value, dict):
        percentage = f"{node.value[node.prediction]:.0%}" + " of draws" * _is_bootstrapped(tree)
        return replace_control_characters(f"{format_label(node.prediction)} ({percentage})")
    sign = "+" if tree.role else ""
    return format(node.value, sign + (",.0f" if 1e4 <= abs(node.value) < 1e15 else ".4g"))


def _is_bootstrapped(tree: Drawable) -> bool:
    """Whether its rows were drawn with replacement."""
    return bool(tree.model.facts.get("settings", {}).get("bootstrap"))


def _format_row_count(tree: Drawable, node: Node) -> str:
    return format_count(node.rows, "distinct row" if _is_bootstrapped(tree) else "row")


def describe_row_counts(tree: Drawable) -> str:
    """Returns a sentence on what the row counts of `tree` mean."""
    root, facts = tree[0], tree.model.facts
    if "imported" in facts:
        return "Rows are as the imported file counts them."
    total = facts.get("rows", 0)
    count_text = f"{root.rows:,} of {total:,}" if total > root.rows else f"{root.rows:,}"
    if not _is_bootstrapped(tree):
        return (
            f"This tree was grown on {count_text} training rows. A node counts those that reach it."
        )
    statistic = "A share" if isinstance(root.value, dict) else "A mean"
    return (
        f"This tree drew its rows with replacement, and got {count_text} training rows. "
        f"{statistic} counts a row as often as it was drawn, and by any weight."
    )


def replace_control_characters(value: str) -> str:
    """Returns `value` with each control character replaced by U+FFFD."""
    return _CONTROL.sub("\ufffd", value)


def _format_missing_branch(tree: Drawable, node: Node) -> str:
    """Returns the branch of missing values, or "" if the column had none in training."""
    if any(column.name == node.column and column.missing for column in tree.model.columns):
        return "yes" if node.missing_left else "no"
    return ""


def render_text(tree: Drawable, depth: int | None) -> str:
    """Returns `tree` as indented text, down to `depth`."""
    lines, stack = [], [(0, "", "")]
    while stack:
        index, prefix, indent = stack.pop()
        node = tree[index]
        if node.left is None:
            lines.append(
                f"{prefix}{_format_prediction(tree, node)}  [{_format_row_count(tree, node)}]"
            )
        elif depth is not None and node.depth >= depth:
            lines.append(
                f"{prefix}{_format_prediction(tree, node)} …  [{_format_row_count(tree, node)}]"
            )
        else:
            missing = (
                f"; missing: {branch}" if (branch := _format_missing_branch(tree, node)) else ""
            )
            lines.append(
                f"{prefix}{format_condition(tree, node)}  "
                f"[{_format_row_count(tree, node)}{missing}]"
            )
            stack.append((node.left + 1, indent + "└─ no:  ", indent + "   "))
            stack.append((node.left, indent + "├─ yes: ", indent + "│  "))
    return "\n".join(lines)


def render_path(tree: Drawable, steps: Sequence[Step]) -> str:
    """Returns a line of text for each of `steps`."""
    lines = []
    for step in steps[:-1]:
        value = _format_number(step.value) if isinstance(step.value, float) else step.value
        observation = replace_control_characters(
            f"{step.node.feature} is {'missing' if value is None else value}"
        )
        branch = "yes" if step.went_left else "no"
        lines.append(
            f"{format_condition(tree, step.node)}?  {branch}: {observation}  "
            f"[{_format_row_count(tree, step.node)}]"
        )
    return "\n".join(
        [
            *lines,
            f"→ {_format_prediction(tree, steps[-1].node)}  "
            f"[{_format_row_count(tree, steps[-1].node)}]",
        ]
    )


def render_svg(tree: Drawable, depth: int | None, path: Sequence[Step]) -> str:
    """Returns `tree` as SVG down to `depth`. A row's `path` is always drawn to its leaf."""
    on_path = {step.node.index for step in path}
    nodes: list[Node] = []  # Parents before children, left before right.
    labels: dict[int, list[str]] = {}
    expanded, stack = set(), [0]
    while stack:
        node = tree[stack.pop()]
        nodes.append(node)
        # The last level is the widest, so a long percentage gets its own line there.
        prediction_lines = re.split(r" \((\d+% of draws)\)$", _format_prediction(tree, node))[:2]
        labels[node.index] = [
            *prediction_lines,
            _format_row_count(tree, node) + ("" if node.is_leaf else " …"),
        ]
        if node.left is not None and (depth is None or node.depth < depth or node.index in on_path):
            expanded.add(node.index)
            labels[node.index] = [
                _format_short_condition(tree, node),
                _format_prediction(tree, node),
                _format_row_count(tree, node),
            ]
            stack += [node.left + 1, node.left]
    widths = {
        index: 18
        + _CHARACTER_WIDTH * min(_MAX_CHARACTERS, max(11, *map(_measure_text_width, lines)))
        for index, lines in labels.items()
    }
    centres, width = _compute_centres(nodes, expanded, widths)
    top, heading = _MARGIN, ""
    if tree.role:
        title = f"Tree {tree.number}: {tree.role}"
        top = top + 24
        width = max(width, 2 * _MARGIN + _CHARACTER_WIDTH * _measure_text_width(title))
        position = f'x="{_MARGIN}" y="{_MARGIN + 10}" text-anchor="start"'
        heading = f'<text {position} fill="{_TEXT_COLOUR}">{escape(title)}</text>'
    height = top + _MARGIN + _HEIGHT + _ROW * max(node.depth for node in nodes)
    width = max(width, _MIN_WIDTH)
    for line in textwrap.wrap(
        describe_row_counts(tree), int((width - 2 * _MARGIN) / _CHARACTER_WIDTH)
    ):
        position = f'x="{_MARGIN}" y="{height + 10}" text-anchor="start"'
        heading = f'{heading}<text {position} fill="{_MUTED_COLOUR}">{line}</text>'
        height = height + 16
    numbers = [node.value for node in nodes if isinstance(node.value, float)] or [0.0]
    low, span = min(numbers), max(numbers) - min(numbers) or 1.0
    largest = max(map(abs, numbers)) or 1.0

    lines, boxes = [], []
    for node in nodes:
        x, y, box = centres[node.index], top + _ROW * node.depth, widths[node.index]
        if node.left is not None and node.index in expanded:
            sides = [(node.left, "yes"), (node.left + 1, "no")]
            for child, branch in sorted(sides, key=lambda side: side[0] in on_path):
                branch_label = branch + (
                    " or missing" if _format_missing_branch(tree, node) == branch else ""
                )
                lines.append(
                    _render_branch(x, y + _HEIGHT, centres[child], branch_label, child in on_path)
                )
        if isinstance(node.value, dict):
            colour = _COLOURS[list(node.value).index(node.prediction) % len(_COLOURS)]
            strength = node.value[node.prediction] ** 2
        elif tree.role:  # Blue adds, and orange takes away.
            colour, strength = _COLOURS[node.value < 0], abs(node.value) / largest
        else:
            colour, strength = _COLOURS[0], (node.value - low) / span
        shape = f'x="{x - box / 2:.1f}" y="{y}" width="{box:.1f}" height="{_HEIGHT}" rx="6"'
        stroke = (
            f'"{_PATH_COLOUR}" stroke-width="2.5"' if node.index in on_path else f'"{_LINE_COLOUR}"'
        )
        full = (
            format_condition(tree, node, 200)
            if node.left is not None
            else _format_prediction(tree, node)
        )
        boxes.append(
            f'<g><title>{escape(full)}</title><rect {shape} fill="{colour}" '
            f'fill-opacity="{0.05 + 0.35 * strength:.2f}" stroke={stroke}/>'
            f"{_render_caption(labels[node.index], x, y)}</g>"
        )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" aria-label="Tree {tree.number}" '
        f'viewBox="0 0 {width:.0f} {height}" width="{width:.0f}" height="{height}" '
        'font-family="Helvetica, Arial, sans-serif" font-size="12" text-anchor="middle">'
        f'<rect width="100%" height="100%" fill="#fff"/>{heading}{"".join(lines + boxes)}</svg>'
    )


def _measure_text_width(line: str) -> int:
    return sum(2 if ord(letter) >= 0x2E80 else 1 for letter in line)


def _compute_centres(
    nodes: list[Node], expanded: set[int], widths: dict[int, float]
) -> tuple[dict[int, float], float]:
    """Returns each node's x and the total width, with subtrees as close as their outlines allow."""
    outlines: dict[int, list[tuple[float, float]]] = {}
    child_offsets: dict[int, float] = {}
    for node in reversed(nodes):
        outline = [(-widths[node.index] / 2, widths[node.index] / 2)]
        if node.left is not None and node.index in expanded:
            left, right = outlines.pop(node.left), outlines.pop(node.left + 1)
            half = (max(a[1] - b[0] for a, b in zip(left, right, strict=False)) + _GAP) / 2
            child_offsets[node.index] = half
            for level in range(max(len(left), len(right))):
                first = left[level][0] - half if level < len(left) else right[level][0] + half
                last = right[level][1] + half if level < len(right) else left[level][1] - half
                outline.append((first, last))
        outlines[node.index] = outline
    centres = {0: _MARGIN - min(first for first, _ in outlines[0])}
    for node in nodes:
        if node.left is not None and node.index in expanded:
            centres[node.left] = centres[node.index] - child_offsets[node.index]
            centres[node.left + 1] = centres[node.index] + child_offsets[node.index]
    return centres, centres[0] + max(last for _, last in outlines[0]) + _MARGIN


def _render_branch(x: float, y: float, to_x: float, label: str, taken: bool) -> str:
    colour, thickness = (_PATH_COLOUR, 2.5) if taken else (_LINE_COLOUR, 1.2)
    anchor, offset = ("start", 5) if to_x < x else ("end", -5)
    return (
        f'<path d="M{x:.1f} {y}v14H{to_x:.1f}V{y + _ROW - _HEIGHT}" fill="none" '
        f'stroke="{colour}" stroke-width="{thickness}"/>'
        f'<text x="{to_x + offset:.1f}" y="{y + 31}" text-anchor="{anchor}" font-size="10" '
        f'fill="{_MUTED_COLOUR}">{label}</text>'
    )


def _render_caption(lines: list[str], x: float, y: float) -> str:
    top, parts = y + _HEIGHT / 2 - 7.5 * len(lines) + 11.5, []
    for number, line in enumerate(lines):
        if len(line) > _MAX_CHARACTERS:  # The end holds the threshold, so the middle goes.
            line = line[: _MAX_CHARACTERS - 14] + "…" + line[-13:]
        style = f'fill="{_MUTED_COLOUR}"' if number else f'fill="{_TEXT_COLOUR}" font-weight="bold"'
        parts.append(f'<text x="{x:.1f}" y="{top + 15 * number}" {style}>{escape(line)}</text>')
    return "".join(parts)
