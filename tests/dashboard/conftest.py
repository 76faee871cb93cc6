import shutil

import pytest

from tests.dashboard.stores import Dashboard, record_contest


@pytest.fixture(scope="session")
def contest(tmp_path_factory):
    directory = tmp_path_factory.mktemp("contest")
    return directory, record_contest(directory, directory / "store")


@pytest.fixture
def runs(contest):
    return contest[1]


@pytest.fixture
def source(contest):
    return contest[0] / "sales.csv"


@pytest.fixture
def dashboard(contest, tmp_path):
    return Dashboard(shutil.copytree(contest[0] / "store", tmp_path / "store"))
