import argparse
import tempfile
import warnings
from pathlib import Path

from benchmarks.linear import objective, speed, wide
from benchmarks.options import add_data_option, get_data_directory
from woodlot.notices import WoodlotWarning


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.linear")
    commands = parser.add_subparsers(dest="command", required=True)
    objective_parser = commands.add_parser("objective", help=objective.__doc__)
    objective_parser.add_argument("names", nargs="*", default=list(objective.DATA_SETS))
    add_data_option(objective_parser)
    wide_parser = commands.add_parser("wide", help=wide.__doc__)
    wide_parser.add_argument("sizes", nargs="*", type=int, default=[1_000_000, 100_000_000])
    speed_parser = commands.add_parser("speed", help=speed.__doc__)
    speed_parser.add_argument("--rows", type=int, default=2_000_000)
    speed_parser.add_argument("--features", type=int, default=1_000_000)
    speed_parser.add_argument(
        "--solvers", nargs="*", default=["averaged SGD"], help="scikit-learn's."
    )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", WoodlotWarning)
    with tempfile.TemporaryDirectory(prefix="woodlot-bench-") as scratch:
        if arguments.command == "objective":
            objective.report(get_data_directory(arguments.data), arguments.names, Path(scratch))
        elif arguments.command == "wide":
            wide.report(arguments.sizes, Path(scratch))
        else:
            speed.report(arguments.rows, arguments.features, arguments.solvers, Path(scratch))


if __name__ == "__main__":
    main()
