import datetime as dt
import time
from dataclasses import replace
from pathlib import Path

import lxml.html
import pytest

from tests.dashboard.stores import MARKUP, Dashboard, build_stages, read_rows, to_text
from tests.pipelines import record_run
from woodlot.dashboard.trend_chart import draw_trend
from woodlot.store.runs import Runs


def list_ids(dashboard, **query):
    return dashboard.get_page("/runs", **query).xpath("//input[@name='item']/@value")


def test_runs_are_sorted_by_a_metric_with_those_that_lack_it_last(dashboard, runs):
    *scored, failed = runs
    ascending = [run.id for run in sorted(scored, key=lambda run: run.result["metrics"]["auc"])]
    assert list_ids(dashboard) == [run.id for run in runs[::-1]]
    assert list_ids(dashboard, sort="auc", order="ascending") == [*ascending, failed.id]
    assert list_ids(dashboard, sort="auc") == [*ascending[::-1], failed.id]


def test_each_filter_selects_its_runs(dashboard, runs):
    best_auc, tomorrow = runs[1].result["metrics"]["auc"], dt.date.today() + dt.timedelta(2)
    for query, indices in [
        ({"status": "failed"}, [3]),
        ({"search": "VIOLATES"}, [3]),
        ({"search": "buyers@1"}, [0]),
        ({"metric": "auc", "min": best_auc}, [1]),
        ({"metric": "auc", "min": 0, "max": best_auc - 1e-9}, [2, 0]),
        ({"metric": "auc", "max": 0}, []),
        ({"pipeline": "buyers", "since": "2020-01-01", "min": "", "max": ""}, [3, 2, 1, 0]),
        ({"pipeline": "absent"}, []),
        ({"since": tomorrow}, []),
    ]:
        assert list_ids(dashboard, **query) == [runs[index].id for index in indices], query


@pytest.mark.parametrize(
    ("address", "status", "message"),
    [
        ("/runs?min=0.5", 400, "needs a metric"),
        ("/runs?metric=auc&min=high", 400, "min: Input should be a valid number"),
        ("/runs/absent", 400, 'has no run "absent"'),
        ("/models/absent", 400, 'No model "absent" is registered'),
        ("/models/buyers/9", 400, "It has: 1 to 3, latest, champion"),
        ("/compare", 400, "takes two runs or two versions, not 0"),
        ("/compare?item=../x@1&item=buyers@1", 400, "cannot be used"),
        ("/absent", 404, "Not Found"),
    ],
)
def test_a_wrong_address_gets_its_cause(dashboard, address, status, message):
    assert message in dashboard.get_text(address, status)


def test_pages_divide_the_runs_and_the_chart_has_them_all(dashboard, runs):
    for day in range(70):
        copy = replace(runs[1], id=f"20200101-000000-{day:06x}", started=1.6e9 + day * 86400)
        Runs(dashboard.store).save(copy)
    first = dashboard.get_page("/runs", sort="auc", metric="log_loss")
    second = dashboard.get_page(first.xpath("//a[.='Next']/@href")[0])
    ids = [page.xpath("//input[@name='item']/@value") for page in (first, second)]
    assert (len(ids[0]), len({*ids[0], *ids[1]}), ids[1][-1]) == (50, 74, runs[3].id)
    (chart,) = second.findall(".//svg")
    assert chart.get("aria-label").startswith("log_loss against")
    assert len(chart.findall(".//circle")) == 73


def test_the_chart_of_many_runs_keeps_the_worst_one():
    timed_values = [(1.6e9 + hour * 3600, 0.1 if hour == 5000 else 0.9) for hour in range(10_000)]
    chart = lxml.html.fromstring(draw_trend(timed_values, "auc"))
    lines = [line.get("points").split() for line in chart.findall(".//polyline")]
    *range_heights, median_heights = ({point.split(",")[1] for point in line} for line in lines)
    assert (len(median_heights), sorted(map(len, range_heights))[-2:]) == (1, [1, 2])
    assert len(lines) <= 101


