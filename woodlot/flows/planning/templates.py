"""The pipelines that the commands and the typed flows build."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from woodlot import families
from woodlot.errors import InputError
from woodlot.schemas import origins
from woodlot.schemas.overrides import TOP_LEVEL_KEYS, Override, parse_overrides
from woodlot.schemas.read_options import ReadOptions
from woodlot.schemas.stage import as_list
from woodlot.schemas.stages.auto import Auto
from woodlot.schemas.stages.boost import Boost
from woodlot.schemas.stages.export import AUTO_MAX_SIZE
from woodlot.schemas.stages.forecast import Series
from woodlot.schemas.stages.forest import Forest
from woodlot.schemas.stages.tune import Tune
from woodlot.schemas.table_urls import find_table_name

_LOAD_KEYS = {*ReadOptions.model_fields, "id", "exclude", "where", "derive", "on_invalid"}
"""The settings of `load` that its error messages suggest."""


@dataclass(frozen=True)
class Template:
    """A generated pipeline, and the owner of each setting that is given without a stage."""

    document: dict[str, Any]
    default_prefix: tuple[str, ...]
    """The path of the model's settings, which own any key that is not in `prefixes`."""
    prefixes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The path under which each of these keys belongs."""

    def resolve_overrides(self, assignments: Sequence[str] | None) -> list[Override]:
        """Parses `assignments`, and gives each its full path: `trees=200` sets `forest.trees`."""
        absolute_keys = [*self.document["stages"], *TOP_LEVEL_KEYS]
        prefixes = {**dict.fromkeys(absolute_keys, ()), **self.prefixes}
        return [
            override.add_prefix(prefixes.get(override.keys[0], self.default_prefix))
            for override in parse_overrides(assignments)
        ]


def derive_name(data: str | Sequence[str]) -> str:
    """Return a pipeline name from the first source in `data`: `sales` for `in/sales.csv.gz`."""
    first = data if isinstance(data, str) else data[0]
    undated = re.sub(r"\{[^}]*\}|[*?]", "", find_table_name(first) or first.removeprefix("sample:"))
    names = (os.path.basename(part).split(".")[0].strip("-_") for part in undated.split("/")[::-1])
    return next(filter(None, names), "pipeline")


def derive_identity(data: str | Sequence[str], prefix: str = "") -> dict[str, str]:
    """Return the `name`, starting with `prefix`, and the `origin` of a pipeline that
    reads `data`.
    """
    origin = origins.derive_origin([data] if isinstance(data, str) else data)
    return {"name": prefix + derive_name(data), "origin": origin}


def drop_unset_settings(**settings: Any) -> dict[str, Any]:
    """Return the `settings` that have a value, so that the others keep their defaults."""
    return {name: value for name, value in settings.items() if value not in (None, [], ())}


def choose_default_model(assignments: Sequence[str] | None) -> str:
    """Return `auto`, or the family of a setting in `assignments` that `auto` does not have."""
    forest_keys = {"forest", *Forest.model_fields} - set(Auto.model_fields)
    overrides = parse_overrides(assignments)
    auto_keys = {"auto", "boost", "linear", *Auto.model_fields} - set(Forest.model_fields)
    if any(override.keys[0] in auto_keys for override in overrides):
        return families.AUTO
    boost_keys = Boost.model_fields.keys() - Forest.model_fields.keys() - Auto.model_fields.keys()
    if any(override.keys[0] in boost_keys for override in overrides):
        return "boost"
    for override in overrides:
        if override.keys[0] in forest_keys or (override.keys[0], override.value) == (
            "engine",
            "cuml",
        ):
            return families.DEFAULT
    exports = {item.keys[-1]: item.value for item in overrides if item.keys[0] == "export"}
    needs_trees = exports and as_list(exports.get("formats")) != ["onnx"]
    return families.DEFAULT if needs_trees else families.AUTO


def build_training_template(
    data: str | Sequence[str],
    load: Mapping[str, Any],
    model: str = families.DEFAULT,
    settings: Mapping[str, Any] | None = None,
    test: str | Sequence[str] | None = None,
    test_share: float | None = None,
) -> Template:
    """Return a pipeline that loads `data`, splits it or loads `test`, trains,
    evaluates, exports.
    """
    choices = families.list_candidates(model)
    if choices[0].reads != "table":
        raise InputError(f"A {model} learns from a time series.\nUse `woodlot forecast`.")
    if not load.get("target") and not any(family.sparse for family in choices):
        raise InputError(
            "Say which column to predict: --target COLUMN. `woodlot inspect DATA` lists them."
        )
    stages: dict[str, Any] = {"data": {"kind": "load", "source": data, **load}}
    if test:
        stages["test"] = {"kind": "load", "source": test, "like": "data"}
        train_rows, test_rows = "data", "test"
    else:
        stages["split"] = {"kind": "split", "table": "data", **drop_unset_settings(test=test_share)}
        train_rows, test_rows = "split.train", "split.test"
    stages[model] = {"kind": model, "train": train_rows, **(settings or {})}
    stages["score"] = {"kind": "evaluate", "model": model, "table": test_rows}
    if any(family.exported for family in choices):
        implicit_export = {"max_size": AUTO_MAX_SIZE, "optional": True}
        stages["export"] = {"kind": "export", "model": model, **implicit_export}
    prefixes: dict[str, tuple[str, ...]] = dict.fromkeys(_LOAD_KEYS, ("data",))
    if model == families.AUTO:  # `boost.l2=3` is a setting of that family.
        prefixes |= dict.fromkeys(families.list_table_kinds(), (model, "settings"))
    return Template({**derive_identity(data), "stages": stages}, (model,), prefixes)


def build_prediction_template(
    model: str, data: str, out: str, keep: Sequence[str] = (), reasons: int = 0
) -> Template:
    """Return a pipeline that writes the predictions of `model` for `data` to `out`."""
    stage = {
        "kind": "predict",
        "model": model,
        "source": data,
        "out": out,
        **drop_unset_settings(keep=keep),
    }
    stage |= drop_unset_settings(reasons=reasons or None)
    return Template(
        {**derive_identity(data, "predict-"), "stages": {"predict": stage}}, ("predict",)
    )


def build_forecast_template(
    data: str | Sequence[str],
    series: Mapping[str, Any],
    forecaster: Mapping[str, Any],
    out: str | None,
    kind: str = "forecaster",
) -> Template:
    """Return a pipeline that reads the series in `data`, trains, backtests and
    forecasts to `out`.
    """
    forecast = {"model": kind, "series": "data", **drop_unset_settings(out=out)}
    stages = {
        "data": {"kind": "series", "source": data, **drop_unset_settings(**series)},
        kind: {"kind": kind, "series": "data", **drop_unset_settings(**forecaster)},
        "forecast": {"kind": "forecast", **forecast},
    }
    prefixes = dict.fromkeys(Series.model_fields.keys() - {"kind", "fail_on"}, ("data",))
    return Template({**derive_identity(data), "stages": stages}, (kind,), prefixes)


@dataclass(frozen=True)
class TuningRequest:
    """The data options of the `tune` command or flow."""

    data: str | Sequence[str]
    model: str
    target: str | None
    time: Sequence[str] = ()
    group: str | None = None
    test: Sequence[str] | None = None
    task: str | None = None
    exclude: Sequence[str] | None = None
    horizon: int | None = None
    series: Sequence[str] | None = None
    known: Sequence[str] | None = None
    out: str | None = None
    id: Sequence[str] | None = None

    def build_template(self, search: Mapping[str, Any]) -> Template:
        """Return the pipeline that tunes `model`, with the `tune` stage's settings `search`."""
        if families.require_family(self.model).reads == "series":
            options = self._list_given_options("group", "test", "task", "exclude", "id")
            options += ["folds"] * ("folds" in search)
            self._reject_options(options, families.list_table_kinds())
            if search.get("validation") == "out_of_bag":
                self._reject_options(["out_of_bag"], ["forest"])
            return add_search(self._build_forecast_template(), self.model, search)
        options = self._list_given_options("horizon", "series", "known", "out")
        self._reject_options(options, ["forecaster"])
        load = drop_unset_settings(
            target=self.target, task=self.task, exclude=self.exclude, id=self.id
        )
        template = build_training_template(self.data, load, self.model, test=self.test)
        holdout_settings = drop_unset_settings(group=self.group, time=",".join(self.time) or None)
        if "split" in template.document["stages"]:
            template.document["stages"]["split"] |= (
                holdout_settings  # The search follows the split.
            )
            return add_search(template, self.model, search)
        return add_search(template, self.model, {**search, **holdout_settings})

    def _build_forecast_template(self) -> Template:
        if missing := [name for name in ("time", "target", "horizon") if not getattr(self, name)]:
            raise InputError(
                f"Tuning a forecaster needs {' and '.join(missing)}.\n"
                "For instance: --time day --target load --horizon 7"
            )
        targets = [name.strip() for name in str(self.target).split(",")]
        series_settings = {
            "time": self.time,
            "target": targets,
            "series": self.series,
            "known": self.known,
        }
        forecaster = {"horizon": self.horizon}
        return build_forecast_template(self.data, series_settings, forecaster, self.out, self.model)

    def _list_given_options(self, *names: str) -> list[str]:
        return [name for name in names if getattr(self, name)]

    def _reject_options(self, unsupported: Sequence[str], supported_models: Sequence[str]) -> None:
        if unsupported:
            raise InputError(
                f"Tuning a {self.model} model has no use for {' or '.join(unsupported)}.\n"
                f"Leave it out, or choose as the model: {', '.join(supported_models)}."
            )


def add_search(template: Template, model: str, search: Mapping[str, Any]) -> Template:
    """Returns `template`, with its stage called `model` replaced by a search over that stage."""
    stages = {}
    for name, stage in template.document["stages"].items():
        if name == model:
            inputs = {key: stage[key] for key in ("train", "series") if key in stage}
            fixed = {key: value for key, value in stage.items() if key not in ("kind", *inputs)}
            stages["tune"] = {"kind": "tune", "model": model, **inputs, "settings": fixed, **search}
        else:
            stages[name] = {**stage, "model": "tune"} if stage.get("model") == model else stage
    search_keys = Tune.model_fields.keys() - {"model", "series"}
    if "series" in stages["tune"]:
        search_keys -= {"validation"}  # A forecaster holds out its own.
    prefixes = {**dict.fromkeys(search_keys, ("tune",)), **template.prefixes}
    return Template({**template.document, "stages": stages}, ("tune", "settings"), prefixes)
