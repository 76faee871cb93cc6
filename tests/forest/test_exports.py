import json

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import treelite

from tests.forest.tables import generate_mixed_table
from woodlot import ForestClassifier, ForestRegressor, InputError, WoodlotError, notices
from woodlot.forest.export.checked import FORMATS, export
from woodlot.schemas.stages.export import Export
from woodlot.tasks.kind import Outcome
from woodlot.tasks.stages.export import deliver
from woodlot.trees.export import treelite as treelite_export

FRAME, TARGETS = generate_mixed_table()
NEW = generate_mixed_table(400, seed=1)[0]
NEW.loc[::9, "town"] = "Atlantis"
CASES = {
    "number": ("number", {}),
    "two": ("two", {"max_depth": 6}),
    "threshold": ("many", {"positive": 12, "threshold": 0.2, "max_depth": 6}),
    "pure leaves": ("many", {}),
    "no splits": ("many", {"min_samples_leaf": 5000}),
}


@pytest.fixture(scope="module", params=CASES)
def exported(request, tmp_path_factory):
    kind, settings = CASES[request.param]
    estimator = ForestRegressor if kind == "number" else ForestClassifier
    model = estimator(6, random_state=0, **settings).fit(FRAME, TARGETS[kind]).model_
    with notices.collect():
        expected = model.predict_proba(NEW) if model.classes else model.predict(NEW)
        done = export(model, tmp_path_factory.mktemp("export"), FORMATS, NEW)
        return model, done, expected, model.predict(NEW)


def encode_by_mapping(mapping, frame):
    """What a user would write from the mapping file alone."""
    columns = []
    for mapped_input in mapping["inputs"]:
        values = frame[mapped_input["column"]]
        if mapped_input["type"] == "category":
            values = values.map(
                {name: code for code, name in enumerate(mapped_input["categories"])}
            )
        elif mapped_input.get("part") == "hour":
            values = values.dt.hour + values.dt.minute / 60
        elif "part" in mapped_input:
            values = getattr(values.dt, mapped_input["part"])
        columns.append(values.to_numpy(float))
    return np.column_stack(columns)


def test_treelite_predicts_as_the_model_from_the_mapping_file_alone(exported):
    _, done, expected, _ = exported
    with open(done.files["treelite_mapping"]) as file:
        inputs = encode_by_mapping(json.load(file), NEW)
    predictions = treelite.gtil.predict(treelite.Model.deserialize(done.files["treelite"]), inputs)
    np.testing.assert_allclose(predictions.reshape(expected.shape), expected, atol=1e-6)
    assert done.rows == len(NEW)


def test_onnx_predicts_as_the_model_from_raw_columns(exported):
    model, done, expected, predicted = exported
    onnx.checker.check_model(done.files["onnx"], full_check=True)
    inputs = {name: NEW[name].to_numpy(float) for name in ("size", "serial", "member")}
    inputs["town"] = NEW["town"].fillna("").to_numpy(object)
    inputs["seen"] = NEW["seen"].to_numpy("datetime64[us]").view(np.int64)
    results = onnxruntime.InferenceSession(done.files["onnx"]).run(None, inputs)
    np.testing.assert_allclose(results[-1], expected, atol=1e-6)
    if model.classes:
        np.testing.assert_array_equal(results[0], predicted)


def test_json_trees_are_one_strict_document(exported):
    model, done, _, _ = exported
    with open(done.files["json"]) as file:
        stored = json.load(file, parse_constant=pytest.fail)
    assert [tree["rows"][0] for tree in stored["trees"]] == [tree.root.rows for tree in model.trees]


def test_treelite_says_that_it_cannot_hold_a_threshold(tmp_path):
    model = ForestClassifier(2, positive="yes", threshold=0.2).fit(FRAME, TARGETS["two"]).model_
    with notices.collect() as reported:
        export(model, tmp_path)
    assert [notice.code for notice in reported] == ["export_limit"]
    assert json.loads((tmp_path / "model.treelite.json").read_text())["outputs"]["threshold"] == 0.2


def test_awkward_names_empty_columns_and_boolean_labels_export(tmp_path):
    frame = pd.DataFrame({"prediction": [1.0, 2, 3, 4], "a b": list("xxxx"), "constant_0": np.nan})
    model = ForestClassifier(3, bootstrap=False).fit(frame, frame["prediction"] > 2).model_
    assert max(export(model, tmp_path, FORMATS, frame).differences.values()) == 0


def test_an_export_that_differs_only_on_a_threshold_is_not_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(treelite_export, "_AT_MOST", 2)
    x = np.arange(50.0)[:, None]
    with pytest.raises(WoodlotError, match="disagrees with the model"):
        export(ForestRegressor(2).fit(x, x[:, 0]).model_, tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_an_unknown_format_is_refused(exported, tmp_path):
    with pytest.raises(InputError, match='Did you mean "onnx"'):
        export(exported[0], tmp_path, ["onx"])


def test_exports_are_copied_to_the_users_directory(exported, tmp_path):
    outcome = Outcome("", summary={"exports": exported[1].files})
    delivered = deliver(Export(model="forest", out=tmp_path / "out"), outcome).summary["exports"]
    assert sorted(delivered.values()) == sorted(map(str, (tmp_path / "out").iterdir()))
    assert len(delivered) == 4
