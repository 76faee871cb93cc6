"""Writes results.json into docs/performance.md."""

import statistics
from pathlib import Path
from typing import Any

from benchmarks import pages
from benchmarks.forecast import panels
from woodlot.units import format_size

PAGE = Path(__file__).parents[2] / "docs/performance.md"
PEERS = ("mlforecast", "statsforecast")
COMPETITION_SETS = [
    f"{competition} {frequency}"
    for competition in ("M3", "Tourism")
    for frequency in ("yearly", "quarterly", "monthly")
]


def _format_errors(results: dict[str, Any]) -> str:
    peers = results["peers"]
    rows = {
        name: [
            *(results[x][name]["error"] for x in ("auto", "boost")),
            *(peers[name][x] for x in PEERS),
        ]
        for name in panels.PUBLIC
    }
    for kind in panels.KINDS:
        woodlot_errors = (results[library]["retail"][kind] for library in ("auto", "boost"))
        rows[kind] = [*woodlot_errors, *(peers["retail"][library][kind] for library in PEERS)]
    ratios = {name: row[0] / min(row[2:]) for name, row in rows.items()}
    lines = [
        [
            f"retail, {name}" if name in panels.KINDS else name,
            *(f"{error:#.4g}".rstrip(".") for error in row),
            f"**{ratios[name]:.2f}**" if ratios[name] > 1.05 else f"{ratios[name]:.2f}",
        ]
        for name, row in rows.items()
    ]
    retail_results = [
        *(results[x]["retail"] for x in ("auto", "boost")),
        *(peers["retail"][x] for x in PEERS),
    ]
    lines.append(["bias of the intermittent", *(f"{x['bias']:+.1%}" for x in retail_results), ""])
    lines.append(["geometric mean", *[""] * 4, f"{statistics.geometric_mean(ratios.values()):.3f}"])
    head = ["data", "`auto`", "`boost`", *PEERS, "`auto` ÷ better peer"]
    return pages.format_table(head, lines)


def _format_coverage(auto: dict[str, Any]) -> str:
    retail = auto["retail"]
    lines = [
        [name, auto[name]["kept"], f"{auto[name]['coverage']:.0%}", ""] for name in panels.PUBLIC
    ]
    lines += [
        [f"retail, {kind}", retail["kept"][kind]]
        + [f"{retail[statistic][kind]:.0%}" for statistic in ("coverage", "below 0.95")]
        for kind in panels.KINDS
    ]
    head = ["data", "`auto` keeps", "inside the 80% interval", "up to the 0.95 quantile"]
    return (
        f"{pages.format_table(head, lines)}\n\n"
        "In its own backtest on all of airline-passengers, `auto`'s "
        f"80% intervals cover {auto['airline backtest']:.0%}."
    )


def _format_competitions(results: dict[str, Any]) -> str:
    classical = ("AutoETS", "AutoARIMA", "Theta")
    columns = ("auto", "with chronos", *classical, "Chronos-2")
    comparisons = {"auto": (classical, 1.02), "with chronos": ((*classical, "Chronos-2"), 1.01)}
    sets = {
        name: results[name]
        for name in COMPETITION_SETS
        if results.get(name, {}).keys() >= set(columns)
    }
    if not sets:
        return "No set has been measured both with and without the `chronos` extra."
    errors, others = [], []
    ratios: dict[str, list[float]] = {key: [] for key in comparisons}
    for name, scores in sets.items():
        line = [name, str(scores["series"]), *(f"{scores[key]['mase']:.3f}" for key in columns)]
        for key, (peers, limit) in comparisons.items():
            ratio = scores[key]["mase"] / min(scores[peer]["mase"] for peer in peers)
            ratios[key].append(ratio)
            line.append(f"**{ratio:.3f}**" if ratio > limit else f"{ratio:.3f}")
        errors.append(line)
        coverages = (scores[key]["coverage"] for key in comparisons)
        time_ratios = (
            scores[key]["seconds"] / scores["AutoARIMA"]["seconds"] for key in comparisons
        )
        others.append(
            [
                name,
                *(f"{x:.1%}" if 0.75 <= x <= 0.85 else f"**{x:.1%}**" for x in coverages),
                *(f"{x:.2f}" if x <= 1 else f"**{x:.2f}**" for x in time_ratios),
            ]
        )
    means = (f"{statistics.geometric_mean(values):.3f}" for values in ratios.values())
    errors.append(["geometric mean", *[""] * (len(columns) + 1), *means])
    head = ["set", "series", "`auto`", "with `chronos`", *columns[2:]]
    head += ["`auto` ÷ best classical", "with `chronos` ÷ best peer"]
    other_head = [
        "set",
        "inside the 80% interval",
        "with `chronos`",
        "CPU time of `auto` ÷ AutoARIMA",
        "with `chronos`",
    ]
    return f"{pages.format_table(head, errors)}\n\n{pages.format_table(other_head, others)}"


def _format_speed(result: dict[str, Any]) -> str:
    lines = [
        [
            f"{run['series']:,}",
            f"{run['rows']:,}",
            *(f"{run[library]['seconds']:.2f} s" for library in ("woodlot", "mlforecast")),
            f"{run['woodlot']['seconds'] / run['mlforecast']['seconds']:.2f}",
            ", ".join(f"{run[library]['regular']:.3f}" for library in ("woodlot", "mlforecast")),
        ]
        for run in result["shops"]
    ]
    head = [
        "series",
        "rows",
        "`boost`",
        "mlforecast",
        "ratio",
        "MAE of regular items: `boost`, mlforecast",
    ]
    return f"{pages.format_table(head, lines)}\n\n{pages.describe_machine(result['machine'])}"


def _scale(runs: dict[str, Any]) -> str:
    lines = [
        [
            f"`{model}`",
            f"{run['series']:,}",
            f"{run['steps']:,}",
            *(format_size(run[peak]) for peak in ("worker", "together")),
            f"{run['metrics']['mae']:.3f}",
            f"{run['metrics']['bias']:+.1%}",
            f"{run['metrics']['coverage']:.0%}",
        ]
        for model, run in runs.items()
    ]
    head = [
        "model",
        "series",
        "steps",
        "largest worker",
        "all processes",
        "MAE",
        "bias",
        "coverage",
    ]
    return pages.format_table(head, lines)


def _format_tutorial(result: dict[str, float]) -> str:
    return (
        f"Their forecasts of the 24 hours of 2014-01-01 differ by at most {result['apart']:.1g} °C."
    )


def write(results: dict[str, Any]) -> None:
    sections = {
        "errors": lambda: _format_errors(results),
        "coverage": lambda: _format_coverage(results["auto"]),
        "competitions": lambda: _format_competitions(results["competitions"]),
        "speed": lambda: _format_speed(results["speed"]),
        "scale": lambda: _scale(results["scale"]),
        "tutorial": lambda: _format_tutorial(results["tutorial"]),
    }
    for name, content in sections.items():
        if name in results or (name in ("errors", "coverage") and "auto" in results):
            pages.write_section(PAGE, f"forecast {name}", text := content())
            print(text, end="\n\n")
