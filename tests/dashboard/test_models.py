import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import woodlot
from tests.dashboard.stores import Dashboard, build_stages, read_rows, to_text
from tests.pipelines import ROOT, record_run
from woodlot.models.loading import locate
from woodlot.store import cleanup
from woodlot.store.registry import Registry
from woodlot.store.runs import generate_run_id


def get_champion(dashboard):
    return Registry(dashboard.store).find("buyers@champion").number


def prepare_move(dashboard, **query):
    page = dashboard.get_page("/aliases/buyers", **{"alias": "champion", **query})
    return to_text(page), json.loads(page.find(".//button").get("data-body"))


def test_the_list_shows_the_champion_and_the_newest_version_with_their_own_results(dashboard, runs):
    newest, champion = read_rows(dashboard.get_page("/models"))
    assert (newest[0], champion[0]) == ("buyers@3", "buyers@2 champion")
    for row, run, gate in ((newest, runs[2], "not passed"), (champion, runs[1], "passed")):
        assert row[2].startswith(f"auc {run.result['metrics']['auc']:.4f}")
        assert row[3] == f"{gate} {run.result['registered']['gate']['finding']}"
        assert row[4] == "sales.csv 360 training rows"


def test_a_version_keeps_its_results_after_its_run_is_cleaned(dashboard):
    before = read_rows(dashboard.get_page("/models/buyers"))
    cleanup.clean(dashboard.store, keep=0)
    assert "0 runs" in dashboard.get_text("/runs")
    assert read_rows(dashboard.get_page("/models/buyers")) == before
    lineage = dashboard.get_page("/models/buyers/champion").xpath("(//svg)[1]/g/text[1]")
    assert [box.text for box in lineage] == (
        ["sales.csv", "load data", "split", "forest", "register", "buyers@2"]
    )


def test_a_refitted_version_shows_held_out_scores_and_not_those_of_its_training_rows(
    dashboard, source
):
    stages = build_stages(source, trees=5)
    del stages["register"]
    stages |= {
        "refit": {"kind": "refit", "model": "forest", "table": "data"},
        "again": {"kind": "evaluate", "model": "refit", "table": "split.test"},
        "register": {"kind": "register", "model": "refit", "name": "refitted"},
    }
    run = record_run("refitted", stages, dashboard.store.root)
    held_out_auc = dashboard.store.read(run.stages[3].key).summary["metrics"]["auc"]
    (row,) = read_rows(dashboard.get_page("/models/refitted"))
    assert row[3].startswith(f"auc {held_out_auc:.4f}")
    assert row[3].endswith("on 240 held-out rows, before its refit")
    del stages["score"]
    record_run("refitted", stages, dashboard.store.root)
    assert "training auc" in dashboard.get_text("/runs", pipeline="refitted")


def test_a_model_from_outside_the_store_shows_the_scores_of_a_later_run(
    dashboard, source, tmp_path
):
    frame = pd.read_csv(source).drop(columns="amount")
    estimator = woodlot.ForestClassifier(n_estimators=3).fit(
        frame.drop(columns="bought"), frame.bought
    )
    estimator.model_.save(tmp_path / "model")
    outside = locate(str(tmp_path / "model"))
    Registry(dashboard.store).add("added", outside, generate_run_id())
    text = dashboard.get_text("/models/added/1")
    assert "Added with woodlot models add" in text
    assert "No evaluate stage has scored this model" in text
    stages = {
        "data": build_stages(source)["data"],
        "score": {"kind": "evaluate", "model": "added@1", "table": "data"},
    }
    run = record_run("check", stages, dashboard.store.root)
    assert f"auc {run.result['metrics']['auc']:.4f}" in dashboard.get_text("/models/added")


def test_an_alias_moves_only_when_its_confirmation_is_posted(dashboard):
    text, move = prepare_move(dashboard, version=3)
    assert "is buyers@2 now, and will be buyers@3" in text
    assert "refused to promote it" in text
    assert get_champion(dashboard) == 2
    response = dashboard.client.post("/aliases/buyers", json=move)
    assert (response.json(), get_champion(dashboard)) == ({"location": "/woodlot/models/buyers"}, 3)
    text, move = prepare_move(dashboard)
    assert "is buyers@3 now, and will be buyers@2" in text
    dashboard.client.post("/aliases/buyers", json=move)
    assert get_champion(dashboard) == 2


@pytest.mark.parametrize("query", [{"version": 1}, {}])
def test_a_confirmation_expires_when_the_alias_moves(dashboard, query):
    _, move = prepare_move(dashboard, **query)
    registry = Registry(dashboard.store)
    registry.promote(registry.find("buyers@3"), "champion")
    response = dashboard.client.post("/aliases/buyers", json=move)
    assert "has moved to version 3 in the meantime" in response.text
    assert (response.status_code, get_champion(dashboard)) == (400, 3)


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_another_site_cannot_move_an_alias(dashboard, headers):
    _, move = prepare_move(dashboard, version=3)
    response = dashboard.client.post("/aliases/buyers", json=move, headers=headers)
    assert (response.status_code, get_champion(dashboard)) == (403, 2)


@pytest.mark.parametrize("alias", ["../../outside", "latest", "7", ""])
def test_an_invalid_alias_is_refused(dashboard, alias):
    move = {"alias": alias, "expected_moves": 0, "version": 1}
    response = dashboard.client.post("/aliases/buyers", json=move)
    assert (response.status_code, "cannot be used" in response.text) == (400, True)
    assert Registry(dashboard.store).list_aliases("buyers") == {"champion": 2}


@pytest.mark.parametrize(("query", "number"), [({"version": 3}, 3), ({}, 1)])
def test_an_alias_does_not_move_to_a_damaged_model(dashboard, query, number):
    _, move = prepare_move(dashboard, **query)
    shutil.rmtree(Registry(dashboard.store).find(f"buyers@{number}").folder)
    response = dashboard.client.post("/aliases/buyers", json=move)
    assert (f"buyers@{number} is damaged" in response.text, get_champion(dashboard)) == (True, 2)


def test_a_damaged_version_is_named_and_hides_no_other_model(dashboard, source):
    record_run("other", build_stages(source, "other", trees=20), dashboard.store.root)
    for path in Path(dashboard.store.get_path("registry/buyers/versions")).glob("2.json*"):
        path.write_text("{")
    text = dashboard.get_text("/models")
    assert "2.json is damaged" in text
    assert "other@1 champion" in text


def test_every_page_of_a_format_1_store_opens(tmp_path):
    dashboard = Dashboard(shutil.copytree(ROOT / "tests/release/format1/store", tmp_path / "store"))
    pending, texts = ["/woodlot/models", "/woodlot/runs", "/woodlot/monitoring"], {}
    while pending:
        address = pending.pop()
        if address not in texts and not any(map(address.__contains__, ("?", "#", "/report"))):
            page = dashboard.get_page(address)
            texts[address] = to_text(page)
            pending += page.xpath("//a/@href")
    assert "/woodlot/runs/20261225-074955-85dc99" in texts
    assert "accuracy 0." in texts["/woodlot/models/forest/1"]
    assert "in its backtest" in texts["/woodlot/models/forecaster/1"]
    assert "Its stage has no gate" in texts["/woodlot/models/linear/1"]
