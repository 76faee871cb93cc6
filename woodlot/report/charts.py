"""Small SVG charts, built as strings.

Every run writes a report, even if all its stages are reused. Five charts take 0.014 s here, and 1.0
s in Matplotlib with its import.
"""

import datetime as dt
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle

from markupsafe import Markup, escape

from woodlot.schemas.summary import Period

COLOURS = ("#2f6f4f", "#c4622d", "#3b6ea5", "#8a5a9e", "#a08a1c", "#5f6b73")
PHONE_WIDTH = 350
"""The width in pixels of a drawing that fits a phone without being scaled."""
_WIDTH, _HEIGHT = 340, 250
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 14, 10, 42
Points = Sequence[Sequence[float]]


def truncate_middle(text: object, length: int) -> str:
    """Return `text` on one line, shortened to `length` with an ellipsis in the middle."""
    text = " ".join(str(text).split())
    tail_length = length // 3  # Long names often differ only at the end.
    return (
        text if len(text) <= length else f"{text[: length - tail_length - 1]}…{text[-tail_length:]}"
    )


def render_svg(width: float, height: float, label: str, body: Sequence[str]) -> Markup:
    """Return an SVG element of `width` by `height`, with `body` and the accessible `label`."""
    return Markup(
        f'<svg viewBox="0 0 {width:g} {height:g}" width="{width:g}" role="img" '
        f'aria-label="{escape(label)}">{"".join(body)}</svg>'
    )


def render_text(x: float, y: float, content: object, anchor: str = "start", extra: str = "") -> str:
    """Return an SVG text element with the escaped `content` at `x`, `y`."""
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" {extra}>{escape(content)}</text>'


def format_short_number(value: float) -> str:
    """Return `value` with up to five significant digits and any k, M or G suffix."""
    for scale, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= scale * (10 if suffix == "k" else 1):
            return f"{value / scale:.5g}{suffix}"
    return f"{value + 0:.5g}"


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    label: Callable[[float], str] = format_short_number
    max_intervals: int = 5
    """The most intervals between ticks. Long labels need fewer."""

    @classmethod
    def from_values(
        cls,
        title: str,
        values: Sequence[float],
        label: Callable[[float], str] = format_short_number,
    ) -> "Axis":
        """Return an axis that covers the finite `values`, with a margin."""
        finite = [value for value in values if math.isfinite(value)] or [0.0]
        low, high = min(finite), max(finite)
        margin = (high - low) * 0.03 or abs(high) * 0.1 or 1
        return cls(title, low - margin, high + margin, label)

    def compute_ticks(self) -> list[float]:
        """Return the tick values, at multiples of 1, 2 or 5 times a power of ten."""
        raw_step = (self.high - self.low) / self.max_intervals
        unit = 10 ** math.floor(math.log10(raw_step))
        step = unit * next(factor for factor in (1, 2, 5, 10) if factor * unit >= raw_step * 0.999)
        first, last = math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9)
        return [index * step for index in range(first, last + 1)]

    def to_fraction(self, value: float) -> float:
        """Return the position of `value` on the axis, clipped to [0, 1]."""
        return (min(max(value, self.low), self.high) - self.low) / (self.high - self.low)


