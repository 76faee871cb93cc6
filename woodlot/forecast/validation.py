"""Chooses the windows on which the candidates are compared, and the intervals calibrated."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from woodlot.data.hashing import hash_rows
from woodlot.forecast.networks.defaults import choose_stride
from woodlot.forecast.series.panel import Panel
from woodlot.forecast.task import Candidate, Task
from woodlot.schemas.stages.forecast import CLASSICAL_METHODS

_MIN_WINDOWS, _MAX_WINDOWS, _MAX_STEPS = 1000, 5000, 100_000
_MAX_FITTED_SERIES = 200
"""A classical method is fitted to each series in turn."""
_MAX_CHRONOS_WINDOWS = 400
"""Chronos-2 takes up to a third of a CPU second for each."""


def choose_validation_origins(task: Task, candidates: Sequence[Candidate]) -> np.ndarray:
    """Return the origins of the windows. Each of `candidates` can forecast some of them."""
    periods, reach = task.periods, task.horizon.reach
    longest_input = max(candidate.required_steps for candidate in candidates)
    longest_input_origins = periods.require_windows(longest_input, reach)
    origins = periods.require_windows(_get_input_length(task, candidates), reach)
    origins = _sample_windows(task, candidates, origins)
    if not np.isin(origins, longest_input_origins).any():
        return np.union1d(origins, longest_input_origins[:1])
    return origins


def choose_test_origins(task: Task, candidates: Sequence[Candidate]) -> np.ndarray:
    """Return the origins of a like sample of the test period's windows, which may be empty."""
    input_length = _get_input_length(task, candidates)
    origins = task.periods.find_origins("test", input_length, task.horizon.reach)
    return _sample_windows(task, candidates, origins) if len(origins) else origins


def _get_input_length(task: Task, candidates: Sequence[Candidate]) -> int:
    panel, requirements = task.periods.panel, [item.required_steps for item in candidates]
    if not panel.spec.series:
        return max(requirements)
    # A long input must not keep short series out of the comparison.
    required_steps = max(min(requirements), task.horizon.get_min_history(panel.frequency))
    return min(required_steps, max(requirements))


def _sample_windows(task: Task, candidates: Sequence[Candidate], origins: np.ndarray) -> np.ndarray:
    horizon, panel = task.horizon, task.periods.panel
    names = {candidate.name for candidate in candidates}
    max_windows = max(min(_MAX_WINDOWS, _MAX_STEPS // horizon.steps), _MIN_WINDOWS)
    max_windows = _MAX_CHRONOS_WINDOWS if "chronos" in names else max_windows
    if panel.spec.hierarchy:  # Reconciliation needs all series at each step that is kept.
        stride = choose_stride(len(origins), max_windows, horizon.season)
        positions = panel.positions[origins]
        origins = origins[(positions - positions.min()) % stride == 0]
    else:
        if not names.isdisjoint(CLASSICAL_METHODS):
            origins = sample_series(panel, origins, _MAX_FITTED_SERIES)
        origins = origins[:: choose_stride(len(origins), max_windows, horizon.season)]
    return origins


def sample_series(panel: Panel, origins: np.ndarray, series_count: int) -> np.ndarray:
    """Return the `origins` of up to `series_count` series, selected by name hash."""
    series_indices = np.unique(panel.series_indices[origins])
    hashes = hash_rows(pa.table({"name": panel.names}), ["name"])[series_indices]
    selected = series_indices[hashes.argsort(kind="stable")[:series_count]]
    return origins[np.isin(panel.series_indices[origins], selected)]
