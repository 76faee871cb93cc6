"""The entry of boosted trees in the table of families. Imports nothing heavy."""

from woodlot.families import Family, Search
from woodlot.schemas.stages.tune import Range
from woodlot.trees.limits import read_stored_facts

FAMILY = Family(
    "boost",
    "woodlot.boost.model:BoostModel",
    "woodlot.tasks.stages.boost:KIND",
    exported=True,
    sparse=True,
    facts=read_stored_facts,
    rehearsal={"rounds": 2},
    search=Search(
        space={
            "max_leaves": Range(low=4, high=256, log=True),
            "min_samples_leaf": Range(low=2, high=200, log=True),
            "max_features": Range(low=0.2, high=1.0),
            "rows_per_tree": Range(low=0.5, high=1.0),
            "l2": Range(low=0.1, high=100.0, log=True),
        },
        # Fewer but longer steps: merely stopping sooner would favour the largest trees.
        brief=lambda settings: {"learning_rate": min(1.0, 4 * (settings.learning_rate or 0.075))},
        in_one_process=True,
        shared_work={"rounds": 1, "max_leaves": 2},
    ),
)
