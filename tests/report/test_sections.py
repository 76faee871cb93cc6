"""The report of one pipeline with every kind of section: its wording, and its phone layout."""

import re
from pathlib import Path

import pandas as pd

from tests.browser import open_browser_page
from tests.phone import list_overflowing_elements, measure_label_heights, open_phone_page
from tests.pipelines import generate_sales
from tests.report.marks import report_of

LONG_NAME = 'price_of_the_"last"_order_before_tax_and_<b>shipping</b>'


def write_report(directory):
    frame = generate_sales(300).assign(day=pd.date_range("2024-01-01", periods=300, freq="h"))
    frame.rename(columns={"price": LONG_NAME}).to_csv(directory / "sales.csv", index=False)
    source = str(directory / "sales.csv")
    query = "SELECT * EXCLUDE (day, amount) FROM sales"
    stages = {
        "sales": {"kind": "load", "source": source},
        "data": {"kind": "sql", "tables": {"sales": "sales"}, "query": query, "target": "bought"},
        "split": {"kind": "split", "table": "data"},
        "best": {"kind": "boost", "train": "split.train", "rounds": 5},
        "forest": {"kind": "forest", "train": "split.train", "trees": 2},
        "forest_score": {"kind": "evaluate", "model": "forest", "table": "split.test"},
        "score": {"kind": "evaluate", "model": "best", "table": "split.test", "by": "region"},
        "whole": {"kind": "refit", "model": "best"},
        "series": {"kind": "series", "source": source, "time": "day", "target": "amount"},
        "forecaster": {"kind": "forecaster", "series": "series", "horizon": 3, "model": "boost"},
        "forecast": {"kind": "forecast", "model": "forecaster", "series": "series"},
    }
    stages["forecaster"] |= {"quantiles": [0.05, 0.95], "boost": {"rounds": 5}}
    return report_of(stages)


def test_a_report_names_its_rows_models_and_roles_and_fits_a_phone(tmp_path):
    result = write_report(tmp_path)
    with open_browser_page() as desktop:
        page = open_phone_page(desktop, Path(result.report).as_uri())
        assert result.run in page.title()
        assert set(list_overflowing_elements(page)) <= {"div wide tree"}  # A diagram that scrolls.
        assert min(measure_label_heights(page)) >= 10
        assert page.locator(".forecast svg:visible").count() == 1

        assert "on 60 held-out rows" in page.locator(".leaderboard").text_content()
        loss_chart = page.locator(".model figure", has_text="Loss").first.text_content()
        assert ("internal holdout" in loss_chart, "validation" in loss_chart) == (True, False)

        evaluation_note, model_note = page.locator(".refit").all_inner_texts()
        assert re.match("These scores are of best, before its refit.* whole,", evaluation_note)
        assert model_note.startswith("This is best refitted on 300 rows.")

        source, joined = page.locator(".data").all()
        assert "300 rows, 6 columns" in source.inner_text()
        assert source.locator("td[title]").first.get_attribute("title") == LONG_NAME
        roles = [
            set(table.locator("[data-label=role]").all_inner_texts()) for table in (source, joined)
        ]
        assert roles == [{"input", "target of data"}, {"feature", "target"}]
