import numpy as np
import pytest
from sklearn import metrics as peer

import woodlot
from tests.pipelines import generate_sales
from woodlot import notices
from woodlot.compute.dask_executor import DaskExecutor
from woodlot.data.load.loader import load
from woodlot.executor import ThreadExecutor
from woodlot.forest.training import ForestLearner
from woodlot.models import evaluation
from woodlot.schemas.stages.forest import ForestSettings
from woodlot.schemas.stages.load import Load


@pytest.fixture
def load_table(tmp_path):
    def load_table(frame, target, name):
        frame.to_parquet(tmp_path / f"{name}.parquet")
        features = [
            column_name for column_name in ("price", "visits", "region") if column_name != target
        ]
        settings = Load(source=str(tmp_path / f"{name}.parquet"), target=target, features=features)
        with notices.collect():
            return load(settings, str(tmp_path / name), ThreadExecutor(1))

    return load_table


@pytest.fixture
def train_model(load_table, tmp_path):
    def train_model(target, **settings):
        rows, directory = load_table(generate_sales(), target, "train"), str(tmp_path / "model")
        cache = lambda key: str(tmp_path / key)  # noqa: E731
        ForestLearner(cache).fit(rows, ForestSettings(**settings), ThreadExecutor(1)).save(
            directory
        )
        return directory

    return train_model


@pytest.mark.filterwarnings("ignore::woodlot.notices.WoodlotWarning")
@pytest.mark.parametrize("target", ["bought", "region", "amount"])
def test_either_broadcast_gives_the_single_process_result(
    target, train_model, load_table, dask_client, monkeypatch
):
    directory, test = (
        train_model(target, trees=7),
        load_table(generate_sales(seed=1), target, "test"),
    )
    alone = evaluation.evaluate(directory, test, ThreadExecutor(1), "model")
    monkeypatch.setattr(evaluation, "_BATCH_CELLS", 500)
    for executor in (DaskExecutor(dask_client), ThreadExecutor(9)):
        for broadcast in ("rows", "model"):
            assert evaluation.evaluate(directory, test, executor, broadcast) == {
                **alone,
                "broadcast": broadcast,
            }


def test_the_smaller_side_is_what_travels(train_model, load_table):
    directory = train_model("bought", trees=10)
    few, many = (
        load_table(generate_sales(20, 1), "bought", "few"),
        load_table(generate_sales(20_000, 1), "bought", "many"),
    )
    broadcasts = [
        evaluation.evaluate(directory, rows, ThreadExecutor())["broadcast"] for rows in (few, many)
    ]
    assert broadcasts == ["rows", "model"]


def test_metrics_honour_the_positive_class_and_threshold(train_model, load_table):
    directory, new = (
        train_model("bought", trees=30, positive="no", threshold=0.8),
        generate_sales(seed=1),
    )
    scores = evaluation.evaluate(directory, load_table(new, "bought", "test"), ThreadExecutor())
    probabilities = woodlot.load_model(directory).predict_proba(new)
    is_no, said_no = new.bought == "no", probabilities[:, 0] >= 0.8
    assert scores["metrics"] == pytest.approx(
        {
            "accuracy": peer.accuracy_score(is_no, said_no),
            "balanced_accuracy": peer.balanced_accuracy_score(is_no, said_no),
            "auc": peer.roc_auc_score(is_no, probabilities[:, 0]),
            "average_precision": peer.average_precision_score(is_no, probabilities[:, 0]),
            "precision": peer.precision_score(is_no, said_no),
            "recall": peer.recall_score(is_no, said_no),
            "log_loss": -np.log(np.where(is_no, *probabilities.T).clip(1e-15)).mean(),
        }
    )
    assert scores["baseline"]["accuracy"] == pytest.approx(
        (new.bought == generate_sales().bought.mode()[0]).mean()
    )
    assert (
        scores["figures"]["confusion"]["counts"] == peer.confusion_matrix(~is_no, ~said_no).tolist()
    )
    assert scores["figures"]["per_class"][0]["f1"] == pytest.approx(peer.f1_score(is_no, said_no))


def test_what_training_never_saw_is_counted_once(train_model, load_table):
    new = generate_sales(seed=1)
    new.loc[:4, "region"] = "centre"
    new.loc[:2, "bought"] = "perhaps"
    directory, test = train_model("bought", trees=6), load_table(new, "bought", "test")
    with notices.collect() as emitted:
        evaluation.evaluate(directory, test, ThreadExecutor(3), "rows")
    messages = {notice.code: notice.message for notice in emitted}
    assert '5 rows in "region"' in messages["unseen_category"]
    assert messages["unknown_labels"].startswith("3 test rows")


def test_labels_that_never_agree_are_an_error_and_not_accuracy_zero(train_model, load_table):
    dotted = generate_sales(seed=1).assign(bought=lambda frame: frame.bought + ".")
    with pytest.raises(woodlot.InputError, match=r'"no", "yes".*"no\.", "yes\."'):
        evaluation.evaluate(
            train_model("bought", trees=2), load_table(dotted, "bought", "t"), ThreadExecutor()
        )
