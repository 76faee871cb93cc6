"""docs/commands.md is generated from the commands. Run this module to write it again."""

from typer.main import get_command

from tests.pipelines import ROOT
from woodlot.cli.main import COMMANDS, load_command

PAGE = ROOT / "docs" / "commands.md"
INTRODUCTION = """# Command reference

`woodlot COMMAND --help` prints the same. The exit status is 0 on success, 2 if the input is at
fault, 130 after Ctrl-C, and 1 otherwise. [Pipelines](pipelines.md#commands) describes the result of
`--json`.
"""


def format_parameter(parameter):
    name = parameter.name.upper()
    if parameter.param_type_name == "option":
        value = parameter.metavar or parameter.opts[0].lstrip("-").upper()
        name = ", ".join(parameter.opts) + ("" if parameter.is_flag else f" {value}")
    has_default = type(parameter.default) in (str, int, float)
    default = "required" if parameter.required else f"`{parameter.default}`" * has_default
    description = " ".join((parameter.help or "").split()).replace("|", "\\|")
    return f"| `{name}` | {default} | {description} |"


def format_command(path, command):
    lines = [f"## {path}", "", " ".join((command.help or "").split()), ""]
    if parameters := [each for each in command.params if not getattr(each, "hidden", False)]:
        head = ["| argument | default | meaning |", "| --- | --- | --- |"]
        lines += [*head, *map(format_parameter, parameters), ""]
    subcommands = getattr(command, "commands", {}).items()
    return "\n".join(
        [*lines, *(format_command(f"{path} {name}", sub) for name, sub in subcommands)]
    )


def format_reference():
    sections = [format_command(name, get_command(load_command(name))) for name in COMMANDS]
    return "\n".join([INTRODUCTION, *sections])


def test_the_command_reference_lists_todays_commands_and_options():
    assert PAGE.read_text() == format_reference(), "Run: python -m tests.cli.test_reference"


if __name__ == "__main__":
    PAGE.write_text(format_reference())
