"""Another user of the machine gets nothing from a default run, and the run outlives its server."""

import json
import os
import socket
import ssl
import struct
import subprocess
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.pipelines import BIN, ROOT, build_python_path, wait_until, write_pipeline

NOBODY = 65534
WAITS = """
import os, time
import distributed
from woodlot.compute.actors.processes import ActorGroup
from woodlot.schemas.stage import Stage
from woodlot.tasks import Kind, Outcome

def run(settings, context):
    here = os.path.dirname(__file__)
    servers = ActorGroup(context.executor.client, lambda _: {}, 1)
    open(f"{here}/waiting", "w").close()
    while not os.path.exists(f"{here}/go"):
        time.sleep(0.1)
    servers.close()
    return Outcome("went on")

KIND = Kind(Stage, run)
"""


def as_nobody(work):
    """What `work` returns in a process of another user id; of this one, where we are not root."""
    read_end, write_end = os.pipe()
    if not (child := os.fork()):
        try:
            if os.geteuid() == 0:
                os.setgid(NOBODY)
                os.setuid(NOBODY)
            os.write(write_end, json.dumps(work()).encode())
        finally:
            os._exit(0)
    os.close(write_end)
    os.waitpid(child, 0)
    with open(read_end) as pipe:
        return json.load(pipe)


def reply_to(port, message, tls):
    """The first bytes that the listener sends back, without a key."""
    try:
        with socket.create_connection(("127.0.0.1", port), 5) as connection:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            stream = context.wrap_socket(connection) if tls else connection
            stream.sendall(message)
            return stream.recv(4096).decode("latin-1")
    except OSError:
        return ""


def is_dask_server(port):
    """A Dask server greets whoever it lets in, with its compression and Python."""
    return any("compression" in reply_to(port, struct.pack("Q", 0), tls) for tls in (False, True))


def request_status(port, path, body=None):
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", body)
    request.add_header("Content-Type", "application/json")
    try:
        return (
            urllib.request.build_opener(urllib.request.ProxyHandler({}))
            .open(request, timeout=5)
            .status
        )
    except urllib.error.HTTPError as refusal:
        return refusal.code
    except Exception:
        return 0


def test_the_probe_does_get_into_an_open_cluster(dask_client):
    port = int(dask_client.scheduler.address.rpartition(":")[2])
    assert as_nobody(lambda: is_dask_server(port))


@pytest.fixture(scope="module")
def waiting_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("waiting")
    (directory / "waits.py").write_text(WAITS)
    path = write_pipeline(directory, {"stages": {"wait": {"kind": "waits:KIND"}}})
    env = {
        **os.environ,
        "WOODLOT_HOME": str(directory / "store"),
        "PYTHONPATH": build_python_path(ROOT),
    }
    env.pop("PREFECT_API_URL", None)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    run = psutil.Popen([BIN / "woodlot", "run", path, "--json"], env=env, text=True, **pipes)
    try:
        wait_until(lambda: (directory / "waiting").exists() or run.poll() is not None, 300)
        assert run.poll() is None, run.stderr.read()
        yield run, directory
    finally:
        if run.poll() is None:
            run.kill()
        run.wait()


def test_no_listener_of_a_default_run_lets_another_user_in(waiting_run):
    run, _ = waiting_run
    sockets = [
        socket_info
        for process in run.children(recursive=True)
        for socket_info in process.net_connections()
    ]
    addresses = {
        socket_info.laddr for socket_info in sockets if socket_info.status == psutil.CONN_LISTEN
    }
    assert {address.ip for address in addresses} == {"127.0.0.1"}
    assert len(addresses) >= 5  # Prefect, the scheduler, a nanny, a worker and a parameter server.

    def probe_port(port):
        pages = ("/json/identity.json", "/info/main/workers.html")
        secrets = request_status(port, "/api/block_documents/filter", b"{}")
        return [is_dask_server(port), secrets, *(request_status(port, page) for page in pages)]

    actual = as_nobody(
        lambda: list(
            ThreadPoolExecutor(16).map(probe_port, [address.port for address in addresses])
        )
    )
    assert not any(dask or 200 in statuses for dask, *statuses in actual), actual
    assert [probe[1] for probe in actual].count(401) == 1
    database = os.stat(os.path.join(os.environ["PREFECT_HOME"], "prefect.db"))
    assert database.st_mode & 0o007 == 0


def test_a_run_restarts_its_temporary_server_and_says_so(waiting_run):
    run, directory = waiting_run
    (server,) = (
        child for child in run.children() if "woodlot.flows.server.process" in child.cmdline()
    )
    server.kill()
    (directory / "go").touch()
    out, stderr = run.communicate(timeout=240)
    assert (run.returncode, json.loads(out)["stages"][0]["summary"]) == (0, "went on"), stderr
    assert "The temporary Prefect server died" in stderr
