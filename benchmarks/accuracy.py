"""`woodlot train` on public files as they are, beside scikit-learn's forest on the same split.

python -m benchmarks.accuracy --data DIRECTORY

Both use their defaults. scikit-learn gets text columns ordinal-encoded. The two small sets are
split 20 times, and the margin is two standard errors of the paired differences.
"""

import argparse
import json
import os
import subprocess
import tempfile

import numpy as np
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.preprocessing import OrdinalEncoder

import woodlot
from benchmarks.options import add_data_option, get_data_directory
from benchmarks.overhead import BIN, NO_TELEMETRY, start_server
from woodlot.compute.resources import Resources
from woodlot.data.table import Table
from woodlot.flows.planning import templates
from woodlot.schemas.cluster import Cluster

CASES = [
    ("letter/letterdata.csv", "letter", 1),
    ("titanic/titanic.csv", "survived", 20),
    ("penguins/penguins.csv", "species", 20),
    ("diamonds/diamonds.csv", "price", 1),
    ("california-housing/housing.csv", "median_house_value", 1),
]


def score_scikit_learn(split_folder):
    train, test = (Table.open(f"{split_folder}/{part_name}") for part_name in ("train", "test"))
    frames = [table.read().to_pandas() for table in (train, test)]
    text = [name for name in train.features if train.get_column(name).type != "number"]
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
    if text:
        encoder.fit(frames[0][text])
        for frame in frames:
            frame[text] = encoder.transform(frame[text])
    kind = RandomForestClassifier if train.task == "classify" else RandomForestRegressor
    (x, y), held_out = ((frame[list(train.features)], frame[train.target]) for frame in frames)
    return kind(random_state=42, n_jobs=-1).fit(x, y).score(*held_out)


def iter_results(source, target, splits, address):
    there = f"cluster.address={address}"
    command = [BIN / "woodlot", "train", source, "--target", target, "--set", there, "--json"]
    command += ["--model", "forest"]
    yield json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    for seed in range(1, splits):  # The same pipeline, without a new process for each split.
        pipeline = templates.build_training_template(source, {"target": target}).document
        yield woodlot.run(pipeline, set=[there, f"split.seed={seed}"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    parser.add_argument("--only", nargs="+", help="the data sets' names")
    arguments = parser.parse_args()
    data = get_data_directory(arguments.data)
    cases = [
        case for case in CASES if not arguments.only or case[0].partition("/")[0] in arguments.only
    ]
    print("| data | metric | woodlot | scikit-learn | difference | margin |")
    print("| --- | --- | --: | --: | --: | --: |")
    with tempfile.TemporaryDirectory() as name:
        os.environ.update(NO_TELEMETRY, PREFECT_HOME=f"{name}/p", WOODLOT_HOME=f"{name}/store")
        with (
            start_server(),
            Resources(Cluster(kind="local", options={"security": None})) as resources,
        ):
            address = resources.connect().client.scheduler.address
            for file, target, splits in cases:
                pairs = []
                for result in iter_results(str(data / file), target, splits, address):
                    metric, woodlot_scores = next(iter(result["metrics"].items()))
                    pairs.append(
                        (woodlot_scores, score_scikit_learn(result["stages"][1]["folder"]))
                    )
                woodlot_scores, peer_scores = np.array(pairs).T
                margin = (
                    2 * (woodlot_scores - peer_scores).std(ddof=1) / splits**0.5
                    if splits > 1
                    else 0.005
                )
                print(
                    f"| {file.partition('/')[0]} | {metric} | {woodlot_scores.mean():.4f} "
                    f"| {peer_scores.mean():.4f} | "
                    f"{(woodlot_scores - peer_scores).mean():+.4f} | {margin:.4f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
