"""Reads a file's bytes, decompressed if needed. Compression is detected by content, not name.

fsspec decompresses everything except zstd, for which it needs another package. Arrow has no xz, and
rejects a gzip file that is padded with zeros.
"""

import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import IO, Any

import pyarrow as pa

from woodlot.data import limits
from woodlot.data.read import samples
from woodlot.data.read.file import SourceFile, is_data_file
from woodlot.errors import InputError
from woodlot.store import files

ZIP_MAGIC = b"PK\x03\x04"
_COMPRESSION_BY_MAGIC = {
    b"\x1f\x8b": "gzip",
    **{b"BZh%d1AY&SY" % level: "bz2" for level in range(1, 10)},
    b"\xfd7zXZ\x00": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
}
_DECOMPRESSION_ERRORS = (
    EOFError,
    OSError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    pa.ArrowException,
)


class Stream:
    """Reads decompressed bytes, and rejects a truncated file or a decompression bomb."""

    def __init__(
        self, file: SourceFile, raw: IO[bytes], decompressed: Any, compression: str
    ) -> None:
        self.file, self.raw, self.compression = file, raw, compression
        self._decompressed = decompressed
        self._byte_count = self._line_count = 0

    def read(self, size: int) -> bytes:
        """Return up to `size` decompressed bytes."""
        if not self.compression:
            return self.raw.read(size)
        chunks = []
        # Read small chunks, so that the line of any corruption is known.
        while size > 0 and (chunk := self._read_chunk(min(size, 2**16))):
            chunks.append(chunk)
            size -= len(chunk)
        return b"".join(chunks)

    def _read_chunk(self, size: int) -> bytes:
        try:
            chunk: bytes = getattr(self._decompressed, "read1", self._decompressed.read)(size)
        except _DECOMPRESSION_ERRORS as error:
            location = f"{self.file.display_name}, line {self._line_count + 1}"
            raise build_damage_error(location, self.compression, error) from error
        self._byte_count += len(chunk)
        self._line_count += chunk.count(b"\n")
        if self._byte_count > max(
            limits.EXPANSION_FREE_BYTES, limits.MAX_COMPRESSION_RATIO * self.get_raw_offset()
        ):
            raise InputError(
                f"{self.file.display_name} unpacks to more than {limits.MAX_COMPRESSION_RATIO} "
                "times its size, which is the limit.\n"
                "If it is real data, unpack it first."
            )
        return chunk

    def get_raw_offset(self) -> int:
        """Return how many bytes of the stored file have been consumed."""
        return self.file.size if self.raw.closed else self.raw.tell()


@contextmanager
def open_raw(file: SourceFile) -> Iterator[IO[bytes]]:
    """Yield the stored bytes of `file` as a binary file, without decompression."""
    if file.address.startswith(samples.SCHEME):
        yield io.BytesIO(samples.read_sample(file.address))
    else:
        with files.open_for_reading(file.address) as raw:
            yield raw


@contextmanager
def open_stream(file: SourceFile) -> Iterator[Stream]:
    """Yield a `Stream` of the decompressed content of `file`."""
    with ExitStack() as stack:
        raw = stack.enter_context(open_raw(file))
        if file.member is not None:
            try:
                member = stack.enter_context(
                    stack.enter_context(open_archive(file, raw)).open(file.member)
                )
            except (RuntimeError, zipfile.BadZipFile) as error:  # Encrypted, or a rare method.
                raise InputError(f"{file.display_name} cannot be unpacked: {error}.") from error
            yield Stream(file, raw, member, "zip")
            return
        magic = raw.read(10)
        raw.seek(0)
        compression = next(
            (name for start, name in _COMPRESSION_BY_MAGIC.items() if magic.startswith(start)), ""
        )
        decompressed = (
            stack.enter_context(_open_decompressor(raw, compression)) if compression else raw
        )
        yield Stream(file, raw, decompressed, compression)


def _open_decompressor(raw: IO[bytes], compression: str) -> Any:
    from fsspec.compression import compr

    return (
        pa.CompressedInputStream(raw, compression)
        if compression == "zstd"
        else compr[compression](raw, mode="rb")
    )


def open_archive(file: SourceFile, raw: IO[bytes]) -> zipfile.ZipFile:
    """Open `raw`, the bytes of `file`, as a zip archive. Raise InputError if it is corrupt."""
    try:
        return zipfile.ZipFile(raw)
    except zipfile.BadZipFile as error:
        raise build_damage_error(file.display_name, "zip", error) from error


def list_members(file: SourceFile) -> list[SourceFile] | None:
    """Return the data files in the zip archive `file`, or None if it is a workbook."""
    with open_raw(file) as raw, open_archive(file, raw) as zipped:
        entries = {entry.filename: entry for entry in zipped.infolist()}
    if any(name.startswith("xl/workbook.") or name == "content.xml" for name in entries):
        return None
    return [
        replace(file, member=name, size=entry.compress_size)
        for name, entry in sorted(entries.items())
        if entry.file_size and is_data_file(name.split("/"))
    ]


def read_all(file: SourceFile) -> bytes:
    """Return the entire decompressed content of `file`, for formats that cannot be streamed."""
    with open_stream(file) as stream:
        if stream.compression or file.size <= limits.MAX_IN_MEMORY_BYTES:
            content = stream.read(limits.MAX_IN_MEMORY_BYTES + 1 if stream.compression else -1)
            if len(content) <= limits.MAX_IN_MEMORY_BYTES:
                return content
    raise build_size_error(file)


def build_size_error(file: SourceFile) -> InputError:
    """Return the error for a `file` that is too large to read at once."""
    return InputError(
        f"{file.display_name} must be read whole, and unpacks to more than the limit of "
        f"{limits.MAX_IN_MEMORY_BYTES // 2**20:,} MB.\nSave it as CSV, JSON Lines or plain Parquet."
    )


def build_damage_error(location: str, format_name: str, error: Exception) -> InputError:
    """Return the error for a file of `format_name` that raised `error` at `location`."""
    return InputError(
        f"{location}: the {format_name} file is cut short or damaged ({str(error).strip()}).\n"
        "Copy or write the file again."
    )
