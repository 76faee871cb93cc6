"""Command-line options that the benchmarks share."""

import argparse
import os
from pathlib import Path


def add_data_option(parser: argparse.ArgumentParser) -> None:
    """Adds `--data`, which defaults to WOODLOT_TEST_DATA. Read it with `get_data_directory`."""
    parser.add_argument(
        "--data",
        default=os.environ.get("WOODLOT_TEST_DATA"),
        help="the directory of public data sets",
    )


def get_data_directory(data: str | Path | None) -> Path:
    """Returns the value of `--data` as an absolute path, and exits if it is not a directory."""
    if not data or not Path(data).is_dir():
        raise SystemExit("Name the directory of public data sets with --data or WOODLOT_TEST_DATA.")
    return Path(data).resolve()
