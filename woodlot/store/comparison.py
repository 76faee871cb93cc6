"""Comparison of two runs."""

from typing import Any

from woodlot.store import model_directories, recipes
from woodlot.store.runs import Run


def compare_runs(old: Run, new: Run) -> dict[str, Any]:
    """Return the differences in settings, data, metrics and model between `old` and `new`."""
    (old_settings, old_sources), (new_settings, new_sources) = (
        get_settings_and_sources(run) for run in (old, new)
    )
    shared = old_settings.keys() & new_settings.keys()
    for settings in (old_settings, new_settings):
        settings.update({name: settings[name]["kind"] for name in settings.keys() - shared})
    settings_changes = recipes.iter_changed_values(old_settings, new_settings)
    row_changes = recipes.iter_changed_values(
        old.result.get("rows", {}), new.result.get("rows", {})
    )
    old_metrics, new_metrics = old.result.get("metrics", {}), new.result.get("metrics", {})
    identities = {_get_model_identity(run.result) for run in (old, new)}
    return {
        "runs": [old.id, new.id],
        "settings": {
            name: [old_value, new_value] for name, old_value, new_value in settings_changes
        },
        "data": [
            *recipes.describe_source_changes(old_sources, new_sources),
            *(
                f"{name} rows: {recipes.format_value(old_value)} → "
                f"{recipes.format_value(new_value)}"
                for name, old_value, new_value in row_changes
            ),
        ],
        "metrics": {
            name: [old_metrics.get(name), new_metrics.get(name)]
            for name in {**old_metrics, **new_metrics}
        },
        "same_model": len(identities) == 1 and None not in identities,
    }


def _get_model_identity(result: dict[str, Any]) -> str | None:
    if not result.get("model"):
        return None
    return model_directories.get_stored_identity(result["model"], result["model_digest"])


def get_settings_and_sources(run: Run) -> tuple[dict[str, Any], dict[str, str]]:
    """Return each stage's settings, with defaults filled in, and the sources that `run` read."""
    settings, sources = {}, {}
    for stage in run.stages:
        recipe = stage.recipe
        settings[stage.name] = run.pipeline["stages"][stage.name] | recipe.get("settings", {})
        if recipe.get("engine"):
            settings[stage.name]["engine"] = recipe["engine"]
        sources.update(recipe.get("sources", {}))
    return settings, sources
