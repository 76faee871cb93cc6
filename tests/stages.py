"""Stages of a user's own, which the tests name as `tests.stages:NAME`."""

import logging
import os
import time
from pathlib import Path

from woodlot import progress
from woodlot.errors import InputError, TransientError
from woodlot.schemas.stage import Stage
from woodlot.tasks import Kind, Outcome


class Meeting(Stage):
    folder: str
    me: str
    wait_for: str


def meet(settings, context):
    """Ends only once `wait_for` exists, which another stage may be the one to make."""
    temporary_file = Path(settings.folder, f".{settings.me}")
    temporary_file.write_text(str(os.getpid()))
    temporary_file.replace(
        temporary_file.with_name(settings.me)
    )  # Whoever sees the file can read the number.
    deadline = time.monotonic() + 120
    while not Path(settings.folder, settings.wait_for).exists():
        if time.monotonic() > deadline:
            raise InputError(f"{settings.wait_for} never came")
        list(context.executor.map(time.sleep, [0.05]))
        progress.report("waiting", 0, 1)
    return Outcome(f"met in process {os.getpid()}")


class Flaky(Stage):
    tries: str
    fault: str


def run_flaky(settings, context):
    with open(settings.tries, "a") as file:
        file.write("x")
    if settings.fault == "input":
        raise InputError("the value on line 3 is wrong")
    if len(Path(settings.tries).read_text()) == 1:
        raise TransientError("try again")
    return Outcome("worked at last")


def _log(item):
    logging.getLogger("woodlot.custom").info("piece %s with %s", item, os.environ["API_TOKEN"])


def run_leaky(settings, context):
    list(context.executor.map(_log, [1]))
    raise RuntimeError(f"refused {os.environ['API_TOKEN']}")


MEET = Kind(Meeting, meet)
FLAKY = Kind(Flaky, run_flaky)
LEAKY = Kind(Stage, run_leaky)


TEXT_METRIC = Kind(Stage, lambda *_: Outcome("scored", summary={"metrics": {"quality": "good"}}))


class Parabola(Stage):
    log: str
    x: float = 5
    shape: str = "steep"
    stall_at: int | None = None


def run_parabola(settings, context):
    """A training stage of a user's own: its loss is least at x = 2."""
    with open(settings.log, "a") as file:
        file.write(f"{settings.x} {settings.shape}\n")
    if settings.shape == "broken":
        raise ValueError("this shape diverges")
    begun = len(Path(settings.log).read_text().splitlines())
    if begun == settings.stall_at:
        time.sleep(600)
    return Outcome("fitted", summary={"metrics": {"loss": (settings.x - 2) ** 2}})


PARABOLA = Kind(Parabola, run_parabola)
