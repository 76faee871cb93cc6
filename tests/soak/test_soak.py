"""Random faults, each of which must end with the calm run's model or a clear error.

`make soak FAULTS=200 SEED=0` runs many. The seed fixes what is drawn, but not the moments that
processes have reached when a fault strikes.
"""

import os
import random
import time
import traceback
from collections import Counter

import pytest

from tests.pipelines import FOREST_MODULES, mark_long, start_local_cluster
from tests.soak import faults, subjects
from woodlot.errors import WoodlotError
from woodlot.models.loading import load_whole, locate
from woodlot.store.artifacts import Store
from woodlot.store.model_directories import compute_fingerprint

COUNT = int(os.environ.get("WOODLOT_SOAK_FAULTS", 0))
SEED = int(os.environ.get("WOODLOT_SOAK_SEED", 0))
_FOREST_CASES = [("forest", faults.damage_at_rest), ("forest", faults.damage_in_a_run)]
_LINEAR_CASES = [("linear", faults.damage_at_rest), ("linear", faults.kill_a_worker)]


def draw_cases():
    draw = random.Random(SEED)
    for _ in range(COUNT):
        yield tuple(
            draw.choices(list(frequencies), list(frequencies.values()))[0]
            for frequencies in (subjects.SHARES, faults.SHARES)
        )


def require_no_other_model(subject, *names):
    """Whether they all opened."""
    with Store(str(subject.store)).activate():
        opened = [faults.capture_outcome(lambda name=name: load_whole(name)) for name in names]
        for name, model in zip(names, opened, strict=True):
            if not isinstance(model, WoodlotError):
                assert compute_fingerprint(locate(name)) == subject.identity, (
                    f"{name} is another model"
                )
    assert subject.read_outputs() == subject.outputs, "the user's files have changed"
    return not any(isinstance(model, WoodlotError) for model in opened)


def require_calm(subject, result):
    for key in ("model_digest", "metrics"):
        assert result[key] == subject.calm[key], f"the run gave another {key}"
    return require_no_other_model(subject, result["model"], "kept@champion", "soak@latest")


def meet(subject, inject_fault, draw, client):
    did = ""
    while not did:  # A fault that came too late for its run is none.
        did, ended = inject_fault(subject, draw, client)
    print(f"  {did}", flush=True)
    require_no_other_model(subject, "kept@champion", "soak@latest")
    ended = faults.capture_outcome(subject.run) if ended is None else ended
    if not isinstance(ended, WoodlotError) and require_calm(subject, ended):
        return "the calm run's model"
    print(f"  {ended if isinstance(ended, WoodlotError) else 'The model is refused.'}", flush=True)
    assert require_calm(subject, subject.run()), "another run did not put it right"
    return "a clear error, then the calm run's model"


@pytest.mark.filterwarnings("ignore::woodlot.WoodlotWarning")
@pytest.mark.parametrize(
    "fixed_cases", [_FOREST_CASES, mark_long(_LINEAR_CASES)], ids=["default", "linear"]
)
def test_each_fault_ends_with_the_undisturbed_model_or_a_clear_error(
    fixed_cases, prefect, tmp_path
):
    ready, tally, failed, started = {}, Counter(), [], time.monotonic()
    with start_local_cluster(preload=[*FOREST_MODULES, "woodlot.linear.training"]) as client:
        for number, (family, inject_fault) in enumerate(draw_cases() if COUNT else fixed_cases):
            if family not in ready:
                address = client.scheduler.address
                ready[family] = subjects.Subject(family, tmp_path / family, address)
            print(
                f"{number}, at {time.monotonic() - started:.0f} s: {family}, "
                f"{inject_fault.__name__}"
            )
            try:
                ending = meet(
                    ready[family], inject_fault, random.Random(f"{SEED} {number}"), client
                )
            except Exception:
                ending = "FAILED"
                failed.append(number)
                print(traceback.format_exc(), flush=True)
            tally.update([f"{inject_fault.__name__}: {ending}", f"of {family}"])
    print(*(f"{count:5}  {description}" for description, count in sorted(tally.items())), sep="\n")
    assert not failed
