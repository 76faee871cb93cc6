import pytest

from woodlot.data.read import vertex
from woodlot.serve.vertex import calls


@pytest.fixture
def platform(monkeypatch):
    from tests.serve.vertex_platform import Platform

    patient = vertex.create_retry_policy
    monkeypatch.setattr(vertex, "create_retry_policy", lambda: patient().with_delay(0.001, 0.01))
    monkeypatch.setattr(calls, "POLL_SECONDS", 0)
    with Platform() as service:
        monkeypatch.setenv("WOODLOT_VERTEX_ENDPOINT", service.url)
        yield service


@pytest.fixture
def images():
    from tests.serve.vertex_platform import Images

    with Images() as service:
        yield service
