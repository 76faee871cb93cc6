"""Builds an ONNX graph, and the part of it that turns raw columns into features."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np

from woodlot.data.types.aliases import find_code_aliases
from woodlot.data.types.convert import parse_missing_dates
from woodlot.data.types.text import PADDING, SPACES
from woodlot.schemas.columns import Column
from woodlot.trees.binning.features import Feature

ML = "ai.onnx.ml"
NO_TIME = np.iinfo(np.int64).min
"""A missing date, as NumPy and pandas hold it."""
_UNIQUE = ("distinct", "first", "places")
_PATTERN_CHARACTERS = 20_000
"""RE2 refuses a pattern that takes more than a few megabytes to compile."""


class Graph:
    def __init__(self, onnx: Any, taken: set[str]) -> None:
        self.onnx, self.taken = onnx, taken
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def reserve_name(self, name: str) -> str:
        """Returns `name`, with underscores appended until it is unique in the graph."""
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def add(self, operator: str, *inputs: Any, out: str | None = None, **attributes: Any) -> str:
        """Inputs are names, or values to be stored as constants. Returns the output's name."""
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        out = self.reserve_name(out or f"{operator}_{len(self.nodes)}")
        self.nodes.append(self.onnx.helper.make_node(operator, names, [out], **attributes))
        return out

    def create_tensor(self, values: Any, dtype: Any) -> Any:
        """Returns `values` as an ONNX tensor of `dtype`."""
        return self.onnx.numpy_helper.from_array(np.asarray(values, dtype))

    def _add_constant(self, value: Any) -> str:
        name = self.reserve_name(f"constant_{len(self.constants)}")
        self.constants.append(self.onnx.numpy_helper.from_array(np.asarray(value), name))
        return name


def declare_input(graph: Graph, column: Column) -> Any:
    """Returns the ONNX declaration of the input vector for `column`."""
    tensor_types = graph.onnx.TensorProto
    tensor_type, description = {
        "number": (tensor_types.DOUBLE, "NaN if missing"),
        "boolean": (tensor_types.DOUBLE, "0 or 1; NaN if missing"),
        "category": (
            tensor_types.STRING,
            "trimmed here; any unknown text, such as none, is missing",
        ),
        "datetime": (
            tensor_types.INT64,
            "wall-clock microseconds since 1970; the lowest int64 if missing",
        ),
    }[column.parsed_type]
    return graph.onnx.helper.make_tensor_value_info(column.name, tensor_type, ["rows"], description)


def encode_feature(graph: Graph, feature: Feature, column: Column) -> str:
    """Adds nodes that compute `feature` as a column of doubles, and returns its name."""
    values, double = feature.column, graph.onnx.TensorProto.DOUBLE
    if feature.categories is not None:
        values = _add_category_codes(graph, values, feature.categories, column)
    elif feature.part:
        missing = add_missing_date_mask(graph, column)
        part = _add_date_part(graph, graph.add("Where", missing, 0, values), feature.part)
        part = graph.add("Cast", part, to=double)
        if feature.part == "hour":
            part = graph.add("Div", part, 60.0)
        values = graph.add("Where", missing, np.nan, part)
    elif column.type == "number":
        for number in column.missing_numbers:
            values = graph.add("Where", graph.add("Equal", values, number), np.nan, values)
    return graph.add("Unsqueeze", values, [1])


def add_missing_date_mask(graph: Graph, column: Column) -> str:
    """Adds nodes that mark the rows in which the date `column` is missing."""
    missing = graph.add("Equal", column.name, NO_TIME)
    for missing_date in parse_missing_dates(column).cast("int64").to_pylist():
        missing = graph.add("Or", missing, graph.add("Equal", column.name, missing_date))
    return missing