class Plot:
    def __init__(self, x: Axis, y: Axis, width: int = _WIDTH) -> None:
        self.x, self.y, self.width = x, y, width
        self.marks: list[str] = []
        self.legend: list[tuple[str, str]] = []

    def to_pixels(self, x: float, y: float) -> tuple[float, float]:
        """Return the pixel coordinates of the data point `x`, `y`."""
        return (
            _LEFT + self.x.to_fraction(x) * (self.width - _LEFT - _RIGHT),
            _HEIGHT - _BOTTOM - self.y.to_fraction(y) * (_HEIGHT - _TOP - _BOTTOM),
        )

    def _format_points(self, points: Points) -> str:
        return " ".join("{:.1f},{:.1f}".format(*self.to_pixels(x, y)) for x, y in points)

    def add_line(self, points: Points, colour: str, name: str = "", dashed: bool = False) -> None:
        """Add a line through `points`, with a legend entry if it has a `name`."""
        dash = ' stroke-dasharray="4 4" stroke-width="1"' if dashed else ' stroke-width="1.8"'
        self.marks.append(
            f'<polyline points="{self._format_points(points)}" fill="none" '
            f'stroke="{colour}"{dash}/>'
        )
        if name:
            self.legend.append((name, colour))

    def add_area(self, outline: Points, colour: str, opacity: float) -> None:
        """Add a filled polygon with the vertices `outline`."""
        self.marks.append(
            f'<polygon points="{self._format_points(outline)}" fill="{colour}" '
            f'opacity="{opacity}"/>'
        )

    def add_dots(
        self, points: Points, colour: str, radius: float = 2.5, opacity: float = 1
    ) -> None:
        """Add a circle of `radius` at each of `points`."""
        circles = (
            '<circle cx="{:.1f}" cy="{:.1f}" r="{}"/>'.format(*self.to_pixels(x, y), radius)
            for x, y in points
        )
        self.marks.append(f'<g fill="{colour}" fill-opacity="{opacity}">{"".join(circles)}</g>')

    def add_off_scale_markers(self, points: Points, colour: str) -> None:
        """Add an arrowhead at the end of the y axis for each of the out-of-range `points`."""
        for x, y in points:
            (left, top), direction = self.to_pixels(x, y), 1 if y > self.y.high else -1
            outline = f"M{left:.1f} {top - 4 * direction:.1f}l4 {7 * direction}h-8z"
            self.marks.append(
                f'<path class="beyond" d="{outline}" fill="{colour}"><title>{y:.4g}</title></path>'
            )

    def add_diagonal(self) -> None:
        """Add the dashed line y = x."""
        low, high = max(self.x.low, self.y.low), min(self.x.high, self.y.high)
        self.add_line([(low, low), (high, high)], "#888", dashed=True)

    def draw(self) -> Markup:
        """Return the plot as SVG, with its axes and legend."""
        bottom, right, body = _HEIGHT - _BOTTOM, self.width - _RIGHT, []
        for tick in self.x.compute_ticks():
            x, _ = self.to_pixels(tick, 0)
            body.append(f'<path class="grid" d="M{x:.1f} {_TOP}V{bottom}"/>')
            body.append(render_text(x, bottom + 15, self.x.label(tick), "middle"))
        for tick in self.y.compute_ticks():
            _, y = self.to_pixels(0, tick)
            body.append(f'<path class="grid" d="M{_LEFT} {y:.1f}H{right}"/>')
            body.append(render_text(_LEFT - 6, y + 4, self.y.label(tick), "end"))
        body.append(
            render_text(
                (_LEFT + right) / 2, _HEIGHT - 8, truncate_middle(self.x.title, 44), "middle"
            )
        )
        rotation = 'transform="rotate(-90)"'
        body.append(
            render_text(
                -(_TOP + bottom) / 2, 12, truncate_middle(self.y.title, 32), "middle", rotation
            )
        )
        columns = self.width // 150
        for index, (name, colour) in enumerate(self.legend):
            x, y = _LEFT + index % columns * 140, _HEIGHT + 8 + index // columns * 16
            body.append(f'<rect x="{x}" y="{y - 6}" width="12" height="4" fill="{colour}"/>')
            body.append(render_text(x + 16, y, truncate_middle(name, 20)))
        height = _HEIGHT + 16 * -(-len(self.legend) // columns)
        return render_svg(
            self.width, height, f"{self.y.title} against {self.x.title}", body + self.marks
        )


def draw_curves(series: Mapping[str, Points], x: str, y: str, diagonal: bool = False) -> Markup:
    """Return a chart of `series` as lines in the unit square, with axis titles `x` and `y`."""
    plot = Plot(Axis(x, 0, 1), Axis(y, 0, 1))
    if diagonal:
        plot.add_diagonal()
    for (name, points), colour in zip(series.items(), COLOURS, strict=False):
        plot.add_line(points, colour, name)
    return plot.draw()


def draw_calibration(series: Mapping[str, Points], row_counts: Sequence[int] | None) -> Markup:
    """Return a reliability diagram of the one curve in `series`.

    A bin's area follows its entry of `row_counts`, which evaluations stored by 0.1.0 lack.
    """
    plot = Plot(Axis("predicted probability", 0, 1), Axis("observed frequency", 0, 1))
    plot.add_diagonal()
    ((name, points),) = series.items()
    counts = row_counts or [1] * len(points)
    for point, count in zip(points, counts, strict=True):
        radius = max(1.2, round(9 * math.sqrt(count / max(counts)), 1)) if row_counts else 3
        plot.add_dots([point], COLOURS[0], radius, 0.7)
    plot.legend.append((name, COLOURS[0]))
    return plot.draw()


def draw_lines(series: Mapping[str, Sequence[float]], x: str, y: str) -> Markup:
    """Return a line chart of each of `series` by step, counted from 1."""
    steps = max(map(len, series.values()))
    all_values = [value for values in series.values() for value in values]
    plot = Plot(Axis.from_values(x, [1, max(steps, 6)]), Axis.from_values(y, all_values))
    for (name, values), colour in zip(series.items(), COLOURS, strict=False):
        plot.add_line(list(enumerate(values, 1)), colour, name)
    return plot.draw()


def scatter(points: Points, x: str, y: str) -> Markup:
    """Return a scatter plot of `points` with a diagonal, and axis titles `x` and `y`."""
    all_values = [value for point in points for value in point]
    plot = Plot(Axis.from_values(x, all_values), Axis.from_values(y, all_values))
    plot.add_diagonal()
    plot.add_dots(points, COLOURS[0], 2, 0.4)
    return plot.draw()


def draw_effect(points: Points, x: str) -> Markup:
    """Return a scatter plot of (value, effect) `points` for the column `x`."""
    x_axis = Axis.from_values(x, [point[0] for point in points])
    plot = Plot(x_axis, Axis.from_values("effect", [0, *(point[1] for point in points)]))
    plot.add_line([(x_axis.low, 0), (x_axis.high, 0)], "#888", dashed=True)
    plot.add_dots(points, COLOURS[0], 2, 0.45)
    return plot.draw()


def draw_daily_metric(days: Sequence[Period], metric: str) -> Markup:
    """Return a chart of `metric` over `days`: a line per version, and each day's interval."""
    marks: dict[str, list[tuple[int, float, Sequence[float]]]] = {}
    for day in days:
        if (value := {"mean": day["mean"], **day["metrics"]}.get(metric)) is not None:
            ordinal = dt.date.fromisoformat(day["name"]).toordinal()
            marks.setdefault(day["version"], []).append(
                (ordinal, value, day["intervals"].get(metric, ()))
            )
    all_marks = [mark for version_marks in marks.values() for mark in version_marks]
    first, last = min(mark[0] for mark in all_marks), max(mark[0] for mark in all_marks)
    padding = max(0.5, (5 - last + first) / 2)  # So that no tick falls within a day.
    x_axis = Axis(
        "day",
        first - padding,
        last + padding,
        lambda ordinal: f"{dt.date.fromordinal(round(ordinal)):%m-%d}",
    )
    plot = Plot(
        x_axis,
        Axis.from_values(
            metric, [y for _, value, interval in all_marks for y in (value, *interval)]
        ),
    )
    for (version, version_marks), colour in zip(list(marks.items())[::-1], cycle(COLOURS)):
        for ordinal, _, interval in version_marks:
            plot.add_line([(ordinal, y) for y in interval], colour, dashed=True)
        plot.add_line([(ordinal, value) for ordinal, value, _ in version_marks], colour, version)
        plot.add_dots([(ordinal, value) for ordinal, value, _ in version_marks], colour)
    return plot.draw()


def _format_three_digits(value: float) -> str:
    """Return `value` with three significant digits, as in 27.6k."""
    for scale, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if 0.9995 * scale <= abs(value) < 999.5 * scale:
            return f"{value / scale:.3g}{suffix}"
    return f"{value:.3g}"


def draw_signed_bars(values: Mapping[str, float], label: str) -> Markup:
    """Return horizontal bars for `values` on either side of zero, the highest first."""
    low, high = min(0, *values.values()), max(0, *values.values())
    scale, body = 140 / (high - low or 1), []
    for row, (name, value) in enumerate(sorted(values.items(), key=lambda item: -item[1])):
        y, left = 20 * row + 22, 132 + (min(value, 0) - low) * scale
        body += [
            f"<g><title>{escape(name)}</title>"
            f"{render_text(124, y, truncate_middle(name, 17), 'end')}</g>",
            f'<rect x="{left:.1f}" y="{y - 11}" width="{abs(value) * scale:.1f}" height="14" '
            f'fill="{COLOURS[value < 0]}"/>',
            render_text(_WIDTH - 4, y, "+" * (value > 0) + _format_three_digits(value), "end"),
        ]
    return render_svg(_WIDTH, 20 * len(values) + 12, f"Effect of {label}", body)


def draw_histogram(counts: Sequence[int], edges: Sequence[float], x: str) -> Markup:
    """Return a histogram of `counts` between `edges`, with the axis title `x`."""
    plot = Plot(Axis.from_values(x, edges), Axis("rows", 0, max(*counts, 5) * 1.05))
    for count, low, high in zip(counts, edges, edges[1:], strict=False):
        plot.add_area([(low, 0), (low, count), (high, count), (high, 0)], COLOURS[0], 0.8)
    return plot.draw()


def draw_bars(
    values: Mapping[str, float], label: str, max_bars: int = 20, width: int = 460
) -> Markup:
    """Return horizontal bars for the `max_bars` largest of `values` by magnitude, in `width`."""
    top_items = sorted(values.items(), key=lambda item: -abs(item[1]))[:max_bars]
    largest = max((abs(value) for _, value in top_items), default=0) or 1
    body = []
    for row, (name, value) in enumerate(top_items):
        y, length = 20 * row + 14, (width - 240) * abs(value) / largest
        body += [
            f"<g><title>{escape(name)}</title>"
            f"{render_text(170, y, truncate_middle(name, 23), 'end')}</g>",
            f'<rect x="178" y="{y - 11}" width="{length:.1f}" height="14" '
            f'fill="{COLOURS[value < 0]}"/>',
            render_text(184 + length, y, _format_three_digits(value)),
        ]
    return render_svg(width, 20 * len(top_items) + 4, label, body)


def render_sparkline(bars: Sequence[tuple[str, float]]) -> Markup:
    """Return an inline histogram of `draw_bars`, each a name and a size."""
    step, max_size = 112 / len(bars), max(size for _, size in bars) or 1
    body = []
    for index, (name, size) in enumerate(bars):
        if size:
            height = max(20 * size / max_size, 1)
            body.append(
                f'<rect x="{index * step:.4g}" y="{20 - height:.3g}" width="{step * 0.86:.3g}" '
                f'height="{height:.3g}"><title>{escape(name)}</title></rect>'
            )
    return render_svg(112, 20, "distribution", [f'<g fill="{COLOURS[0]}">', *body, "</g>"])
