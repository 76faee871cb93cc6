"""Loads `woodlot serve` from another process on loopback, and counts every error.

python -m benchmarks.serve --data DIRECTORY

The model is a default forest on diamonds (price). Four clients each keep one request in flight.
"""

import argparse
import http.client
import json
import re
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import psutil

import woodlot
from benchmarks.options import add_data_option, get_data_directory
from benchmarks.overhead import BIN

CLIENTS, SECONDS = 4, 8


def run_client(port, body, expected):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    times, errors, end = [], 0, time.perf_counter() + SECONDS
    while (started := time.perf_counter()) < end:
        connection.request("POST", "/predict", body)
        response = connection.getresponse()
        content = response.read()
        times.append(time.perf_counter() - started)
        predictions = [
            prediction["prediction"] for prediction in json.loads(content).get("predictions", ())
        ]
        errors += response.status != 200 or predictions != expected
    return times, errors


def _get_cpu_seconds(process):
    return sum(psutil.Process(process.pid).cpu_times()[:2])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_data_option(parser)
    frame = pd.read_csv(get_data_directory(parser.parse_args().data) / "diamonds/diamonds.csv")
    price = frame.pop("price")
    estimator = woodlot.ForestRegressor(n_jobs=-1).fit(frame, price)
    print("| rows a request | rows a second | median | p99 | requests | errors | CPU each |")
    print("| --: | --: | --: | --: | --: | --: | --: |")
    with tempfile.TemporaryDirectory() as directory:
        estimator.save(directory)
        command = [BIN / "woodlot", "serve", directory, "--port", "0"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                port = int(re.search(r":(\d+)/docs", server.stderr.readline())[1])
                for size in (1, 100, 5000):
                    rows = frame.sample(size, random_state=0)
                    body = f'{{"instances": {rows.to_json(orient="records")}}}'.encode()
                    work = [(port, body, estimator.predict(rows).tolist())] * CLIENTS
                    started, spent = time.perf_counter(), _get_cpu_seconds(server)
                    with ThreadPoolExecutor(CLIENTS) as pool:
                        times, errors = zip(
                            *pool.map(run_client, *zip(*work, strict=True)), strict=True
                        )
                    elapsed, latencies = time.perf_counter() - started, 1000 * np.concatenate(times)
                    print(
                        f"| {size:,} | {len(latencies) * size / elapsed:,.0f} "
                        f"| {np.median(latencies):.1f} ms "
                        f"| {np.quantile(latencies, 0.99):.1f} ms | "
                        f"{len(latencies):,} | {sum(errors)} "
                        f"| {1000 * (_get_cpu_seconds(server) - spent) / len(latencies):.2f} ms |"
                    )
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
