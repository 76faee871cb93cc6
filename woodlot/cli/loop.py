"""`woodlot run --watch`: repeated runs that share one server and one cluster."""

import os
from collections.abc import Callable
from contextlib import ExitStack

from woodlot.cli.terminal import print_message
from woodlot.compute.resources import Resources
from woodlot.data.formatting import format_list, shorten_address
from woodlot.errors import WoodlotError
from woodlot.flows.execution.run_context import create_resources
from woodlot.flows.planning.changes import ChangeWatcher
from woodlot.flows.server.lifecycle import Server
from woodlot.schemas.locations import to_absolute
from woodlot.schemas.pipeline import Pipeline
from woodlot.tasks import user_code

RunOnce = Callable[[Pipeline, bool, Server, Resources | None], None]


def watch_pipeline(file: str, read: Callable[[], Pipeline], run_once: RunOnce, force: bool) -> None:
    """Call `run_once` whenever `file` or a source changes, until Ctrl-C. `force` applies once."""
    watcher, resources = ChangeWatcher(to_absolute(file)), None
    with (
        Server(lambda message: print_message(f"warning: {message}")) as server,
        ExitStack() as cluster,
    ):
        server.start()
        while True:
            try:
                watcher.track_pipeline(pipeline := read())
                if resources is None or resources.settings != pipeline.cluster:
                    cluster.close()
                    resources = cluster.enter_context(create_resources(pipeline))
                # Workers get their secrets as they start, and a key file lasts only for its run.
                run_once(pipeline, force, server, None if pipeline.secrets else resources)
                _preload_flow(server)
            except WoodlotError as error:
                print_message(str(error))
            force = False
            print_message(f"\nWatching {shorten_address(file)} and its sources. Ctrl-C ends it.")
            changed = watcher.wait_for_changes()
            print_message(f"{format_list(map(os.path.basename, changed))} changed.\n")
            if set(changed) & set(watcher.modules):
                user_code.unload_pipeline_modules()
                cluster.close()
                resources = None


def _preload_flow(server: Server) -> None:
    """Import the flow and wait for `server`, in case the first run reused every stage."""
    import woodlot.flows.files  # noqa: F401
    from woodlot.tasks.prefect.internals import import_engines

    import_engines()
    with server.connect():
        pass
