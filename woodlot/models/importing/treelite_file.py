"""Reads a Treelite checkpoint: what `treelite.Model.serialize` writes."""

import re
import struct
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from woodlot.models.importing.foreign import (
    ForeignModel,
    ForeignTree,
    Predict,
    UnsupportedModelError,
)
from woodlot.models.importing.treelite_layout import validate_sizes_and_read_field_names
from woodlot.trees.export.conversion import find_largest_left_value, widen_thresholds
from woodlot.trees.export.treelite import POSTPROCESSORS

SIGNATURE = re.compile(rb"[\x03-\x09]\0\0\0.\0\0\0.\0\0\0", re.DOTALL)
"""The major, minor and patch version of the release that wrote the file."""
_RECODING_FIELDS = {b"int_cat_values", b"str_cat_values"}
"""Where Treelite 5 stores the category values that it converts to codes before predicting."""
_LINKS = {name: link for link, name in POSTPROCESSORS.items()}
_BINARY, _REGRESSOR, _CLASSIFIER = 0, 1, 2
_BELOW, _AT_MOST, _ABOVE, _AT_LEAST = 2, 3, 4, 5
_NUMBER_TEST, _SET_TEST = 1, 2
_SKLEARN = "scikit-learn"


def read_model(content: bytes, rounds: int | None) -> ForeignModel:
    """Return the model in `content`. `rounds` must be None, as a checkpoint has no rounds."""
    import treelite

    installed_major_version = int(treelite.__version__.partition(".")[0])
    if (version := struct.unpack_from("<3i", content))[0] > installed_major_version:
        raise UnsupportedModelError(
            f"is a checkpoint of Treelite {'.'.join(map(str, version))}, and woodlot reads those "
            f"of Treelite {installed_major_version}.\nConvert the model again in woodlot's "
            f"environment, which has Treelite {treelite.__version__}."
        )
    if rounds is not None:
        raise UnsupportedModelError(
            "is a Treelite model, which has no rounds.\nLeave out --rounds."
        )
    if version[0] >= 4 and _RECODING_FIELDS & validate_sizes_and_read_field_names(content):
        raise UnsupportedModelError(
            "stores a category encoder, which woodlot does not read from a Treelite checkpoint.\n"
            "Import the XGBoost or LightGBM file itself, or train on integer category codes."
        )
    try:
        model = treelite.Model.deserialize_bytes(content)
        return _convert_model(model)
    except treelite.TreeliteError as error:
        raise ValueError(str(error).partition("\n")[0]) from None


def _convert_model(model: Any) -> ForeignModel:
    field: Any = model.get_header_accessor().get_field
    task, postprocessor = int(field("task_type")[0]), field("postprocessor")
    if int(field("num_target")[0]) > 1:
        raise UnsupportedModelError("predicts several targets.\nTrain a model for each.")
    base, class_ids = field("base_scores").astype(np.float64), field("class_id")
    if field("num_class").tolist() != [len(base)] or class_ids.max(initial=0) >= len(base):
        raise ValueError("its classes do not match its base scores")
    tree_fields = [model.get_tree_accessor(index).get_field for index in range(model.num_tree)]
    source = _identify_source(tree_fields)
    rounds_inputs = source == _SKLEARN or model.input_type == "float32"
    trees = [_convert_tree(tree_field, rounds_inputs) for tree_field in tree_fields]
    ambiguous_features = _find_unlisted_categories(tree_fields, trees) if source is None else {}
    averaged, link = bool(field("average_tree_output")[0]), _LINKS.get(postprocessor)
    has_vector_leaves = all(tree.values.shape[1] == len(base) for tree in trees)

    if (
        trees
        and averaged
        and has_vector_leaves
        and postprocessor.startswith("identity")
        and task <= _CLASSIFIER
    ):
        link, trees = "mean", [replace(tree, values=tree.values + base) for tree in trees]
        if task == _BINARY and len(base) == 1:
            trees = [
                replace(tree, values=np.hstack([1 - tree.values, tree.values])) for tree in trees
            ]
        base = np.zeros(trees[0].values.shape[1])
    elif link and task <= _CLASSIFIER and (task == _REGRESSOR or link in ("sigmoid", "softmax")):
        trees = [
            replace(tree, values=values, output=max(0, int(class_id)) + output_offset)
            for tree, class_id in zip(trees, class_ids, strict=True)
            for output_offset, values in enumerate(tree.values.T)
        ]
        alpha = float(field("sigmoid_alpha")[0]) if link == "sigmoid" else 1.0
        counts = np.bincount([tree.output for tree in trees]) if averaged else np.ones(len(base))
        trees = [replace(tree, values=tree.values * alpha / counts[tree.output]) for tree in trees]
        base = base * alpha
        link = "logistic" if link == "sigmoid" and task != _REGRESSOR else link
    else:
        raise UnsupportedModelError(
            f'has the postprocessor "{postprocessor}" or a task whose predictions woodlot cannot '
            "compute.\n"
            f"Give a classifier or a regressor that is a forest, or ends in: {', '.join(_LINKS)}."
        )
    unverified = None
    if source == _SKLEARN and link == "logistic":
        unverified = (
            "does not record the loss of its GradientBoostingClassifier, and Treelite 4 converts "
            'loss="exponential" to other probabilities than scikit-learn gives'
        )
    return ForeignModel(
        "Treelite",
        model.num_feature,
        trees,
        link,
        base.tolist(),
        partial(create_reference, model, rounds_inputs),
        ambiguous_features=ambiguous_features,
        trained_with=source,
        codes_are_values=bool(ambiguous_features),
        unverified=unverified,
    )


