"""Decides when a stage may start.

A stage with a side effect waits for every check that does not depend on it, so that a failed run
has changed nothing outside the store.
"""

from collections.abc import Collection

from woodlot.schemas.pipeline import Pipeline
from woodlot.tasks.kinds import get_stage_kind


def find_startable_stages(
    pipeline: Pipeline, started: Collection[str], ended: Collection[str]
) -> list[str]:
    """Return the stages of `pipeline` that may start, given those `started` and `ended`."""
    ready = [
        name
        for name in pipeline.stages
        if name not in started and pipeline.get_upstream_stages(name) <= set(ended)
    ]
    without_effect = [name for name in ready if not has_effect(pipeline, name)]
    if without_effect or not ready or len(started) > len(ended):
        return without_effect
    return [min(ready, key=lambda name: _rank_effect(pipeline, name))]


def has_effect(pipeline: Pipeline, name: str) -> bool:
    """Return whether the stage `name` changes something outside the store."""
    kind = get_stage_kind(pipeline.stages[name].kind)
    return not kind.reusable if kind.effect is None else kind.effect


def _rank_effect(pipeline: Pipeline, name: str) -> tuple[bool, bool, bool]:
    """Return the sort key of the stage `name`, since stages with effects run one at a time.

    Stages that may be checks, precede a check or contain one sort first.
    """
    settings = pipeline.stages[name]
    descendants = (stage for stage in pipeline.stages if name in pipeline.find_ancestors(stage))
    return (
        get_stage_kind(settings.kind).effect is True,
        all(has_effect(pipeline, stage) for stage in descendants),
        not (settings.fail_on or getattr(settings, "gate", None)),
    )
