"""Shared by the text formats: encoding detection, a file's first lines, and blocks of rows."""

import codecs
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import IO, Any, ClassVar

from woodlot.data import limits
from woodlot.data.read.file import SourceFile
from woodlot.data.read.formats import blocks, streams
from woodlot.data.read.formats.base import CutInsideQuotes, Reader, Span
from woodlot.errors import InputError
from woodlot.notices import Notice

HEAD_BYTES = 2**18
_MAX_DAMAGED_CELLS = 2
"""Beyond a tenth of the cells, which are tolerated only where UTF-8 is valid beyond chance."""
_VALID_BY_CHANCE = re.compile(rb"[^A-Za-z\x80-\xff]*([\xc2-\xdf][\x80-\xbf]){1,2} *")
"""A cell of one or two East Asian characters can be valid UTF-8, as GBK's word for female is."""
_MAX_CHANCE_CELLS = 3
_WIDE_ENCODINGS = ("utf-16", "utf-32")
"""In these a newline is not the byte 10, so the bytes cannot be cut into lines."""


def detect_encoding(content: bytes) -> str | None:
    """Return chardet's encoding for `content`, or None for ASCII, which is inconclusive.

    chardet gets each common non-ASCII cell once, because digits and repeats mislead it.
    """
    if b"\0" not in content and not content.startswith(codecs.BOM_UTF8):
        if is_mostly_utf8(content):
            return "utf-8"
        cells = _list_non_ascii_cells(content)
        cells.sort(key=Counter(cells).__getitem__, reverse=True)
        content = b" ".join(dict.fromkeys(cells[: len(cells) - len(cells) // 10]))
    if not content:
        return None
    import chardet

    name = chardet.detect(
        content,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        # Windows' supersets read the first three, and Nordic names pass for Baltic.
        exclude_encodings=("euc_kr", "tis-620", "shift_jis_2004", "cp1257"),
        compat_names=False,
    )["encoding"]
    return None if name == "ascii" else name


def is_mostly_utf8(content: bytes) -> bool:
    """Return whether most non-ASCII cells of `content` are valid UTF-8.

    chardet rules UTF-8 out at one invalid byte, so each cell is tested separately.
    """
    if not (counts := dict(Counter(_list_non_ascii_cells(content)).most_common(100))):
        return False
    import chardet

    detect = partial(chardet.detect, include_encodings=["utf-8"], no_match_encoding=None)
    valid = [cell for cell in counts if detect(cell + b" ")["encoding"] is not None]
    cell_count = sum(counts.values())
    bad_count = cell_count - sum(counts[cell] for cell in valid)
    if len(valid) <= _MAX_CHANCE_CELLS and all(map(_VALID_BY_CHANCE.fullmatch, valid)):
        return 0 < bad_count <= min(cell_count / 3, _MAX_DAMAGED_CELLS)
    return bad_count <= min(cell_count / 2, _MAX_DAMAGED_CELLS + cell_count / 10)


def _list_non_ascii_cells(content: bytes) -> list[bytes]:
    cells = [] if content.isascii() else re.split(rb'[\t\r\n,;"]', content)
    return [cell for cell in cells if not cell.isascii()]


def _sample_non_ascii_lines(data: bytes) -> bytes:
    lines = (line for line in data.splitlines() if not line.isascii())
    return b"\n".join(islice(lines, 10_000))[:HEAD_BYTES]


def build_encoding_notice(name: str) -> Notice:
    """Return the notice that the encoding `name` was detected."""
    message = f"The text is not UTF-8, and is read as {name}. The encoding setting names another."
    return Notice("note", "encoding", message)


def build_decode_error(location: str, encoding: str) -> InputError:
    """Return the error for bytes at `location` that are invalid in `encoding`."""
    return InputError(
        f"{location}: the text is not valid {encoding}.\n"
        "Save the file as UTF-8, or name its encoding, such as encoding: cp1252"
    )


@dataclass(frozen=True)
class Head:
    """The start of a text file."""

    file: SourceFile
    text: str
    complete: bool
    lines: int
    """The estimated line count of the entire file."""
    newline: str
    encoding: str | None
    compression: str
    notices: tuple[Notice, ...]
    is_encoding_stated: bool = False

    @classmethod
    def from_file(cls, file: SourceFile, stated_encoding: str | None) -> "Head":
        """Read the start of `file`, and decode it with `stated_encoding` or a detected one."""
        with streams.open_stream(file) as stream:
            head = stream.read(HEAD_BYTES)
            complete = len(head) < HEAD_BYTES
            while not complete and len(head) <= limits.MAX_LINE_BYTES:
                if max(head.count(b"\n"), head.count(b"\r")) >= 20:
                    break
                chunk = stream.read(len(head))
                head, complete = head + chunk, len(chunk) < len(head)
            # Decompression reads ahead, so only a longer read shows the compression ratio.
            decompressed_size = len(head) + (len(stream.read(2**24)) if stream.compression else 0)
            fraction = 1.0 if complete else min(1.0, stream.get_raw_offset() / max(file.size, 1))
            fraction *= len(head) / max(decompressed_size, 1)
        detected = detect_encoding(head[:HEAD_BYTES])
        has_bom = detected in (
            "utf-8-sig",
            *_WIDE_ENCODINGS,
        )  # A byte-order mark outranks the setting.
        encoding = detected if has_bom else stated_encoding or detected
        encoding = encoding and encoding.removesuffix("-sig")
        text = head.decode(encoding or "ascii", "replace").removeprefix("\ufeff")
        newline = "\r" if text.count("\r") > 2 * text.count("\n") else "\n"
        line_count = round(
            (text.count(newline) + (not text.endswith(("\n", "\r")))) / (fraction or 1)
        )
        notices = (
            ()
            if has_bom or stated_encoding or not encoding or encoding == "utf-8"
            else (build_encoding_notice(encoding),)
        )
        return cls(
            file,
            text,
            complete,
            line_count,
            newline,
            encoding,
            stream.compression,
            notices,
            bool(stated_encoding),
        )

    def get_reader_fields(self, divisible: bool = True) -> dict[str, Any]:
        """Return the `TextReader` arguments for this file. Unset `divisible` to forbid spans."""
        is_wide = (self.encoding or "").startswith(_WIDE_ENCODINGS)
        return {
            "file": self.file,
            "encoding": self.encoding,
            "is_encoding_stated": self.is_encoding_stated,
            "newline": self.newline.encode(),
            "divisible": divisible and not (self.compression or is_wide),
        }


@dataclass(frozen=True)
class Block:
    """Complete rows, in UTF-8."""

    data: bytes
    line: int
    """The number of lines of the span before this block."""
    lines: int
    guessed: str | None
    """An encoding detected within the span, where the file's start was ASCII."""


@dataclass(frozen=True, kw_only=True)
class TextReader(Reader):
    """The base of the readers of line-oriented formats."""

    location_unit: ClassVar[str] = "line"

    encoding: str | None
    is_encoding_stated: bool
    newline: bytes
    divisible: bool

    def split_into_spans(self, size: int) -> list[Span]:
        """Return spans of about `size` bytes, or a single span if the file is not divisible."""
        if not self.divisible or self.file.size <= size + size // 8:
            return [None]
        starts = range(0, self.file.size - size // 8, size)  # The last has room for any footer.
        return list(zip(starts, [*starts[1:], self.file.size], strict=True))

    def count_lines_before(self, span: Span) -> int:
        if span is None:
            return 0
        with streams.open_raw(self.file) as raw:
            read = self._open_range(raw, 0, span[0])
            return sum(
                blocks.count_byte(chunk, self.newline) for chunk in iter(lambda: read(2**24), b"")
            )

    def format_location(self, span: Span, line: int) -> str:
        """Return the file name and absolute line number of `line` within `span`."""
        return f"{self.file.display_name}, line {self.count_lines_before(span) + line}"

    def iter_blocks(
        self, span: Span, size: int, separator: str | None = None, skip: int = 0
    ) -> Iterator[Block]:
        """Yield `span` in blocks of about `size` bytes, without the file's first `skip` lines.

        With a `separator`, cells may be quoted.
        """
        encoding, line, start = self.encoding, 0, b""
        with streams.open_stream(self.file) as stream:
            read = self._open_range(stream.raw, *span) if span else stream.read
            if encoding and encoding.startswith(_WIDE_ENCODINGS):
                read, encoding = self._wrap_transcoder(read, encoding), "utf-8"
            if span is None or span[0] == 0:
                line = skip
                start = blocks.skip_lines(read, skip, self.newline) if skip else read(4)
                start = start.removeprefix(codecs.BOM_UTF8)
            try:
                for data in blocks.iter_blocks(read, size, separator, self.newline, start):
                    if not data.isascii():
                        if encoding is None:
                            encoding = detect_encoding(_sample_non_ascii_lines(data)) or "utf-8"
                        elif encoding != "utf-8" and not self.is_encoding_stated:
                            self._reject_utf8(data, encoding, span, line)
                        data = self._as_utf8(data, encoding, span, line)
                    line_count = blocks.count_byte(data, self.newline)
                    yield Block(data, line, line_count, None if self.encoding else encoding)
                    line += line_count
            except blocks.UnterminatedRowError as unfinished:
                if span and separator and unfinished.at_end and span[1] < self.file.size:
                    raise CutInsideQuotes from None
                build_error = (
                    blocks.build_unclosed_quote_error
                    if unfinished.quoted
                    else blocks.build_long_line_error
                )
                raise build_error(self.format_location(span, line + 1)) from None

    def _open_range(self, raw: IO[bytes], start: int, end: int) -> Callable[[int], bytes]:
        """Return a read function for the lines that begin between the bytes `start` and `end`."""

        def find_line_start(offset: int) -> int:
            if offset == 0 or offset >= self.file.size:
                return min(offset, self.file.size)
            raw.seek(offset - 1)
            while chunk := raw.read(2**16):
                if (index := chunk.find(self.newline)) >= 0:
                    return raw.tell() - len(chunk) + index + 1
            return raw.tell()

        end = find_line_start(end)
        raw.seek(find_line_start(start))
        return lambda size: raw.read(max(0, min(size, end - raw.tell())))

    def _reject_utf8(self, data: bytes, encoding: str, span: Span, line: int) -> None:
        """`encoding` may have been detected from one invalid byte before the first real accents."""
        if is_mostly_utf8(_sample_non_ascii_lines(data)):
            self._as_utf8(data, "utf-8", span, line)  # Names the bad byte's line, if it is here.
            raise InputError(
                f"{self.format_location(span, line + 1)}: the text from here on is UTF-8, but "
                f"earlier bytes "
                f"are not, and seem to be {encoding}.\nSet encoding: utf-8 to see their line."
            )

    def _as_utf8(self, data: bytes, encoding: str, span: Span, line: int) -> bytes:
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError as error:
            line += data.count(self.newline, 0, error.start)
            raise build_decode_error(self.format_location(span, line + 1), encoding) from error
        return data if encoding == "utf-8" else text.encode()

    def _wrap_transcoder(
        self, read: Callable[[int], bytes], encoding: str
    ) -> Callable[[int], bytes]:
        decoder, line_number = codecs.getincrementaldecoder(encoding)(), 1

        def read_utf8(size: int) -> bytes:
            nonlocal line_number
            chunk = read(max(size, 8))  # Enough for a BOM and one character.
            try:
                text = decoder.decode(chunk, final=not chunk)
            except UnicodeError as error:
                line_number += chunk[: getattr(error, "start", 0)].count(b"\n")
                raise build_decode_error(
                    self.format_location(None, line_number), encoding
                ) from error
            line_number += text.count("\n")
            return text.encode() if text or not chunk else read_utf8(size)

        return read_utf8
