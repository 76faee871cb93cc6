from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy.special import softmax

from woodlot.data.inputs import InputSpec
from woodlot.schemas.columns import Column, derivations
from woodlot.store import documents, files


@dataclass
class CentroidModel:
    """Answers with the class whose mean is nearest."""

    columns: list
    target: str
    classes: list
    means: list
    shares: list
    sharpness: float

    family, task = "centroids", "classify"

    @property
    def inputs(self):
        return InputSpec(self.columns)

    @property
    def digest(self):
        content = [self.target, self.classes, self.means, self.sharpness]
        return documents.compute_digest([*content, *derivations(self.columns)])

    def predict_table(self, rows, threads=None):
        x = self.inputs.read(rows).to_pandas().to_numpy(float)
        probabilities = softmax(
            -self.sharpness * ((x[:, None] - self.means) ** 2).sum(axis=2), axis=1
        )
        each = {
            f"probability_{label}": probabilities[:, index]
            for index, label in enumerate(self.classes)
        }
        return pa.table({"prediction": np.take(self.classes, probabilities.argmax(axis=1)), **each})

    def predict(self, rows):
        return self.predict_table(rows)["prediction"].to_numpy()

    def describe(self):
        return {
            "family": self.family,
            "task": self.task,
            "target": self.target,
            "summary": f"{len(self.means)} centroids",
            "settings": {"sharpness": self.sharpness},
            "baseline": self.shares,
        }

    def save(self, directory):
        attributes = {**vars(self), "columns": [column.to_json() for column in self.columns]}
        header = {"family": self.family, "digest": self.digest, "own": attributes}
        documents.write(files.join(directory, "model.json"), 1, header)

    @classmethod
    def load(cls, directory):
        attributes = documents.read(files.join(directory, "model.json"), 1)["own"]
        return cls(
            **{
                **attributes,
                "columns": [
                    Column.from_json(stored_column) for stored_column in attributes["columns"]
                ],
            }
        )
