"""A model's description as HTML, which a notebook shows in place of its `repr`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from woodlot.units import format_metric

_MAX_COLUMNS = 10
_TEMPLATE = jinja2.Environment(autoescape=True).from_string(
    Path(__file__).with_name("model.html").read_text("utf-8")
)


def render_model(description: Mapping[str, Any]) -> str:
    """Returns the summary, validation loss, importances and settings in a model's `description`."""
    method, values = next(iter(description.get("importances", {}).items()), ("", {}))
    names = sorted(values, key=lambda name: -abs(values[name]))[:_MAX_COLUMNS]
    largest = max(map(abs, values.values()), default=0) or 1
    bars = [
        (name, format_metric(values[name]), round(100 * abs(values[name]) / largest))
        for name in names
    ]
    curve, best_round = (
        description.get("loss_curve", {}).get("validation"),
        description.get("loss_kept"),
    )
    loss = ""
    if curve and best_round:
        value = format_metric(curve[best_round - 1])
        loss = f"Validation {description['loss_name']}: {value} after round {best_round:,}"
    settings = [item for item in description["settings"].items() if item[1] not in (None, {}, [])]
    return _TEMPLATE.render(
        model=description, method=method, bars=bars, loss=loss, settings=settings
    )
