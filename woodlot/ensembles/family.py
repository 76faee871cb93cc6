"""The ensemble's entry in the family registry. Imports no heavy dependency."""

from woodlot.families import Family
from woodlot.schemas.facts import Facts

FAMILY = Family(
    "ensemble",
    "woodlot.ensembles.model:EnsembleModel",
    "woodlot.tasks.stages.auto.stage:KIND",
    exported=True,
    rehearsal={"folds": 2, "settings": {"boost": {"rounds": 2}, "forest": {"trees": 2}}},
    facts=lambda stored: Facts(leaves=stored["facts"]["nodes"] // 2, is_ensemble=True),
)
