"""A trained boosted model: a base score and the sum of its trees, through a link."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from woodlot.errors import InputError
from woodlot.schemas.columns import Column, Label
from woodlot.schemas.stages.export import Exported
from woodlot.trees.binning.features import Feature
from woodlot.trees.engines import TreeBackend
from woodlot.trees.ensemble.grid import quantize_leaves
from woodlot.trees.ensemble.nodes import ZERO_TREE, Nodes
from woodlot.trees.ensemble.sums import SumTarget
from woodlot.trees.export.exportable import ExportableTrees

_STAGED_VOTES = 2**19


class BoostModel(ExportableTrees):
    family = "boost"
    devices = ("cpu", "cuda")
    target_type = SumTarget
    output: SumTarget

    @classmethod
    def from_trees(
        cls,
        columns: Sequence[Column],
        features: Sequence[Feature],
        target_name: str,
        classes: Sequence[Label],
        link: str,
        base: Sequence[float],
        trees: Sequence[Nodes],
        positive: int | None = None,
        threshold: float | None = None,
        facts: Mapping[str, Any] | None = None,
        **target_fields: Any,
    ) -> Self:
        """Returns a model in which tree `t` adds its float64 leaf to output `t % len(base)`.

        `link` is "identity", "exp", "logistic" or "softmax". With no trees, the model has one
        round that adds nothing. `target_fields` are further fields of its `SumTarget`.
        """
        nodes, unit, digits = quantize_leaves(trees or [ZERO_TREE] * len(base))
        # Its probability is 1 for any margin.
        link = "softmax" if len(classes) == 1 else link
        scores = tuple(map(float, base))
        target = SumTarget(
            target_name, tuple(classes), 0.0, unit, digits, link, scores, **target_fields
        )
        return cls(tuple(columns), tuple(features), target, nodes, positive, threshold, facts or {})

    @property
    def rounds(self) -> int:
        trees = self.full_model.trees if self.full_model else len(self.nodes)
        return -(-trees // self.output.outputs)

    def margins(self, rows: Any, threads: int | None = None, device: str = "cpu") -> np.ndarray:
        """Returns the margins before the link: a column per class, or one for two or a number."""
        self._require_full_model()
        return self._evaluate(rows, threads, device, self.output.compute_margins)

    @property
    def export_formats(self) -> Sequence[str]:
        return [
            name for name in ("treelite", "json", "onnx") if not self.explain_export_limit(name)
        ]

    def explain_export_limit(self, format_name: str) -> str:
        """Returns what the format `format_name` cannot express of this model, or ""."""
        if format_name == "treelite" and (self.output.has_offsets or self.quantiles):
            return "several quantiles" if self.quantiles else "an offset or an exposure"
        return "sparse rows" if format_name == "onnx" and self.features[0].is_sparse_entry else ""

    def export(
        self,
        folder: Any,
        formats: Iterable[str] = ("treelite",),
        rows: Any = None,
        threads: int = 1,
        bare_trees: bool = False,
    ) -> Exported:
        for name in (formats := [formats] if isinstance(formats, str) else list(formats)):
            if limit := self.explain_export_limit(name):
                raise InputError(
                    f"The {name} format cannot express {limit}.\n"
                    f"Export this model as {' or '.join(self.export_formats)}."
                )
        return super().export(folder, formats, rows, threads, bare_trees)

    def predict_quantiles(
        self, rows: Any, threads: int | None = None, device: str = "cpu"
    ) -> np.ndarray:
        """Returns a column for each of `quantiles`. No row's values decrease."""
        if not self.quantiles:
            raise InputError(
                "The model has no quantiles.\nTrain it with quantile: [0.1, 0.5, 0.9]."
            )
        self._require_full_model()
        return self._evaluate(rows, threads, device, self.predict_from_votes)[:, 1:]

    def iter_staged_votes(
        self, rows: Any, threads: int | None, engine: TreeBackend
    ) -> Iterator[np.ndarray]:
        """Yields the votes on `rows`, as `evaluate_rows` takes them, after each round.

        The members of a bag advance together, each in proportion to its rounds.
        """
        member_rounds, outputs = self.facts.get("member_rounds", []), self.output.outputs
        earlier_rounds = np.full(self.rounds - sum(member_rounds), -1)
        fractions = np.concatenate(
            [earlier_rounds, *(np.arange(count) / count for count in member_rounds)]
        )
        firsts, width = (
            (outputs * fractions.argsort(kind="stable")).tolist(),
            self.output.vote_width,
        )
        votes = self.evaluate_rows(rows, threads, engine)  # Any offsets follow the trees' votes.
        votes[:, :width] = 0
        chunk_size = max(1, _STAGED_VOTES // max(1, votes.size))
        for start in range(0, len(firsts), chunk_size):
            trees = [
                tree
                for first in firsts[start : start + chunk_size]
                for tree in self.nodes[first : first + outputs]
            ]
            # With an output for each tree, one evaluation gives the votes of every round.
            labels, base = tuple(range(len(trees))), (0.0,) * len(trees)
            target = SumTarget("", labels, digits=self.output.digits, link="softmax", base=base)
            tree_votes = replace(self, output=target, nodes=tuple(trees)).evaluate_rows(
                rows, threads, engine
            )
            for column in range(0, tree_votes.shape[1], width):
                votes[:, :width] += tree_votes[:, column : column + width]
                yield votes.copy()

    def choose_classes_from_votes(self, votes: np.ndarray) -> np.ndarray:
        # Not from the votes: margins that differ may still round to equal probabilities.
        return self.choose_classes(self.predict_from_votes(votes))

    def describe(self) -> dict[str, Any]:
        described = super().describe()
        rounds = f"{self.rounds:,} {'round' if self.rounds == 1 else 'rounds'}"
        summary = f"{rounds}, {described['summary']}"
        return {"rounds": self.rounds, "link": self.output.link, **described, "summary": summary}
