"""The time to the same held-out log loss: woodlot, Spark MLlib and scikit-learn.

Spark's iterations are raised one by one until it is within some share of the converged loss. The
loss that it then has is the mark for the others, so Spark is never timed for more than it needed.
"""

import sys
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from benchmarks.linear import fitters
from benchmarks.linear.clicks import Clicks

WITHIN = (0.01, 0.005, 0.0025)
ROUNDS = 5


@dataclass
class Entrant:
    name: str
    data: Clicks
    fit: fitters.Fit
    budgets: range
    losses: dict[int, float] = field(default_factory=dict)

    def run(self, passes: int | None) -> float:
        """Its seconds."""
        if passes is None:
            return np.nan
        started = time.perf_counter()
        fitted = self.fit(passes)
        elapsed = time.perf_counter() - started
        self.losses[passes] = loss = self.data.compute_loss(*fitted)
        print(f"{self.name}, {passes}: {elapsed:.2f} s, {loss:.5f}", file=sys.stderr, flush=True)
        return elapsed

    def count_required_passes(self, mark: float) -> int | None:
        for passes in self.budgets:
            if passes not in self.losses:
                self.run(passes)
            if self.losses[passes] <= mark:
                return passes
        return None


def report(rows: int, features: int, solvers: Sequence[str], scratch: Path) -> None:
    warnings.simplefilter("ignore", ConvergenceWarning)
    data = Clicks(rows, features, scratch)
    with (
        fitters.open_spark_fitter(data) as sparks,
        fitters.open_woodlot_fitter(data) as woodlot_fitter,
    ):
        peer_fitter = fitters.create_scikit_learn_fitter(data)
        best = data.compute_loss(*woodlot_fitter("lbfgs")(15))
        spark = Entrant("Spark MLlib", data, sparks, range(4, 100))
        entrants = [spark, Entrant("woodlot", data, woodlot_fitter("auto"), range(1, 11))]
        entrants += [
            Entrant(f"scikit-learn, {solver_name}", data, peer_fitter(solver_name), range(1, 7))
            for solver_name in solvers
        ]
        marks = [
            spark.losses[spark.count_required_passes(best * (1 + tolerance))]
            for tolerance in WITHIN
        ]
        needed = [[entrant.count_required_passes(mark) for entrant in entrants] for mark in marks]
        # Side by side, so that a slow spell of the machine hits all. [round, mark, entrant]
        seconds = np.array(
            [
                [
                    [entrant.run(n) for entrant, n in zip(entrants, pass_counts, strict=True)]
                    for pass_counts in needed
                ]
                for _ in range(ROUNDS)
            ]
        )

    print(f"{rows:,} rows, {features:,} features. Converged, the log loss is {best:.4f}.\n")
    print("| log loss | | passes | seconds | speed against Spark | least and most |")
    print("| --- " * 6 + "|")
    for mark_index, mark in enumerate(marks):
        for index, entrant in enumerate(entrants):
            elapsed = seconds[:, mark_index, index]
            speeds = seconds[:, mark_index, 0] / elapsed
            cells = [
                needed[mark_index][index],
                f"{np.median(elapsed):.1f}",
                f"{np.median(speeds):.1f}×",
            ]
            cells.append(f"{speeds.min():.1f} to {speeds.max():.1f}" * bool(index))
            cells = cells if cells[0] else [f"over {entrant.budgets[-1]}", "", "", ""]
            print(
                "|", " | ".join(map(str, [f"{mark:.4f}" * (not index), entrant.name, *cells])), "|"
            )
