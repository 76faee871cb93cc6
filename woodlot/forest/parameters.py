"""A forest's settings as the growers take them."""

from woodlot.forest import defaults
from woodlot.forest.grow.protocol import TreeParameters
from woodlot.schemas.stages.forest import ForestSettings
from woodlot.trees.limits import MAX_ROWS
from woodlot.trees.training_set import TrainingSet
from woodlot.trees.weights import compute_class_weights


def resolve_tree_parameters(settings: ForestSettings, data: TrainingSet) -> TreeParameters:
    """Returns `settings` with each unset value chosen for `data`."""
    return TreeParameters(
        seed=settings.seed,
        max_depth=min(settings.max_depth or MAX_ROWS, MAX_ROWS),
        min_leaf_rows=defaults.resolve_min_leaf_rows(settings, data.rows),
        tried_feature_count=defaults.resolve_tried_feature_count(
            settings, len(data.features), bool(data.target.classes)
        ),
        row_rate=defaults.resolve_row_rate(settings, data.rows),
        replace=settings.bootstrap,
        class_weights=_resolve_class_weights(settings, data),
    )


def _resolve_class_weights(settings: ForestSettings, data: TrainingSet) -> tuple[float, ...]:
    if settings.class_weight is None:
        return ()
    totals = data.targets.sum_class_weights(weighted=True)
    return tuple(compute_class_weights(settings, data.target.classes, totals).tolist())
