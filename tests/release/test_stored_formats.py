"""What an earlier release stored. It is never made again: a new format gets a new directory."""

import json
import shutil
from pathlib import Path

import pytest

import woodlot
from tests.pipelines import invoke_command, invoke_json_command
from woodlot.data.table import Table
from woodlot.store.artifacts import Store
from woodlot.tasks.kinds import read_pipeline

FORMAT_1 = Path(__file__).with_name("format1")
FAMILIES = ("forest", "linear", "forecaster")


@pytest.fixture(autouse=True)
def stored(store_directory):
    shutil.copytree(FORMAT_1 / "store", store_directory)


@pytest.mark.parametrize(
    "family", ["forest", "linear", pytest.param("forecaster", marks=pytest.mark.requires("paddle"))]
)
def test_a_stored_model_predicts_what_it_did(family):
    expected = json.loads((FORMAT_1 / "expected.json").read_text())[family]
    model = woodlot.load_model(f"{family}@champion")
    actual = model.predict_table(FORMAT_1 / "sales.csv")[:5].to_pydict()
    assert model.digest == expected.pop("digest")
    for column, values in expected.items():
        assert actual[column] == (
            values if isinstance(values[0], str) else pytest.approx(values, rel=1e-4)
        )


@pytest.mark.parametrize(("family", "version"), [("forest", 4), ("linear", 4), ("forecaster", 4)])
def test_a_stored_model_is_saved_in_the_current_format(family, version, tmp_path):
    model = woodlot.load_model(f"{family}@champion")
    model.save(str(tmp_path / "copy"))
    assert json.loads((tmp_path / "copy/model.json").read_text())["format"] == version
    assert woodlot.load_model(tmp_path / "copy").digest == model.digest


@pytest.mark.parametrize("stored_in", ["format1/regressor", "format2/regressor", "format2/boosted"])
def test_a_stored_regressor_keeps_its_digest_and_every_bit_of_its_answers(
    stored_in, device, tmp_path
):
    directory = FORMAT_1.parent / stored_in
    expected = json.loads((directory / "expected.json").read_text())
    woodlot.load_model(directory).save(tmp_path / "copy")
    for model in map(woodlot.load_model, (directory, tmp_path / "copy")):
        actual = model.predict(FORMAT_1 / "sales.csv", device=device)[:12].tolist()
        assert {"digest": model.digest, "prediction": actual} == expected


def test_the_store_and_the_pipeline_file_open_whole():
    store = Store.get_default()
    manifests = [store.find(key) for key in store.list_artifact_keys()]
    tables = [
        output
        for manifest in manifests
        for output in manifest.outputs.values()
        if output.type == "table"
    ]
    assert sorted(Table.open(table.folder).read().num_rows for table in tables) == [20, 60, 80]
    (run,) = invoke_json_command("runs")["runs"]
    assert (run["name"], Path(run["exports"]["treelite"]).is_file()) == ("shop", True)
    assert "sales.csv" in invoke_command("lineage", "linear@1").stdout
    assert len(read_pipeline(FORMAT_1 / "pipeline.yaml").stages) == len(manifests) == 11


@pytest.mark.parametrize("family", FAMILIES)
def test_a_model_from_a_newer_release_is_refused(family, store_directory):
    (header,) = store_directory.glob(f"artifacts/{family}-*/*/model.json")
    header.write_text(json.dumps({**json.loads(header.read_text()), "format": 99}))
    with pytest.raises(woodlot.InputError, match="format 99.*\nUpgrade woodlot"):
        woodlot.load_model(header.parent)


@pytest.mark.parametrize(
    ("stage", "expected"),
    [
        ({"kind": "export", "model": "linear@1"}, "A linear model cannot be exported"),
        ({"kind": "evaluate", "model": "forecaster@1", "table": "data"}, "its own backtest"),
    ],
)
def test_a_stage_refuses_a_family_that_it_cannot_serve(stage, expected, cluster):
    data = {"kind": "load", "source": str(FORMAT_1 / "sales.csv"), "target": "amount"}
    with pytest.raises(woodlot.InputError, match=expected):
        woodlot.run({"cluster": cluster, "stages": {"data": data, "stage": stage}})


@pytest.mark.parametrize("family", ["forest", "boost", "linear", "forecaster"])
def test_derived_columns_calibration_and_gaps_are_read_as_they_were_stored(family, tmp_path):
    """The rows span a change of clocks, and have long integers and blank covariates."""
    directory = FORMAT_1.with_name("format3")
    expected = json.loads((directory / "expected.json").read_text())[family]
    source, step = ("daily.csv", 1) if family == "forecaster" else ("trips.parquet", 4)
    woodlot.load_model(directory / family).save(tmp_path / "copy")
    for model in map(woodlot.load_model, (directory / family, tmp_path / "copy")):
        actual = model.predict_table(directory / source)[expected["column"]].to_pylist()[::step]
        assert model.digest == expected["digest"]
        assert actual == pytest.approx(expected["values"], rel=1e-9)
