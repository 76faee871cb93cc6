"""The names by which a user can refer to a stored model."""

from woodlot.store.artifacts import Store
from woodlot.store.pipelines import History, group_by_pipeline
from woodlot.store.registry import Registry
from woodlot.store.runs import Run, Runs

_MAX_LISTED = 20


def describe_stored_models(store: Store) -> str:
    """Return a sentence that lists the models in `store`: registered first, then newest first."""
    registry = Registry(store)
    names = [
        f"{name}@{label}"
        for name in registry.list_names()
        for label in (*registry.list_aliases(name), "latest")
    ]
    names += [
        f"{history.label}@latest"
        for history in _read_histories(store)
        if any(map(has_training_stage, history.runs))
    ]
    if not (names := list(dict.fromkeys(names))):
        return f"The store {store.root} has no model yet."
    suffix = f" and {len(names) - _MAX_LISTED:,} more" if len(names) > _MAX_LISTED else ""
    return f"The store has: {', '.join(names[:_MAX_LISTED])}{suffix}."


def has_training_stage(run: Run) -> bool:
    """Return whether `run` has a stage other than load, predict and monitor."""
    return any(stage.kind not in ("predict", "load", "monitor") for stage in run.stages)


def _read_histories(store: Store) -> list[History]:
    runs = Runs(store).list_runs()[0]
    model_runs = [run for run in runs if run.status == "completed" and run.result.get("model")]
    return group_by_pipeline(model_runs, store.root)
