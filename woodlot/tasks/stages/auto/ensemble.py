"""The `auto` stage where it blends."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from woodlot.compute.gpu.engine import GpuRequirements
from woodlot.ensembles import cost_model
from woodlot.ensembles.portfolio import TableShape, plan_training
from woodlot.schemas.facts import Facts
from woodlot.schemas.stages.auto import Auto
from woodlot.schemas.summary import Summary
from woodlot.store import documents
from woodlot.tasks import cuda
from woodlot.tasks.kind import Context, Outcome
from woodlot.tasks.kinds import get_code_version
from woodlot.tasks.stages import boost
from woodlot.units import format_count, format_duration

if TYPE_CHECKING:
    from woodlot.ensembles.fitting import EnsembleResult


def _get_shape(facts: Facts) -> TableShape:
    types = [facts.types.get(name) for name in facts.columns[: facts.features]]
    return TableShape(
        facts.rows, facts.features, facts.classes, types.count("datetime"), types.count("text")
    )


def prepare(settings: Auto, facts: Facts) -> Facts:
    """Validates the members in `settings`, and returns `facts` with those of the model."""
    plan = plan_training(settings, _get_shape(facts))
    leaves = cost_model.estimate_leaf_count(plan, _get_shape(facts)) if facts.rows else 0
    return replace(facts, leaves=leaves, is_ensemble=not settings.gives_tree_model)


def run(settings: Auto, context: Context) -> Outcome:
    """Trains the ensemble on the table `train` of `context`, and scores its members."""
    from woodlot.ensembles.learner import EnsembleLearner
    from woodlot.tasks.stages.auto import scoring

    table, rule = context.table("train"), context.prepared.facts.holdout
    versions = [get_code_version(kind) for kind in ("auto", "boost", "forest")]

    def get_cache_directory(key: str) -> str:
        return context.store.get_cache_directory(
            f"fits-{documents.compute_digest([versions, settings.metric, key])[:32]}"
        )

    metric = scoring.resolve_metric(settings.metric, table.task)
    objective = scoring.create_objective(metric, table.classes if table.task == "classify" else ())
    learner = EnsembleLearner(get_cache_directory, context.force, objective)
    result: EnsembleResult = cuda.run_on_engine(
        context, partial(learner.fit, table, settings, validation=rule), run_self_check
    )
    comparison = scoring.compare_members(result, metric, table, rule)
    result.model.save(context.folder)
    return Outcome.trained(result.model, context.folder, table.rows).with_summary(
        {"comparison": comparison}
    )


def run_self_check() -> None:
    """Raises unless this process's GPU grows the same forests and boosted trees as the CPU."""
    cuda.run_self_check()
    boost.run_self_check()


def get_refit_settings(settings: Auto, summary: Summary) -> Auto:
    """Returns `settings` fixed to the members and weights in `summary`."""
    members = summary["model"]["members"]
    weights = {member["name"]: member["weight"] for member in members if member["weight"]}
    return settings.model_copy(update={"members": weights})


def estimate_memory(settings: Auto, facts: Facts, thread_count: int) -> int:
    """Returns the bytes that a worker with `thread_count` threads needs."""
    shape = _get_shape(facts)
    return cost_model.estimate_worker_bytes(plan_training(settings, shape), shape, thread_count)


def estimate_core_seconds(settings: Auto, facts: Facts) -> float:
    """Returns the CPU time that training is likely to take."""
    shape = _get_shape(facts)
    return cost_model.estimate_core_seconds(plan_training(settings, shape), shape)


def describe_work(settings: Auto, facts: Facts) -> str:
    """Returns the members and folds that `settings` give on `facts`, and their CPU time."""
    plan = plan_training(settings, _get_shape(facts), bool(facts.holdout.times))
    seconds = format_duration(estimate_core_seconds(settings, facts))
    members = format_count(len(plan.members), "member")
    return f"{members} on {plan.describe_folds()}, in about {seconds} of CPU time"


def get_gpu_requirements(settings: Auto) -> GpuRequirements | None:
    """Returns what the tree members need in order to use a GPU, if `settings` have any."""
    if set(settings.families) == {"linear"}:
        return None
    return replace(
        cuda.CUDA,
        self_check=run_self_check,
        core_seconds=estimate_core_seconds,
        memory=lambda settings, facts: cost_model.estimate_gpu_bytes(
            plan_training(settings, _get_shape(facts)), _get_shape(facts)
        ),
    )
