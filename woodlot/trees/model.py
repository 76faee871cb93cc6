"""A trained tree model: a predictor whose trees can be inspected, and its directory.

model.json   columns, features, classes, and each tree's size and checksum; written last
edges.bin    the features' edges, as little-endian float64
trees.bin    the trees, one after another, as `woodlot.trees.ensemble.nodes` describes them
"""

import hashlib
from collections import deque
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from woodlot.answers.calibration import Calibration
from woodlot.answers.explaining import Explaining, describe_margin
from woodlot.answers.offsets import compute_offset_terms
from woodlot.data.inputs import conform
from woodlot.schemas.columns import Column, derivations, format_label
from woodlot.store import documents, files, model_directories
from woodlot.store.model_directories import MODEL_FILE
from woodlot.trees.binning.features import (
    CALENDAR,
    Feature,
    build_feature_matrix,
    concatenate_edges,
    restore_features,
)
from woodlot.trees.binning.sparse import is_sparse
from woodlot.trees.ensemble.nodes import Nodes, check_trees
from woodlot.trees.ensemble.sums import SumTarget, get_offset_columns
from woodlot.trees.ensemble.target import Target
from woodlot.trees.inspect.tree import Trees
from woodlot.trees.predictor import FullModelInfo, TreePredictor

if TYPE_CHECKING:
    from woodlot.trees.shapley.explainer import Explainer

FORMAT = 4
_VALIDATED_DIGESTS: deque[str] = deque(maxlen=8)
"""The digests of models whose nodes were valid. A run opens its model again for each stage."""
EDGES_FILE, TREES_FILE = "edges.bin", "trees.bin"


class TreeModel(Explaining, TreePredictor):
    target_type: ClassVar[type[Target]] = Target
    """Whether the trees are averaged or added up."""

    @cached_property
    def digest(self) -> str:
        return self.full_model.digest if self.full_model else _compute_digest(_describe_model(self))

    @property
    def trees(self) -> Trees:
        return Trees(self)

    @property
    def explained(self) -> list[str]:
        return list(dict.fromkeys(feature.source_name for feature in self.features))

    def explained_as(self, index: int) -> str:
        if not isinstance(self.output, SumTarget):
            label = format_label(self.classes[index]) if self.classes else None
            return self.target if label is None else f"the probability of {label}"
        return self.output.describe_margin(describe_margin(self.target, self.classes, index))

    def contributions(
        self, rows: Any, classes: np.ndarray | int, threads: int | None = None
    ) -> np.ndarray:
        """Returns each column's Shapley values, then the base. A shard returns only its terms."""
        values, target = self.read_feature_matrix(rows), self.output
        indices = np.broadcast_to(classes, len(values))
        # Of two classes the trees hold only the second's, unless each has a margin of its own.
        mirrored = (indices == 0) & (0 < len(self.classes) <= 2 and target.outputs == 1)
        outputs = indices * (max(target.outputs, target.width) > 1)
        if isinstance(target, SumTarget) and target.quantiles:
            margins = self.get_evaluator().evaluate_matrix(values, threads, target.compute_margins)
            outputs = margins.argsort(axis=1, kind="stable")[:, target.central_output]
        trees = self.full_model.trees if self.full_model else len(self.nodes)
        contributions = np.empty((len(values), len(self.explained) + 1))
        for output in np.unique(outputs).tolist():
            row_mask = outputs == output
            contributions[row_mask] = self._explainer.sum_contributions(
                values[row_mask], output, threads
            )
        if isinstance(target, SumTarget):
            contributions *= target.unit
            contributions[:, -1] += np.array(target.base)[outputs]
            columns = [feature.column for feature in self.features]
            for name, term in compute_offset_terms(
                target.offset, target.exposure, lambda name: values[:, columns.index(name)]
            ).items():
                contributions[:, self.explained.index(name)] += term * self._has_first_tree
        else:
            contributions *= target.unit / trees
            contributions[:, -1] += target.centre - mirrored
        contributions = np.where(mirrored[:, None], 0 - contributions, contributions)
        if target.smoothing:
            contributions *= 1 - target.smoothing
            contributions[:, -1] += target.smoothing * np.array(target.prior)[indices]
        return contributions

    def read_feature_matrix(self, rows: Any) -> np.ndarray:
        """Returns the values of `features` for `rows`, which are any input of `predict`."""
        rows = rows.toarray() if is_sparse(rows) else rows
        if isinstance(rows, np.ndarray):
            self.inputs.validate_array_shape(rows.shape)
            if self._is_numeric and rows.dtype.kind in "fiub":
                return np.ascontiguousarray(rows, np.float64)
            rows = dict(zip(self.inputs.names, rows.T, strict=True))
        return build_feature_matrix(self.features, conform(rows, self.columns))

    @cached_property
    def _explainer(self) -> "Explainer":
        from woodlot.trees.shapley.explainer import Explainer

        first = self.full_model.first if self.full_model else 0
        imported = self.facts.get("imported", {})
        # A boosted leaf's weight is its hessian, which only XGBoost's contributions go by.
        is_from_xgboost = imported.get("trained_with", imported.get("library")) == "XGBoost"
        by_row_count = isinstance(self.output, SumTarget) and not is_from_xgboost
        return Explainer(self.features, self.nodes, self.output, first, by_row_count)

    def save(self, folder: Any) -> None:
        self._require_full_model()
        folder = str(folder)
        model_directories.require_room(folder, self.family, (EDGES_FILE, TREES_FILE))
        description = _describe_model(self)
        files.write_bytes(
            files.join(folder, EDGES_FILE), concatenate_edges(self.features).tobytes()
        )
        with files.open_for_writing(files.join(folder, TREES_FILE)) as file:
            for tree in self.nodes:
                file.write(tree.to_bytes())
        head = {
            "family": self.family,
            "digest": _compute_digest(description),
            "facts": dict(self.facts),
        }
        documents.write(files.join(folder, MODEL_FILE), FORMAT, {**head, **description})

    @classmethod
    def load(cls, folder: Any) -> Self:
        return cls.load_shard(folder, 0, 1)

    @classmethod
    def load_shard(cls, directory: Any, index: int, count: int) -> Self:
        with model_directories.open_model_file(str(directory), cls.family, FORMAT) as stored:
            return cls(**_read_model(str(directory), stored, cls.target_type, index, count))


