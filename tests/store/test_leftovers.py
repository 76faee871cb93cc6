"""What a first command creates, and what a killed query leaves."""

import os
import stat
from pathlib import Path

from tests.pipelines import run_in_process
from woodlot.flows.ui import session
from woodlot.store import cleanup, scratch
from woodlot.store.artifacts import Store


def test_the_ui_creates_a_store_that_only_its_owner_can_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    umask = os.umask(0o022)
    try:
        session._ensure_password()
    finally:
        os.umask(umask)
    assert stat.S_IMODE((tmp_path / ".woodlot").stat().st_mode) == 0o700


def test_clean_removes_a_killed_querys_scratch_files_but_not_a_running_ones(sales_csv):
    query = {"kind": "sql", "tables": {"t": "data"}, "query": "SELECT price FROM t"}
    manifest = run_in_process({"data": {"kind": "load", "source": str(sales_csv)}, "q": query})["q"]
    killed, running = (Path(manifest.folder).with_name(name) for name in ("0000aaaa", "0000bbbb"))
    (killed / "woodlot-sql-x").mkdir(parents=True)
    (killed / "woodlot-sql-x" / "woodlot_tables.duckdb").write_bytes(bytes(100))
    with scratch.create_scratch_directory(str(running)) as directory:
        removals = cleanup.clean(Store.get_default(), keep=1)
        assert os.path.isdir(directory)
    assert [(removal.address, removal.bytes) for removal in removals] == [(str(killed), 100)]
    assert (killed.exists(), os.path.isdir(manifest.folder)) == (False, True)
