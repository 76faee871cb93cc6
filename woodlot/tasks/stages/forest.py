"""The `forest` stage."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from woodlot import notices
from woodlot.compute.gpu.engine import RAPIDS, GpuRequirements
from woodlot.errors import InputError
from woodlot.forest import cost_model
from woodlot.forest.cuml.limits import get_unsupported_reason
from woodlot.schemas.facts import Facts
from woodlot.schemas.stages.calibration import is_calibrated
from woodlot.schemas.stages.forest import Forest
from woodlot.schemas.stages.trees import Goal
from woodlot.tasks.cuda import CUDA, run_on_engine
from woodlot.tasks.kind import Context, Kind, Outcome, Prepared
from woodlot.tasks.stages.holdout_predictions import predict_holdout
from woodlot.tasks.stages.trees import save_tree_model
from woodlot.trees.classes import validate_before_run

if TYPE_CHECKING:
    from woodlot.answers.fitting import ValidationPredictions
    from woodlot.forest.model import ForestModel

_BINS_IN_A_BYTE = 255


def prepare(settings: Forest, inputs: Mapping[str, Prepared]) -> Prepared:
    """Validates `settings` against `inputs`, and returns what is known before the run."""
    facts = inputs["train"].facts
    if facts.sparse is not None:
        raise InputError(
            "A forest cannot learn from sparse text (LIBSVM or libffm).\n"
            "Train boosted trees or a linear model on it: --model boost, or --model linear."
        )
    validate_before_run(settings, facts)
    if facts.rows:
        facts = replace(
            facts, leaves=cost_model.estimate_leaf_count(facts.rows, facts.classes, settings)
        )
    return Prepared(facts=facts, code=facts.holdout.to_key())


def run(settings: Forest, context: Context) -> Outcome:
    """Trains on the table `train` of `context`, and saves the model in its directory."""
    from woodlot.answers.fitting import fit
    from woodlot.forest.training import ForestLearner

    table, rule = context.table("train"), context.prepared.facts.holdout
    with_cuml, holdout, calibration = context.engine.name == "cuml", None, None
    # Bootstrap samples ignore groups and times, so out-of-bag rows would leak them.
    needs_threshold = bool(rule) and isinstance(settings.threshold, Goal) and not with_cuml
    needs_calibration = is_calibrated(settings) and (rule or with_cuml or not settings.bootstrap)
    if needs_threshold or needs_calibration:
        unscored = {"out_of_bag": False, "permutation_importance": False, "threshold": None}
        holdout = predict_holdout(settings, context, **unscored)
        calibration = fit(settings, holdout) if needs_calibration else None
    if with_cuml:
        from woodlot.forest.cuml.training import CumlLearner

        model = CumlLearner(context.folder).fit(table, settings, context.executor, rule)
        return save_tree_model(model.with_calibration(calibration), context, table.rows)
    changes: dict[str, object] = {"threshold": 0.5} if needs_threshold else {}
    if rule and settings.out_of_bag and settings.bootstrap:
        changes["out_of_bag"] = False
        notices.note(
            "out_of_bag",
            f"There are no out-of-bag scores, as those rows are not held out {rule.describe()}.",
        )
    applied = settings.model_copy(update=changes)
    learner = ForestLearner(context.store.get_cache_directory, context.force, calibration)
    model = run_on_engine(context, lambda executor: learner.fit(table, applied, executor, rule))
    if needs_threshold and holdout:
        model = _fit_threshold(model, settings, holdout)
    return save_tree_model(model, context, table.rows)


def _fit_threshold(
    model: "ForestModel", settings: Forest, holdout: "ValidationPredictions"
) -> "ForestModel":
    from woodlot.trees.thresholds import choose_threshold

    assert model.positive is not None
    assert isinstance(settings.threshold, Goal)
    threshold, reached = choose_threshold(
        model.apply_calibration(holdout.predictions)[:, model.positive],
        holdout.y_true == model.positive,
        settings.threshold,
        model.classes[model.positive],
        holdout.kind,
        holdout.weights,
    )
    recorded = model.facts["settings"] | settings.model_dump(mode="json", include={"threshold"})
    return model.with_facts({"settings": recorded, "validation": reached}, threshold)


def estimate_memory(settings: Forest, facts: Facts, thread_count: int) -> int:
    """Returns the bytes that a worker with `thread_count` threads needs for `settings`."""
    return cost_model.estimate_worker_bytes(
        facts.rows, facts.features, facts.classes, settings, thread_count
    )


def estimate_gpu_memory(settings: Forest, facts: Facts) -> int:
    """Returns the free bytes that a GPU needs for `settings` on a table with `facts`."""
    return cost_model.estimate_gpu_bytes(facts.rows, facts.features, facts.classes, settings)


def estimate_core_seconds(settings: Forest, facts: Facts) -> float:
    """Returns the seconds on one core of `settings` on a table with `facts`."""
    seconds_per_tree = cost_model.estimate_tree_seconds(
        facts.rows, facts.features, facts.classes, settings
    )
    return settings.trees * seconds_per_tree


def iter_smaller_settings(settings: Forest, facts: Facts) -> Iterator[dict[str, int]]:
    """Yields changes of `settings` in order of decreasing memory."""
    fewer_bins = {"bins": _BINS_IN_A_BYTE} if (settings.bins or 0) > _BINS_IN_A_BYTE else {}
    if fewer_bins:
        yield fewer_bins
    for row_count in (digit * 10**power for power in range(9, 2, -1) for digit in (5, 2, 1)):
        if row_count < facts.rows:
            yield {**fewer_bins, "rows_per_tree": row_count}


_WOODLOT_CUDA = replace(
    CUDA, core_seconds=estimate_core_seconds, memory=estimate_gpu_memory, workload="forest"
)
CUML = GpuRequirements(
    "cuML",
    RAPIDS,
    'Install the rapids extra: pip install ".[rapids12]" or ".[rapids13]"',
    get_unsupported_reason,
    engine="cuml",
    dask_cuda=True,
)
KIND = Kind(
    Forest,
    run,
    version=4,
    prepare=prepare,
    uses_engine=True,
    gpu=lambda settings: CUML if settings.engine == "cuml" else _WOODLOT_CUDA,
    memory=estimate_memory,
    smaller=iter_smaller_settings,
)
