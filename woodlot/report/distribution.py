"""A column's profile, as a sparkline and as short text."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from markupsafe import Markup

from woodlot.report.charts import render_sparkline, truncate_middle
from woodlot.schemas.columns import format_label
from woodlot.units import format_count

_MAX_BARS, _DECILES, _MAX_LISTED_VALUES = 20, 10, 3


def draw_sparkline(column: Mapping[str, Any]) -> Markup:
    """Return a sparkline of the profile of `column`, or empty markup if it has none."""
    profile = column.get("profile", {})
    if "lengths" in profile:
        return draw_sparkline({"profile": profile["lengths"]})
    if "top" in profile:
        return render_sparkline(
            [
                (f"{format_label(value)}: {_format_percent(fraction)}", fraction)
                for value, fraction in profile["top"]
            ]
        )
    if "histogram" in profile:
        return render_sparkline(_build_histogram_bars(profile, is_sampled(column)))
    if "edges" in profile:
        return render_sparkline(
            [
                (f"about {_format_percent(fraction)}", fraction)
                for fraction in _estimate_bars_from_deciles(profile)
            ]
        )
    return Markup()


def describe_distribution(column: Mapping[str, Any]) -> str:
    """Return the top values, or the range and mean, in the profile of `column`."""
    profile = column.get("profile", {})
    if lengths := profile.get("lengths"):
        return f"{lengths['min']:,} to {lengths['max']:,} characters, mean {lengths['mean']:.0f}"
    if "top" in profile:
        labels = [
            f"{truncate_middle(format_label(value), 24)} ({_format_percent(fraction)})"
            for value, fraction in profile["top"]
        ]
        return f"{profile['distinct']:,} distinct: {', '.join(labels[:_MAX_LISTED_VALUES])}"
    if "min" not in profile:
        return ""
    if isinstance(profile["min"], str):
        return f"{profile['min']} to {profile['max']}"
    values = profile.get("histogram", {}).get("values", ())
    if 0 < len(values) <= _MAX_LISTED_VALUES and not is_sampled(column):
        counts = _parse_counts(profile)
        percentages = (_format_percent(count / sum(counts)) for count in counts)
        return ", ".join(
            f"{value:.6g} ({fraction})" for value, fraction in zip(values, percentages, strict=True)
        )
    mean = f", mean {profile['mean']:.6g}" if "mean" in profile else ""
    return f"{profile['min']:.6g} to {profile['max']:.6g}{mean}"


def describe_sampling(columns: Sequence[Mapping[str, Any]]) -> str:
    """Return a caption if the charts of `columns` are sampled or estimated, else ""."""
    profiles = [column.get("profile", {}) for column in columns]
    if any("edges" in entry and "histogram" not in entry for entry in profiles):
        return "The charts of numbers are estimated from their deciles."
    if sampled := [
        entry["profile"]["histogram"]["sample"] for entry in columns if is_sampled(entry)
    ]:
        return f"The charts of numbers count a sample of {format_count(sampled[0], 'row')}."
    return ""


def is_sampled(column: Mapping[str, Any]) -> bool:
    """Return whether the histogram of `column` counts only a sample of the rows."""
    return "sample" in column.get("profile", {}).get("histogram", {})


def _parse_counts(profile: Mapping[str, Any]) -> list[int]:
    return [int(count) for count in profile["histogram"]["counts"].split()]


def _build_histogram_bars(profile: Mapping[str, Any], sampled: bool) -> list[tuple[str, float]]:
    histogram, counts = profile["histogram"], _parse_counts(profile)
    if "values" in histogram:
        names = [f"{value:.6g}" for value in histogram["values"]]
    else:
        step = histogram["step"]
        prefix = "" if step == 1 and isinstance(step, int) else "from "
        names = [f"{prefix}{profile['min'] + index * step:.6g}" for index in range(len(counts))]
    suffix = " of the sample" * sampled
    # The minimum and maximum occur in the data, even if the sample missed them.
    ends = {0, len(counts) - 1}
    return [
        (f"{name}: {format_count(count, 'row')}{suffix}", max(count, 0.5 * (index in ends)))
        for index, (name, count) in enumerate(zip(names, counts, strict=True))
    ]


def _format_percent(fraction: float) -> str:
    return (
        "under 1%"
        if 0 < fraction < 0.005
        else "over 99%"
        if 0.995 <= fraction < 1
        else f"{fraction:.0%}"
    )


def _estimate_bars_from_deciles(profile: Mapping[str, Any]) -> list[float]:
    """Return the fraction of rows in each bar. `shares` has those up to each edge, and above."""
    minimum, maximum, edges = profile["min"], profile["max"], profile["edges"]
    is_integer = isinstance(minimum, int)
    bar_count = min(_MAX_BARS, maximum - minimum + 1) if is_integer else _MAX_BARS

    def to_bar_position(value: float) -> float:
        return float(bar_count * (value / 2 - minimum / 2) / (maximum / 2 - minimum / 2 or 1))

    slots, cumulative = [0.0] * bar_count, 0.0
    for low, high, fraction in zip(
        [minimum, *edges], [*edges, maximum], profile["shares"], strict=True
    ):
        # An edge is a value of the column. All rows past its decile have exactly that value.
        decile = (math.floor(cumulative * _DECILES + 0.01) + 1) / _DECILES
        spread_fraction = min(fraction, decile - cumulative)
        start, end = (
            to_bar_position(low + 1 if is_integer and cumulative else low),
            to_bar_position(high),
        )
        if start >= end:
            spread_fraction = 0.0
        slots[min(int(end), bar_count - 1)] += fraction - spread_fraction
        for slot in range(bar_count) if spread_fraction else ():
            overlap = min(end, slot + 1) - max(start, slot)
            slots[slot] += spread_fraction * max(0, overlap) / (end - start)
        cumulative += fraction
    return slots
