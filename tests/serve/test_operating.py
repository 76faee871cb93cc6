import html
import itertools
import json
import re
import subprocess
import threading
import time

import httpx
import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families
from starlette.testclient import TestClient

import woodlot
from tests.pipelines import (
    BIN,
    free_port,
    generate_sales,
    is_responding,
    run_in_background,
    run_in_process,
    wait_until,
)
from woodlot import InputError
from woodlot.models.loading import locate
from woodlot.models.prediction_log import PredictionLog
from woodlot.serve import docs_page
from woodlot.serve.app import Service
from woodlot.serve.loaded_model import Options
from woodlot.store import files
from woodlot.store.artifacts import Store
from woodlot.store.registry import Registry

ROW = {"price": 20.5, "visits": 30, "region": "south"}


def register(directory, seed):
    frame = generate_sales()
    fitted = woodlot.ForestClassifier(5, random_state=seed).fit(frame[list(ROW)], frame.bought)
    fitted.save(directory := directory / str(seed))
    registry = Registry(Store.get_default())
    version = registry.add("sales", locate(str(directory)), f"test {seed}")
    return version, lambda: registry.promote(version, "champion")


def create_client(address, log=None, **options):
    log_lines = [] if log is None else log
    return TestClient(Service(str(address), Options(**options), log_lines.append, 0.02).app)


