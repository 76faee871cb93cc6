import io
import json
import shlex
import socket
import subprocess
from contextlib import contextmanager

import httpx
import numpy as np
import pandas as pd
import psutil
import pytest

import woodlot
from tests.browser import open_browser_page
from tests.cloud.services import PARENT
from tests.phone import list_overflowing_elements, open_phone_page
from tests.pipelines import (
    BIN,
    ROOT,
    free_port,
    generate_sales,
    invoke_command,
    invoke_json_command,
    is_responding,
    run_in_background,
    wait_until,
)

ROW = {"price": 20.5, "visits": 30, "region": "south"}


@contextmanager
def start_server(*arguments, health="/health", **env):
    port = free_port()
    with run_in_background(
        BIN / "woodlot", "serve", *arguments, env={"AIP_HTTP_PORT": str(port), **env}
    ) as process:
        wait_until(
            lambda: is_responding(f"http://127.0.0.1:{port}{health}") or process.poll() is not None
        )
        with httpx.Client(
            base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60
        ) as client:
            client.pid = process.pid
            yield client


def save_model(directory, trees=5):
    frame = generate_sales()
    woodlot.ForestClassifier(n_estimators=trees).fit(frame[list(ROW)], frame.bought).save(directory)
    return str(directory)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with start_server(save_model(tmp_path_factory.mktemp("model")), "--max-body", 5000) as client:
        yield client


def test_it_listens_on_loopback_only(server):
    listening = [
        connection
        for connection in psutil.Process(server.pid).net_connections()
        if connection.status == "LISTEN"
    ]
    assert [connection.laddr.ip for connection in listening] == ["127.0.0.1"]


def test_objects_and_lists_get_the_same_answer_and_novelty_is_said(server):
    instances = [ROW, list(ROW.values()), {**ROW, "region": "centre", "price": None, "extra": 1}]
    response = server.post("/predict", json={"instances": instances}).json()
    first, second, third = response["predictions"]
    assert first == second
    assert (first["prediction"], list(third)) == (
        "yes",
        ["prediction", "probability_no", "probability_yes"],
    )
    assert "centre" in response["warnings"][0]


@pytest.mark.parametrize("other", ["", "20.5", None, 7])
def test_an_instance_gets_the_same_answer_beside_any_other(server, other):
    alone, beside = (
        server.post("/predict", json={"instances": instances}).json()["predictions"][0]
        for instances in ([ROW], [ROW, {**ROW, "price": other}])
    )
    assert alone == beside


@pytest.mark.parametrize("prices", [["20 EUR"], ["1,200", "20,5"]])
def test_text_in_another_format_than_training_had_is_refused(server, prices):
    response = server.post("/predict", json={"instances": [{**ROW, "price": p} for p in prices]})
    assert (response.status_code, prices[0] in response.json()["error"]) == (400, True)


def test_clients_that_hang_up_or_stall_leave_no_traceback_and_do_not_outlast_sigterm(tmp_path):
    port, log = free_port(), tmp_path / "log"
    arguments = (BIN / "woodlot", "serve", save_model(tmp_path / "model"), "--port", port)

    def send_partial_request():
        client = socket.create_connection(("127.0.0.1", port), timeout=60)
        head = "POST /predict HTTP/1.1\r\nHost: 127.0.0.1\r\n"
        head += "Content-Length: 99\r\nExpect: 100-continue"
        client.sendall(f"{head}\r\n\r\n".encode())
        assert b"100 Continue" in client.recv(100)  # The route is now waiting for the body.
        return client

    with run_in_background(*arguments, log=log) as process:
        wait_until(lambda: is_responding(f"http://127.0.0.1:{port}/health"))
        send_partial_request().close()
        with send_partial_request():
            process.terminate()
            process.wait(60)
    assert log.read_text().count("\n") == 1, log.read_text()


@pytest.mark.parametrize(
    ("body", "status", "expected"),
    [
        ({"instances": [ROW, {**ROW, "price": "12 EUR"}]}, 400, '"price" holds "12 EUR"'),
        (
            {"instances": [ROW, {"price": 1, "visits": 2}]},
            400,
            'instances[1] has no field "region"',
        ),
        ({"instances": [{**ROW, "visits": [1]}]}, 400, '"visits" must be one value'),
        ({"instances": [[1, 2]]}, 400, "price, visits, region"),
        ({"instances": []}, 400, '"instances"'),
        ([ROW], 400, '"instances"'),
        ({"instances": [ROW] * 500}, 413, "5,000 bytes"),
    ],
)
def test_a_bad_request_gets_a_4xx_that_names_the_field(server, body, status, expected):
    response = server.post("/predict", json=body)
    assert (response.status_code, expected in response.json()["error"]) == (status, True), (
        response.text
    )


