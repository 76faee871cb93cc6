import pytest
from fastapi import FastAPI, Request, Response
from fastapi.testclient import TestClient

from woodlot.flows.ui import retries

BROWSER = {"Origin": "http://testserver"}


@pytest.mark.parametrize(
    ("headers", "failure_count", "status", "attempt_count"),
    [(BROWSER, 0, 200, 1), (BROWSER, 2, 200, 3), (BROWSER, 9, 503, 4), ({}, 2, 503, 1)],
)
def test_only_a_browsers_request_is_repeated_until_the_database_is_free(
    monkeypatch, headers, failure_count, status, attempt_count
):
    monkeypatch.setattr(retries, "_DELAYS_SECONDS", (0, 0, 0))
    app, bodies = FastAPI(exception_handlers={Exception: lambda *_: Response(status_code=503)}), []

    @app.post("/runs")
    async def create_run(request: Request):
        bodies.append(await request.body())
        if len(bodies) <= failure_count:
            raise OSError("database is locked")

    client = TestClient(retries.RetryMiddleware(app), raise_server_exceptions=False)
    assert client.post("/runs", content=b"form", headers=headers).status_code == status
    assert bodies == [b"form"] * attempt_count
