import itertools

import numpy as np
import pytest

from woodlot import notices
from woodlot.data.load.loader import load
from woodlot.executor import ThreadExecutor
from woodlot.linear.training import LinearLearner
from woodlot.schemas.stages.linear import LinearSettings
from woodlot.schemas.stages.load import Load


class LinearTrainerFixture:
    """Loads and trains in one test's directory, and records the notices."""

    def __init__(self, directory):
        self.directory, self.notices, self._numbers = directory, [], itertools.count()

    def create_path(self):
        return self.directory / f"made-{next(self._numbers)}"

    def write_file(self, text):
        path = self.create_path()
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return str(path)

    def load(self, source, like=None, **settings):
        if hasattr(source, "to_csv"):
            source = self.write_file(source.to_csv(index=False))
        with notices.collect() as self.notices:
            return load(Load(source=source, **settings), str(self.create_path()), like=like)

    def train(self, table, executor=None, directory=None, **settings):
        with notices.collect() as self.notices:
            return LinearLearner(
                directory or str(self.create_path()),
                lambda key: str(self.directory / "cache" / key),
            ).fit(table, LinearSettings(**settings), executor or ThreadExecutor(1))

    def write_clicks(self, rows=2000, features=300, width=8, labels=(0, 1), scale=1):
        random = np.random.default_rng(0)
        indices = random.integers(features, size=(rows, width))
        margins = random.normal(size=features)[indices].sum(axis=1) + random.logistic(size=rows)
        lines = (
            f"{labels[int(margin > 0)]} "
            + " ".join(f"{index}:{scale}" for index in sorted(set(row_indices)))
            for margin, row_indices in zip(margins, indices.tolist(), strict=True)
        )
        return self.write_file("\n".join(lines))

    @property
    def codes(self):
        return [notice.code for notice in self.notices]


@pytest.fixture
def trainer(tmp_path):
    return LinearTrainerFixture(tmp_path)
