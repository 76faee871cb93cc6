"""The `auto` stage: decides whether to blend or to compare, and passes each call on."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from types import ModuleType

from woodlot import families, notices
from woodlot.compute.gpu.engine import GpuRequirements
from woodlot.ensembles import portfolio
from woodlot.errors import InputError
from woodlot.schemas.facts import Facts
from woodlot.schemas.stage import Stage
from woodlot.schemas.stages.auto import Auto
from woodlot.schemas.summary import Summary
from woodlot.tasks.kind import Context, Kind, Outcome, Prepared
from woodlot.tasks.stages.auto import comparison, ensemble

MAX_BLENDED_ROWS, MAX_BLENDED_CELLS = 10_000_000, 100_000_000
"""Every worker of an ensemble holds all rows, whereas `boost` can divide them."""


def _is_too_large(facts: Facts) -> bool:
    return facts.rows > MAX_BLENDED_ROWS or facts.rows * facts.features > MAX_BLENDED_CELLS


def _explain_comparison(settings: Auto, facts: Facts) -> str:
    """Returns why `settings` cannot be blended on a table with `facts`, or "" if they can."""
    if facts.sparse is not None:
        return "the rows are sparse"
    if _is_too_large(facts):
        return f"the table has over {MAX_BLENDED_ROWS:,} rows or {MAX_BLENDED_CELLS:,} cells"
    return portfolio.find_unsupported_setting(settings)


def _select_mode(settings: Auto, facts: Facts) -> tuple[ModuleType, Auto]:
    """Returns the module that implements `settings` on a table with `facts`, and its settings."""
    if settings.blend and not _explain_comparison(settings, facts):
        return ensemble, settings
    is_default = settings.blend and not (settings.families or settings.settings)
    if is_default and facts.sparse is None:
        settings = settings.model_copy(update={"families": ["boost"]})
    return comparison, settings


def prepare(settings: Auto, inputs: Mapping[str, Prepared]) -> Prepared:
    """Validates `settings` against the training table, and returns what is known of the model."""
    facts = inputs["train"].facts
    if facts.columns and not facts.target and facts.sparse is None:
        raise InputError(
            "Say which column to predict: --target COLUMN, or target in the stage that loads it."
        )
    prepared = comparison.prepare(settings, inputs)
    if _select_mode(settings, facts)[0] is comparison:
        return prepared
    return replace(prepared, facts=ensemble.prepare(settings, facts))


def run(settings: Auto, context: Context) -> Outcome:
    """Trains on the table `train` of `context`, and saves the model in its directory."""
    table = context.table("train")  # The size of a query's result is known only now.
    facts = replace(context.prepared.facts, rows=table.rows, features=len(table.features))
    mode, settings = _select_mode(settings, facts)
    if settings.blend and mode is comparison:
        reason = _explain_comparison(settings, facts)
        notices.note("no_blend", f"The best single family is kept, with no blend, as {reason}.")
    added = [kind for kind in families.list_table_kinds() if kind not in families.BUILT_IN]
    if added and mode is ensemble and not settings.families:
        notices.note("left_out", f"To compare {' and '.join(added)} too, set blend: false.")
    outcome: Outcome = mode.run(settings, context)
    return outcome


def get_refit_settings(settings: Auto, summary: Summary) -> Stage:
    """Returns settings that repeat the members or the family in `summary`, without a search."""
    mode = ensemble if "members" in summary["model"] else comparison
    refit_settings: Stage = mode.get_refit_settings(settings, summary)
    return refit_settings


def estimate_memory(settings: Auto, facts: Facts, thread_count: int) -> int:
    """Returns the bytes that a worker with `thread_count` threads needs."""
    mode, settings = _select_mode(settings, facts)
    return int(mode.estimate_memory(settings, facts, thread_count))


def describe_work(settings: Auto, facts: Facts) -> str:
    """Returns the members, folds and estimated CPU time of an ensemble, or "" for a comparison."""
    is_blended = _select_mode(settings, facts)[0] is ensemble
    return ensemble.describe_work(settings, facts) if is_blended else ""


def get_gpu_requirements(settings: Auto) -> GpuRequirements | None:
    """Returns what the families in `settings` need in order to use a GPU, if any can."""
    mode, settings = _select_mode(settings, Facts())
    requirements: GpuRequirements | None = mode.get_gpu_requirements(settings)
    return requirements


def iter_smaller_settings(settings: Auto, facts: Facts) -> Iterator[dict[str, object]]:
    """Yields changes of `settings` in order of decreasing memory."""
    yield {"quality": "fast"}
    yield {"blend": False}


KIND = Kind(
    Auto,
    run,
    version=3,
    prepare=prepare,
    uses_engine=True,
    gpu=get_gpu_requirements,
    memory=estimate_memory,
    work=describe_work,
    smaller=iter_smaller_settings,
    again=get_refit_settings,
)
