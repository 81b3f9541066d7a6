"""Times as whole microseconds since 1970, so that no rounding moves a fix off its day."""

from datetime import timedelta
from functools import lru_cache
from typing import Annotated

import polars as pl

from phenomolt.arguments import require_duration
from phenomolt.arrays import Integers

Duration = Annotated[str | timedelta, "TIME"]

SECOND = 1_000_000
HOUR = 3_600 * SECOND
DAY = 24 * HOUR
TIMESTAMP = pl.Datetime("us", "UTC")
# The `time` column, as a number.
INSTANT = pl.col("time").dt.epoch("us")

_UNITS = {"d": DAY, "h": HOUR, "m": 60 * SECOND, "s": SECOND}


@lru_cache
def microseconds(duration: Duration, name: str, *, shortest: int = SECOND) -> int:
    """The length of a duration such as "6h". `name` is the option that gave it."""
    return require_duration(name, duration, shortest)


def spell(length: int) -> str:
    """A length as `microseconds` reads it."""
    unit = next((unit for unit, size in _UNITS.items() if length % size == 0), "s")
    return f"{length / _UNITS[unit]:g}{unit}"


def timestamps(instants: Integers) -> pl.Series:
    return pl.Series("time", instants, dtype=pl.Int64).cast(TIMESTAMP)
