"""One member's fit on one fold, as an item that any worker can run, repeat or read back."""

import threading
import weakref
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Any, Protocol

from cachetools import LRUCache

from woodlot.ensembles.catalog import Member
from woodlot.ensembles.inputs import choose_inputs
from woodlot.ensembles.members import TRAINERS
from woodlot.ensembles.members.base import FitRequest, FoldFit
from woodlot.ensembles.table import TrainingTable
from woodlot.errors import DamageError
from woodlot.features.cache import FoldFeatures
from woodlot.kernels.cpu.draws import derive_key
from woodlot.learning.masks import PartMasks
from woodlot.store import checksums, files
from woodlot.store.array_documents import decode_document, encode_document

_CACHED_FOLDS = 3
_fold_lock = threading.Lock()


class RowSource(Protocol):
    def open_table(self) -> AbstractContextManager[TrainingTable]:
        """Returns a context of this process's one copy of the training rows."""


@dataclass(frozen=True)
class FitJob:
    member: Member
    fold_index: int
    masks: PartMasks
    stage: int | None = None
    """For a refit, which has no validation rows: the stage that the folds chose."""


@dataclass(frozen=True)
class FitRunner:
    """Called with a job. Its result depends on neither the device nor the order of the jobs."""

    source: RowSource
    feature_groups: Collection[str]
    seed: int
    checkpoint_directory: str | None = None
    """Where finished fits are kept, so that an interrupted run resumes."""
    threads: int = 1
    is_cancelled: Callable[[], bool] = bool

    def __call__(self, job: FitJob) -> FoldFit:
        if (fit := self.read_checkpoint(job)) is None:
            with self.source.open_table() as table:
                fit = self._fit(job, table)
            if self.checkpoint_directory:
                with suppress(FileNotFoundError):  # An identical run has finished, and cleared it.
                    checksums.write(self._get_address(job), [encode_document(fit.to_document())])
        return fit

    def has_checkpoint(self, job: FitJob) -> bool:
        """Returns whether an earlier run has stored the result of `job`."""
        return bool(self.checkpoint_directory) and files.exists(self._get_address(job))

    def read_checkpoint(self, job: FitJob) -> FoldFit | None:
        """Returns the stored result of `job`, or None if it is absent or damaged."""
        with suppress(DamageError):
            if self.checkpoint_directory:
                return FoldFit.from_document(
                    decode_document(checksums.read(self._get_address(job)))
                )
        return None

    def _get_address(self, job: FitJob) -> str:
        return files.join(str(self.checkpoint_directory), f"{job.member.name}-{job.fold_index}")

    def _derive_seed(self, job: FitJob, purpose: str) -> int:
        return derive_key(self.seed, job.fold_index, purpose) % 2**32

    def _fit(self, job: FitJob, cache: TrainingTable) -> FoldFit:
        is_training, is_validation = job.masks.unpack()
        # Jobs arrive fold by fold, so a few folds' features serve all their members.
        folds: Any = cache.memoize("folds", lambda: LRUCache(_CACHED_FOLDS))
        seed = self._derive_seed(job, "features")
        with _fold_lock:
            key = seed, job.masks.bits.tobytes(), frozenset(self.feature_groups)
            # A proxy, as a reference cycle would keep the table in a worker's memory.
            features = folds.setdefault(key, FoldFeatures(weakref.proxy(cache), is_training, seed))
        member = job.member
        inputs = choose_inputs(features, member, self.feature_groups)
        request = FitRequest(
            features,
            inputs,
            is_validation,
            member.settings,
            self._derive_seed(job, member.name),
            job.stage,
            self.threads,
            self.is_cancelled,
        )
        return TRAINERS[member.method](request)
