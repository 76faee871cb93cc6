import pytest

from tests.data.tables import TableLoader
from woodlot.data.read.formats import delimited, text
from woodlot.data.types import sampling


@pytest.fixture
def table_loader(tmp_path):
    return TableLoader(tmp_path)


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes a file of a few thousand rows as hard as a large one: many blocks, spans and parts."""
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 8_000)
    monkeypatch.setattr(delimited, "SPAN_BYTES", 20_000)
    monkeypatch.setattr(text, "HEAD_BYTES", 4_000)
    monkeypatch.setattr(sampling, "_MAX_SAMPLE_ROWS", 100)
