import pytest

from woodlot.errors import WoodlotError
from woodlot.linear.server import ServerLost
from woodlot.linear.solvers.checkpoints import Checkpoints


def test_lost_servers_stop_training_only_if_it_gets_no_further(trainer, monkeypatch):
    def save_and_lose(*args):
        save(*args)
        raise ServerLost("A server was lost.")

    def lose(*_):
        raise ServerLost("A server was lost.")

    table, save = trainer.load(trainer.write_clicks(300, 20)), Checkpoints.save
    settings = {"solver": "adagrad", "epochs": 8, "checkpoint_seconds": 0, "early_stopping": None}
    expected = trainer.train(table, **settings).digest
    monkeypatch.setattr(Checkpoints, "save", save_and_lose)
    assert trainer.train(table, **settings).digest == expected
    assert trainer.codes.count("resumed") > 5
    monkeypatch.setattr(Checkpoints, "save", lose)
    with pytest.raises(WoodlotError, match="5 losses"):
        trainer.train(table, **settings)
