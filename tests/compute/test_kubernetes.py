import asyncio
import json
import os
import re
import signal
import subprocess

import psutil
import pytest
import yaml

import woodlot
from tests.compute import kubernetes, training
from tests.compute.machines import describe_gpu
from tests.pipelines import (
    ROOT,
    build_forest_pipeline,
    generate_sales,
    mark_long,
    run_in_background,
    wait_until,
)
from woodlot.errors import InputError
from woodlot.store import files

pytestmark = pytest.mark.slow
RBAC = "/apis/rbac.authorization.k8s.io/v1/namespaces/default"


@pytest.fixture(scope="module")
def platform(tmp_path_factory):
    training.require(*kubernetes.TOOLS)
    with kubernetes.run_cluster(tmp_path_factory.mktemp("kubernetes")) as (cluster, kubelet):
        role = yaml.safe_load((ROOT / "deployments/kubernetes/role.yaml").read_text())
        cluster.call("POST", f"{RBAC}/roles", role)
        binding = {"subjects": [{"kind": "User", "name": "runner"}], "metadata": {"name": "runner"}}
        binding["roleRef"] = {"kind": "Role", "name": "woodlot"}
        cluster.call("POST", f"{RBAC}/rolebindings", binding)
        yield cluster, kubelet


@pytest.fixture
def kube(platform, monkeypatch):
    """A test leaves nothing in the cluster."""
    cluster, kubelet = platform
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("KUBECONFIG", cluster.get_kubeconfig("runner"))
    monkeypatch.setenv("LOGNAME", "John.Doe")
    kubelet.ran.clear()
    yield cluster
    wait_until(
        lambda: (kubelet.work.done() and kubelet.work.result()) or not cluster.list_leftovers()
    )


@pytest.fixture
def kubelet(platform):
    return platform[1]


def build_settings(options=None, **settings):
    options = {"image": kubernetes.IMAGE, **(options or {})}
    return {"kind": "kubernetes", "cores": 1, "memory": "2GB", "options": options, **settings}


def run(kube, settings, *directory):
    command = [*kube.control, *training.build_command(settings, *directory)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


@pytest.mark.requires("dask_cuda")
def test_gpu_pods_on_ipv6_train_the_local_models_for_a_caller_outside_the_cluster(
    kube, kubelet, thread_digests, machine, tmp_path, monkeypatch
):
    monkeypatch.setattr(kubelet, "uses_ipv6", True)
    machine(describe_gpu(0))
    kubelet.devices = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "STAND_IN_GPUS")}
    options = {
        "env": {"DEBUG": "true", "LEVEL": 3, "TEXT": "$(DEBUG) 'a'"},
        "pod": {"enableServiceLinks": "false", "nodeSelector": {}},
        "container": {"env": [{"name": "VERBOSE", "value": "false"}]},
    }
    done = run(kube, build_settings(options, gpus=2), tmp_path / "made")
    assert done.returncode == 0, done.stderr
    address, digests = done.stdout.splitlines()
    assert (address.startswith("tls://127.0.0.1:"), json.loads(digests)) == (True, thread_digests)
    (scheduler, _), (worker, env), _ = kubelet.ran
    assert scheduler["resources"] == {"requests": {"cpu": "500m", "memory": "1Gi"}}
    assert worker["resources"]["limits"] == {"cpu": "1", "memory": "2G", "nvidia.com/gpu": "1"}
    values = [env[name] for name in ("DEBUG", "LEVEL", "TEXT", "VERBOSE")]
    assert values == ["true", "3", "$(DEBUG) 'a'", "false"]


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        (
            build_settings({"image": "ours"}),
            "scheduler cannot start.*ImagePullBackOff: ours: not found",
        ),
        (
            build_settings({"pod": {"nodeSelecter": {}}}),
            'unknown field "spec.template.spec.nodeSelecter"',
        ),
        (build_settings({"namespace": "theirs"}), 'User "runner" cannot create resource "jobs"'),
        (
            build_settings({"container": {"args": ["--what"]}}),
            "scheduler cannot start.*Usage: dask",
        ),
        (
            build_settings({"scheduler_resources": {"requests": {"cpu": 99}}}, start_timeout=3),
            "After 3 s the scheduler has not started.*Pending.*Insufficient cpu",
        ),
        mark_long(
            build_settings({"pod": {"serviceAccountName": "ghost"}}, start_timeout=3),
            'has not started.*serviceaccount "ghost" not found',
        ),
    ],
)
def test_a_cluster_that_cannot_start_says_why(kube, settings, expected_message):
    assert re.search(expected_message, stderr := run(kube, settings).stderr, re.S), stderr
    assert "Traceback" not in stderr


