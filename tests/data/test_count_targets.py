"""Whether a target of a few whole numbers is regressed, classified or refused."""

from collections import Counter

import numpy as np
import pytest

from tests.pipelines import build_plan
from woodlot.data.load.count_targets import classify_target

RANDOM = np.random.default_rng(0)


def create_csv(frequencies):
    values = np.random.default_rng(0).permutation(np.repeat(range(len(frequencies)), frequencies))
    return "x,y\n" + "".join(f"{index % 7},{value}\n" for index, value in enumerate(values))


@pytest.mark.parametrize(
    "values",
    [
        RANDOM.poisson(RANDOM.random(2000) * 1.2).clip(0, 4),
        RANDOM.poisson(3, 500),
        RANDOM.poisson(10, 5000),
        RANDOM.negative_binomial(1, 0.4, 1000),
        np.repeat(range(5), [63232, 4333, 271, 18, 2]),
    ],
)
def test_values_that_thin_out_are_a_count(values):
    assert classify_target("y", Counter(values.tolist())) == "count"


@pytest.mark.parametrize(
    ("first", "frequencies"),
    [
        (0, [990, 10]),
        (0, [50, 50, 50]),
        (0, [59, 71, 48]),
        (0, [700, 200, 100]),
        (0, [900, 70, 30]),
        (0, [50, 50, 1]),
        (0, [50, 50, 50, 1]),
        (0, [180] * 10),
        (0, [164, 55, 36, 35, 13]),
        (1, [211, 283, 35, 3, 9, 17, 20]),
        (1, [100, 60, 150, 300, 400]),
        (3, [20, 163, 1457, 2198, 880, 175, 5]),
        (-1, [900, 90, 9]),
        (0, [1636, 42, 21]),
        (0, [12576, 22, 22, 22, 21, 21]),
        (0, [1369, 157, 52, 35, 14, 72]),
        (0, [3286, 1430, 1403, 1354, 1216, 1127, 1028, 985, 980, 802, 686, 664, 300, 148]),
    ],
)
def test_ordinary_integer_labels_stay_labels(first, frequencies):
    assert classify_target("y", Counter(dict(enumerate(frequencies, first)))) == "labels"


@pytest.mark.parametrize(
    "values",
    [
        np.repeat(range(3), [1492, 60, 16]),
        RANDOM.poisson(RANDOM.random(20_000) * 10),
        RANDOM.poisson(3, 2000) * (RANDOM.random(2000) < 0.5),
        1 + RANDOM.poisson(1.2, 2000),
        RANDOM.poisson(np.where(RANDOM.random(5000) < 0.2, 2, 0.2)).clip(0, 4),
        np.repeat(range(9), [608, 209, 28, 16, 18, 5, 0, 0, 7]),
    ],
)
def test_a_count_of_another_shape_is_never_taken_for_labels(values):
    assert classify_target("y", Counter(values.tolist())) != "labels"


def test_a_name_settles_a_doubt():
    frequencies = Counter(dict(enumerate([930, 65, 5])))
    verdicts = [classify_target(name, frequencies) for name in ("y", "ClaimCount", "risk_class")]
    assert verdicts == ["ambiguous", "count", "labels"]
    balanced = Counter(dict(enumerate([50, 50, 50])))
    for name in ("N073", "n_r_ecg", "count_class", "quantity_level"):
        assert classify_target(name, balanced) == "labels"
    assert classify_target("class_count", frequencies) == "count"


def test_a_count_is_regressed_and_a_doubt_is_refused_until_task_is_set(table_loader):
    count = table_loader.read(create_csv([580, 280, 100, 30, 10]), target="y")
    assert (count.table.task, count.table.classes) == ("regress", ())
    assert "as a count" in count.join_messages("task")
    doubtful = create_csv([740, 220, 35, 5])
    assert "Set task: regress" in table_loader.get_error_message(doubtful, target="y")
    assert table_loader.read(doubtful, target="y", task="classify").table.classes == (0, 1, 2, 3)


@pytest.mark.parametrize(
    "trainer",
    [
        {"kind": "boost", "loss": "poisson"},
        {"kind": "tune", "model": "boost", "settings": {"loss": "tweedie"}},
    ],
)
def test_a_loss_for_numbers_regresses_its_table(table_loader, trainer):
    data = {"kind": "load", "source": table_loader.write(create_csv([30, 30, 30])), "target": "y"}
    stages = {"data": data, "other": dict(data), "split": {"kind": "split", "table": "data"}}
    prepared = build_plan(stages | {"model": trainer | {"train": "split.train"}}).prepared
    assert (prepared["data"].facts.task, prepared["other"].facts.task) == ("regress", "classify")
