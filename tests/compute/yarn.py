"""A stand-in for skein's Java half, the driver and the application master, over its own gRPC.

skein's Python client is real. Each container's own script runs in bash, with only the files and
the environment that skein and YARN would give it.
"""

import itertools
import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
from skein.proto import skein_pb2 as messages
from skein.proto import skein_pb2_grpc as services

from tests.cloud.loopback import Service, reply
from tests.pipelines import run_in_background

ID = "application_1_0001"
# Gives the driver's key to the test, and skein the port on which the test then listens.
_JAVA = """#!{python} -S
import json, os, socket, struct, sys, urllib.request
keys = json.dumps([os.environ["SKEIN_KEY"], os.environ["SKEIN_CERTIFICATE"]]).encode()
port = json.load(urllib.request.build_opener(urllib.request.ProxyHandler({{}})).open("{url}", keys))
with socket.create_connection(("127.0.0.1", int(os.environ["SKEIN_CALLBACK_PORT"]))) as caller:
    caller.sendall(struct.pack("!i", port))
sys.stdin.read()
"""


class Yarn(Service, services.DriverServicer, services.AppMasterServicer):
    """One application. The queue `full` never runs it, and any but that and `etl` is unknown."""

    def __init__(self, directory):
        super().__init__()
        self.folder, self.spec, self.containers = directory, None, {}
        self._state, self._store, self._numbers = "NEW", {}, itertools.count()
        self._servers, self._processes = [], ExitStack()
        self.was_polled = False
        """Whether the caller has asked for the status, and so has received the application's id."""
        (directory / "bin").mkdir(parents=True)
        for name, text in {
            "java": _JAVA.format(python=sys.executable, url=self.url),
            "yarn": "#!/bin/sh\n",
        }.items():
            (directory / "bin" / name).write_text(text)
            (directory / "bin" / name).chmod(0o755)

    def __exit__(self, *exception):
        self._end("KILLED")
        for server in self._servers:
            server.stop(None)
        super().__exit__(*exception)

    @property
    def state(self):
        for (service, _), process in list(self.containers.items()):
            if process.poll() and self.spec.services[service].max_restarts == 0:
                self._end("FAILED")
        return self._state

    def handle_request(self, request):
        key, cert = (text.encode() for text in json.loads(request.body))
        return reply(self._listen(services.add_DriverServicer_to_server, key, cert))

    def ping(self, request, context):
        return messages.Empty()

    def submit(self, spec, context):
        if spec.queue not in ("etl", "full"):
            context.abort(grpc.StatusCode.INTERNAL, f"submitted to unknown queue: {spec.queue}")
        self.spec, security = spec, spec.master.security
        add = services.add_AppMasterServicer_to_server
        self._port = self._listen(add, security.key_bytes, security.cert_bytes)
        self._state = "ACCEPTED" if spec.queue == "full" else "RUNNING"
        for name, service in spec.services.items():
            for _ in range(service.instances if self._state == "RUNNING" else 0):
                self._launch(name)
        return messages.Application(id=ID)

    def getStatus(self, request, context):
        self.was_polled = True
        where = {"host": "127.0.0.1", "port": self._port, "queue": self.spec.queue}
        return messages.ApplicationReport(id=ID, state=self.state, start_time=1, **where)

    def kill(self, request, context):
        return self._end("KILLED")

    def shutdown(self, request, context):
        return self._end("FINISHED")

    def PutKey(self, request, context):
        self._store[request.key] = request.value
        return messages.PutKeyResponse()

    def GetRange(self, request, context):
        keys = [key for key in self._store if request.start <= key < request.end]
        entries = [messages.KeyValue(key=key, value=self._store[key]) for key in keys]
        return messages.GetRangeResponse(count=len(entries), result=entries)

    def scale(self, request, context):
        for _ in range(request.count):
            self._launch(request.service_name)
        return messages.ContainersResponse()

    def getContainers(self, request, context):
        entries = [
            messages.Container(
                service_name=service,
                instance=number,
                state={None: "RUNNING", 0: "SUCCEEDED"}.get(process.poll(), "FAILED"),
                exit_message=f"exit code {process.returncode}",
            )
            for (service, number), process in list(self.containers.items())
            if service in request.services
        ]
        return messages.ContainersResponse(
            containers=[c for c in entries if c.state in request.states]
        )

    def _listen(self, add, key, cert):
        self._servers.append(server := grpc.server(ThreadPoolExecutor(2)))
        add(self, server)
        port = server.add_secure_port(
            "127.0.0.1:0", grpc.ssl_server_credentials([(key, cert)], cert, True)
        )
        server.start()
        return port

    def _launch(self, name):
        service, number = self.spec.services[name], next(self._numbers)
        directory = self.folder / f"container_{number}"
        directory.mkdir()
        (directory / ".skein.crt").write_bytes(self.spec.master.security.cert_bytes)
        (directory / ".skein.pem").write_bytes(self.spec.master.security.key_bytes)
        for target, file in service.files.items():
            assert file.type == messages.File.ARCHIVE
            shutil.unpack_archive(file.source.file, directory / target)
        env = {
            **{
                variable: os.environ.get(variable, "")
                for variable in ("PYTHONPATH", "DO_NOT_TRACK")
            },
            **service.env,
            "PATH": "/usr/bin:/bin",
            "NM_HOST": "127.0.0.1",
            "CONTAINER_ID": directory.name,
            "LOCAL_DIRS": self.folder,
            "SKEIN_APPLICATION_ID": ID,
            "SKEIN_APPMASTER_ADDRESS": f"127.0.0.1:{self._port}",
            "SKEIN_CONTAINER_ID": f"{name}_{number}",
        }
        command = ["env", "-i", *(f"{k}={v}" for k, v in env.items()), "bash", "-c", service.script]
        running = run_in_background(*command, cwd=directory, log=directory / "log")
        self.containers[name, number] = self._processes.enter_context(running)

    def _end(self, state):
        if self._state in ("ACCEPTED", "RUNNING"):
            self._state = state
            self._processes.close()
        return messages.Empty()
