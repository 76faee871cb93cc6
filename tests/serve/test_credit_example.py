import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import woodlot
from tests.pipelines import BIN, ROOT, free_port, is_responding, run_in_background, wait_until
from woodlot import InputError


def test_the_walk_through_joins_compares_serves_and_monitors(tmp_path, monkeypatch, cluster):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/credit.md").read_text(), re.S)
    make, train, serve, send, watch = map(shlex.split, "".join(blocks).splitlines())
    shutil.copytree(ROOT / "deployments", tmp_path / "deployments")
    monkeypatch.chdir(tmp_path)
    there, port = {"cluster.address": cluster["address"]}, free_port()

    subprocess.run([sys.executable, *make[1:]], check=True)
    trained = woodlot.run(train[-1], set=there)
    (board,) = trained.leaderboards
    assert [len(entry["interval"]) for entry in board["models"]] == [0, *[2] * 8]
    assert [entry["name"] for entry in trained.segments["region"]] == [
        "east",
        "north",
        "south",
        "west",
    ]
    assert "How the main columns move" in Path(trained.report).read_text()
    described = woodlot.load_model("credit@champion").describe()
    assert (described["calibration"]["method"], trained.rows["refit"]) == ("sigmoid", 6000)

    with run_in_background(BIN / serve[0], *serve[1:], "--port", port) as server:
        wait_until(lambda: is_responding(f"http://127.0.0.1:{port}/health"))
        curl = [argument.replace("8080", str(port)) for argument in send]
        subprocess.run([*curl, "--noproxy", "*", "-so", "answer.json"], check=True)
        server.send_signal(signal.SIGINT)
        server.wait(60)
    response = pd.read_json("answer.json", typ="series", precise_float=True)
    served = pd.DataFrame(response["predictions"])
    assert response["version"] == "credit@1"
    assert "debt_ratio" in set(served.reason_1)

    outcomes = pd.read_csv(labels := "deployments/data/credit/outcomes.csv")
    both = served.merge(outcomes)
    judged = woodlot.run(watch[-1], set=there).monitored["judged"]
    assert judged["metrics"]["auc"] == pytest.approx(
        roc_auc_score(both.defaulted, both.probability_yes)
    )
    outcomes.assign(defaulted=outcomes.defaulted.to_numpy()[::-1]).to_csv(labels, index=False)
    with pytest.raises(InputError, match="credit@1 violates a limit on 600 labelled rows"):
        woodlot.run(watch[-1], set=there)
    assert "Each version" in max(tmp_path.glob("store/runs/*/report.html")).read_text()
