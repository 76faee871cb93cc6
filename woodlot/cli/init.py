import json
import os
import re
import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from woodlot.cli import options
from woodlot.cli.read_options import (
    ReadingSettings,
    add_set_flag_hint,
    parse_read_options,
    show_notices,
)
from woodlot.errors import InputError
from woodlot.schemas.stages.export import AUTO_MAX_SIZE
from woodlot.schemas.table_urls import PATH_URL, find_table_name

if TYPE_CHECKING:
    from woodlot.data.table import Table
    from woodlot.notices import Notice
    from woodlot.schemas.columns import Column

SCHEMA_FILE = "woodlot.schema.json"
_MAX_ALLOWED_VALUES = 12
_LATER_STAGES = f"""
  split:
    kind: split
    table: data
    test: 0.2
    seed: 42
    # group: COLUMN   keeps a customer's or patient's rows on one side
    # time: COLUMN    holds out the latest rows

  forest:
    kind: forest
    train: split.train
    trees: 100

  score:
    kind: evaluate
    model: forest
    table: split.test

  export:
    kind: export
    model: forest
    formats: [treelite]
    max_size: {AUTO_MAX_SIZE}   # a larger one is left out; remove this line to have it at any size
"""


def init(
    data: options.Data,
    target: Annotated[str, typer.Option(metavar="COL", help="The column to predict.")],
    task: options.Task = None,
    exclude: options.Exclude = None,
    ids: options.Ids = None,
    out: Annotated[str, typer.Option(metavar="FILE", help="The file to write.")] = "pipeline.yaml",
    settings: ReadingSettings = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Write a commented pipeline file for your data, with the contract that it keeps now."""
    import tempfile

    from woodlot import notices
    from woodlot.data.load.loader import load_checked
    from woodlot.data.write.clashes import reject_output_clash
    from woodlot.executor import ThreadExecutor
    from woodlot.schemas.locations import to_absolute
    from woodlot.schemas.problems import validate_settings
    from woodlot.schemas.stages.load import Load
    from woodlot.store import files
    from woodlot.tasks.kinds import build_pipeline_json_schema

    address = to_absolute(out)
    reject_output_clash(out, data)
    if files.exists(address) and not force:
        raise InputError(f"{out} already exists.\nChoose another with --out, or add --force.")
    roles = {"exclude": options.split_columns(exclude), "id": options.split_columns(ids)}
    load_settings: dict[str, Any] = {key: names for key, names in roles.items() if names}
    load_settings |= parse_read_options(settings).model_dump(exclude_defaults=True)
    stage = validate_settings(
        Load, {"source": data, "target": target, "task": task, **load_settings}, "data"
    )
    with add_set_flag_hint(), tempfile.TemporaryDirectory(prefix="woodlot-") as scratch_directory:
        with notices.collect() as collected:
            loaded = load_checked(stage, f"{scratch_directory}/table", ThreadExecutor())
        table = full_table = loaded.table
        if loaded.validation["unlabelled"]:  # The contract also covers rows with no target.
            types = {column.name: column.type for column in table.columns} | stage.types
            all_rows_stage = stage.model_copy(update={"target": None, "types": types})
            with notices.collect():
                full_table = load_checked(
                    all_rows_stage, f"{scratch_directory}/whole", ThreadExecutor()
                ).table

    directory = os.path.dirname(address)
    sources = [_make_relative(directory, source) for source in data]
    load_settings = {"source": sources if len(sources) > 1 else sources[0], **load_settings}
    base_name = find_table_name(data[0]) or re.split(r"[/:]", data[0].rstrip("/"))[-1]
    name = re.sub(r"[^\w-]+", "-", base_name.split(".")[0])
    text = "\n".join(
        _render_lines(
            name.strip("-") or "pipeline", out, load_settings, table, full_table, collected
        )
    )
    files.write_bytes(address, f"{text}\n{_LATER_STAGES}".encode())
    files.write_json(files.join(directory, SCHEMA_FILE), build_pipeline_json_schema())
    show_notices(collected)
    print(f"Wrote {out}, and {SCHEMA_FILE} for your editor.")
    print(f"Run it with: woodlot run {shlex.quote(out)}")


def _make_relative(directory: str, source: str) -> str:
    """Return `source` relative to `directory`, where the pipeline file is, if it is relative."""
    from woodlot.schemas.locations import to_absolute

    if (url := PATH_URL.fullmatch(source)) and "://" not in directory:
        return f"{url[1]}:///{_make_relative(directory, url[2])}{url[3]}"
    absolute_source = to_absolute(source)
    if absolute_source == source or source.startswith("~"):
        return source
    return absolute_source if "://" in directory else os.path.relpath(absolute_source, directory)


def _to_yaml(value: Any) -> str:
    """Return `value` on one line, quoting any string that a YAML parser could misread."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_to_yaml, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_to_yaml(k)}: {_to_yaml(v)}" for k, v in value.items()) + "}"
    keywords = r"(?i)y|n|yes|no|on|off|true|false|null"
    if isinstance(value, str) and re.fullmatch(r"[A-Za-z_][\w./-]*", value):
        return json.dumps(value) if re.fullmatch(keywords, value) else value
    return json.dumps(value, ensure_ascii=isinstance(value, str) and not value.isprintable())


def _render_lines(
    name: str,
    out: str,
    load_settings: dict[str, Any],
    table: "Table",
    full_table: "Table",
    collected: "list[Notice]",
) -> Iterator[str]:
    import textwrap

    yield f"# yaml-language-server: $schema={SCHEMA_FILE}"
    yield f"# Run with: woodlot run {shlex.quote(os.path.basename(out))}"
    yield f"name: {_to_yaml(name)}\n\nstages:\n  data:\n    kind: load"
    for key, value in {
        "source": None,
        "target": table.target,
        "task": table.task,
        **load_settings,
    }.items():
        yield f"    {key}: {_to_yaml(value)}"
    for notice in collected:
        if notice.level == "warning":
            yield from (f"    # {line}" for line in textwrap.wrap(f"Warning: {notice.message}", 94))
    yield "    on_invalid: fail   # or drop, which keeps such rows in a rejects file"
    yield f"    # What all {full_table.rows:,} rows keep to now. Every row of every run is checked."
    yield "    # Further rules: min, max, allowed, pattern and unique."
    yield "    contract:"
    for column in table.columns:
        yield _render_rule(full_table.get_column(column.name), full_table.rows)


def _render_rule(column: "Column", row_count: int) -> str:
    rules: dict[str, Any] = {"type": column.type}
    if not column.missing:
        rules["nullable"] = False
    observations = []
    if 0 < len(column.categories) <= min(_MAX_ALLOWED_VALUES, row_count // 5):
        rules["allowed"] = column.categories
    elif column.categories:
        observations.append(f"{len(column.categories):,} different values")
    if "min" in column.profile:  # Not a rule, since new data may exceed the observed range.
        observations.append(f"from {column.profile['min']} to {column.profile['max']}")
    if column.missing:
        observations.append(f"{column.missing:,} missing")
    comment = f"   # {', '.join(observations)}" if observations else ""
    return f"      {_to_yaml(column.name)}: {_to_yaml(rules)}{comment}"
