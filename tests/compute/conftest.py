import pytest

from tests.compute import training


@pytest.fixture(scope="session")
def thread_digests(tmp_path_factory):
    return training.train_digests(tmp_path_factory.mktemp("threads"))
