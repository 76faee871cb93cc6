import datetime as dt
import json
import pickle
import shutil
import struct
import uuid
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog import load_catalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent
from pyiceberg.typedef import Record
from pyroaring import BitMap

from tests.connectors.databases import read_raw_rows, write_rows
from tests.pipelines import build_plan, run_in_process
from woodlot.data.read import sources
from woodlot.data.read.dataset import open_dataset
from woodlot.errors import InputError
from woodlot.flows.planning.changes import ChangeWatcher
from woodlot.store.artifacts import Store
from woodlot.store.lineage import Lineage


def read_ids(url):
    return sorted(read_raw_rows(url)["id"].to_pylist())


def read_ids_on_workers(url):
    """Return the ids of each piece, read from a pickled copy as a worker would."""
    pieces = pickle.loads(pickle.dumps(open_dataset([url]).list_pieces()))
    batches = (piece.iter_batches(["id"]) for piece in pieces)
    return sorted([n for batch in piece for n in batch.rows["id"].to_pylist()] for piece in batches)


def add_delta_commit(directory, version, *actions):
    log = directory / "_delta_log" / f"{version:020}.json"
    log.write_text("".join(json.dumps(action) + "\n" for action in actions))


@pytest.fixture
def orders(tmp_path):
    """A Delta table: version 0 has the ids 1 to 3, version 1 adds 4, and version 2 deletes 2."""
    path = tmp_path / "orders"
    write_deltalake(path, pa.table({"id": [1, 2, 3]}))
    write_deltalake(path, pa.table({"id": [4]}), mode="append")
    DeltaTable(path).delete("id = 2")
    return path


def test_a_delta_table_is_read_at_its_current_or_a_named_version(orders):
    assert read_ids(orders) == [1, 3, 4]
    assert read_ids(f"delta:///{orders}?version=0") == [1, 2, 3]
    assert read_ids_on_workers(f"delta:///{orders}") == [[1, 3], [4]]
    with pytest.raises(InputError, match="(?s)no version 7.*up to 2"):
        read_ids(f"delta:///{orders}?version=7")
    DeltaTable(orders).vacuum(0, dry_run=False, enforce_retention_duration=False)
    with pytest.raises(InputError, match="VACUUM"):
        read_ids(f"delta:///{orders}?version=0")


def test_the_delta_version_decides_reuse_and_is_in_the_lineage(orders):
    stages = {"data": {"kind": "load", "source": str(orders)}}
    first = run_in_process(stages)["data"]
    assert run_in_process(stages)["data"].run == first.run
    write_deltalake(orders, pa.table({"id": [5]}), mode="append")
    assert run_in_process(stages)["data"].summary["validation"]["rows"] == 4
    nodes = Lineage.from_store(Store.get_default()).find_nodes(str(orders))
    assert sorted(node.detail[:9] for node in nodes) == ["version 2", "version 3"]


def test_a_watcher_sees_a_new_delta_version(orders):
    watcher = ChangeWatcher(__file__)
    watcher.track_pipeline(build_plan({"data": {"kind": "load", "source": str(orders)}}).pipeline)
    write_deltalake(orders, pa.table({"id": [5]}), mode="append")
    assert watcher.wait_for_changes() == [str(orders)]


def test_a_recreated_delta_table_is_another_version(tmp_path):
    versions = set()
    for _ in range(2):
        shutil.rmtree(tmp_path / "t", ignore_errors=True)
        write_deltalake(tmp_path / "t", pa.table({"id": [1]}))
        versions.add(sources.resolve([str(tmp_path / "t")]).files[0].version)
    assert len(versions) == 2


def test_delta_partition_values_and_added_columns_keep_their_types(tmp_path):
    path, day = tmp_path / "a b%20c", dt.date(2024, 1, 13)
    first = pa.table({"id": [1, 2], "day": [day, None], "shop": ["a/b: 5%", "007"]})
    write_deltalake(path, first, partition_by=["day", "shop"])
    added = first[:1].set_column(0, "id", [[3]]).append_column("price", [[1.5]])
    write_deltalake(path, added, mode="append", schema_mode="merge")
    assert read_raw_rows(path).sort_by("id").to_pydict() == {
        "id": [1, 2, 3],
        "day": [day, None, day],
        "shop": ["a/b: 5%", "007", "a/b: 5%"],
        "price": [None, None, 1.5],
    }


