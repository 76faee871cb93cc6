"""Regular series, concatenated so that any window is a slice of one array."""

import datetime as dt
import hashlib
import io
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from woodlot.forecast.series.frequency import Frequency
from woodlot.forecast.series.spec import SeriesSpec
from woodlot.forecast.series.time_columns import format_time_columns, get_time_zone
from woodlot.store import documents, files

FORMAT = 1
NO_CATEGORY = -1
"""An intentionally blank text covariate in a future row. NaN there means missing."""
_ARRAYS = ("first", "lengths", "sizes", "values", "real", "covariates", "offsets")


@dataclass(frozen=True)
class Panel:
    spec: SeriesSpec
    where: str
    """The source's name in messages."""
    names: list[str]
    first: np.ndarray
    """Each series' first step."""
    lengths: np.ndarray
    """Each series' steps of history."""
    sizes: np.ndarray
    """Each series' row count: the history, then future steps with only known covariates."""
    values: np.ndarray
    """(row, target). NaN in an outage, and in the future."""
    real: np.ndarray
    """(row, target). False where a value was filled in."""
    covariates: np.ndarray
    """(row, covariate). A category is stored as its index in `categories`."""
    categories: dict[str, list[str]]
    offsets: np.ndarray | None = None
    """Each row's minutes ahead of UTC, where times have offsets but no known zone."""
    static: dict[str, list[Any]] = field(default_factory=dict)
    """By column: each series' text or number, or None."""
    anchors: dict[str, Frequency] = field(default_factory=dict)
    """By series name, the calendars whose days or times differ from those of `frequency`."""

    @property
    def frequency(self) -> Frequency:
        assert self.spec.frequency is not None
        return self.spec.frequency

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.sizes) - self.sizes

    @property
    def ends(self) -> np.ndarray:
        """The row after each series' history."""
        return self.starts + self.lengths

    @property
    def last(self) -> np.ndarray:
        """Each series' last step of history."""
        return self.first + self.lengths - 1

    @cached_property
    def series_indices(self) -> np.ndarray:
        """Each row's series index."""
        return np.repeat(np.arange(len(self.names)), self.sizes)

    @cached_property
    def ages(self) -> np.ndarray:
        """Each row's steps since its series began."""
        return np.arange(len(self.series_indices)) - self.starts[self.series_indices]

    @cached_property
    def positions(self) -> np.ndarray:
        return self.first[self.series_indices] + self.ages

    @cached_property
    def _missing_counts(self) -> np.ndarray:
        """The number of rows with a missing target before each row."""
        return np.concatenate([[0], np.cumsum(np.isnan(self.values).any(axis=1))])

    def get_covariate(self, name: str) -> np.ndarray:
        """Return the values of covariate `name`."""
        return self.covariates[:, self.spec.covariates.index(name)]

    def get_timestamps(self, rows: np.ndarray) -> np.ndarray:
        """Return the times of `rows`, each on the calendar of its series."""
        positions = self.positions[rows]
        low = positions.min()
        steps = np.arange(low, positions.max() + 1)
        calendars = list(dict.fromkeys(self.anchors.values()))
        times = np.array([item.to_timestamps(steps) for item in (self.frequency, *calendars)])
        if not calendars:
            return np.asarray(times[0, positions - low])
        indices = {name: calendars.index(item) + 1 for name, item in self.anchors.items()}
        calendar_indices = np.array([indices.get(name, 0) for name in self.names])
        return np.asarray(times[calendar_indices[self.series_indices[rows]], positions - low])

    def get_wall_times(self, rows: np.ndarray) -> np.ndarray:
        """Return the times of `rows` on the data's wall clock."""
        times = self.get_timestamps(rows)
        if self.frequency.utc and (zone := get_time_zone(self.spec)):
            instants = pd.DatetimeIndex(times.ravel(), tz="UTC")
            times = instants.tz_convert(zone).tz_localize(None).to_numpy().reshape(times.shape)
        if self.frequency.utc and self.offsets is not None:
            return times + self.offsets[rows].astype("timedelta64[m]")
        return times

    def mark_ended_series(self, last: int) -> np.ndarray:
        """Return a mask of the series that end before step `last`, which others reach.

        On another anchor, that step may not have come yet.
        """
        return self.last + np.array([name in self.anchors for name in self.names]) < last

    def build_time_columns(self, rows: np.ndarray) -> dict[str, Any]:
        """Return the time columns of `rows`, in the input's format."""
        offsets = None if self.offsets is None else self.offsets[rows]
        return format_time_columns(self.spec, self.get_timestamps(rows), offsets)

    def format_step(self, position: int, name: str = "") -> str:
        """Return step `position` as text, on the wall clock and the calendar of series `name`."""
        calendar, zone = self.anchors.get(name, self.frequency), get_time_zone(self.spec)
        time = calendar.to_timestamps(np.array([position]))[0]
        if not self.frequency.utc or (zone is None and self.offsets is None):
            return self.frequency.format_time(time)
        clock: Any = zone or self._get_nearest_offset(position)
        return pd.Timestamp(time, tz="UTC").tz_convert(clock).isoformat(" ", "minutes")

    def find_step_after(self, time: dt.datetime) -> int:
        """Return the first step after `time`. A naive `time` is on the data's wall clock."""
        moment, zone, frequency = pd.Timestamp(time), get_time_zone(self.spec), self.frequency
        nearby_step = int(
            frequency.to_positions(np.array([moment.tz_localize(None)], "datetime64[us]"))[0]
        )
        clock: Any = zone or (
            "UTC" if self.offsets is None else self._get_nearest_offset(nearby_step)
        )
        if moment.tz is None:
            moment = moment.tz_localize(clock, ambiguous=False, nonexistent="shift_forward")
        naive_time = moment.tz_convert("UTC" if frequency.utc else clock).tz_localize(None)
        times = np.array([naive_time], "datetime64[us]")
        step = frequency.to_positions(times)
        return int(step[0]) + int(frequency.to_timestamps(step)[0] <= times[0])

    def _get_nearest_offset(self, position: int) -> dt.timezone:
        assert self.offsets is not None
        minutes = int(self.offsets[np.abs(self.positions - position).argmin()])
        return dt.timezone(dt.timedelta(minutes=minutes))

    def with_future_rows(self, steps: int) -> "Panel":
        """Return the panel with exactly `steps` future rows in each series."""
        if (self.sizes == self.lengths + steps).all():
            return self
        resized = replace(self, sizes=self.lengths + steps)
        present = (resized.ages < self.sizes[resized.series_indices])[:, None]
        rows = np.minimum(self.starts[resized.series_indices] + resized.ages, len(self.values) - 1)
        last = (self.starts + self.sizes - 1)[resized.series_indices]
        return replace(
            resized,
            values=np.where(present, self.values[rows], np.nan),
            real=present & self.real[rows],
            covariates=np.where(present, self.covariates[rows], np.nan),
            offsets=None if self.offsets is None else self.offsets[np.minimum(rows, last)],
        )

    def select_ranges(self, starts: np.ndarray, lengths: np.ndarray, sizes: np.ndarray) -> "Panel":
        """Return a panel with one series per range: `sizes` rows from `starts`.

        The first `lengths` rows of each range are its history.
        """
        series_indices = self.series_indices[starts]
        rows = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
        return replace(
            self,
            names=[self.names[index] for index in series_indices],
            first=self.positions[starts],
            lengths=lengths,
            sizes=sizes,
            values=self.values[rows],
            real=self.real[rows],
            covariates=self.covariates[rows],
            offsets=None if self.offsets is None else self.offsets[rows],
            static={
                name: [values[index] for index in series_indices]
                for name, values in self.static.items()
            },
        )

    def select_series(self, mask: np.ndarray) -> "Panel":
        """Return the panel of the series where `mask` is true."""
        if mask.all():
            return self
        return self.select_ranges(self.starts[mask], self.lengths[mask], self.sizes[mask])

    @classmethod
    def concatenate(cls, panels: Sequence["Panel"]) -> "Panel":
        """Return one panel with the series of all `panels`, with merged categories."""
        if len(panels) == 1:
            return panels[0]
        arrays = {
            name: np.concatenate([getattr(panel, name) for panel in panels])
            for name in _ARRAYS
            if all(getattr(panel, name) is not None for panel in panels)
        }
        first, categories = panels[0], {}
        for name in first.categories:
            categories[name] = sorted({text for panel in panels for text in panel.categories[name]})
            codes = [
                np.where(
                    panel.get_covariate(name) == NO_CATEGORY,
                    NO_CATEGORY,
                    panel.encode_covariate(name, categories[name]),
                )
                for panel in panels
            ]
            arrays["covariates"][:, first.spec.covariates.index(name)] = np.concatenate(codes)
        static = {
            name: [value for panel in panels for value in panel.static[name]]
            for name in first.static
        }
        names = [name for panel in panels for name in panel.names]
        anchors = {name: item for panel in panels for name, item in panel.anchors.items()}
        return cls(
            first.spec,
            first.where,
            names,
            categories=categories,
            static=static,
            anchors=anchors,
            **arrays,
        )

    def encode_covariate(self, name: str, texts: Sequence[str]) -> np.ndarray:
        """Return text covariate `name` as indices into `texts`, with NaN for other values."""
        codes = {text: code for code, text in enumerate(texts)}
        code_map = np.array([*(codes.get(text, np.nan) for text in self.categories[name]), np.nan])
        return code_map[np.nan_to_num(self.get_covariate(name), nan=NO_CATEGORY).astype(np.intp)]

    def mark_complete_windows(
        self, origins: np.ndarray, steps_before: int, steps_after: int = 0
    ) -> np.ndarray:
        """Return a mask of the `origins` whose window is within one history and has no outage."""
        missing_counts, series_indices = self._missing_counts, self.series_indices[origins - 1]
        low, high = origins - steps_before, origins + steps_after
        inside = (low >= self.starts[series_indices]) & (high <= self.ends[series_indices])
        return inside & (
            missing_counts.take(high, mode="clip") == missing_counts.take(low, mode="clip")
        )

    def get_past_values(self, origins: np.ndarray, steps: int) -> np.ndarray:
        """Return (origin, step, target) values for `steps` before `origins`, NaN-padded."""
        rows = origins[:, None] + np.arange(-steps, 0)
        inside = rows >= self.starts[self.series_indices[origins - 1], None]
        return np.where(inside[..., None], self.values[np.maximum(rows, 0)], np.nan)

    def __getstate__(self) -> dict[str, Any]:
        """Omit cached properties, which a worker can recompute."""
        return {panel_field.name: getattr(self, panel_field.name) for panel_field in fields(self)}

    def save(self, directory: str) -> str:
        """Write the panel to `directory`. Return a digest that is independent of file encoding."""
        arrays = {name: getattr(self, name) for name in _ARRAYS if getattr(self, name) is not None}
        spec = self.spec.to_json()
        metadata: dict[str, Any] = {"names": self.names, "categories": self.categories}
        if self.static:
            metadata["static"] = self.static
        if self.anchors:
            metadata["anchors"] = {name: asdict(item) for name, item in self.anchors.items()}
        write_arrays(files.join(directory, "series.npz"), arrays)
        header = {"layout": spec, "where": self.where, **metadata}
        documents.write(files.join(directory, "series.json"), FORMAT, header)
        return documents.compute_digest([spec, metadata, compute_arrays_digest(arrays)])

    @classmethod
    def open(cls, directory: str) -> "Panel":
        """Return the panel that is saved in `directory`."""
        stored = documents.read(files.join(directory, "series.json"), FORMAT)
        stored["spec"] = SeriesSpec.from_json(stored.pop("layout"))
        stored["anchors"] = {
            name: Frequency(**item | {"open": (), "days": tuple(item["days"])})
            for name, item in stored.get("anchors", {}).items()
        }
        stored.update(read_arrays(files.join(directory, "series.npz")))
        return cls(**stored)


def write_arrays(address: str, arrays: dict[str, np.ndarray]) -> None:
    """Write `arrays` to `address` as an NPZ file."""
    with files.open_for_writing(address) as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def read_arrays(address: str) -> dict[str, np.ndarray]:
    """Return the arrays of the NPZ file at `address`, by name."""
    with np.load(io.BytesIO(files.read_bytes(address)), allow_pickle=False) as stored:
        return dict(stored)


def compute_arrays_digest(arrays: dict[str, np.ndarray]) -> str:
    """Return the SHA-256 of the names, dtypes, shapes and contents of `arrays`."""
    hasher = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        hasher.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return hasher.hexdigest()
