"""Forests of cuML's shape: averaged, `<=` on float32, leaf vectors for two classes as well."""

import numpy as np
import pytest
import treelite
from sklearn.ensemble import (
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from treelite import model_builder as building

from tests.forest.tables import generate_mixed_table, store_table
from woodlot import WoodlotError
from woodlot.data.inputs import conform
from woodlot.executor import ThreadExecutor
from woodlot.forest.encoder import Encoder
from woodlot.forest.export.checked import FORMATS, export
from woodlot.forest.model import ForestModel
from woodlot.forest.treelite_import import from_treelite
from woodlot.trees.export.probes import generate_probe_rows

FRAME, TARGETS = generate_mixed_table(500)
pytestmark = pytest.mark.filterwarnings("ignore::woodlot.notices.WoodlotWarning")


def as_cuml_would(forest, x, width):
    """Its thresholds are values from the data, so rows lie exactly on them."""
    builder = building.ModelBuilder(
        threshold_type="float32",
        leaf_output_type="float32",
        metadata=building.Metadata(
            x.shape[1], "kMultiClf" if width > 1 else "kRegressor", True, 1, [width], (1, width)
        ),
        tree_annotation=building.TreeAnnotation(3, [0] * 3, [-1 if width > 1 else 0] * 3),
        postprocessor=building.PostProcessorFunc(
            "identity_multiclass" if width > 1 else "identity"
        ),
        base_scores=[0.0] * width,
    )
    for tree in (estimator.tree_ for estimator in forest):
        builder.start_tree()
        for node, feature in enumerate(tree.feature.tolist()):
            builder.start_node(node)
            if feature < 0:
                value = tree.value[node, 0].tolist()
                builder.leaf(value if width > 1 else value[0])
            else:
                limit = x[x[:, feature] <= tree.threshold[node], feature].max()
                builder.numerical_test(
                    feature,
                    float(limit),
                    default_left=True,
                    opname="<=",
                    left_child_key=int(tree.children_left[node]),
                    right_child_key=int(tree.children_right[node]),
                )
            builder.data_count(int(tree.n_node_samples[node]))
            builder.end_node()
        builder.end_tree()
    return builder.commit()


def encode_table(directory, kind):
    table = store_table(directory, FRAME, TARGETS[kind], parts=3)
    encoder = Encoder.fit(table, ThreadExecutor(2))
    return encoder, encoder.encode(table.read()), encoder.encode_targets(table.read())


@pytest.mark.parametrize("kind", TARGETS)
def test_an_imported_forest_takes_raw_rows_and_predicts_as_its_source(tmp_path, kind):
    encoder, x, y = encode_table(tmp_path / "table", kind)
    assert x.dtype == np.float32
    assert np.isfinite(x).all()
    learner = RandomForestRegressor if kind == "number" else RandomForestClassifier
    forest = learner(3, max_depth=7, random_state=0).fit(x, y)
    source = as_cuml_would(forest, x, max(1, len(encoder.classes)))
    from_treelite(source.serialize_bytes(), encoder, {"engine": "cuda"}).save(tmp_path / "model")
    model = ForestModel.load(tmp_path / "model")

    for rows in (conform(FRAME, model.columns), generate_probe_rows(model)):
        expected = treelite.gtil.predict(source, encoder.encode(rows)).reshape(rows.num_rows, -1)
        np.testing.assert_allclose(
            model.predict_from_votes(model.predict_partial_sums(rows)), expected, atol=1e-5
        )
    assert model.trees[0].root.rows == forest[0].tree_.n_node_samples[0]
    assert {"engine", "baseline", "settings"} <= set(model.describe())
    assert set(export(model, tmp_path / "export", FORMATS, FRAME).differences) == set(FORMATS)


def test_classes_that_training_lacked_get_no_votes(tmp_path):
    encoder, x, y = encode_table(tmp_path / "table", "many")
    forest = RandomForestClassifier(3, max_depth=4).fit(x[y != 1], y[y != 1])
    model = from_treelite(treelite.sklearn.import_model(forest), encoder, labels=[0, 2, 3, 4])
    expected = np.insert(forest.predict_proba(x), 1, 0, axis=1)
    np.testing.assert_allclose(model.predict_proba(FRAME), expected, atol=1e-6)


def test_boosted_trees_are_refused(tmp_path):
    encoder, x, y = encode_table(tmp_path / "table", "number")
    boosted = treelite.sklearn.import_model(GradientBoostingRegressor(n_estimators=2).fit(x, y))
    with pytest.raises(WoodlotError, match="no average"):
        from_treelite(boosted, encoder)
