"""woodlot turns a short pipeline file into a trained, evaluated, exported model."""

from typing import TYPE_CHECKING

from woodlot import lazy
from woodlot.errors import InputError, WoodlotError
from woodlot.notices import WoodlotWarning

if TYPE_CHECKING:
    from woodlot.answers.plots import plot_importance, plot_learning_curve, plot_partial_dependence
    from woodlot.boost.estimators import BoostClassifier, BoostRegressor
    from woodlot.ensembles.estimators import AutoClassifier, AutoRegressor
    from woodlot.flows.local import run
    from woodlot.forest.sklearn.estimators import ForestClassifier, ForestRegressor
    from woodlot.models.loading import load_model

__version__ = "0.2.0.dev0"
__all__ = [
    "AutoClassifier",
    "AutoRegressor",
    "BoostClassifier",
    "BoostRegressor",
    "ForestClassifier",
    "ForestRegressor",
    "InputError",
    "WoodlotError",
    "WoodlotWarning",
    "load_model",
    "plot_importance",
    "plot_learning_curve",
    "plot_partial_dependence",
    "run",
]

# Imported on first use, so that opening a model never loads Prefect or Dask.
__getattr__, __dir__ = lazy.create_lazy_accessors(
    globals(),
    AutoClassifier="ensembles.estimators",
    AutoRegressor="ensembles.estimators",
    BoostClassifier="boost.estimators",
    BoostRegressor="boost.estimators",
    ForestClassifier="forest.sklearn.estimators",
    ForestRegressor="forest.sklearn.estimators",
    load_model="models.loading",
    plot_importance="answers.plots",
    plot_learning_curve="answers.plots",
    plot_partial_dependence="answers.plots",
    run="flows.local",
)
