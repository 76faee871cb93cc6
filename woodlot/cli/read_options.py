"""Options and helpers of the commands that read a user's files."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from woodlot.cli.terminal import print_message
from woodlot.errors import InputError

if TYPE_CHECKING:
    from woodlot.notices import Notice
    from woodlot.schemas.read_options import ReadOptions

ReadingSettings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="A setting for reading, such as separator=';', encoding=cp1252, header=false, "
        "decimal=',', date_order=day_first or missing=-999. May be repeated.",
    ),
]


def parse_read_options(assignments: Sequence[str] | None) -> "ReadOptions":
    """Return the read settings in `assignments`, each KEY=VALUE."""
    from woodlot.schemas import overrides
    from woodlot.schemas.problems import validate_settings
    from woodlot.schemas.read_options import ReadOptions

    values: dict[str, Any] = {}
    for assignment in assignments or ():
        key, _, text = assignment.removeprefix("data.").partition("=")
        # A lone character, such as , or |, is meant as itself and not as YAML.
        if len(text) == 1 and "." not in key:
            override = overrides.Override((key,), text, text)
        else:
            override = overrides.parse_override(assignment.removeprefix("data."))
        values = overrides.with_value(values, list(override.keys), override.value)
    return validate_settings(ReadOptions, values, "--set data")


@contextmanager
def add_set_flag_hint() -> Iterator[None]:
    """Add the `--set` syntax to an InputError in the block that suggests a read setting."""
    from woodlot.schemas.read_options import ReadOptions

    try:
        yield
    except InputError as error:
        match = re.search(rf"\b({'|'.join(ReadOptions.model_fields)}): \S", str(error))
        if match is None or str(error).startswith("--set"):
            raise
        raise InputError(f"{error}\nWith this command, write: --set {match[1]}=VALUE") from error


def show_notices(notices: Iterable["Notice"]) -> None:
    """Print `notices` to standard error, so that standard output holds only the result."""
    for notice in notices:
        print_message(f"{notice.level}: {notice.message}")
