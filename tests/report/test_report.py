import numpy as np
import pandas as pd
import pytest

import woodlot
from tests.browser import keep_picture, open_browser_page
from tests.pipelines import build_forest_pipeline, generate_sales
from woodlot.flows.planning import templates
from woodlot.tasks.prefect.markdown import escape_markdown

MARKUP = '<img src=x onerror="alert(1)">|**b**</svg>'


def open_report(page, report):
    """Shows the report, and returns all that went wrong or was fetched."""
    trouble = []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(str(error)))
    page.on("request", lambda request: trouble.append(request.url))
    page.goto(f"file://{report}")
    return [url for url in trouble if url != f"file://{report}"]


def read_captions(page):
    return page.locator("h2, h3, figcaption").all_inner_texts()


def run_training(cluster, source, target, **settings):
    pipeline = templates.build_training_template(
        str(source), {"target": target}, settings=settings
    ).document
    return woodlot.run({**pipeline, "cluster": cluster})


def test_a_classifiers_report_has_every_part_and_works_offline(prefect, tmp_path):
    generate_sales(5000).to_csv(tmp_path / "sales.csv", index=False)
    result = woodlot.run(build_forest_pipeline(tmp_path / "sales.csv", trees=100, max_depth=8))
    with open_browser_page(1130, 1500) as page:
        assert open_report(page, result.report) == []
        parts = {"Stages", "ROC", "Precision and recall", "Confusion matrix"}
        parts |= {"Calibration (a dot's area is its rows)"}
        parts |= {"Importance: permutation", "The top of the first tree", "Reproduce this run"}
        assert parts <= set(read_captions(page))
        assert f"{result.metrics['accuracy']:.4f}" in page.locator(".evaluation").inner_text()
        assert "5,000 rows" in page.locator("tr", has_text="data").first.inner_text()
        assert page.locator(".tree svg").count() == 1
        keep_picture(page, "report.png")


def test_a_regressors_report_shows_residuals(in_process_cluster, sales_csv):
    result = woodlot.run(build_forest_pipeline(sales_csv, "amount", in_process_cluster))
    with open_browser_page() as page:
        assert open_report(page, result.report) == []
        assert "Residuals (the middle 99%)" in read_captions(page)


def test_a_wide_table_with_many_classes_stays_readable_and_its_names_stay_text(
    in_process_cluster, tmp_path
):
    random = np.random.default_rng(0)
    classes = np.arange(1500) % 100
    frame = pd.DataFrame(random.normal(size=(1500, 499))).add_prefix("a_long_column_name_")
    frame[MARKUP] = classes + random.normal(size=1500)
    frame["label"] = [f"{MARKUP}{number}" for number in classes]
    frame.to_parquet(tmp_path / "wide.parquet")
    result = run_training(
        in_process_cluster, tmp_path / "wide.parquet", "label", trees=5, max_features="all"
    )
    with open_browser_page() as page:
        assert open_report(page, result.report) == []
        assert page.locator("img").count() == 0
        assert MARKUP in page.locator(".data").inner_text()
        assert page.locator(".confusion tr").count() == 32
        size = page.evaluate("[document.documentElement.scrollWidth, document.body.scrollHeight]")
        assert size[0] <= 1280
        assert size[1] < 7000


def test_a_failed_run_has_a_report_that_says_why(in_process_cluster, sales_csv, store_directory):
    generate_sales(12_000).to_csv(
        sales_csv, index=False
    )  # Too long for its labels to be known early.
    with pytest.raises(woodlot.InputError):
        woodlot.run(build_forest_pipeline(sales_csv, cluster=in_process_cluster, positive="maybe"))
    (report,) = store_directory.glob("runs/*/report.html")
    assert "forest · failed" in report.read_text()


def test_values_stay_text_in_markdown_artifacts():
    from markdown_it import MarkdownIt

    cell = escape_markdown(f"{MARKUP}\n# [a](http://b) `c`")
    html = MarkdownIt().enable("table").render(f"| h |\n| - |\n| {cell} |\n")
    assert html.count("<td>") == 1
    assert not [tag for tag in ("<img", "<a ", "<strong", "<code", "<h1") if tag in html]


def test_a_long_lineage_is_drawn_at_full_size_with_its_text_inside_its_boxes(
    in_process_cluster, tmp_path
):
    for part in range(7):
        generate_sales(80, part).to_csv(
            tmp_path / f"sales-of-the-northern-shops-{part}.csv", index=False
        )
    pipeline = build_forest_pipeline(tmp_path / "sales-*.csv", cluster=in_process_cluster)
    tune = {"kind": "tune", "train": "split.train", "trials": 2, "settings": {"trees": 4}}
    pipeline["stages"] |= {
        "forest": tune,
        "register": {"kind": "register", "model": "forest", "name": "buyers"},
    }
    result = woodlot.run(pipeline)
    with open_browser_page() as page:
        assert open_report(page, result.report) == []
        lineage = page.locator("#lineage .desktop-only")
        titles = lineage.locator(".name").all_text_contents()
        assert {"5 more files", "load data", "split", "2 trials", "buyers@1"} <= set(titles)
        assert lineage.locator(".edge").count() == len(titles) - 1
        boxes = lineage.locator(".box").evaluate_all(
            "all => all.map(box => [box, box.querySelector('rect')]"
            ".map(one => one.getBoundingClientRect()))"
        )
        assert all(outer["width"] <= frame["width"] + 1 for outer, frame in boxes)
        assert all(frame["height"] >= 44 for _, frame in boxes)
