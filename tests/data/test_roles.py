import numpy as np
import pyarrow as pa
import pytest

from tests.data.tables import HEADER, as_csv, generate_shop
from woodlot.data.labels import find_class_indices
from woodlot.errors import InputError

SHOP = as_csv(generate_shop(200))


def build_labelled_csv(labels):
    return as_csv([[i % 13, label] for i, label in enumerate(labels)], ["x", "y"])


def test_exclude_features_and_id_choose_the_columns(table_loader):
    table = table_loader.read(SHOP, target="Label", exclude="day", id="city", weight="count").table
    assert (table.features, table.target) == (("price", "member"), "label")
    assert table.read().column_names == ["price", "member", "label", "city", "count"]
    assert table_loader.read(SHOP, target="label", features=["day", "city"]).table.features == (
        "day",
        "city",
    )


def test_every_unknown_column_is_named_at_once(table_loader):
    message = table_loader.get_error_message(SHOP, target="lable", exclude=["prise"])
    assert 'Did you mean "label"' in message
    assert 'Did you mean "price"' in message


def test_a_name_that_matches_two_columns_in_case_is_refused(table_loader):
    assert 'no column "Ab"' in table_loader.get_error_message("x,ab,AB\n1,2,3\n", target="Ab")
    assert table_loader.read("x,ab,AB\n1,2,3\n1,3,4\n", target="AB").table.target == "AB"


def test_a_column_has_one_role(table_loader):
    assert "both target and features" in table_loader.get_error_message(
        SHOP, target="label", features=HEADER
    )


def test_an_id_keeps_its_exact_text(table_loader):
    assert table_loader.load_column(["1.10", "1e5", "NA"], id="x").read_values("x") == [
        "1.10",
        "1e5",
        "NA",
    ]


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["3", "10", "7"], (3, 7, 10)),
        (["-1", "+1"], (-1, 1)),
        (["1.0", "0.0"], (0, 1)),
        (["yes", "no"], ("no", "yes")),
        (["TRUE", "false"], (False, True)),
    ],
)
def test_classes_are_the_labels_as_written(table_loader, labels, classes):
    result = table_loader.read(build_labelled_csv(labels * 10), target="y")
    assert (result.table.task, result.table.classes) == ("classify", classes)
    assert {type(value) for value in result.read_values("y")} == {type(classes[0])}


def test_many_whole_numbers_regress_and_the_choice_is_shown_and_can_be_overridden(table_loader):
    result = table_loader.read(build_labelled_csv(range(100)), target="y")
    assert (result.table.task, "regress" in result.join_messages("task")) == ("regress", True)
    assert (
        len(
            table_loader.read(
                build_labelled_csv(range(100)), target="y", task="classify"
            ).table.classes
        )
        == 100
    )
    assert (
        table_loader.read(build_labelled_csv([1, 2] * 9), target="y", task="regress").table.classes
        == ()
    )


def test_rows_with_no_target_are_left_out_and_counted(table_loader):
    result = table_loader.read(build_labelled_csv(["1", "", "2", "NA", "1"]), target="y")
    assert (result.read_values("y"), result.validation["unlabelled"]) == ([1, 2, 1], 2)
    assert "2 rows" in result.join_messages("missing_target")


@pytest.mark.parametrize(
    ("labels", "settings", "cause"),
    [
        (["a"] * 5, {}, "only one class"),
        ([""] * 5, {}, "empty in every row"),
        (["1.5", "inf", "2"], {}, 'line 3: column "y" holds "inf", which is not finite'),
        (["a", "b"], {"task": "regress"}, "is not a number"),
        (["a", "b"], {"min_rows": 3}, "min_rows is 3"),
    ],
)
def test_a_target_that_cannot_be_learned_is_refused(table_loader, labels, settings, cause):
    assert cause in table_loader.get_error_message(
        build_labelled_csv(labels), target="y", **settings
    )


def test_a_negative_or_missing_weight_is_refused(table_loader):
    message = table_loader.get_error_message("x,w\n1,2\n2,-1\n3,\n", weight="w")
    assert 'line 3: column "w" holds "-1", which is negative' in message
    assert 'line 4: column "w" is empty' in message


