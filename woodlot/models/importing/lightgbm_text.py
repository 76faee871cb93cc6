"""Reads the text that LightGBM's `save_model` writes."""

import re
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from woodlot.models.importing import treelite_file
from woodlot.models.importing.foreign import (
    ForeignModel,
    ForeignTree,
    Predict,
    UnsupportedModelError,
    create_objective_error,
    resolve_round_count,
)
from woodlot.models.importing.lightgbm_categories import find_categories
from woodlot.store import files

_LINKS = {
    **dict.fromkeys(
        ("regression", "regression_l1", "huber", "fair", "quantile", "mape"), "identity"
    ),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), "exp"),
    "binary": "logistic",
    "cross_entropy": "sigmoid",
    "multiclass": "softmax",
}
ZERO = float(np.float32(1e-35))
"""LightGBM treats any number up to this magnitude as zero."""
_KNOWN_VERSIONS = ("v2", "v3", "v4")
_CATEGORICAL, _DEFAULT_LEFT = 1, 2
_NONE_MISSING, _ZERO_MISSING = 0, 1


def read_model(content: bytes, rounds: int | None) -> ForeignModel:
    """Return the model in `content`, with only its first `rounds` rounds if that is set."""
    lines = (line.rstrip(" \t\r") for line in content.decode("utf-8-sig").split("\n"))
    # Drop `tree_sizes`: LightGBM trusts these byte counts, which other line endings invalidate.
    text = "\n".join(line for line in lines if not line.startswith("tree_sizes="))
    body, end, tail = text.partition("\nend of trees")
    if not end:
        raise ValueError("it ends before its trees do")
    header_text, *sections = re.split(r"\n(?=Tree=)", body)
    header, output_count = (
        _parse_fields(header_text),
        int(_parse_fields(header_text)["num_tree_per_iteration"]),
    )
    objective, *options = header.get("objective", "custom").split()
    if objective not in _LINKS or "sqrt" in options:
        raise create_objective_error(objective + " with reg_sqrt" * ("sqrt" in options), _LINKS)
    if not 0 < output_count <= max(1, len(sections)):
        raise ValueError(f"it has {output_count:,} outputs and {len(sections):,} trees")
    rounds = resolve_round_count(rounds, len(sections) // output_count)
    sections = sections[: rounds * output_count]
    scale = next((float(option[8:]) for option in options if option.startswith("sigmoid:")), 1.0)
    scale /= rounds if "average_output" in header else 1
    trees, zero_is_missing = [], set[int]()
    for tree_index, section in enumerate(sections):
        tree, zero_missing_features = _parse_tree(_parse_fields(section), scale)
        trees.append(replace(tree, output=tree_index % output_count))
        zero_is_missing.update(zero_missing_features.tolist())

    names = header["feature_names"].split(" ")
    has_default_names = names == [f"Column_{index}" for index in range(len(names))]
    truncated_text = "\n".join([header_text, *sections]).rstrip("\n") + "\n\n\nend of trees\n"
    return ForeignModel(
        "LightGBM",
        len(names),
        trees,
        _LINKS[objective],
        [0.0] * output_count,
        partial(_load_reference, truncated_text, sorted(zero_is_missing)),
        None if has_default_names else names,
        missing_values=dict.fromkeys(zero_is_missing, 0.0),
        unverified=_get_unverified_reason(header["version"]),
        **find_categories(header["feature_infos"].split(), tail, trees),
    )


def _parse_fields(section: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in section.split("\n"))


def _parse_tree(fields: dict[str, str], scale: float) -> tuple[ForeignTree, np.ndarray]:
    """Return the tree, splits before leaves, and the features where zero means missing."""
    if fields.get("is_linear", "0") != "0":
        raise UnsupportedModelError(
            "has linear models in its leaves.\nTrain it with linear_tree=False."
        )
    split_count = int(fields["num_leaves"]) - 1

    def parse_array(name: str, dtype: Any = np.int64) -> np.ndarray:
        return np.array(fields.get(name, "").split(), dtype)

    def pad_split_values(values: np.ndarray, leaf_fill: int = 0) -> np.ndarray:
        return np.r_[values.reshape(split_count), np.full(split_count + 1, leaf_fill, values.dtype)]

    def pad_leaf_values(values: np.ndarray) -> np.ndarray:
        return np.r_[np.zeros(split_count), values.reshape(split_count + 1)]

    def parse_leaf_statistic(name: str) -> np.ndarray:
        values = parse_array(name, np.float64)
        return pad_leaf_values(values if len(values) else np.ones(split_count + 1))

    decision_types, limit, feature = (
        parse_array("decision_type"),
        parse_array("threshold", float),
        parse_array("split_feature"),
    )
    is_set, missing = decision_types & _CATEGORICAL != 0, decision_types >> 2 & 3
    bounds, bits = parse_array("cat_boundaries"), parse_array("cat_threshold").astype("<u4")
    sets = {}
    for node in np.flatnonzero(is_set).tolist():
        set_bits = bits[bounds[int(limit[node])] : bounds[int(limit[node]) + 1]].view(np.uint8)
        sets[node] = np.flatnonzero(np.unpackbits(set_bits, bitorder="little")), False
    limit = np.where(limit == -ZERO, np.nextafter(-ZERO, -1), limit)
    # Where training had no missing values, one goes where zero does.
    missing_left = np.where(
        missing == _NONE_MISSING, limit >= 0, decision_types & _DEFAULT_LEFT != 0
    )
    left, right = (parse_array(name) for name in ("left_child", "right_child"))
    tree = ForeignTree(
        pad_split_values(np.where(left < 0, split_count + ~left, left), -1),
        pad_split_values(np.where(right < 0, split_count + ~right, right), -1),
        pad_split_values(feature),
        pad_split_values(limit),
        pad_split_values(missing_left & ~is_set),
        sets,
        pad_leaf_values(parse_array("leaf_value", float) * scale),
        parse_leaf_statistic("leaf_count"),
        parse_leaf_statistic("leaf_weight"),
    )
    return tree, feature[~is_set & (missing == _ZERO_MISSING)]


def _get_unverified_reason(version: str) -> str | None:
    if version in _KNOWN_VERSIONS:
        return None
    return f"has LightGBM's format {version}, and woodlot knows {', '.join(_KNOWN_VERSIONS)}"


def _load_reference(text: str, zero_is_missing: list[int]) -> tuple[str, Predict]:
    if find_spec("lightgbm"):
        import lightgbm

        booster: Any = lightgbm.Booster(model_str=text)
        return f"LightGBM {lightgbm.__version__}", partial(booster.predict, num_threads=1)
    import treelite

    def as_nan_missing(line: re.Match[str]) -> str:
        decision_types = np.array(line[0].split(), int)
        return " ".join(map(str, decision_types + 4 * (decision_types >> 2 == _ZERO_MISSING)))

    # Treelite supports neither zero_as_missing nor ZERO, so it is given NaN and 0 instead.
    text = re.sub(r"(?<=\ndecision_type=).*", as_nan_missing, text)
    with TemporaryDirectory() as directory:
        files.write_bytes(path := files.join(directory, "model.txt"), text.encode())
        name, predict = treelite_file.create_reference(treelite.frontend.load_lightgbm_model(path))

    def predict_with_zero_rules(values: np.ndarray) -> np.ndarray:
        zeros = np.where(np.isin(np.arange(values.shape[1]), zero_is_missing), np.nan, 0)
        return predict(np.where(np.abs(values) <= ZERO, zeros, values))

    return f"{name}, as LightGBM is not installed", predict_with_zero_rules