def _add_category_codes(graph: Graph, text: str, categories: Sequence[str], column: Column) -> str:
    """Adds nodes that map padded `text` to its index in `categories`, or else to NaN.

    ONNX cannot trim text, but it can match patterns. So there is a pattern for each bit of the
    index plus one, which lists the categories that have that bit.
    """
    distinct, first, inverse = (
        graph.reserve_name(f"{part}_{len(graph.nodes)}") for part in _UNIQUE
    )
    graph.nodes.append(graph.onnx.helper.make_node("Unique", [text], [distinct, first, inverse]))
    padding = f"[{_escape_pattern(PADDING)}]*"
    is_alike, numbers = "alike" in column.reading, dict(zip(categories, count(1)))
    named = [(_build_category_pattern(name, is_alike), number) for name, number in numbers.items()]
    named += [
        (alias, numbers[name]) for alias, name in _list_alias_patterns(column) if name in numbers
    ]
    terms = []
    for bit in (1 << bit_index for bit_index in range(len(categories).bit_length())):
        for names in _batch_patterns(name for name, number in named if number & bit):
            pattern = f"{padding}(?:{'|'.join(names)}){padding}"
            matches = graph.add("RegexFullMatch", distinct, pattern=pattern)
            terms.append(graph.add("Where", matches, float(bit), 0.0))
    if not terms:
        terms.append(graph.add("Where", graph.add("Equal", first, first), 0.0, 0.0))
    total = graph.add("Sum", *terms)
    codes = graph.add("Where", graph.add("Equal", total, 0.0), np.nan, total)
    return graph.add("Gather", graph.add("Sub", codes, 1.0), inverse)


def _build_category_pattern(name: str, is_alike: bool) -> str:
    if not is_alike:
        return _escape_pattern(name)
    forms = "|".join(
        map(_escape_pattern, dict.fromkeys([name, unicodedata.normalize("NFD", name)]))
    )
    return forms.replace(_escape_pattern(" "), f"[ {SPACES}]")


def _list_alias_patterns(column: Column) -> Iterator[tuple[str, str]]:
    """Yields (pattern, category). No pattern matches another category's text, such as 501.0."""
    categories = set(column.categories)
    longest = max(
        (len(name.partition(".")[2]) for name in categories if re.fullmatch(r"-?\d+\.0+", name)),
        default=0,
    )
    for code, category in find_code_aliases(column).items():
        if "." in code:
            continue
        spellings = [code, *(f"{code}.{'0' * zero_count}" for zero_count in range(1, longest + 1))]
        yield from (
            (_escape_pattern(spelling), category)
            for spelling in spellings
            if spelling not in categories
        )
        yield rf"{_escape_pattern(code)}\.{'0' * longest}0+", category


def _escape_pattern(text: str) -> str:
    return re.sub(r"[^0-9A-Za-z]", lambda match: f"\\x{{{ord(match[0]):x}}}", text)


def _batch_patterns(names: Iterable[str]) -> Iterator[list[str]]:
    batch, size = list[str](), 0
    for name in names:
        if batch and size + len(name) > _PATTERN_CHARACTERS:
            yield batch
            batch, size = [], 0
        batch.append(name)
        size += len(name)
    if batch:
        yield batch


def _add_date_part(graph: Graph, micros: str, part: str) -> str:
    """Adds nodes that compute the Gregorian date `part` of `micros`. "hour" is in minutes.

    The arithmetic is in integers, with years that start in March.
    """
    op = graph.add

    def floor_divide(value: str, divisor: int) -> str:
        return op("Div", op("Sub", value, op("Mod", value, divisor)), divisor)

    minutes = floor_divide(micros, 60_000_000)
    if part == "hour":
        return op("Mod", minutes, 1440)
    days = floor_divide(minutes, 1440)
    if part == "weekday":
        return op("Mod", op("Add", days, 3), 7)
    quarters = op("Add", op("Mul", days, 4), 4 * 719_468 + 3)
    century = floor_divide(quarters, 146_097)
    in_century = op("Add", op("Mul", floor_divide(op("Mod", quarters, 146_097), 4), 4), 3)
    fifths = op("Add", op("Mul", floor_divide(op("Mod", in_century, 1461), 4), 5), 2)
    from_march = floor_divide(fifths, 153)
    if part == "day":
        return op("Add", floor_divide(op("Mod", fifths, 153), 5), 1)
    if part == "month":
        return op("Add", op("Mod", op("Add", from_march, 2), 12), 1)
    year = op("Add", op("Mul", century, 100), floor_divide(in_century, 1461))
    return op("Add", year, floor_divide(from_march, 10))
