import gzip

import numpy as np
import pytest
from sklearn.datasets import load_svmlight_file

from woodlot import notices
from woodlot.data.load.inspection import inspect
from woodlot.data.read.formats import libsvm
from woodlot.data.types.sparse import Entries, format_rows
from woodlot.errors import InputError
from woodlot.executor import ThreadExecutor
from woodlot.models.evaluation import evaluate
from woodlot.models.scoring import ScoringJob, score
from woodlot.schemas.read_options import ReadOptions

CLEAN = "1 0:1 3:0.5\n0 1:2\n1\n0 1:1 2:-1\n"


@pytest.mark.parametrize(
    "text",
    [
        "1 3:0.5 0:1\n0 1:2\n1\n0 2:-1 1:1",
        "1 qid:1 0:1 3:0.5\n0 qid:1 1:2\n1 qid:2\n0 qid:2 1:1 2:-1\n",
        "# made by assignment\n1 0:1 3:0.5 # 9:9\n\n0 1:2#x\n1 # empty\n0 1:1 2:-1\n",
        "\ufeff+1\t0:1.0  3:5e-1 \r\n0 1:+2 7:0\r\n1 \r\n0 1:1 2:-1.\r\n",
        "1 0:0:1 1:3:0.5\n0 0:1:2\n1\n0 0:1:1 4:2:-1\n",
        gzip.compress(CLEAN.encode()),
    ],
    ids=["unsorted", "qid", "comments", "spelling", "libffm", "gzip"],
)
def test_ways_of_writing_rows_give_one_table(trainer, text):
    table = trainer.load(trainer.write_file(text))
    assert format_rows(table.read()["features"]) == ["0:1 3:0.5", "1:2", "", "1:1 2:-1"]
    assert (table.target, table.classes) == ("label", (0, 1))
    assert table.digest == trainer.load(trainer.write_file(CLEAN)).digest
    assert table.digest != trainer.load(trainer.write_file(CLEAN.replace("1:2", "2:2"))).digest


def test_agaricus_reads_as_in_scikit_learn_whatever_the_blocks(trainer, shared_data, monkeypatch):
    path = str(shared_data / "agaricus/agaricus.txt.train")
    single_block = trainer.load(path)
    monkeypatch.setattr(libsvm, "_BLOCK_BYTES", 100_003)
    table = trainer.load(path)
    matrix, labels = load_svmlight_file(path, zero_based=True)
    entries = Entries.from_column(table.read()["features"])
    assert len(table.parts) > 5
    assert table.digest == single_block.digest
    assert np.array_equal(entries.starts, matrix.indptr)
    assert np.array_equal(entries.indices, matrix.indices)
    assert np.array_equal(table.read()["label"], labels)


@pytest.mark.parametrize("token", ["7:x", "7", "7:nan", "7:1e99", "-7:1", f"{2**64}:1"])
def test_a_damaged_row_is_placed_or_dropped(trainer, monkeypatch, token):
    monkeypatch.setattr(libsvm, "_BLOCK_BYTES", 200)
    path = trainer.write_file(CLEAN * 20 + f"# note\n1 2:1 {token}\n" + CLEAN)
    with pytest.raises(InputError, match="line 82.*index:value"):
        trainer.load(path)
    assert trainer.load(path, on_invalid="drop").rows == 84


def test_times_of_day_in_a_csv_are_not_sparse_text(trainer):
    for text in ("n at\n1 12:30\n2 13:45\n", "1,12:30\n2,13:45\n"):
        with notices.collect():
            summary = inspect([trainer.write_file(text)], ReadOptions(), ThreadExecutor(1))
        assert "sparse" not in [column.type for column in summary.columns]


def test_two_labels_give_the_same_weights_however_written(trainer):
    probabilities = []
    for labels in [(0, 1), ("-1", "+1"), (1, 2)]:
        path = trainer.write_clicks(300, labels=labels)
        predictions = trainer.train(trainer.load(path)).predict_table(path)
        assert set(predictions["prediction"].to_pylist()) == set(map(int, labels))
        probabilities.append(predictions.column(2).to_pylist())
    assert probabilities[0] == probabilities[1] == probabilities[2]


def test_huge_indices_cost_no_more_than_small_ones(trainer):
    def compute_margins(*indices):
        rows = "1 {0}:1 {2}:1\n0 {1}:1\n1 {2}:2\n0 {0}:1 {1}:3\n".format(*indices)
        model = trainer.train(trainer.load(path := trainer.write_file(rows)))
        assert model.describe()["weights"] == 3
        return model.compute_margins(path).tolist()

    assert (
        compute_margins(0, 1, 2)
        == compute_margins(1, 2, 3)
        == compute_margins(2**32, 2**63, 2**64 - 1)
    )


def test_unseen_features_are_ignored_and_counted(trainer):
    table = trainer.load(trainer.write_file(CLEAN))
    model = trainer.train(table)
    directory, wider = (
        model.weights.vocabulary.directory,
        trainer.write_file("1 0:1 9:5\n0 1:1 9:1 99:1\n"),
    )
    with notices.collect():
        assert np.array_equal(
            model.compute_margins(wider), model.compute_margins({"features": ["0:1", "1:1"]})
        )
    test, out = trainer.load(wider, like=table), str(trainer.directory / "out.csv")
    for use in (
        lambda: model.predict(wider),
        lambda: evaluate(directory, test, ThreadExecutor(1)),
        lambda: score(
            ScoringJob(directory, [wider], out), str(trainer.create_path()), ThreadExecutor(1)
        ),
        lambda: score(
            ScoringJob(directory, test, out), str(trainer.create_path()), ThreadExecutor(1)
        ),
    ):
        with notices.collect() as emitted:
            use()
        assert "Ignored 3 values of features unseen in training." in [n.message for n in emitted]


def test_rows_to_score_need_no_labels(trainer):
    model = trainer.train(trainer.load(trainer.write_file(CLEAN)))
    assert model.predict(trainer.write_file("0:1 3:0.5\n1:2\n")).tolist() == [1, 0]
