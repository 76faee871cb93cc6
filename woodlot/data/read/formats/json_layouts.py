"""Finds the rows in a JSON document of any layout."""

from collections.abc import Collection, Iterator
from typing import Any

from woodlot.data.formatting import format_list, quote_value
from woodlot.data.read.formats.header import find_header
from woodlot.data.types.text import format_cell
from woodlot.errors import InputError
from woodlot.schemas.read_options import ReadOptions

_MIN_COLUMN_LENGTH = 10
"""Shorter arrays beside other values are the cells of one row."""
_LAYOUT_HINT = 'Save the rows as an array of objects, as to_json(orient="records") does.'


def extract_rows(
    document: Any, location: str, options: ReadOptions, hint: Collection[str]
) -> tuple[list[Any], str | None]:
    """Return the rows of `document` and a description of their layout, None for a plain one.

    `location` names the file in error messages. `hint` holds names that columns should have.
    """
    if options.sheet is not None:
        document = _select_key(document, options.sheet, location)
    if isinstance(document, dict):
        return _extract_from_object(document, location, [*(options.names or ()), *hint])
    if _is_list_of(document, list):
        if all(_is_list_of(page, dict) for page in document):
            return [row for page in document for row in page], "several arrays of objects"
        return _name_cells(document, location, options, hint), "an array for each row"
    if not isinstance(document, list):
        return [document], None
    if len(document) == 2 and isinstance(document[0], dict) and _is_list_of(document[1], dict):
        return document[1], "the array after the first object"
    return document, None


def _select_key(document: Any, path: str, location: str) -> Any:
    """Return the value under `path`, a key or several joined by dots."""
    for key, value in document.items() if isinstance(document, dict) else ():
        if key == path:
            return value
        if path.startswith(f"{key}."):
            return _select_key(value, path.removeprefix(f"{key}."), location)
    keys = f" It has {format_list(document)}." if isinstance(document, dict) else ""
    raise InputError(f"{location} has no key {quote_value(path)} for sheet.{keys}")


def _name_cells(
    rows: list[list[Any]], location: str, options: ReadOptions, hint: Collection[str]
) -> list[Any]:
    """The first of `rows` is a header if it would be one in a CSV file."""
    for number, row in enumerate(rows, 1):
        if len(row) != len(rows[0]):
            raise InputError(
                f"{location}, row {number}: it has {len(row)} values, but the first has "
                f"{len(rows[0])}.\n{_LAYOUT_HINT}"
            )
    if not all(isinstance(cell, str) for cell in rows[0]) and options.header is None:
        options = options.model_copy(update={"header": False})
    texts = [[format_cell(cell) or "" for cell in row] for row in rows[:200]]
    header = find_header(texts, options, location, hint)
    names = [name or f"column_{number}" for number, name in enumerate(header.cells, 1)]
    return [dict(zip(names, row, strict=True)) for row in rows[header.skip :]]


def _flatten_feature(feature: dict[str, Any]) -> dict[str, Any]:
    """Return a GeoJSON `feature` with a point's coordinates as numbers."""
    row = {key: value for key, value in feature.items() if key != "type"}
    geometry = row.get("geometry")
    if isinstance(geometry, dict) and geometry.get("type") == "Point":
        axes = ("longitude", "latitude", "altitude")
        row["geometry"] = dict(zip(axes, geometry.get("coordinates") or (), strict=False))
    return row


