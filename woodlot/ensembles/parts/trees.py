"""Parts that are made of trees: a sum of margins, and a forest's vote on the classes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from woodlot.ensembles.parts.base import Part
from woodlot.features.definitions import Definition
from woodlot.features.labels import MIN_PROBABILITY, convert_to_margins
from woodlot.trees.binning.features import Feature, concatenate_edges, restore_features
from woodlot.trees.engines import CPU
from woodlot.trees.ensemble.grid import quantize_leaves
from woodlot.trees.ensemble.merging import merge_feature_spaces, scale_leaves
from woodlot.trees.ensemble.nodes import Nodes, check_trees, concatenate_trees, split_trees
from woodlot.trees.ensemble.sums import SumTarget
from woodlot.trees.ensemble.target import Target
from woodlot.trees.export.onnx import add_tree_margins, add_tree_predictions
from woodlot.trees.export.onnx_graph import Graph
from woodlot.trees.inference.protocol import TreeEvaluator

if TYPE_CHECKING:
    from woodlot.trees.shapley.explainer import Explainer


def count_stage_rounds(stage: int) -> int:
    """Returns the boosting rounds of `stage`, which grow by a quarter from stage to stage."""
    return 1 + stage + 5 ** (stage + 6) // 4 ** (stage + 6)


@dataclass(frozen=True, eq=False)
class _Trees(Part):
    target_type: ClassVar[type[Target]]

    features: tuple[Feature, ...]
    """The bins of each of `inputs`."""
    output: Any
    nodes: tuple[Nodes, ...]

    @cached_property
    def _evaluator(self) -> TreeEvaluator:
        return CPU.create_evaluator(self.features, self.nodes, self.output)

    @cached_property
    def _explainer(self) -> "Explainer":
        from woodlot.trees.shapley.explainer import Explainer

        features = [replace(item, column=str(index)) for index, item in enumerate(self.features)]
        return Explainer(features, self.nodes, self.output, 0, isinstance(self.output, SumTarget))

    def _add_onnx_matrix(self, graph: Graph, inputs: Sequence[str]) -> str:
        return graph.add("Concat", *(graph.add("Unsqueeze", name, [1]) for name in inputs), axis=1)

    @staticmethod
    def _merge_inputs(
        parts: Sequence["_Trees"], trees: Sequence[Sequence[Nodes]]
    ) -> tuple[tuple[Definition, ...], tuple[Feature, ...], tuple[Nodes, ...]]:
        spaces = [dict(zip(part.inputs, part.features, strict=True)) for part in parts]
        features, nodes = merge_feature_spaces(spaces, trees)
        return tuple(features), tuple(features.values()), nodes

    def to_document(self) -> dict[str, Any]:
        return {
            "features": [feature.to_json() for feature in self.features],
            "edges": concatenate_edges(self.features),
            "target": self.output.to_json(),
            "trees": concatenate_trees(self.nodes),
        }

    @classmethod
    def _read_trees(
        cls, inputs: tuple[Definition, ...], stored: dict[str, Any]
    ) -> tuple[tuple[Feature, ...], Target, tuple[Nodes, ...]]:
        features = restore_features(stored["features"], stored["edges"])
        target, nodes = cls.target_type.from_json(stored["target"]), split_trees(*stored["trees"])
        if len(features) != len(inputs):
            raise ValueError("the trees' features do not match their inputs")
        check_trees(nodes, features, target)
        return features, target, nodes


@dataclass(frozen=True, eq=False)
class TreeSum(_Trees):
    """Boosted trees, and forests of a numeric target, whose mean is a sum too."""

    name, target_type = "tree_sum", SumTarget

    output: SumTarget
    has_stages: bool = False
    """Whether its first rounds are a model by themselves."""

    def predict_margins(self, values: np.ndarray) -> np.ndarray:
        return self._evaluator.evaluate_matrix(values.T, 1, self.output.compute_margins).T

    def compute_contributions(
        self, values: np.ndarray, output: int, threads: int | None
    ) -> np.ndarray:
        contributions = self._explainer.sum_contributions(values.T, output, threads)
        contributions *= self.output.unit
        contributions[:, -1] += self.output.base[output]
        return contributions

    def select_stage(self, stage: int) -> Self:
        if not self.has_stages:
            return self
        return replace(self, nodes=self.nodes[: count_stage_rounds(stage) * self.output.outputs])

    @classmethod
    def combine(cls, parts: Sequence[Self], weights: Sequence[float]) -> Self:
        pairs = list(zip(parts, weights, strict=True))
        scaled = [scale_leaves(part.nodes, weight * part.output.unit) for part, weight in pairs]
        inputs, features, nodes = cls._merge_inputs(parts, scaled)
        nodes, unit, digits = quantize_leaves(nodes)
        base = np.sum([weight * np.array(part.output.base) for part, weight in pairs], axis=0)
        target = replace(parts[0].output, unit=unit, digits=digits, base=tuple(base.tolist()))
        return cls(inputs, features, target, nodes)

    def add_onnx_nodes(self, graph: Graph, inputs: Sequence[str]) -> str:
        return add_tree_margins(graph, self, self.output, self._add_onnx_matrix(graph, inputs))

    def to_document(self) -> dict[str, Any]:
        return {**super().to_document(), "has_stages": self.has_stages}

    @classmethod
    def from_document(cls, inputs: tuple[Definition, ...], stored: dict[str, Any]) -> Self:
        return cls(inputs, *cls._read_trees(inputs, stored), stored["has_stages"])  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class TreeVote(_Trees):
    """A forest of classes. Its margins are `weight` times the logarithm of its probabilities.

    Logarithms do not add, so `combine` pools the trees, which must be equally many in each part.
    """

    name, target_type = "tree_vote", Target

    weight: float = 1.0

    def predict_margins(self, values: np.ndarray) -> np.ndarray:
        votes = self._evaluator.evaluate_matrix(values.T, 1)
        probabilities = self.output.predict_from_votes(votes, len(self.nodes))
        return self.weight * convert_to_margins(probabilities.T)

    def compute_contributions(
        self, values: np.ndarray, output: int, threads: int | None
    ) -> np.ndarray:
        """Rescales the Shapley values of the probability, so that they add up to the margin."""
        smoothing, prior = self.output.smoothing, self.output.prior
        contributions = self._explainer.sum_contributions(values.T, output, threads)
        contributions *= (1 - smoothing) / len(self.nodes)
        is_binary = len(prior) == 2
        mean = contributions[0, -1] + smoothing * prior[output + is_binary]

        def convert(probability: np.ndarray) -> np.ndarray:
            rows = [1 - probability, probability] if is_binary else [probability]
            return np.asarray(self.weight * convert_to_margins(np.array(rows))[0])

        change = contributions[:, :-1].sum(axis=1)
        change[np.abs(change) < 1e-10] = 1e-10  # The secant tends to the derivative.
        base = convert(np.array([mean]))[0]
        contributions *= ((convert(mean + change) - base) / change)[:, None]
        contributions[:, -1] = base
        return contributions

    @classmethod
    def combine(cls, parts: Sequence[Self], weights: Sequence[float]) -> Self:
        inputs, features, nodes = cls._merge_inputs(parts, [part.nodes for part in parts])
        prior = tuple(np.mean([part.output.prior for part in parts], axis=0).tolist())
        return cls(
            inputs, features, replace(parts[0].output, prior=prior), nodes, math.fsum(weights)
        )

    def add_onnx_nodes(self, graph: Graph, inputs: Sequence[str]) -> str:
        probabilities = add_tree_predictions(graph, self, self._add_onnx_matrix(graph, inputs))
        logs = graph.add("Log", graph.add("Max", probabilities, MIN_PROBABILITY))
        if len(self.output.classes) == 2:
            logs = graph.add("MatMul", logs, np.array([[-1.0], [1.0]]))
        return graph.add("Mul", logs, self.weight)

    def to_document(self) -> dict[str, Any]:
        return {**super().to_document(), "weight": self.weight}

    @classmethod
    def from_document(cls, inputs: tuple[Definition, ...], stored: dict[str, Any]) -> Self:
        return cls(inputs, *cls._read_trees(inputs, stored), stored["weight"])
