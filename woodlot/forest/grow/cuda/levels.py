"""Splits a batch of trees' nodes, one level after another."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from woodlot.forest.grow.cuda.scratch import CHUNK, TILED, Schedule, Scratch
from woodlot.kernels.cuda.gpu import Buffer, Gpu

PROGRAM = Path(__file__).with_name("kernels.cu")
NODE = np.dtype(
    [("key", "i8"), ("gain", "f8")]
    + [(name, "i4") for name in ("tree", "start", "size", "step")]
    + [("words", "i4", 3)]
    + [(name, "i4") for name in ("extra", "extra_size", "splits", "extras", "index")]
)
"""`Node` of plan.cuh, which also defines the sizes and indices below."""
_TILE_BYTES = 48
_CHILDREN, _EXTRAS, _TILES, _SEARCHING, _COUNTERS = 7, 8, 9, 10, 75
_MAX_ITEMS = 2**30
_FIRST_EXTRAS = 2**22

Plan = dict[str, Any]
"""Fields of `Plan` in plan.cuh."""


class IndexOverflowError(Exception):
    """A level has more nodes or extras than the kernels can index."""


@dataclass(frozen=True)
class Level:
    nodes: Buffer
    children: Buffer
    extras: Buffer


class Levels:
    def __init__(self, gpu: Gpu, schedule: Schedule, scratch: Scratch, plan: Plan) -> None:
        self.gpu, self.schedule, self.scratch = gpu, schedule, scratch
        small, medium, large = (thread_group.rows for thread_group in schedule.thread_groups)
        self._counters = gpu.empty(_COUNTERS, np.int64)
        limits = {"small_rows": small, "medium_rows": medium, "large_rows": large}
        self.plan: Plan = plan | limits | {"counters": self._counters}
        self._blocks = [
            scratch.count_blocks(thread_group, gpu.processors)
            for thread_group in schedule.thread_groups
        ]
        self._global_memory = gpu.empty((max(self._blocks), scratch.block_words), np.int32)
        self._extras = gpu.empty(0, np.int32)

    def grow(self, roots: np.ndarray) -> list[Level]:
        gpu, plan, levels = self.gpu, self.plan, list[Level]()
        group_indices = np.searchsorted(
            [thread_group.rows for thread_group in self.schedule.thread_groups], roots["size"]
        )
        queues = [
            np.flatnonzero(group_indices == thread_group).astype(np.int32)
            for thread_group in range(TILED + 1)
        ]
        nodes, queued = gpu.upload(roots), [gpu.upload(queue) for queue in queues]
        while len(nodes):
            level, queued = self._split_level(nodes, queued, len(levels))
            levels.append(level)
            nodes = level.children
            plan["samples"], plan["moved"] = plan["moved"], plan["samples"]
        return levels

    def _split_level(
        self, nodes: Buffer, queued: list[Buffer], depth: int
    ) -> tuple[Level, list[Buffer]]:
        gpu = self.gpu
        capacity = 2 * len(nodes) if depth < self.plan["max_depth"] else 0
        children, queues = gpu.empty(capacity, NODE), gpu.empty((TILED + 1) * capacity, np.int32)
        plan: Plan = self.plan | {"depth": depth, "level": nodes, "next": children}
        plan |= {"next_queues": queues, "queue_capacity": capacity}
        # A level reads one copy of the rows and writes the other, so it can be run again.
        required_extras = _FIRST_EXTRAS + len(nodes) * (2 + min(plan["classes"], 6))
        while True:
            if max(capacity, required_extras) > _MAX_ITEMS:
                raise IndexOverflowError
            if len(self._extras) < required_extras:
                self._extras = gpu.empty(required_extras, np.int32)
            plan |= {"extras": self._extras, "extras_capacity": len(self._extras)}
            gpu.clear(self._counters)
            self._split_in_tiles(plan, queued[TILED])
            for thread_group in reversed(range(TILED)):
                self._split_in_blocks(plan, thread_group, queued[thread_group])
            counters = self._read_counters()
            if counters[_EXTRAS] <= len(self._extras):
                break
            required_extras = counters[_EXTRAS] * 3 // 2
        level = Level(
            nodes, children[: counters[_CHILDREN]], gpu.copy(self._extras[: counters[_EXTRAS]])
        )
        return level, [
            queues[thread_group * capacity :][: counters[thread_group]]
            for thread_group in range(TILED + 1)
        ]

    def _read_counters(self) -> list[int]:
        counters: list[int] = self.gpu.download(self._counters[: _SEARCHING + 1]).tolist()
        return counters

    def _split_in_blocks(self, plan: Plan, group_index: int, queue: Buffer) -> None:
        thread_group = self.schedule.thread_groups[group_index]
        word_count = self.scratch.count_shared_words(thread_group)
        blocks = min(len(queue), self._blocks[group_index])
        group_fields: Plan = {
            "thread_group": group_index,
            "queue": queue,
            "count": len(queue),
            "shared_words": word_count,
        }
        group_fields |= {
            "global_memory": self._global_memory,
            "global_words": self.scratch.block_words,
        }
        self.gpu.launch(
            "split_nodes",
            blocks,
            thread_group.threads,
            plan | group_fields,
            4 * word_count,
            program=PROGRAM,
        )

    def _split_in_tiles(self, plan: Plan, queue: Buffer) -> None:
        max_nodes = self.scratch.count_concurrent_nodes(self.schedule.tile_rows)
        for start in range(0, len(queue), max_nodes):
            self.gpu.clear(self._counters[_TILES:])
            self._split_large(plan, queue[start : start + max_nodes])

    def _split_large(self, plan: Plan, queue: Buffer) -> None:
        gpu, scratch, thread_group = self.gpu, self.scratch, self.schedule.thread_groups[-1]
        nodes, rows, threads = len(queue), self.schedule.tile_rows, thread_group.threads
        max_tiles = plan["trees"] * plan["stride"] // rows + nodes * max(1, plan["classes"])
        plan = plan | {
            "queue": queue,
            "global_memory": gpu.empty((nodes, scratch.large_words), np.int32),
            "global_words": scratch.large_words,
            "histogram_words": scratch.histogram_words,
            "shared_words": scratch.count_shared_words(thread_group, tiled=True),
            "tiles": gpu.empty((max_tiles, _TILE_BYTES), np.uint8),
            "tile_order": gpu.empty(max_tiles, np.int32),
            "partials": gpu.empty((max_tiles, rows // CHUNK, 2), np.float64),
            "marks": gpu.empty((max_tiles, rows // 32), np.uint32),
        }
        gpu.launch("cut_tiles", nodes, threads, plan, program=PROGRAM)
        tiles = self._read_counters()[_TILES]
        gpu.launch("sum_tiles", tiles, threads, plan, program=PROGRAM)
        gpu.launch("total_sums", nodes, 32, plan, program=PROGRAM)
        if plan["depth"] >= plan["max_depth"]:
            return
        if not plan["classes"]:
            gpu.launch("spread_tiles", tiles, threads, plan, program=PROGRAM)
        plan["round"], searching = 0, nodes
        while searching:
            gpu.clear(self._counters[_SEARCHING:][:1])
            gpu.launch("draw_features", nodes, threads, plan, program=PROGRAM)
            gpu.launch(
                "fill_tiles", tiles, threads, plan, 4 * plan["shared_words"], program=PROGRAM
            )
            gpu.launch("score_features", nodes, threads, plan, program=PROGRAM)
            plan["round"], searching = plan["round"] + 1, self._read_counters()[_SEARCHING]
        gpu.launch("mark_tiles", tiles, threads, plan, program=PROGRAM)
        gpu.launch("place_children", nodes, 32, plan, program=PROGRAM)
        gpu.launch("move_tiles", tiles, threads, plan, program=PROGRAM)
