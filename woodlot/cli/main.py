"""The `woodlot` command. Exits 0 on success, 2 for invalid user input, and 1 otherwise."""

import gc
import importlib
import io
import os
import sys
import warnings
from typing import TYPE_CHECKING

from woodlot.errors import InputError, WoodlotError, suggest_closest

if TYPE_CHECKING:
    import typer

# Each command's module and one line of help. Only the command that is asked for is imported.
COMMANDS = {
    "train": ("run_commands", "Train, evaluate and export a model on a data file."),
    "forecast": ("forecast", "Forecast time series, with a backtest and intervals."),
    "run": ("run_commands", "Run a pipeline file."),
    "predict": ("predict", "Score a file with a stored model."),
    "tune": ("run_commands", "Search a model's settings, then refit and test the best."),
    "serve": ("serve", "Answer predictions over HTTP."),
    "models": ("models", "List registered models; promote one, or roll back."),
    "lineage": ("lineage", "Show what something came from, and what came from it."),
    "inspect": ("inspect", "Show how a file is read: rows, columns, types, missing values."),
    "init": ("init", "Write a pipeline file, with a contract inferred from the data."),
    "plan": ("plan", "Say what a pipeline would do and need, without doing it."),
    "devices": ("devices", "List the GPUs, and say which engine would run."),
    "tree": ("tree", "Print or draw one tree of a model."),
    "runs": ("history", "List the runs in the store."),
    "diff": ("history", "Compare two runs: settings, data and metrics."),
    "clean": ("history", "Remove old runs, and what only they needed."),
    "ui": ("ui", "Start the Prefect UI, with forms to run or schedule."),
    "deploy": ("deploy", "Make a pipeline file a Prefect deployment."),
    "setup": ("forecast", "Add PaddleTS ahead of the first forecast."),
}


def main() -> None:
    # Most of a short command is imports, in which frequent collections find nothing to free.
    gc.set_threshold(100_000)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal may lack a letter in the data.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        dispatch(sys.argv[1:])
    except WoodlotError as error:
        _fail(str(error), 2 if isinstance(error, InputError) else 1)
    except KeyboardInterrupt:
        _fail("Stopped.", 130)
    except BrokenPipeError:  # As when the output goes to `head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    finally:
        gc.freeze()  # Skip the collection at exit too.


def dispatch(arguments: list[str]) -> None:
    """Run the command that `arguments` name, or print the help or the version."""
    name = arguments[0] if arguments else "--help"
    if name in ("--help", "-h", "help"):
        print(_format_overview())
    elif name == "--version":
        import woodlot

        print(f"woodlot {woodlot.__version__}")
    elif name in COMMANDS:
        _invoke(name, arguments[1:])
    else:
        hint = suggest_closest(name, COMMANDS) or " `woodlot --help` lists them."
        raise InputError(f'woodlot has no command "{name}".{hint}')


def _format_overview() -> str:
    command_lines = "".join(f"  {name:<10}{summary}\n" for name, (_, summary) in COMMANDS.items())
    return (
        "Usage: woodlot COMMAND [ARGS]...\n\n"
        "A short pipeline file becomes a trained, evaluated, exported model.\n\n"
        f"Commands:\n{command_lines}\n"
        "`woodlot COMMAND --help` gives a command's options, and `woodlot --version` the version."
    )


def load_command(name: str) -> "typer.Typer":
    """Imports the command `name` of `COMMANDS`, and returns it as an application."""
    import typer

    command = getattr(importlib.import_module(f"woodlot.cli.{COMMANDS[name][0]}"), name)
    if isinstance(command, typer.Typer):
        return command
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.command()(command)
    return app


def _invoke(name: str, arguments: list[str]) -> None:
    from woodlot.cli.terminal import show_warning

    warnings.showwarning = show_warning
    load_command(name)(arguments, prog_name=f"woodlot {name}", help_option_names=["-h", "--help"])


def _fail(message: str, status: int) -> None:
    from woodlot.cli.terminal import print_message

    print_message(message)
    sys.exit(status)
