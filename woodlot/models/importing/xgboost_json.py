"""Reads what XGBoost's `save_model` writes, as JSON or as UBJSON."""

import json
from functools import partial
from importlib.util import find_spec
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import special

from woodlot import notices
from woodlot.models.importing import treelite_file
from woodlot.models.importing.foreign import (
    ForeignModel,
    ForeignTree,
    Predict,
    UnsupportedModelError,
    create_objective_error,
    resolve_round_count,
)
from woodlot.models.importing.xgboost_layout import (
    find_unknown_layout,
    normalize_dart,
    validate_sizes,
)
from woodlot.trees.export.conversion import find_largest_left_value, widen_thresholds

_LINKS = {
    "reg:squarederror": "identity",
    "reg:squaredlogerror": "identity",
    "reg:absoluteerror": "identity",
    "reg:pseudohubererror": "identity",
    "reg:quantileerror": "identity",
    "count:poisson": "exp",
    "reg:gamma": "exp",
    "reg:tweedie": "exp",
    "binary:logistic": "logistic",
    "reg:logistic": "sigmoid",
    "multi:softprob": "softmax",
    "multi:softmax": "softmax",
}
_TO_MARGIN: dict[str, Any] = {"exp": np.log, "logistic": special.logit, "sigmoid": special.logit}
"""The file's base score is a prediction, not a margin, except under softmax."""
_ESTIMATOR_LINKS = {"classifier": "logistic", "regressor": "sigmoid"}
_UNSIGNED_BITS = {10: 8, 12: 16, 14: 32, 16: 64}
"""By the `type` of integer categories. Unsigned ones may be stored as signed."""


def read_model(document: dict[str, Any], rounds: int | None) -> ForeignModel:
    """Return the model in `document`, which is truncated in place to `rounds` for the check."""
    learner = document["learner"]
    booster, shape = learner["gradient_booster"], learner["learner_model_param"]
    if (objective := learner["objective"]["name"]) not in _LINKS:
        raise create_objective_error(objective, _LINKS)
    if booster["name"] == "gblinear":
        raise UnsupportedModelError(
            'is a linear model, with no trees.\nTrain it with booster="gbtree".'
        )
    if int(shape.get("num_target", 1)) > 1:
        raise UnsupportedModelError(
            "predicts several targets or quantiles.\nTrain a model for each."
        )
    if objective == "multi:softmax":  # Same trees, but the reference then gives probabilities.
        learner["objective"]["name"] = "multi:softprob"
    unknown_layout = None
    if not _is_readable_by_installed_release(document):
        unknown_layout = find_unknown_layout(document)
        booster = learner["gradient_booster"] = normalize_dart(booster)
    model, link = booster.get("gbtree", booster)["model"], _LINKS[objective]
    attributes = learner.get("attributes", {})
    if link in _ESTIMATOR_LINKS.values():
        estimator = json.loads(attributes.get("scikit_learn", "{}")).get("_estimator_type")
        link = _ESTIMATOR_LINKS.get(estimator, link)
    if any(int(tree["tree_param"].get("size_leaf_vector", 1)) > 1 for tree in model["trees"]):
        raise UnsupportedModelError(
            'has leaves of several values.\nTrain it with multi_strategy="one_output_per_tree".'
        )
    output_count = max(1, int(shape["num_class"]))
    validate_sizes(model, int(shape["num_feature"]), output_count)
    _truncate_rounds(booster, model, output_count, rounds, attributes)
    scales = booster.get("weight_drop") or model.get("weight_drop") or [1] * len(model["trees"])
    trees = [
        _convert_tree(*tree_fields)
        for tree_fields in zip(model["trees"], model["tree_info"], scales, strict=True)
    ]
    base = np.array(shape["base_score"].strip("[]").split(","), np.float32).astype(np.float64)
    feature_types = learner.get("feature_types") or []
    types: dict[int, Any] = {
        feature_index: "boolean"
        for feature_index, feature_type in enumerate(feature_types)
        if feature_type == "i"
    }
    ambiguous_features = {}
    for feature_index, stored in enumerate(model.get("cats", {}).get("enc", ())):
        if (names := _parse_categories(stored)) is None:
            ambiguous_features[feature_index] = (
                "XGBoost may have cut its categories short, as some are not ASCII"
            )
        elif names:
            types[feature_index] = names
    return ForeignModel(
        "XGBoost",
        int(shape["num_feature"]),
        trees,
        link,
        np.broadcast_to(_TO_MARGIN.get(link, np.asarray)(base), output_count).tolist(),
        None if unknown_layout else partial(_load_reference, document),
        learner.get("feature_names") or None,
        types,
        ambiguous_features=ambiguous_features,
        unverified=unknown_layout,
    )


