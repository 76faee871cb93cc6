"""Single trees, in the user's own column names and units."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, overload

import numpy as np
import pyarrow as pa

from woodlot.data.inputs import conform
from woodlot.errors import InputError
from woodlot.schemas.columns import Label
from woodlot.trees.binning.features import build_feature_matrix
from woodlot.trees.ensemble.sums import SumTarget
from woodlot.trees.inspect import diagrams
from woodlot.trees.inspect.node import Node, Step
from woodlot.trees.predictor import TreePredictor


class Tree(Sequence[Node]):
    """A sequence of nodes, the root first."""

    def __init__(self, model: TreePredictor, number: int) -> None:
        self.model, self.number, self._nodes = model, number, model.nodes[number]

    @property
    def nodes(self) -> Sequence[Node]:
        return self

    @property
    def root(self) -> Node:
        return self[0]

    @property
    def depth(self) -> int:
        return int(self._depths.max())

    @property
    def leaves(self) -> int:
        return (len(self) + 1) // 2

    @property
    def role(self) -> str:
        """A boosted tree's round and output, as text. Empty for a forest's tree."""
        target = self.model.output
        return (
            diagrams.replace_control_characters(target.describe_tree(self.number))
            if isinstance(target, SumTarget)
            else ""
        )

    @property
    def summary(self) -> str:
        return f"{len(self):,} nodes, depth {self.depth}" + (f"; {self.role}" if self.role else "")

    @property
    def counted(self) -> str:
        """A sentence on what the nodes' row counts and fractions mean."""
        return diagrams.describe_row_counts(self)

    def predict(self, rows: Any) -> np.ndarray:
        """Returns this tree's predictions for `rows`. A boosted tree returns its margin's term."""
        return self._single_tree_predictor.predict(rows)

    def predict_proba(self, rows: Any) -> np.ndarray:
        if self.role:
            raise InputError(
                f"Tree {self.number} ({self.role}) has no probabilities of its own.\n"
                "Call its predict for what it adds, or the model's predict_proba."
            )
        return self._single_tree_predictor.predict_proba(rows)

    def path(self, row: Any) -> list[Step]:
        """Returns the steps from the root to the leaf for `row`: a dict, a Series or a table."""
        table = self._to_single_row_table(row)
        values, node, steps = build_feature_matrix(self.model.features, table)[0], self.root, []
        while node.left is not None:
            index = self._features[node.index]
            value: Any = None if np.isnan(values[index]) else float(values[index])
            if value is None:
                left = bool(node.missing_left)
            elif node.threshold is not None:
                left = value <= node.threshold
            else:
                left = not self._nodes.get_right_category_mask(
                    node.index, self.model.features[index]
                )[int(value)]
            if node.categories is not None:
                value = table[node.column][0].as_py()
            steps.append(Step(node, value, left))
            node = self[node.left + (not left)]
        return [*steps, Step(node)]

    def to_text(self, depth: int | None = None) -> str:
        """Returns the tree as indented text, down to any `depth`."""
        return diagrams.render_text(self, depth)

    def to_svg(self, depth: int | None = 3, row: Any = None) -> str:
        """Returns SVG of the top `depth` levels of splits, and of the path of any `row`."""
        return diagrams.render_svg(self, depth, [] if row is None else self.path(row))

    def draw(self, depth: int | None = 3, row: Any = None) -> diagrams.SvgImage:
        """As `to_svg`, shown inline by a notebook."""
        return diagrams.SvgImage(self.to_svg(depth, row))

    def _repr_svg_(self) -> str:
        return self.to_svg()

    def __len__(self) -> int:
        return len(self._nodes)

    @overload
    def __getitem__(self, index: int) -> Node: ...
    @overload
    def __getitem__(self, index: slice) -> list[Node]: ...
    def __getitem__(self, index: int | slice) -> Node | list[Node]:
        selected = range(len(self))[index]
        return (
            self._build_node(selected)
            if isinstance(selected, int)
            else [*map(self._build_node, selected)]
        )

    def __repr__(self) -> str:
        return f"<Tree {self.number}: {self.summary}>"

    def __str__(self) -> str:
        return self.to_text(depth=4)

    def _build_node(self, index: int) -> Node:
        model, node_values = self._single_tree_predictor, self._node_values[index]
        value: float | dict[Label, float]
        if model.classes:
            value = dict(zip(model.classes, node_values.tolist(), strict=True))
            prediction = model.classes[model.choose_classes(node_values[None])[0]]
        else:
            value = prediction = float(node_values[0])
        node = Node(index, int(self._depths[index]), int(self._rows[index]), value, prediction)
        if self._features[index] < 0:
            return node
        feature, (_, cut, left) = model.features[self._features[index]], self._nodes.records[index]
        categories = None
        if feature.categories is not None:
            on_left = np.flatnonzero(~self._nodes.get_right_category_mask(index, feature))
            categories = tuple(feature.categories[code] for code in on_left)
        return replace(
            node,
            column=feature.column,
            part=feature.part,
            threshold=feature.get_threshold(cut) if categories is None else None,
            categories=categories,
            missing_left=not self._missing_right[index],
            left=int(left),
            right=int(left) + 1,
        )

    def _to_single_row_table(self, row: Any) -> pa.Table:
        columns = self.model.inputs.raw
        if isinstance(row, np.ndarray | tuple | list) and not isinstance(row[0], dict):
            values = np.ravel(np.asarray(row, object)).tolist()
            if len(values) != len(columns):
                raise InputError(
                    f"The model reads {len(columns)} columns, but the row has {len(values)}.\n"
                    "Give a value for each, or a dict by name."
                )
            row = {column.name: value for column, value in zip(columns, values, strict=True)}
        if isinstance(row, dict) or getattr(row, "ndim", 2) == 1:
            row = [dict(row)]
        table = conform(row, self.model.columns)
        if table.num_rows != 1:
            raise InputError(f"A path is for one row, not {table.num_rows:,}.\nChoose one.")
        return table

    @cached_property
    def _single_tree_predictor(self) -> TreePredictor:
        predictor = replace(self.model, nodes=(self._nodes,), full_model=None)
        if isinstance(predictor.output, SumTarget):
            return replace(
                predictor, output=predictor.output.single_tree_target, positive=None, threshold=None
            )
        return predictor

    @cached_property
    def _features(self) -> np.ndarray:
        return self._nodes.feature

    @cached_property
    def _missing_right(self) -> np.ndarray:
        return self._nodes.missing_right

    @cached_property
    def _rows(self) -> np.ndarray:
        return self._nodes.count_rows()

    @cached_property
    def _node_values(self) -> np.ndarray:
        target = replace(self.model.output, smoothing=0.0, prior=())
        return target.convert_leaf_values(self._nodes.compute_values(target))

    @cached_property
    def _depths(self) -> np.ndarray:
        depths = np.empty(len(self), np.int64)
        for depth, level in enumerate(self._nodes.list_levels()):
            depths[level] = depth
        return depths


class Trees(Sequence[Tree]):
    def __init__(self, model: TreePredictor) -> None:
        self._model = model

    def __len__(self) -> int:
        return len(self._model.nodes)

    @overload
    def __getitem__(self, index: int) -> Tree: ...
    @overload
    def __getitem__(self, index: slice) -> list[Tree]: ...
    def __getitem__(self, index: int | slice) -> Tree | list[Tree]:
        if isinstance(index, slice):
            return [Tree(self._model, number) for number in range(len(self))[index]]
        if not -len(self) <= index < len(self):
            raise IndexError(f"there is no tree {index}: the model has {len(self):,}, from 0")
        return Tree(self._model, int(index) % len(self))

    def __repr__(self) -> str:
        return f"<{len(self):,} trees>"
