import pytest

import woodlot
from tests.pipelines import build_forest_pipeline, generate_sales
from tests.store.test_contract import build_reference, create_attempt
from woodlot.errors import InputError, TransientError
from woodlot.store import files
from woodlot.store.artifacts import Store
from woodlot.store.registry import Registry

pytestmark = pytest.mark.slow
STORE = Store("s3://bucket/store")


def test_a_mistyped_bucket_is_named_and_not_created(s3):
    with pytest.raises(InputError, match="s3://buckte/a: the bucket does not exist"):
        files.write_bytes("s3://buckte/a", b"x")
    assert list(s3.backend.buckets) == ["bucket"]


def test_an_exclusive_write_outlasts_a_conflict_and_a_lost_answer(s3):
    s3.fail("PUT", 1, 409, "ConditionalRequestConflict")
    s3.fail("PUT", 1, 500, "InternalError", after_doing_it=True)
    files.write_bytes("s3://bucket/once", b"mine", exclusive=True)
    assert files.read_bytes("s3://bucket/once") == b"mine"


@pytest.mark.parametrize("conditions", ["ignored", "refused"])
def test_without_conditional_writes_artifacts_are_kept_and_the_registry_is_read_only(
    s3, conditions
):
    registry = Registry(STORE)
    version = registry.add("churn", build_reference(1), "before")
    s3.conditions = conditions
    first = STORE.commit(create_attempt(STORE, "first"))
    assert STORE.commit(create_attempt(STORE, "second")).folder == first.folder
    with pytest.raises(InputError, match="no conditional writes"):
        registry.add("churn", build_reference(2), "after")
    with pytest.raises(InputError, match="no conditional writes"):
        registry.promote(version, "champion")
    assert (registry.list_versions("churn"), registry.list_aliases("churn")) == ([version], {})


def test_an_outage_or_a_denial_is_never_a_missing_file(s3):
    files.write_bytes("s3://bucket/a", b"x")
    s3.fail("HEAD", 2, 500, "InternalError")
    with pytest.raises(TransientError, match="s3://bucket/a: S3 kept failing"):
        files.exists("s3://bucket/a")
    s3.fail("HEAD", 1, 403, "AccessDenied")
    with pytest.raises(InputError, match=r"(?s)s3://bucket/a was denied.*s3:GetObject"):
        files.exists("s3://bucket/a")


def test_a_pipeline_trains_and_registers_in_a_bucket(s3, prefect):
    files.write_bytes("s3://bucket/sales.csv", generate_sales().to_csv(index=False).encode())
    pipeline = build_forest_pipeline("s3://bucket/sales.csv", cluster={"workers": 1, "cores": 1})
    pipeline["stages"] = {name: pipeline["stages"][name] for name in ("data", "split", "forest")}
    pipeline["stages"]["keep"] = {"kind": "register", "model": "forest", "name": "sales"}
    woodlot.run({**pipeline, "store": STORE.root})
    with STORE.activate():
        predicted = woodlot.load_model("sales@1").predict(generate_sales(seed=1))
    assert (predicted == generate_sales(seed=1).bought).mean() > 0.75
