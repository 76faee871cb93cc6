"""Writes one output table from the rows that each part of the series produces."""

import csv
import io
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import pyarrow as pa

from woodlot.data.write import outputs
from woodlot.data.write.csv_text import encode_csv, escape_formulas, warn_of_formulas
from woodlot.forecast.blend import Blend
from woodlot.forecast.evaluation.sketch import build_plot_data
from woodlot.forecast.method import ExecutionContext
from woodlot.forecast.prediction import predict_ahead
from woodlot.forecast.series.collection import Collection
from woodlot.forecast.series.panel import Panel
from woodlot.schemas.summary import Plots
from woodlot.store import files
from woodlot.trees.table_statistics import create_scratch_directory

_PREVIEW_ROWS = 30
WrittenPart = tuple[outputs.TemporaryPart, pa.Schema]


@dataclass(frozen=True)
class Output:
    address: str
    scratch_directory: str
    exact_labels: bool

    @classmethod
    @contextmanager
    def open_at(cls, address: str, directory: str, exact_labels: bool = True) -> Iterator[Self]:
        """Yield an Output for `address`, with temporary files under `directory`."""
        with create_scratch_directory(directory) as scratch_directory:
            yield cls(address, scratch_directory, exact_labels)

    def write_temporary_part(self, rows: pa.Table) -> WrittenPart:
        """Write `rows` to a temporary file. Return that file and the schema."""
        file_format = outputs.infer_format(self.address)
        if (
            file_format != "parquet"
            and not self.exact_labels
            and (safe := escape_formulas(rows)) is not rows
        ):
            rows = safe
            warn_of_formulas()
        address = files.join(self.scratch_directory, uuid.uuid4().hex)
        return outputs.write_temporary_file(address, rows, file_format, ()), rows.schema

    def assemble(self, written_parts: Sequence[WrittenPart]) -> None:
        """Concatenate `written_parts` into the file at `address`."""
        empty, file_format = written_parts[0][1].empty_table(), outputs.infer_format(self.address)
        with files.open_for_writing(self.address) as file:
            outputs.assemble(
                [temporary_file for temporary_file, _ in written_parts], empty, file_format, file
            )


def write_forecast(
    blend: Blend, series: Collection, output: Output, tools: ExecutionContext
) -> Plots:
    """Write the forecast of `series` to `output`. Return the plot data for the report."""
    forecast_part = partial(_forecast_part, blend, series.last, output)
    written_parts, plots, first_rows = zip(
        *tools.map_parts(series, forecast_part, "parts"), strict=True
    )
    output.assemble(written_parts)
    return {
        "plots": plots[0],
        "series": series.series,
        "cover": blend.intervals.cover,
        "rows": sum(temporary_file.rows for temporary_file, _ in written_parts),
        "first_rows": first_rows[0],
    }


def _forecast_part(
    blend: Blend, last: int, output: Output, panel: Panel, tools: ExecutionContext
) -> tuple[WrittenPart, list[dict[str, Any]], list[dict[str, Any]]]:
    rows = predict_ahead(blend, panel, tools, last)
    first_rows = rows.slice(0, _PREVIEW_ROWS)
    as_text = csv.DictReader(io.StringIO(encode_csv(first_rows, header=True).decode(), newline=""))
    numbers = first_rows.select(blend.columns).to_pylist()
    preview = [text | values for text, values in zip(as_text, numbers, strict=True)]
    return output.write_temporary_part(rows), build_plot_data(panel, blend.horizon, rows), preview
