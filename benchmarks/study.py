"""A 10-trial forest study on kddcup99, beside Optuna with scikit-learn on the same trials.

python -m benchmarks.study --data DIRECTORY

The peer gets the same settings, as many rows, the same trials pruned after the same first look, and
the same refit, on the same cores. The study is the trials and the refit, with woodlot's binning.
The whole also reads the file and tests; for woodlot it is all of `woodlot tune`, which starts a
Prefect server and a cluster, and exports and reports as well.
"""

import argparse
import json
import math
import os
import subprocess
import tempfile
import time

import optuna
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

from benchmarks.options import add_data_option, get_data_directory
from benchmarks.overhead import BIN, NO_TELEMETRY

TREES, ROUNDS = 100, 2
LEAF = 2
"""What woodlot's default comes to for this many rows."""


def create_forest(settings, trees):
    return RandomForestClassifier(
        trees,
        max_features=settings.get("max_features", "sqrt"),
        min_samples_leaf=settings.get("min_samples_leaf", LEAF),
        max_samples=settings.get("rows_per_tree"),
        warm_start=True,
        n_jobs=-1,
        random_state=42,
    )


def run_peer_study(source, study):
    frame = pd.read_csv(source, header=None)
    y = frame.pop(frame.columns[-1]).astype("category").cat.codes
    x = frame.apply(lambda c: c if c.dtype.kind in "if" else c.astype("category").cat.codes)
    x, x_test, y, y_test = train_test_split(x.to_numpy("float32"), y, test_size=0.2, random_state=0)
    x_fit, x_held, y_fit, y_held = train_test_split(x, y, test_size=0.2, random_state=0)
    is_seen_class = y_held.isin(y_fit).to_numpy()

    def evaluate_trial(trial):
        woodlot_trial = study["trials"][trial.number]
        model = create_forest(woodlot_trial["settings"], math.ceil(TREES / 4))
        for trees in (model.n_estimators, TREES):
            model.set_params(n_estimators=trees).fit(x_fit, y_fit)
            loss = log_loss(
                y_held[is_seen_class],
                model.predict_proba(x_held[is_seen_class]),
                labels=model.classes_,
            )
            if woodlot_trial["state"] == "pruned":
                raise optuna.TrialPruned
        return loss

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    started = time.perf_counter()
    optuna.create_study().optimize(evaluate_trial, len(study["trials"]))
    best = create_forest(study["best"]["settings"], TREES).fit(x, y)
    return time.perf_counter() - started, best.score(x_test, y_test)


def compare_studies(source):
    with tempfile.TemporaryDirectory() as store:
        os.environ.update(NO_TELEMETRY, WOODLOT_HOME=store)
        command = [BIN / "woodlot", "tune", source, "--target", "column_42", "--json"]
        started = time.perf_counter()
        result = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
        woodlot_seconds = time.perf_counter() - started
    started = time.perf_counter()
    their_study, accuracy = run_peer_study(source, result["study"])
    peer_seconds = time.perf_counter() - started
    stage = next(
        stage_result["seconds"]
        for stage_result in result["stages"]
        if stage_result["name"] == "tune"
    )
    return (
        f"| {stage:.0f} s, {their_study:.0f} s | {their_study / stage:.1f}× "
        f"| {woodlot_seconds:.0f} s, {peer_seconds:.0f} s | {peer_seconds / woodlot_seconds:.1f}× "
        f"| {result['metrics']['accuracy']:.5f}, {accuracy:.5f} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    source = get_data_directory(parser.parse_args().data) / "kddcup99/kddcup.data_10_percent.gz"
    print("| the study: woodlot, peer | ratio | the whole: woodlot, peer | ratio | test accuracy |")
    print("| --: " * 5 + "|")
    for _ in range(ROUNDS):
        print(compare_studies(source), flush=True)


if __name__ == "__main__":
    main()
