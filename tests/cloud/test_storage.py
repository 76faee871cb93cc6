import gzip
import io

import pandas as pd
import pytest

from tests.data.tables import as_csv, generate_shop
from woodlot.data.read import sources
from woodlot.errors import InputError, TransientError
from woodlot.store import files

pytestmark = pytest.mark.slow
ROWS = generate_shop(140)
ACCOUNT = "trainer@shop.iam.gserviceaccount.com"


def test_a_directory_or_glob_is_read_through_every_page_of_its_listing(table_loader, storage):
    for index in range(7):
        storage.put(f"in/part-{index}.csv", as_csv(ROWS[index * 20 : index * 20 + 20]))
    storage.put("in/_SUCCESS", "{}")
    storage.put("inner.csv", "a\n1\n")
    expected = table_loader.read(as_csv(ROWS)).digest
    for source in ("gs://bucket/in", "gs://bucket/in/", "gs://bucket/in/part-*.csv"):
        assert table_loader.load(source, threads=2).digest == expected
    assert any("pageToken" in request.query for request in storage.requests)


def test_large_packed_and_partitioned_objects_read_as_local_files_do(
    table_loader, storage, small_blocks
):
    text = as_csv(generate_shop(2000))
    parquet = pd.read_csv(io.StringIO(text)).to_parquet(row_group_size=500)
    expected = table_loader.read(text).digest
    for name, content in {
        "a.csv": text,
        "a.gz": gzip.compress(text.encode()),
        "a": parquet,
    }.items():
        assert table_loader.load(storage.put(name, content)).digest == expected
    storage.put("hive/year=2024/0.parquet", parquet)
    assert set(table_loader.load("gs://bucket/hive").read_values("year")) == {2024}


def test_a_changed_object_is_noticed_without_downloading_it(storage):
    def compute_fingerprints():
        return sources.compute_fingerprints(sources.resolve(["gs://bucket/in"]).files)

    storage.put("in/a.csv", "x\n1\n")
    before = compute_fingerprints()
    assert compute_fingerprints() == before
    storage.put("in/a.csv", "x\n2\n")
    assert compute_fingerprints() != before
    assert not storage.list_downloads()


def test_an_exclusive_write_whose_answer_was_lost_still_counts_as_won(storage):
    storage.fail("storage.objects.create", 1, after_doing_it=True)
    files.write_bytes("gs://bucket/once", b"mine", exclusive=True)
    assert files.read_bytes("gs://bucket/once") == b"mine"


@pytest.mark.parametrize("status", [429, 500, 503])
def test_transient_errors_are_retried(table_loader, storage, status):
    storage.put("in/a.csv", as_csv(ROWS))
    for action in ("get", "list", "create"):
        storage.fail(f"storage.objects.{action}", 3, status)
    assert table_loader.load("gs://bucket/in").table.rows == 140
    files.write_bytes("gs://bucket/out", b"x")
    assert "out" in storage.list_names()


def test_an_outage_is_a_transient_error_and_never_a_missing_file(storage):
    address = storage.put("a.csv", "x\n1\n")
    storage.fail("storage.objects.get", 100)
    for action in (files.exists, files.read_bytes):
        with pytest.raises(TransientError, match="gs://bucket/a.csv: Cloud Storage kept failing"):
            action(address)


@pytest.mark.parametrize(
    ("permission", "address", "action"),
    [
        ("get", "gs://bucket/in/a.csv", files.read_bytes),
        ("list", "gs://bucket/in/*.csv", lambda address: sources.resolve([address])),
        ("create", "gs://bucket/out.csv", lambda address: files.write_bytes(address, b"x")),
        ("delete", "gs://bucket/in", files.remove),
    ],
)
def test_a_denial_names_the_object_the_account_and_the_permission(
    storage, permission, address, action
):
    storage.put("in/a.csv", "x\n1\n")
    storage.account, storage.denied = ACCOUNT, {f"storage.objects.{permission}"}
    with pytest.raises(InputError) as caught:
        action(address)
    expected = f"{address} was denied: {ACCOUNT} lacks the permission storage.objects.{permission}"
    assert expected in str(caught.value)


def test_a_denial_to_nobody_says_to_log_in(table_loader, storage):
    storage.denied = {"storage.objects.get", "storage.objects.list"}
    with pytest.raises(InputError, match=r"(?s)not logged in.*application-default login"):
        table_loader.load(storage.put("a.csv", "x\n1\n"))
    with pytest.raises(InputError, match="denied"):
        files.exists("gs://bucket/a.csv")


def test_one_object_can_be_read_without_the_right_to_list(table_loader, storage):
    storage.account, storage.denied = ACCOUNT, {"storage.objects.list"}
    assert table_loader.load(storage.put("a.csv", "x\n1\n")).read_values("x") == [1]


def test_a_missing_object_is_named(table_loader, storage):
    with pytest.raises(InputError, match="gs://bucket/none.csv does not exist"):
        table_loader.load("gs://bucket/none.csv")
