from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

from tests.forest.tables import generate_mixed_table
from woodlot import ForestClassifier, ForestRegressor, InputError
from woodlot.cli.tree import tree as tree_command

FRAME, TARGETS = generate_mixed_table()
FLATS = pd.DataFrame({"area": [30, 40, 80, 90] * 2, "side": ["<b>&\x1b"] * 4 + ["south"] * 4})
RENTS = [500, 500, 900, 900, 600, 600, 1000, 1000]


@pytest.fixture(scope="module")
def flats():
    return ForestRegressor(2, bootstrap=False).fit(FLATS, RENTS)


def test_nodes_are_in_the_users_own_units(flats):
    tree = flats.trees[0]
    root, small = tree.root, tree[tree.root.left]
    assert (root.column, root.threshold, root.rows, root.value) == ("area", 60, 8, 750)
    assert (small.column, small.categories, small.value) == ("side", ("<b>&\x1b",), 550)
    assert (len(tree), tree.leaves, tree.depth) == (7, 4, 2)


def test_the_forest_is_the_mean_of_its_trees():
    model = ForestClassifier(5, max_depth=6).fit(FRAME, TARGETS["many"])
    each = [tree.predict_proba(FRAME) for tree in model.trees]
    np.testing.assert_allclose(np.mean(each, axis=0), model.predict_proba(FRAME), atol=1e-6)


def test_a_path_ends_where_the_kernel_does():
    tree = ForestRegressor(1, random_state=0).fit(FRAME, TARGETS["number"]).trees[-1]
    ends = [tree.path(FRAME.iloc[row])[-1].node.value for row in range(60)]
    np.testing.assert_allclose(ends, tree.predict(FRAME[:60]), atol=1e-9)


def test_a_path_gives_the_rows_value_at_each_node(flats):
    steps = flats.trees[0].path({"area": 60, "side": "south"})
    assert [(step.value, step.went_left) for step in steps[:2]] == [(60, True), ("south", False)]
    with pytest.raises(InputError, match="one row"):
        flats.trees[0].path(FLATS)


def test_drawings_escape_names_and_stop_at_the_depth(flats):
    def list_box_titles(svg):
        return [title.text for title in ElementTree.fromstring(svg).findall(".//{*}title")]

    tree = flats.trees[0]
    assert list_box_titles(tree.to_svg(1)) == [
        "area ≤ 60",
        "side = <b>&\ufffd",
        "side = <b>&\ufffd",
    ]
    assert len(list_box_titles(tree._repr_svg_())) == 7
    assert len(list_box_titles(tree.draw(1, row=FLATS.iloc[0])._repr_svg_())) == 5
    assert tree.to_text(1).splitlines() == [
        "area ≤ 60  [8 rows]",
        "├─ yes: 550 …  [4 rows]",
        "└─ no:  950 …  [4 rows]",
    ]


@pytest.fixture
def command(flats, tmp_path):
    flats.save(tmp_path / "model")
    app = typer.Typer()
    app.command()(tree_command)
    return lambda *arguments: CliRunner().invoke(
        app, [str(argument) for argument in (tmp_path / "model", *arguments)]
    )


def test_the_command_prints_draws_and_follows_a_row(command, tmp_path):
    assert "Tree 1 of 2: 7 nodes" in command("--index", 1).output
    command("--svg", tmp_path / "tree.svg")
    assert "area ≤ 60" in (tmp_path / "tree.svg").read_text()
    followed = command("--row", '{"area": 85, "side": "south"}').output
    assert "area ≤ 60?  no: area is 85" in followed
    assert "→ 1000" in followed
    (tmp_path / "rows.csv").write_text("area,side\n20,south\n85,south\n")
    assert command("--data", tmp_path / "rows.csv", "--row", 1).output == followed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("--index", 2), "no tree 2"), (("--row", 3), "go together"), (("--row", "{area"), "JSON")],
)
def test_the_command_refuses_what_it_cannot_show(command, arguments, message):
    error = command(*arguments).exception
    assert isinstance(error, InputError)
    assert message in str(error)


@pytest.mark.filterwarnings("error::woodlot.notices.WoodlotWarning")
def test_following_one_row_does_not_warn_of_the_files_other_rows(command, tmp_path):
    (tmp_path / "rows.csv").write_text("area,side\n30,south\n40,never seen\n")
    assert command("--data", tmp_path / "rows.csv", "--row", 0).exit_code == 0
    assert "never seen" in str(command("--data", tmp_path / "rows.csv", "--row", 1).exception)
