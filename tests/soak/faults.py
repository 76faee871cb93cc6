"""The faults. Each says what it did, and gives how the run that met it ended."""

import json
import os
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import psutil

from tests.pipelines import BIN, wait_until
from tests.store.damage import WAYS, damage_file
from woodlot.errors import WoodlotError

_TIMEOUT_SECONDS = 300
_FOLDER_SHARES = {"artifacts": 10, "cache": 4, "registry": 2, "runs": 2}


def capture_outcome(work):
    """What `work` gives, or the error that woodlot words for its user. Any other is raised."""
    try:
        return work()
    except WoodlotError as error:
        return error


def damage_at_rest(subject, draw, client):
    """A later stage's result may be gone too, so that the damaged file has a reader."""
    subject.reset(draw.choice([None, None, "model", "out"]))
    return _damage_file(subject, draw, subject.list_files()), None


def damage_in_a_run(subject, draw, client):
    subject.clear_store()
    count = draw.randint(2, 12)

    def strike():
        with suppress(FileNotFoundError, IndexError):  # It was a scratch file, and has gone.
            return _damage_file(
                subject, draw, [p for p in subject.list_files() if p.name[0] != "."]
            )

    with _strike_when_ready(
        lambda: len(subject.list_files()) >= count, draw.random() / 3, strike
    ) as did:
        ended = capture_outcome(subject.run)
    return "".join(did), ended


def kill_a_worker(subject, draw, client):
    """Or a worker's child, such as Paddle."""
    subject.clear_store()
    count = draw.randint(2, 10)
    workers = [psutil.Process(pid) for pid in client.run(os.getpid).values()]

    def strike():
        return _kill(draw, [*workers, *(child for w in workers for child in w.children(True))])

    with _strike_when_ready(
        lambda: len(subject.list_files()) >= count, draw.random() / 3, strike
    ) as did:
        ended = capture_outcome(subject.run)
    client.wait_for_workers(len(workers), _TIMEOUT_SECONDS)
    return "".join(did), ended


def kill_any_process(subject, draw, client):
    """Of a run that has a temporary server and a cluster of its own."""
    subject.clear_store()
    count, pause = draw.randint(2, 10), draw.random()
    run = psutil.Popen(
        ["env", "-u", "PREFECT_API_URL", BIN / "woodlot", "run", subject.file, "--json"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        wait_until(
            lambda: len(subject.list_files()) >= count or run.poll() is not None, _TIMEOUT_SECONDS
        )
        time.sleep(pause)
        did = _kill(draw, [run, *run.children(recursive=True)])
        printed, stderr = run.communicate(timeout=_TIMEOUT_SECONDS)
    finally:
        with suppress(psutil.NoSuchProcess):
            run.kill()
    if run.returncode == 0:
        return did, json.loads(printed)
    assert "Traceback" not in stderr, f"{did}\n{stderr}"
    return did, WoodlotError("The command itself was killed." if run.returncode < 0 else stderr)


SHARES = {damage_at_rest: 80, damage_in_a_run: 12, kill_a_worker: 5, kill_any_process: 3}


def _damage_file(subject, draw, among):
    """First a directory of the store, so that its many records do not take most of the faults."""
    directories = [path.relative_to(subject.store).parts[0] for path in among]
    present = sorted(set(directories))
    (selected_directory,) = draw.choices(
        present, [_FOLDER_SHARES.get(candidate, 1) for candidate in present]
    )
    path = draw.choice(
        [
            path
            for path, directory in zip(among, directories, strict=True)
            if directory == selected_directory
        ]
    )
    damage_file(path, way := draw.choice(WAYS), draw)
    return f"{way} {path.relative_to(subject.store)}"


def _kill(draw, processes):
    victim = draw.choice(processes)
    with suppress(psutil.NoSuchProcess):
        command_line = " ".join(victim.cmdline()[1:])[:70]
        victim.kill()
        return f"killed {command_line}"
    return ""


@contextmanager
def _strike_when_ready(ready, pause, strike):
    """Strikes a little after `ready` comes true, unless the block has ended by then."""
    did, ended = [], threading.Event()

    def wait_and_strike():
        while not ready() and not ended.wait(0.01):
            pass
        if not ended.wait(pause):
            did.append(strike() or "")

    thread = threading.Thread(target=wait_and_strike)
    thread.start()
    try:
        yield did
    finally:
        ended.set()
        thread.join()
