"""The edit-and-run loop on 4,000 rows of adult, beside a plain scikit-learn script.

python -m benchmarks.loop --data DIRECTORY [--repeats 5]

No Prefect server is configured. Each figure is a median, after one round that warms the caches.
"""

import argparse
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from benchmarks.options import add_data_option, get_data_directory
from benchmarks.overhead import BIN, NO_TELEMETRY, time_command

SCRIPT = """
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import accuracy_score
from sklearn.model_selection import train_test_split

rows = pd.read_csv("rows.csv")
labels = rows.pop("target")
x, new, y, truth = train_test_split(pd.get_dummies(rows), labels, test_size=0.2)
print(accuracy_score(truth, RandomForestClassifier().fit(x, y).predict(new)))
"""
PIPELINE = """
stages:
  data:   {kind: load, source: rows.csv, target: target}
  split:  {kind: split, table: data}
  forest: {kind: forest, train: split.train, seed: %d}
  score:  {kind: evaluate, model: forest, table: split.test}
  export: {kind: export, model: forest}
"""


def measure_watch_mode(directory, repeats):
    """From saving the file to the last line of the result; and the script's time in between."""
    file, times = directory / "pipeline.yaml", []
    file.write_text(PIPELINE % 100)
    command = [BIN / "woodlot", "run", file, "--watch"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=directory, **pipes) as process:
        try:
            next(line for line in process.stdout if line.startswith("Watching"))
            for seed in range(101, 101 + repeats):
                script = time_command([sys.executable, "script.py"], directory)
                started = time.perf_counter()
                file.write_text(PIPELINE % seed)
                next(line for line in process.stdout if line.startswith("report"))
                times.append((time.perf_counter() - started, script))
                time.sleep(1)  # The server records the run.
        finally:
            process.send_signal(signal.SIGINT)
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    data = get_data_directory(arguments.data)
    rows = pd.read_csv(data / "adult/adult.data.gz", skipinitialspace=True)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        os.environ.pop("PREFECT_API_URL", None)
        os.environ.update(
            NO_TELEMETRY, PREFECT_HOME=f"{name}/prefect", WOODLOT_HOME=f"{name}/store"
        )
        rows[:4000].to_csv(directory / "rows.csv", index=False)
        (directory / "script.py").write_text(SCRIPT)
        changed, same = [], []
        for seed in range(1 + arguments.repeats):
            train = [BIN / "woodlot", "train", "rows.csv", "--target=target", f"--set=seed={seed}"]
            train.append("--model=forest")
            first, repeated = time_command(train, directory), time_command(train, directory)
            script = time_command([sys.executable, "script.py"], directory)
            changed.append((first, script))
            same.append((repeated, script))
        cases = [
            ("`woodlot train`, with nothing to do", same[1:], "under 1"),
            ("`woodlot train`, with one setting changed", changed[1:], "2.5"),
            (
                "`woodlot run --watch`, with one setting changed",
                measure_watch_mode(directory, arguments.repeats),
                "0.5",
            ),
        ]
    print("| woodlot | s | the script, s | ratio | target |\n| --- | --: | --: | --: | --: |")
    for label, times, target in cases:
        woodlot_seconds, script_seconds = map(statistics.median, zip(*times, strict=True))
        print(
            f"| {label} | {woodlot_seconds:.2f} | {script_seconds:.2f} | "
            f"{woodlot_seconds / script_seconds:.2f} | {target} |"
        )


if __name__ == "__main__":
    main()
