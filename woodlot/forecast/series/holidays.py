"""Public holidays at each step of a series, from the holidays library."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from woodlot.data.formatting import quote_value
from woodlot.errors import InputError, import_extra
from woodlot.forecast.series.frequency import DAY
from woodlot.forecast.series.keys import TOTAL_KEY, split_names
from woodlot.forecast.series.panel import Panel
from woodlot.forecast.series.spec import SeriesSpec

NAME_FEATURE = "(holiday)"
_NEARBY_DAYS = 3


@dataclass(frozen=True)
class HolidayColumns:
    """Each array has one element for each row of a panel."""

    counts: np.ndarray
    """The holidays within the step."""
    distances: np.ndarray
    """Days since the nearest holiday, negative before it. NaN if none is within three days.

    For steps longer than a day: the day of the step on which its first holiday falls.
    """
    name_indices: np.ndarray
    """That holiday's index in `names`, or -1."""
    names: list[str]

    @classmethod
    def from_panel(cls, panel: Panel) -> "HolidayColumns":
        """Return the holidays of every row of `panel`, in the country of its series."""
        row_count, frequency = len(panel.values), panel.frequency
        counts, distances = np.zeros(row_count), np.full(row_count, np.nan)
        name_indices, names = np.full(row_count, -1), list[str]()
        first_days, end_days = _get_day_ranges(panel)
        years = np.array([first_days.min(), end_days.max()], "datetime64[D]").astype(
            "datetime64[Y]"
        )
        first_year, last_year = (years.astype(int) + 1970).tolist()
        codes, countries = pd.factorize(np.array(list_countries(panel), object))
        for code, country in enumerate(countries):
            days, day_names = _list_holidays(country, first_year - 1, last_year + 1)
            if not len(days):
                continue
            rows = np.flatnonzero(codes[panel.series_indices] == code)
            starts = first_days[rows]
            following = np.searchsorted(days, starts)
            counts[rows] = np.searchsorted(days, end_days[rows]) - following
            nearest = following.clip(max=len(days) - 1)
            if frequency.is_shorter_than(2 * DAY):
                previous = (following - 1).clip(0)
                is_closer = starts - days[previous] < days[nearest] - starts
                nearest = np.where(is_closer, previous, nearest)
                is_near = np.abs(starts - days[nearest]) <= _NEARBY_DAYS
            else:
                is_near = counts[rows] > 0
            distances[rows[is_near]] = (starts - days[nearest])[is_near]
            name_indices[rows[is_near]] = len(names) + nearest[is_near]
            names += day_names
        return cls(counts, distances, name_indices, names)

    def encode_names(self, known_names: list[str]) -> np.ndarray:
        """Return each row's holiday as an index into `known_names`, or NaN."""
        codes = {name: code for code, name in enumerate(known_names)}
        code_map = np.array([*(codes.get(name, np.nan) for name in self.names), np.nan])
        return np.asarray(code_map[self.name_indices])


def list_countries(panel: Panel) -> list[str | None]:
    """Return the country code of each series of `panel`, or None where it has none."""
    columns: dict[Any, list[Any]] = split_names(panel.names, panel.spec.series) | panel.static
    codes = columns.get(panel.spec.holidays, [panel.spec.holidays] * len(panel.names))
    return [None if code == TOTAL_KEY else code for code in codes]


def validate_setting(spec: SeriesSpec, source_name: str) -> None:
    """Raise InputError unless `spec.holidays` is a static or series column, or a country."""
    if spec.holidays and spec.holidays not in (*spec.series, *spec.static):
        _validate_country(spec.holidays, f"{source_name}: holidays is")


def validate_countries(panel: Panel) -> None:
    """Raise InputError if a series of `panel` has no valid country, or its times no dates."""
    if panel.frequency.unit == "count":
        raise InputError(
            f"{panel.where}: the times are step numbers, which have no holidays.\n"
            "Give dates, or remove the setting holidays."
        )
    for country, name in dict(zip(list_countries(panel), panel.names, strict=True)).items():
        column = quote_value(panel.spec.holidays)
        _validate_country(country, f"{panel.where}: in series {quote_value(name)}, {column} is")


def _validate_country(country: Any, location: str) -> None:
    try:
        _open_calendar(str(country), [])
    except NotImplementedError:
        value = "blank" if country is None else quote_value(country)
        raise InputError(
            f"{location} {value}, which names no holiday calendar.\n"
            "Write a country's ISO 3166 code, such as DE, or with a subdivision DE-BY. For "
            "several countries, set holidays to a static or series column of such codes."
        ) from None


def _open_calendar(country: str, years: list[int]) -> Any:
    library = import_extra("holidays", "forecast", "The setting holidays")
    code, _, subdivision = country.partition("-")
    if code not in library.list_supported_countries():
        raise NotImplementedError(code)
    # By default the names follow the process's locale, and the trees know a holiday by its name.
    language = library.country_holidays(code).default_language
    return library.country_holidays(code, subdivision or None, years, language=language)


@lru_cache(256)
def _list_holidays(country: str, first_year: int, last_year: int) -> tuple[np.ndarray, list[str]]:
    """Return the ascending days since 1970 of the holidays of `country`, and their names."""
    calendar = _open_calendar(country, list(range(first_year, last_year + 1)))
    dates = sorted(calendar)
    return np.array(dates, "datetime64[D]").astype(np.int64), [calendar[date] for date in dates]


def _get_day_ranges(panel: Panel) -> tuple[np.ndarray, np.ndarray]:
    """Return the first day of each row's step, and the day after its last, in days since 1970."""
    frequency, times = panel.frequency, panel.get_wall_times(np.arange(len(panel.values)))
    if frequency.is_monthly:  # A month's row may be dated at its end.
        months = times.astype("datetime64[M]")
        if frequency.unit.endswith("end"):
            months -= np.timedelta64(frequency.step - 1, "M")
        bounds = months, months + np.timedelta64(frequency.step, "M")
    else:
        days = times.astype("datetime64[D]")
        bounds = days, days + np.timedelta64(1, "D")
        if not frequency.is_shorter_than(2 * DAY):
            starts, ends = (frequency.to_timestamps(panel.positions + shift) for shift in (0, 1))
            bounds = days, days + (ends - starts)
    first_days, end_days = (bound.astype("datetime64[D]").astype(np.int64) for bound in bounds)
    return first_days, end_days
