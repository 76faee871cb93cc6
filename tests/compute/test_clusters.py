"""Clusters that woodlot joins or asks for."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest
from distributed import Security

import woodlot
from tests.compute import training
from tests.compute.namespaces import create_network
from tests.pipelines import (
    BIN,
    build_forest_pipeline,
    free_port,
    is_responding,
    run_command,
    run_in_background,
    wait_until,
    write_pipeline,
)
from woodlot.compute.resources import Resources
from woodlot.schemas.cluster import Cluster

pytestmark = pytest.mark.slow
REACH = """
import sys
from woodlot.compute.clusters import checks
from woodlot.compute.resources import Resources
from woodlot.schemas.cluster import Cluster
from woodlot.store.artifacts import Store
with Resources(Cluster.model_validate_json(sys.argv[1])) as resources:
    checks.check_access(resources.connect().client, Store(sys.argv[2]), [], None)
"""


def build_two_model_pipeline(source, cluster):
    pipeline = build_forest_pipeline(source, cluster=cluster)
    pipeline["stages"] = {
        "data": pipeline["stages"]["data"],
        "forest": {"kind": "forest", "train": "data", "trees": 12},
        "linear": {"kind": "linear", "train": "data", "epochs": 3, "servers": {"instances": 2}},
    }
    return pipeline


def test_hosts_in_separate_namespaces_train_the_same_models_over_tls(
    thread_digests, sales_csv, tmp_path, monkeypatch
):
    training.require("ip")
    monkeypatch.delenv("PREFECT_API_URL", raising=False)
    issued, private = Security.temporary(), tmp_path / "private"
    (tmp_path / "cert.pem").write_text(issued.tls_ca_file)
    (tmp_path / "key.pem").write_text(issued.tls_client_key)
    private.mkdir()
    shutil.copy(sales_csv, private)
    files = {"ca": "cert.pem", "cert": "cert.pem", "key": "key.pem"}
    tls = ("--tls-ca-file", "cert.pem", "--tls-cert", "cert.pem", "--tls-key", "key.pem")
    address = "tls://10.77.0.1:8786"
    # `ip netns exec` gives each its own mounts, so this hides the directory from the worker alone.
    blind = ("sh", "-c", f'mount -t tmpfs tmpfs {private} && exec "$@"', "sh")
    with create_network("scheduler", "a", "b", "caller") as hosts, ExitStack() as stack:
        scheduler = (BIN / "dask", "scheduler", "--host", address, "--no-dashboard", *tls)
        stack.enter_context(run_in_background(*hosts[0], *scheduler, cwd=tmp_path))
        for host in hosts[1:3]:
            worker = (BIN / "dask", "worker", address, "--nthreads", 1, "--no-dashboard", *tls)
            stack.enter_context(run_in_background(*host, *blind, *worker, cwd=tmp_path))
        # As with most managed clusters, the caller can reach only the scheduler.
        subprocess.run([*hosts[3], "ip", "route", "add", "blackhole", "10.77.0.2/31"], check=True)
        where = {"address": address, "tls": files, "workers": 2}
        path = write_pipeline(tmp_path, build_two_model_pipeline(private / "sales.csv", where))
        done = run_command(
            "run", path, before=hosts[3], env={"WOODLOT_HOME": str(tmp_path / "store")}
        )
        connect_command = [
            *hosts[3],
            sys.executable,
            "-c",
            REACH,
            json.dumps(where),
            private / "store",
        ]
        refused = subprocess.run(
            connect_command, cwd=tmp_path, capture_output=True, text=True
        ).stderr
    model_files = sorted(tmp_path.glob("store/artifacts/*/*/model.json"))
    assert [woodlot.load_model(path.parent).digest for path in model_files] == thread_digests
    assert "cannot reach the Prefect API" in done.stderr
    assert f"cannot see {private}/sales.csv" in done.stderr
    assert "worker tls://10.77.0.2" in refused
    assert "WOODLOT_HOME" in refused


GATEWAY = """
from dask_gateway_server.options import Float, Integer, Options
c.DaskGateway.address = "127.0.0.1:{private}"
c.Proxy.address = "127.0.0.1:{public}"
c.DaskGateway.backend_class = "dask_gateway_server.backends.local.UnsafeLocalBackend"
c.LocalClusterConfig.scheduler_cmd = ["dask", "scheduler"]
c.LocalClusterConfig.worker_cmd = ["dask", "worker"]
c.LocalBackend.clusters_directory = "{directory}"
c.LocalBackend.inherited_environment = {inherited}
def handler(options):
    asked = [options.worker_cores, round(options.worker_memory * 2**30)]
    with open("asked", "w") as file:
        file.write(str(asked))
    return dict(worker_cores=asked[0], worker_memory=asked[1])
fields = Integer("worker_cores", 1), Float("worker_memory", 1.0)
c.Backend.cluster_options = Options(*fields, handler=handler)
"""


def test_dask_gateway_starts_the_workers_and_ends_them(thread_digests, tmp_path):
    from dask_gateway import Gateway

    port = free_port()
    config = GATEWAY.format(
        directory=tmp_path / "clusters",
        public=port,
        private=free_port(),
        inherited=list(os.environ),
    )
    (tmp_path / "gateway.py").write_text(config)
    address = f"http://127.0.0.1:{port}"
    server = (BIN / "dask-gateway-server", "--config", "gateway.py")
    with run_in_background(*server, cwd=tmp_path, log=tmp_path / "gateway.log"):
        wait_until(
            lambda: is_responding(f"{address}/api/health"), description="the gateway's start"
        )
        where = {"kind": "gateway", "address": address, "workers": 1, "cores": 2, "memory": "2GB"}
        with Resources(Cluster(**where)) as resources:
            digests = training.train_digests(tmp_path / "made", resources.connect().client)
        with Gateway(address) as gateway:
            wait_until(lambda: not gateway.list_clusters(), description="the cluster's end")
            # Its processes have sessions of their own, so the gateway must be left to end them.
            wait_until(
                lambda: not any((tmp_path / "clusters").iterdir()), description="their clean-up"
            )
    assert digests == thread_digests
    assert json.loads((tmp_path / "asked").read_text()) == [2, 2 * 10**9]
