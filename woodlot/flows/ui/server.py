"""Prefect's server with its UI, as `prefect server start` runs it, and with woodlot's pages."""

import asyncio
import os
import sys
import threading

from woodlot.compute import child_process
from woodlot.dashboard.index import StoreIndex
from woodlot.flows.server.process import migrate_database
from woodlot.flows.ui.session import redirect_output
from woodlot.store.artifacts import Store


def main() -> None:
    child_process.watch_parent()
    redirect_output("server")
    os.umask(0o077)  # The database holds Secret blocks, and the key to them.
    prefect_home = os.path.expanduser(os.environ.get("PREFECT_HOME", "~/.prefect"))
    # Prefect would unpack its UI into its own package, which may not be writable.
    os.environ.setdefault("PREFECT_UI_STATIC_DIRECTORY", os.path.join(prefect_home, "woodlot-ui"))
    os.environ.setdefault("PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT", "false")
    os.environ["PREFECT_API_DATABASE_MIGRATE_ON_START"] = "false"
    # A dependency would compile checks of its own types as it is imported.
    os.environ.setdefault("PY_KEY_VALUE_DISABLE_BEARTYPE", "true")
    index = StoreIndex(Store.get_default())
    # While Prefect starts, so that the first page need not read every run.
    threading.Thread(target=index.take_snapshot, daemon=True).start()
    with child_process.pause_garbage_collection():
        import uvicorn

        from woodlot.flows.ui import pages
        from woodlot.flows.ui.retries import RetryMiddleware
        from woodlot.tasks.prefect import internals

        asyncio.run(migrate_database(internals.get_server_database()))
        os.makedirs(os.environ["PREFECT_UI_STATIC_DIRECTORY"], exist_ok=True)
        app, api = internals.create_server_with_ui()
        pages.add_pages(app, api, index)
    uvicorn.run(RetryMiddleware(app), fd=int(sys.argv[2]), log_level="warning", lifespan="on")


if __name__ == "__main__":
    main()
