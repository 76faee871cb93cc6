"""Rewrites error messages about flags and pipeline files in terms of a UI form's fields."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from prefect.context import FlowRunContext

from woodlot.errors import WoodlotError
from woodlot.schemas.stage import Stage

_FIELD_BY_SETTING = {"source": "data", "test": "test_share"}
_FLAG = re.compile(
    r"(?<!\S)--(set|target|model|time|horizon|series|future) ('[^']*'|\S+?)(?=[.,:]?(?:\s|$))"
)
_LOCATION = re.compile(r"^(--set [^\n]*?|[^:\n]+): ([\w-]+)\.(\w+)[\w.]*: ", re.MULTILINE)
_SETTING = re.compile(r"(?<![\w.\"])[a-z_]+(?=: \S)|(?:(?<=under )|(?<=\b[Ss]et ))[a-z_]+")


def adapt_message_to_form(message: str, stages: Mapping[str, Stage]) -> str:
    """Return `message` about `stages` in terms of form fields, if a form started this run."""
    context: Any = FlowRunContext.get()
    if not (context and context.flow and context.flow_run):
        return message
    fields = dict.fromkeys(context.flow.parameters.properties) | (context.parameters or {})
    if "run_context" in fields or ("file" in fields and not context.flow_run.deployment_id):
        return message  # Started from the command line.
    return rewrite_message(message, fields, stages)


@contextmanager
def adapt_errors_to_form(stages: Mapping[str, Stage]) -> Iterator[None]:
    """Apply `adapt_message_to_form`, with `stages`, to a WoodlotError raised in the block."""
    try:
        yield
    except WoodlotError as error:
        error.args = (adapt_message_to_form(str(error), stages),)
        raise


def rewrite_message(message: str, fields: Mapping[str, Any], stages: Mapping[str, Stage]) -> str:
    """Return `message` in terms of the form's `fields`, given with their values. Idempotent."""
    has_pipeline_file = "file" in fields

    def replace_location(match: re.Match[str]) -> str:
        field = _FIELD_BY_SETTING.get(match[3], match[3])
        if match[1].startswith("--set"):
            is_workers_field = match[1] == f"--set cluster.workers={fields.get('workers')}"
            return (
                'The "workers" field: '
                if is_workers_field
                else f'The "set" field, {match[2]}.{match[3]}: '
            )
        return f'The "{field}" field: ' if field in fields and not has_pipeline_file else match[0]

    def replace_flag(match: re.Match[str]) -> str:
        name, value = match[1], match[2].strip("'")
        if re.search(r"woodlot [a-z]+ [^`\n]*$", match.string[: match.start()]):
            return match[0]  # Part of a whole command.
        target = f'the "{name}" {"field" if name in fields else "setting"}'
        separator = "," if match.string.startswith(" --", match.end()) else ""
        return (target if value.isupper() else f"{value} in {target}") + separator

    message = _FLAG.sub(replace_flag, _LOCATION.sub(replace_location, message))
    if "in this form" in message or has_pipeline_file:
        return message
    # Advice such as "on_invalid: drop" is a line of a pipeline file.
    for name in _SETTING.findall(message):
        owners = [
            stage for stage, settings in stages.items() if name in type(settings).model_fields
        ]
        if owners and _FIELD_BY_SETTING.get(name, name) not in fields:
            instruction = f'write {owners[0]}.{name}=VALUE in the "set" field'
            return f"{message}\nTo set {name} in this form, {instruction}."
    return message
