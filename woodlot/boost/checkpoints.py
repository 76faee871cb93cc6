"""Stores the finished rounds, so that an interrupted run can resume."""

import time
from contextlib import suppress

import numpy as np

from woodlot import notices
from woodlot.boost.growers.protocol import Tree
from woodlot.boost.trainer import History
from woodlot.errors import DamageError
from woodlot.store import files
from woodlot.trees.table_statistics import read_arrays, write_arrays

INTERVAL_SECONDS = 5.0


class Checkpoints:
    """A chain of files, each named after its first tree and holding only what was new.

    Each later fit has a chain of its own, in a subdirectory.
    """

    def __init__(self, directory: str) -> None:
        self._directory, self._saved_count, self._last_save_time = directory, 0, time.monotonic()
        self._later_chains: list[Checkpoints] = []

    def read(self) -> History:
        history = self._read_chain()
        while (later := self._get_later_chain(len(history.later_fits))._read_chain()).trees:
            history.later_fits.append(later)
        return history

    def _read_chain(self) -> History:
        history = History()
        while files.exists(address := self._get_address(len(history.trees))):
            try:
                counts, splits, leaves, curve = read_arrays(address)
            except DamageError:
                notices.note("damaged", f"{address} was damaged, so its rounds are done again.")
                break
            tree_arrays = (
                np.split(splits, np.cumsum(counts - 1)[:-1]),
                np.split(leaves, np.cumsum(counts)[:-1]),
            )
            history.trees += map(Tree, *tree_arrays)
            history.curve = curve.tolist()
        self._saved_count = len(history.trees)
        return history

    def save_if_due(self, history: History) -> None:
        """Saves the new rounds of `history` if the last save is `INTERVAL_SECONDS` old."""
        if time.monotonic() - self._last_save_time >= INTERVAL_SECONDS:
            self.save(history)

    def save(self, history: History) -> None:
        if new := history.trees[self._saved_count :]:
            write_arrays(
                self._get_address(self._saved_count),
                np.array([len(tree.leaves) for tree in new]),
                np.concatenate([tree.splits for tree in new]),
                np.concatenate([tree.leaves for tree in new]),
                np.array(history.curve),
            )
        self._saved_count, self._last_save_time = len(history.trees), time.monotonic()
        for index, later in enumerate(history.later_fits):
            self._get_later_chain(index).save(later)

    def clear(self) -> None:
        with suppress(OSError):
            files.remove(self._directory)

    def _get_later_chain(self, index: int) -> "Checkpoints":
        if index == len(self._later_chains):
            self._later_chains.append(Checkpoints(files.join(self._directory, f"fit-{index + 1}")))
        return self._later_chains[index]

    def _get_address(self, first: int) -> str:
        return files.join(self._directory, f"trees-{first:08}")
