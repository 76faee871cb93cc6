import os
import re
import signal

import numpy as np
import psutil
import pytest

from tests.pipelines import ROOT, mark_long, start_local_cluster, wait_until
from woodlot import progress
from woodlot.compute.dask_executor import DaskExecutor
from woodlot.linear import defaults
from woodlot.linear.server import Context, PoolFull, ServerLost
from woodlot.linear.solvers import passes


@pytest.fixture(scope="module")
def client():
    """A cluster of this module's own, since it kills workers."""
    with start_local_cluster() as client:
        yield client


def get_server_processes(client):
    return {pid: psutil.Process(pid).children() for pid in client.run(os.getpid).values()}


@pytest.mark.parametrize("servers", [1, 3])
def test_the_example_in_the_docs_equals_numpy(client, servers):
    page = (ROOT / "docs/parameter-server.md").read_text()
    example = {"__name__": "__main__"}
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], example)
    random = np.random.default_rng(0)
    x = random.normal(size=(400, 30))
    y = x @ random.normal(size=30) + random.logistic(size=400) > 0
    expected = np.zeros(30)
    for _ in range(20):
        expected -= 0.5 * x.T @ (1 / (1 + np.exp(-x @ expected)) - y) / 400
    parts = [(x[index::4], y[index::4]) for index in range(4)]
    weights = example["fit"](client, parts, 400, 30, servers=servers)
    assert np.abs(weights - expected).max() < 1e-9
    assert not any(get_server_processes(client).values())


def test_servers_stand_apart_refuse_reruns_and_report_their_loss(client):
    def push(vector):
        return vector.increment([1, 1], [0, 9], partition=0)

    with Context(client, 2) as context:
        assert DaskExecutor(client).threads == 2
        pool = context.pool(10, 1)
        vector = pool.zeros()
        with pytest.raises(PoolFull):
            pool.zeros()
        sent = client.scatter(vector)
        assert (
            client.gather([client.submit(push, sent, pure=False) for _ in range(3)]) == [True] * 3
        )
        vector.flush()
        assert not client.submit(push, sent, pure=False).result()
        vector.flush()
        assert vector.pull([0, 9]).tolist() == [1, 1]
        os.kill(context.server_group.servers[1].pid, signal.SIGKILL)
        with pytest.raises(ServerLost):
            vector.norm()


@pytest.mark.parametrize("solver", ["lbfgs", mark_long("adagrad")])
def test_weights_are_identical_after_a_worker_and_then_a_server_die(
    client, trainer, monkeypatch, solver
):
    monkeypatch.setattr(defaults, "choose_partition_size", lambda rows, width: 500)
    monkeypatch.setattr(defaults, "MIN_MULTIPLICATIONS_PER_TASK", 1000)
    table = trainer.load(trainer.write_clicks())
    settings = {"solver": solver, "epochs": 5, "checkpoint_seconds": 0}
    settings |= {"batch_size": 700} if solver == "adagrad" else {}
    undisturbed = trainer.train(table, **settings)
    client.wait_for_workers(2, 60)
    running = get_server_processes
    victims = {
        3: lambda: next(pid for pid, servers in running(client).items() if not servers),
        5: lambda: next(servers[0].pid for servers in running(client).values() if servers),
    }

    class Struck(DaskExecutor):
        """Kills a process in the middle of a step: one task has pushed, and none is flushed."""

        steps = 0

        def _map(self, function, items):
            self.steps += getattr(function, "func", None) is passes.process_slices
            for result in super()._map(function, items):
                if victim := victims.pop(self.steps, None):
                    before = set(running(client))
                    os.kill(pid := victim(), signal.SIGKILL)
                    if pid in before:
                        wait_until(lambda: len(client.run(int, on_error="ignore")) == 2)
                yield result

    epochs = []
    with progress.listen(lambda label, done, _: label == "epochs" and epochs.append(done)):
        struck = trainer.train(table, Struck(client), **settings)
    assert not victims
    assert {"server_lost", "resumed"} <= set(trainer.codes)
    assert epochs.count(1) == 1
    assert struck.digest == undisturbed.digest
    assert struck.describe()["loss_curve"] == undisturbed.describe()["loss_curve"]


def test_all_servers_go_back_when_a_worker_takes_one_with_it(client, trainer):
    table = trainer.load(trainer.write_clicks())
    settings = {"epochs": 5, "checkpoint_seconds": 0}
    client.wait_for_workers(2, 60)
    victims = [min(get_server_processes(client))]

    def strike(label, done, total):
        if (label, done) == ("epochs", 2) and victims:
            os.kill(victims.pop(), signal.SIGKILL)

    with progress.listen(strike):
        struck = trainer.train(table, DaskExecutor(client), servers={"instances": 2}, **settings)
    assert "resumed" in trainer.codes
    assert struck.digest == trainer.train(table, **settings).digest
