"""The tree engine's size limits. Has no heavy imports, so that planning can use it."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from woodlot.schemas.facts import Facts

MAX_ROWS = 2**29


def compute_gpu_row_bytes(used_bytes: int) -> int:
    """Returns `used_bytes`, padded so that a binned row spans as few 32-byte sectors as
    possible.
    """
    return 8 if used_bytes <= 8 else 16 if used_bytes <= 16 else -(-used_bytes // 32) * 32


def estimate_gpu_tree_bytes(drawn: float, leaves: float, field_count: int, class_count: int) -> int:
    """Returns one growing tree's GPU memory. `field_count` is the words per drawn row."""
    # Rows alternate between two copies. A level has capacity for all its nodes to split.
    return (
        int(drawn * (8.25 * field_count) + leaves * (2 * 3 * 64 + 16 * min(class_count, 4) + 48))
        + 2**12
    )


class Bins(NamedTuple):
    default: int
    maximum: int
    """For a column along which the target has many change points."""
    sparse_rows: int = 0
    """The non-zero values for each bin of a sparse column in a wide table, unless 0."""


def resolve_max_features(max_features: str | int | float, feature_count: int) -> int:
    """Returns the number of features to try at each split, from the setting `max_features`."""
    if isinstance(max_features, str):
        count = {
            "sqrt": math.sqrt(feature_count),
            "log2": math.log2(feature_count),
            "all": feature_count,
        }[max_features]
    else:
        count = max_features * feature_count if isinstance(max_features, float) else max_features
    return max(1, min(feature_count, int(count)))


def read_stored_facts(stored: Mapping[str, Any]) -> Facts:
    """Returns the leaf and class counts from `stored`, a model's `model.json`."""
    leaves = sum((int(line.split()[0]) + 1) // 2 for line in stored["trees"])
    return Facts(leaves=leaves, classes=len(stored["target"].get("classes") or ()))
