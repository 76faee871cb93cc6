"""Detects a file's format from its content, and opens it."""

import re
from collections.abc import Collection

from woodlot.data.read.file import SourceFile
from woodlot.data.read.formats import statistical, streams
from woodlot.data.read.formats.arrow import ARROW_STREAM_MAGIC, FEATHER_MAGIC, ORC_MAGIC, open_arrow
from woodlot.data.read.formats.base import Reader
from woodlot.data.read.formats.connected import open_snapshot
from woodlot.data.read.formats.delimited import open_delimited
from woodlot.data.read.formats.jsonl import open_json
from woodlot.data.read.formats.libsvm import is_libsvm, open_libsvm
from woodlot.data.read.formats.parquet import PARQUET_MAGIC, open_parquet
from woodlot.data.read.formats.text import Head
from woodlot.data.read.formats.workbook import XLS_MAGIC, open_workbook
from woodlot.errors import InputError
from woodlot.schemas.read_options import ReadOptions
from woodlot.schemas.table_urls import escape_path


def open_file(file: SourceFile, options: ReadOptions, hint: Collection[str] = ()) -> list[Reader]:
    """Return the reader of `file`, or one for each member of a zip archive.

    `options` override detection. `hint` holds names that the header is expected to have.
    """
    if file.snapshot is not None:
        return open_snapshot(file, file.snapshot, options)
    with streams.open_stream(file) as stream:
        start = stream.read(64)
    if start.startswith(streams.ZIP_MAGIC) and not stream.compression:
        members = streams.list_members(file)
        if members == []:
            raise InputError(f"{file.display_name} holds no files with data.")
        if selected := [member for member in members or () if member.member == options.sheet]:
            return open_file(selected[0], options.model_copy(update={"sheet": None}), hint)
        if members:
            return [reader for member in members for reader in open_file(member, options, hint)]
    _reject_database_file(file, start)
    if statistical_format := statistical.detect_format(start):
        return [open_arrow(file, statistical_format, options)]
    file_format = options.format or _detect_binary_format(start)
    if file_format == "parquet":
        return [open_parquet(file, options)]
    if file_format in ("feather", "orc"):
        return [open_arrow(file, file_format, options)]
    if file_format == "xlsx":
        return [open_workbook(file, options, hint)]
    head = Head.from_file(file, options.encoding)
    file_format = file_format or _detect_text_format(head)
    if file_format == "arff":
        detected = options.model_copy(update={"encoding": head.encoding})
        return [open_arrow(file, file_format, detected, head.notices)]
    if file_format == "jsonl":
        return [open_json(head, options, hint)]
    return [open_libsvm(head) if file_format == "libsvm" else open_delimited(head, options, hint)]


def _reject_database_file(file: SourceFile, start: bytes) -> None:
    is_sqlite = start.startswith(b"SQLite format 3\0")
    if is_sqlite or (start[8:12] == b"DUCK" and b"\0" in start):
        name, scheme = ("an SQLite", "sqlite") if is_sqlite else ("a DuckDB", "duckdb")
        raise InputError(
            f"{file.display_name} is {name} database, which can hold several tables.\n"
            f"Name one by its URL: {scheme}:///{escape_path(file.display_name)}?table=NAME"
        )


def _detect_binary_format(start: bytes) -> str | None:
    if start.startswith(PARQUET_MAGIC) and (b"\x15" in start or len(start) < 12):
        return "parquet"
    if start.startswith((FEATHER_MAGIC, ARROW_STREAM_MAGIC)):
        return "feather"
    if start.startswith(ORC_MAGIC) and re.search(rb"[\0-\x08]", start):  # ORCID may head a column.
        return "orc"
    return "xlsx" if start.startswith((streams.ZIP_MAGIC, XLS_MAGIC)) else None


def _detect_text_format(head: Head) -> str:
    file, start = head.file, head.text[:4096].lstrip()
    if re.match(r'(\[\s*)?\{\s*("|\})', start):
        return "jsonl"
    if re.search(r"(?i)\.(jsonl|ndjson|json)(\.\w+)?$", file.member or file.address):
        return "jsonl"
    if re.match(r"(?i)(\s|%.*)*+@relation\s", head.text):
        return "arff"
    if re.match(r"(?i)<(!doctype|html|\?xml)", start):
        raise InputError(
            f"{file.display_name} is a web page or XML, not a table.\n"
            "If it was downloaded, fetch the raw file. Otherwise save it as CSV."
        )
    if start.startswith("version https://git-lfs"):
        raise InputError(
            f"{file.display_name} is a Git LFS pointer, not the data.\nRun: git lfs pull"
        )
    return "libsvm" if is_libsvm(head) else "csv"
