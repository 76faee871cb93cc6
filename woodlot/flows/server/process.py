"""A temporary Prefect server, as Prefect's own SubprocessASGIServer configures it."""

import asyncio
import os
import sqlite3
import sys
from contextlib import closing, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock

from woodlot.compute import child_process

_SETTINGS = {
    "PREFECT_UI_ENABLED": "0",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_API_DATABASE_MIGRATE_ON_START": "false",
    # The server stops with its run, before an automation could fire.
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
    # A task has three states, and a write costs about the same for one as for three.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "3",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    # A dependency would compile checks of its own types as it is imported.
    "PY_KEY_VALUE_DISABLE_BEARTYPE": "true",
    # Registration imports every Prefect plugin. Saving a block registers its type.
    "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
    "PREFECT_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
}


def main() -> None:
    child_process.watch_parent()
    os.umask(0o077)  # The database holds Secret blocks, and the key to them.
    os.environ.update(_SETTINGS)
    with child_process.pause_garbage_collection():
        import uvicorn

        from woodlot.tasks.prefect import internals

        asyncio.run(migrate_database(internals.get_server_database()))
        app = internals.create_server_app()
    uvicorn.run(app, fd=int(sys.argv[2]), log_level="error", lifespan="on")


async def migrate_database(database: Any) -> None:
    """Migrate `database` if it is outdated, under a lock, since concurrent migrations conflict."""
    from prefect.settings import get_current_settings

    prefect_home = Path(get_current_settings().home)
    prefect_home.mkdir(mode=0o700, parents=True, exist_ok=True)
    url = database.database_config.connection_url
    for path in prefect_home.glob("prefect.db*"):
        with suppress(OSError):
            path.chmod(path.stat().st_mode & ~0o007)
    marker = prefect_home / "woodlot-migrated"
    with FileLock(prefect_home / "woodlot-migrating.lock"):
        state = _read_schema_state(url)
        if state is None or not marker.exists() or marker.read_text() != state:
            await database.create_db()
            await (await database.engine()).dispose()
            marker.write_text(_read_schema_state(url) or "")


def _read_schema_state(url: str) -> str | None:
    path = url.partition(":///")[2]
    if url.startswith("sqlite") and os.path.isfile(path):
        with suppress(sqlite3.Error), closing(sqlite3.connect(path, timeout=30)) as connection:
            revisions = connection.execute("select version_num from alembic_version").fetchall()
            return f"{metadata.version('prefect')} {revisions}"
    return None


if __name__ == "__main__":
    main()
