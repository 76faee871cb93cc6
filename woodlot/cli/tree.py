"""`woodlot tree`: prints or draws one tree of a model."""

import json
from typing import Annotated, Any

import typer

from woodlot.errors import InputError


def tree(
    model: Annotated[
        str,
        typer.Argument(
            help="A model's directory, NAME@ALIAS or PIPELINE@latest.", show_default=False
        ),
    ],
    index: Annotated[int, typer.Option(min=0, help="Which tree, from 0.")] = 0,
    depth: Annotated[int, typer.Option(min=0, help="Levels of splits to show; 0 for all.")] = 4,
    svg: Annotated[str | None, typer.Option(metavar="FILE", help="Draw it into this file.")] = None,
    row: Annotated[
        str | None,
        typer.Option(help="Show a row's path: a JSON object, a file, or a row of --data, from 0."),
    ] = None,
    data: Annotated[
        str | None, typer.Option(metavar="FILE", help="The file that --row counts in.")
    ] = None,
) -> None:
    """Print one tree of a forest or a boosted model, draw it, or follow a row through it."""
    from woodlot.data.write.clashes import reject_output_clash
    from woodlot.models.interface import HasTrees
    from woodlot.models.loading import load_model, locate
    from woodlot.store import files
    from woodlot.trees.inspect import diagrams

    loaded = load_model(model)
    if svg is not None:
        model_files = files.list_files(locate(model).folder)
        reject_output_clash(svg, [address for address in (data, row, *model_files) if address])
    if not isinstance(loaded, HasTrees):
        raise InputError(
            f'{model} is of the family "{loaded.family}", which has no trees to draw.\n'
            "Train with --model forest or --model boost."
        )
    if index >= len(loaded.trees):
        raise InputError(
            f"There is no tree {index}: the model has {len(loaded.trees):,}.\n"
            f"Give an --index from 0 to {len(loaded.trees) - 1}."
        )
    selected_tree = loaded.trees[index]
    path = (
        []
        if row is None and data is None
        else selected_tree.path(_read_row(loaded, row or "0", data))
    )
    typer.echo(f"Tree {index} of {len(loaded.trees):,}: {selected_tree.summary}")
    if path:
        typer.echo(diagrams.render_path(selected_tree, path))
    elif svg is None:
        typer.echo(f"{selected_tree.to_text(depth or None)}\n{selected_tree.counted}")
    if svg is not None:
        files.write_bytes(svg, diagrams.render_svg(selected_tree, depth or None, path).encode())
        typer.echo(f"Drawn in {svg}")


def _read_row(model: Any, row: str, data: str | None) -> Any:
    from woodlot.data.read.dataset import read_like

    if row.lstrip().startswith("{"):
        try:
            return json.loads(row)
        except ValueError as error:
            raise InputError(
                f'--row is not valid JSON ({error}).\nWrite it as \'{{"age": 31, "sex": "male"}}\'.'
            ) from None
    if row.isdecimal() != (data is not None):
        raise InputError(
            "--row as a number and --data go together.\nWrite: --data rows.csv --row 7"
        )
    row_index, table = int(row) if data else 0, read_like(data or row, model.inputs.raw)
    if row_index >= table.num_rows:
        raise InputError(
            f"{data or row} has {table.num_rows:,} rows, so there is no row {row_index}.\n"
            "Rows count from 0, after the header."
        )
    return table.slice(row_index, 1)
