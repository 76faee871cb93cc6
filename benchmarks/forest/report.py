"""Writes the results as tables, between two marks in a Markdown page."""

import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks.forest import plot
from benchmarks.forest.datasets import DATASETS
from benchmarks.forest.libraries import LIBRARIES
from benchmarks.pages import describe_machine, format_table, write_section

PLOT = "forest-benchmark.svg"
REFERENCE = "scikit-learn"


def get_peer_values(runs: dict[str, Any], metric: str) -> dict[str, float]:
    return {name: run[metric] for name, run in runs.items() if name != "woodlot" and metric in run}


def compute_ratio(runs: dict[str, Any], metric: str) -> float | None:
    """The best peer's figure over woodlot's."""
    if metric == "memory" and any(run.get("stopped") == "skipped" for run in runs.values()):
        return None  # A slow peer may well be the leanest.
    others, woodlot_value = get_peer_values(runs, metric), runs.get("woodlot", {}).get(metric)
    return min(others.values()) / woodlot_value if others and woodlot_value else None


def _list_cases(results: Any) -> list[Any]:
    return [case for name in DATASETS for case in results["cases"].values() if case["data"] == name]


def _format_label(case: Any) -> str:
    return f"{case['data']}, {'depth ' + str(case['depth']) if case['depth'] else 'full depth'}"


def compute_ratios(results: Any, metric: str, least_rows: int = 0) -> dict[tuple[str, str], float]:
    return {
        (_format_label(case), threads): ratio
        for case in _list_cases(results)
        for threads, runs in case["runs"].items()
        if case["rows"] >= least_rows and (ratio := compute_ratio(runs, metric))
    }


def _compute_gap(case: Any, metric: str) -> float | None:
    runs = case["runs"]["2"]
    woodlot_value, reference_value = (
        runs.get(name, {}).get(metric) for name in ("woodlot", REFERENCE)
    )
    return (
        None
        if woodlot_value is None or reference_value is None
        else woodlot_value - reference_value
    )


def _describe_worst(ratios: dict[tuple[str, str], float], minimum: float) -> tuple[str, bool]:
    named = [key for key in ratios if ratios[key] < minimum] or [
        min(ratios, key=ratios.__getitem__)
    ]
    description = [
        f"{ratios[key]:.2f}× ({key[0]}, {key[1]} thread{'s' * (key[1] != '1')})" for key in named
    ]
    return "; ".join(description), min(ratios.values()) >= minimum


def _iter_targets(results: Any) -> Iterator[tuple[str, str, str, bool]]:
    for metric, minimum in (("fit", 3), ("predict", 1.5)):
        if ratios := compute_ratios(results, metric):
            mean, name = statistics.geometric_mean(ratios.values()), metric.capitalize()
            title = f"{name}: speed over the fastest peer, geometric mean"
            yield title, f"≥ {minimum}×", f"{mean:.2f}×", mean >= minimum
            floor = 1 if metric == "fit" else minimum
            yield f"{name}: worst case", f"≥ {floor}×", *_describe_worst(ratios, floor)
    if ratios := compute_ratios(results, "memory", 900_000):
        yield (
            "Leanest peer's memory over woodlot's, from 1M rows",
            "≥ 1×",
            *_describe_worst(ratios, 1),
        )
    kdd = [case for case in _list_cases(results) if case["data"] == "kddcup99"]
    for title, cases, metric, minimum in (
        ("Accuracy or R², less scikit-learn's", _list_cases(results), "score", -0.003),
        ("Mean recall of classes of 50 rows or more, less scikit-learn's", kdd, "recall", -0.02),
    ):
        gaps = {
            _format_label(case): gap
            for case in cases
            if (gap := _compute_gap(case, metric)) is not None
        }
        if gaps:
            named = [name for name in gaps if gaps[name] < minimum] or [
                min(gaps, key=gaps.__getitem__)
            ]
            description = "; ".join(f"{gaps[name]:+.4f} ({name})" for name in named)
            yield f"{title}: worst", f"≥ {minimum}", description, min(gaps.values()) >= minimum
    top = results["cases"].get("top-0.1% 16", {}).get("runs", {}).get("2", {}).get("woodlot", {})
    if "rarest" in top:
        title = "Recall of a class that is the top 0.1% of a column"
        yield title, "> 0.9", f"{top['rarest']:.3f}", top["rarest"] > 0.9
    for name, minimum in (("threads", 1.8), ("workers", 1.7)):
        if "two" in (run := results["scaling"].get(name, {})):
            gain = run["one"] / run["two"]
            title = f"Two {name} over one ({run['trees']} trees, {run['rows']:,} rows)"
            description = f"{gain:.2f}× ({run['one']:.2f} s, {run['two']:.2f} s)"
            description += f"; the machine's own gain was {run['machine']:.2f}×"
            yield title, f"≥ {minimum}×", description, gain >= minimum
    if "ten" in (run := results["scaling"].get("rows", {})):
        cost = run["ten"] / run["one"]
        title = f"Time for {10 * run['rows']:,} rows over {run['rows']:,} ({run['trees']} trees)"
        yield title, "≤ 13×", f"{cost:.1f}× ({run['ten']:.2f} s, {run['one']:.2f} s)", cost <= 13


