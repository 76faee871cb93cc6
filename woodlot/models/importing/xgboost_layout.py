"""The layout of XGBoost's model document: its known fields, their sizes, and where they moved."""

from typing import Any

_NEWEST_RELEASE = [3, 5]
_LEARNER_FIELDS = {
    *("attributes", "feature_names", "feature_types", "gradient_booster"),
    *("learner_model_param", "objective"),
}
_BOOSTER_FIELDS = {"name", "model", "gbtree", "weight_drop"}
_MODEL_FIELDS = {
    *("cats", "gbtree_model_param", "iteration_indptr", "tree_info", "trees", "weight_drop"),
}
_NODE_ARRAYS = (
    *("base_weights", "default_left", "left_children", "loss_changes", "parents"),
    *("right_children", "split_conditions", "split_indices", "split_type", "sum_hessian"),
)
_TREE_FIELDS = {
    *_NODE_ARRAYS,
    *("categories", "categories_nodes", "categories_segments", "categories_sizes"),
    *("id", "tree_param"),
}


def find_unknown_layout(document: dict[str, Any]) -> str | None:
    """Return why `document` may hold fields that woodlot or XGBoost would ignore, or None."""
    learner = document["learner"]
    booster = learner["gradient_booster"]
    model = booster.get("gbtree", booster)["model"]
    unknown = {*learner} - _LEARNER_FIELDS | {*booster} - _BOOSTER_FIELDS | {*model} - _MODEL_FIELDS
    unknown |= {name for tree in model["trees"] for name in tree} - _TREE_FIELDS
    if unknown:
        return f"has fields that woodlot does not know ({', '.join(sorted(unknown))})"
    if (release := list(document["version"][:2])) > _NEWEST_RELEASE:
        written_by, newest = (".".join(map(str, parts)) for parts in (release, _NEWEST_RELEASE))
        return f"was written by XGBoost {written_by}, and woodlot knows releases up to {newest}"
    return None


def normalize_dart(booster: dict[str, Any]) -> dict[str, Any]:
    """Returns the booster in the layout before 3.4, which every release reads.

    From 3.4 a dart model is a `gbtree` that holds its own `weight_drop`, which earlier releases
    ignore.
    """
    if not (weights := booster.get("model", {}).pop("weight_drop", None)):
        return booster
    return {"name": "dart", "gbtree": booster, "weight_drop": weights}


def validate_sizes(model: dict[str, Any], feature_count: int, output_count: int) -> None:
    """Raises ValueError for a count or an index that XGBoost's loader would use unchecked."""
    trees = model["trees"]
    if trees and output_count > len(trees):
        raise ValueError(f"it has {output_count:,} classes but {len(trees):,} trees")
    for index, tree in enumerate(trees):
        node_count = int(tree["tree_param"]["num_nodes"])
        if int(tree["tree_param"]["num_feature"]) > feature_count:
            raise ValueError(f"tree {index} has more features than the model")
        if any(len(tree[name]) != node_count for name in _NODE_ARRAYS if name in tree):
            raise ValueError(f"an array of tree {index} does not have {node_count:,} nodes")
        if not all(0 <= parent < node_count for parent in tree["parents"][1:]):
            raise ValueError(f"a node of tree {index} has a parent that does not exist")
