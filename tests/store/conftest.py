import pytest

from woodlot.tasks import stage


@pytest.fixture
def split(prefect, sales_csv):
    return stage("split", table=stage("load", source=sales_csv, target="bought", exclude="amount"))
