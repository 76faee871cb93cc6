from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data.tables import Result, as_csv
from woodlot import notices
from woodlot.data.table import Table
from woodlot.errors import InputError
from woodlot.executor import ThreadExecutor
from woodlot.learning.sampling import permute_indices
from woodlot.learning.splitting import split
from woodlot.schemas.stages.split import Split

HEADER = ["n", "shop", "day", "y"]
ROWS = [
    [
        i,
        f"s{i % 37}",
        np.datetime64("2024-01-01") + np.timedelta64(i * 7 % 100, "D"),
        "abc"[(i >= 700) + (i >= 950)],
    ]
    for i in range(1000)
]


def divide(table_loader, table, threads=1, **settings):
    with notices.collect() as reported:
        sides = split(
            table,
            Split(table="t", **settings),
            table_loader.create_scratch_directory(),
            ThreadExecutor(threads),
        )
    assert [Table.open(part.folder) for part in sides] == list(sides)
    return [Result(part, {}, reported) for part in sides]


@pytest.fixture
def table(table_loader):
    return table_loader.read(as_csv(ROWS, HEADER), target="y").table


def test_each_class_keeps_its_share_and_each_row_its_order(table_loader, table):
    train, test = divide(table_loader, table)
    assert Counter(test.read_values("y")) == {"a": 140, "b": 50, "c": 10}
    assert sorted(train.read_values("n") + test.read_values("n")) == list(range(1000))
    assert train.read_values("n") == sorted(train.read_values("n"))
    assert train.table.classes == test.table.classes == ("a", "b", "c")


@pytest.mark.parametrize("way", [{}, {"stratify": False}, {"group": "shop"}, {"time": "day"}])
def test_the_split_is_the_same_however_the_table_is_cut(table_loader, table, way):
    for index in range(7):
        table_loader.write(
            as_csv(ROWS[index * 143 : (index + 1) * 143], HEADER), f"cut/{index}.csv"
        )
    cut = table_loader.load(table_loader.directory / "cut", target="y").table
    for complete, parted in zip(
        divide(table_loader, table, **way), divide(table_loader, cut, 2, **way), strict=True
    ):
        assert complete.read_values("n") == parted.read_values("n")
        assert (complete.digest, complete.table.columns) == (parted.digest, parted.table.columns)


def test_the_seed_decides_the_rows(table_loader, table):
    test_sets = [
        set(divide(table_loader, table, seed=seed)[1].read_values("n")) for seed in (1, 1, 2)
    ]
    assert test_sets[0] == test_sets[1]
    assert 20 < len(test_sets[0] & test_sets[2]) < 60  # Independent draws share about 40.


def test_a_side_has_the_digest_of_its_rows(table_loader, table):
    test = divide(table_loader, table)[1]
    repeated = table_loader.read(
        as_csv([ROWS[i] for i in test.read_values("n")], HEADER), target="y"
    )
    assert repeated.digest == test.digest


@given(st.integers(1, 3000), st.integers(0, 2**63))
def test_the_shuffle_is_a_permutation(size, key):
    permutation = permute_indices(
        np.arange(size), np.full(size, size), np.full(size, key, np.uint64)
    )
    assert sorted(permutation) == list(range(size))


@pytest.mark.parametrize("size", [2, 5, 30])
def test_the_shuffle_sends_a_row_anywhere_equally_often(size):
    draws = 30_000
    keys = np.random.default_rng(0).integers(0, 2**64, draws, np.uint64)
    counts = np.bincount(permute_indices(np.ones(draws, int), np.full(draws, size), keys))
    assert np.abs(counts - draws / size).max() < 4.5 * np.sqrt(draws / size)


def test_a_class_with_one_row_stays_in_training(table_loader):
    table = table_loader.read(as_csv([*ROWS[690:710], [0, "s", "", "z"]], HEADER), target="y").table
    for seed in range(5):
        assert "z" in divide(table_loader, table, test=0.9, seed=seed)[0].read_values("y")


def test_the_training_columns_describe_the_training_rows_only(table_loader):
    rows = [[i, "old" if i < 8 else "new", "" if i == 9 else 1, i / 2] for i in range(10)]
    table = table_loader.read(as_csv(rows, ["t", "kind", "x", "y"]), target="y").table
    train, test = (part.table for part in divide(table_loader, table, time="t"))
    assert (train.get_column("kind").categories, train.get_column("x").missing) == (("old",), 0)
    assert (test.get_column("kind").categories, test.get_column("x").missing) == (("new",), 1)


def test_a_group_is_never_on_both_sides(table_loader, table):
    train, test = divide(table_loader, table, group="shop")
    assert not set(train.read_values("shop")) & set(test.read_values("shop"))
    assert 180 <= test.table.rows <= 220


def test_a_split_by_time_holds_out_the_latest_rows(table_loader, table):
    train, test = divide(table_loader, table, time="Day")
    assert max(train.read_values("day")) < min(test.read_values("day"))
    assert test.table.rows == 200


def test_a_lopsided_split_and_a_class_lost_to_the_test_side_are_said(table_loader, table):
    assert '"c"' in divide(table_loader, table, time="n")[0].join_messages("rare_class")
    assert divide(table_loader, table, group="y", test=0.5)[0].join_messages("uneven_split")


@pytest.mark.parametrize(
    ("way", "cause"), [({"time": "shop"}, "read as a category"), ({"group": "shopp"}, '"shop"')]
)
def test_an_unfit_column_is_refused(table_loader, table, way, cause):
    with pytest.raises(InputError, match=cause):
        divide(table_loader, table, **way)


def test_test_rows_that_also_stand_in_training_are_counted(table_loader, table):
    assert not divide(table_loader, table)[0].join_messages("overlap")
    doubled = table_loader.read(as_csv(ROWS * 2, HEADER), target="y").table
    train, test = divide(table_loader, doubled)
    shared = sum(n in set(train.read_values("n")) for n in test.read_values("n"))
    assert f"{shared} of the 400 test rows" in train.join_messages("overlap")
