"""A trained ensemble: a feature transform, and parts whose margins add up.

model.json     the columns, the target, any calibration and the checksum of parts.bin; written last
parts.bin      the transform and the parts, as `store.array_documents` encodes them
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from woodlot.answers.calibration import Calibration
from woodlot.answers.explaining import Explaining, describe_margin
from woodlot.answers.tables import build_prediction_table, require_classes
from woodlot.data.inputs import InputSpec, conform
from woodlot.ensembles.parts import Part, deserialize_part, serialize_part
from woodlot.ensembles.parts.trees import TreeSum, TreeVote
from woodlot.executor import ThreadExecutor
from woodlot.features.kinds.base import Rows
from woodlot.features.kinds.text import TextScore
from woodlot.features.labels import convert_to_predictions, get_link
from woodlot.features.transform import FeatureTransform
from woodlot.schemas.columns import Column, Label, derivations
from woodlot.schemas.stages.export import Exported, reject_ensemble_formats
from woodlot.store import documents, files, model_directories
from woodlot.store.array_documents import decode_document, encode_document
from woodlot.store.model_directories import MODEL_FILE
from woodlot.trees.binning.features import Feature
from woodlot.trees.ensemble.nodes import ZERO_TREE, Nodes
from woodlot.trees.ensemble.target import Target
from woodlot.trees.export.onnx import add_link
from woodlot.trees.export.onnx_graph import Graph

FORMAT = 1
PARTS_FILE = "parts.bin"
_BLOCK_ROWS = 4096


@dataclass(frozen=True, eq=False, repr=False)
class EnsembleModel(Explaining):
    family: ClassVar[str] = "ensemble"
    positive: ClassVar[None] = None
    threshold: ClassVar[None] = None

    columns: tuple[Column, ...]
    output: Target
    transform: FeatureTransform
    parts: tuple[Part, ...]
    facts: Mapping[str, Any] = field(default_factory=dict)
    """Training metadata. No prediction depends on it."""
    calibration: Calibration | None = None

    @cached_property
    def inputs(self) -> InputSpec:
        return InputSpec(self.columns)

    @property
    def task(self) -> str:
        return "classify" if self.classes else "regress"

    @property
    def target(self) -> str:
        return self.output.name

    @property
    def classes(self) -> Sequence[Label]:
        return self.output.classes

    @property
    def features(self) -> Sequence[Feature]:
        """The features that are read directly from a column."""
        return list(self.transform.raw_features.values())

    @cached_property
    def nodes(self) -> Sequence[Nodes]:
        """The trees of all parts, or one empty tree."""
        parts = (part for part in self.parts if isinstance(part, TreeSum | TreeVote))
        return [tree for part in parts for tree in part.nodes] or [ZERO_TREE]

    def predict(self, rows: Any, threads: int | None = None) -> np.ndarray:
        """Returns the `prediction` column of `predict_table`."""
        return np.asarray(self.predict_table(rows, threads)[0].to_numpy(zero_copy_only=False))

    def predict_proba(self, rows: Any, threads: int | None = None) -> np.ndarray:
        """Returns a column of probabilities for each of `classes`."""
        require_classes(self)
        return self.apply_calibration(self.predict_canonical_rows(self._read(rows), threads))

    def predict_table(self, rows: Any, threads: int | None = None) -> pa.Table:
        """Returns `prediction`, then each class's probability, or any `lower` and `upper`."""
        predictions = self.apply_calibration(self.predict_canonical_rows(self._read(rows), threads))
        return build_prediction_table(self, predictions)

    def margins(self, rows: Any, threads: int | None = None) -> np.ndarray:
        """Returns the margins before the link: a column per class, or one for two or a number."""
        return self._map_blocks(self._sum_margins, self._read(rows), threads)

    def predict_canonical_rows(self, table: Rows, threads: int | None) -> np.ndarray:
        """Returns the uncalibrated predictions for `table`, which has exactly `columns`."""
        margins = self._map_blocks(self._sum_margins, table, threads)
        return convert_to_predictions(margins.T, len(self.classes)).T

    def apply_calibration(self, raw: np.ndarray) -> np.ndarray:
        """Returns the predictions `raw` after any calibration."""
        return self.calibration.apply_to(raw) if self.calibration else raw

    def choose_classes(self, probabilities: np.ndarray) -> np.ndarray:
        """Returns the index of each row's likeliest class."""
        return probabilities.argmax(axis=1)

    def _read(self, rows: Any) -> Rows:
        if isinstance(rows, np.ndarray):
            self.inputs.validate_array_shape(rows.shape)
            cells = rows.T if rows.dtype.kind in "fiub" else rows.T.tolist()
            rows = dict(zip(self.inputs.names, cells, strict=True))
        return self.inputs.read_small_batch(rows) or conform(rows, self.columns)

    def _map_blocks(
        self, compute: Callable[[np.ndarray], np.ndarray], rows: Rows, threads: int | None
    ) -> np.ndarray:
        """Returns `compute` of the feature values of `rows`, which bounds memory by blocks."""
        if isinstance(rows, dict) or rows.num_rows <= _BLOCK_ROWS:
            return compute(self.transform.compute_values(rows))
        blocks = [rows.slice(start, _BLOCK_ROWS) for start in range(0, rows.num_rows, _BLOCK_ROWS)]
        results = ThreadExecutor(threads).map(
            lambda block: compute(self.transform.compute_values(block)), blocks
        )
        return np.vstack(list(results))

    @cached_property
    def _indexed_parts(self) -> list[tuple[Part, np.ndarray]]:
        indices = self.transform.indices
        return [(part, np.array([indices[item] for item in part.inputs])) for part in self.parts]

    def _sum_margins(self, values: np.ndarray) -> np.ndarray:
        first, *others = (part.predict_margins(values[rows]) for part, rows in self._indexed_parts)
        return sum(others, first).T

    @property
    def explained(self) -> list[str]:
        return [column.name for column in self.columns]

    def explained_as(self, index: int) -> str:
        """Returns a description of what the contributions for the class `index` sum to."""
        return describe_margin(self.target, self.classes, index)

    def contributions(
        self, rows: Any, classes: np.ndarray | int, threads: int | None = None
    ) -> np.ndarray:
        """Returns each column's contribution to the margin of `classes`, then the base.

        A generated feature's contribution is divided equally among its source columns.
        """
        table = self._read(rows)
        table = self.inputs.read(table) if isinstance(table, dict) else table
        class_indices = np.broadcast_to(classes, table.num_rows)
        outputs = class_indices * (len(self.classes) > 2)
        positions = {name: index for index, name in enumerate(self.explained)}

        def explain_block(values: np.ndarray, output: int) -> np.ndarray:
            totals = np.zeros((len(positions) + 1, values.shape[1]))
            for part, indices in self._indexed_parts:
                *by_input, base = part.compute_contributions(values[indices], output, threads).T
                totals[-1] += base
                for definition, contribution in zip(part.inputs, by_input, strict=True):
                    sources = [positions[name] for name in definition.source_columns]
                    totals[sources] += contribution / len(sources)
            return totals.T

        contributions = np.empty((table.num_rows, len(positions) + 1))
        for output in np.unique(outputs).tolist():
            selected = table.filter(outputs == output)
            contributions[outputs == output] = self._map_blocks(
                partial(explain_block, output=output),
                selected,
                1,
            )
        is_mirrored = (class_indices == 0) & (len(self.classes) == 2)
        return np.where(is_mirrored[:, None], 0 - contributions, contributions)

    def describe(self) -> dict[str, Any]:
        """Returns the model's metadata, with its `members` and the `generated` features' gains."""
        described = {"family": self.family, "task": self.task, "target": self.target, **self.facts}
        if self.calibration:
            described["calibration"] = self.calibration.describe()
        return described

    def with_calibration(self, calibration: Calibration | None) -> Self:
        """Returns a copy of the model with `calibration`."""
        return replace(self, calibration=calibration)

    @property
    def export_formats(self) -> tuple[str, ...]:
        """The formats that can hold the model. None has n-grams of text."""
        has_text = any(item.kind == TextScore.name for item in self.transform.definitions)
        return () if has_text else ("onnx",)

    def export(
        self,
        folder: Any,
        formats: Iterable[str] = ("onnx",),
        rows: Any = None,
        threads: int = 1,
        bare_trees: bool = False,
    ) -> Exported:
        """Writes the model to `folder` as ONNX, and checks that against it, also on any `rows`."""
        from woodlot.forest.export.checked import export

        formats = [formats] if isinstance(formats, str) else list(formats)
        reject_ensemble_formats(formats)
        return export(self, folder, formats, rows, threads)

    def add_onnx_predictions(self, graph: Graph) -> str:
        """Adds nodes that compute the uncalibrated predictions from the graph's input columns."""
        names = self.transform.add_onnx_nodes(graph)
        margins = [
            part.add_onnx_nodes(graph, [names[item] for item in part.inputs]) for part in self.parts
        ]
        return add_link(graph, get_link(len(self.classes)), graph.add("Sum", *margins))

    @cached_property
    def digest(self) -> str:
        return _compute_digest(self._describe_files(self._encode_parts()))

    def _encode_parts(self) -> bytes:
        parts = [serialize_part(part) for part in self.parts]
        return encode_document({"transform": self.transform.to_document(), "parts": parts})

    def _describe_files(self, content: bytes) -> dict[str, Any]:
        return {
            "target": self.output.to_json(),
            "columns": [column.to_json() for column in self.columns],
            "calibration": self.calibration.to_json() if self.calibration else None,
            "parts": hashlib.sha256(content).hexdigest(),
        }

    def save(self, folder: Any) -> None:
        """Writes the model to the directory `folder`."""
        folder, content = str(folder), self._encode_parts()
        model_directories.require_room(folder, self.family, [PARTS_FILE])
        files.write_bytes(files.join(folder, PARTS_FILE), content)
        description = self._describe_files(content)
        vars(self)["digest"] = digest = _compute_digest(description)
        head = {"family": self.family, "digest": digest, "facts": dict(self.facts)}
        documents.write(files.join(folder, MODEL_FILE), FORMAT, head | description)

    @classmethod
    def load(cls, folder: Any) -> Self:
        """Returns the model that is saved in the directory `folder`."""
        with model_directories.open_model_file(str(folder), cls.family, FORMAT) as stored:
            if _compute_digest(stored) != stored["digest"]:
                raise ValueError(f"{MODEL_FILE} does not match its digest")
            content = files.read_bytes(files.join(str(folder), PARTS_FILE))
            if hashlib.sha256(content).hexdigest() != stored["parts"]:
                raise ValueError(f"{PARTS_FILE} does not match its checksum")
            document, target = decode_document(content), Target.from_json(stored["target"])
            columns = tuple(map(Column.from_json, stored["columns"]))
            model = cls(
                columns,
                target,
                FeatureTransform.from_document(columns, document["transform"]),
                tuple(map(deserialize_part, document["parts"])),
                stored["facts"],
                Calibration.from_json(stored["calibration"], len(target.classes)),
            )
            vars(model)["digest"] = stored["digest"]
            return model

    def __repr__(self) -> str:
        return f'<{type(self).__name__} for "{self.target}": {self.facts.get("summary")}>'


def _compute_digest(description: Mapping[str, Any]) -> str:
    columns = list(map(Column.from_json, description["columns"]))
    computed = {key: description[key] for key in ("target", "calibration", "parts")}
    types = [(column.name, column.type, column.categories) for column in columns]
    return documents.compute_digest([computed, types, derivations(columns)])
