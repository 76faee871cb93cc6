"""Charts of a study's history, and of each setting's effect."""

import math
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

from markupsafe import Markup

from woodlot.report.charts import COLOURS, Axis, Plot, truncate_middle


def draw_history(study: Mapping[str, Any]) -> Markup:
    """Return a chart of each trial's value in `study`, with the best value so far."""
    trials = study["trials"]
    plot = Plot(Axis.from_values("trial", [0, max(len(trials) - 1, 5)]), _build_value_axis(study))
    completed = [trial for trial in trials if trial["state"] == "complete"]
    best = accumulate(
        (trial["value"] for trial in completed), min if study["goal"] == "minimize" else max
    )
    starts = [trial["number"] for trial in completed]
    spans = zip(starts, [*starts[1:], len(trials) - 1], best, strict=True)
    steps = [(position, value) for start, end, value in spans for position in (start, end)]
    plot.add_line(steps, COLOURS[2], "the best so far")
    _add_trial_markers(plot, [(trial["number"], trial) for trial in trials])
    return plot.draw()


def draw_effect(study: Mapping[str, Any], name: str) -> Markup:
    """Return a chart of the trials' values in `study` against the setting `name`."""
    search_space = study["space"][name]
    trials = [trial for trial in study["trials"] if name in trial["settings"]]
    values = [trial["settings"][name] for trial in trials]
    if choices := search_space.get("choices"):
        positions = [float(choices.index(value)) for value in values]
        axis = Axis(
            name,
            -0.5,
            len(choices) - 0.5,
            lambda position: (
                truncate_middle(choices[round(position)], 9) if position == round(position) else ""
            ),
        )
    elif search_space.get("log"):
        positions = [math.log10(value) for value in values]
        ends = [math.log10(search_space[end]) for end in ("low", "high")]
        axis = Axis.from_values(
            f"{name} (log scale)", ends, lambda position: f"{float(f'{10**position:.2g}'):g}"
        )
    else:
        positions, axis = (
            values,
            Axis.from_values(name, [search_space["low"], search_space["high"]]),
        )
    plot = Plot(axis, _build_value_axis(study))
    if (default := study["trials"][0]["value"]) is not None:
        plot.add_line(
            [(axis.low, default), (axis.high, default)], "#888", "the defaults", dashed=True
        )
    _add_trial_markers(plot, list(zip(positions, trials, strict=True)))
    return plot.draw()


def _build_value_axis(study: Mapping[str, Any]) -> Axis:
    """Exclude outliers: a pruned trial can score far worse, which would flatten the others."""
    scored = [trial for trial in study["trials"] if trial["value"] is not None]
    completed = [trial["value"] for trial in scored if trial["state"] == "complete"]
    margin = (max(completed) - min(completed)) / 2 or math.inf
    nearby_values = [
        trial["value"]
        for trial in scored
        if min(completed) - margin <= trial["value"] <= max(completed) + margin
    ]
    return Axis.from_values(study["metric"], nearby_values)


def _add_trial_markers(plot: Plot, positioned_trials: list[tuple[float, Any]]) -> None:
    for state, colour in (("complete", COLOURS[0]), ("pruned", COLOURS[1])):
        if points := [
            (position, item["value"])
            for position, item in positioned_trials
            if item["state"] == state
        ]:
            visible = [item for item in points if plot.y.low <= item[1] <= plot.y.high]
            plot.add_dots(visible, colour, 3.5)
            plot.add_off_scale_markers([item for item in points if item not in visible], colour)
            plot.legend.append((state, colour))
