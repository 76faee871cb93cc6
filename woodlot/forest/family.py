"""The forest's entry in the table of families. Imports nothing heavy."""

import math

from woodlot.families import Family, Search
from woodlot.schemas.stages.calibration import UNCALIBRATED
from woodlot.schemas.stages.tune import Range
from woodlot.trees.limits import read_stored_facts

FAMILY = Family(
    "forest",
    "woodlot.forest.model:ForestModel",
    "woodlot.tasks.stages.forest:KIND",
    exported=True,
    facts=read_stored_facts,
    rehearsal={"trees": 2},
    search=Search(
        space={
            "max_features": Range(low=0.1, high=1.0),
            "min_samples_leaf": Range(low=1, high=30, log=True),
            "rows_per_tree": Range(low=0.3, high=1.0),
        },
        # These trees are kept, and become the first of the full trial's.
        brief=lambda settings: {"trees": math.ceil(settings.trees / 4)},
        in_trials={"out_of_bag": False, "permutation_importance": False},
        shared_work={"trees": 1, "max_depth": 1, "threshold": None, **UNCALIBRATED},
        out_of_bag="woodlot.forest.trial_scores:predict_out_of_bag",
    ),
)
