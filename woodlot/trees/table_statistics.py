"""Chooses a stored table's bins, and the units of its target and weights, part by part."""

import io
import json
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from woodlot import notices
from woodlot.data.labels import find_class_indices
from woodlot.data.table import Table
from woodlot.errors import InputError
from woodlot.executor import Executor
from woodlot.store import checksums, files
from woodlot.trees.binning import edges
from woodlot.trees.binning.change_points import ChangeFinder
from woodlot.trees.binning.features import (
    Feature,
    concatenate_edges,
    create_features,
    restore_features,
)
from woodlot.trees.binning.matrix import validate_row_count
from woodlot.trees.binning.sample import RareTargetSampler, Sample
from woodlot.trees.binning.statistics import BinningStatistics
from woodlot.trees.ensemble.target import Target, compute_magnitude_range
from woodlot.trees.limits import Bins
from woodlot.trees.weights import compute_weight_unit


def compute_statistics(
    table: Table, bins: Bins, scratch_directory: str, executor: Executor
) -> tuple[dict[str, Any], list[notices.Notice]]:
    """Returns the features, target and weight unit of `table` as JSON, and the notices raised."""
    assert table.target is not None
    validate_row_count(table.rows)
    features = create_features([table.get_column(name) for name in table.features])
    parts = list_nonempty_parts(table)
    # Reports and drift need the columns' profiles; a task that carried them would be large.
    bare_table = replace(table, columns=())
    classes = len(table.classes) if table.task == "classify" else 0
    uniform_rows = edges.sample_rows(table.rows, len(features))
    rare_sampler = RareTargetSampler(np.empty(0), np.empty(0))
    if len(uniform_rows) < table.rows:
        list(
            executor.map(
                partial(_sample_targets, bare_table, len(features), scratch_directory), parts
            )
        )
        rare_sampler = RareTargetSampler.from_sample(
            _read_merged_sample(scratch_directory, parts), classes, table.rows
        )
    write_arrays(files.join(scratch_directory, "rarity"), *astuple(rare_sampler))
    part_ranges = executor.map(
        partial(_store_part_statistics, bare_table, features, scratch_directory),
        parts,
        label="parts",
    )
    ranges = np.array(list(part_ranges))
    low, high = ranges[:, 0].min(axis=0), ranges[:, 1].max(axis=0)
    if table.task == "classify":
        target = Target(table.target, table.classes)
    else:
        target = Target.from_numbers(table.target, low[0], high[0])
    part_statistics = [_read_part_statistics(scratch_directory, index) for index in parts]
    finder = ChangeFinder(
        _read_merged_sample(scratch_directory, parts), classes, table.rows, len(features)
    )
    with notices.collect() as collected_notices:
        fitted = BinningStatistics.merge(part_statistics).fit(features, bins, finder)
    description = {
        "rows": table.rows,
        "features": [feature.to_json() for feature in fitted],
        "edges": concatenate_edges(fitted).tobytes().hex(),
        "target": target.to_json(),
        "weighted": table.weight is not None,
        "unit": compute_weight_unit(f'The column "{table.weight}"', low[1], high[1]),
    }
    return description, list(collected_notices)


@contextmanager
def create_scratch_directory(directory: str) -> Iterator[str]:
    """Yields a new subdirectory of `directory`, and removes it afterwards."""
    scratch_directory = files.join(directory, f"pieces-{uuid.uuid4().hex[:8]}")
    try:
        yield scratch_directory
    finally:
        with suppress(OSError):
            files.remove(scratch_directory)


def list_nonempty_parts(table: Table) -> list[int]:
    """Returns the indices of the parts of `table` that have rows."""
    return [index for index, part in enumerate(table.parts) if part.rows]


def load_features(stored: dict[str, Any]) -> tuple[Feature, ...]:
    """Returns the features in `stored`, a result of `compute_statistics`."""
    return restore_features(
        stored["features"], np.frombuffer(bytes.fromhex(stored["edges"]), "<f8")
    )


def read_training_part(
    table: Table, index: int, columns: Sequence[str]
) -> tuple[pa.Table, np.ndarray, np.ndarray | None]:
    """Returns the `columns`, targets and any weights of part `index`."""
    extra = [name for name in (table.target, table.weight) if name is not None]
    rows = table.read_part(index, list(dict.fromkeys([*columns, *extra])))
    if table.task == "classify":
        targets = find_class_indices(rows[table.target], table.classes)
        if targets.min() < 0:
            raise InputError(
                f'"{table.target}" holds a label that is missing or not among its classes.\n'
                "Load the table again."
            )
    else:
        targets = Feature(str(table.target)).extract_values(rows)
    return rows, targets, Feature(table.weight).extract_values(rows) if table.weight else None


def _sample_targets(table: Table, feature_count: int, scratch_directory: str, index: int) -> None:
    """Stores the targets of the part's uniform sample, which determine what is rare."""
    _, targets, weights = read_training_part(table, index, ())
    _store_sample(table, feature_count, scratch_directory, index, targets, weights, None)


def _store_sample(
    table: Table,
    feature_count: int,
    scratch_directory: str,
    index: int,
    targets: np.ndarray,
    weights: np.ndarray | None,
    rare_sampler: RareTargetSampler | None,
) -> Sample:
    first = sum(part.rows for part in table.parts[:index])
    sample = Sample.from_part(
        edges.sample_rows(table.rows, feature_count), targets, weights, rare_sampler, first
    )
    write_arrays(files.join(scratch_directory, f"sample-{index}"), *astuple(sample))
    return sample


def _read_merged_sample(scratch_directory: str, parts: list[int]) -> Sample:
    stored = [read_arrays(files.join(scratch_directory, f"sample-{index}")) for index in parts]
    return Sample(*map(np.concatenate, zip(*stored, strict=True)))


def _store_part_statistics(
    table: Table, features: Sequence[Feature], scratch_directory: str, index: int
) -> list[Any]:
    """Stores the part's statistics, and returns the ranges of its target magnitudes and weights."""
    rows, targets, weights = read_training_part(table, index, table.features)
    rare_sampler = RareTargetSampler(*read_arrays(files.join(scratch_directory, "rarity")))
    sample = _store_sample(
        table, len(features), scratch_directory, index, targets, weights, rare_sampler
    )
    statistics = BinningStatistics.from_table(rows, features, sample.rows)
    counts = np.frombuffer(json.dumps(statistics.counts).encode(), np.uint8)
    write_arrays(files.join(scratch_directory, f"survey-{index}"), counts, *statistics.samples)
    minimum, maximum = compute_magnitude_range(targets)
    weights = np.ones(1) if weights is None else weights
    return [[minimum, float(weights.min())], [maximum, float(weights.max())]]


def _read_part_statistics(scratch_directory: str, index: int) -> BinningStatistics:
    counts, *samples = read_arrays(files.join(scratch_directory, f"survey-{index}"))
    return BinningStatistics(
        samples,
        [Counter(counts_by_category) for counts_by_category in json.loads(counts.tobytes())],
    )


def write_arrays(address: str, *arrays: np.ndarray, **named: Any) -> None:
    """Writes `arrays` and the `named` ones to `address`, with a checksum."""
    np.savez(packed := io.BytesIO(), *arrays, **named)
    checksums.write(address, [packed.getbuffer()])


def read_arrays(address: str) -> list[np.ndarray]:
    """Returns the arrays at `address`, in the order in which they were written."""
    return list(np.load(io.BytesIO(checksums.read(address))).values())
