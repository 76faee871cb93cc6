"""An empty, migrated Prefect database, which the tests' servers copy instead of migrating one.

`python -m tests.prefect_database` creates it. Without it, each server migrates its own.
"""

import asyncio
import gc
import os
import shutil
import tempfile
from importlib import metadata
from pathlib import Path

TEMPLATE = Path(__file__).parents[1] / "build" / f"prefect-{metadata.version('prefect')}"


def copy_template(prefect_home):
    if TEMPLATE.exists():
        shutil.copytree(TEMPLATE, prefect_home, dirs_exist_ok=True)


def create_template():
    TEMPLATE.parent.mkdir(exist_ok=True)
    directory = tempfile.mkdtemp(prefix="prefect-incomplete-", dir=TEMPLATE.parent)
    # The developer's own profile and database stay out of it.
    for name in [name for name in os.environ if name.startswith("PREFECT_")]:
        del os.environ[name]
    os.environ["PREFECT_HOME"] = directory
    gc.disable()
    from woodlot.flows.server.process import migrate_database
    from woodlot.tasks.prefect.internals import get_server_database

    asyncio.run(migrate_database(get_server_database()))
    os.rename(directory, TEMPLATE)


if __name__ == "__main__" and not TEMPLATE.exists():
    create_template()