def _identify_source(tree_fields: list[Any]) -> str | None:
    """Each of Treelite's converters fills its own combination of the optional node statistics.

    Only that of scikit-learn's `Tree` stores both counts and weights, and only XGBoost's stores
    weights alone. Histogram boosting, LightGBM, cuML and woodlot store no weights.
    """
    if not any(len(field("sum_hess")) for field in tree_fields):
        return None
    return _SKLEARN if any(len(field("data_count")) for field in tree_fields) else "XGBoost"


def _find_unlisted_categories(tree_fields: list[Any], trees: list[ForeignTree]) -> dict[int, str]:
    """The features where an unseen category may go elsewhere than in histogram boosting.

    scikit-learn sends it with the missing values, and Treelite to the side that is not listed.
    LightGBM sends both there, and woodlot's exports have no gains.
    """
    reason = "scikit-learn treats an unseen category as missing, and the file lacks the seen ones"
    return {
        int(tree.feature[node]): reason
        for field, tree in zip(tree_fields, trees, strict=True)
        for node, (_, goes_right) in tree.sets.items()
        if tree.missing_left[node] != goes_right and len(field("gain"))
    }


def _convert_tree(field: Any, rounds_inputs: bool) -> ForeignTree:
    """`rounds_inputs` says that the source compares its inputs as float32."""
    node_types, operator, threshold = field("node_type"), field("cmp"), field("threshold")
    if not np.isin(
        operator[node_types == _NUMBER_TEST], (_BELOW, _AT_MOST, _ABOVE, _AT_LEAST)
    ).all():
        raise UnsupportedModelError("tests numbers for equality.\nBuild it with <, <=, > or >=.")
    strict, swapped = np.isin(operator, (_BELOW, _AT_LEAST)), operator >= _ABOVE
    swapped &= node_types == _NUMBER_TEST
    if rounds_inputs:
        limit = widen_thresholds(find_largest_left_value(np.nan_to_num(threshold), strict))
    else:
        limit = np.where(strict, np.nextafter(threshold, -np.inf), threshold)
    category_codes, to_right = field("category_list"), field("category_list_right_child")
    begins, ends = field("category_list_begin"), field("category_list_end")
    sets = {
        node: (category_codes[begins[node] : ends[node]].astype(np.int64), bool(to_right[node]))
        for node in np.flatnonzero(node_types == _SET_TEST).tolist()
    }
    left, right, values = field("cleft"), field("cright"), field("leaf_value")[:, None]
    if len(vectors := field("leaf_vector")):
        width = len(vectors) // int((left < 0).sum())
        starts = np.where(left < 0, field("leaf_vector_begin"), 0).astype(np.int64)
        values = vectors[starts[:, None] + np.arange(width)]
    counts, cover = field("data_count"), field("sum_hess")
    row_counts = next(
        statistic for statistic in (counts, cover, np.ones(len(left))) if len(statistic)
    )
    return ForeignTree(
        np.where(swapped, right, left),
        np.where(swapped, left, right),
        field("split_index").astype(np.int64),
        limit,
        field("default_left").astype(bool) != swapped,
        sets,
        values.astype(np.float64),
        row_counts.astype(np.float64),
        (cover if len(cover) else row_counts).astype(np.float64),
    )


def create_reference(model: Any, rounds_inputs: bool = False) -> tuple[str, Predict]:
    """Return the name and prediction function of Treelite's predictor for `model`.

    With `rounds_inputs`, inputs are first rounded to float32.
    """
    import treelite

    def predict(values: np.ndarray) -> np.ndarray:
        values = values.astype(np.float32) if rounds_inputs else values
        return treelite.gtil.predict(model, values.astype(model.input_type), nthread=1)

    return f"Treelite {treelite.__version__}", predict
