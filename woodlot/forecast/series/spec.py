"""The role of each column, and the rules for converting rows to regular series."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from woodlot.data.formatting import quote_value
from woodlot.errors import InputError
from woodlot.forecast.series.frequency import Frequency
from woodlot.schemas.columns import Column
from woodlot.store import documents

_OPTIONAL_FIELDS = (
    "time_formats",
    "zone",
    "open",
    "utc",
    "static",
    "blanks",
    "holidays",
    "hierarchy",
    "days",
)


@dataclass(frozen=True)
class SeriesSpec:
    """Stored with a model, so that new history is prepared like the training data."""

    time: list[str]
    targets: list[str]
    series: list[str]
    known: list[str]
    observed: list[str]
    columns: list[Column]
    gaps: str = "fill"
    aggregate: str | None = None
    max_gap: int | None = None
    frequency: Frequency | None = None
    time_formats: Sequence[str] = ()
    """The format of each time column. Empty if the first holds dates: see `time_columns`."""
    zone: str | None = None
    """The time zone of epoch times."""
    static: Sequence[str] = ()
    blanks: dict[str, str] = field(default_factory=dict)
    """Each covariate's mode, as `covariates` describes them."""
    holidays: str | None = None
    """A country code, or the static or series column that holds one for each series."""
    hierarchy: Sequence[str] = ()
    """The first of `series`, whose totals are forecast too."""

    @property
    def keys(self) -> list[str]:
        return [*self.series, *self.time]

    @property
    def covariates(self) -> list[str]:
        return [*self.known, *self.observed]

    @property
    def names(self) -> list[str]:
        return [*self.keys, *self.targets, *self.covariates, *self.static]

    def get_column(self, name: str) -> Column:
        """Return the column called `name`."""
        return next(column for column in self.columns if column.name == name)

    def with_categories(self, categories: Mapping[str, Iterable[str]]) -> "SeriesSpec":
        """Return a copy whose columns have the given `categories`, by column name."""
        columns = [
            replace(column, categories=tuple(sorted(set(categories.get(column.name, ())))))
            for column in self.columns
        ]
        return replace(self, columns=columns)

    def require_like(self, other: "SeriesSpec", source_name: str) -> None:
        """Raise InputError if `other` was read differently from this, the model's spec."""
        roles = {"target": "targets", "known": "known", "observed": "observed"}
        pairs = {
            name: (getattr(self, attribute), getattr(other, attribute))
            for name, attribute in roles.items()
        }
        if self.static or len(self.series) > 1:
            pairs["series"] = (self.series, other.series)
            pairs["static"] = (list(self.static), list(other.static))
        pairs["holidays"] = (self.holidays or "none", other.holidays or "none")
        pairs["hierarchy"] = (list(self.hierarchy), list(other.hierarchy))
        pairs["frequency"] = (str(self.frequency), str(other.frequency))
        pairs["time"] = (
            ", ".join(self.time_formats) or "dates",
            ", ".join(other.time_formats) or "dates",
        )
        for name, (expected, actual) in pairs.items():
            if expected != actual:
                raise InputError(
                    f"{source_name} was read with {name}: {actual}, but the model was trained with "
                    f"{name}: {expected}.\nGive the series stage the model's setting."
                    + " closures: false keeps every day and hour."
                    * (", on " in str(actual))
                )
        for name in (*self.covariates, *self.static):
            expected_type, actual_type = self.get_column(name).type, other.get_column(name).type
            if (expected_type == "category") != (actual_type == "category"):
                raise InputError(
                    f"{source_name} has {quote_value(name)} as a {actual_type}, "
                    "but the model was trained with it "
                    f"as a {expected_type}.\nGive the series stage types: "
                    f"{{{quote_value(name)}: {expected_type}}}"
                )

    def to_json(self) -> dict[str, Any]:
        """Return the stored form. Unused optional fields are omitted, so digests ignore them."""

        def drop_unused_fields(fields: list[tuple[str, Any]]) -> dict[str, Any]:
            return {name: value for name, value in fields if value or name not in _OPTIONAL_FIELDS}

        series = self.series if len(self.series) > 1 else next(iter(self.series), None)
        stored = asdict(self, dict_factory=drop_unused_fields) | {"series": series}
        return documents.rename_keys(stored, {"time_formats": "form"})

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "SeriesSpec":
        """Return the spec that `to_json` wrote as `stored`."""
        columns = [Column.from_json(column) for column in stored["columns"]]
        series = [stored["series"]] if isinstance(stored["series"], str) else stored["series"] or []
        frequency = Frequency(**stored["frequency"])
        fields = documents.rename_keys(stored, {"form": "time_formats"})
        return cls(**{**fields, "columns": columns, "series": series, "frequency": frequency})
