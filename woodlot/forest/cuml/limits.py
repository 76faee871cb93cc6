"""The settings that cuML's distributed forest does not support. Does not import cuML."""

from woodlot.schemas.facts import Facts
from woodlot.schemas.stages.forest import ForestSettings
from woodlot.schemas.stages.trees import Goal


def get_unsupported_reason(settings: ForestSettings, facts: Facts) -> str | None:
    """Returns why cuML cannot train with `settings` and `facts`, or None if it can."""
    if facts.weight:
        return f"cuML takes no sample weights on Dask (weight: {facts.weight})"
    if settings.class_weight is not None and settings.bootstrap:
        return "cuML takes class_weight on Dask only with bootstrap: false"
    if isinstance(settings.threshold, Goal):
        return "a threshold is chosen on out-of-bag rows, which cuML does not keep"
    if settings.rows_per_tree is not None and not settings.bootstrap:
        return "cuML ignores rows_per_tree with bootstrap: false"
    return None
