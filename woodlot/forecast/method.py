"""The protocol of a forecasting method, and the runtime resources that it receives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from woodlot import notices
from woodlot.executor import Executor, ThreadExecutor
from woodlot.forecast.horizon import Horizon
from woodlot.forecast.paddle import runtime
from woodlot.forecast.series.collection import Collection, Part, emit_merged_notices, open_part
from woodlot.forecast.series.panel import Panel

Result = TypeVar("Result")
_MAX_PARTS_PER_TASK = 8
"""The parts of one task share one Paddle process."""


@dataclass(frozen=True)
class ExecutionContext:
    paddle: runtime.Runtime
    executor: Executor = field(default_factory=lambda: ThreadExecutor(1))
    gpu: str | None = None
    """The UUID of the GPU that Chronos runs on."""

    def map_parts(
        self,
        series: Collection,
        function: Callable[[Panel, "ExecutionContext"], Result],
        label: str | None = None,
    ) -> list[Result]:
        """Return `function` applied to each part of `series`, on workers if there are several."""
        part_count = len(series.parts)
        if part_count == 1:
            return [function(open_part(series.parts[0]), self)]
        group_size = min(_MAX_PARTS_PER_TASK, -(-part_count // self.executor.threads))
        groups = [
            series.parts[start : start + group_size] for start in range(0, part_count, group_size)
        ]
        results = [
            item
            for group_results in self.executor.map(partial(_process_parts, function), groups, label)
            for item in group_results
        ]
        emit_merged_notices(part_notices for _, part_notices in results)
        return [result for result, _ in results]


def _process_parts(
    function: Callable[[Panel, ExecutionContext], Result], parts: Sequence[Part]
) -> list[tuple[Result, list[notices.Notice]]]:
    results = []
    with runtime.start() as paddle:
        for part in parts:
            with notices.collect() as part_notices:
                results.append((function(open_part(part), ExecutionContext(paddle)), part_notices))
    return results


class Method(Protocol):
    @property
    def name(self) -> str:
        """The method's value of the setting `model`."""

    @property
    def summary(self) -> str: ...

    @property
    def settings(self) -> dict[str, Any]: ...

    @property
    def required_steps(self) -> int:
        """The consecutive steps required before an origin. 0 accepts any history."""

    @property
    def future(self) -> Sequence[str]:
        """The covariates that it reads in the horizon."""

    def predict_points(
        self, panel: Panel, origins: np.ndarray, horizon: Horizon, tools: ExecutionContext
    ) -> np.ndarray:
        """Return the (origin, step, target) point forecasts from ascending `origins`."""

    def to_json(self) -> dict[str, Any]:
        """Return the stored form, with a digest of each file that `save` writes."""

    def save(self, directory: str) -> None:
        """Write the method's files to `directory`."""

    @classmethod
    def load(cls, stored: dict[str, Any], directory: str) -> Self:
        """Return the method from its `stored` form and its files in `directory`."""