def _extract_from_object(
    document: dict[str, Any], location: str, expected_names: Collection[str]
) -> tuple[list[Any], str | None]:
    if document.get("type") == "FeatureCollection" and _is_list_of(document.get("features"), dict):
        return list(map(_flatten_feature, document["features"])), 'the objects under "features"'
    values = list(document.values())
    header, rows = document.get("columns", []), document.get("data", [])
    if _is_list_of(header, (str, int)) and _is_list_of(rows, list):
        if any(len(row) != len(header) for row in rows):
            raise InputError(f'{location}: a row of "data" does not fit "columns".\n{_LAYOUT_HINT}')
        records = [dict(zip(map(str, header), row, strict=True)) for row in rows]
        index = document.get("index")
        if _is_list_of(index, str) and len(document["index"]) == len(rows):
            records = [
                {"index": key, **row} for key, row in zip(document["index"], records, strict=True)
            ]
        return records, 'arrays under "data", named by "columns"'
    tables = dict(_find_tables(document, ""))
    if "schema.fields" in tables and "data" in tables:  # As pandas' orient="table".
        is_numbered = {"name": "index", "type": "integer"} in tables["schema.fields"]
        rows = [{k: v for k, v in row.items() if k != "index" or not is_numbered} for row in rows]
        tables = {"data": rows}
    if len(tables) > 1:
        raise InputError(
            f"{location} is a JSON document with rows under {format_list(tables)}.\n"
            f"{_suggest_key(tables)}"
        )
    for key, records in tables.items():
        return records, f"the objects under {quote_value(key)}"
    if _is_list_of(values, list) and len({len(column) for column in values}) == 1:
        return _transpose_columns(document), "an array for each column"
    groups = dict(_find_column_groups(document))
    if len(groups) > 1:
        raise InputError(
            f"{location} is a JSON document with columns in {format_list(groups)}.\n"
            f"{_suggest_key(groups)}"
        )
    for columns in groups.values():
        return _transpose_columns(columns), f"the arrays {format_list(columns)}"
    if _is_list_of(values, dict):
        return _extract_indexed_rows(document, location, expected_names)
    if arrays := [key for key, value in document.items() if _is_list_of(value, list)]:
        raise InputError(
            f"{location} has rows without names under {format_list(arrays)}.\n"
            f"{_suggest_key(arrays)}"
        )
    return [document], None


def _suggest_key(keys: Collection[str]) -> str:
    return f"Choose the table to read, as in sheet: {quote_value(list(keys)[-1])}"


def _extract_indexed_rows(
    document: dict[str, Any], location: str, expected_names: Collection[str]
) -> tuple[list[Any], str | None]:
    """An object of objects. The level whose keys are numbers or dates holds the rows."""
    values = list(document.values())
    inner_keys = list(dict.fromkeys(key for value in values for key in value))
    outer_is_index, inner_is_index = (
        all(key.removeprefix("-")[:1].isdigit() for key in keys) for keys in (document, inner_keys)
    )
    is_uniform = len(values) > 1 and all(value.keys() == values[0].keys() for value in values)
    if is_uniform and outer_is_index == inner_is_index:
        outer_is_index = any(name in inner_keys for name in expected_names)
        inner_is_index = any(name in document for name in expected_names)
    if inner_is_index and not outer_is_index:
        records = [{name: cells.get(key) for name, cells in document.items()} for key in inner_keys]
        return records, "an object for each column"
    if outer_is_index and not inner_is_index:
        return values, "an object for each row"
    if is_uniform:
        raise InputError(
            f"{location} is a JSON object of objects, and either {format_list(document, 3)} or "
            f"{format_list(inner_keys, 3)} could be its columns.\nList the columns under names."
        )
    return [document], None


def _transpose_columns(columns: dict[str, list[Any]]) -> list[Any]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _find_column_groups(document: dict[str, Any]) -> Iterator[tuple[str, dict[str, list[Any]]]]:
    """Long arrays of one length beside metadata, at the top level or in an object below it."""
    for key, value in (("the document", document), *document.items()):
        if isinstance(value, dict):
            columns = {
                name: cells
                for name, cells in value.items()
                if isinstance(cells, list) and len(cells) >= _MIN_COLUMN_LENGTH
            }
            if len(columns) > 1 and len(set(map(len, columns.values()))) == 1:
                yield key, columns


def _find_tables(document: dict[str, Any], prefix: str) -> Iterator[tuple[str, list[Any]]]:
    for key, value in document.items():
        if _is_list_of(value, dict):
            yield prefix + key, value
        elif isinstance(value, dict) and prefix.count(".") < 3:
            yield from _find_tables(value, f"{prefix}{key}.")


def _is_list_of(value: Any, item_type: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, item_type) for v in value)
