"""A trained linear model. It reads only the weights that the input rows need."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import scipy.sparse
import scipy.special

from woodlot.answers.calibration import Calibration
from woodlot.answers.explaining import Explaining, describe_margin
from woodlot.answers.offsets import compute_offset_terms
from woodlot.data.inputs import InputSpec, conform
from woodlot.data.quality.novelty import LearntSparse
from woodlot.data.types.sparse import Entries
from woodlot.data.types.text import to_floats
from woodlot.linear.features.encoder import Encoder, Scale
from woodlot.linear.features.vocabulary import Chunk, Vocabulary
from woodlot.linear.storage.arrays import compact_keys
from woodlot.linear.storage.weights import Weights
from woodlot.schemas.columns import Column, Label
from woodlot.store import documents, files
from woodlot.store.model_directories import MODEL_FILE, open_model_file

FORMAT = 4
_BATCH_ROWS = 65_536


@dataclass(frozen=True)
class Link:
    """How a margin is completed and converted, beyond the weights."""

    is_logarithmic: bool = False
    offset: str | None = None
    exposure: str | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the entry of a model's document: none for a plain model, to keep its digest."""
        stored = {
            "logarithmic": self.is_logarithmic,
            "offset": self.offset,
            "exposure": self.exposure,
        }
        return {"link": stored} if any(stored.values()) else {}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "Link":
        """Return the link in a model's `document`."""
        stored = document.get("link")
        return cls(stored["logarithmic"], stored["offset"], stored["exposure"]) if stored else cls()

    def compute_terms(self, table: pa.Table) -> list[np.ndarray]:
        """Return what the offset and the exposure of `table` add to the margins, as columns."""
        terms = compute_offset_terms(
            self.offset, self.exposure, lambda name: to_floats(table[name])
        )
        return [term[:, None] for term in terms.values()]


