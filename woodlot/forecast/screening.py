"""Screens the methods that run on each series in turn, on a small sample of many series."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from woodlot import notices
from woodlot.data.formatting import format_list
from woodlot.forecast import selection, validation
from woodlot.forecast.blend import Bounds
from woodlot.forecast.candidates import create_candidate
from woodlot.forecast.method import ExecutionContext
from woodlot.forecast.task import Candidate, Task, Trial

_MAX_UNSCREENED_SERIES, _SAMPLE_SERIES = 200, 40


def list_deferred(task: Task, candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return the `candidates` that must pass `screen_candidates` before they are validated."""
    deferred = [item for item in candidates if item.name in selection.PER_SERIES_METHODS]
    has_global_method = len(deferred) < len(candidates)
    return deferred if has_global_method and task.series.series > _MAX_UNSCREENED_SERIES else []


def screen_candidates(
    task: Task,
    deferred: Sequence[Candidate],
    trials: Sequence[Trial],
    bounds: Bounds,
    tools: ExecutionContext,
) -> list[Candidate]:
    """Return the `deferred` candidates that get a weight beside `trials` on a sample of series.

    The sample is selected by name hash, so it does not depend on the workers. Its weights are
    shrunk more than the final ones, so a method that is close to the best passes.
    """
    panel, sample_task = task.periods.panel, replace(task)
    origins = validation.sample_series(panel, task.validation_origins, _SAMPLE_SERIES)
    sample_task.validation_origins = origins
    if not all(panel.mark_complete_windows(origins, x.required_steps).any() for x in deferred):
        return list(deferred)
    with notices.collect():  # A candidate that passes emits its notices when it is validated.
        sample_trials = [create_candidate(x.name, sample_task).run(tools)[0] for x in deferred]
    is_sampled = np.isin(task.validation_origins, origins)
    sample_trials += [replace(trial, points=trial.points[is_sampled]) for trial in trials]
    points = bounds.clip_values(np.array([x.points for x in sample_trials]), panel, origins)
    weights = selection.select_methods(sample_task, sample_trials, points).weights
    if rejected := [x.name for index, x in enumerate(deferred) if not weights[:, index].any()]:
        notices.note(
            "left_out",
            f"auto leaves out {format_list(rejected)}, which got no weight on a sample of "
            f"{len(np.unique(panel.series_indices[origins]))} series.",
        )
    return [candidate for candidate in deferred if candidate.name not in rejected]
