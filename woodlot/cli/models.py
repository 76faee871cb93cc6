"""The commands of the model registry."""

import csv
import datetime as dt
import shlex
from dataclasses import asdict
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from typer import Argument, Context, Option, Typer

from woodlot import notices
from woodlot.cli.options import AsJson
from woodlot.cli.terminal import format_table, print_json, print_result
from woodlot.errors import InputError
from woodlot.models.loading import load_whole, locate
from woodlot.schemas.columns import Task
from woodlot.store import files, runs
from woodlot.store.artifacts import OTHER_STORE_HINT, Store
from woodlot.store.model_directories import MODEL_FILE
from woodlot.store.registry import Registry, validate_name

models = Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
Name = Annotated[str, Argument(metavar="NAME", help="A registered model's name.")]
AliasName = Annotated[str, Option("--alias", help="The alias to move.")]
_TYPES = "Give a file with a line for each column, such as: region: [east, north, south]"


@models.callback(invoke_without_command=True)
def list_models(context: Context, as_json: AsJson = False) -> None:
    """List the registered models' versions and aliases, or change them."""
    if context.invoked_subcommand:
        return
    registry = Registry(Store.get_default())
    entries = []
    for name in registry.list_names():
        aliases = registry.list_aliases(name)
        for version in registry.list_versions(name):
            version_aliases = [
                alias for alias, number in aliases.items() if number == version.number
            ]
            entries.append({**asdict(version), "aliases": version_aliases})
    if as_json:
        print_json({"models": entries})
    elif entries:
        rows = [
            (
                f"{entry['name']}@{entry['number']}",
                ", ".join(entry["aliases"]),
                f"{dt.datetime.fromtimestamp(entry['created']):%Y-%m-%d %H:%M}",
                entry["digest"][:12],
            )
            for entry in entries
        ]
        print_result(format_table([("model", "aliases", "registered", "digest"), *rows]))
    else:
        print_result(f"No model is registered in {registry.store.root}.\n{OTHER_STORE_HINT}")


def _create_import_option(metavar: str, text: str, **limits: Any) -> Any:
    return Option(metavar=metavar, help=f"For a file: {text}", **limits)


@models.command()
def add(
    model: Annotated[
        str, Argument(help="A model's directory, or a LightGBM, XGBoost or Treelite model file.")
    ],
    name: Name,
    target: Annotated[
        str | None, _create_import_option("COLUMN", "the column that it predicts.")
    ] = None,
    classes: Annotated[
        str | None, _create_import_option("A,B", "its labels, in its outputs' order.")
    ] = None,
    features: Annotated[
        str | None, _create_import_option("A,B", "its columns, in training's order.")
    ] = None,
    types: Annotated[
        str | None,
        _create_import_option(
            "FILE", "YAML or JSON that gives columns as boolean, or lists their categories."
        ),
    ] = None,
    rounds: Annotated[
        int | None, _create_import_option("N", "keep only its first rounds.", min=1)
    ] = None,
    task: Annotated[
        Task | None, _create_import_option("TASK", "classify or regress, for a logistic objective.")
    ] = None,
    missing: Annotated[
        float | None,
        _create_import_option(
            "VALUE", "what XGBoost treated as missing: nan, or 0 for a sparse matrix."
        ),
    ] = None,
    check: Annotated[
        str | None,
        _create_import_option("FILE", "rows with its library's predictions, to compare with."),
    ] = None,
) -> None:
    """Register a model as the next version of NAME. No alias moves."""
    registry, name = Registry(Store.get_default()), validate_name(name)
    options = {
        "target": target,
        "classes": _split_names(classes),
        "features": _split_names(features),
        "types": _read_types(types),
        "rounds": rounds,
        "task": task,
        "missing": missing,
        "check": check,
    }
    with TemporaryDirectory() as directory:
        if _is_foreign(model):
            _import_model(model, directory, options)
            model = directory
        elif any(options.values()) or missing is not None:
            locate(model)  # Report a mistyped address first, as that is more likely.
            raise InputError(
                f"{model} is a woodlot model, which knows its own columns and classes.\n"
                "Leave out the options: they are for files of other libraries."
            )
        version = registry.add(name, locate(model), runs.generate_run_id(), load_whole)
    print_result(f"Registered {version}.")


def _is_foreign(address: str) -> bool:
    """Return whether `address` is another library's model. XGBoost's may be model.json too."""
    if (entry := files.describe(address)) is None or entry.is_directory:
        return False
    if not address.endswith(MODEL_FILE):
        return True
    content = files.read_bytes(address)
    return b'"digest":' not in content or b'"gradient_booster":' in content


def _import_model(address: str, directory: str, options: dict[str, Any]) -> None:
    from woodlot.models.importing.reading import import_model

    with notices.collect() as collected:
        model = import_model(address, **options)
    model.save(directory)
    description = model.describe()
    imported = description["imported"]
    print_result(f"Read a model of {imported['library']}: {description['summary']}.")
    for notice in collected:
        print_result(notice.message)
    if "checked_against" in imported:
        print_result(
            f"Checked against {imported['checked_against']}: {imported['rows']:,} made-up rows "
            f"differ by at most {imported['difference']:.1g}."
        )
    if reference := imported.get("reference"):
        print_result(
            f"Checked against {options['check']}: {reference['rows']:,} rows differ by at most "
            f"{reference['difference']:.1g}."
        )


def _split_names(text: str | None) -> list[str] | None:
    """Parse `text` as a CSV line, so that a quoted name may contain a comma."""
    return (
        [name.strip() for name in next(csv.reader([text], skipinitialspace=True))] if text else None
    )


def _read_types(address: str | None) -> dict[str, Any]:
    import yaml

    if address is None:
        return {}
    try:  # All as text, so that NO and 007 stay the categories that they are.
        types = yaml.load(files.read_bytes(address), yaml.BaseLoader)
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"--types {address} cannot be read: {error}\n{_TYPES}") from None
    if not isinstance(types, dict):
        raise InputError(f"--types {address} names no columns.\n{_TYPES}")
    return types


@models.command()
def promote(
    model: Annotated[str, Argument(metavar="NAME@VERSION")], alias: AliasName = "champion"
) -> None:
    """Point an alias at a version, with no gate."""
    registry = Registry(Store.get_default())
    version = registry.find(model)
    registry.promote(version, validate_name(alias))
    print_result(f"{version.name}@{alias} is now {version}.")


@models.command()
def rollback(name: Name, alias: AliasName = "champion") -> None:
    """Point an alias back at the version that it had before."""
    if "@" in name:
        command = ["woodlot", "models", "rollback", name.partition("@")[0], "--alias", alias]
        raise InputError(
            f"Give the name alone, as in: {shlex.join(command)}\n"
            "To go to a version of your choice, use `woodlot models promote`."
        )
    print_result(f"{name}@{alias} is {Registry(Store.get_default()).roll_back(name, alias)} again.")
