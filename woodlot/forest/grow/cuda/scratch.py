"""How nodes are divided among a GPU's threads, and the sizes of their scratch memory."""

from dataclasses import dataclass

import numpy as np

from woodlot.kernels.cuda.gpu import THREADS

TILED = 3
"""The queue index of nodes that are cut into tiles, after those of `Schedule.thread_groups`."""
CHUNK = 512
_GROUP = 16
_LARGE_WORDS = 320
_RESIDENT_THREADS = 768
_MAX_HISTOGRAM_WORDS = 2**17
_MAX_SCRATCH_BYTES = 2**32


@dataclass(frozen=True)
class ThreadGroup:
    rows: int
    """The maximum rows of a node that one of its blocks takes."""
    threads: int
    shared_words: int
    """The maximum shared memory for a block's histograms."""


@dataclass(frozen=True)
class Schedule:
    """Only speed depends on it."""

    thread_groups: tuple[ThreadGroup, ThreadGroup, ThreadGroup] = (
        ThreadGroup(512, 32, 1600),
        ThreadGroup(4096, 128, 6144),
        ThreadGroup(32768, THREADS, 11000),
    )
    """The first is one warp, and takes at least 32 rows. Tiles have the threads of the last."""
    tile_rows: int = 8192
    """A multiple of `CHUNK`, up to 8192."""


class Scratch:
    """Sizes in 32-bit words, which match `divide_scratch` in plan.cuh."""

    def __init__(
        self,
        bins: np.ndarray,
        class_count: int,
        tried_feature_count: int,
        counted: bool,
        free_bytes: int,
    ) -> None:
        lanes, max_bins = class_count + 2, int(bins.max())
        group = int(np.sort(bins)[-min(max(tried_feature_count, 4), _GROUP) :].sum())
        self._required_words = (max(2, class_count) + counted) * group
        self._required_tile_words = ((1 if class_count else 2) + counted) * group
        fixed = 6 * lanes + len(bins) + 1 + (2 + lanes + 1) * max_bins + max_bins // 32 + 1
        feature_words = (lanes + 1) * max_bins
        self.block_words = (fixed + feature_words + 3) & -4
        self.histogram_words = max(feature_words, min(self._required_words, _MAX_HISTOGRAM_WORDS))
        self.large_words = (_LARGE_WORDS + fixed + self.histogram_words + 3) & -4
        self._classes = class_count
        self.budget = min(_MAX_SCRATCH_BYTES, free_bytes // 16) // 4

    def count_shared_words(self, thread_group: ThreadGroup, tiled: bool = False) -> int:
        """Returns no more than a node needs, so that more blocks fit a multiprocessor."""
        return min(
            thread_group.shared_words, self._required_tile_words if tiled else self._required_words
        )

    def count_blocks(self, thread_group: ThreadGroup, processors: int) -> int:
        """Returns how many blocks of `thread_group` fit both the `processors` and the budget."""
        resident = processors * _RESIDENT_THREADS // thread_group.threads
        return max(1, min(resident, self.budget // self.block_words))

    def count_concurrent_nodes(self, tile_rows: int) -> int:
        """Returns how many large nodes fit the budget. Each of their classes may need a tile."""
        tile = 13 + tile_rows // CHUNK * 4 + tile_rows // 32
        return max(1, self.budget // (self.large_words + self._classes * tile))
