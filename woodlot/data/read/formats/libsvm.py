"""LIBSVM and libffm text, as two columns: `label`, and `features`, which is sparse."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from woodlot.data.read.formats.base import Batch, Span
from woodlot.data.read.formats.text import Head, TextReader
from woodlot.data.types.sparse import NUMBER, PAIR
from woodlot.notices import Notice

LABEL, FEATURES = "label", "features"
_BLOCK_BYTES = 8 * 2**20
_PEEK_BYTES = 2**20
_ROW = re.compile(rf"{NUMBER}(\s+qid:\S+)?(\s+{PAIR})*|{PAIR}(\s+{PAIR})+")
_LABEL_AND_QID = r"^(?:[^\s:]+(?:\s+|$))?(?:qid:\S*\s*)?"


@dataclass(frozen=True, kw_only=True)
class LibsvmReader(TextReader):
    sparse: ClassVar[tuple[str, ...]] = (FEATURES,)

    def list_spans(self) -> list[Span]:
        return self.split_into_spans(_BLOCK_BYTES)

    def iter_batches(
        self, span: Span, names: Sequence[str], small_batches: bool = False
    ) -> Iterator[Batch]:
        # A span runs on to the end of its last line, and is still one batch.
        size = _PEEK_BYTES if small_batches else _BLOCK_BYTES * (2 if span else 1)
        for block in self.iter_blocks(span, size):
            rows, line_offsets = _split_labels_and_features(block.data.replace(self.newline, b"\n"))
            yield Batch(rows.select(names), line_offsets + block.line + 1, block.lines)


def _split_labels_and_features(block: bytes) -> tuple[pa.Table, np.ndarray]:
    """The text of each row's label and features, and its line within the block."""
    lines = pc.split_pattern(pa.array([block.decode()]), "\n").flatten()
    if b"#" in block:
        lines = pc.replace_substring_regex(lines, "#.*", "")
    lines = pc.ascii_trim_whitespace(lines)
    line_offsets = np.flatnonzero(pc.binary_length(lines).to_numpy())
    lines = lines.take(line_offsets)
    first = pc.list_element(pc.ascii_split_whitespace(lines, max_splits=1), 0)
    labels = pc.if_else(pc.match_substring(first, ":"), None, first)
    features = pc.replace_substring_regex(lines, _LABEL_AND_QID, "", max_replacements=1)
    return pa.table({LABEL: labels, FEATURES: features}), line_offsets


def _get_first_rows(head: Head) -> list[str]:
    lines = re.split(r"\r\n?|\n", head.text[: 2**16])
    if len(head.text) >= 2**16:  # The last word may be cut short.
        lines[-1] = lines[-1].rpartition(" ")[0]
    return [row for line in lines if (row := line.partition("#")[0].strip())][:200]


def is_libsvm(head: Head) -> bool:
    """Return whether the file that starts with `head` is LIBSVM or libffm.

    A majority of rows suffices, so that a corrupt row is reported rather than read as CSV.
    """
    rows = _get_first_rows(head)
    matching = [row for row in rows if _ROW.fullmatch(row)]
    has_header = bool(rows) and ":" not in rows[0] and not _ROW.fullmatch(rows[0])
    return not has_header and 2 * len(matching) >= len(rows) and any(":" in row for row in matching)


def open_libsvm(head: Head) -> LibsvmReader:
    """Return the reader of the LIBSVM or libffm file that starts with `head`."""
    has_fields = any(re.search(r"\d:\d+:", row) for row in _get_first_rows(head))
    notice = Notice("note", "libffm", "libffm's fields are left out: a feature is its index.")
    return LibsvmReader(
        **head.get_reader_fields(),
        names=(LABEL, FEATURES),
        estimate=head.lines if head.text.strip() else 0,
        format_description="libffm" if has_fields else "LIBSVM",
        notices=(notice,) if has_fields else (),
    )
