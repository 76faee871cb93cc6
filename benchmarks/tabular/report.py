"""Formats the results as Markdown, with each target and whether it is met."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from benchmarks import pages
from benchmarks.tabular import methods, other_tables
from benchmarks.tabular.tabarena import compute_elo

CATBOOST, AUTOGLUON = "CAT (tuned + ensemble)", "AutoGluon 1.4 (best, 4h)"
AMAZON = "Amazon_employee_access"
_TITLES = {methods.REFERENCE: "LightGBM, 8-fold bag", "forest": "`forest`", "boost": "`boost`"}
_MAX_TIME_RATIOS = {"boost": 0.5, "fast": 1, "standard": 4, "best": 40}


def _format_title(method: str) -> str:
    return _TITLES.get(method, f"`auto`, `{method}`")


def _format_target(text: str, is_met: bool) -> str:
    return text if is_met else f"{text}: **not met**"


def _iter_elo_rows(
    measured: dict[str, pd.DataFrame], published: pd.DataFrame
) -> Iterator[list[str]]:
    tables = list(published.index.intersection(measured[methods.REFERENCE].index))
    reference_seconds = measured[methods.REFERENCE].seconds[tables].sum()
    for method, frame in measured.items():
        ratings = compute_elo(published, frame.error[tables].to_dict())
        elo, seconds = ratings["candidate"], frame.seconds[tables].sum()
        min_elo = {
            "boost": 1220,
            "fast": 1320,
            "standard": max(1440, ratings[CATBOOST] + 50),
            "best": ratings[AUTOGLUON],
        }.get(method)
        ratio, max_ratio = seconds / reference_seconds, _MAX_TIME_RATIOS.get(method)
        yield [
            _format_title(method),
            f"{elo:,.0f}",
            _format_target(f"{min_elo:,.0f}", elo >= min_elo) if min_elo else "",
            f"{seconds:,.0f}",
            f"{ratio:.2f}×",
            _format_target(f"{max_ratio:g}×", ratio <= max_ratio) if max_ratio else "",
        ]
    for name in ("CAT (default)", CATBOOST, AUTOGLUON, ratings.drop("candidate").idxmax()):
        yield [f"{name}, as published", f"{ratings[name]:,.0f}", "", "", "", ""]


def _iter_other_targets(
    measured: dict[str, pd.DataFrame], published: pd.DataFrame
) -> Iterator[list[str]]:
    standard, reference = measured["standard"], measured[methods.REFERENCE]
    if (tweets := other_tables.TWEETS) in standard.index:
        error, peer = standard.error[tweets], reference.error[tweets]
        target = _format_target(f"10% under LightGBM on TF-IDF, {peer:.3f}", error <= 0.9 * peer)
        yield ["log loss on airline-tweets", f"{error:.3f}", target]
    if AMAZON in standard.index:
        error, peer = standard.error[AMAZON], published.loc[AMAZON, "CAT (default)"]
        target = _format_target(f"CatBoost's default, {peer:.4f}", error <= peer)
        yield [f"1 − AUC on {AMAZON}", f"{error:.4f}", target]
    served = 1000 * standard.served_seconds
    measurement = (
        f"median {served.median():.1f} ms, at most {served.max():.1f} ms ({served.idxmax()}); "
        f"{(served <= 3).sum()} of {len(served)} tables within 3 ms"
    )
    yield ["CPU time of a served row", measurement, _format_target("3 ms", served.max() <= 3)]


def format_results(results: dict[str, Any], published: pd.DataFrame) -> str:
    """Returns the tables of `results`, which must have the reference method."""
    stored = results["methods"]
    measured = {name: pd.DataFrame(stored[name]).T for name in methods.NAMES if name in stored}
    sections = [
        pages.describe_machine(results["machine"]),
        pages.format_table(
            ["", "Elo", "target", "CPU seconds", "over the bag's", "target"],
            _iter_elo_rows(measured, published),
        ),
    ]
    if "standard" in measured:
        head = ["`standard`", "measured", "target"]
        sections.append(pages.format_table(head, _iter_other_targets(measured, published)))
    errors = pd.DataFrame({name: frame.error for name, frame in measured.items()})
    rows = [
        [table, *("" if np.isnan(error) else f"{error:.4g}" for error in errors.loc[table])]
        for table in other_tables.NAMES
        if table in errors.index
    ]
    head = ["error on other tables", *map(_format_title, measured)]
    return "\n\n".join([*sections, pages.format_table(head, rows)])
