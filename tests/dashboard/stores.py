"""Stores with real runs, and a client that reads their pages."""

import lxml.html
from fastapi.testclient import TestClient

from tests.pipelines import generate_sales, record_run
from woodlot.dashboard.index import StoreIndex
from woodlot.dashboard.routes import create_app
from woodlot.store.artifacts import Store

MARKUP = '<img src=x onerror="document.title=1">'


def build_stages(source, name="buyers", *, load=None, score=None, register=None, **forest):
    data = {"kind": "load", "source": str(source), "target": "bought", "exclude": "amount"}
    gate = {"gate": {"metric": "auc"}, "table": "split.test"} if register is None else register
    return {
        "data": data | (load or {}),
        "split": {"kind": "split", "table": "data", "test": 0.4},
        "forest": {"kind": "forest", "train": "split.train", **forest},
        "score": {"kind": "evaluate", "model": "forest", "table": "split.test", **(score or {})},
        "register": {"kind": "register", "model": "forest", "name": name, **gate},
    }


def record_contest(directory, store):
    """Versions 1 to 3 of `buyers`, of which 2 is the champion, and a run that misses a limit."""
    source = directory / "sales.csv"
    generate_sales().rename(columns={"visits": MARKUP}).to_csv(source, index=False)
    settings = (
        {"trees": 1, "max_depth": 1},
        {"trees": 20},
        {"trees": 2, "max_depth": 1},
        {"trees": 3, "score": {"min": {"auc": 0.999}}},
    )
    return [record_run("buyers", build_stages(source, **entry), store) for entry in settings]


class Dashboard:
    def __init__(self, store):
        self.store = Store.get_default(store)
        self.client = TestClient(create_app(StoreIndex(self.store)))

    def get_page(self, address, status_code=200, **query):
        response = self.client.get(address.removeprefix("/woodlot"), params=query or None)
        assert response.status_code == status_code, response.text
        return lxml.html.fragment_fromstring(response.text, create_parent="main")

    def get_text(self, address, status_code=200, **query):
        return to_text(self.get_page(address, status_code, **query))


def to_text(element):
    return " ".join(" ".join(element.itertext()).split())


def read_rows(page, table_index=0):
    table = page.findall(".//table")[table_index]
    return [list(map(to_text, row)) for row in table.xpath(".//tr[td]")]
