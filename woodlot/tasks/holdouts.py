"""Propagates a split's holdout rule through a stage that derives a new table from its rows."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

from woodlot.schemas.holdout import RANDOM_ROWS, HoldoutRule
from woodlot.tasks.kind import Prepared


def propagate_holdout(inputs: Mapping[str, Prepared], prepared: Prepared) -> Prepared:
    """Return `prepared` with the holdout rule and fold count of `inputs`.

    Early stopping, calibration and tuning then still separate the same groups or times. They raise
    an error if the new table lacks the rule's column.
    """
    input_facts = [upstream.facts for setting, upstream in inputs.items() if setting != "like"]
    rule = reduce(HoldoutRule.merge, (facts.holdout for facts in input_facts), RANDOM_ROWS)
    folds = max((facts.folds for facts in input_facts), default=0)
    return replace(prepared, facts=replace(prepared.facts, folds=folds, holdout=rule))
