"""A real Kubernetes control plane, in a network of its own, and a stand-in for one node's kubelet.

The API server, etcd, the scheduler and the controllers are real. The kubelet runs each pod's own
command as a process, in the pod's own network and with only the pod's environment.
"""

import asyncio
import base64
import json
import os
import re
import socket
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import httpx
import psutil

from tests.compute.namespaces import create_network, start_host_thread
from tests.pipelines import run_in_background, wait_until
from woodlot.compute.clusters.keys import TlsKeys

TOOLS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "ip")
IMAGE = "registry.example/woodlot"
"""The only one that can be pulled. It is this environment."""
PODS, JOBS = "/api/v1/namespaces/default/pods", "/apis/batch/v1/namespaces/default/jobs"
_CONTROLLERS = "job,deployment,replicaset,garbagecollector,ttl-after-finished,serviceaccount"
_INHERITED = re.compile(
    "PATH|PYTHONPATH|DO_NOT_TRACK|NO_GCE_CHECK|AWS_EC2_.*|PREFECT_.*_ENABLED"
    "|GLIBC_TUNABLES|SSL_CERT_FILE|PY_KEY_VALUE_.*|OMP_WAIT_POLICY|OPENBLAS_THREAD_TIMEOUT"
)
_SERVER, _KUBELET_PORT = "https://127.0.0.1:6443", 10250


class Cluster:
    def __init__(self, directory, control, thread):
        self.folder, self.control, self._thread = directory, control, thread
        self._http = httpx.Client(
            base_url=_SERVER, headers={"Authorization": "Bearer admin"}, verify=False
        )

    def call(self, method, path, body=None, **params):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        options = {"json": body, "params": params, "headers": {"Content-Type": kind}}
        response = self._thread.submit(self._http.request, method, path, **options).result()
        assert response.is_success or (response.status_code, method) == (404, "DELETE"), (
            response.text
        )
        return response.json()

    def list_items(self, path):
        return self.call("GET", path)["items"]

    def list_leftovers(self):
        others = (
            "/api/v1/namespaces/default/secrets",
            "/apis/apps/v1/namespaces/default/deployments",
        )
        return [
            resource["metadata"]["name"]
            for path in (PODS, JOBS, *others)
            for resource in self.list_items(path)
        ]

    def get_kubeconfig(self, user):
        cluster = {"server": _SERVER, "insecure-skip-tls-verify": True}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": user}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
            "current-context": "test",
        }
        (self.folder / user).write_text(json.dumps(config))
        return str(self.folder / user)

    def is_up(self):
        with suppress(httpx.TransportError, AssertionError):
            return self.call("GET", "/api/v1/namespaces/default")