def _is_readable_by_installed_release(document: dict[str, Any]) -> bool:
    """Return False for an older release, which would ignore fields that it does not know."""
    if not find_spec("xgboost"):
        return False
    import xgboost

    installed = [int(part) for part in xgboost.__version__.split(".")[:2]]
    return installed >= list(document["version"][:2])


def _truncate_rounds(
    booster: dict[str, Any],
    model: dict[str, Any],
    output_count: int,
    requested_rounds: int | None,
    attributes: dict[str, str],
) -> None:
    counts = model["gbtree_model_param"]
    trees_per_round = output_count * int(counts.get("num_parallel_tree", 1))
    ends = model.get("iteration_indptr", range(0, len(model["trees"]) + 1, trees_per_round))
    rounds = resolve_round_count(requested_rounds, len(ends) - 1)
    if (
        requested_rounds is None
        and (best := int(attributes.get("best_iteration", rounds)) + 1) < rounds
    ):
        notices.note(
            "best_iteration",
            f"It keeps the first {best:,} rounds, which early stopping found best, as XGBoost's "
            f"estimators do. For all of them, as Booster.predict takes, give --rounds {rounds}.",
        )
        rounds = best
    counts["num_trees"] = str(tree_count := int(ends[rounds]))
    for container, name, size in (
        (model, "trees", tree_count),
        (model, "tree_info", tree_count),
        (model, "iteration_indptr", rounds + 1),
        (model, "weight_drop", tree_count),
        (booster, "weight_drop", tree_count),
    ):
        if name in container:
            container[name] = container[name][:size]


def _convert_tree(tree: dict[str, Any], output: int, scale: float) -> ForeignTree:
    conditions = np.array(tree["split_conditions"], np.float32)
    parts = (tree.get(f"categories_{name}", ()) for name in ("nodes", "segments", "sizes"))
    sets = {
        int(node): (np.array(tree["categories"][start : start + size], np.int64), True)
        for node, start, size in zip(*parts, strict=True)
    }
    cover = np.array(tree["sum_hessian"], np.float64)
    return ForeignTree(
        np.array(tree["left_children"], np.int64),
        np.array(tree["right_children"], np.int64),
        np.array(tree["split_indices"], np.int64),
        widen_thresholds(find_largest_left_value(np.nan_to_num(conditions), strict=True)),
        np.array(tree["default_left"], bool),
        sets,
        conditions.astype(np.float64) * float(np.float32(scale)),
        cover,
        cover,
        int(output),
    )


def _parse_categories(stored: dict[str, Any]) -> list[Any] | None:
    """Return None if unreliable: from pandas, XGBoost 3.2 counts characters as bytes."""
    if "offsets" not in stored:
        bits = _UNSIGNED_BITS.get(stored.get("type", 0))
        return [int(value) % 2**bits if bits else value for value in stored["values"]]
    has_byte_offsets = "utf8_bytes" in stored
    raw = bytes(value % 256 for value in stored["utf8_bytes" if has_byte_offsets else "values"])
    if not has_byte_offsets and not raw.isascii():
        return None
    return [raw[start:stop].decode() for start, stop in pairwise(stored["offsets"])]


def _load_reference(document: dict[str, Any]) -> tuple[str, Predict]:
    # The reference is given codes, so it does not need the category names.
    booster = document["learner"]["gradient_booster"]
    booster.get("gbtree", booster)["model"].pop("cats", None)
    text = json.dumps(document, ensure_ascii=False)
    if not find_spec("xgboost"):
        import treelite

        loaded = treelite.frontend.from_xgboost_json(text, allow_unknown_field=True)
        name, predict = treelite_file.create_reference(loaded)
        return f"{name}, as XGBoost is not installed", predict
    import xgboost

    xgboost_booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(text.encode()))

    def predict_with_xgboost(values: np.ndarray) -> np.ndarray:
        rows = xgboost.DMatrix(values, feature_types=xgboost_booster.feature_types, nthread=1)
        return xgboost_booster.predict(rows, validate_features=False)

    name = f"XGBoost {xgboost.__version__}"
    if not _is_readable_by_installed_release(document):
        name += ", which is older than the file and reads it in the earlier layout"
    return name, predict_with_xgboost