def format_targets(results: Any) -> str:
    rows = [(*row, "yes" if met else "**no**") for *row, met in _iter_targets(results)]
    return format_table(("", "target", "measured", "met"), rows)


def _format_cell(run: dict[str, Any], metric: str, scale: float, best: float | None) -> str:
    if metric not in run:
        stopped = {"time": f"> {run.get('timeout')}" if metric == "fit" else "–", "skipped": "–"}
        return stopped.get(run.get("stopped", "skipped")) or f"failed ({run['stopped']})"
    value = run[metric] * scale
    text = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return f"**{text}**" if run[metric] == best else text


def _format_metric_table(results: Any, metric: str, scale: float, threads: Sequence[str]) -> str:
    rows = []
    for case in _list_cases(results):
        for count in threads:
            runs, ratio = case["runs"][count], compute_ratio(case["runs"][count], metric)
            best = min((run[metric] for run in runs.values() if metric in run), default=None)
            cells = [_format_cell(runs.get(name, {}), metric, scale, best) for name in LIBRARIES]
            rows.append([_format_label(case), count, *cells, f"{ratio:.1f}×" if ratio else "–"])
    return format_table(["case", "threads", *LIBRARIES, "best peer ÷ woodlot"], rows)


def _format_scores(results: Any) -> str:
    rows = []
    for case in _list_cases(results):
        runs = [case["runs"]["2"].get(name, {}) for name in LIBRARIES]
        cells = [
            f"{run['score']:.4f}" + (f" ± {run['error']:.4f}" if run["seeds"] > 1 else "")
            if "score" in run
            else "–"
            for run in runs
        ]
        rows.append(
            [_format_label(case), f"{case['rows']:,} × {case['features']}", case["trees"], *cells]
        )
    return format_table(["case", "training rows", "trees", *LIBRARIES], rows)


def format_section(results: Any) -> str:
    parts = [
        describe_machine(results["machine"]),
        format_targets(results),
        f"![How many times faster woodlot is than the fastest peer, in each case]({PLOT})",
    ]
    if (first := results["scaling"].get("compile", {})).get("warm"):
        parts.append(
            f"The first fit and prediction ever take {first['cold']:.0f} s, to compile. "
            f"A later process loads the machine code in {first['warm']:.1f} s."
        )
    for title, figures in (
        ("Accuracy, or R² for flights-delay and diamonds", _format_scores(results)),
        ("Seconds to fit", _format_metric_table(results, "fit", 1, "12")),
        (
            "Milliseconds to predict the held-out rows",
            _format_metric_table(results, "predict", 1000, "12"),
        ),
        (
            "Peak MB while fitting, above imports and data",
            _format_metric_table(results, "memory", 2**-20, "12"),
        ),
        ("MB of the saved model", _format_metric_table(results, "size", 2**-20, "2")),
    ):
        parts += [f"### {title}", figures]
    return "\n\n".join(parts)


def write(results: Any, page: Path) -> None:
    write_section(page, "forest benchmark", format_section(results))
    plot.draw(
        compute_ratios(results, "fit"), compute_ratios(results, "predict"), page.with_name(PLOT)
    )
