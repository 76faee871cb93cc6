import pickle

import numpy as np
import pytest
from scipy.special import expit, softmax

from tests.boost.random_trees import (
    FEATURES,
    LINKS,
    NUMBERS,
    build_model,
    compute_reference_margins,
    generate_model,
    generate_rows,
    generate_tree,
    get_leaf_values,
)
from woodlot.boost.model import BoostModel
from woodlot.errors import InputError, WoodlotError
from woodlot.kernels.flags import FLAG_BITS
from woodlot.trees.binning.features import Feature, build_feature_matrix
from woodlot.trees.ensemble.nodes import Nodes

pytestmark = pytest.mark.filterwarnings("ignore::woodlot.notices.WoodlotWarning")
ROWS = generate_rows(700)
MANY = [Feature(f"x{n}", edges=np.linspace(-2, 2, 3 * n)) for n in range(37)]


@pytest.mark.parametrize("link", LINKS)
def test_answers_are_the_link_of_the_base_and_the_sum_of_leaves(link):
    model = generate_model(link)
    margins = compute_reference_margins(model, ROWS)
    np.testing.assert_array_equal(model.margins(ROWS), margins)
    if not model.classes:
        expected = np.exp(margins) if link == "exp" else margins
        np.testing.assert_allclose(model.predict(ROWS), expected[:, 0], rtol=1e-13)
        return
    expected = expit(margins * [-1, 1]) if link == "logistic" else softmax(margins, axis=1)
    np.testing.assert_allclose(model.predict_proba(ROWS), expected, rtol=1e-13)
    assert model.predict(ROWS).tolist() == [model.classes[i] for i in expected.argmax(axis=1)]
    assert model.predict_table(ROWS)["prediction"].to_pylist() == model.predict(ROWS).tolist()


def test_one_class_is_certain_and_no_trees_leave_the_base():
    model = generate_model("logistic", classes=("only",))
    assert model.predict_proba(ROWS[:2]).tolist() == [[1], [1]]
    assert build_model([], "softmax").margins(ROWS[:1]).tolist() == [[0.25, -0.125, -0.5]]


def generate_uneven_trees(largest):
    random = np.random.default_rng(0)
    trees = [generate_tree(random, FEATURES, 20) for _ in range(8)]
    return [*trees, generate_tree(random, FEATURES, 2, largest)]


@pytest.mark.parametrize(("largest", "digits"), [(1, 1), (1e9, 2), (1e30, 4)])
def test_a_typical_leaf_keeps_its_bits_beside_a_huge_one(largest, digits):
    trees = generate_uneven_trees(largest)
    model, values = build_model(trees), build_feature_matrix(FEATURES, ROWS)
    assert model.output.digits == digits
    leaf_values = get_leaf_values(model.nodes[0], FEATURES, values) * model.output.unit
    np.testing.assert_allclose(
        leaf_values, get_leaf_values(trees[0], FEATURES, values), 0, 0.1 * 2**-24
    )
    np.testing.assert_allclose(
        model.margins(ROWS), compute_reference_margins(model, ROWS), rtol=1e-14
    )


def test_an_infinite_leaf_is_refused():
    with pytest.raises(InputError, match="infinite"):
        build_model(generate_uneven_trees(np.inf))


def test_a_stored_model_and_its_shares_answer_alike(tmp_path):
    model = generate_model("softmax")
    model.save(tmp_path)
    for reloaded in (BoostModel.load(tmp_path), pickle.loads(pickle.dumps(model))):
        assert reloaded.digest == model.digest
        assert reloaded.predict_table(ROWS) == model.predict_table(ROWS)
    for count in (4, 25):
        model_shards = [BoostModel.load_shard(tmp_path, index, count) for index in range(count)]
        votes = sum(model_shard.predict_partial_sums(ROWS) for model_shard in model_shards)
        assert model_shards[1].finalize_predictions(votes) == model.predict_table(ROWS)
    assert model_shards[1].describe()["summary"] == "6 rounds, 18 trees, 528 nodes"
    with pytest.raises(WoodlotError, match="model shard"):
        model_shards[1].margins(ROWS)


def test_the_digest_covers_the_link():
    assert generate_model("exp").digest != generate_model("identity").digest


@pytest.mark.parametrize("link", ["logistic", "softmax"])
def test_every_device_gives_the_same_votes(link, device, tmp_path):
    model = build_model(generate_uneven_trees(1e9), link)
    model.save(tmp_path)
    model_shards = [BoostModel.load_shard(tmp_path, index, 2) for index in range(2)]
    votes = sum(
        model_shard.predict_partial_sums(ROWS[:300], device=device) for model_shard in model_shards
    )
    assert votes.tobytes() == model.predict_partial_sums(ROWS[:300]).tobytes()


@pytest.mark.parametrize("count", [0, 1, 5, 40, 256, 257, 700])
def test_a_row_has_one_answer_in_any_batch(count):
    model = generate_model("softmax", leaves=(31, 1, 256, 257, 600, 255, 2, 2100, 40))
    rows = ROWS[:count]
    np.testing.assert_array_equal(model.margins(rows), compute_reference_margins(model, rows))


@pytest.mark.parametrize("leaves", [256, 400])
def test_a_tree_that_is_one_long_branch_is_added_up(leaves):
    splits = np.arange(leaves - 1)
    node_words = np.column_stack([[-1] * (2 * leaves - 1), np.arange(2 * leaves - 1) * 2] * 2)[
        :, :3
    ]
    node_words[2 * splits] = np.column_stack(
        [[3 << FLAG_BITS] * len(splits), 1 + splits, 1 + 2 * splits]
    )
    values = np.arange(len(node_words), dtype=np.float64)
    model = build_model([Nodes(node_words.astype(np.int32), values.view(np.int32))])
    np.testing.assert_array_equal(model.margins(ROWS), compute_reference_margins(model, ROWS))


@pytest.mark.parametrize("kind", [np.float32, np.float64, np.int16])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("features", [NUMBERS, MANY], ids=["few", "many"])
def test_matrices_of_any_type_and_order_are_compared_exactly(kind, order, features):
    model = generate_model(leaves=(250,) * 12, features=features)
    values = build_feature_matrix(features, generate_rows(1500, features))
    values = np.nan_to_num(values).clip(-5, 5) if kind is np.int16 else values
    with np.errstate(over="ignore"):
        values = values.astype(kind, order=order)
    for rows in (values, values[::-2], values[:3]):
        expected = compute_reference_margins(model, rows.astype(np.float64))
        np.testing.assert_array_equal(model.margins(rows, threads=2), expected)