def test_a_killed_run_leaves_no_pod(kube):
    pending = build_settings({"pod": {"nodeSelector": {"no": "such"}}})
    with run_in_background(*kube.control, *training.build_command(pending)):
        wait_until(lambda: kube.list_items(kubernetes.PODS))
    wait_until(lambda: not kube.list_leftovers())


@pytest.mark.long
def test_the_pods_end_when_the_callers_whole_machine_is_lost(kube, tmp_path):
    command = training.build_command(build_settings({"orphan_timeout": 8}))
    with run_in_background(*kube.control, *command, log=tmp_path / "log") as caller:
        wait_until(lambda: "tls://" in (tmp_path / "log").read_text())
        assert len(kube.list_items(kubernetes.PODS)) == 2
        for child in psutil.Process(caller.pid).children():
            child.kill()
        caller.send_signal(signal.SIGSTOP)  # So that no connection is closed.
        wait_until(lambda: not kube.list_leftovers())


def test_a_deployed_run_leaves_its_model_in_the_pools_store(
    kube, kubelet, prefect, storage, monkeypatch
):
    from prefect import get_client
    from prefect.client.schemas.actions import WorkPoolCreate, WorkPoolUpdate
    from prefect_kubernetes.worker import KubernetesWorkerJobConfiguration as Configuration

    from woodlot.flows.deployments import deploy_pipeline

    source = storage.put("sales.csv", generate_sales().to_csv(index=False))
    pipeline = build_forest_pipeline(source)
    pipeline["stages"] = {name: pipeline["stages"][name] for name in ("data", "split", "forest")}
    file = storage.put("sales.yaml", yaml.safe_dump(pipeline))
    template = json.loads((ROOT / "deployments/pools/kubernetes-gpu.json").read_text())
    properties = template["variables"]["properties"]
    properties["image"]["default"] = kubernetes.IMAGE
    properties["env"]["default"] = {"STORAGE_EMULATOR_HOST": storage.url}
    prefect.create_work_pool(
        WorkPoolCreate(name="gpu", type="kubernetes", base_job_template=template)
    )
    with pytest.raises(InputError, match="files do not last"):
        deploy_pipeline(file, pool="gpu")
    properties["store"]["default"] = "gs://bucket/store"
    prefect.update_work_pool("gpu", WorkPoolUpdate(base_job_template=template))
    deployment = prefect.read_deployment_by_name(deploy_pipeline(file, name="on-gpu", pool="gpu"))
    flow_run = prefect.create_flow_run_from_deployment(deployment.id)

    async def as_the_worker_makes_it():
        async with get_client() as client:
            pool = await client.read_work_pool("gpu")
            options = {"client": client, "work_pool": pool, "worker_name": "test"}
            return (await Configuration.resolve_for_flow_run(flow_run, **options)).job_manifest

    monkeypatch.setattr(kubelet, "on_this_machine", True)
    created_job = kube.call("POST", kubernetes.JOBS, asyncio.run(as_the_worker_makes_it()))
    job = f"{kubernetes.JOBS}/{created_job['metadata']['name']}"
    ended = wait_until(lambda: kube.call("GET", job)["status"].get("conditions"), 300)
    kube.call("DELETE", job, propagationPolicy="Background")
    assert prefect.read_flow_run(flow_run.id).state.is_completed(), ended
    (model,) = files.expand_glob("gs://bucket/store/artifacts/forest-*/*/model.json")
    assert woodlot.load_model(model.removesuffix("/model.json")).describe()["trees"] == 12
