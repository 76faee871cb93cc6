import pytest

from tests.data.tables import HEADER, as_csv, generate_shop
from woodlot.data.read import sources
from woodlot.data.read.formats import base
from woodlot.errors import InputError
from woodlot.schemas.stages.load import Load
from woodlot.tasks.stages.load import KIND

pytestmark = pytest.mark.slow
ROWS = generate_shop(90)
TYPES = ["STRING", "FLOAT", "INTEGER", "BOOLEAN", "DATE", "STRING"]


@pytest.mark.parametrize("kind", ["tabular", "time_series"])
def test_a_dataset_resolves_to_all_of_its_files(table_loader, storage, vertex, kind):
    parts = [storage.put(f"{i}.csv", as_csv(ROWS[i * 30 : i * 30 + 30])) for i in range(3)]
    address = vertex.add(kind, files=parts)
    assert table_loader.load(address).digest == table_loader.read(as_csv(ROWS)).digest
    prepared = KIND.prepare(Load(source=address), {})
    assert list(prepared.sources) == prepared.files == parts
    assert prepared.origins[address].endswith("/metadataStores/default/artifacts/1")
    assert "x-goog-request-params" in vertex.headers
    assert "authorization" not in vertex.headers


def test_a_bigquery_dataset_is_read_in_ranges_and_pages(
    table_loader, vertex, bigquery, monkeypatch
):
    monkeypatch.setattr(base, "BATCH_ROWS", 25)
    monkeypatch.setattr("woodlot.data.connectors.bigquery.PARTITION_ROWS", 40)
    bigquery.fields, bigquery.rows = dict(zip(HEADER, TYPES, strict=True)), ROWS
    address = vertex.add(table=bigquery.address)
    for roles in ({"target": "label"}, {"target": "city", "exclude": "count"}):
        assert (
            table_loader.load(address, **roles).digest
            == table_loader.read(as_csv(ROWS), **roles).digest
        )
    before = sources.resolve([address]).files
    bigquery.modified += 1
    assert sources.resolve([address]).files != before


def test_a_bigquery_view_is_refused(table_loader, bigquery):
    bigquery.type = "VIEW"
    with pytest.raises(InputError, match="VIEW"):
        table_loader.load(bigquery.address)


def test_other_datasets_are_refused_by_their_cause(table_loader, vertex):
    causes = {
        vertex.add("image"): 'the kind "image"',
        vertex.add(): "no data yet",
        vertex.add(files=["local.csv"]): "neither gs:// nor bq://",
        vertex.add() + "0": "does not exist",
        "vertex://datasets/1": "Write it as",
    }
    for address, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            table_loader.load(address)


def test_a_transient_error_is_retried_and_a_denial_is_explained(storage, vertex):
    address = vertex.add(files=[storage.put("a.csv", "x\n1\n")])
    vertex.failures = [("GetDataset", "UNAVAILABLE", "The service is currently unavailable.")]
    assert len(sources.resolve([address]).files) == 1
    vertex.failures = [("GetDataset", "PERMISSION_DENIED", "Permission 'aiplatform.datasets.get'")]
    with pytest.raises(InputError, match=f"{address} was denied.*aiplatform.datasets.get"):
        sources.resolve([address])
