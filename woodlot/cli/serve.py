import os
from typing import Annotated

from typer import Argument, Option

from woodlot import sockets
from woodlot.cli import options
from woodlot.cli.terminal import print_message
from woodlot.errors import InputError, import_extra


def serve(
    model: Annotated[
        str | None, Argument(help="A directory, or NAME@ALIAS. By default, AIP_STORAGE_URI.")
    ] = None,
    host: Annotated[
        str, Option(help="0.0.0.0 lets in other machines that send WOODLOT_SERVE_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(envvar="AIP_HTTP_PORT", min=0, max=65535)] = 8080,
    max_body: Annotated[int, Option(min=1, help="The largest request, in bytes.")] = 1_500_000,
    reasons: Annotated[
        int, Option(min=0, max=100, help="Add the columns that did most for each answer.")
    ] = 0,
    log: Annotated[
        str | None, Option(metavar="NAME", help="Keep requests and answers, for a monitor stage.")
    ] = None,
    id: Annotated[
        list[str] | None,
        Option(metavar="COLS", help="Fields that answers repeat, and by which labels are found."),
    ] = None,
    poll: Annotated[float, Option(min=0.05, help="Seconds between looks at the alias.")] = 5,
    max_seconds: Annotated[
        float, Option(min=0.001, help="The most CPU time that one request may take.")
    ] = 10,
    auth_proxy: Annotated[
        bool,
        Option(
            "--auth-proxy",
            envvar="WOODLOT_AUTH_PROXY",
            help="Something in front of the server authenticates its callers.",
        ),
    ] = False,
) -> None:
    """Answer predictions over HTTP, as a Vertex AI custom container must."""
    address = model or os.environ.get("AIP_STORAGE_URI")
    if not address:
        raise InputError("Name the model to serve, or set AIP_STORAGE_URI to its directory.")
    for module in ("starlette", "uvicorn", "prometheus_client"):
        import_extra(module, "serve", "woodlot serve")
    from woodlot.serve.access import TOKEN_VARIABLE, AccessPolicy

    policy = AccessPolicy(host, os.environ.get(TOKEN_VARIABLE, "").strip(), auth_proxy)
    try:
        listener = sockets.listen(host, port, backlog=2048)
    except OSError as error:
        raise InputError(
            f"{host}:{port} cannot be used: {error}.\nChoose another --port."
        ) from None
    # Only now: Vertex AI restarts a container whose port is not open within some 40 seconds.
    from woodlot.models.prediction_log import PredictionLog
    from woodlot.serve.app import Service
    from woodlot.serve.loaded_model import Options
    from woodlot.serve.server import Server
    from woodlot.store.artifacts import Store

    store = Store.get_default()
    prediction_log = PredictionLog.from_name(log, store) if log else None
    if prediction_log:
        store.create()
    serve_options = Options(
        max_body, reasons, tuple(options.split_columns(id)), prediction_log, max_seconds
    )
    service = Service(address, serve_options, print_message, poll)
    page = f"http://{host}:{listener.getsockname()[1]}/docs"
    print_message(f"Serving {address}, version {service.reloader.current.version}. See {page}")
    Server(service, policy).run([listener])
