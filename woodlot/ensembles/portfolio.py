"""Chooses the members and folds from the quality and the table's size. Has no heavy imports."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from woodlot.ensembles.catalog import CATALOG, Member
from woodlot.errors import InputError, suggest_closest
from woodlot.schemas.stages.auto import EnsembleSettings
from woodlot.units import format_count

_SHARED_SETTINGS = {"max_depth", "min_samples_leaf", "max_features", "rows_per_tree"}
MEMBER_SETTINGS = {
    "boost": {"rounds", "learning_rate", "max_leaves", "l1", "l2", "patience", *_SHARED_SETTINGS},
    "forest": {"trees", *_SHARED_SETTINGS},
    "linear": set(),
}
"""The settings of each family that still hold when its members are blended."""
_MAX_TIME_FOLDS = 2
_MAX_FOREST_LEAVES = 10_000
_MIN_TRIED_FEATURES = 3
_MIN_UNDERFITTED_ROWS = 100_000
"""From here on, sampling rows, features and bins costs boosted trees more than it gains."""


class TableShape(NamedTuple):
    rows: int
    features: int
    classes: int
    date_features: int = 0
    text_features: int = 0
    """This and `date_features` matter only to estimates."""

    @property
    def outputs(self) -> int:
        return self.classes if self.classes > 2 else 1

    @property
    def work(self) -> int:
        """The rows of a table with 20 features and one output that would take as long."""
        return self.rows * self.outputs * max(50, self.features + 30) // 50


class _Tier(NamedTuple):
    max_work: float
    members: Sequence[str]
    fold_count: int
    trained_fold_count: int
    learning_rate: float
    rounds: int
    forest_trees: int = 30
    generated_fraction: float = 1.0


_FAST = ("generated", "extra_trees", "splines")
_STANDARD = (*_FAST, "boost", "arithmetic", "shallow", "forest", "generated_splines")
_LARGE = ("generated", "boost", "arithmetic", "splines")
_TIERS = {
    "fast": (
        _Tier(100_000, _FAST, 5, 5, 0.08, 800, 20),
        _Tier(500_000, ("generated", "splines"), 10, 1, 0.1, 1000, 20, 0.5),
        _Tier(float("inf"), ("generated",), 20, 1, 0.15, 800, 10, 0.34),
    ),
    "standard": (
        _Tier(5_000, _STANDARD, 8, 8, 0.06, 700),
        _Tier(100_000, _STANDARD, 5, 5, 0.08, 900),
        _Tier(500_000, _LARGE, 10, 2, 0.1, 1500, 30, 0.5),
        _Tier(float("inf"), ("generated",), 20, 1, 0.13, 1500, 20, 0.5),
    ),
    "best": (
        _Tier(5_000, tuple(CATALOG), 10, 20, 0.04, 2500, 40),
        _Tier(100_000, tuple(CATALOG), 8, 8, 0.055, 2500, 40),
        _Tier(500_000, _STANDARD, 10, 5, 0.07, 2500, 40),
        _Tier(float("inf"), _LARGE, 20, 2, 0.1, 2500, 30, 0.5),
    ),
}


@dataclass(frozen=True)
class TrainingPlan:
    members: Sequence[Member]
    fold_count: int
    trained_fold_count: int
    """Fewer than `fold_count` on large tables. More repeat the folds with other seeds."""
    needs_refit: bool = False
    """Whether the fold models only decide stages and weights, for a fit on all rows."""

    def describe_folds(self) -> str:
        """Returns a phrase such as `5 folds` or `2 of 10 folds`."""
        repeat_count, remainder = divmod(self.trained_fold_count, self.fold_count)
        folds = format_count(self.fold_count, "fold")
        if remainder:
            return f"{self.trained_fold_count} of {folds}"
        return folds if repeat_count == 1 else f"{repeat_count} × {folds}"


def find_unsupported_setting(settings: EnsembleSettings) -> str:
    """Returns a clause that names a family or setting which a blend cannot honour, or ""."""
    for family in (*settings.families, *settings.settings):
        if family not in MEMBER_SETTINGS:
            return f'a blend has no members of the family "{family}"'
        for name in sorted(set(settings.settings.get(family, ())) - MEMBER_SETTINGS[family]):
            return f"a blend's members do not take {family}.{name}"
    return ""


def plan_training(
    settings: EnsembleSettings, shape: TableShape, by_time: bool = False
) -> TrainingPlan:
    """Returns the plan for `settings` on a table of `shape`, whose splits may be `by_time`."""
    if reason := find_unsupported_setting(settings):
        raise InputError(f"The ensemble cannot be trained, as {reason}.\nRemove that setting.")
    tier = next(tier for tier in _TIERS[settings.quality] if shape.work < tier.max_work)
    fold_count, trained_count = tier.fold_count, tier.trained_fold_count
    if by_time:
        trained_count = min(trained_count, _MAX_TIME_FOLDS)
    if settings.folds:
        fold_count, trained_count = settings.folds + by_time, settings.folds
    elif settings.validation:
        fold_count, trained_count = max(2, round(1 / settings.validation)), 1
    members = [
        _configure(member, tier, settings, shape) for member in _select_members(settings, tier)
    ]
    return TrainingPlan(members, fold_count, trained_count, by_time or bool(settings.validation))


def _select_members(settings: EnsembleSettings, tier: _Tier) -> Iterable[Member]:
    allowed = {
        name: member
        for name, member in CATALOG.items()
        if member.family in (settings.families or MEMBER_SETTINGS)
    }
    for name in settings.members.keys() - allowed.keys():
        hint = suggest_closest(name, allowed) or f" Choose from: {', '.join(allowed)}."
        raise InputError(f'members names "{name}", which is not a member of these families.{hint}')
    names = set(settings.members or tier.members).intersection(allowed)
    for family in () if settings.members else settings.families:
        if not any(allowed[name].family == family for name in names):
            names.add(next(name for name in allowed if allowed[name].family == family))
    return [member for name, member in allowed.items() if name in names]


def _configure(
    member: Member, tier: _Tier, settings: EnsembleSettings, shape: TableShape
) -> Member:
    values = dict(member.settings)
    counts = {
        name: round(count * tier.generated_fraction)
        for name, count in member.generated.items()
        if name in settings.feature_groups
    }
    if "max_features" in values:
        min_fraction = min(0.5, _MIN_TRIED_FEATURES / max(1, shape.features + sum(counts.values())))
        values["max_features"] = max(values["max_features"], min_fraction)
    if member.family == "boost":
        if shape.rows >= _MIN_UNDERFITTED_ROWS:
            values |= {"random_bins": None, "rows_per_tree": 1.0, "max_features": 0.5}
        values |= {
            "rounds": tier.rounds,
            "learning_rate": values["learning_rate"] * tier.learning_rate,
        }
        values["min_samples_leaf"] = min(values["min_samples_leaf"], 1 + shape.rows // 50)
    elif member.family == "forest":
        values["trees"] = round(values["trees"] * tier.forest_trees)
        min_leaf_rows = min(values["min_samples_leaf"], 1 + shape.rows // 50)
        values["min_samples_leaf"] = max(min_leaf_rows, shape.rows // _MAX_FOREST_LEAVES)
    for name, value in settings.settings.get(member.family, {}).items():
        if value is not None or name in ("max_depth", "max_leaves"):
            values[name] = value
    return replace(member, settings=values, generated=counts)