def test_delta_deletion_vectors_are_applied(tmp_path):
    path = tmp_path / "t"
    write_deltalake(path, pa.table({"id": range(6)}))
    actions = map(json.loads, (path / "_delta_log" / f"{0:020}.json").read_text().splitlines())
    added = next(action["add"] for action in actions if "add" in action)
    bitmap = struct.pack("<iqi", 1681511377, 1, 0) + BitMap([1, 4]).serialize()
    file_id = uuid.UUID(int=5)
    content = (
        b"\1" + struct.pack(">i", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    )
    (path / f"deletion_vector_{file_id}.bin").write_bytes(content)
    vector = {"storageType": "u", "pathOrInlineDv": f"{5:020}", "offset": 1}  # The id in Z85.
    vector |= {"sizeInBytes": len(bitmap), "cardinality": 2}
    features = dict.fromkeys(["readerFeatures", "writerFeatures"], ("deletionVectors",))
    add_delta_commit(
        path,
        1,
        {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}},
        {"remove": {"path": added["path"], "dataChange": True, "deletionTimestamp": 1}},
        {"add": added | {"deletionVector": vector}},
    )
    assert read_ids(path) == [0, 2, 3, 5]


def test_delta_column_mapping_is_applied(tmp_path):
    path = tmp_path / "t"
    (path / "_delta_log").mkdir(parents=True)
    pq.write_table(pa.table({"col-1": [7, 8], "id": [0, 0]}), path / "part-0.parquet")
    mapping = {"delta.columnMapping.id": 1, "delta.columnMapping.physicalName": "col-1"}
    field = {"name": "id", "type": "long", "nullable": True, "metadata": mapping}
    metadata = {
        "id": "1",
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": [field]}),
        "partitionColumns": [],
        "configuration": {
            "delta.columnMapping.mode": "name",
            "delta.columnMapping.maxColumnId": "2",
        },
    }
    file = {"path": "part-0.parquet", "size": (path / "part-0.parquet").stat().st_size}
    add_delta_commit(
        path,
        0,
        {"protocol": {"minReaderVersion": 2, "minWriterVersion": 5}},
        {"metaData": metadata},
        {"add": file | {"partitionValues": {}, "modificationTime": 0, "dataChange": True}},
    )
    assert read_ids(path) == [7, 8]


def test_an_unknown_delta_feature_is_refused_by_name(orders):
    features = dict.fromkeys(["readerFeatures", "writerFeatures"], ("futureFeature",))
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, **features}
    add_delta_commit(orders, 3, {"protocol": protocol})
    with pytest.raises(InputError, match="futureFeature"):
        read_ids(orders)


@pytest.fixture
def iceberg_table(tmp_path, monkeypatch):
    """`shop.orders` in the catalog `lake`, with the history of `orders` and the tag `first`."""
    from pyiceberg import catalog as catalog_module
    from pyiceberg.utils.config import Config

    monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__URI", f"sqlite:///{tmp_path}/catalog.db")
    monkeypatch.setenv("PYICEBERG_CATALOG__LAKE__WAREHOUSE", f"file://{tmp_path}")
    monkeypatch.setattr(catalog_module, "_ENV_CONFIG", Config())  # It is read on import.
    catalog = load_catalog("lake")
    catalog.create_namespace("shop")
    table = catalog.create_table("shop.orders", pa.schema({"id": pa.int64()}))
    table.append(pa.table({"id": [1, 2, 3]}))
    table.manage_snapshots().create_tag(table.current_snapshot().snapshot_id, "first").commit()
    table.append(pa.table({"id": [4]}))
    table.delete("id = 2")
    return table


