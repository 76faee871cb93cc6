"""The linear model's entry in the family registry. Imports no heavy dependency."""

from woodlot.families import Family, Search
from woodlot.schemas.stages.linear import Linear
from woodlot.schemas.stages.tune import Range


def _get_short_run_settings(settings: Linear) -> dict[str, int]:
    return {
        "epochs": min(settings.epochs or 10, 2 if settings.solver in ("adagrad", "ftrl") else 10)
    }


FAMILY = Family(
    "linear",
    "woodlot.linear.model:LinearModel",
    "woodlot.tasks.stages.linear:KIND",
    sparse=True,
    search=Search(
        {"l2": Range(low=1e-3, high=1e3, log=True), "l1": Range(low=1e-3, high=10.0, log=True)},
        _get_short_run_settings,
    ),
)
