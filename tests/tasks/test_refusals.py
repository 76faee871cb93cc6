"""Mistakes that a stage names, with their fix."""

import pytest

import woodlot
from tests.pipelines import ROOT
from woodlot.flows.planning.plan import Plan
from woodlot.store.artifacts import Store
from woodlot.tasks import stage
from woodlot.tasks.kinds import read_pipeline

FORMAT_1 = ROOT / "tests/release/format1"
(STORED_FORECASTER,) = FORMAT_1.glob("store/artifacts/forecaster-*/*/model.json")


@pytest.mark.parametrize("model", ["forecaster", "tune", str(STORED_FORECASTER.parent)])
def test_a_table_for_a_forecasters_gate_is_refused_before_anything_runs(model):
    source = str(FORMAT_1 / "sales.csv")
    gate = {"gate": {"metric": "mae"}, "table": "rows"}
    search = {"model": "forecaster", "series": "series", "settings": {"horizon": 3}}
    stages = {
        "rows": {"kind": "load", "source": source, "target": "amount"},
        "series": {"kind": "series", "source": source, "time": "day", "target": "amount"},
        "forecaster": {"kind": "forecaster", "series": "series", "horizon": 3},
        "tune": {"kind": "tune", **search},
        "keep": {"kind": "register", "model": model, "name": "load", **gate},
    }
    with pytest.raises(woodlot.InputError, match="A forecaster is gated on a series"):
        Plan(read_pipeline({"stages": stages}), Store.get_default())


def test_an_export_to_a_place_that_cannot_be_written_names_it(prefect, sales_csv):
    forest = stage("forest", train=stage("load", source=sales_csv, target="bought"), trees=2)
    with pytest.raises(woodlot.InputError, match=r"sales\.csv/.* cannot be written"):
        stage("export", model=forest, out=sales_csv)


def test_a_wrong_output_of_a_stage_is_named(prefect, sales_csv):
    split = stage("split", table=stage("load", source=sales_csv, target="bought"))
    with pytest.raises(woodlot.InputError, match='It has "train" and "test"'):
        split["validation"]
