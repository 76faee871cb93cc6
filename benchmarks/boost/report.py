"""The benchmark's figures as Markdown."""

from collections.abc import Iterator
from statistics import geometric_mean
from typing import Any

from benchmarks.boost.libraries import LIBRARIES, PEERS
from benchmarks.pages import describe_machine, format_table
from woodlot.units import format_count


def _find_best_run(runs: Any, metric: str) -> Any:
    return min((runs[peer] for peer in PEERS if metric in runs[peer]), key=lambda run: run[metric])


def _compute_ratio(runs: Any, metric: str) -> float:
    return _find_best_run(runs, metric)[metric] / max(runs["woodlot"][metric], 1e-9)


def _format_label(case: Any) -> str:
    return f"{case['data']}, {case['leaves']} leaves, {format_count(case['threads'], 'thread')}"


def _compute_excess_loss(runs: Any) -> tuple[float, float]:
    """Woodlot's loss over the best peer's, as a share of it, and its paired standard error."""
    best = _find_best_run(runs, "loss")
    return runs["woodlot"]["loss"] / best["loss"] - 1, best["error"] / best["loss"]


def _iter_targets(results: Any) -> Iterator[tuple[str, str, str, bool]]:
    if tables := {name: _compute_excess_loss(runs) for name, runs in results["accuracy"].items()}:
        mean = sum(excess for excess, _ in tables.values()) / len(tables)
        yield "Default loss over the best peer's: mean", "≤ 0%", f"{mean:+.1%}", mean <= 0
        name = max(tables, key=lambda table_name: tables[table_name][0])
        met = all(excess <= max(0.01, 2 * error) for excess, error in tables.values())
        description = f"{tables[name][0]:+.1%} ± {tables[name][1]:.1%} ({name})"
        yield "The same, on the worst table", "≤ 1%, or two errors", description, met
    cases = list(results["speed"].values())
    for metric, title, minimum in (("fit", "Fit", 1.5), ("predict", "Predict", 2)) if cases else ():
        mean = geometric_mean(_compute_ratio(case, metric) for case in cases)
        title += ": speed over the fastest peer"
        yield f"{title}, geometric mean", f"≥ {minimum}×", f"{mean:.2f}×", mean >= minimum
        worst = min(cases, key=lambda case: _compute_ratio(case, metric))
        ratio = _compute_ratio(worst, metric)
        yield f"{title}, worst case", "≥ 1×", f"{ratio:.2f}× ({_format_label(worst)})", ratio >= 1
    if large := [case for case in cases if case["rows"] >= 10**6]:
        worst = min(large, key=lambda case: _compute_ratio(case, "memory"))
        ratio = _compute_ratio(worst, "memory")
        title = "Leanest peer's memory over woodlot's, from 1M rows"
        yield title, "≥ 1×", f"{ratio:.2f}× ({_format_label(worst)})", ratio >= 1
    if "two" in (run := results["workers"]):
        gain = run["one"]["round"] / run["two"]["round"]
        description = (
            f"{gain / run['machine']:.0%}: {gain:.2f}× of {run['machine']:.2f}× "
            f"({run['one']['round']:.3f} s and {run['two']['round']:.3f} s a round; "
            f"two threads of one process take {run['threads']['round']:.3f} s)"
        )
        same = len({run[setup]["digest"] for setup in ("one", "two", "threads")}) == 1
        title = f"Two workers' fraction of the machine's own gain, on {run['rows']:,} rows"
        yield title, "≥ 85%", description, same and gain >= 0.85 * run["machine"]
    if "peak" in (run := results["memory"]):
        description = (
            f"{run['peak'] / 1e9:.2f} GB each on {run['divided']['workers']} workers; one process "
            f"takes {run['whole'] / 1e9:.2f} GB above its imports"
        )
        met = run["peak"] <= run["limit"] < run["whole"]
        same = run["divided"]["digest"] == run["alone"]["digest"]
        title = f"{run['rows']:,} × 28 on workers of {run['limit'] / 1e9:g} GB"
        yield title, "trains, to one digest", description, met and same


def format_targets(results: Any) -> str:
    rows = [(*row, "yes" if met else "**no**") for *row, met in _iter_targets(results)]
    return format_table(("", "target", "measured", "met"), rows)


def _format_number(run: Any, metric: str, scale: float = 1, digits: int = 3) -> str:
    if metric not in run:
        return f"failed ({run['stopped']})"
    value = run[metric] * scale
    return f"{value:,.0f}" if value >= 10 ** (digits - 1) else f"{value:.{digits}g}"


def _format_speed(results: Any, metric: str, scale: float, least_rows: int = 0) -> str:
    rows = [
        [
            _format_label(case),
            case["rounds"],
            *(_format_number(case[name], metric, scale) for name in ("woodlot", *PEERS)),
            f"{_compute_ratio(case, metric):.1f}×",
            *[f"{case['woodlot']['loss'] / _find_best_run(case, 'fit')['loss'] - 1:+.1%}"]
            * (metric == "fit"),
        ]
        for case in results["speed"].values()
        if case["rows"] >= least_rows
    ]
    loss = ["loss over that peer's"] * (metric == "fit")
    return format_table(["case", "rounds", "woodlot", *PEERS, "best peer ÷ woodlot", *loss], rows)


def _format_accuracy(results: Any) -> str:
    def format_cell(run: Any) -> str:
        if not run:
            return "–"
        return _format_number(run, "loss", digits=4) + f" ({run.get('rounds', 0):,})" * (
            "loss" in run
        )

    rows = [
        [
            name,
            *(format_cell(runs.get(library)) for library in LIBRARIES),
            "{:+.1%} ± {:.1%}".format(*_compute_excess_loss(runs)),
        ]
        for name, runs in results["accuracy"].items()
    ]
    return format_table(["table", *LIBRARIES, "over the best of the three"], rows)


def format_section(results: Any) -> str:
    parts = [describe_machine(results["machine"]), format_targets(results)]
    for title, figures in (
        ("Log loss or RMSE at the defaults (and rounds kept)", _format_accuracy(results)),
        ("Seconds to fit the same rounds and leaves", _format_speed(results, "fit", 1)),
        ("Milliseconds to predict with them", _format_speed(results, "predict", 1000)),
        (
            "Peak MB while boosting, above imports and data",
            _format_speed(results, "memory", 2**-20, 10**6),
        ),
    ):
        parts += [f"### {title}", figures]
    return "\n\n".join(parts)
