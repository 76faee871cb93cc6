"""The configurations that an ensemble's members can have. Has no heavy imports."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

MAX_SPLINE_ENTRIES = 12_000_000
"""A linear member samples its rows so that its design matrix has no more entries than this."""
_FAMILIES = {"boost": "boost", "forest": "forest", "extra_trees": "forest", "splines": "linear"}


@dataclass(frozen=True)
class Member:
    name: str
    method: str
    """A key of `members.TRAINERS`."""
    description: str
    settings: Mapping[str, Any]
    """In the catalog, `learning_rate` and `trees` are factors of those that the quality sets."""
    generated: Mapping[str, int] = field(default_factory=dict)
    """How many selected features of each group it takes."""
    encodes_categories: bool = True
    """Whether a column of many categories is encoded by its rank, count and target mean."""

    @property
    def family(self) -> str:
        return _FAMILIES[self.method]


def _build_boost_settings(**changes: Any) -> dict[str, Any]:
    """`random_bins` keeps that many of each number's bins, at other edges in each fold."""
    shared = {"learning_rate": 1.0, "min_samples_leaf": 10, "l2": 3, "rows_per_tree": 0.8}
    return shared | changes


_MEMBERS = (
    Member(
        "generated",
        "boost",
        "boosted trees on generated features of every kind",
        _build_boost_settings(max_features=0.15, random_bins=48),
        {"arithmetic": 12, "crosses": 8, "groups": 12},
    ),
    Member(
        "boost",
        "boost",
        "boosted trees on the raw columns",
        _build_boost_settings(max_features=0.4),
        encodes_categories=False,
    ),
    Member(
        "arithmetic",
        "boost",
        "boosted trees with sums, differences, products and ratios",
        _build_boost_settings(max_features=0.15, random_bins=64),
        {"arithmetic": 36},
    ),
    Member(
        "shallow",
        "boost",
        "boosted trees of 6 leaves",
        _build_boost_settings(
            learning_rate=1.3,
            max_leaves=6,
            max_features=0.3,
            rows_per_tree=0.7,
            l2=5,
            random_bins=40,
        ),
    ),
    Member(
        "deep",
        "boost",
        "boosted trees of 64 small leaves",
        _build_boost_settings(
            learning_rate=0.8, max_leaves=64, min_samples_leaf=3, max_features=0.2, l2=5
        ),
    ),
    Member(
        "crosses",
        "boost",
        "boosted trees with target means and counts of combined columns",
        _build_boost_settings(max_leaves=16, max_features=0.2, random_bins=64),
        {"crosses": 16},
    ),
    Member(
        "shallow_arithmetic",
        "boost",
        "boosted trees of 10 leaves, with arithmetic and group statistics",
        _build_boost_settings(
            learning_rate=1.3,
            max_leaves=10,
            min_samples_leaf=5,
            max_features=0.1,
            rows_per_tree=0.6,
        ),
        {"arithmetic": 36, "groups": 6},
    ),
    Member(
        "forest",
        "forest",
        "a random forest",
        {"trees": 1.0, "min_samples_leaf": 4, "max_features": 0.3},
    ),
    Member(
        "extra_trees",
        "extra_trees",
        "extremely randomised trees on generated features",
        {"trees": 1.0, "min_samples_leaf": 3, "max_features": 0.25},
        {"arithmetic": 24, "crosses": 4},
    ),
    Member(
        "raw_extra_trees",
        "extra_trees",
        "extremely randomised trees",
        {"trees": 1.0, "min_samples_leaf": 2, "max_features": 0.5},
    ),
    Member(
        "splines",
        "splines",
        "a linear model on splines and one-hot categories",
        {"knots": 8},
        encodes_categories=False,
    ),
    Member(
        "generated_splines",
        "splines",
        "a linear model on splines of generated features",
        {"knots": 5},
        {"crosses": 12, "arithmetic": 12},
        encodes_categories=False,
    ),
)
CATALOG = {member.name: member for member in _MEMBERS}
"""The first of each family stands for it where a quality has none."""
