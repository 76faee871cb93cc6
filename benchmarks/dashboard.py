"""Times the dashboard in Chromium on a store of many runs: python -m benchmarks.dashboard [RUNS]

One real run is copied, with a manifest for each stage and a registered version for each copy: as
many files as a pipeline that retrains every hour leaves after a year.
"""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from unittest import mock

from playwright.sync_api import Page

import woodlot
from benchmarks.pages import format_table
from tests.browser import open_browser_page
from woodlot.store import documents, registry
from woodlot.store.artifacts import Store
from woodlot.store.runs import Run, Runs

_REPEATS = 5
_STAGES = {
    "data": {"kind": "load", "source": "sample:iris", "target": "species"},
    "split": {"kind": "split", "table": "data"},
    "forest": {"kind": "forest", "train": "split.train", "trees": 10},
    "score": {"kind": "evaluate", "model": "forest", "table": "split.test"},
    "register": {"kind": "register", "model": "forest", "name": "iris"},
    "predict": {
        "kind": "predict",
        "model": "forest",
        "source": "sample:iris",
        "log": "iris",
        "keep": "species",
    },
}
_MONITOR_STAGES = {"monitor": {"kind": "monitor", "log": "iris"}}


def copy_run(store: Store, original: Run, index: int) -> str:
    """Write copy `index` of `original`, with its manifests and version. Return its id."""
    started = original.started + 3600 * (index + 1)
    run_id = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(started))}-{index:06x}"
    stages = []
    for stage in original.stages:
        key = f"{stage.kind}-{documents.compute_digest([stage.key, index])[:20]}"
        stages.append(replace(stage, key=key))
        os.mkdir(store.get_path("artifacts", key))
        os.link(*(store.get_path("artifacts", name, "manifest.json") for name in (stage.key, key)))
    metrics = {
        name: value * random.gauss(1, 0.01) for name, value in original.result["metrics"].items()
    }
    run = replace(original, id=run_id, started=started, stages=stages)
    Runs(store).save(replace(run, result=original.result | {"metrics": metrics}))
    first_version = registry.Registry(store).read_version("iris", 1)
    version = replace(first_version, number=index + 2, origin=f"{run_id} register")
    address = store.get_path("registry", "iris", "versions", f"{version.number}.json")
    documents.write(address, registry.REGISTRY_FORMAT, asdict(version), spare=True)
    return run_id


@contextmanager
def start_ui(directory: Path) -> Iterator[str]:
    """Yield the address of `woodlot ui` in `directory`, once it has printed it."""
    command = [sys.executable, "-m", "woodlot", "ui", "--port", "0"]
    with subprocess.Popen(command, cwd=directory, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr is not None
            line = next(line for line in process.stderr if line.startswith("Open "))
            yield line.split()[1].partition("/v2")[0]
        finally:
            process.terminate()


def time_page(page: Page, address: str) -> float:
    """Return the seconds from the request for `address` until its content is visible."""
    started = time.perf_counter()
    page.goto(address)
    heading = page.locator("main h1").inner_text()
    seconds = time.perf_counter() - started
    assert heading != "That did not work", page.locator("main").inner_text()
    return seconds


def main(run_count: int) -> None:
    random.seed(0)
    with tempfile.TemporaryDirectory() as name:
        directory, store = Path(name), Store(f"{name}/.woodlot")
        os.environ.update(WOODLOT_HOME=store.root, PREFECT_HOME=f"{name}/prefect")
        stages = _STAGES | {"predict": _STAGES["predict"] | {"out": f"{name}/out.csv"}}
        original = Runs(store).find(woodlot.run({"name": "iris", "stages": stages}).run)
        woodlot.run({"name": "watch", "stages": _MONITOR_STAGES})
        with mock.patch("os.fsync"):
            ids = [copy_run(store, original, index) for index in range(run_count)]
        addresses = {
            "Runs": "runs",
            "Runs, filtered and sorted": "runs?pipeline=iris&metric=auc&min=0.5&sort=log_loss",
            "a run": f"runs/{ids[-1]}",
            "two runs": f"compare?item={ids[0]}&item={ids[-1]}",
            "Models": "models",
            "a model's versions": "models/iris",
            "a version": "models/iris/champion",
            "two versions": "compare?item=iris@1&item=iris@latest",
            "a promotion's confirmation": "aliases/iris?alias=champion&version=2",
            "Monitoring": "monitoring",
        }
        password_path = directory / ".woodlot/ui/password"
        with open_browser_page() as page:
            started = time.perf_counter()
            with start_ui(directory) as url:
                print(f"woodlot ui started in {time.perf_counter() - started:.1f} s.")
                page.goto(f"{url}/woodlot/absent")
                page.fill("#password", password_path.read_text().strip())
                page.get_by_role("button", name="Log in").click()
                rows = []
                for label, address in addresses.items():
                    times = [time_page(page, f"{url}/woodlot/{address}") for _ in range(_REPEATS)]
                    rows.append([label, f"{times[0]:.2f}", f"{statistics.median(times):.2f}"])
        print(format_table(["page", "first, s", "median, s"], rows))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
