"""Times `woodlot clean` on a store of many runs: python -m benchmarks.clean [RUNS]"""

import sys
import tempfile
import time
from unittest import mock

from woodlot.store import cleanup, documents, files, pipelines
from woodlot.store.artifacts import Manifest, Store
from woodlot.store.runs import Run, Runs, StageRecord


def fill(store: Store, count: int) -> None:
    """Completed runs of one pipeline, each with an artifact of its own."""
    for number in range(count):
        name, key = (
            f"20260101-000000-{number:06x}",
            f"forest-{documents.compute_digest(number)[:20]}",
        )
        with store.begin_attempt(key) as directory:
            files.write_bytes(files.join(directory, "trees.bin"), bytes(100))
            store.commit(
                Manifest(key, "forest", directory, {}, {}, {}, "", {}, [], name, "forest", 0)
            )
        stages = [StageRecord("forest", "forest", {}, "ran", key)]
        result = {"model": directory, "model_digest": ""}
        run = Run(name, "sales", {}, "", stages, status="completed", result=result, origin="")
        Runs(store).begin(run)


def main(count: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        store = Store(directory)
        with mock.patch("os.fsync"):  # Only the filling is spared the wait for the disk.
            fill(store, count)
        for label, work in {
            "sales@latest": lambda: pipelines.find_latest_model(Runs(store), "sales"),
            "clean --dry-run": lambda: cleanup.clean(store, keep=5, dry_run=True),
            "clean": lambda: cleanup.clean(store, keep=5),
        }.items():
            started = time.perf_counter()
            work()
            print(f"{label}: {time.perf_counter() - started:.1f} s for {count:,} runs")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
