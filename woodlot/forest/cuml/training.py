"""Trains a forest with cuML on a cluster of GPU workers. Prediction never imports this."""

import io
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from woodlot import notices
from woodlot.data.table import Table
from woodlot.data.types.free_text import note_text_as_category
from woodlot.errors import InputError
from woodlot.executor import Executor
from woodlot.forest import defaults
from woodlot.forest.cuml.limits import get_unsupported_reason
from woodlot.forest.encoder import FLOAT32_MAX, Encoder
from woodlot.forest.model import ForestModel
from woodlot.forest.treelite_import import from_treelite
from woodlot.learning.learner import Learner
from woodlot.schemas.facts import Facts
from woodlot.schemas.holdout import RANDOM_ROWS, HoldoutRule
from woodlot.schemas.stages.forest import ForestSettings
from woodlot.schemas.stages.trees import Goal
from woodlot.store import files
from woodlot.trees.binning.features import sum_gains_by_column
from woodlot.trees.classes import choose_positive_class, find_class_index, validate_training_table

_CUML_BINS = 128


@dataclass(frozen=True)
class CumlLearner(Learner[Table, ForestSettings, ForestModel]):
    """The workers return their trees through `scratch_directory`, which is in the store."""

    scratch_directory: str

    def fit(
        self,
        table: Table,
        settings: ForestSettings,
        executor: Executor,
        validation: HoldoutRule = RANDOM_ROWS,
    ) -> ForestModel:
        """Returns a forest that cuML trained on all rows. `validation` is unused."""
        validate_training_table(table, settings)
        note_text_as_category(table.columns)
        if reason := get_unsupported_reason(settings, Facts(weight=table.weight)):
            raise InputError(f"{reason}.\nChange that setting, or set engine: cuda.")
        encoder = Encoder.fit(table, executor)
        if any(column.missing or column.parsed_type == "category" for column in encoder.columns):
            notices.note(
                "cuml_encoding",
                "cuML takes numbers only, so missing values are filled and categories are "
                "numbered. The model does the same to new rows.",
            )
        targets = encoder.encode_targets(table.read([encoder.target]))
        fractions = np.empty(0)
        if encoder.classes:
            fractions = np.bincount(targets, minlength=len(encoder.classes)) / table.rows
        options = build_cuml_options(settings, encoder, table.rows)
        checkpoint = files.join(self.scratch_directory, "cuml.tl")
        # Always a task, so that the caller needs neither cuML nor a GPU.
        ((labels, gains),) = executor.map(
            partial(_fit, table, encoder, options), [checkpoint], "fit"
        )
        baseline = fractions.tolist() if encoder.classes else float(targets.mean(dtype=np.float64))
        metadata = {
            "engine": "cuml",
            "rows": table.rows,
            "settings": options,
            "baseline": baseline,
            "importances": {"impurity": sum_gains_by_column(encoder.features, np.array(gains))},
        }
        assert not isinstance(settings.threshold, Goal)
        positive = choose_positive_class(settings, encoder.classes, fractions)
        forest = files.read_bytes(checkpoint)
        files.remove(checkpoint)
        model = from_treelite(forest, encoder, metadata, positive, settings.threshold, labels)
        target = model.output.with_smoothing(settings.smoothing, fractions, table.rows)
        return replace(model, output=target)


