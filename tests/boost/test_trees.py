from xml.etree import ElementTree

import numpy as np
import pytest

from tests.boost.random_trees import generate_model, generate_rows
from woodlot.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::woodlot.notices.WoodlotWarning")
ROWS = generate_rows(20)


def test_single_trees_add_up_to_the_margins():
    model = generate_model("softmax", positive=1, threshold=0.2)
    added = np.array([tree.predict(ROWS) for tree in model.trees])
    margins = added.reshape(model.rounds, 3, -1).sum(axis=0).T + model.output.base
    np.testing.assert_array_equal(margins, model.margins(ROWS))
    assert model.trees[4].path(ROWS[7:8])[-1].node.value == added[4, 7]
    with pytest.raises(InputError, match="no probabilities of its own"):
        model.trees[0].predict_proba(ROWS)


@pytest.mark.parametrize(
    ("link", "role"),
    [
        ("softmax", "round 2, adds to the margin of b"),
        ("logistic", "round 5, adds to the log-odds of b"),
        ("exp", "round 5, adds to the logarithm of the prediction"),
    ],
)
def test_a_tree_says_its_round_and_class_and_signs_its_values(link, role):
    tree = generate_model(link).trees[4]
    assert role in repr(tree)
    assert f"Tree 4: {role}" in ElementTree.fromstring(tree.to_svg()).itertext()
    highest = max(node.value for node in tree)
    assert f" +{highest:.4g}  [3 rows]" in tree.to_text()
