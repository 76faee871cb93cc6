"""A series' frequency: the mapping between timestamps and integer steps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, groupby

import numpy as np

from woodlot.schemas.stages.forecast import FREQUENCY

SECOND = 10**6
HOUR = 3600 * SECOND
DAY = 24 * HOUR
_UNITS = {
    "year": ("month", 12),
    "quarter": ("month", 3),
    "month": ("month", 1),
    "month end": ("month end", 1),
    "business month start": ("business month start", 1),
    "business month end": ("business month end", 1),
    "half month": ("half month", 1),
    "business day": ("business day", 1),
    "step": ("count", SECOND),
    "week": ("clock", 7 * DAY),
    "day": ("clock", DAY),
    "hour": ("clock", HOUR),
    "minute": ("clock", 60 * SECOND),
    "second": ("clock", SECOND),
}
_ONE_DAY = np.timedelta64(1, "D")
_THURSDAY = np.datetime64("1970-01-01")
_HALF_MONTH_DAYS = range(12, 20)
_WEEKS_BACK = 200_000
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_MONTHLY = ("month end", "month", "business month end", "business month start")


@dataclass(frozen=True)
class Frequency:
    unit: str
    """A unit of `_UNITS`. "clock" is in microseconds; "count" encodes a step number as seconds."""
    step: int
    phase: int = 0
    """The unit at which step 0 lies."""
    offset: int = 0
    """Microseconds from the start of a month or day to its timestamp."""
    open: Sequence[Sequence[int]] = ()
    """The open `[start, end)` step ranges of a week, from Monday. Empty if all are open."""
    utc: bool = False
    """Whether times are UTC instants, rather than the data's wall-clock times."""
    days: Sequence[int] = ()
    """The two days of the month on which half months lie. 31 is the last day of any month."""

    def __str__(self) -> str:
        step = f"{self.step / SECOND:g} {'step' if self.unit == 'count' else 'second'}s"
        for name, (unit, size) in reversed(_UNITS.items()):
            if unit == self.unit and self.step % size == 0:
                step = name if self.step == size else f"{self.step // size} {name}s"
        return f"{step}, on {self._format_opening_hours()}" if self.open else step

    def _format_opening_hours(self) -> str:
        days: dict[str, list[str]] = {}
        for day, slots in groupby(self._slots.tolist(), lambda slot: slot // self._steps_per_day):
            first, *_, last = (
                str(np.datetime64(slot * self.step + self.phase, "us"))[11:16]
                for slot in [*slots] * 2
            )
            days.setdefault(f" from {first} to {last}" * self.is_shorter_than(DAY), []).append(
                _WEEKDAYS[day]
            )
        return "; ".join(" ".join(names) + hours for hours, names in days.items())

    @property
    def _steps_per_day(self) -> int:
        return DAY // self.step

    @cached_property
    def _slots(self) -> np.ndarray:
        return np.concatenate([np.arange(*run) for run in self.open])

    @property
    def is_monthly(self) -> bool:
        return self.unit in _MONTHLY

    @property
    def season(self) -> int:
        """Steps per season: a day of hours, a week of days, a year of weeks or months."""
        if self.open:
            daily = np.unique(self._slots // self._steps_per_day, return_counts=True)[1]
            return int(daily[0] if self.is_shorter_than(DAY) and not np.ptp(daily) else daily.sum())
        if self.unit != "clock":
            cycle = {"business day": 5, "count": 1, "half month": 24}.get(self.unit, 12)
        elif self.step < 60 * SECOND:
            cycle = 60 * SECOND
        else:
            cycle = DAY if self.step < DAY else 7 * DAY if self.step < 7 * DAY else 364 * DAY
        return cycle // self.step if cycle % self.step == 0 else 1

    @property
    def longest_gap(self) -> int:
        """The longest gap, in steps, that is filled by default."""
        return max(self.season, 2) if self.is_shorter_than(7 * DAY) else 2

    def is_shorter_than(self, microseconds: int) -> bool:
        """Return whether a step is shorter than `microseconds`."""
        size = {"clock": 1, "business day": DAY, "half month": 13 * DAY}.get(self.unit, 28 * DAY)
        return self.step * size < microseconds

    def to_positions(self, times: np.ndarray) -> np.ndarray:
        """Return the step that contains each of `times`."""
        steps = (self._to_units(times) - self.phase) // self.step
        if not self.open:
            return steps
        weeks, slot = np.divmod(steps + 3 * self._steps_per_day, 7 * self._steps_per_day)
        return weeks * len(self._slots) + np.searchsorted(self._slots, slot, "right") - 1

    def to_timestamps(self, positions: np.ndarray) -> np.ndarray:
        """Return the timestamp of each step in `positions`."""
        steps = np.asarray(positions, np.int64)
        if self.open:
            weeks, slot = np.divmod(steps, len(self._slots))
            steps = (7 * weeks - 3) * self._steps_per_day + self._slots[slot]
        units: np.ndarray = steps * self.step + self.phase
        time_offset = self.offset
        if self.unit == "business day":
            units = np.busday_offset(_THURSDAY, units)
        elif self.unit == "half month":
            months, halves = np.divmod(units, 2)
            units = _get_day_of_month(months, np.array(self.days)[halves])
        elif self.is_monthly:
            month_start, next_month = (
                months.astype("datetime64[M]").astype("datetime64[D]")
                for months in (units, units + 1)
            )
            days, time_offset = divmod(time_offset, DAY)
            month_end = next_month - _ONE_DAY
            units = np.minimum(
                (month_end if self.unit.endswith("end") else month_start) + days * _ONE_DAY,
                month_end,
            )
            if self.unit.startswith("business"):
                units = np.busday_offset(units, 0, "backward" if "end" in self.unit else "forward")
        return units.astype("datetime64[us]") + np.timedelta64(time_offset, "us")

    def is_on_grid(self, times: np.ndarray) -> np.ndarray:
        """Return a mask of the `times` that are exactly on a step."""
        return np.asarray(self.to_timestamps(self.to_positions(times)) == times)

    def is_closed(self, times: np.ndarray) -> np.ndarray:
        """Return a mask of the `times` in a closed period."""
        if self.unit == "business day":
            return ~np.is_busday(times.astype("datetime64[D]"))
        elapsed = (times - self.to_timestamps(self.to_positions(times))).astype(np.int64)
        return elapsed >= self.step if self.open else np.zeros(len(times), bool)

    def format_position(self, position: int) -> str:
        """Return the time of step `position` as text."""
        return self.format_time(self.to_timestamps(np.array([position]))[0])

    def format_time(self, time: np.datetime64) -> str:
        """Return `time` as text, without trailing zero fields."""
        if self.unit == "count":
            return f"{time.astype(np.int64) / SECOND:.15g}"
        text = str(time.astype("datetime64[s]")).replace("T", " ").removesuffix(":00")
        return f"{text} UTC" if self.utc else text.removesuffix(" 00:00")

    def parse_position(self, text: str) -> int:
        """Return the step of `text`, which `format_position` produced."""
        time = round(float(text) * SECOND) if self.unit == "count" else text.removesuffix(" UTC")
        return int(self.to_positions(np.array([time], "datetime64[us]"))[0])

    def align_to(self, times: np.ndarray) -> "Frequency":
        """Return this frequency, shifted to the grid that most of `times` are on."""
        aligned = replace(self, phase=_compute_mode(self._to_units(times) % self.step), offset=0)
        time_offset = (times - aligned.to_timestamps(aligned.to_positions(times))).astype(np.int64)
        return replace(
            aligned, offset=0 if self.unit in ("clock", "count") else _compute_mode(time_offset)
        )

    def _to_units(self, times: np.ndarray) -> np.ndarray:
        if self.unit in ("clock", "count"):
            return times.astype("datetime64[us]").astype(np.int64)
        if self.unit == "business day":
            # Count from an early date: counting backwards, NumPy includes the other end.
            days = times.astype("datetime64[D]") + _ONE_DAY
            origin = _THURSDAY - np.timedelta64(_WEEKS_BACK, "W")
            return np.busday_count(origin, days) - 5 * _WEEKS_BACK - 1
        months = times.astype("datetime64[M]").astype(np.int64)
        if self.unit == "half month":
            return (
                2 * months - 1 + sum(times >= _get_day_of_month(months, day) for day in self.days)
            )
        return months


def _get_day_of_month(months: np.ndarray, days: np.ndarray | int) -> np.ndarray:
    """Return the dates of `days` in `months` since 1970, or the last day of a shorter month."""
    start, end = (
        (months + shift).astype("datetime64[M]").astype("datetime64[D]") for shift in (0, 1)
    )
    return np.asarray(np.minimum(start + days * _ONE_DAY, end) - _ONE_DAY)


def list_anchorings(frequency: Frequency, times: np.ndarray) -> list[Frequency]:
    """Return the grids with the step of `frequency` that `times` might be on."""
    if frequency.is_monthly:
        return [replace(frequency, unit=unit).align_to(times) for unit in _MONTHLY]
    if frequency.unit != "half month":
        return [frequency.align_to(times)]
    days = (times.astype("datetime64[D]") - times.astype("datetime64[M]")).astype(np.int64) + 1
    commonest_days = (-np.bincount(days, minlength=32)).argsort(kind="stable")[:3].tolist()
    pairs = combinations(sorted({*commonest_days, 31} - {0}), 2)
    return [
        replace(frequency, days=pair).align_to(times)
        for pair in [(1, 16), *pairs]
        if pair[1] - pair[0] in _HALF_MONTH_DAYS
    ]


def select_best_fit(choices: Sequence[Frequency], times: np.ndarray) -> Frequency:
    """Return the first of `choices` whose grid has the most of `times`."""
    return max(choices, key=lambda choice: choice.is_on_grid(times).mean())


def parse_frequency(text: str, times: np.ndarray) -> Frequency:
    """Return the Frequency that `text` names, aligned to `times` if over 90% fit its grid.

    Otherwise steps start at midnight or on Monday, for aggregating finer rows.
    """
    match = FREQUENCY.fullmatch(text)
    assert match is not None
    unit, size = _UNITS[match[2]]
    default = Frequency(unit, size * int(match[1] or 1), 4 * DAY if match[2] == "week" else 0)
    if unit == "half month":
        default = replace(default, days=(1, 16))
        aligned = select_best_fit(list_anchorings(default, times), times)
    else:
        aligned = default.align_to(times)
    return aligned if aligned.is_on_grid(times).mean() > 0.9 else default


def infer_frequency(times: np.ndarray, series: np.ndarray, is_step_count: bool) -> Frequency | None:
    """Return the Frequency of `times`, sorted within `series`. None if no series has two times."""
    is_successor = (np.diff(series) == 0) & (times[1:] > times[:-1])
    if not is_successor.any():
        return None
    step = _compute_mode(np.diff(times).astype(np.int64)[is_successor])
    fixed = Frequency("count" if is_step_count else "clock", step).align_to(times)
    days = times.astype("datetime64[D]")
    if is_step_count:
        return fixed
    if step >= 28 * DAY:
        month_step = max(
            1, _compute_mode(np.diff(days.astype("datetime64[M]")).astype(np.int64)[is_successor])
        )
        choices = [*list_anchorings(Frequency("month", month_step), times), fixed]
        best = select_best_fit(choices, times)
        return best if best.is_on_grid(times).mean() > 0.5 else choices[1]
    if step // DAY in _HALF_MONTH_DAYS:
        # Fortnights on other weekdays are no half months, so test the steps, not the common grid.
        is_even = (np.diff(times).astype(np.int64)[is_successor] % step == 0).mean() > 0.9
        best = select_best_fit(list_anchorings(Frequency("half month", 1), times), times)
        if not is_even and best.is_on_grid(times).mean() > 0.25:
            return best
    if step == DAY and np.is_busday(days).all() and len(np.unique(days)) > 5:
        return Frequency("business day", 1).align_to(times)
    return fixed


def _compute_mode(values: np.ndarray) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])