class Kubelet:
    def __init__(self, cluster, hosts):
        self.cluster, self._free = cluster, dict(enumerate(hosts, 1))
        self.pods, self.ran = {}, []
        self.devices = {}
        """Added to the environment of a pod that has a GPU."""
        self.uses_ipv6 = False
        self.on_this_machine = False
        """Whether pods share the test's own network, to reach its servers."""

    def keep(self, stopping):
        while not stopping.wait(0.2):
            for pod in self.cluster.list_items(PODS):
                name = pod["metadata"]["name"]
                if pod["metadata"].get("deletionTimestamp"):
                    self.end(name)
                    self.cluster.call("DELETE", f"{PODS}/{name}", gracePeriodSeconds=0)
                elif pod["spec"].get("nodeName") and pod["status"]["phase"] in (
                    "Pending",
                    "Running",
                ):
                    status = self._build_status(name, pod["spec"]["containers"][0])
                    self.cluster.call("PATCH", f"{PODS}/{name}/status", {"status": status})
                else:  # A terminated pod releases its network, which its replacement needs.
                    self.end(name)

    def end(self, name):
        if name in self.pods:
            number, host, _, stack = self.pods.pop(name)
            stack.close()
            self._free[number] = host

    def _build_status(self, name, container):
        container_status = {"name": container["name"], "image": container["image"], "imageID": ""}
        container_status |= {"ready": False, "restartCount": 0}
        env = self._build_environment(container)
        if container["image"] != IMAGE or env is None:
            missing = {"reason": "ImagePullBackOff", "message": f"{container['image']}: not found"}
            waiting = {"reason": "CreateContainerConfigError"} if env is None else missing
            return {"containerStatuses": [container_status | {"state": {"waiting": waiting}}]}
        log = self.cluster.folder / f"{name}.log"
        if name not in self.pods:
            self._start(name, container, env, log)
        number, _, process, _ = self.pods[name]
        port = container.get("startupProbe", {}).get("tcpSocket", {}).get("port")
        ready = process.poll() is None and (not port or self._is_listening(name, port))
        phase, state = "Running", {"running": {}}
        if process.returncode is not None:
            phase = "Failed" if process.returncode else "Succeeded"
            state = {"terminated": {"exitCode": process.returncode}}
            if container["terminationMessagePolicy"] == "FallbackToLogsOnError":
                state["terminated"]["message"] = log.read_text()[-2048:]
        return {
            "phase": phase,
            "podIP": f"fd77::{number}" if self.uses_ipv6 else f"10.77.0.{number}",
            "conditions": [{"type": "Ready", "status": str(ready)}],
            "containerStatuses": [
                container_status | {"state": {"waiting": None, "running": None} | state}
            ],
        }

    def _build_environment(self, container):
        env = {name: text for name, text in os.environ.items() if _INHERITED.fullmatch(name)}
        secrets = self.cluster.list_items("/api/v1/namespaces/default/secrets")
        for source in container.get("envFrom", []):
            matching_secrets = [
                s for s in secrets if s["metadata"]["name"] == source["secretRef"]["name"]
            ]
            if not matching_secrets:
                return None
            env |= {
                key: base64.b64decode(text).decode()
                for key, text in matching_secrets[0]["data"].items()
            }
        env |= self.devices if "nvidia.com/gpu" in container["resources"].get("limits", {}) else {}
        return env | {
            variable["name"]: variable.get("value", "") for variable in container.get("env", [])
        }

    def _start(self, name, container, env, log):
        number, host = self._free.popitem()
        pod_directory, stack = self.cluster.folder / name, ExitStack()
        pod_directory.mkdir()
        clean = [
            "env",
            "-i",
            f"HOME={pod_directory}",
            *(f"{key}={text}" for key, text in env.items()),
        ]
        command = [*(() if self.on_this_machine else host), *clean, *container["args"]]
        process = stack.enter_context(run_in_background(*command, cwd=pod_directory, log=log))
        stack.callback(_kill_descendants, process)
        self.pods[name] = number, host, process, stack
        self.ran.append((container, env))

    def connect(self, name, port):
        with start_host_thread(self.pods[name][1]) as thread:
            return thread.submit(socket.create_connection, ("127.0.0.1", port)).result()

    def _is_listening(self, name, port):
        with suppress(OSError), self.connect(name, port):
            return True
        return False

    async def forward_ports(self, keys, stopping):
        from aiohttp import web

        async def forward_request(request):
            port = int(request.query["port"])
            connection = self.connect(request.match_info["pod"], port)
            reader, writer = await asyncio.open_connection(sock=connection)
            tunnel = web.WebSocketResponse(max_msg_size=0)
            await tunnel.prepare(request)
            for channel in b"\0", b"\1":
                await tunnel.send_bytes(channel + port.to_bytes(2, "little"))

            async def relay_replies():
                while piece := await reader.read(2**15):
                    await tunnel.send_bytes(b"\0" + piece)
                await tunnel.close()

            answering = asyncio.create_task(relay_replies())
            async for message in tunnel:
                writer.write(message.data[1:])
            answering.cancel()
            writer.close()
            return tunnel

        app, tls = web.Application(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        app.router.add_get("/portForward/default/{pod}", forward_request)
        tls.load_cert_chain(keys.cert, keys.key)
        await (runner := web.AppRunner(app, shutdown_timeout=0.1)).setup()
        await web.TCPSite(runner, "127.0.0.1", _KUBELET_PORT, ssl_context=tls).start()
        await asyncio.to_thread(stopping.wait)
        await runner.cleanup()


def _kill_descendants(process):
    with suppress(psutil.Error):
        for child in psutil.Process(process.pid).children(recursive=True):
            child.kill()


@contextmanager
def run_cluster(directory):
    """The cluster and its kubelet. The user `runner` has the rights of the documented Role."""
    keys = TlsKeys.generate().write_files(directory)
    (directory / "tokens").write_text(
        'admin,admin,1,"system:masters"\nrunner,runner,2\nnobody,nobody,3'
    )
    with ExitStack() as stack:
        (control,) = stack.enter_context(create_network("control"))
        # Otherwise the control plane, and so the caller, would have a route to the pods.
        subprocess.run([*control, "ip", "address", "flush", "net"], check=True)
        hosts = stack.enter_context(create_network("pod1", "pod2", "pod3", "pod4"))
        cluster = Cluster(directory, control, stack.enter_context(start_host_thread(control)))

        def start(program, **flags):
            arguments = [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
            stack.enter_context(
                run_in_background(*control, program, *arguments, log=directory / f"{program}.log")
            )

        start("etcd", data_dir=directory / "etcd", unsafe_no_fsync="true")
        start(
            "kube-apiserver",
            etcd_servers="http://127.0.0.1:2379",
            bind_address="127.0.0.1",
            advertise_address="10.0.0.1",
            endpoint_reconciler_type="none",
            service_cluster_ip_range="10.0.0.0/24",
            cert_dir=directory,
            token_auth_file=directory / "tokens",
            authorization_mode="RBAC",
            service_account_issuer="test",
            service_account_key_file=keys.key,
            service_account_signing_key_file=keys.key,
            disable_admission_plugins="TaintNodesByCondition",
        )
        wait_until(cluster.is_up, description="the API server's start")
        common = {
            "kubeconfig": cluster.get_kubeconfig("admin"),
            "leader_elect": "false",
            "secure_port": 0,
        }
        start("kube-controller-manager", controllers=_CONTROLLERS, **common)
        start("kube-scheduler", **common)
        room = {"cpu": "16", "memory": "64Gi", "pods": "4", "nvidia.com/gpu": "2"}
        status = {
            "capacity": room,
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": _KUBELET_PORT}},
        }
        cluster.call("POST", "/api/v1/nodes", {"metadata": {"name": "node"}, "status": status})
        wait_until(lambda: cluster.list_items("/api/v1/namespaces/default/serviceaccounts"))

        kubelet, stopping = Kubelet(cluster, hosts), threading.Event()
        stack.callback(lambda: [kubelet.end(name) for name in list(kubelet.pods)])
        forwarding = stack.enter_context(start_host_thread(control))
        keeping = stack.enter_context(ThreadPoolExecutor(1))
        stack.callback(stopping.set)
        forwarding.submit(asyncio.run, kubelet.forward_ports(keys, stopping))
        kubelet.work = keeping.submit(kubelet.keep, stopping)
        yield cluster, kubelet
