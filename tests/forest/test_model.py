import json
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.forest.tables import generate_mixed_table
from woodlot import (
    BoostRegressor,
    ForestClassifier,
    ForestRegressor,
    InputError,
    WoodlotError,
    notices,
)
from woodlot.forest.model import ForestModel
from woodlot.models.interface import Ensemble, Model
from woodlot.trees.ensemble.nodes import Nodes

FRAME, TARGETS = generate_mixed_table()


@pytest.fixture(scope="module", params=TARGETS)
def model(request):
    kind = ForestRegressor if request.param == "number" else ForestClassifier
    return kind(7, max_depth=7, random_state=0).fit(FRAME, TARGETS[request.param]).model_


def test_a_saved_model_comes_back_the_same(model, tmp_path):
    model.save(tmp_path)
    loaded = ForestModel.load(tmp_path)
    assert isinstance(loaded, Model)
    assert isinstance(loaded, Ensemble)
    assert (loaded.digest, loaded.describe()) == (model.digest, model.describe())
    assert loaded.predict_table(FRAME) == model.predict_table(FRAME)
    assert loaded.predict(FRAME).tolist() == model.predict_table(FRAME)["prediction"].to_pylist()
    assert pickle.loads(pickle.dumps(loaded)).predict_table(FRAME) == model.predict_table(FRAME)


@pytest.mark.parametrize("count", [2, 10])
def test_shares_of_the_trees_add_up_to_the_whole(model, tmp_path, count):
    model.save(tmp_path)
    model_shards = [ForestModel.load_shard(tmp_path, index, count) for index in range(count)]
    assert model_shards[0].finalize_predictions(
        sum(model_shard.predict_partial_sums(FRAME) for model_shard in model_shards)
    ) == model.predict_table(FRAME)
    with pytest.raises(WoodlotError, match="model shard"):
        model_shards[-1].predict(FRAME)


def test_a_row_gets_the_same_answer_in_any_company(model):
    together = model.predict_partial_sums(FRAME, threads=3)
    complete = FRAME.notna().all(axis=1).to_numpy()
    np.testing.assert_array_equal(
        model.predict_partial_sums(FRAME[complete], threads=1), together[complete]
    )
    np.testing.assert_array_equal(
        model.predict_partial_sums(FRAME.iloc[[9], ::-1].assign(more=1)), together[[9]]
    )
    assert model.predict_table(FRAME[:0]).num_rows == 0


def test_an_unseen_category_goes_where_a_missing_one_does_and_is_counted(model):
    with notices.collect() as reported:
        unseen = model.predict_partial_sums(FRAME.assign(town="Atlantis"))
    np.testing.assert_array_equal(unseen, model.predict_partial_sums(FRAME.assign(town=None)))
    assert any("town" in notice.message for notice in reported)


@pytest.mark.parametrize("name", ["trees.bin", "edges.bin"])
@pytest.mark.parametrize("damage", ["cut", "flip", "remove"])
def test_a_damaged_file_is_an_error(model, tmp_path, name, damage):
    model.save(tmp_path)
    content = bytearray((tmp_path / name).read_bytes())
    content[40] ^= 0x55
    (tmp_path / name).write_bytes(content[:-5] if damage == "cut" else content)
    if damage == "remove":
        (tmp_path / name).unlink()
    with pytest.raises(InputError, match="is damaged"):
        ForestModel.load(tmp_path)


def test_an_edited_description_is_an_error(model, tmp_path):
    model.save(tmp_path)
    stored = json.loads((tmp_path / "model.json").read_text())
    del stored["checksum"]  # As the first release wrote it.
    (tmp_path / "model.json").write_text(json.dumps({**stored, "trees": stored["trees"][1:]}))
    with pytest.raises(InputError, match="does not match its digest"):
        ForestModel.load(tmp_path)


def test_wrong_nodes_with_a_right_checksum_are_refused_or_harmless(model, tmp_path):
    random, tree, refused = np.random.default_rng(0), model.nodes[0], 0
    for _ in range(60):
        node_words, extras = tree.records.copy(), tree.extras.copy()
        array = extras if random.random() < 0.3 else node_words.ravel()
        array[random.integers(len(array))] = random.choice([-(2**31), -1, 0, 2, 999, 2**31 - 1])
        replace(model, nodes=(Nodes(node_words, extras),)).save(tmp_path)
        try:
            assert len(ForestModel.load(tmp_path).predict_partial_sums(FRAME)) == len(FRAME)
        except InputError:
            refused += 1
    assert refused > 10


def test_a_directory_that_is_no_model_is_named(tmp_path):
    with pytest.raises(InputError, match="is not a model"):
        ForestModel.load(tmp_path)


def test_loading_and_predicting_import_neither_prefect_nor_dask(tmp_path):
    ForestClassifier(2).fit(pd.DataFrame({"a": [1, 2, 3, 4]}), [0, 0, 1, 1]).save(tmp_path)
    program = (
        "import sys; from woodlot.forest.model import ForestModel;"
        "ForestModel.load(sys.argv[1]).predict([{'a': 1}]);"
        "assert not {'prefect', 'dask', 'distributed', 'sklearn'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path], check=True)


@pytest.mark.parametrize("kind", [ForestRegressor, BoostRegressor])
def test_a_requests_one_row_gets_the_answer_that_it_has_among_many(kind):
    frame, targets = generate_mixed_table(300)
    frame = frame[["size", "serial", "town"]]
    model = kind(5).fit(frame, targets["number"]).model_
    rows = [{name: [cell] for name, cell in row.items()} for row in frame.to_dict("records")]
    assert all(model.inputs.read_small_batch(row) is not None for row in rows)
    assert [model.predict(row)[0] for row in rows] == model.predict(frame).tolist()


@pytest.mark.filterwarnings("ignore::woodlot.notices.WoodlotWarning")
def test_a_requests_nulls_booleans_and_codes_are_read_as_in_a_table():
    frame, targets = generate_mixed_table(300)
    codes = pd.Categorical(
        np.where(frame.index % 9, (frame.serial % 4).astype(float).astype(str), None)
    )
    frame = frame[["size", "member", "town"]].assign(code=codes)
    model = BoostRegressor(20).fit(frame, targets["number"] + codes.codes).model_
    records = json.loads(frame.to_json(orient="records", double_precision=15))
    rows = [{name: [cell] for name, cell in record.items()} for record in records]
    assert all(model.inputs.read_small_batch(row) for row in rows)
    expected = model.inputs.read(records).to_pylist()
    assert [model.inputs.read(row).to_pylist()[0] for row in rows] == expected
    assert [model.predict(row)[0] for row in rows] == model.predict(records).tolist()
    unseen = {**rows[0], "town": ["  an unseen town "]}
    assert model.inputs.read(unseen).to_pylist() == [{**expected[0], "town": "an unseen town"}]
