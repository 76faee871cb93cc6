"""What the tests of data share: small files, and loads that keep what was said."""

import csv
import io
import tempfile
from dataclasses import dataclass

import numpy as np
import pytest

from woodlot import notices
from woodlot.data.load.loader import load_checked
from woodlot.data.table import Table
from woodlot.errors import InputError
from woodlot.executor import ThreadExecutor
from woodlot.schemas.stages.load import Load

HEADER = ["city", "price", "count", "member", "day", "label"]


def generate_shop(count=60, cities=("Zürich", "São Paulo", "Oslo")):
    random = np.random.default_rng(0)
    return [
        [
            cities[random.integers(len(cities))],
            f"{random.random() * 3000:.2f}",
            str(random.integers(1, 50)),
            ["true", "false"][random.integers(2)],
            str(np.datetime64("2024-01-01") + random.integers(300)),
            ["yes", "no"][random.integers(2)],
        ]
        for _ in range(count)
    ]


def as_csv(rows, header=HEADER, separator=",", newline="\n", **dialect):
    out = io.StringIO()
    writer = csv.writer(out, delimiter=separator, lineterminator=newline, **dialect)
    writer.writerows([header, *rows] if header else rows)
    return out.getvalue()


@dataclass
class Result:
    table: Table
    validation: dict
    notices: list

    @property
    def digest(self):
        return self.table.digest

    def read_values(self, name):
        return self.table.read([name])[name].to_pylist()

    def join_messages(self, code):
        return " ".join(notice.message for notice in self.notices if notice.code == code)


class TableLoader:
    """A directory to write files in and load them from."""

    def __init__(self, directory):
        self.directory = directory

    def write(self, content, name="data.csv"):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def create_scratch_directory(self):
        return tempfile.mkdtemp(prefix=".table", dir=self.directory)

    def load(self, source, like=None, threads=1, **settings):
        stage = Load(source=source, **settings)
        with notices.collect(stage.fail_on) as reported:
            loaded = load_checked(
                stage, self.create_scratch_directory(), ThreadExecutor(threads), like
            )
        return Result(loaded.table, loaded.validation, reported)

    def read(self, content, name="data.csv", **settings):
        return self.load(self.write(content, name), **settings)

    def load_column(self, cells, **settings):
        """A file with these cells in its column `x`."""
        return self.read(as_csv([[cell, "k"] for cell in cells], ["x", "other"]), **settings)

    def get_error_message(self, content, name="data.csv", **settings):
        with pytest.raises(InputError) as caught:
            self.read(content, name, **settings)
        return str(caught.value)
