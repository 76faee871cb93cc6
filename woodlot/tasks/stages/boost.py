"""The `boost` stage."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from woodlot import notices
from woodlot.boost import cost_model, defaults
from woodlot.errors import InputError
from woodlot.schemas.columns import format_label
from woodlot.schemas.facts import Facts
from woodlot.schemas.metrics import validate_metric_name
from woodlot.schemas.stages.boost import Boost
from woodlot.schemas.stages.calibration import UNCALIBRATED
from woodlot.schemas.summary import Summary
from woodlot.store.lineage import find_training_tables
from woodlot.tasks.cuda import CUDA, run_on_engine
from woodlot.tasks.kind import Context, Kind, Outcome, Prepared
from woodlot.tasks.stages.trees import save_tree_model
from woodlot.tasks.user_code import compute_function_version, load_object
from woodlot.trees.classes import validate_before_run

if TYPE_CHECKING:
    from woodlot.boost.trainer import Extensions


def prepare(settings: Boost, inputs: Mapping[str, Prepared]) -> Prepared:
    """Validates `settings` against `inputs`, and returns what is known before the run."""
    facts = inputs["train"].facts
    validate_before_run(settings, facts)
    if facts.target and facts.labels is not None:
        defaults.validate_loss(settings, facts.target, len(facts.labels))
    if settings.start_from and "start_from" not in inputs:
        raise InputError(
            "start_from is an input of the boost stage itself.\nTrain with kind: boost."
        )
    if (
        settings.stopping_metric
        and ":" not in settings.stopping_metric
        and facts.labels is not None
    ):
        validate_metric_name(settings.stopping_metric, facts.task)
    if facts.columns and facts.sparse is None:
        defaults.validate_named_columns(settings, facts.columns[: facts.features])
    if facts.rows:
        facts = replace(facts, leaves=cost_model.estimate_leaf_count(*_get_shape(facts), settings))
    code = {path: compute_function_version(path) for path in settings.list_functions()}
    return Prepared(
        facts=facts, code=code | (facts.holdout.to_key() if settings.holds_rows_out else {})
    )


def run(settings: Boost, context: Context) -> Outcome:
    """Trains on the table `train` of `context`, and saves the model in its directory."""
    from woodlot.boost.training import BoostLearner

    table, rule = context.table("train"), context.prepared.facts.holdout
    extensions = _load_extensions(settings, context, str(table.task))
    versions = [context.prepared.code.get(path) for path in settings.list_functions()]
    earlier_digest = extensions.initial_model and extensions.initial_model.digest
    key = [settings.loss_function, settings.stopping_metric, versions, earlier_digest]
    learner = BoostLearner(
        context.store.get_cache_directory, context.force, settings.workers, extensions, key
    )
    model = run_on_engine(
        context, lambda executor: learner.fit(table, settings, executor, rule), run_self_check
    )
    return save_tree_model(model, context, table.rows)


def _load_extensions(settings: Boost, context: Context, task: str) -> "Extensions":
    from woodlot.boost.metrics import resolve_metric
    from woodlot.boost.trainer import Extensions
    from woodlot.models.loading import load_model

    code = context.prepared.code
    functions = {path: load_object(path, code.get(path)) for path in settings.list_functions()}
    metrics = [functions.get(metric, metric) for metric in filter(None, [settings.stopping_metric])]
    earlier: Any = None
    if settings.start_from:
        earlier = load_model((reference := context.inputs["start_from"]).folder)
        if not find_training_tables(context.store, reference.artifact):
            notices.note(
                "overlap",
                "The store does not have what start_from was trained on, so test rows are compared "
                "only with this stage's rows.",
            )
    loss_function = functions.get(settings.loss_function or "")
    return Extensions(
        loss_function, [resolve_metric(metric, task) for metric in metrics], (), earlier
    )


def get_refit_settings(settings: Boost, summary: Summary) -> Boost:
    """Return `settings` fixed to the rounds, rate and threshold in `summary`, with no holdout.

    A bag learns from every row as it is, so it keeps its folds. Several quantiles keep their
    holdout, as each has its own rounds.
    """
    model = summary["model"]
    fixed: dict[str, Any] = {"members": model["settings"].get("members", 1)}
    if len(settings.quantiles) > 1:
        fixed["train_on_validation"] = True
    elif fixed["members"] == 1:
        fixed["rounds"] = model["rounds"] - model.get("initial_rounds", 0)
        fixed["learning_rate"] = model["settings"]["learning_rate"]
        fixed["early_stopping"] = False
    if "threshold" in model:
        fixed |= {"threshold": model["threshold"], "positive": format_label(model["positive"])}
    return settings.model_copy(update={**fixed, **UNCALIBRATED})


def run_self_check() -> None:
    from woodlot.boost.growers.cuda.self_check import require_passed
    from woodlot.trees.cuda.self_check import get_checked_engine

    require_passed(get_checked_engine(None))


def _get_shape(facts: Facts) -> tuple[int, int, int]:
    return facts.rows, facts.features, facts.classes


def estimate_memory(settings: Boost, facts: Facts, thread_count: int) -> int:
    """Returns the bytes that a worker with `thread_count` threads needs for `settings`."""
    shard_row_count = -(-facts.rows // min(settings.workers or facts.workers, facts.workers))
    return cost_model.estimate_shard_bytes(shard_row_count, *_get_shape(facts), settings)


def estimate_core_seconds(settings: Boost, facts: Facts) -> float:
    """Returns the seconds on one core of `settings` on a table with `facts`."""
    seconds_per_tree = cost_model.estimate_tree_seconds(facts.rows, facts.features)
    return cost_model.estimate_tree_count(*_get_shape(facts), settings) * seconds_per_tree


def iter_smaller_settings(settings: Boost, facts: Facts) -> Iterator[dict[str, int]]:
    """Yields changes of `settings` in order of decreasing memory."""
    yield from ({"max_leaves": count} for count in (127, 63, 31, 15))


KIND = Kind(
    Boost,
    run,
    version=defaults.VERSION,
    prepare=prepare,
    uses_engine=True,
    gpu=replace(
        CUDA,
        self_check=run_self_check,
        core_seconds=estimate_core_seconds,
        memory=lambda settings, facts: cost_model.estimate_gpu_bytes(*_get_shape(facts), settings),
    ),
    memory=estimate_memory,
    smaller=iter_smaller_settings,
    again=get_refit_settings,
)
