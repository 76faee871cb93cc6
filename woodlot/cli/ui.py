import signal
from contextlib import suppress
from typing import Annotated

from typer import Option

from woodlot.cli.terminal import print_message


def ui(
    port: Annotated[int, Option(min=0, max=65535, help="On 127.0.0.1. 0 takes a free one.")] = 4200,
) -> None:
    """Start the Prefect UI, the dashboard and a worker, until Ctrl-C.

    It offers forms to train, tune, forecast, predict and run a pipeline file, and woodlot's
    deployments in a prefect.yaml here. Parameters and schedules that you save are kept. The
    dashboard shows the store's models, runs and monitoring results.
    """
    from woodlot.flows.ui.session import serve_ui

    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        serve_ui(port, print_message)
    print_message("Stopped.")
