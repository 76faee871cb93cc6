"""JSON Lines, and JSON documents of rows. A nested object's keys become `outer.inner`."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from woodlot.data import limits
from woodlot.data import names as column_names
from woodlot.data.formatting import quote_value
from woodlot.data.read import memory
from woodlot.data.read.formats import streams
from woodlot.data.read.formats.base import Batch, Span
from woodlot.data.read.formats.json_layouts import extract_rows
from woodlot.data.read.formats.text import Head, TextReader, build_decode_error
from woodlot.errors import InputError
from woodlot.notices import Notice
from woodlot.schemas.read_options import ReadOptions

_LINES_SUFFIX = re.compile(r"(?i)\.(jsonl|ndjson)(\.\w+)?$")
_VALUE_START = re.compile(r"\S")
_BLOCK_BYTES = 8 * 2**20
_ARRAY_ROWS = 50_000
_KEY_ROWS = 100_000
"""How many rows are searched for keys."""
_TOO_DEEP = f"values are nested more than {limits.MAX_JSON_DEPTH} deep."

Records = list[tuple[int, dict[str, Any]]]


@dataclass(frozen=True, kw_only=True)
class JsonLinesReader(TextReader):
    typed: ClassVar[bool] = True

    names_given: bool

    def iter_batches(
        self, span: Span, names: Sequence[str], small_batches: bool = False
    ) -> Iterator[Batch]:
        known_keys = set(self.names)
        for records, guessed in self.iter_records():
            for line, record in [] if self.names_given else records:
                if unknown_keys := [k for k in record.keys() - known_keys if record[k] is not None]:
                    raise InputError(
                        f"{self.file.display_name}, {self.location_unit} {line}: the key "
                        f"{quote_value(min(unknown_keys))} is in "
                        f"none of the first {_KEY_ROWS:,} rows.\nList the keys to read under names."
                    )
            columns = {
                name: memory.to_raw_array([r.get(name) for _, r in records]) for name in names
            }
            line_numbers = np.array([line for line, _ in records], np.int64)
            yield Batch(pa.table(columns), line_numbers, encoding=guessed)

    def iter_records(self) -> Iterator[tuple[Records, str | None]]:
        """Yield batches of numbered records, each with any encoding detected in it."""
        location = self.file.display_name
        for block in self.iter_blocks(None, _BLOCK_BYTES):
            lines = enumerate(block.data.splitlines(), block.line + 1)
            texts = ((n, text.rstrip(b" \t,").decode()) for n, text in lines if text.strip())
            rows = [
                (n, _flatten_object(_parse_json(t, location, n), f"{location}, line {n}"))
                for n, t in texts
            ]
            yield rows, block.guessed


@dataclass(frozen=True, kw_only=True)
class JsonDocumentReader(JsonLinesReader):
    location_unit: ClassVar[str] = "row"

    options: ReadOptions
    hint: tuple[str, ...]

    def iter_records(self) -> Iterator[tuple[Records, str | None]]:
        location, (values, _) = self.file.display_name, self.read_rows()
        for first in range(0, len(values), _ARRAY_ROWS):
            rows = enumerate(values[first : first + _ARRAY_ROWS], first + 1)
            yield (
                [(row, _flatten_object(value, f"{location}, row {row}")) for row, value in rows],
                None,
            )

    def read_rows(self) -> tuple[list[Any], str | None]:
        """Return the rows, and a description of the layout unless it is an array or a
        single row.
        """
        location, encoding = self.file.display_name, self.encoding or "utf-8"
        try:
            document = _parse_document(streams.read_all(self.file).decode(encoding), location)
        except UnicodeDecodeError as error:
            raise build_decode_error(location, encoding) from error
        return extract_rows(document, location, self.options, self.hint)


def _parse_document(text: str, location: str) -> Any:
    """Return the value in `text`, or a list if several follow each other, as jq writes them."""
    decoder, text = json.JSONDecoder(object_pairs_hook=_build_object), text.removeprefix("\ufeff")
    values, offset = [], 0
    try:
        while start := _VALUE_START.search(text, offset):
            value, offset = decoder.raw_decode(text, start.start())
            values.append(value)
    except (ValueError, RecursionError) as error:
        raise _translate_error(error, location, 1) from error
    return values[0] if len(values) == 1 else values


def _parse_json(text: str, location: str, line: int) -> Any:
    try:
        return json.loads(text.removeprefix("\ufeff"), object_pairs_hook=_build_object)
    except (ValueError, RecursionError) as error:
        raise _translate_error(error, location, line) from error


def _translate_error(error: Exception, location: str, line: int) -> InputError:
    """`line` is the number of the first line of the text that raised `error`."""
    if isinstance(error, json.JSONDecodeError):
        return InputError(
            f"{location}, line {line + error.lineno - 1}: this is not valid JSON ({error.msg}).\n"
            "Correct or remove the line. A file is one document, or has an object on each line."
        )
    problem = _TOO_DEEP if isinstance(error, RecursionError) else error
    return InputError(f"{location}, line {line}: {problem}")


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = {key.strip(): value for key, value in pairs}
    if len(result) < len(pairs):
        keys = [key.strip() for key, _ in pairs]
        raise InputError(
            f"the key {quote_value(max(result, key=keys.count))} stands twice in one object.\n"
            "Rename or remove one."
        )
    return result


def _flatten_object(value: Any, location: str, depth: int = 0) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f'{location}: a row must be an object, such as {{"age": 41}}.')
    if depth > limits.MAX_JSON_DEPTH:
        raise InputError(f"{location}: {_TOO_DEEP}")
    flat: dict[str, Any] = {}
    for key, child in value.items():
        if isinstance(child, dict):
            flat |= {
                f"{key}.{k}": v for k, v in _flatten_object(child, location, depth + 1).items()
            }
        elif isinstance(child, list):
            if _exceeds_depth(child, limits.MAX_JSON_DEPTH - depth):
                raise InputError(f"{location}: {_TOO_DEEP}")
            flat[key] = json.dumps(child)
        else:
            flat[key] = child
    return flat


def _exceeds_depth(array: list[Any], max_depth: int) -> bool:
    """The depth at which the parser itself stops depends on the version of Python."""
    containers: list[Any] = [array]
    for _ in range(max_depth):
        containers = [
            child
            for parent in containers
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) in (list, dict)
        ]
        if not containers:
            return False
    return True


def _is_single_object(head: Head) -> bool:
    """In JSON Lines each line is a whole object, and only a file so named may have just one."""
    lines = [line.strip(" \t\r,") for line in head.text.strip().split(head.newline, 2)[:2]]
    if not lines[0].startswith("{"):
        return False
    if _LINES_SUFFIX.search(head.file.member or head.file.address):
        return lines[0].endswith(("{", "["))
    try:
        json.loads(lines[0])
    except (ValueError, RecursionError):
        return True
    return len(lines) == 1


def open_json(head: Head, options: ReadOptions, hint: Collection[str] = ()) -> JsonLinesReader:
    """Return the reader of the JSON file that starts with `head`, with the read `options`."""
    is_document = head.text.lstrip().startswith("[") or _is_single_object(head)
    create_reader: Any = JsonLinesReader
    if is_document:
        create_reader = partial(JsonDocumentReader, options=options, hint=tuple(hint))
    reader: JsonLinesReader = create_reader(
        **head.get_reader_fields(),
        names=(),
        estimate=0,
        format_description="JSON" if is_document else "JSON Lines",
        notices=head.notices,
        names_given=bool(options.names),
    )
    if isinstance(reader, JsonDocumentReader) and (layout := reader.read_rows()[1]):
        note = Notice("note", "json_layout", f"The rows are read from {layout}.")
        reader = replace(reader, notices=(*reader.notices, note))
    keys: dict[str, None] = {}
    row_count = 0
    for records, _ in reader.iter_records():
        for _line, record in records:
            keys |= dict.fromkeys(record)
            column_names.check_width(len(keys), head.file.display_name)
        row_count += len(records)
        if row_count >= _KEY_ROWS:
            row_count = max(row_count, head.lines)
            break
    # A key that is null in one row and an object in another is not a column of its own.
    parents = {key.rsplit(".", 1)[0] for key in keys if "." in key}
    names = tuple(options.names or (key for key in keys if key not in parents))
    return replace(reader, names=names, estimate=row_count)
