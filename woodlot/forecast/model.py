"""A trained forecaster. It loads without Paddle, and starts Paddle only to run a network."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from woodlot.data.inputs import InputSpec
from woodlot.data.load.loader import check_rows
from woodlot.data.read import memory
from woodlot.forecast import example, first_format, storage
from woodlot.forecast.blend import Blend
from woodlot.forecast.evaluation.pairs import compute_paired_errors
from woodlot.forecast.method import ExecutionContext
from woodlot.forecast.networks.network import WEIGHTS_FILE
from woodlot.forecast.paddle import runtime
from woodlot.forecast.prediction import predict_ahead
from woodlot.forecast.series.collection import Collection
from woodlot.forecast.series.panel import Panel
from woodlot.forecast.series.reader import Files, read_columns
from woodlot.forecast.series.regular import build_panel
from woodlot.forecast.series.spec import SeriesSpec
from woodlot.forecast.series.time_columns import get_raw_time_column, with_offsets
from woodlot.schemas.columns import Column, Label
from woodlot.schemas.read_options import ReadOptions
from woodlot.store import documents, files, model_directories
from woodlot.store.model_directories import MODEL_FILE
from woodlot.units import format_count

FORMAT = 4


@dataclass(frozen=True)
class ForecastModel:
    spec: SeriesSpec
    """Its columns have the categories of training, by which a typed 501 finds the series 00501."""
    blend: Blend
    training: dict[str, Any]
    """Training metadata: the device, the loss curve, and the candidate methods."""
    before_refit: Blend | None = None
    first: dict[str, Any] | None = None
    """The `network` entry of a format 1 model, kept unchanged for its digest."""

    family = "forecast"
    task = "forecast"

    @property
    def backtested(self) -> Blend:
        """The blend before it was refitted on the test period."""
        return self.before_refit or self.blend

    @property
    def columns(self) -> Sequence[Column]:
        return self.spec.columns

    @property
    def inputs(self) -> InputSpec:
        return InputSpec(self.columns)

    @property
    def target(self) -> str:
        return ", ".join(self.spec.targets)

    @property
    def classes(self) -> Sequence[Label]:
        return ()

    @cached_property
    def digest(self) -> str:
        spec = self.spec.to_json() | {
            "columns": [[column.name, column.type] for column in self.columns]
        }
        # Like a column's format, inferred parsing rules are excluded from the digest.
        spec.pop("blanks", None)
        spec["gaps"] = "zero" if self.spec.gaps == "zero" else "fill"
        if self.first:
            weights = self.blend.methods[0].to_json()["weights"]
            return documents.compute_digest([spec, self.first, weights])
        return documents.compute_digest(
            [spec, {name: storage.to_json(blend) for name, blend in self._list_blends()}]
        )

    def predict(self, rows: Any) -> np.ndarray:
        """Return the point forecasts that follow the history `rows`."""
        return np.asarray(self.predict_table(rows)["prediction"].to_numpy())

    def predict_table(self, rows: Any, threads: int | None = None) -> pa.Table:
        """Return a row for each forecast step of each series in the history `rows`."""
        return self._predict_after(self.read_history(rows))

    def forecast(self, sources: Files, options: ReadOptions, min_rows: int) -> pa.Table:
        """Return the forecast after the history in `sources`, which must have `min_rows` rows."""
        rows, source_name = read_columns(sources, self.columns, self.spec.time[0], options)
        check_rows(rows.num_rows, min_rows, source_name)
        return self._predict_after(build_panel(rows, self.spec, source_name))

    def _predict_after(self, history: Panel) -> pa.Table:
        with runtime.start() as paddle:
            return predict_ahead(self.blend, history, ExecutionContext(paddle))

    def errors_beside(
        self, other: "ForecastModel", series: str, fewest: int
    ) -> tuple[list[np.ndarray], np.ndarray, str]:
        """Return both models' errors on `series`, the windows' starts, and their description.

        It uses the backtested blends, because a refitted blend has seen all its rows. `fewest` is
        the minimum number of windows.
        """
        stored, models = Collection.open(series), (self, other)
        for model in models:
            model.spec.require_like(stored.spec, stored.where)
        assert stored.spec.frequency is not None
        start = max(
            stored.spec.frequency.parse_position(model.training["test_from"]) for model in models
        )
        with runtime.start() as paddle:
            blends = [model.backtested for model in models]
            return compute_paired_errors(blends, start, stored, fewest, ExecutionContext(paddle))

    def read_history(self, rows: Any) -> Panel:
        """Return `rows`, a path or in-memory data, as a Panel prepared like the training data."""
        time, source_name = self.spec.time[0], memory.WHERE
        if isinstance(rows, str | os.PathLike):
            table, source_name = read_columns([os.fspath(rows)], self.columns, time, ReadOptions())
        else:
            table = self.inputs.read(rows)
            if text_column := get_raw_time_column(self.columns, time):
                table = with_offsets(table, InputSpec([text_column]).read(rows)[time])
        return build_panel(table, self.spec, source_name)

    def example_history(self, row: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Return a synthetic history with the values of `row`, for an example request."""
        return example.build_history(self.spec, self.blend, row)

    def __repr__(self) -> str:
        return f'<ForecastModel for "{self.target}": {self.describe()["summary"]}>'

    def describe(self) -> dict[str, Any]:
        """Return the model's family, target, summary, settings and training metadata."""
        blend, training = self.blend, self.training
        total_weights = np.array(blend.weights[1:]).sum(axis=0)
        ranked = [blend.methods[index] for index in (-total_weights).argsort(kind="stable")]
        names = list(dict.fromkeys(method.name for method in ranked))
        summary = ranked[0].summary if len(names) == 1 else f"a blend of {' + '.join(names)}"
        summary += f", {format_count(blend.horizon.steps, 'step')} out"
        if "epochs" in training and len(names) == 1:
            summary += f", {format_count(training['epochs'], 'epoch')} on {training['device']}"
        return {
            "family": self.family,
            "task": self.task,
            "target": self.target,
            "summary": summary[0].upper() + summary[1:],
            "settings": {"model": ranked[0].name, **ranked[0].settings},
            "horizon": blend.horizon.steps,
            "interval": blend.intervals.cover,
            **training,
        }

    def save(self, folder: str) -> None:
        """Write the model to the directory `folder`."""
        folder = str(folder)
        content: dict[str, Any] = {"family": self.family, "digest": self.digest}
        content["layout"] = self.spec.to_json()
        if self.first:
            model_directories.require_room(folder, self.family, [WEIGHTS_FILE])
            self.blend.methods[0].save(folder)
            content["network"] = self.first
        else:
            model_directories.require_room(folder, self.family, dict(self._list_blends()))
            for name, blend in self._list_blends():
                storage.save_blend(blend, files.join(folder, name))
                content[name] = storage.to_json(blend)
        documents.write(
            files.join(folder, MODEL_FILE), FORMAT, content | {"training": self.training}
        )

    @classmethod
    def load(cls, folder: str) -> Self:
        """Return the model in the directory `folder`, after verifying its digest."""
        with model_directories.open_model_file(folder, cls.family, FORMAT) as stored:
            spec, training = SeriesSpec.from_json(stored["layout"]), stored["training"]
            if legacy_network := stored.get("network"):
                blend = first_format.load_blend(legacy_network, folder)
                model = cls(
                    first_format.with_categories(spec, legacy_network),
                    blend,
                    training,
                    None,
                    legacy_network,
                )
            else:
                blend, *before_refit = (
                    storage.load_blend(stored[name], files.join(folder, name))
                    for name in ("blend", "before_refit")
                    if name in stored
                )
                model = cls(spec, blend, training, next(iter(before_refit), None))
            if model.digest != stored["digest"]:
                raise ValueError("its content does not match its digest")
        return model

    def _list_blends(self) -> list[tuple[str, Blend]]:
        blends = {"blend": self.blend, "before_refit": self.before_refit}
        return [(name, blend) for name, blend in blends.items() if blend]
