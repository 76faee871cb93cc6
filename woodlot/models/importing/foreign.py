"""The result of each format's reader: a model in its source library's terms."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from woodlot.errors import InputError

MAX_FEATURES = 100_000
Predict = Callable[[np.ndarray], np.ndarray]
"""Maps a float64 matrix, with categories as codes, to a row of predictions per row."""


class UnsupportedModelError(InputError):
    """A valid file whose model woodlot cannot represent. The message follows the file name."""


@dataclass(frozen=True, eq=False)
class ForeignTree:
    """Each array has an entry for each node, the root first."""

    left: np.ndarray
    """Negative for a leaf."""
    right: np.ndarray
    feature: np.ndarray
    limit: np.ndarray
    """The largest float64 that goes left."""
    missing_left: np.ndarray
    sets: Mapping[int, tuple[np.ndarray, bool]]
    """For each node that tests a category: the codes that it lists, and whether they go right."""
    values: np.ndarray
    """A leaf's addition to the margin. With the link "mean", a row of predictions."""
    rows: np.ndarray
    weights: np.ndarray
    output: int = 0


@dataclass(frozen=True, eq=False)
class ForeignModel:
    library: str
    feature_count: int
    """How many features it reads."""
    trees: Sequence[ForeignTree]
    link: str
    """That of a boosted model, or "mean" for a forest."""
    base: Sequence[float]
    """For each output."""
    judge: Callable[[], tuple[str, Predict]] | None
    """Loads the file into a reference predictor, and returns its name and function. None if no
    predictor can read it."""
    names: Sequence[str] | None = None
    types: Mapping[int, str | Sequence[Any]] = field(default_factory=dict)
    """By feature, where the file says: "boolean", or the categories in the order of their codes."""
    codes: Mapping[int, np.ndarray] = field(default_factory=dict)
    """For a categorical feature without names: every code that the model distinguishes."""
    ambiguous_features: Mapping[int, str] = field(default_factory=dict)
    """Features whose type the user must give, and why."""
    unassigned_categories: Sequence[Sequence[Any]] = ()
    """Lists of categories whose features the user must give."""
    missing_values: Mapping[int, float] = field(default_factory=dict)
    """By feature: a number that the library treats as missing."""
    trained_with: str | None = None
    """For a Treelite file: the library that trained it, where its fields show that."""
    codes_are_values: bool = False
    """Whether a category's code is its own integer value, and not its index in the list."""
    unverified: str | None = None
    """Why only rows with the library's own predictions can verify the import."""

    def __post_init__(self) -> None:
        if not self.trees:
            raise UnsupportedModelError("has no trees.\nTrain it for at least one round.")
        if not 0 < self.feature_count <= MAX_FEATURES:
            raise ValueError(
                f"it has {self.feature_count:,} features; the limit is {MAX_FEATURES:,}"
            )
        if not all(0 <= tree.output < len(self.base) for tree in self.trees):
            raise ValueError("a tree belongs to no output")

    @property
    def is_from_xgboost(self) -> bool:
        return "XGBoost" in (self.library, self.trained_with)

    @property
    def classes(self) -> int:
        if self.link == "mean":
            return 0 if len(self.base) == 1 else len(self.base)
        return {"logistic": 2, "softmax": len(self.base)}.get(self.link, 0)


def create_objective_error(objective: str, supported: Mapping[str, str]) -> UnsupportedModelError:
    """Return the error for an `objective` that is not among `supported`."""
    return UnsupportedModelError(
        f'has the objective "{objective}", whose answers woodlot cannot give.\n'
        f"Train it with one of: {', '.join(supported)}."
    )


def resolve_round_count(requested: int | None, available: int) -> int:
    """Return `requested`, or `available` if it is None. Raise if it exceeds `available`."""
    if requested is not None and requested > available:
        raise UnsupportedModelError(
            f"has only {available:,} rounds.\nLower --rounds, or leave it out."
        )
    return requested or available
