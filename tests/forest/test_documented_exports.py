"""The examples in docs/export.md, run as they stand."""

import re

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from tests.data.parcels import generate_parcels, load_parcels, train_model
from tests.data.tables import TableLoader
from tests.pipelines import ROOT
from woodlot import ForestRegressor
from woodlot.forest.export.checked import FORMATS, export

pytestmark = pytest.mark.filterwarnings("ignore::woodlot.WoodlotWarning")

PAGE = (ROOT / "docs/export.md").read_text()
READING, TREELITE, ONNX = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
each_example = pytest.mark.parametrize("example", [TREELITE, ONNX], ids=["treelite", "onnx"])


def run_example(example, frame, directory):
    names = {"frame": frame}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        exec(READING + example, names)
    return names["answers"]


def export_model(table, directory):
    model = train_model("forest", table, directory)
    export(model, directory, FORMATS)
    return model, directory


@pytest.fixture(scope="module")
def costs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("costs")
    return export_model(load_parcels(TableLoader(directory)), directory)


@pytest.fixture(scope="module")
def adult(shared_data, tmp_path_factory):
    directory = tmp_path_factory.mktemp("adult")
    return export_model(
        TableLoader(directory).load(shared_data / "adult/adult.data.gz", target="target").table,
        directory,
    )


@each_example
def test_an_export_answers_as_the_model_on_dates_and_untrimmed_text(costs, example):
    model, directory = costs
    text = " " + generate_parcels(200, seed=1) + "\u00a0"
    text.loc[::7, ["kg", "sent", "town", "paid"]] = "", "NA", "Atlantis", "?"
    text.loc[1::7, "sent"] = "2024-02-11T23:30:00-05:00"
    text.loc[2::7, "sent"] = "2023-03-04"
    typed = model.inputs.read(text).to_pandas().assign(town=text["town"]).fillna({"age": -1})
    for frame in (text, typed, text[:1], typed[:1]):
        actual = run_example(example, frame, directory).ravel()
        np.testing.assert_allclose(actual, model.predict(text)[: len(frame)], atol=1e-5)


@each_example
def test_an_export_answers_as_the_model_on_the_adult_test_file(adult, shared_data, example):
    model, directory = adult
    path = shared_data / "adult/adult.test.gz"
    frame = pd.read_csv(path, dtype=str, keep_default_na=False)
    assert frame["work_class"][0] == " Private"
    np.testing.assert_allclose(
        run_example(example, frame, directory), model.predict_proba(path), atol=1e-6
    )


def test_the_onnx_graph_trims_text_itself_however_many_the_categories(tmp_path):
    names = [f"número {number}: {'x' * 20}" for number in range(2000)]
    frame = pd.DataFrame({"name": names * 2})
    model = ForestRegressor(2, random_state=0).fit(frame, np.arange(4000.0) % 2000).model_
    session = onnxruntime.InferenceSession(export(model, tmp_path, ["onnx"]).files["onnx"])
    padded = np.array([f" {name}\t" for name in names] + ["número", ""], object)
    expected = model.predict({"name": [*names, None, None]})
    np.testing.assert_allclose(session.run(None, {"name": padded})[0], expected, atol=1e-3)
    assert len(session.run(None, {"name": padded[:0]})[0]) == 0


@pytest.mark.parametrize(
    "names",
    [["00501", "00777", "12345"], ["00501", "777", "777.0", "A-1"], ["0501", "00501", "-07"]],
)
def test_an_export_finds_a_code_by_the_spellings_that_the_model_does(names, tmp_path):
    frame = pd.DataFrame({"zip": pd.Categorical([*names, None] * 20)})
    model = ForestRegressor(2, random_state=0).fit(frame, frame.zip.cat.codes * 1.5).model_
    session = onnxruntime.InferenceSession(export(model, tmp_path, FORMATS).files["onnx"])
    texts = [*names, "501", " 501.0", "501.00", "0777", "777", "777.0", "777.00", "-7", "5010"]
    expected = model.predict({"zip": texts})
    np.testing.assert_allclose(session.run(None, {"zip": np.array(texts, object)})[0], expected)
    for example in (TREELITE, ONNX):
        actual = run_example(example, pd.DataFrame({"zip": texts}), tmp_path).ravel()
        np.testing.assert_allclose(actual, expected, atol=1e-9)
    assert (expected[len(names)] == expected[0]) == (names[0] == "00501")
