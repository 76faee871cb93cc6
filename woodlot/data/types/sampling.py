"""Samples for type inference: a table's first rows, and later values that resolve ambiguity."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from woodlot.data.types import dates, mixed, numbers
from woodlot.data.types.convert import convert, get_column_type
from woodlot.data.types.inference import Hints, TypeGuess, guess_type, resolve_columns
from woodlot.data.types.text import as_text, clean_text, flatten_values, is_text, match_pattern
from woodlot.errors import InputError
from woodlot.notices import Notice
from woodlot.schemas.columns import Column

_MAX_SAMPLE_ROWS = 10_000
_MAX_SAMPLE_CELLS = 2_000_000


def compute_sample_size(column_count: int) -> int:
    """Return how many rows to sample from a table of `column_count` columns."""
    return max(100, min(_MAX_SAMPLE_ROWS, _MAX_SAMPLE_CELLS // max(column_count, 1)))


def select_evidence(rows: pa.Table, known_columns: Collection[str]) -> pa.Table:
    """Return `rows` with only the text cells of the columns whose type is `known_columns`."""
    return pa.table(
        {
            name: mixed.select_text_cells(values) if name in known_columns else values
            for name, values in zip(rows.column_names, rows.columns, strict=True)
        }
    )


def _concatenate_arrays(arrays: Iterable[pa.Array | pa.ChunkedArray]) -> pa.Array:
    """Concatenate one column from several files, which may each store it in another type."""
    inputs = [flatten_values(array) if mixed.is_mixed(array.type) else array for array in arrays]
    nonempty = [array for array in inputs if array.null_count < len(array)]
    if not nonempty:
        return pa.nulls(sum(map(len, inputs)))
    if all(pa.types.is_dictionary(array.type) for array in nonempty):
        return _concatenate_arrays(map(flatten_values, nonempty)).dictionary_encode()
    nonempty = [flatten_values(array) for array in nonempty]
    if len({array.type for array in nonempty}) > 1:
        column_types = {get_column_type(array.type) for array in nonempty}
        nested = [array for array in nonempty if pa.types.is_nested(array.type)]
        if nested or (len(column_types) == 1 and None not in column_types):
            # Typed values need no inspection, so one array represents all.
            return (nested or nonempty)[0]
        nonempty = [as_text(array) for array in nonempty]
    return pa.concat_arrays(nonempty)


def concatenate_samples(tables: Sequence[pa.Table], names: Sequence[str]) -> pa.Table:
    """Concatenate the columns `names` of raw `tables`. Values may not keep their row positions."""
    row_count = sum(table.num_rows for table in tables)
    columns = {name: _concatenate_arrays(table[name] for table in tables) for name in names}
    return pa.table(
        {
            name: pa.concat_arrays([values, pa.nulls(row_count - len(values), values.type)])
            for name, values in columns.items()
        }
    )


@dataclass(frozen=True)
class TypeInference:
    """Inferred column types, with the sampled values, so that more can be added."""

    values: Mapping[str, pa.Array | pa.ChunkedArray]
    guesses: Mapping[str, TypeGuess]
    hints: Hints
    complete: bool
    """Whether the sample is the whole table."""
    rows: int

    @classmethod
    def from_head(cls, head: pa.Table, complete: bool, hints: Hints) -> "TypeInference":
        """Infer types from `hints` and the first rows `head`. `complete` means that is all rows."""
        values = dict(zip(head.column_names, head.columns, strict=True))
        guesses = {name: guess_type(name, column, hints) for name, column in values.items()}
        return cls(values, guesses, hints, complete, head.num_rows)

    def settle(self) -> tuple[list[Column], list[Notice]]:
        """Return the resolved columns, and notices."""
        return resolve_columns(self.guesses, self.hints)

    def find_ambiguities(self) -> dict[str, str]:
        """Return the columns that later rows could disambiguate, with "type", "date" or
        "decimal".
        """
        options = self.hints.options
        marks = {
            column_guess.number.decimal
            for column_guess in self.guesses.values()
            if column_guess.number
        } - {None}
        ambiguities, fixed = {}, {*self.hints.known_types, *self.hints.verbatim}
        for name, column_guess in self.guesses.items():
            if column_guess.empty:
                ambiguities[name] = "type"
            elif column_guess.date and column_guess.date.ambiguous_value and not options.date_order:
                ambiguities[name] = "date"
            elif (
                column_guess.date
                and column_guess.clock.offsets
                and not options.timezone
                and name not in fixed
            ):
                ambiguities[name] = "date"  # An offset of 0 in January may be Europe/London.
            elif (
                column_guess.number
                and column_guess.number.ambiguous_value
                and not options.decimal
                and len(marks) != 1
            ):
                ambiguities[name] = "decimal"
        return ambiguities

    def with_samples(self, samples: Mapping[str, pa.Array]) -> "TypeInference":
        """Return the inference with the additional `samples`, by column."""
        changed = {
            name: _concatenate_arrays([self.values[name], new]) for name, new in samples.items()
        }
        guesses = {name: guess_type(name, values, self.hints) for name, values in changed.items()}
        return replace(self, values={**self.values, **changed}, guesses={**self.guesses, **guesses})

    def as_codes(self, notices: Mapping[str, Notice]) -> "TypeInference":
        """Return the inference with the columns in `notices` as categories, as all rows showed."""
        hints = replace(
            self.hints, stated={**self.hints.stated, **dict.fromkeys(notices, "category")}
        )
        guesses = {
            name: replace(guess_type(name, self.values[name], hints), notice=notices[name])
            for name in notices
        }
        return replace(self, hints=hints, guesses={**self.guesses, **guesses})

    def amend_types(self, unexpected_values: Mapping[str, pa.Array]) -> "TypeInference | None":
        """Return an inference that also fits `unexpected_values`, such as 2,5 or 007 among
        integers.

        Return None if there is none: text among numbers is an error, and does not make them
        categories.
        """
        before = {column.name: column for column in self.settle()[0]}
        for name, values in unexpected_values.items():
            candidate = self.with_samples({name: values})
            try:
                after = next(entry for entry in candidate.settle()[0] if entry.name == name)
            except InputError:
                continue
            has_codes = after.type == "category" and numbers.find_codes(as_text(values)).any()
            if after == before[name] or (after.type != before[name].type and not has_codes):
                continue
            error_counts = [
                len(convert(candidate.values[name], entry)[1]) for entry in (before[name], after)
            ]
            sample_error_counts = [
                len(convert(self.values[name], entry)[1]) for entry in (before[name], after)
            ]
            if has_codes or (
                error_counts[1] < error_counts[0]
                and sample_error_counts[1] <= sample_error_counts[0]
            ):
                return candidate
        return None


def collect_samples(
    ambiguities: Mapping[str, str], batches: Iterable[pa.Table]
) -> dict[str, pa.Array]:
    """Return, for each column in `ambiguities`, values from `batches` that may resolve it."""
    samples: dict[str, pa.Array] = {}
    for rows in batches:
        for name, ambiguity in ambiguities.items():
            values = flatten_values(rows[name]).drop_null()
            if is_text(values.type):
                values = clean_text(values, use_missing_words=True).drop_null()
                if ambiguity == "date":
                    values = dates.sample_per_day(values)
                elif ambiguity == "decimal":
                    values = values.filter(
                        ~match_pattern(values, r"\D*(\d+|[1-9]\d{0,2}[.,]\d{3})\D*")
                    )
            if len(values):
                samples[name] = _concatenate_arrays([samples.get(name, pa.nulls(0)), values])
                if ambiguity == "date" and is_text(samples[name].type):
                    samples[name] = dates.sample_per_day(samples[name])
                samples[name] = samples[name][
                    : 10 * _MAX_SAMPLE_ROWS if ambiguity == "date" else _MAX_SAMPLE_ROWS
                ]
        if len(samples) == len(ambiguities) and all(
            len(sample) >= _MAX_SAMPLE_ROWS for sample in samples.values()
        ):
            break
    return samples
