"""A model that is open while its directory changes."""

import pickle

import pytest

from woodlot.errors import WoodlotError
from woodlot.linear.storage import arrays, weights
from woodlot.models.loading import load_model, load_whole
from woodlot.serve.handler import PredictionHandler
from woodlot.serve.loaded_model import LoadedModel, Options
from woodlot.serve.messages import RequestParser
from woodlot.serve.metrics import Metrics
from woodlot.store import files

ROWS = {"features": ["1:1 2:1", "7:1 9:1"]}


@pytest.fixture(params=["local", "gs"])
def directory(request, tmp_path, monkeypatch):
    arrays._REMOTE_CACHE.clear()  # As in a new process.
    if request.param == "gs":
        request.getfixturevalue("storage")
        return "gs://bucket/served"
    return str(tmp_path / "served")


@pytest.fixture
def models(trainer, directory):
    """Two whose files have the same sizes. The first is saved in the directory."""
    table = trainer.load(trainer.write_clicks())
    old, new = (
        trainer.train(table, epochs=3),
        trainer.train(table, epochs=3, l2=100),
    )
    assert old.predict_table(ROWS) != new.predict_table(ROWS)
    old.save(directory)
    return old, new


def test_a_small_model_outlives_its_directory(models, directory):
    (old, new), opened = models, load_model(directory)
    new.save(directory)
    assert opened.predict_table(ROWS) == old.predict_table(ROWS)
    assert load_model(directory).predict_table(ROWS) == new.predict_table(ROWS)
    opened.save(directory)
    assert load_model(directory).predict_table(ROWS) == old.predict_table(ROWS)
    files.remove(directory)
    assert pickle.loads(pickle.dumps(opened)).predict_table(ROWS) == old.predict_table(ROWS)


@pytest.mark.parametrize("change", ["replaced", "removed"])
def test_a_large_model_refuses_weights_that_are_not_its_own(models, directory, change, monkeypatch):
    monkeypatch.setattr(weights, "MAX_PRELOAD_BYTES", 0)
    opened = load_model(directory)
    models[1].save(directory) if change == "replaced" else files.remove(directory)
    for use in (lambda: opened.predict(ROWS), lambda: opened.save(f"{directory}-copy")):
        with pytest.raises(WoodlotError, match="since the model was opened"):
            use()
    answering = PredictionHandler(Options(), Metrics(bool), None)
    status, body = answering(
        LoadedModel(opened, "1", RequestParser(opened)), b'{"instances": [["1:1"]]}'
    )
    assert (status, b"was opened" in body) == (503, True)


def test_a_large_model_is_saved_in_its_own_directory_unharmed(models, directory, monkeypatch):
    monkeypatch.setattr(weights, "MAX_PRELOAD_BYTES", 0)
    opened = load_model(directory)
    opened.save(directory)
    assert opened.predict_table(ROWS) == models[0].predict_table(ROWS)


def test_a_save_that_is_cut_short_leaves_no_mixture(models, directory, monkeypatch):
    monkeypatch.setattr("woodlot.store.documents.write", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        models[1].save(directory)
    with pytest.raises(WoodlotError, match=r"weights-00000\.bin is damaged"):
        load_model(directory)


def test_a_weight_that_changed_in_place_is_noticed(trainer, monkeypatch):
    monkeypatch.setattr(weights, "MAX_PRELOAD_BYTES", 0)
    model = trainer.train(
        trainer.load(trainer.write_clicks()), directory=str(trainer.directory / "m"), epochs=1
    )
    model.predict(ROWS)
    with open(trainer.directory / "m/weights-00000.bin", "r+b") as file:
        file.write(bytes(8))
    with pytest.raises(WoodlotError, match=r"weights-00000\.bin is damaged"):
        model.predict(ROWS)


def test_a_large_model_is_not_saved_over_another_ones_weights(models, directory, monkeypatch):
    monkeypatch.setattr(weights, "MAX_PRELOAD_BYTES", 0)
    opened = load_model(directory)
    models[1].save(directory)
    with pytest.raises(WoodlotError, match="since the model was opened"):
        opened.save(directory)
    assert load_model(directory).predict_table(ROWS) == models[1].predict_table(ROWS)


def test_a_large_model_is_checked_whole_before_it_is_served(models, directory, monkeypatch):
    monkeypatch.setattr(weights, "MAX_PRELOAD_BYTES", 0)
    address = f"{directory}/weights-00000.bin"
    files.write_bytes(address, bytes(len(files.read_bytes(address))))
    with pytest.raises(WoodlotError, match=r"weights-00000\.bin is damaged"):
        load_whole(directory)