@dataclass(frozen=True, eq=False)
class LinearModel(Explaining):
    family: ClassVar[str] = "linear"

    raw_columns: tuple[Column, ...]
    target: str
    classes: tuple[Label, ...]
    encoder: Encoder
    intercepts: tuple[float, ...]
    """One intercept, or one per class if there are more than two classes."""
    weights: Weights
    digest: str
    facts: Mapping[str, Any]
    calibration: Calibration | None = None
    link: Link = Link()

    def __repr__(self) -> str:
        return f'<LinearModel for "{self.target}": {self.facts["summary"]}>'

    @property
    def task(self) -> str:
        return "classify" if self.classes else "regress"

    @cached_property
    def columns(self) -> Sequence[Column]:
        contains_indices = partial(self.weights.contains_indices, self.encoder.dimension)
        return [
            LearntSparse(**vars(column), knows=contains_indices)
            if column.type == "sparse"
            else column
            for column in self.raw_columns
        ]

    @property
    def inputs(self) -> InputSpec:
        return InputSpec(self.columns)

    def compute_margins(self, rows: Any) -> np.ndarray:
        """Return the raw scores of `rows`, intercepts included, with one column per output."""
        table = conform(rows, self.columns)
        margins = np.empty((table.num_rows, len(self.intercepts)))
        for start in range(0, table.num_rows, _BATCH_ROWS):
            sums = self._compute_weighted_sums(self.encoder.encode(table.slice(start, _BATCH_ROWS)))
            margins[start : start + len(sums)] = sums + self.intercepts
        return sum(self.link.compute_terms(table), margins)

    def _compute_weighted_sums(self, entries: Entries) -> np.ndarray:
        keys, column_indices = compact_keys(entries.indices)
        shape = (len(entries.starts) - 1, len(keys))
        matrix = scipy.sparse.csr_array((entries.values, column_indices, entries.starts), shape)
        return np.asarray(matrix @ self.weights.look_up(keys)[0])

    @property
    def explained(self) -> list[str]:
        return [*self.encoder.types, *filter(None, [self.link.offset, self.link.exposure])]

    def explained_as(self, class_index: int) -> str:
        """Return a description of the margin of the class at `class_index`."""
        return "the logarithm of " * self.link.is_logarithmic + describe_margin(
            self.target, self.classes, class_index
        )

    def iter_column_terms(self, table: pa.Table) -> Iterator[np.ndarray]:
        """Yield each column's term of the margins, for a `table` in canonical types."""
        for name, column_type in self.encoder.types.items():
            yield self._compute_weighted_sums(
                replace(self.encoder, types={name: column_type}).encode(table)
            )
        yield from self.link.compute_terms(table)

    def contributions(
        self, rows: Any, classes: np.ndarray | int, threads: int | None = None
    ) -> np.ndarray:
        """Return each column's term of the margin of `classes`, minus its training mean.

        The result has one row per row of `rows`. Its last column is the base value.
        """
        table, output_count = conform(rows, self.columns), len(self.intercepts)
        means = np.array(self.facts.get("mean_parts", [[0.0] * output_count] * len(self.explained)))
        class_indices = np.broadcast_to(classes, table.num_rows)
        selection = np.arange(table.num_rows), class_indices * (output_count > 1)
        centered_terms = [
            (term - mean)[selection]
            for term, mean in zip(self.iter_column_terms(table), means, strict=True)
        ]
        contributions = np.column_stack(
            [*centered_terms, (means.sum(axis=0) + self.intercepts)[selection[1]]]
        )
        return np.where(
            ((class_indices == 0) & (len(self.classes) == 2))[:, None],
            0 - contributions,
            contributions,
        )

    def with_calibration(self, calibration: Calibration | None) -> Self:
        """Return a copy with `calibration` and a new digest. The model must be uncalibrated."""
        if calibration is None:
            return self
        digest = documents.compute_digest([self.digest, calibration.to_json()])
        return replace(self, calibration=calibration, digest=digest)

    def predict_table(self, rows: Any, threads: int | None = None) -> pa.Table:
        """Return the predictions for `rows`, with class probabilities or interval bounds."""
        margins = self.compute_margins(rows)
        if not self.classes:
            values = (
                np.exp(margins[:, 0].clip(max=700)) if self.link.is_logarithmic else margins[:, 0]
            )
            bounds = self.calibration.compute_bounds(values) if self.calibration else {}
            return pa.table({"prediction": values, **bounds})
        if len(self.classes) == 2:
            probabilities = scipy.special.expit(np.hstack([-margins, margins]))
        else:
            probabilities = np.exp(margins - margins.max(axis=1, keepdims=True))
            probabilities /= probabilities.sum(axis=1, keepdims=True)
        probabilities = (
            self.calibration.apply_to(probabilities) if self.calibration else probabilities
        )
        labels = pa.array(list(self.classes)).take(probabilities.argmax(axis=1))
        probability_columns = {
            f"probability_{label}": probabilities[:, index]
            for index, label in enumerate(self.classes)
        }
        return pa.table({"prediction": labels, **probability_columns})

    def predict(self, rows: Any) -> np.ndarray:
        """Return the predicted label or value for each of `rows`."""
        return np.asarray(self.predict_table(rows)["prediction"].to_numpy())

    def describe(self) -> dict[str, Any]:
        """Return the model's family, task, target and training metadata."""
        metadata = {name: value for name, value in self.facts.items() if name != "mean_parts"}
        if self.calibration:
            metadata["calibration"] = self.calibration.describe()
        return {"family": self.family, "task": self.task, "target": self.target, **metadata}

    def verify(self) -> None:
        """Read every key and weight file. Raise WoodlotError on a checksum mismatch."""
        for stored_array in self.weights.list_arrays():
            stored_array.read()

    def save(self, folder: str) -> None:
        """Write the model's document and weight files to the directory `folder`."""
        checksums = self.weights.copy_to(str(folder))
        content = {
            "family": self.family,
            "digest": self.digest,
            "target": self.target,
            "classes": self.classes,
            "columns": [column.to_json() for column in self.raw_columns],
            "scales": {name: scale.to_json() for name, scale in self.encoder.scales.items()},
            "dimension": self.encoder.dimension,
            "intercepts": self.intercepts,
            "chunks": [[chunk.low, chunk.count] for chunk in self.weights.vocabulary.chunks],
            "checksums": checksums,
            "facts": self.facts,
            **self.link.to_json(),
            **({"calibration": self.calibration.to_json()} if self.calibration else {}),
        }
        documents.write(files.join(str(folder), MODEL_FILE), FORMAT, content)

    @classmethod
    def load(cls, folder: str) -> Self:
        """Return the model that is saved in the directory `folder`."""
        with open_model_file(str(folder), cls.family, FORMAT) as stored:
            columns = tuple(Column.from_json(column) for column in stored["columns"])
            scales = {name: Scale.from_json(scale) for name, scale in stored["scales"].items()}
            chunks = tuple(
                Chunk(index, *map(int, chunk_fields))
                for index, chunk_fields in enumerate(stored["chunks"])
            )
            intercepts = tuple(map(float, stored["intercepts"]))
            weights = Weights(Vocabulary(str(folder), chunks), len(intercepts))
            weights.check_integrity()
            link = Link.from_json(stored)
            types = {
                item.name: item.type
                for item in columns
                if item.name not in (link.offset, link.exposure)
            }
            return cls(
                columns,
                stored["target"],
                tuple(stored["classes"]),
                Encoder(types, scales, stored["dimension"]),
                intercepts,
                weights.with_checksums(stored["checksums"], preload=True),
                stored["digest"],
                stored["facts"],
                Calibration.from_json(stored.get("calibration"), len(stored["classes"])),
                link,
            )
