"""Parses hand-edited YAML, and records the line of every key.

A plain scalar becomes a number only if it would be written back the same way. `no`, `on`, `007`
and `1e-3` stay text, and the setting that receives them decides what they are.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import yaml
from yaml.composer import Composer

from woodlot.errors import InputError

MAX_FILE_BYTES = 4 * 2**20
MAX_DEPTH = 32
MAX_VALUES = 500_000

KeyPath = tuple[str | int, ...]
_CURLY_QUOTES = re.compile(r"^(“.*”|‘.*’|„.*“)$")
_NO_BREAK_AS_SPACE = re.compile(r"^-?\xa0|\xa0$|\xa0#|^[\w -]+:\xa0")
"""YAML takes a no-break space for a letter, so a file that is indented with them may parse."""


@dataclass
class Document:
    """A parsed YAML document, with the line of each key path."""

    name: str
    value: Any = None
    lines: dict[KeyPath, int] = field(default_factory=dict)

    def format_location(self, key_path: KeyPath) -> str:
        """Return the file and line of `key_path`, or of the nearest key that encloses it."""
        while key_path and key_path not in self.lines:
            key_path = key_path[:-1]
        return f"{self.name}, line {self.lines[key_path]}" if key_path else self.name


def parse_bytes(content: bytes, name: str) -> Document:
    """Decode and parse the YAML `content`. `name` is the file's name in errors."""
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{name} is over {MAX_FILE_BYTES >> 20} MB. Is it a pipeline file?")
    try:
        text = content.decode(json.detect_encoding(content))  # YAML's rule is JSON's.
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}, line {line}: this is not UTF-8.\nSave it as UTF-8.") from None
    return parse(text, name)


def parse(text: str, name: str) -> Document:
    """Parse the YAML `text`. `name` is the file's name in errors.

    Valid YAML is parsed as it is. Other text may be indented with tabs or no-break spaces.
    """
    text = re.sub(r"\r\n?", "\n", text).rstrip("\x1a")
    if text.lstrip().startswith("```"):
        raise InputError(f"{name} begins with a Markdown code fence.\nRemove the ``` lines.")
    # libyaml refuses a block that begins with a tab, and PyYAML a tab after a colon.
    for parser in (yaml.CBaseLoader, yaml.BaseLoader):
        with suppress(yaml.YAMLError):
            return _Reader(parser(text), name).read_document()
    documents, errors = [], []
    for width in (2, 4, 8):
        try:
            documents.append(
                _Reader(yaml.CBaseLoader(_with_spaces(text, width)), name).read_document()
            )
        except yaml.YAMLError as error:
            errors.append(error)
    if any(document.value != documents[0].value for document in documents):
        line = next(
            number
            for number, line_text in enumerate(text.split("\n"), 1)
            if re.match(r"\s*\t", line_text)
        )
        raise InputError(
            f"{name}, line {line}: tabs and spaces are mixed, so the nesting depends on a tab's "
            "width.\nIndent with spaces."
        )
    if not documents:
        raise _build_syntax_error(errors[0], text.count("\n") + 1, name)
    return documents[0]


def _with_spaces(text: str, tab_width: int) -> str:
    """Spaces for the indentation, and for each no-break space that is not within a value."""
    text = re.sub(
        r"(?m)^[ \t\xa0]+", lambda m: m[0].replace("\xa0", " ").expandtabs(tab_width), text
    )
    characters = list(text.replace("\xa0", " "))
    for token in islice(yaml.scan("".join(characters), yaml.CBaseLoader), MAX_VALUES):
        if isinstance(token, yaml.ScalarToken):
            span = slice(token.start_mark.index, token.end_mark.index)
            characters[span] = text[span]
    return "".join(characters)


