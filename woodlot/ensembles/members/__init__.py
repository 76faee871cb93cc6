"""Trains one member of the portfolio on one fold. `TRAINERS` has a function for each method."""

from collections.abc import Callable

from woodlot.ensembles.members.base import FitRequest, FoldFit
from woodlot.ensembles.members.boosted import fit_boosted_trees
from woodlot.ensembles.members.forests import fit_extra_trees, fit_forest
from woodlot.ensembles.members.splines import fit_splines

TRAINERS: dict[str, Callable[[FitRequest], FoldFit]] = {
    "boost": fit_boosted_trees,
    "forest": fit_forest,
    "extra_trees": fit_extra_trees,
    "splines": fit_splines,
}
