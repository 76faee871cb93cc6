"""The forecaster's entry in the family registry. Imports no heavy dependency."""

from woodlot.families import Family, Search
from woodlot.schemas.facts import Facts
from woodlot.schemas.stages.tune import Range
from woodlot.schemas.summary import Summary


def _get_validation_error(summary: Summary) -> dict[str, float]:
    """Return the best network's error if any, as the default search tunes network settings."""
    model = summary["model"]
    return {"error": min(trial["error"] for trial in model["tried"] or model["candidates"])}


FAMILY = Family(
    "forecast",
    "woodlot.forecast.model:ForecastModel",
    "woodlot.tasks.stages.forecaster:KIND",
    reads="series",
    facts=lambda stored: Facts(task="forecast"),
    search=Search(
        space={
            "learning_rate": Range(low=1e-4, high=1e-2, log=True),
            "batch_size": Range(low=32, high=128),
        },
        brief=lambda settings: {"max_epochs": min(settings.max_epochs or 3, 3)},
        in_trials={"backtest": False, "refit": False},
        in_one_process=True,
        metrics=("error",),
        reported=_get_validation_error,
    ),
)
