"""Measures forecasts, keeps the figures in results.json, and rewrites them in docs/performance.md.

python -m benchmarks.forecast peers accuracy    errors beside mlforecast and statsforecast
python -m benchmarks.forecast competition-peers competitions
                                                M3 and Tourism, beside statsforecast and Chronos-2
python -m benchmarks.forecast speed             `model: boost` beside mlforecast, in CPU seconds
python -m benchmarks.forecast scale             the memory that 30,000 series take
python -m benchmarks.forecast tutorial          beside a plain PaddleTS script
"""

import argparse
import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import pages
from benchmarks.forecast import measure, panels, report, scale, tutorial
from benchmarks.options import add_data_option, get_data_directory
from woodlot import notices
from woodlot.forecast.method import ExecutionContext
from woodlot.forecast.paddle import runtime

RESULTS = Path(__file__).with_name("results.json")
PARTS = (
    "peers",
    "accuracy",
    "competition-peers",
    "competitions",
    "speed",
    "scale",
    "tutorial",
    "report",
)


def measure_part(
    part: str, arguments: argparse.Namespace, previous_results: dict, tools: ExecutionContext
) -> dict[str, Any]:
    if part == "speed":
        machine = pages.inspect_machine(["mlforecast", "lightgbm"])
        return {"speed": {"shops": measure.measure_speed(tools), "machine": machine}}
    if part == "scale":
        return {
            "scale": previous_results.get("scale", {})
            | {arguments.model: scale.run(arguments.model, arguments.series)}
        }
    if part.startswith("competition"):
        from benchmarks.forecast.competitions import measure_competitions

        sets = previous_results.get("competitions", {})
        for name, scores in measure_competitions(
            part, arguments.sets, arguments.all, tools
        ).items():
            is_comparable = sets.get(name, {}).get("series") == scores["series"]
            sets[name] = sets[name] | scores if is_comparable else scores
        return {"competitions": sets}
    if part == "report":
        return {}
    data = get_data_directory(arguments.data)
    if part == "tutorial":
        woodlot_forecast, seconds, script_forecast, its_seconds = tutorial.run_tutorial_forecasts(
            data, tools.paddle
        )
        print(f"Training took {seconds:.1f} s, against the script's {its_seconds:.1f} s.")
        return {
            "tutorial": {
                "apart": float(
                    np.abs(woodlot_forecast["prediction"].to_numpy() - script_forecast).max()
                )
            }
        }
    public = {name: panels.Public.read(data, name) for name in panels.PUBLIC}
    if part == "peers":
        from benchmarks.forecast import peers

        errors = {name: peers.evaluate_on_public(series) for name, series in public.items()}
        return {"peers": errors | {"retail": peers.evaluate_on_retail(panels.generate_retail())}}
    result: dict[str, Any] = {
        model: {
            name: measure.evaluate_on_public(series, tools, model)
            for name, series in public.items()
        }
        | {"retail": measure.evaluate_on_retail(panels.generate_retail(), tools, model)}
        for model in ("boost", "auto")
    }
    result["auto"]["airline backtest"] = measure.measure_airline_coverage(data, tools)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=PARTS)
    add_data_option(parser)
    parser.add_argument("--model", default="boost", help="for scale")
    parser.add_argument("--series", type=int, default=30_000, help="for scale")
    parser.add_argument("--sets", nargs="+", default=report.COMPETITION_SETS, help='as "M1 yearly"')
    parser.add_argument("--all", action="store_true", help="all series of a set, not a sample")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", module="mlforecast|statsforecast")
    with notices.collect(), runtime.start() as paddle, threadpool_limits(1):
        for part in arguments.parts:
            result = measure_part(
                part, arguments, json.loads(RESULTS.read_text()), ExecutionContext(paddle)
            )
            results = json.loads(RESULTS.read_text()) | result
            RESULTS.write_text(json.dumps(results, indent=1) + "\n")
    report.write(results)


if __name__ == "__main__":
    main()
