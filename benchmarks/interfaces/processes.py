"""The cases of the commands and of the server, beside the scripts of `peer`."""

import http.client
import os
import re
import subprocess
import sys
from contextlib import closing, contextmanager
from functools import partial

from benchmarks.interfaces import tables
from benchmarks.interfaces.in_process import create_pair
from benchmarks.interfaces.peer import encode_frame
from benchmarks.overhead import NO_TELEMETRY

WOODLOT, PEER = (
    [sys.executable, "-m", "woodlot"],
    [sys.executable, "-m", "benchmarks.interfaces.peer"],
)
SIZES = (2_000, 500_000)
_TRAINING_SETTINGS = (
    *("rounds=100", "learning_rate=0.1", "max_leaves=31", "min_samples_leaf=20"),
    *("max_features=all", "early_stopping=false"),
)


def run_command(*arguments):
    subprocess.run(list(map(str, arguments)), check=True, capture_output=True)


def save_models(directory):
    """Returns a frame, and the paths of our model and LightGBM's."""
    (frame, y), (estimator, peer) = tables.generate_frame(20_000), create_pair()
    estimator.fit(frame, y).save(directory / "model")
    peer.fit(encode_frame(frame), y).booster_.save_model(directory / "model.txt")
    return frame, directory / "model", directory / "model.txt"


def iter_command_cases(directory):
    _, model, peer_model = save_models(directory)
    data, output = directory / "rows.csv", directory / "predictions.csv"
    os.environ.pop("PREFECT_API_URL", None)
    os.environ |= NO_TELEMETRY | {
        "WOODLOT_HOME": str(directory / "store"),
        "PREFECT_HOME": str(directory),
    }
    train = [*WOODLOT, "train", data, "--target", "y", "--model", "boost", "--force"]
    settings = [word for setting in _TRAINING_SETTINGS for word in ("--set", f"boost.{setting}")]
    for row_count in SIZES:
        frame, y = tables.generate_frame(row_count)
        frame.assign(y=y).to_csv(data, index=False, float_format="%.6g")
        if row_count == SIZES[0]:  # The first run creates Prefect's database.
            run_command(*train, *settings)
        yield (
            f"woodlot predict, {row_count:,} rows of CSV",
            partial(run_command, *WOODLOT, "predict", model, data, "--out", output),
            partial(run_command, *PEER, "predict", peer_model, data, output),
        )
        yield (
            f"woodlot train, {row_count:,} rows of CSV",
            partial(run_command, *train, *settings),
            partial(run_command, *PEER, "train", directory / "trained.txt", data),
        )


@contextmanager
def connect_to_server(*command):
    with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True) as server:
        try:
            port = int(re.search(r":(\d+)/docs", server.stderr.readline())[1])
            with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
                yield connection
        finally:
            server.terminate()


def send_request(connection, body):
    connection.request("POST", "/predict", body)
    response = connection.getresponse()
    content = response.read()
    if response.status != 200:
        raise RuntimeError(content)


def iter_server_cases(directory):
    frame, model, peer_model = save_models(directory)
    frame = frame.assign(day=frame["day"].dt.strftime("%Y-%m-%d"))
    with (
        connect_to_server(*WOODLOT, "serve", model, "--port", 0) as connection,
        connect_to_server(*PEER, "serve", peer_model) as peer_connection,
    ):
        for row_count in (1, 100, 5_000):
            body = f'{{"instances": {frame[:row_count].to_json(orient="records")}}}'.encode()
            requests = (partial(send_request, item, body) for item in (connection, peer_connection))
            yield f"woodlot serve, a request of {row_count:,}", *requests
