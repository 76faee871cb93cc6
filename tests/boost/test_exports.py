import json

import numpy as np
import pytest
import treelite

from tests.boost.random_trees import FEATURES, LINKS, generate_model, generate_rows
from woodlot.errors import WoodlotError
from woodlot.forest.export.checked import FORMATS
from woodlot.models.interface import Exportable
from woodlot.trees.binning.features import build_feature_matrix
from woodlot.trees.export import treelite as treelite_export

pytestmark = pytest.mark.filterwarnings("ignore::woodlot.notices.WoodlotWarning")
ROWS = generate_rows(100)


@pytest.mark.parametrize(
    ("link", "overrides"),
    [
        *((link, {}) for link in LINKS),
        ("logistic", {"positive": 0, "threshold": 0.3}),
        ("softmax", {"positive": 2, "threshold": 0.2}),
        ("logistic", {"classes": ("only",)}),
    ],
)
def test_every_format_answers_as_the_model_does(link, overrides, tmp_path):
    model = generate_model(link, **overrides)
    assert isinstance(model, Exportable)
    done = model.export(tmp_path, FORMATS, ROWS, 1)
    assert done.differences.keys() == FORMATS.keys()
    assert max(done.differences["json"], done.differences["onnx"]) < 1e-12


def test_two_classes_have_one_output_in_treelite_and_its_margins_are_exact(tmp_path):
    model = generate_model("logistic")
    exported_files = model.export(tmp_path, ["treelite"], None, 1).files
    loaded = treelite.Model.deserialize(exported_files["treelite"])
    margins = treelite.gtil.predict(
        loaded, build_feature_matrix(FEATURES, ROWS), nthread=1, pred_margin=True
    )
    np.testing.assert_array_equal(margins[:, 0], model.margins(ROWS))
    with open(exported_files["treelite_mapping"]) as file:
        assert "second" in json.load(file)["outputs"]["value"]


def test_an_export_that_differs_only_on_a_threshold_is_not_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(treelite_export, "_AT_MOST", 2)
    with pytest.raises(WoodlotError, match="disagrees with the model"):
        generate_model("softmax").export(tmp_path, ["treelite"], None, 1)
    assert not list(tmp_path.iterdir())
