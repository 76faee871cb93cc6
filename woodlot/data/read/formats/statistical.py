"""Stata, SPSS and SAS files, through pyreadstat. Their declared missing codes become nulls."""

import io
import re
from collections.abc import Collection, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from woodlot.data import names as column_names
from woodlot.data.formatting import format_list, quote_value
from woodlot.data.read import memory
from woodlot.data.read.file import SourceFile, find_catalog
from woodlot.data.read.formats import streams
from woodlot.data.types.text import as_text, clean_text, flatten_values, format_cell
from woodlot.errors import InputError, import_extra
from woodlot.notices import Notice
from woodlot.schemas.read_options import ReadOptions
from woodlot.store import files

_MAGIC_BY_FUNCTION = {
    "read_dta": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01\x00",
    "read_sav": rb"\$FL[23]@\(#\)",
    "read_sas7bdat": rb"\0{12}\xc2\xea\x81\x60",
    "read_xport": rb"HEADER RECORD\*{7}LIB",
}
_FORMAT_BY_FUNCTION = {
    "read_dta": "Stata",
    "read_sav": "SPSS",
    "read_sas7bdat": "SAS",
    "read_xport": "SAS",
}
FORMAT_NAMES = frozenset(_FORMAT_BY_FUNCTION.values())
_XPORT_MEMBER = re.compile(rb"HEADER RECORD\*{7}MEMB(?:ER|V8) +HEADER RECORD!{7}")
_STATA_PERIOD_MONTHS = {"%tm": 1, "%tq": 3, "%th": 6}


def detect_format(start: bytes) -> str | None:
    """Return the one of `FORMAT_NAMES` whose files begin like `start`, or None."""
    return _FORMAT_BY_FUNCTION.get(_find_read_function(start))


def _find_read_function(start: bytes) -> str:
    return next((name for name, magic in _MAGIC_BY_FUNCTION.items() if re.match(magic, start)), "")


def read_table(file: SourceFile, options: ReadOptions, notices: list[Notice]) -> pa.Table:
    """Return the rows of `file` with the read `options`, and add to `notices`."""
    library = import_extra("pyreadstat", "readstat", f"Reading {file.display_name}")
    content = streams.read_all(file)
    function = _find_read_function(content)
    if function == "read_xport":
        content = _select_member(content, options.sheet, file.display_name)
    try:
        columns, metadata = getattr(library, function)(
            io.BytesIO(content), encoding=options.encoding, output_format="dict"
        )
        labels = dict(metadata.variable_value_labels)
        if function == "read_sas7bdat" and (catalog := find_catalog(file)):
            formats = library.read_sas7bcat(io.BytesIO(files.read_bytes(catalog)))[1].value_labels
            labels = {n: formats[f] for n, f in metadata.variable_to_label.items() if f in formats}
    except (library.ReadstatError, library.PyreadstatError, ValueError, OverflowError) as error:
        if isinstance(error, UnicodeError) or "encoding" in str(error):
            raise InputError(
                f"{file.display_name} is not in the encoding that it declares ({error}).\n"
                "Set the right one, such as encoding: cp1252"
            ) from error
        location, format_name = file.display_name, _FORMAT_BY_FUNCTION[function]
        raise streams.build_damage_error(location, format_name, error) from error
    arrays, code_columns = {}, [k for k, v in options.types.items() if v in ("number", "integer")]
    for name, cells in columns.items():
        values = memory.to_raw_array(cells)
        display_format = (metadata.original_variable_types.get(name) or "")[:3]
        if display_format in _STATA_PERIOD_MONTHS:
            values = _convert_periods(values, _STATA_PERIOD_MONTHS[display_format])
        elif labels.get(name) and not column_names.find(name, code_columns):
            missing = options.missing
            codes = missing.get(name, []) if isinstance(missing, dict) else missing
            values = _apply_labels(name, flatten_values(values), labels[name], codes, notices)
        arrays[name] = values
    if labelled := [name for name, values in arrays.items() if pa.types.is_dictionary(values.type)]:
        message = (
            f"The value labels of {format_list(labelled)} are read as categories. For the codes, "
            f"set types: {{{quote_value(labelled[0])}: number}}"
        )
        notices.append(Notice("note", "value_labels", message))
    return pa.table(arrays)


def _select_member(content: bytes, sheet: str | None, location: str) -> bytes:
    """Return a transport file of one member. The library would read later members as rows."""
    starts = [match.start() for match in _XPORT_MEMBER.finditer(content) if match.start() % 80 == 0]
    if len(starts) < 2:
        return content
    name_length = 32 if b"MEMBV8" in content[starts[0] : starts[0] + 80] else 8
    names = [content[i + 168 : i + 168 + name_length].decode("latin-1").strip() for i in starts]
    for name, start, end in zip(names, starts, [*starts[1:], len(content)], strict=True):
        if name.casefold() == (sheet or "").casefold():
            return content[: starts[0]] + content[start:end]
    raise InputError(
        f"{location} holds the tables {format_list(names)}.\nChoose one, as in sheet: {names[0]}"
    )


def _convert_periods(values: pa.Array, months_per_period: int) -> pa.Array:
    """Stata counts months, quarters and half-years from 1960, and the library leaves the count."""
    months = pc.multiply(values.cast(pa.int64(), safe=False), months_per_period)
    counts = pc.subtract(months, 120).fill_null(0).to_numpy().astype("datetime64[M]")
    return pc.if_else(months.is_null(), None, pa.array(counts.astype("datetime64[D]")))


def _apply_labels(
    name: str,
    values: pa.Array,
    labels: Mapping[Any, str],
    missing_codes: Collection[str],
    notices: list[Notice],
) -> pa.Array:
    """Return `values` as categories if most distinct ones have `labels`, and else unchanged."""
    label_by_code = {format_cell(code): label for code, label in labels.items()}
    encoded = clean_text(as_text(values), list(missing_codes)).dictionary_encode()
    codes = encoded.dictionary.to_pylist()
    labelled = [code for code in codes if code in label_by_code]
    if len(labelled) * 2 > len(codes):
        texts = pa.array([label_by_code.get(code, code) for code in codes], pa.string())
        return texts.take(encoded.indices).dictionary_encode()
    if labelled:
        pairs = format_list(f"{code} = {label_by_code[code]}" for code in labelled)
        message = (
            f"Column {quote_value(name)} keeps its codes, as only a few have labels: {pairs}. If "
            f"those mean missing, set missing: {{{quote_value(name)}: [{', '.join(labelled)}]}}"
        )
        notices.append(Notice("warning", "unsure_reading", message))
    return values
