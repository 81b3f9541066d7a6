"""Day numbers within a season, and the calendar dates that they stand for."""

import math
import re
from calendar import isleap
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from phenomolt.arrays import Floats, Integers
from phenomolt.findings import DataError
from phenomolt.tables import factorize

YEAR = 365
_LEAP_DAY = 60
_NEW_YEAR = date(2001, 1, 1)  # Of a year without 29 February.
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_DATES = [_NEW_YEAR + timedelta(offset) for offset in range(YEAR)]
_LABELS = [f"{when.day} {_MONTHS[when.month - 1]}" for when in _DATES]
_MONTH_DAYS = [when.isoformat()[5:] for when in _DATES]
MONTH_STARTS = np.array([(date(2001, month, 1) - _NEW_YEAR).days for month in range(1, 13)])


@dataclass(frozen=True)
class Calendar:
    """A season whose day 1 is `season_start` ("MM-DD"). Labels are those of a 365-day year."""

    season_start: str

    def __post_init__(self) -> None:
        if self.season_start == "02-29":
            raise DataError("`season_start` cannot be 29 February, which most years lack.")
        offset = year_offset(self.season_start, "season_start")
        object.__setattr__(self, "season_start", _MONTH_DAYS[offset])

    @classmethod
    def starting_at(cls, offset: int) -> "Calendar":
        return cls(_MONTH_DAYS[offset])

    @cached_property
    def offset(self) -> int:
        """Days from 1 January to the season's start."""
        return year_offset(self.season_start)

    def label(self, day: float) -> str:
        """Such as "7 Jan". Empty for a day that is not finite."""
        return _LABELS[self._in_plain_year(day)] if math.isfinite(day) else ""

    def month_day(self, day: float) -> str:
        """Such as "01-07". Empty for a day that is not finite."""
        return _MONTH_DAYS[self._in_plain_year(day)] if math.isfinite(day) else ""

    def day(self, month_day: str) -> int:
        """The day number of a date such as "01-07"."""
        return (year_offset(month_day) - self.offset) % YEAR + 1

    def month_ticks(self, first: float, last: float) -> list[tuple[int, str]]:
        """The day number and label of each first of a month between two days."""
        days = np.arange(math.ceil(first), math.floor(last) + 1)
        firsts = days[np.isin((days - 1 + self.offset) % YEAR, MONTH_STARTS)]
        return [(int(day), self.label(day)) for day in firsts]

    def to_days(self, dates: pl.Series) -> tuple[Floats, Integers]:
        """Each date's day number, and the year in which its season began. None may be null."""
        numbers = dates.cast(pl.Int32).to_numpy()
        ends = np.array([numbers.min(), numbers.max()] if len(numbers) else [0, 0], "datetime64[D]")
        first, last = ends.astype("datetime64[Y]").astype(np.int64) + 1970
        years = np.arange(first - 1, last + 2)
        starts = self._first_days(years).astype(np.int64)
        season = np.repeat(np.arange(len(years) - 1), np.diff(starts))[numbers - starts[0]]
        return numbers - starts[season] + 1.0, years[season]

    def seasons(self, dates: pl.Series) -> pl.Series:
        """The year in which each date's season began, or null."""
        positions, distinct = factorize(dates)
        is_early = distinct.dt.strftime("%m-%d") < self.season_start
        return (distinct.dt.year().cast(pl.Int64) - is_early).gather(positions).alias("season")

    def to_dates(self, days: ArrayLike, seasons: ArrayLike) -> pl.Series:
        """The inverse of `to_days`, to the nearest day. NaN gives null."""
        elapsed = (np.floor(np.atleast_1d(days) + 0.5) - 1).astype("timedelta64[D]")
        return pl.Series("date", self._first_days(np.asarray(seasons)) + elapsed)

    def _first_days(self, years: np.ndarray) -> np.ndarray:
        month, day = map(int, self.season_start.split("-"))
        months = ((years - 1970) * 12 + month - 1).astype("datetime64[M]")
        return months.astype("datetime64[D]") + np.timedelta64(day - 1, "D")

    def _in_plain_year(self, day: float) -> int:
        return (self.offset + math.floor(day + 0.5) - 1) % YEAR


def year_offset(month_day: str, option: str = "date") -> int:
    """Days from 1 January to "MM-DD". 29 February counts as the 28th."""
    match = re.fullmatch(r"\s*(\d\d?)-(\d\d?)\s*", str(month_day))
    try:
        month, day = (int(match[1]), int(match[2])) if match else (0, 0)
        return (date(2001, month, 28 if (month, day) == (2, 29) else day) - _NEW_YEAR).days
    except ValueError:
        raise DataError(
            f"`{option}` must be a month and day, such as '08-01' for 1 August; got {month_day!r}."
        ) from None


def year_offsets(dates: pl.Series) -> Integers:
    """`year_offset` for each date. None may be null."""
    days, years = Calendar("01-01").to_days(dates)
    is_leap = np.array([isleap(year) for year in range(years.min(), years.max() + 1)])
    return days.astype(np.int64) - 1 - (is_leap[years - years.min()] & (days >= _LEAP_DAY))