def read_counters(server):
    families = text_string_to_metric_families(server.get("/metrics").text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_the_alias_is_followed_and_every_answer_is_of_the_version_that_it_names(tmp_path):
    (first, promote_first), (second, promote_second) = (register(tmp_path, n) for n in (1, 2))
    promote_first()
    rows = generate_sales(20)[list(ROW)].dropna().to_dict("records")
    expected = {str(v): woodlot.load_model(v.folder).predict_table(rows) for v in (first, second)}
    assert expected["sales@1"] != expected["sales@2"]
    with create_client("sales@champion") as server:
        responses, done = [], threading.Event()

        def ask():
            while not done.is_set():
                responses.append(server.post("/predict", json={"instances": rows}).json())

        (asking := threading.Thread(target=ask)).start()
        wait_until(lambda: responses)
        promote_second()
        wait_until(lambda: responses[-1]["version"] == "sales@2")
        done.set()
        asking.join()
        counts = read_counters(server)
    assert [
        key for key, _ in itertools.groupby(response["version"] for response in responses)
    ] == list(expected)
    assert all(
        response["predictions"] == expected[response["version"]].to_pylist()
        for response in responses
    )
    assert sum(counts["woodlot_predictions_total", v] for v in expected) == len(rows) * len(
        responses
    )
    assert counts["woodlot_request_seconds_count",] == len(responses)


def test_a_version_that_cannot_be_opened_leaves_the_old_one_answering(tmp_path):
    (_, promote_first), (second, promote_second) = (register(tmp_path, n) for n in (1, 2))
    promote_first()
    files.write_bytes(files.join(second.folder, "trees.bin"), b"lost")
    with create_client("sales@champion", messages := []) as server:
        promote_second()
        wait_until(lambda: read_counters(server)["woodlot_model_behind",])
        assert server.post("/predict", json={"instances": [ROW]}).json()["version"] == "sales@1"
    assert len(messages) == 1
    assert "sales@1 is still being served" in messages[0]


def test_reasons_are_the_servers_unless_a_request_says_otherwise(tmp_path):
    with create_client(register(tmp_path, 1)[0].folder, reasons=1) as server:
        default, none, wrong = (
            server.post("/predict", json={"instances": [ROW], "parameters": parameters})
            for parameters in (None, {"reasons": 0}, {"reasons": -1})
        )
        counts = read_counters(server)
    assert default.json()["predictions"][0]["reason_1"] == "visits"
    assert "reason_1" not in none.json()["predictions"][0]
    assert '"parameters"' in wrong.json()["error"]
    assert [n for key, n in counts.items() if key[0] == "woodlot_requests_total"] == [2, 1]


def test_the_log_has_each_request_and_answer_also_after_the_store_was_away(tmp_path, monkeypatch):
    log = PredictionLog.from_name("sales", Store.get_default())
    service = Service(str(register(tmp_path, 1)[0]), Options(log=log), (messages := []).append, 5)
    with TestClient(service.app) as server:
        server.get("/docs")
        responses = [
            server.post("/predict", json={"instances": [{**ROW, "price": price}]}).json()
            for price in ("20.5", None)
        ]
        (blocked := tmp_path / "store/logs/sales" / time.strftime("%F", time.gmtime())).touch()
        assert not service._recorder.write()
        blocked.unlink()
    rows = pd.concat(
        pd.read_parquet(file) for day in log.list_days() for file in log.list_files(day)
    )
    for name in ("prediction", "probability_yes"):
        assert rows[name].tolist() == [response["predictions"][0][name] for response in responses]
    assert rows["id.prediction_id"].tolist() == [
        a["predictions"][0]["prediction_id"] for a in responses
    ]
    assert rows["input.price"].fillna(-1).tolist() == [20.5, -1]
    assert (set(rows.version), len(messages)) == ({"sales@1"}, 1)


@pytest.mark.parametrize("kind", ["forest", "boost", "linear", "sparse"])
def test_every_familys_example_is_answered_and_has_no_training_value(kind, tmp_path):
    frame = generate_sales().assign(
        day=pd.date_range("2024-01-01", periods=600), new=[True, False] * 300
    )
    frame.to_csv(tmp_path / "rows.csv", index=False)
    data = {"source": str(tmp_path / "rows.csv"), "target": "amount", "exclude": "price"}
    data["derive"] = {"each": "price / (visits + 1)"}
    if kind == "sparse":
        (tmp_path / "clicks.svm").write_text("1 3:1 4:2\n0 5:1\n" * 20)
        data, kind = {"source": str(tmp_path / "clicks.svm")}, "linear"
    small = {"forest": {"trees": 3}, "boost": {"rounds": 3}}.get(kind, {})
    manifests = run_in_process(
        {"data": {"kind": "load", **data}, "m": {"kind": kind, "train": "data", **small}}
    )
    service = Service(manifests["m"].folder, Options(ids=("order",), reasons=1), print, 5)
    response = TestClient(service.app).post(
        "/predict", content=docs_page.format_example_request(service.reloader.current)
    )
    assert response.status_code == 200
    assert all("Categories unseen" in text for text in response.json().get("warnings", ()))
    pages = [TestClient(service.app).get(route).text for route in ("/docs", "/openapi.json")]
    assert {*frame.region, "2024-01-01"}.isdisjoint(re.findall(r"[\w-]+", " ".join(pages)))
    assert list(response.json()["predictions"][0])[:2] == ["order", "prediction"]


@pytest.mark.requires("holidays")
def test_a_forecasters_curl_line_gets_the_answer_on_its_page(tmp_path):
    days = pd.date_range("2024-01-01", periods=150)
    frame = pd.DataFrame({"day": days.repeat(2), "shop": ["it's", "b"] * 150, "sold": range(300)})
    frame = frame.assign(area=[40, 90] * 150, promo=frame.sold % 3 == 0, rain=frame.sold % 11)
    frame["country"] = ["US", "DE"] * 150
    frame.to_csv(tmp_path / "sold.csv", index=False)
    roles = {"series": "shop", "static": ["area", "country"], "known": "promo", "observed": "rain"}
    roles["holidays"] = "country"
    data = {"source": str(tmp_path / "sold.csv"), "time": "day", "target": "sold", **roles}
    fit = {"series": "data", "horizon": 3, "model": "boost", "require_future": False}
    manifests = run_in_process(
        {"data": {"kind": "series", **data}, "m": {"kind": "forecaster", **fit}}
    )
    directory, port = manifests["m"].folder, free_port()
    with run_in_background(BIN / "woodlot", "serve", directory, "--port", port):
        wait_until(lambda: is_responding(f"http://127.0.0.1:{port}/health"))
        page = httpx.get(f"http://127.0.0.1:{port}/docs", timeout=60).text
        examples = dict(re.findall(r'<pre id="(\w+)">(.*?)</pre>', page, re.S))
        line = html.unescape(examples["curl"])
        response = json.loads(subprocess.run(["sh", "-c", line], capture_output=True).stdout)
    assert response == json.loads(html.unescape(examples["answer"]))
    assert [row["day"][:10] for row in response["predictions"]] == [
        f"2000-01-0{day}" for day in (1, 2, 3)
    ]
    assert "2024-" not in page  # The synthetic values are not paired with the training dates.
    assert (len(response["predictions"]), response.get("warnings")) == (3, None)
    with pytest.raises(InputError, match="Leave out --id"):
        Service(directory, Options(ids=("order",)), print, 5)


def test_a_logs_name_cannot_leave_the_store():
    with pytest.raises(InputError, match="cannot name a log"):
        PredictionLog.from_name("../elsewhere", Store.get_default())