def test_an_iceberg_table_is_read_at_its_current_or_a_named_version(iceberg_table):
    url, first_id = "iceberg://lake/shop.orders", iceberg_table.snapshots()[0].snapshot_id
    assert read_ids_on_workers(url) == [[1, 3], [4]]
    assert read_ids(f"{url}?version=first") == read_ids(f"{url}?version={first_id}") == [1, 2, 3]
    metadata_path = iceberg_table.metadata_location.removeprefix("file://")
    assert read_ids(f"iceberg:///{metadata_path}") == [1, 3, 4]
    root, _, metadata_name = metadata_path.partition("/metadata/")
    for bad_url, message in {
        f"{url}?version=last": "no snapshot, tag or branch last",
        "iceberg://lake/shop.absent": "NoSuchTableError",
        f"iceberg:///{root}": "only its catalog knows",
    }.items():
        with pytest.raises(InputError, match=message):
            read_ids(bad_url)
    with open(f"{root}/metadata/version-hint.text", "w") as hint:
        hint.write(metadata_name)
    assert read_ids(root) == [1, 3, 4]


def test_an_iceberg_snapshot_or_a_renamed_column_ends_reuse(iceberg_table):
    stages = {"data": {"kind": "load", "source": "iceberg://lake/shop.orders"}}
    first = run_in_process(stages)["data"]
    assert str(iceberg_table.current_snapshot().snapshot_id) in str(first.recipe["sources"])
    assert run_in_process(stages)["data"].run == first.run
    iceberg_table.update_schema().rename_column("id", "order_id").commit()
    assert run_in_process(stages)["data"].key != first.key
    assert sorted(read_raw_rows("iceberg://lake/shop.orders")["order_id"].to_pylist()) == [1, 3, 4]


@pytest.mark.parametrize("content", ["POSITION_DELETES", "EQUALITY_DELETES"])
def test_iceberg_delete_files_are_applied_or_refused(iceberg_table, tmp_path, monkeypatch, content):
    from pyiceberg.manifest import ManifestWriterV2

    files = (task.file for task in iceberg_table.scan().plan_files())
    data_path = next(file.file_path for file in files if file.record_count == 2)
    pq.write_table(pa.table({"file_path": [data_path], "pos": [0]}), tmp_path / "deletes.parquet")
    delete_file = DataFile.from_args(
        content=DataFileContent[content],
        file_path=f"file://{tmp_path}/deletes.parquet",
        file_format=FileFormat.PARQUET,
        partition=Record(),
        record_count=1,
        file_size_in_bytes=(tmp_path / "deletes.parquet").stat().st_size,
    )
    delete_file.spec_id = 0
    with monkeypatch.context() as patch:  # PyIceberg has no writer of delete files.
        patch.setattr(ManifestWriterV2, "content", lambda self: ManifestContent.DELETES)
        with (
            iceberg_table.transaction() as transaction,
            transaction.update_snapshot().fast_append() as update,
        ):
            update.append_data_file(delete_file)
    if content == "POSITION_DELETES":
        assert read_ids("iceberg://lake/shop.orders") == [3, 4]
    else:
        with pytest.raises(InputError, match="equality deletes"):
            read_ids("iceberg://lake/shop.orders")


@pytest.mark.long
def test_a_delta_table_and_the_store_may_be_in_a_bucket(s3, sqlite, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ALLOW_HTTP", "true")
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setenv("WOODLOT_HOME", "s3://bucket/store")
    url = "delta+s3://bucket/orders"
    write_rows(tmp_path, f"{url}?mode=append", id=[1, 2])
    write_rows(tmp_path, f"{url}?key=id", id=[2, 3])
    assert read_ids(url) == [1, 2, 3]
    with pytest.raises(InputError, match=r"through its log: delta\+s3://bucket/orders"):
        read_ids("s3://bucket/orders")
    sqlite.execute("CREATE TABLE t AS SELECT 4 AS id")
    manifests = run_in_process({"data": {"kind": "load", "source": [url, f"{sqlite.url}?table=t"]}})
    assert manifests["data"].summary["validation"]["rows"] == 4