def test_odd_classes_are_said(table_loader):
    result = table_loader.read(
        build_labelled_csv(["a", "b"] * 9 + ["c", "?", "?", "Yes", "yes"]), target="y"
    )
    assert '"c"' in result.join_messages("rare_class")
    assert '"?"' in result.join_messages("suspect_label")
    assert '"Yes", "yes"' in result.join_messages("suspect_label")


def test_class_indices_tolerate_numbers_for_text_and_text_for_numbers():
    def compute_indices(values, classes):
        return find_class_indices(pa.chunked_array([values]), classes).tolist()

    assert compute_indices(["7", "3", "x", None], [3, 7]) == [1, 0, -1, -1]
    assert compute_indices([7.0, 2.5], ["3", "7"]) == compute_indices([7.0, 2.5], [3, 7]) == [1, -1]
    assert compute_indices(["TRUE", "no"], [False, True]) == [1, 0]


def test_a_table_read_like_another_takes_its_types_and_roles(table_loader):
    train = table_loader.read("zip,n,y\n00501,1,a\nA1,2,b\n", "train.csv", target="y").table
    test = table_loader.read("Y,n,zip,extra\na,,77,x\nb,1,00501,y\n", "test.csv", like=train)
    assert test.table.read().to_pydict() == {
        "zip": ["77", "00501"],
        "n": [None, 1],
        "y": ["a", "b"],
    }
    assert (test.table.classes, test.table.features) == (train.classes, train.features)
    assert '1 row in "zip"' in test.join_messages("unseen_category")
    assert '1 row in "n"' in test.join_messages("new_missing")
    assert 'lacks the column "n"' in table_loader.get_error_message("zip,y\n1,a\n", like=train)


def test_a_test_file_is_checked_for_training_rows_and_new_labels(table_loader):
    train = table_loader.read(SHOP, "train.csv", target="label").table
    rows = [*generate_shop(10), ["Oslo", "1.5", "1", "true", "2024-01-01", "maybe"]]
    test = table_loader.read(as_csv(rows), like=train)
    assert "10 of the 11 test rows" in test.join_messages("overlap")
    assert '"maybe"' in test.join_messages("unseen_label")


def test_labels_written_another_way_in_the_test_file_are_shown_side_by_side(
    table_loader, shared_data
):
    train = table_loader.load(shared_data / "adult/adult.data.gz", target="target").table
    with pytest.raises(InputError, match=r'"<=50K", ">50K"\.\nThis file has "<=50K\.", ">50K\."'):
        table_loader.load(shared_data / "adult/adult.test.gz", like=train)


def test_what_spoils_a_model_is_warned_of_and_honest_columns_are_not(table_loader):
    random = np.random.default_rng(1)
    y = random.integers(0, 2, 400)
    columns = {
        "row": range(400),
        "email": [f"u{i}@example.org" for i in range(400)],
        "version": ["v1"] * 400,
        "refund": y * 10 + random.random(400),
        "status": np.where(y, "gone", "here"),
        "honest": y + random.normal(size=400),
        "y": y,
    }
    text = as_csv(zip(*columns.values(), strict=True), list(columns))
    result = table_loader.read(text, target="y")
    assert 'id: ["row", "email"]' in result.join_messages("identifier")
    assert '"version"' in result.join_messages("constant_column")
    assert 'exclude: ["refund", "status"]' in result.join_messages("leak")
    assert 'fail_on has "leak"' in table_loader.get_error_message(text, target="y", fail_on="leak")


def test_parts_that_add_up_to_the_target_are_a_leak(table_loader, shared_data):
    result = table_loader.load(shared_data / "bike-sharing/hour.csv", target="cnt")
    assert 'exclude: ["casual", "registered"]' in result.join_messages("leak")


def test_a_profile_describes_the_column(table_loader):
    numbers = table_loader.load_column([*map(str, range(1, 101)), "", "inf"]).table.get_column("x")
    assert [numbers.profile[key] for key in ("min", "max", "mean")] == [1, 100, 50.5]
    assert (numbers.missing, numbers.profile["shares"]) == (1, [0.1] * 10)
    text_column = table_loader.load_column(["a", "b", "b", "b"]).table.get_column("x")
    assert (text_column.categories, text_column.profile["top"]) == (
        ("a", "b"),
        [["b", 0.75], ["a", 0.25]],
    )