def _build_syntax_error(error: yaml.YAMLError, line_count: int, name: str) -> InputError:
    if not isinstance(error, yaml.MarkedYAMLError):
        return InputError(f"{name} is not a text file of YAML: {error}")
    line = min(getattr(error.problem_mark or error.context_mark, "line", 0) + 1, line_count)
    context_line = getattr(error.context_mark, "line", None)
    context = "" if context_line is None else f" ({error.context} from line {context_line + 1})"
    return InputError(
        f"{name}, line {line}: this is not valid YAML: {error.problem}{context}.\n"
        'Check the indentation and brackets, and put quotes around text that holds "{", "*", '
        '": " or "#".'
    )


class _Reader(Composer):
    """PyYAML's composer on either parser's events, and its nodes as plain values."""

    def __init__(self, parser: Any, name: str) -> None:
        super().__init__()
        self.check_event, self.get_event = parser.check_event, parser.get_event
        self.peek_event = parser.peek_event
        self.result, self.values, self.depth = Document(name), 0, 0

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        is_plain_scalar = kind is yaml.ScalarNode and implicit[0]
        if is_plain_scalar and _NO_BREAK_AS_SPACE.search(value):
            raise yaml.YAMLError(f"{value!r} has a no-break space where a space belongs")
        return "plain" if is_plain_scalar else ""

    def descend_resolver(self, parent: Any, index: Any) -> None:
        self.depth += 1
        self.check_limits(self.peek_event(), self.depth - 1)

    def ascend_resolver(self) -> None:
        self.depth -= 1

    def compose_node(self, parent: Any, index: Any) -> Any:
        if not self.check_event(yaml.AliasEvent):  # YAML lets an anchor be given again.
            self.anchors.pop(self.peek_event().anchor, None)
        return super().compose_node(parent, index)

    def read_document(self) -> Document:
        while self.check_node():
            if (value := self.read_value(node := self.get_node(), ())) is not None:
                if self.result.value is not None:
                    raise self.build_error(
                        node, "a second document starts here.\nKeep one in a file."
                    )
                self.result.value = value
        return self.result

    def build_error(self, node: Any, message: str) -> InputError:
        return InputError(f"{self.result.name}, line {node.start_mark.line + 1}: {message}")

    def check_limits(self, node: Any, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise self.build_error(node, f"nested over {MAX_DEPTH} levels deep.\nFlatten it.")
        if self.values > MAX_VALUES:
            raise self.build_error(
                node, f"with its aliases this holds over {MAX_VALUES:,} values.\nUse fewer."
            )

    def read_value(self, node: Any, key_path: KeyPath) -> Any:
        self.values += 1
        self.check_limits(node, len(key_path))
        if isinstance(node, yaml.ScalarNode):
            return self.parse_plain_scalar(node) if node.tag == "plain" else node.value
        if isinstance(node, yaml.SequenceNode):
            return [
                self.read_item(child, child, (*key_path, index))
                for index, child in enumerate(node.value)
            ]
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self.build_error(key, "a key must be plain text.\nPut quotes around it.")
            if key.value in mapping:
                first = self.result.lines[*key_path, key.value]
                raise self.build_error(
                    key, f'"{key.value}" is already set on line {first}.\nKeep one.'
                )
            mapping[key.value] = self.read_item(key, value, (*key_path, key.value))
        merged = mapping.pop("<<", [])
        for base in merged if isinstance(merged, list) else [merged]:
            if not isinstance(base, dict):
                raise self.build_error(node, '"<<" merges mappings only.')
            mapping |= {key: value for key, value in base.items() if key not in mapping}
        return mapping

    def read_item(self, key: Any, value: Any, key_path: KeyPath) -> Any:
        self.result.lines[key_path] = key.start_mark.line + 1
        return self.read_value(value, key_path)

    def parse_plain_scalar(self, node: Any) -> Any:
        text = node.value
        if _CURLY_QUOTES.match(text):
            raise self.build_error(node, f'{text} has curly quotes.\nWrite "{text[1:-1]}".')
        if text in ("", "~", "null", "Null", "NULL"):
            return None
        for number in (int, float):
            with suppress(ValueError):
                if repr(number(text)) == text and text[-1].isdigit():
                    return number(text)
        return text
