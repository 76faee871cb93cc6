"""What woodlot costs beyond the work itself, beside plain Prefect in the same run.

python -m benchmarks.overhead [--repeats 3]

Each figure is the median wall time of a whole process, after one run that warms the caches.
"""

import argparse
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

BIN = Path(sys.executable).parent
IRIS = Path(__file__).parents[1] / "deployments/iris.yaml"
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}
FIVE_TASKS = """
from prefect import flow, task
from prefect_dask import DaskTaskRunner

@task
def nothing(previous): ...

@flow(task_runner=DaskTaskRunner(cluster_kwargs={"dashboard_address": "127.0.0.1:0"}))
def empty():
    future = None
    for _ in range(5):
        future = nothing.submit(future)
    future.result()

if __name__ == "__main__":
    empty()
"""
NO_TASKS = "from prefect import flow\n@flow\ndef empty(): ...\nempty()\n"


def time_command(command, directory):
    started = time.perf_counter()
    with subprocess.Popen(
        command,
        cwd=directory,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,
    ) as process:
        status = process.wait()
    elapsed = time.perf_counter() - started
    with suppress(ProcessLookupError):  # Servers that plain Prefect's workers leave behind.
        os.killpg(process.pid, 9)
    if status:
        raise SystemExit(f"{command} exited with {status}")
    return elapsed


def time_pair(woodlot_command, peer_command, directory, repeats, before=lambda: None):
    times = []
    for _ in range(1 + repeats):
        before()
        times.append(
            (time_command(woodlot_command, directory), time_command(peer_command, directory))
        )
    return [statistics.median(samples) for samples in zip(*times[1:], strict=True)]


@contextmanager
def start_server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    api = os.environ["PREFECT_API_URL"] = f"http://127.0.0.1:{port}/api"
    start = [BIN / "prefect", "server", "start", "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen([*start, "--no-ui"], stdout=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(OSError), urllib.request.urlopen(f"{api}/health"):
                    break
                time.sleep(0.2)
            yield
        finally:
            process.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        store = directory / "store"
        os.environ.pop("PREFECT_API_URL", None)
        os.environ.update(NO_TELEMETRY, PREFECT_HOME=f"{name}/prefect", WOODLOT_HOME=str(store))
        (directory / "five.py").write_text(FIVE_TASKS)
        (directory / "none.py").write_text(NO_TASKS)
        iris, python = [BIN / "woodlot", "run", IRIS], sys.executable

        def forget():
            shutil.rmtree(store, ignore_errors=True)

        full_run = time_pair(iris, [python, "five.py"], directory, repeats, forget)
        with start_server():
            reused = time_pair(iris, [python, "none.py"], directory, repeats)
        help_only = [BIN / "woodlot", "--help"]
        usage = time_pair(help_only, [python, "-c", "import prefect.flows"], directory, repeats)
    print("| woodlot | s | beside | s | ratio | target |\n| --- | --: | --- | --: | --: | --: |")
    for woodlot_command, peer_command, (our_time, their_time), target in (
        ("the whole iris run", "five empty tasks on a default DaskTaskRunner", full_run, 0.5),
        ("a fully reused run, server up", "an empty flow with no cluster", reused, 1.5),
        ("`woodlot --help`", "`import prefect.flows`", usage, 0.1),
    ):
        ratio = our_time / their_time
        print(
            f"| {woodlot_command} | {our_time:.2f} | {peer_command} | "
            f"{their_time:.2f} | {ratio:.2f} | {target} |"
        )


if __name__ == "__main__":
    main()