def build_cuml_options(
    settings: ForestSettings, encoder: Encoder, row_count: int
) -> dict[str, Any]:
    """Returns cuML's parameters as Python numbers, as it reads a NumPy integer as a fraction."""
    options: dict[str, Any] = {
        "n_estimators": settings.trees,
        "max_depth": settings.max_depth,
        "n_bins": min(settings.bins or _CUML_BINS, max(2, row_count)),
        "max_features": int(
            defaults.resolve_tried_feature_count(
                settings, len(encoder.features), bool(encoder.classes)
            )
        ),
        "min_samples_leaf": int(defaults.resolve_min_leaf_rows(settings, row_count)),
        "max_samples": float(min(1, defaults.resolve_row_rate(settings, row_count))),
        "bootstrap": settings.bootstrap,
        "random_state": settings.seed,
    }
    if isinstance(settings.class_weight, dict):
        options["class_weight"] = dict.fromkeys(range(len(encoder.classes)), 1.0) | {
            find_class_index(label, encoder.classes, "class_weight"): weight
            for label, weight in settings.class_weight.items()
        }
    elif settings.class_weight:
        options["class_weight"] = settings.class_weight
    return options


def _fit(
    table: Table, encoder: Encoder, options: dict[str, Any], checkpoint: str
) -> tuple[list[int] | None, list[float]]:
    """Writes the forest to `checkpoint`, and returns the classes cuML saw and its importances."""
    from cuml.dask.ensemble import RandomForestClassifier, RandomForestRegressor
    from distributed import Lock

    from woodlot.compute.dask_executor import open_worker_executor
    from woodlot.compute.workers import get_workers

    # One fit at a time: two collective fits could each wait for a GPU that the other holds.
    with open_worker_executor() as executor, Lock("woodlot-cuml"):
        client = executor.client
        workers = sorted(get_workers(client))
        x, y = _load_gpu_arrays(client, workers, table, encoder)
        estimator_type = RandomForestClassifier if encoder.classes else RandomForestRegressor
        estimator = estimator_type(client=client, workers=workers, **options)
        estimator.fit(x, y)
        combined = estimator.get_combined_model()
    files.write_bytes(checkpoint, combined.as_treelite().serialize_bytes())
    labels = [int(label) for label in estimator.classes_] if encoder.classes else None
    return labels, [float(gain) for gain in combined.feature_importances_.tolist()]


def _load_gpu_arrays(client: Any, workers: list[str], table: Table, encoder: Encoder) -> Any:
    import cupy
    import dask
    import dask.array as da

    xs, ys = [], []
    label_type = np.int32 if encoder.classes else np.float32
    nonempty_parts = [(index, part.rows) for index, part in enumerate(table.parts) if part.rows]
    for position, (index, rows) in enumerate(nonempty_parts):
        placement = {"workers": [workers[position % len(workers)]], "allow_other_workers": True}
        pair = dask.delayed(
            client.submit(read_part, table, encoder, index, pure=False, **placement)
        )
        shape = (rows, len(encoder.features))
        xs.append(da.from_delayed(pair[0], shape, meta=cupy.empty((0, 0), dtype=np.float32)))
        ys.append(da.from_delayed(pair[1], (rows,), meta=cupy.empty((0,), dtype=label_type)))
    return da.concatenate(xs), da.concatenate(ys)


def read_part(table: Table, encoder: Encoder, index: int) -> tuple[Any, Any]:
    """Returns the matrix of `encoder.encode` and the targets of part `index`, on the GPU."""
    import cudf
    import cupy

    numbers = [column.name for column in encoder.columns if column.type == "number"]
    content = files.read_bytes(files.join(table.folder, table.parts[index].file))
    frame = cudf.read_parquet(io.BytesIO(content), columns=numbers) if numbers else {}
    others = [name for name in table.features if name not in numbers]
    host_table = table.read_part(index, [*others, encoder.target])
    inputs = []
    for feature, fill in zip(encoder.features, encoder.fill_values, strict=True):
        if feature.column in numbers:
            values = frame[feature.column].astype("float64").to_cupy(na_value=fill)
        else:
            codes = feature.extract_values(host_table)
            values = cupy.asarray(np.where(np.isnan(codes), fill, codes))
        inputs.append(cupy.clip(values, -FLOAT32_MAX, FLOAT32_MAX).astype(np.float32))
    return cupy.stack(inputs, axis=1), cupy.asarray(encoder.encode_targets(host_table))
