"""Who may call the server, how much work a request may cost, and what the log keeps under load."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from starlette.testclient import TestClient

import woodlot
from tests.pipelines import wait_until
from woodlot import InputError, sockets
from woodlot.models.prediction_log import PredictionLog
from woodlot.serve import budget, recorder
from woodlot.serve.access import AccessMiddleware, AccessPolicy
from woodlot.serve.app import Service
from woodlot.serve.loaded_model import Options
from woodlot.serve.server import Server
from woodlot.store.artifacts import Store

pytestmark = pytest.mark.slow
TOKEN = "0123456789abcdef"
ROWS = pd.DataFrame(np.random.default_rng(0).integers(0, 99, (300, 2)), columns=["a", "b"])


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    woodlot.ForestRegressor(5, random_state=0, n_jobs=1).fit(ROWS, ROWS.a * 1.5).save(directory)
    return str(directory)


def create_body(row_count, reason_count=None):
    instances = np.resize(ROWS.to_numpy(), (row_count, 2)).tolist()
    parameters = {"parameters": {"reasons": reason_count}} if reason_count else {}
    return json.dumps({"instances": instances, **parameters})


@pytest.mark.parametrize(
    ("policy", "headers", "status"),
    [
        (AccessPolicy("127.0.0.1"), {}, 200),
        (AccessPolicy("::1"), {"Host": "[::1]:80", "Origin": "http://[::1]:80"}, 200),
        (AccessPolicy("localhost"), {"Host": "localhost:9"}, 200),
        (AccessPolicy("127.0.0.1"), {"Host": "other.example"}, 403),
        (AccessPolicy("127.0.0.1"), {"Host": "127.0.0.1.other.example"}, 403),
        (AccessPolicy("127.0.0.1"), {"Origin": "http://other.example"}, 403),
        (AccessPolicy("127.0.0.1"), {"Origin": "null"}, 403),
        (AccessPolicy("127.0.0.1", has_auth_proxy=True), {"Host": "other.example"}, 200),
        (AccessPolicy("0.0.0.0", has_auth_proxy=True), {}, 200),
        (AccessPolicy("0.0.0.0", TOKEN), {}, 401),
        (AccessPolicy("0.0.0.0", TOKEN), {"Authorization": f"Bearer {TOKEN}0"}, 401),
        (AccessPolicy("0.0.0.0", TOKEN), {"Authorization": f"Bearer {TOKEN}", "Host": "x"}, 200),
        (AccessPolicy("127.0.0.1", TOKEN), {}, 401),
    ],
)
def test_a_caller_is_admitted_by_host_origin_and_token(policy, headers, status, model_directory):
    app = AccessMiddleware(Service(model_directory, Options(), print, 5).app, policy, "/health")
    client = TestClient(app, "http://127.0.0.1:8080", headers=headers)
    assert client.post("/predict", content=create_body(1)).status_code == status
    for route in ("/docs", "/openapi.json", "/metrics"):
        assert client.get(route).status_code == status
    assert client.get("/health").status_code == (403 if status == 403 else 200)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "models.example"])
def test_an_address_beyond_loopback_needs_a_sound_token(host):
    with pytest.raises(InputError, match="callers need a token"):
        AccessPolicy(host)
    with pytest.raises(InputError, match="at least 16"):
        AccessPolicy(host, "secret")


def test_slices_give_the_models_answers_and_count_the_requests_rows(model_directory):
    client = TestClient(Service(model_directory, Options(), print, 5).app)
    body, model = json.loads(create_body(9000, 1)), woodlot.load_model(model_directory)
    responses = pd.DataFrame(client.post("/predict", json=body).json()["predictions"])
    rows = np.array(body["instances"])
    assert responses.prediction.tolist() == model.predict(rows).tolist()
    largest = np.abs(model.contributions(rows, 0)[:, :-1]).max(axis=1)
    assert responses.reason_1_effect.abs().tolist() == largest.tolist()
    body["instances"][8500][0] = "many"
    assert client.post("/predict", json=body).json()["error"].startswith("Row 8501")


@pytest.mark.parametrize("body", [create_body(100, 1), create_body(9000)], ids=["reasons", "rows"])
def test_a_request_past_its_cpu_time_is_refused(body, model_directory):
    client = TestClient(Service(model_directory, Options(max_seconds=1e-9), print, 5).app)
    response = client.post("/predict", content=body)
    assert (response.status_code, "--max-seconds" in response.json()["error"]) == (413, True)


def test_reasons_do_not_block_health_and_stop_when_the_client_leaves(model_directory, monkeypatch):
    def explain_when_released(*arguments):
        slice_sizes.append(arguments[2].num_rows)
        if len(slice_sizes) == 1:
            wait_until(lambda: is_released.is_set() and not server.server_state.connections)
        return explain(*arguments)

    explain, slice_sizes, is_released = budget.with_reasons, [], threading.Event()
    monkeypatch.setattr(budget, "with_reasons", explain_when_released)
    service = Service(model_directory, Options(), print, 5)
    server, listener = Server(service, AccessPolicy("127.0.0.1")), sockets.listen()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    try:
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
            for _ in range(3):  # After which a small request is answered on the event loop.
                client.post("/predict", content=create_body(200))
            with pytest.raises(httpx.ReadTimeout):
                client.post("/predict", content=create_body(200, 1), timeout=0.2)
            wait_until(lambda: slice_sizes)
            assert client.get("/health").status_code == 200
            assert client.get("/health", headers={"Host": "other.example"}).status_code == 403
        is_released.set()
        wait_until(lambda: not service.active_request_count)
    finally:
        is_released.set()
        server.should_exit = True
        thread.join()
    assert slice_sizes == [16]


def test_requests_wait_for_a_slow_log_and_it_loses_no_row(model_directory, monkeypatch):
    def append_when_released(*arguments):
        is_released.wait()
        return append(*arguments)

    append, is_released = PredictionLog.append, threading.Event()
    monkeypatch.setattr(PredictionLog, "append", append_when_released)
    monkeypatch.setattr(recorder, "_ROWS_PER_FILE", 10)
    monkeypatch.setattr(recorder, "_MAX_PENDING_ROWS", 20)
    log = PredictionLog.from_name("rows", Store.get_default())
    service = Service(model_directory, Options(log=log), print, 5)
    with TestClient(service.app) as client, ThreadPoolExecutor(1) as pool:
        responses = [
            pool.submit(client.post, "/predict", content=create_body(10)) for _ in range(12)
        ]
        try:
            wait_until(lambda: not service._recorder.has_room and service.active_request_count)
            assert not responses[-1].done()
        finally:
            is_released.set()
        assert {response.result().status_code for response in responses} == {200}
    paths = [file for day in log.list_days() for file in log.list_files(day)]
    assert sum(pq.read_metadata(file).num_rows for file in paths) == 120
