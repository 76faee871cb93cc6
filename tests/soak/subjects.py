"""A pipeline of each family, and what its calm run gave."""

import os
import shutil
from pathlib import Path

import pandas as pd

import woodlot
from tests.pipelines import generate_sales, write_pipeline
from woodlot.store.model_directories import get_stored_identity

SHARES = {"forest": 48, "linear": 35, "tune": 10, "forecaster": 7}
"""Of the faults. The slower pipelines get fewer."""


def build_stages(family):
    keep = {"kind": "register", "model": "model", "name": "kept"}
    if family == "forecaster":
        network = {"model": "mlp", "horizon": 3, "in_chunk_len": 7, "max_epochs": 2}
        network["anchor"] = "none"
        return {
            "data": {"kind": "series", "source": "sales.csv", "time": "day", "target": "amount"},
            "model": {"kind": "forecaster", "series": "data", **network},
            "out": {"kind": "forecast", "model": "model", "series": "data", "out": "out/next.csv"},
            "keep": keep,
        }
    model = {
        "forest": {"kind": "forest", "trees": 16},
        "linear": {"kind": "linear", "epochs": 8, "checkpoint_seconds": 0},
        "tune": {"kind": "tune", "model": "forest", "trials": 3, "settings": {"trees": 4}},
    }[family]
    out = {"kind": "export", "out": "out"}
    if family == "linear":
        out = {"kind": "predict", "table": "split.test", "out": "out/scores.csv"}
    load = {"source": "sales.csv", "target": "bought", "exclude": ["amount", "day"]}
    return {
        "data": {"kind": "load", **load},
        "split": {"kind": "split", "table": "data"},
        "model": {**model, "train": "split.train"},
        "score": {"kind": "evaluate", "model": "model", "table": "split.test"},
        "out": {**out, "model": "model"},
        "keep": keep,
    }


class Subject:
    def __init__(self, family, directory, address):
        self.family, self.folder, self.address = family, Path(directory), address
        self.store, self._calm_store = self.folder / "store", self.folder / "calm"
        self.folder.mkdir(parents=True)
        rows = generate_sales(200 if family == "forecaster" else 2000)
        rows["day"] = pd.date_range("2020-01-01", periods=len(rows))
        rows.to_csv(self.folder / "sales.csv", index=False)
        pipeline = {"name": "soak", "store": "store", "stages": build_stages(family)}
        self.file = write_pipeline(self.folder, pipeline)
        # An older model is registered first, so that a fault has a wrong one to bring back.
        self.run("model.settings.seed=1" if family == "tune" else self._get_other_model_override())
        older = get_stored_identity(**self._locate_model(self.last))
        self.calm = self.run()
        self.identity, self.outputs = (
            get_stored_identity(**self._locate_model(self.calm)),
            self.read_outputs(),
        )
        assert older != self.identity
        shutil.copytree(self.store, self._calm_store)

    def _get_other_model_override(self):
        return "model.l2=50" if self.family == "linear" else "model.seed=1"

    @staticmethod
    def _locate_model(result):
        return {"directory": result["model"], "digest": result["model_digest"]}

    def run(self, *assignments):
        self.last = woodlot.run(self.file, set=[f"cluster.address={self.address}", *assignments])
        return self.last

    def read_outputs(self):
        return {path.name: path.read_bytes() for path in (self.folder / "out").glob("[!.]*")}

    def reset(self, lacking=None):
        """The calm run's store, without what the stage `lacking` and the later ones made."""
        shutil.rmtree(self.store)
        shutil.copytree(self._calm_store, self.store)
        names = [stage["name"] for stage in self.calm["stages"]]
        for stage in self.calm["stages"][names.index(lacking) :] if lacking else ():
            shutil.rmtree(Path(stage["folder"]).parent)

    def clear_store(self):
        shutil.rmtree(self.store)
        self.store.mkdir()

    def list_files(self):
        """In an order that the random names of attempts and runs hardly change."""
        paths = (Path(root, name) for root, _, names in os.walk(self.store) for name in names)
        return sorted(paths, key=lambda path: (path.name, path))
