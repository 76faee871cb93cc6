"""The forecast of the steps after each series, as a table."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
import pyarrow as pa

from woodlot import notices
from woodlot.data.formatting import format_list, quote_value
from woodlot.errors import InputError
from woodlot.forecast.blend import Blend
from woodlot.forecast.horizon import Horizon
from woodlot.forecast.method import ExecutionContext
from woodlot.forecast.networks.network import Network
from woodlot.forecast.series.covariates import compute_fill_values
from woodlot.forecast.series.keys import split_names
from woodlot.forecast.series.panel import Panel
from woodlot.units import format_count


def predict_ahead(
    blend: Blend, history: Panel, tools: ExecutionContext, last: int | None = None
) -> pa.Table:
    """Return the forecast table of `blend` for the steps after `history`.

    `last` is the latest step of all series, if `history` holds only some of them.
    """
    last = int(history.last.max()) if last is None else last
    panel = with_future(history, blend.horizon, last)
    origins = panel.ends
    method_weights = blend.compute_method_weights(panel, origins)
    has_method = method_weights.weights.sum(axis=2).min(axis=1) > 0
    if not has_method.all():
        _report_short_series(panel, has_method, blend.required_steps)
    for method in blend.methods:
        require_future(panel, method.future, method.required_steps, blend.horizon)
    _report_new_series(panel, blend, method_weights.short.max(axis=1))
    _report_early_ends(panel, last)
    if panel.offsets is not None:
        notices.note(
            "offset",
            "The forecast's times keep the last offset of the history. For them to follow a "
            "change of the clocks, name the zone, as in timezone: Europe/Berlin",
        )
    columns = blend.forecast_bands(panel, origins, tools)
    if panel.spec.series:
        columns["method"] = blend.format_method_names(method_weights)[:, None]
    return build_forecast_table(panel, blend.horizon.get_future_rows(origins), columns)


def with_future(history: Panel, horizon: Horizon, last: int) -> Panel:
    """Return `history` with future rows for `horizon`.

    A series that ends before step `last` has no planned covariates, so they are filled like blanks.
    """
    panel = history.with_future_rows(horizon.reach)
    ended = panel.mark_ended_series(last)[panel.series_indices] & (
        panel.ages >= panel.lengths[panel.series_indices]
    )
    if not (panel.spec.known and ended.any()):
        return panel
    covariates = panel.covariates.copy()
    for name, values in zip(panel.spec.known, covariates.T, strict=False):
        mask = ended & np.isnan(values)
        values[mask] = compute_fill_values(panel, name)[mask]
    return replace(panel, covariates=covariates)


def require_future(
    panel: Panel, known: Sequence[str], required_steps: int, horizon: Horizon
) -> None:
    """Raise InputError if a `known` covariate is missing in the horizon.

    Only series with `required_steps` of history are checked.
    """
    rows = horizon.get_future_rows(
        panel.ends[panel.mark_complete_windows(panel.ends, required_steps)]
    )
    for name in known:
        absent = np.isnan(panel.get_covariate(name)[rows])
        if absent.any():
            row = rows[absent][0]
            series_name = panel.names[panel.series_indices[row]]
            series_suffix = f" of series {quote_value(series_name)}" * bool(panel.spec.series)
            step = panel.format_step(panel.positions[row], series_name)
            raise InputError(
                f"{panel.where}: "
                f"the known covariate {quote_value(name)} does not cover the horizon. "
                f"It has no value for {step}{series_suffix} "
                f"({format_count(int(absent.sum()), 'such step')}).\n"
                "Add rows with an empty target for "
                "those times, or give them with --future FILE. If its future is not known, list "
                "it under observed."
            )


def build_forecast_table(
    panel: Panel, rows: np.ndarray, columns: Mapping[str, np.ndarray]
) -> pa.Table:
    """Return a row per (window, step, target) of `columns`, with the user's key columns."""
    spec = panel.spec
    shape = (*rows.shape, len(spec.targets))
    row_indices = np.repeat(rows.ravel(), shape[2])
    arrays: dict[str, pa.Array | np.ndarray] = {}
    for name, keys in split_names(panel.names, spec.series).items():
        arrays[name] = pa.array(keys).take(panel.series_indices[row_indices])
    arrays |= panel.build_time_columns(row_indices)
    if len(spec.targets) > 1:
        arrays["target"] = np.tile(spec.targets, rows.size)
    for name, values in columns.items():
        arrays[name] = pa.array(np.broadcast_to(values, shape).ravel(), from_pandas=True)
    return pa.table(arrays)


def _report_short_series(panel: Panel, has_method: np.ndarray, required_steps: int) -> None:
    if not panel.spec.series:
        is_missing_reversed = np.isnan(panel.values[: panel.lengths[0]]).any(axis=1)[::-1]
        available_steps = (
            int(is_missing_reversed.argmax())
            if is_missing_reversed.any()
            else len(is_missing_reversed)
        )
        raise InputError(
            f"{panel.where}: the model reads the last {required_steps:,} steps, but the series "
            f"ends with only {available_steps:,} unbroken ones.\n"
            "Add history, or train with a lower in_chunk_len."
        )
    short_names = [
        name for name, is_usable in zip(panel.names, has_method, strict=True) if not is_usable
    ]
    notices.warn(
        "short_series",
        f"{format_count(len(short_names), 'series', 'series')} lack the {required_steps:,} "
        "unbroken steps that the model reads, and get a seasonal-naive forecast, "
        f'with method "naive": {format_list(short_names)}. '
        "With model: auto or boost they borrow from the others.",
    )


def _report_new_series(panel: Panel, blend: Blend, is_short: np.ndarray) -> None:
    if blend.min_history and (new_names := list(compress(panel.names, is_short))):
        message = f"{format_count(len(new_names), 'series', 'series')} with little history"
        notices.note("new_series", f"{message} borrow from the others: {format_list(new_names)}.")
    elif (
        not panel.spec.series
        and not blend.required_steps
        and panel.lengths[0] < blend.intervals.length
    ):
        notices.warn(
            "short_series",
            f"The history has only {format_count(int(panel.lengths[0]), 'step')}, and a level "
            f"takes {blend.intervals.length:,} to show. Add history.",
        )
    for method in blend.methods:
        if short_count := int(
            (~panel.mark_complete_windows(panel.ends, method.required_steps) & ~is_short).sum()
        ):
            notices.note(
                "rest_of_blend",
                f"{format_count(short_count, 'series', 'series')} lack the "
                f"{method.required_steps:,} unbroken steps that {method.name} reads, and get the "
                "rest of the blend.",
            )
    for network in (method for method in blend.methods if isinstance(method, Network)):
        forecast_names = compress(
            panel.names, panel.mark_complete_windows(panel.ends, network.required_steps)
        )
        if unseen := [name for name in forecast_names if name not in network.scaler.series]:
            message = "Scaled by their latest values, being new"
            notices.note("new_series", f"{message}: {format_list(unseen)}.")


def _report_early_ends(panel: Panel, last: int) -> None:
    if early := list(compress(panel.names, panel.mark_ended_series(last))):
        notices.warn(
            "early_end",
            f"{format_count(len(early), 'series', 'series')} end before "
            f"{panel.format_step(last)}, and are forecast from their own last step: "
            f"{format_list(early)}."
            + " A known covariate that they lack is filled as a blank is."
            * bool(panel.spec.known),
        )
