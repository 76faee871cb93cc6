"""PostgreSQL is killed with SIGKILL in the middle of a read and of a write."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.connectors.databases import read_raw_rows, write_rows
from tests.pipelines import wait_until
from woodlot.data.connectors import spool
from woodlot.data.connectors.databases import database as database_module
from woodlot.data.connectors.databases import writes
from woodlot.errors import WoodlotError

pytestmark = pytest.mark.slow
WIDE_ROWS = "SELECT n, repeat('x', 1000) AS padding FROM generate_series(1, $count) n"


@pytest.fixture
def restart_before_retry(postgres, monkeypatch):
    """Starts the killed server during the second delay, so that one retry finds it down."""
    delays = []

    def sleep(seconds):
        delays.append(seconds)
        if len(delays) == 2:
            postgres.server.start()

    monkeypatch.setattr(database_module, "sleep", sleep)
    yield delays
    if postgres.server.process.poll() is not None:
        postgres.server.start()


def call_after_first_batch(monkeypatch, action):
    """Call `action` once, while the server still has rows to send."""
    to_storage, calls = spool._to_storage, []

    def to_storage_after_action(batch, schema):
        if not calls:
            calls.append(action())
        return to_storage(batch, schema)

    monkeypatch.setattr(spool, "_to_storage", to_storage_after_action)


def test_a_read_starts_again_after_the_server_is_killed(
    postgres, restart_before_retry, monkeypatch, caplog
):
    call_after_first_batch(monkeypatch, postgres.server.kill)
    rows = read_raw_rows(postgres.url, query=WIDE_ROWS, params={"count": 60_000})
    assert np.array_equal(rows["n"], np.arange(1, 60_001))
    assert len(restart_before_retry) == 2
    assert "the connection was lost" in caplog.text


def test_a_server_that_stays_down_fails_the_read(postgres, restart_before_retry, monkeypatch):
    monkeypatch.setattr(database_module, "sleep", lambda seconds: None)
    call_after_first_batch(monkeypatch, postgres.server.kill)
    with pytest.raises(WoodlotError, match="All 4 attempts failed"):
        read_raw_rows(postgres.url, query=WIDE_ROWS, params={"count": 60_000})


def test_a_read_sees_no_concurrent_commit(postgres, monkeypatch):
    postgres.execute(f"CREATE TABLE t AS {WIDE_ROWS.replace('$count', '40000')}")
    change = ("DELETE FROM t WHERE n > 39000", "INSERT INTO t VALUES (0, '')")
    call_after_first_batch(monkeypatch, lambda: postgres.execute(*change))
    assert np.array_equal(read_raw_rows(f"{postgres.url}?table=t")["n"], np.arange(1, 40_001))


@pytest.mark.parametrize("mode", ["append", "replace", "upsert&key=n"])
def test_a_write_is_whole_after_the_server_is_killed(
    postgres, restart_before_retry, tmp_path, mode
):
    postgres.execute(
        "CREATE TABLE t AS SELECT -1 AS n",
        "CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS "
        "'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NEW; END'",
        "CREATE TRIGGER pause BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.n = 500) "
        "EXECUTE FUNCTION pause()",
    )
    blocker = postgres.server.connect(postgres.name).cursor()
    blocker.execute("SELECT 1 FROM pg_advisory_lock(7)").fetchall()
    with ThreadPoolExecutor(1) as pool:
        url = f"{postgres.url}?table=t&mode={mode}"
        write = pool.submit(write_rows, tmp_path, url, n=list(range(1000)))
        wait_until(
            lambda: write.done() or postgres.execute("SELECT 1 FROM pg_locks WHERE NOT granted")
        )
        assert postgres.execute("SELECT n FROM t") == [(-1,)]  # With 500 rows inserted.
        postgres.server.kill()
        assert write.result() == []
    blocker.close()
    blocker.connection.close()
    expected = range(0 if mode == "replace" else -1, 1000)
    assert postgres.execute("SELECT n FROM t ORDER BY n") == [(n,) for n in expected]


def test_a_commit_whose_reply_is_lost_adds_no_duplicate(
    postgres, restart_before_retry, monkeypatch, tmp_path
):
    write_once, is_killed = writes.write_rows, threading.Event()

    def write_and_kill(database, cursor, rows):
        is_written = write_once(database, cursor, rows)
        if not is_killed.is_set():
            cursor.connection.adbc_connection.commit()
            postgres.server.kill()
            is_killed.set()
            cursor.execute("SELECT 1")
        return is_written

    monkeypatch.setattr(writes, "write_rows", write_and_kill)
    codes = write_rows(tmp_path, f"{postgres.url}?table=t&mode=append", n=[1, 2])
    assert codes == ["already_written"]
    assert postgres.execute("SELECT n FROM t ORDER BY n") == [(1,), (2,)]