def test_the_list_follows_a_run_that_starts_ends_and_is_damaged(dashboard, runs):
    run, records = (
        replace(runs[1], id="20990101-000000-000000", started=time.time()),
        Runs(dashboard.store),
    )
    assert len(list_ids(dashboard)) == 4
    for status in ("running", "completed"):
        records.save(replace(run, status=status))
        assert read_rows(dashboard.get_page("/runs"))[0][3] == status
    for path in Path(records.get_directory(run.id)).glob("run.json*"):
        path.write_text("{")
    text = Dashboard(dashboard.store.root).get_text("/runs")
    assert "4 runs" in text
    assert f"The record of run {run.id} is damaged" in text


def test_a_failed_run_shows_its_error_its_metrics_and_its_report(dashboard, runs):
    page = dashboard.get_page(f"/runs/{runs[3].id}")
    assert "under min 0.999" in to_text(page)
    assert "auc" in [row[0] for row in read_rows(page)]
    report_link, comparison_link, _ = page.xpath("//a/@href")
    assert runs[2].id in comparison_link
    frame = dashboard.get_page(report_link).find("iframe")
    assert (frame.get("sandbox"), runs[3].id in frame.get("srcdoc")) == ("", True)


def test_users_text_stays_text(dashboard, source, tmp_path, runs):
    named_source = tmp_path / f"{MARKUP}.csv"
    named_source.write_text("\n".join(source.read_text().splitlines()[:500]))
    run = record_run("other", build_stages(named_source, trees=4), dashboard.store.root)
    Runs(dashboard.store).save(replace(run, name=MARKUP, error=MARKUP))
    for address, query in [
        ("/runs", {}),
        (f"/runs/{run.id}", {}),
        ("/models/buyers/4", {}),
        ("/compare", {"item": [run.id, runs[0].id]}),
        ("/monitoring", {"log": MARKUP}),
        ("/runs", dict.fromkeys(["pipeline", "status", "search", "metric", "sort"], MARKUP)),
    ]:
        page = dashboard.get_page(address, **query)
        assert (page.xpath("//img | //*[@onerror]"), MARKUP in to_text(page)) == ([], True), address


def test_a_row_has_the_held_out_metrics_of_the_model_that_the_run_registered(dashboard, source):
    stages = build_stages(source, "first", trees=20) | {
        "stump": {"kind": "forest", "train": "split.train", "trees": 1, "max_depth": 1},
        "baseline": {"kind": "evaluate", "model": "stump", "table": "split.test"},
        "training": {"kind": "evaluate", "model": "forest", "table": "split.train"},
        "second": {"kind": "register", "model": "forest", "name": "second"},
    }
    run = record_run("several", stages, dashboard.store.root)
    auc = dashboard.store.read(run.stages[3].key).summary["metrics"]["auc"]
    (row,) = read_rows(dashboard.get_page("/runs", search="first@1", metric="auc"))
    assert (row[5], row[-1]) == (f"{auc:.4f}", "first@1 , promoted. second@1 , promoted.")


def test_metrics_of_the_champion_that_a_gate_kept_are_named_as_such(dashboard, source, runs):
    stages = build_stages(source, trees=3, max_depth=1)
    stages["score"] = stages.pop("score") | {"model": "register"}
    run = record_run("kept", stages, dashboard.store.root)
    assert run.result["metrics"] == runs[1].result["metrics"]
    for text in (
        dashboard.get_text("/runs", pipeline="kept"),
        dashboard.get_text(f"/runs/{run.id}"),
        dashboard.get_text("/compare", item=[run.id, runs[1].id]),
    ):
        assert "of the champion that stayed" in text.lower()
    assert "not evaluated" in read_rows(dashboard.get_page("/models/buyers"))[0]


def test_a_metric_that_is_no_number_fails_its_run_with_the_cause(dashboard):
    run = record_run("text", {"own": {"kind": "tests.stages:TEXT_METRIC"}}, dashboard.store.root)
    assert "'good' as the metric \"quality\"" in dashboard.get_text(f"/runs/{run.id}")