@pytest.mark.parametrize("value", [10**30, 1e308, True, "", "7", 7, "\x00"])
def test_no_value_in_any_field_is_a_server_error(server, value):
    for field in ROW:
        response = server.post("/predict", json={"instances": [ROW, {**ROW, field: value}]})
        assert response.status_code in (200, 400), (field, response.text)
    assert server.post("/predict", content=b"{").status_code == 400


def test_the_openapi_page_works_offline_and_its_example_is_accepted(server):
    with open_browser_page() as page:
        fetched = []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(f"{server.base_url}/docs")
        curl, examples = (page.locator(name).inner_text() for name in ("#curl", "#answer"))
        phone = open_phone_page(page, page.url)
        assert list_overflowing_elements(phone) == []
        phone.get_by_role("link", name="The OpenAPI description").click()
        phone.wait_for_url(f"{server.base_url}/openapi.json")
    assert len(fetched) == 1
    sent = subprocess.run([*shlex.split(curl), "--noproxy", "*"], capture_output=True, check=True)
    assert json.loads(sent.stdout) == json.loads(examples)
    assert list(server.get("/openapi.json").json()["paths"]) == ["/health", "/predict", "/metrics"]


def test_warnings_are_also_in_the_metadata_that_vertex_passes_on(server):
    response = server.post("/predict", json={"instances": [{**ROW, "region": "moon"}]}).json()
    assert "moon" in response["warnings"][0]
    assert response["metadata"] == {"warnings": response["warnings"]}


@pytest.mark.slow
def test_the_port_is_open_while_the_model_is_still_being_fetched(storage):
    def is_open():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    port = free_port()
    with (
        storage.lock,
        run_in_background(BIN / "woodlot", "serve", "gs://bucket/model", "--port", port),
    ):
        wait_until(lambda: storage.requests, description="the first request for the model")
        assert is_open()


def test_a_vertex_dataset_becomes_a_tuned_served_model_with_its_lineage(
    platform, images, storage, prefect, sales_csv
):
    days = [generate_sales(200, seed).assign(day=seed * 200 + np.arange(200)) for seed in range(3)]
    parts = [day.drop(columns="amount").to_csv(index=False) for day in days]
    sources = [storage.put(f"data/{number}.csv", part) for number, part in enumerate(parts)]
    dataset = platform.add(files=sources)
    platform.lose_answers = True
    changes = {"upload.staging": "gs://bucket/models", "upload.serving_image": images.name}
    changes |= {"tune.settings.trees": 16, "tune.trials": 3}
    result = woodlot.run(ROOT / "deployments/vertex.yaml", set=changes)
    assert (len(result["study"]["trials"]), result["registered"]["promoted"]) == (3, True)

    ((model_name, model),) = platform.list_resources("models").items()
    ((endpoint_name, endpoint),) = platform.list_resources("endpoints").items()
    assert [day.model for day in endpoint.deployed_models] == [model_name]
    subject = {name: day.display_name for name, day in platform.list_resources("artifacts").items()}
    steps = {
        (platform.resources[job].display_name.split()[0], way, subject.get(node, node))
        for job, way, node in platform.events
    }
    assert steps == {
        ("train", "INPUT", f"{PARENT}/metadataStores/default/artifacts/1"),
        ("train", "OUTPUT", model_name),
        ("deploy", "INPUT", model_name),
        ("deploy", "OUTPUT", endpoint_name),
    }

    routes = {"AIP_HEALTH_ROUTE": "/v1/endpoints/1", "AIP_PREDICT_ROUTE": "/v1/endpoints/1:predict"}
    new = pd.read_csv(sales_csv)
    with start_server(
        health=routes["AIP_HEALTH_ROUTE"], AIP_STORAGE_URI=model.artifact_uri, **routes
    ) as client:
        body = f'{{"instances": {new.to_json(orient="records")}}}'
        served = pd.DataFrame(
            client.post(routes["AIP_PREDICT_ROUTE"], content=body).json()["predictions"]
        )
    printed = invoke_command("predict", "churn@champion", sales_csv).stdout
    pd.testing.assert_frame_equal(served, pd.read_csv(io.StringIO(printed)), atol=1e-12)

    nodes = invoke_json_command("lineage", endpoint_name)["nodes"]
    assert [node["name"] for node in nodes if node["type"] == "source"] == sources
    assert [node["name"] for node in nodes if node["type"] == "dataset"] == [dataset]
    assert sum(node["type"] == "trial" for node in nodes) == 3
    assert f"endpoint {endpoint_name}" in invoke_command("lineage", dataset).stdout
