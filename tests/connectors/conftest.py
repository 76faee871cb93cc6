import os

import pytest

from tests.connectors import postgresql
from tests.connectors.databases import DuckDbFile, PostgreSqlDatabase, SqliteFile
from tests.data.tables import TableLoader
from woodlot.data.connectors.databases import database as database_module


@pytest.fixture
def table_loader(tmp_path):
    return TableLoader(tmp_path)


@pytest.fixture(autouse=True)
def short_retry_delays(monkeypatch):
    monkeypatch.setattr(database_module, "RETRY_DELAYS", (0.01, 0.01, 0.01))


@pytest.fixture(scope="session")
def postgresql_server():
    if postgresql.find_binary_directory() is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs PostgreSQL's initdb")
    with postgresql.run_server() as server:
        with server.connect() as connection, connection.cursor() as cursor:
            cursor.execute("CREATE DATABASE shop")
        yield server


@pytest.fixture
def postgres(postgresql_server, monkeypatch):
    """An empty database on the shared server, with its password in the environment."""
    monkeypatch.setenv("PGPASSWORD", postgresql.PASSWORD)
    return PostgreSqlDatabase(postgresql_server, "shop")


@pytest.fixture
def sqlite(tmp_path):
    return SqliteFile(tmp_path / "shop.db")


@pytest.fixture
def duckdb(tmp_path):
    return DuckDbFile(tmp_path / "shop.duckdb")


@pytest.fixture(params=[pytest.param("postgres", marks=pytest.mark.slow), "sqlite", "duckdb"])
def database(request):
    return request.getfixturevalue(request.param)
