"""Estimates an ensemble's time, memory and size. Has no heavy imports."""

from woodlot.boost import cost_model as boost_costs
from woodlot.ensembles.catalog import MAX_SPLINE_ENTRIES, Member
from woodlot.ensembles.portfolio import TableShape, TrainingPlan
from woodlot.schemas.stages.boost import BoostSettings

_TYPICAL_STEPS = 25
"""Rounds times the learning rate, before early stopping."""
_TREE_OVERHEAD_SECONDS = 3e-4
_SECONDS_PER_FOREST_CELL = 1.5e-8
_KERNEL_BYTES = 250 * 2**20
_RAW_CELL_BYTES, _GENERATED_CELL_BYTES, _ROW_BYTES = 30, 8, 120
"""A raw cell is held as Arrow, as a float, as a code and as a bin."""
_DATE_FEATURES = 5
_SPLINE_ENTRY_BYTES = 30
_TEXT_ROW_BYTES, _CHARACTER_NGRAM_ROW_BYTES, _MAX_CHARACTER_NGRAM_ROWS = 3000, 12_000, 80_000
"""For texts of about 130 characters."""
_NODE_BYTES = 100
"""A node is copied as the fits are merged, encoded and checked."""


def _count_inputs(member: Member, shape: TableShape) -> int:
    return (
        shape.features + _DATE_FEATURES * shape.date_features + 2 * sum(member.generated.values())
    )


def _count_trees(member: Member, shape: TableShape) -> int:
    if member.method != "boost":
        return int(member.settings.get("trees", 0))
    rounds = min(member.settings["rounds"], _TYPICAL_STEPS / member.settings["learning_rate"])
    return int(rounds) * shape.outputs


def estimate_core_seconds(plan: TrainingPlan, shape: TableShape) -> float:
    """Returns the CPU time of `plan`. The rounds of early stopping are a guess, so it is rough."""
    seconds = 0.0
    for member in plan.members:
        input_count, tree_count = _count_inputs(member, shape), _count_trees(member, shape)
        if member.method == "boost":
            per_tree = boost_costs.estimate_tree_seconds(shape.rows, input_count)
            seconds += tree_count * (per_tree + _TREE_OVERHEAD_SECONDS)
        else:
            cell_count = shape.rows * input_count
            seconds += cell_count * (tree_count or 20 * shape.outputs) * _SECONDS_PER_FOREST_CELL
    return seconds * plan.trained_fold_count


def estimate_leaf_count(plan: TrainingPlan, shape: TableShape) -> int:
    """Returns the leaves that all fits of `plan` are likely to have."""
    leaf_count = 0
    for member in plan.members:
        settings = member.settings
        max_leaves = settings.get("max_leaves") or (255 if member.method == "boost" else shape.rows)
        leaves = min(max_leaves, 1 + shape.rows // (2 * settings.get("min_samples_leaf", 1)))
        leaf_count += _count_trees(member, shape) * leaves
    return leaf_count * plan.trained_fold_count


def estimate_worker_bytes(plan: TrainingPlan, shape: TableShape, thread_count: int) -> int:
    """Returns the peak bytes above its imports of a worker with `thread_count` threads."""
    widest = max(_count_inputs(member, shape) for member in plan.members)
    concurrent_fits = min(thread_count, len(plan.members) * plan.trained_fold_count)
    generated_count = (widest - shape.features) * min(plan.trained_fold_count, 3)
    row_bytes = (
        _ROW_BYTES + shape.features * _RAW_CELL_BYTES + generated_count * _GENERATED_CELL_BYTES
    )
    row_bytes += concurrent_fits * (3 * widest + 8 * shape.outputs + _ROW_BYTES // 2)
    validation_rows = shape.rows * plan.trained_fold_count // plan.fold_count
    stage_bytes = 8 * _TYPICAL_STEPS * shape.outputs * validation_rows * len(plan.members)
    histogram_bytes = concurrent_fits * 24 * 255 * 128 * min(widest, 256)
    node_bytes = 2 * _NODE_BYTES * estimate_leaf_count(plan, shape)
    spline_inputs = [
        _count_inputs(item, shape) for item in plan.members if item.method == "splines"
    ]
    spline_entries = min(MAX_SPLINE_ENTRIES, 4 * shape.rows * max(spline_inputs, default=0))
    spline_bytes = (
        min(concurrent_fits, 2 + concurrent_fits // 3) * spline_entries * _SPLINE_ENTRY_BYTES
    )
    ngram_rows = min(shape.rows, _MAX_CHARACTER_NGRAM_ROWS)
    text_bytes = shape.rows * _TEXT_ROW_BYTES + ngram_rows * _CHARACTER_NGRAM_ROW_BYTES
    table_bytes = shape.rows * row_bytes + shape.text_features * text_bytes
    return _KERNEL_BYTES + table_bytes + stage_bytes + histogram_bytes + spline_bytes + node_bytes


def estimate_gpu_bytes(plan: TrainingPlan, shape: TableShape) -> int:
    """Returns the free bytes that a GPU needs for the widest member of `plan`."""
    widest = max(_count_inputs(member, shape) for member in plan.members)
    return boost_costs.estimate_gpu_bytes(shape.rows, widest, shape.classes, BoostSettings())
