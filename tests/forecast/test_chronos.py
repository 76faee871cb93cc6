"""Runs the Chronos cases in their own process, since `auto` uses Chronos wherever it imports."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from woodlot.errors import InputError
from woodlot.schemas.stages.forecast import Forecaster
from woodlot.tasks.stages.forecaster import KIND

CASES = Path(__file__).with_name("chronos_cases.py")


@pytest.mark.slow
def test_chronos_cases_pass():
    directory = os.environ.get("WOODLOT_CHRONOS", "")
    if not Path(directory, "chronos").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs `make chronos`")
    path = os.pathsep.join([directory, str(CASES.parents[2])])
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", CASES],
        env={
            **os.environ,
            "PYTHONPATH": path,
            "HF_HUB_CACHE": f"{directory}/hub",
            "HF_HUB_OFFLINE": "1",
        },
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_model_chronos_without_the_extra_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "chronos", None)
    with pytest.raises(InputError, match='needs the "chronos" extra'):
        KIND.prepare(Forecaster(series="data", horizon=4, model="chronos"), {})
