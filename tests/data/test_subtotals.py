"""Rows that add up other rows are not trained on."""

import numpy as np
import pandas as pd
import pytest

from woodlot.data.read.dataset import open_dataset


def create_sales(group_count=6, group_size=5):
    random, row_count = np.random.default_rng(0), group_count * group_size
    return pd.DataFrame(
        {
            "region": np.repeat([f"r{index}" for index in range(group_count)], group_size),
            "units": random.integers(1, 50, row_count),
            "revenue": (random.random(row_count) * 900).round(2),
        }
    )


def add_up(rows, label):
    return pd.DataFrame(
        [[label, rows.units.sum(), rows.revenue.sum().round(2)]], columns=rows.columns
    )


def insert_subtotals(sales, label="Subtotal", is_above=False):
    groups = [
        [rows, add_up(rows, label.format(name))]
        for name, rows in sales.groupby("region", sort=False)
    ]
    return pd.concat(part for group in groups for part in (group[::-1] if is_above else group))


SALES = create_sales()


@pytest.mark.parametrize("is_above", [False, True])
@pytest.mark.parametrize("label", ["Subtotal", "{} Total", "Total for {}", "Zwischensumme", "小计"])
def test_subtotals_are_left_out(table_loader, label, is_above):
    loaded = table_loader.read(insert_subtotals(SALES, label, is_above).to_csv(index=False))
    assert loaded.digest == table_loader.read(SALES.to_csv(index=False)).digest
    assert "6 rows of subtotals" in loaded.join_messages("subtotal_rows")


def test_totals_of_higher_levels_go_too_and_so_in_parquet(table_loader):
    halves = [SALES[:15], SALES[15:]]
    parts = [
        part for half in halves for part in (insert_subtotals(half), add_up(half, "Area total"))
    ]
    report = pd.concat([*parts, add_up(SALES, "Grand Total")])
    report.to_parquet(table_loader.directory / "report.parquet", index=False)
    expected = table_loader.read(SALES.to_csv(index=False)).digest
    assert table_loader.read(report.to_csv(index=False)).digest == expected
    assert table_loader.load(table_loader.directory / "report.parquet").digest == expected


def test_groups_that_span_blocks_give_the_same_table(table_loader, small_blocks):
    sales = create_sales(100, 40)
    loaded = table_loader.read(insert_subtotals(sales).to_csv(index=False))
    assert len(loaded.table.parts) > 3
    assert loaded.digest == table_loader.read(sales.to_csv(index=False)).digest


def test_a_category_that_is_only_called_total_stays(table_loader):
    random = np.random.default_rng(0)
    shops = random.choice(["Total", "Total Wine", "Shell"], 500)
    frame = pd.DataFrame({"shop": shops, "y": random.integers(0, 2, 500), "n": 1})
    assert table_loader.read(frame.to_csv(index=False)).table.rows == 500


def test_subtotals_stay_where_asked_for_unproven_or_to_be_scored(table_loader):
    report = insert_subtotals(SALES, is_above=True)
    path = table_loader.write(report.to_csv(index=False))
    assert table_loader.load(path, skip_footer=0).table.rows == 36
    assert open_dataset([str(path)]).read_head(["region"], 100)[0].num_rows == 36
    unproven = table_loader.read(report.assign(units=1.5, revenue=range(36)).to_csv(index=False))
    assert unproven.table.rows == 36
    assert "are not the sums" in unproven.join_messages("unsure_reading")


def test_small_integers_that_add_up_by_chance_are_no_subtotal(table_loader):
    frame = pd.DataFrame({"title": [f"film {index}" for index in range(40)], "y": range(100, 140)})
    frame["awards"] = [1, 0, 1, 2, 0, 2, 1, 0] * 5
    frame.loc[3, "title"] = "Total Recall"
    assert table_loader.read(frame.to_csv(index=False)).table.rows == 40
