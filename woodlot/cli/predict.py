import os
import re
import sys
from typing import Annotated

import typer

from woodlot.cli import options
from woodlot.cli.read_options import (
    ReadingSettings,
    add_set_flag_hint,
    parse_read_options,
    show_notices,
)


def predict(
    model: Annotated[
        str,
        typer.Argument(metavar="MODEL", help="A model's directory, NAME@ALIAS or PIPELINE@latest."),
    ],
    data: options.Data,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLS", help="Columns to copy to the output, with commas between."),
    ] = None,
    out: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="A .csv or .parquet file, or a table's URL. By default, standard output.",
        ),
    ] = None,
    reasons: Annotated[
        int, typer.Option(min=0, max=100, help="Add the columns that did most for each answer.")
    ] = 0,
    settings: ReadingSettings = None,
    fail_on: Annotated[
        list[str] | None,
        typer.Option(metavar="CODES", help="Warnings that stop it, such as drift."),
    ] = None,
    exact_labels: Annotated[
        bool, typer.Option("--exact-labels", help="In CSV, leave a label such as =A1 unescaped.")
    ] = False,
    device: Annotated[
        str, typer.Option(help="cpu, cuda or cuda:1. A GPU gives the very same predictions.")
    ] = "cpu",
) -> None:
    """Predict for every row of a file, in order."""
    import tempfile

    from woodlot import notices
    from woodlot.data.read import sources
    from woodlot.data.write.clashes import reject_output_clash
    from woodlot.errors import InputError
    from woodlot.executor import ThreadExecutor
    from woodlot.models.loading import locate
    from woodlot.models.scoring import ScoringJob, score
    from woodlot.schemas.locations import to_absolute
    from woodlot.schemas.stage import describe_unknown_warnings
    from woodlot.schemas.stages.predict import WARNING_CODES
    from woodlot.units import format_count

    codes = options.split_columns(fail_on)
    for problem in describe_unknown_warnings(codes, WARNING_CODES):
        raise InputError(f"--fail-on: {problem}")
    if not re.fullmatch(r"cpu|cuda(:\d+)?", device):
        raise InputError(f'--device: there is no device "{device}".\nUse cpu, cuda or cuda:1.')
    to_file = out not in (None, "-")
    read_options = parse_read_options(settings)
    locate(model)  # Fails before a table is read.
    source_files = sources.list_source_files(data, read_options)
    if to_file:
        relations = [
            name for file in source_files if file.snapshot for name in file.snapshot.relations
        ]
        reject_output_clash(str(out), [*data, *(file.address for file in source_files)], relations)
    job = ScoringJob(
        model,
        source_files,
        to_absolute(str(out)) if to_file else sys.stdout.buffer,
        options.split_columns(keep),
        read_options,
        min_rows=1,
        exact_labels=exact_labels,
        reasons=reasons,
    )
    with (
        add_set_flag_hint(),
        notices.collect(codes) as collected,
        tempfile.TemporaryDirectory(prefix="woodlot-") as scratch_directory,
    ):
        try:
            row_count = score(job, scratch_directory, ThreadExecutor(device=device)).rows
            sys.stdout.flush()
        except BrokenPipeError:
            # The reader, such as `head`, has closed the pipe. Avoid a second error at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    show_notices(collected)
    if to_file:
        print(f"Wrote {format_count(row_count, 'prediction')} to {out}", file=sys.stderr)
