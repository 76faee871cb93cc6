"""Splits delimited text into blocks of complete rows, allowing for quoted newlines."""

import re
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.data import limits
from woodlot.errors import InputError


class UnterminatedRowError(Exception):
    """The next row does not end: a quote is left open, or the line is too long."""

    def __init__(self, quoted: bool, at_end: bool) -> None:
        self.quoted, self.at_end = quoted, at_end


def build_long_line_error(location: str) -> InputError:
    """Return the error for a line over the length limit at `location`."""
    return InputError(
        f"{location}: the line is longer than the limit of {limits.MAX_LINE_BYTES // 2**20} MB.\n"
        "Check that the file is a table, with a line for each row."
    )


def build_unclosed_quote_error(location: str) -> InputError:
    """Return the error for an unclosed quote at `location`."""
    return InputError(
        f"{location}: a quote opens in this row and is not properly closed.\n"
        'Close it, or remove it. A quote within a quoted cell is written twice: "".'
    )


def count_byte(block: bytes, byte: bytes) -> int:
    """Return how often `byte` occurs in `block`."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == byte[0]))


@cache
def _build_rows_pattern(separator: str) -> str:
    """Return the regular expression for complete rows with `separator`.

    Text after a closing quote is allowed on one line, as in `"12" pipe`. After several lines, it
    means that two stray quotes have enclosed the rows between them.
    """
    escaped_separator = rf"\x{ord(separator):02x}"
    space = "" if separator == " " else " *"
    cell = (
        rf'{space}"(?:[^"\r\n]|"")*"[^"{escaped_separator}\r\n][^{escaped_separator}\r\n]*'
        rf'|{space}"(?:[^"]|"")*"{space}'
        rf'|{space}(?:[^" {escaped_separator}\r\n][^{escaped_separator}\r\n]*)?'
    )
    return rf"(?:(?:{cell})[{escaped_separator}\r\n])*"


def _measure_complete_rows(block: bytes, separator: str, newline: bytes) -> int:
    """Return the length of the prefix of `block`, which ends in a newline, that is
    complete rows.
    """
    if b'"' not in block:
        return len(block)
    grammar = _build_rows_pattern(separator)
    offsets = pa.py_buffer(np.array([0, len(block)], np.int64))
    view = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, pa.py_buffer(block)])
    if pc.match_substring_regex(view, rf"\A{grammar}\z").true_count:
        return len(block)
    # RE2 reports only whether it matches; Python's slower engine gives the length. The groups are
    # atomic: before Python 3.11.5, *+ loses its position after a plain group fails.
    cell = grammar.removeprefix("(?:").removesuffix(rf"[\x{ord(separator):02x}\r\n])*")
    cell = cell.replace('(?:[^"\\r\\n]|"")*', '(?>[^"\\r\\n]++|"")*+')
    cell = cell.replace('(?:[^"]|"")*', '(?>[^"]++|"")*+')
    row = rf"(?>{cell}\x{ord(separator):02x})*+{cell}[\r\n]"
    match = re.compile(f"(?>{row})*+".encode()).match(block)
    return block.rfind(newline, 0, match.end()) + 1 if match else 0


def iter_blocks(
    read: Callable[[int], bytes],
    size: int,
    separator: str | None,
    newline: bytes,
    start: bytes = b"",
) -> Iterator[bytes]:
    """Yield blocks of about `size` bytes from `start` and then `read`, each ending in `newline`.

    If `separator` is None, cells are not quoted.
    """
    remainder, ended = start, False
    while remainder or not ended:
        chunk = b"" if ended else read(size)
        if not chunk and not ended:
            ended, remainder = True, remainder.rstrip(b"\x1a")  # The DOS end-of-file marker.
            chunk = newline if remainder and not remainder.endswith(newline) else b""
        if not remainder and not chunk:
            return
        end = chunk.rfind(newline) + 1
        if end:
            block, remainder = b"".join((remainder, memoryview(chunk)[:end])), chunk[end:]
        else:
            remainder += chunk
            end = remainder.rfind(newline) + 1
            block, remainder = remainder[:end], remainder[end:]
        del chunk
        complete_length = (
            len(block) if separator is None else _measure_complete_rows(block, separator, newline)
        )
        if complete_length:
            block, remainder = block[:complete_length], block[complete_length:] + remainder
            yield block
        elif ended or len(block) + len(remainder) > limits.MAX_LINE_BYTES:
            raise UnterminatedRowError(quoted=bool(block), at_end=ended)
        else:
            remainder = block + remainder


def skip_lines(read: Callable[[int], bytes], line_count: int, newline: bytes) -> bytes:
    """Consume `line_count` lines from `read`, and return the bytes read beyond them."""
    remainder = b""
    while line_count:
        *skipped, remainder = remainder.split(newline, line_count)
        line_count -= len(skipped)
        if line_count and not (remainder := read(2**16)):
            break
    return remainder
