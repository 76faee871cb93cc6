"""Bins a stored table part by part, and keeps the result for every worker to map into memory.

cells.json   the features, the target and the checksum of cells.bin; written last
cells.bin    the cells, then the targets, then the weights if there are any
"""

import json
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from woodlot import notices
from woodlot.data.table import Table
from woodlot.errors import DamageError
from woodlot.executor import DEVICE, Executor
from woodlot.store import checksums, documents, files
from woodlot.trees import table_statistics
from woodlot.trees.binning.features import Feature
from woodlot.trees.binning.matrix import BinnedMatrix, ColumnLayout
from woodlot.trees.devices import get_engine
from woodlot.trees.engines import CPU, TreeBackend
from woodlot.trees.ensemble.target import Target
from woodlot.trees.limits import Bins
from woodlot.trees.local_copies import open_local_copy
from woodlot.trees.targets import Targets
from woodlot.trees.training_set import TrainingSet

FORMAT = 3
_DESCRIPTION, _DATA = "cells.json", "cells.bin"

_open_sets: weakref.WeakValueDictionary[tuple[str, str, TreeBackend], TrainingSet] = (
    weakref.WeakValueDictionary()
)
_open_sets_lock = threading.Lock()


def compute_key(table: Table, bins: Bins) -> str:
    """Returns the cache key of `table` binned with `bins`."""
    roles = [table.features, table.target, table.task, table.classes, table.weight]
    return "cells-" + documents.compute_digest([FORMAT, table.digest, roles, bins])[:32]


def prepare(table: Table, bins: Bins, directory: str, executor: Executor, force: bool) -> None:
    """Bins the table into `directory`, unless that has been done."""
    if force or not _is_intact(directory):
        with table_statistics.create_scratch_directory(directory) as scratch_directory:
            _build(table, bins, directory, scratch_directory, executor)
    for notice in _read_description(directory)["notices"]:
        notices.emit_notices(notices.Notice(**notice))


def open_training_set(directory: str, engine: TreeBackend = CPU) -> TrainingSet:
    """Returns one shared instance per process, as each mapping counts against a worker's limit."""
    with _open_sets_lock:
        key = (directory, _get_file_stamp(directory), engine)
        opened = _open_sets.get(key)
        if opened is None:
            opened = _open_sets[key] = _map_training_set(directory, engine)
        return opened


@contextmanager
def use_training_set(directory: str, engine: TreeBackend = CPU) -> Iterator[TrainingSet]:
    """As `open_training_set`, and verifies the mapped file again if it changed during the block."""
    stamp = _get_file_stamp(directory)
    try:
        yield open_training_set(directory, engine)
    finally:
        if _get_file_stamp(directory) != stamp:
            checksums.verify_file(
                files.join(directory, _DATA), _read_description(directory)["cells"]
            )


def _get_file_stamp(directory: str) -> str:
    entry = files.describe(files.join(directory, _DATA)) if files.is_local(directory) else None
    return entry.stamp if entry else ""


def _is_intact(directory: str) -> bool:
    if not files.exists(files.join(directory, _DESCRIPTION)):
        return False
    try:
        with open_local_copy(files.join(directory, _DATA), _read_description(directory)["cells"]):
            return True
    except DamageError:
        notices.note("damaged", f"The binned table in {directory} was damaged, and is made again.")
        return False


def _read_description(directory: str) -> dict[str, Any]:
    address = files.join(directory, _DESCRIPTION)
    try:
        return documents.read(address, FORMAT)
    except FileNotFoundError:
        raise checksums.create_damage_error(address, "is missing") from None


def _map_training_set(directory: str, engine: TreeBackend) -> TrainingSet:
    stored = _read_description(directory)
    features = table_statistics.load_features(stored)
    rows = stored["rows"]
    target = Target.from_json(stored["target"])
    size, dtype = ColumnLayout(features, rows).size, np.dtype("<f4" if target.classes else "<f8")
    with open_local_copy(files.join(directory, _DATA), stored["cells"]) as path:
        data = np.asarray(np.memmap(path, np.uint8, "r"))
    cells, values, weights = np.split(data, [size, size + rows * dtype.itemsize])
    targets = Targets(values.view(dtype), len(target.classes), weights.view("<f4"))
    matrix = engine.from_host(BinnedMatrix(features, rows, cells, stored["missing"]))
    return TrainingSet(engine, matrix, target, targets)


def _build(
    table: Table, bins: Bins, directory: str, scratch_directory: str, executor: Executor
) -> None:
    description, collected_notices = table_statistics.compute_statistics(
        table, bins, scratch_directory, executor
    )
    parts, bare_table = table_statistics.list_nonempty_parts(table), replace(table, columns=())
    fitted = table_statistics.load_features(description)
    checksums.write(files.join(scratch_directory, _DESCRIPTION), [json.dumps(description).encode()])
    missing = list(
        executor.map(partial(_bin_part, bare_table, scratch_directory), parts, label="parts")
    )
    description["cells"] = _concatenate_parts(
        table, fitted, parts, scratch_directory, files.join(directory, _DATA)
    )
    description |= {
        "missing": np.any(missing, axis=0).tolist(),
        "notices": [*map(asdict, collected_notices)],
    }
    documents.write(files.join(directory, _DESCRIPTION), FORMAT, description)


def _bin_part(table: Table, scratch_directory: str, index: int) -> list[bool]:
    """Stores the part's cells, and returns which features have a missing value."""
    stored = json.loads(bytes(checksums.read(files.join(scratch_directory, _DESCRIPTION))))
    features = table_statistics.load_features(stored)
    rows, targets, weights = table_statistics.read_training_part(table, index, table.features)
    engine = get_engine(DEVICE.get())
    matrix = engine.to_host(engine.bin_table(rows, features))
    arrays = [matrix.data, Target.from_json(stored["target"]).scale_values(targets)]
    if weights is not None:
        arrays.append((weights / stored["unit"]).astype("<f4"))
    checksums.write(
        files.join(scratch_directory, f"cells-{index}"), (array.data for array in arrays)
    )
    return list(matrix.missing)


def _concatenate_parts(
    table: Table,
    features: Sequence[Feature],
    parts: list[int],
    scratch_directory: str,
    address: str,
) -> str:
    """Writes the parts' cells to `address` as one matrix, and returns the file's checksum."""
    table_layout, first = ColumnLayout(features, table.rows), 0
    with files.open_for_writing(address) as file:
        for index in parts:
            part_data = np.frombuffer(
                checksums.read(files.join(scratch_directory, f"cells-{index}")), np.uint8
            )
            part_layout = ColumnLayout(features, table.parts[index].rows)
            for position in range(len(features)):
                file.seek(
                    int(table_layout.starts[position] + (first << table_layout.wide[position]))
                )
                file.write(part_layout.get_column(part_data, position).data)
            start, remaining = table_layout.size, part_data[part_layout.size :]
            for item_size in (
                4 if table.task == "classify" else 8,
                4,
            ):  # Targets, then any weights.
                file.seek(start + item_size * first)
                file.write(remaining[: item_size * part_layout.rows].data)
                start = start + item_size * table_layout.rows
                remaining = remaining[item_size * part_layout.rows :]
            first += part_layout.rows
        file.flush()
        return checksums.compute_checksum(file.name)
