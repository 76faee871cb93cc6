"""A forest and a linear model on a cluster, without the Prefect server that a whole run needs.

As a program it takes a cluster's settings as JSON, and a directory. Without the directory it holds
the cluster until it is killed.
"""

import json
import os
import shutil
import sys
import time
from pathlib import Path

import pytest

from woodlot.compute.resources import Resources
from woodlot.errors import WoodlotError
from woodlot.schemas.cluster import Cluster


def require(*tools):
    """These tests start servers as root."""
    missing = [tool for tool in tools if not shutil.which(tool)] + ["root"] * bool(os.geteuid())
    if missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {', '.join(missing)}")


def train_digests(directory, client=None):
    """On threads, without a client."""
    from tests.pipelines import generate_sales
    from woodlot import notices
    from woodlot.compute.dask_executor import DaskExecutor
    from woodlot.data.load.loader import load
    from woodlot.executor import ThreadExecutor
    from woodlot.forest.training import ForestLearner
    from woodlot.linear.training import LinearLearner
    from woodlot.schemas.stages.forest import ForestSettings
    from woodlot.schemas.stages.linear import LinearSettings
    from woodlot.schemas.stages.load import Load

    Path(directory).mkdir(exist_ok=True)
    generate_sales().to_csv(source := f"{directory}/sales.csv", index=False)
    executor = DaskExecutor(client) if client else ThreadExecutor(1)
    cache = f"{directory}/cache/{{}}".format
    with notices.collect():
        table = load(Load(source=source, target="bought", exclude="amount"), f"{directory}/table")
        forest = ForestLearner(cache).fit(table, ForestSettings(trees=12), executor)
        settings = LinearSettings(epochs=3, servers={"instances": 2})
        linear = LinearLearner(f"{directory}/linear", cache).fit(table, settings, executor)
    return [forest.digest, linear.digest]


def build_command(settings, *directory):
    return [sys.executable, "-m", __name__, json.dumps(settings), *map(str, directory)]


def main(settings, directory=None):
    with Resources(Cluster.model_validate_json(settings)) as resources:
        client = resources.connect().client
        print(client.scheduler.address, flush=True)
        print(json.dumps(train_digests(directory, client)) if directory else time.sleep(600))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except WoodlotError as error:
        sys.exit(f"{type(error).__name__}: {error}")
