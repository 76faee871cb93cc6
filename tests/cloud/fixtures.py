"""Google's and Amazon's services on loopback.

Each sets the variable that points woodlot at it, so workers and subprocesses follow. Each imports
its own client library, so the GPU tests run on a host that has none.
"""

import os

import pytest


@pytest.fixture
def storage(monkeypatch):
    from tests.cloud.storage import Storage

    with Storage() as service:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", service.url)
        yield service


@pytest.fixture
def vertex(monkeypatch):
    from tests.cloud.services import Vertex

    with Vertex() as service:
        monkeypatch.setenv("WOODLOT_VERTEX_ENDPOINT", service.url)
        yield service


@pytest.fixture
def bigquery(monkeypatch):
    from tests.cloud.services import BigQuery

    with BigQuery() as service:
        monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", service.url)
        yield service


@pytest.fixture(scope="session")
def s3_server():
    from tests.cloud.s3 import S3

    with S3() as service:
        yield service


@pytest.fixture
def s3(s3_server, monkeypatch):
    for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {
        "AWS_ENDPOINT_URL": s3_server.url,
        "AWS_ACCESS_KEY_ID": "made-up",
        "AWS_SECRET_ACCESS_KEY": "made-up",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_MAX_ATTEMPTS": "2",
    }.items():
        monkeypatch.setenv(name, value)
    s3_server.reset()
    return s3_server