def _describe_model(model: TreePredictor) -> dict[str, Any]:
    return {
        "target": model.output.to_json(),
        "positive": model.positive,
        "threshold": model.threshold,
        "columns": [column.to_json() for column in model.columns],
        "features": [feature.to_json() for feature in model.features],
        "edges": hashlib.sha256(concatenate_edges(model.features).tobytes()).hexdigest(),
        "trees": [
            f"{len(tree)} {len(tree.extras)} {tree.compute_checksum()}" for tree in model.nodes
        ],
        **({"calibration": model.calibration.to_json()} if model.calibration else {}),
    }


def _compute_digest(description: dict[str, Any]) -> str:
    computed = {key: description[key] for key in ("target", "threshold", "features", "edges")}
    computed["trees"] = description["trees"]
    computed["types"] = [(column["name"], column["type"]) for column in description["columns"]]
    if derived := derivations(map(Column.from_json, description["columns"])):
        computed["derived"] = derived
    computed["positive"] = None if description["threshold"] is None else description["positive"]
    if "calibration" in description:
        computed["calibration"] = description["calibration"]
    return documents.compute_digest(computed)


def _read_model(
    directory: str, stored: dict[str, Any], target_type: type[Target], index: int, count: int
) -> dict[str, Any]:
    """Returns the arguments of a `TreeModel` that holds shard `index` of `count`."""
    if _compute_digest(stored) != stored["digest"]:
        raise ValueError(f"{MODEL_FILE} does not match its digest")
    edges = files.read_bytes(files.join(directory, EDGES_FILE))
    if hashlib.sha256(edges).hexdigest() != stored["edges"]:
        raise ValueError(f"{EDGES_FILE} does not match its checksum")
    columns = tuple(Column.from_json(column) for column in stored["columns"])
    features = restore_features(stored["features"], np.frombuffer(edges, "<f8"))
    _check_features(features, columns)
    target = target_type.from_json(stored["target"])
    numbers = {column.name for column in columns if column.type == "number"}
    if not numbers.intersection(feature.column for feature in features).issuperset(
        get_offset_columns(target)
    ):
        raise ValueError("the offset or the exposure is not a numeric feature")
    if stored["positive"] is not None and stored["positive"] not in range(len(target.classes)):
        raise ValueError("the positive class is not a class")

    tree_entries = [line.split() for line in stored["trees"]]
    sizes = [12 * int(nodes) + 4 * int(extras) for nodes, extras, _ in tree_entries]
    if not sizes or min(sizes) < 12:
        raise ValueError("a tree has no nodes")
    first, stop = (len(tree_entries) * shard_index // count for shard_index in (index, index + 1))
    trees, is_checked = [], stored["digest"] in _VALIDATED_DIGESTS
    with files.open_for_reading(files.join(directory, TREES_FILE)) as file:
        if file.seek(0, 2) != sum(sizes):
            raise ValueError(f"{TREES_FILE} has the wrong length")
        file.seek(sum(sizes[:first]))
        for tree_index in range(first, stop):
            tree = Nodes.from_bytes(file.read(sizes[tree_index]), int(tree_entries[tree_index][0]))
            if tree.compute_checksum() != tree_entries[tree_index][2]:
                raise ValueError(f"tree {tree_index} does not match its checksum")
            trees.append(tree)
    if not is_checked:
        check_trees(trees, features, target)
    if count == 1 and not is_checked:
        _VALIDATED_DIGESTS.append(stored["digest"])
    full_model = FullModelInfo(
        stored["digest"], len(tree_entries), sum(int(line[0]) for line in tree_entries), first
    )
    return {
        "columns": columns,
        "features": features,
        "output": target,
        "nodes": tuple(trees),
        "positive": stored["positive"],
        "threshold": stored["threshold"],
        "facts": stored["facts"],
        "full_model": full_model if count > 1 else None,
        "calibration": Calibration.from_json(stored.get("calibration"), len(target.classes)),
    }


def _check_features(features: tuple[Feature, ...], columns: tuple[Column, ...]) -> None:
    types = {column.name: column.parsed_type for column in columns}
    for feature in features:
        column_type, categories = types[feature.column], feature.categories
        if (
            (column_type == "category") != (categories is not None)
            or (feature.is_sparse_entry != (column_type == "sparse"))
            or feature.part
            not in {"datetime": CALENDAR, "sparse": [feature.part]}.get(column_type, [None])
            or not (feature.edges[1:] > feature.edges[:-1]).all()
            or (
                categories is not None
                and not np.array_equal(feature.edges, np.arange(max(0, len(categories) - 1)) + 0.5)
            )
        ):
            raise ValueError(f'the feature "{feature.name}" does not fit its column')
