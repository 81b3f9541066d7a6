"""Times whose date and time of day are in two columns."""

import re

import polars as pl

from phenomolt import tables
from phenomolt.findings import DataError
from phenomolt.telemetry.times import DAY, SECOND, TIMESTAMP

_CLOCK = r"(?i)^\d{1,2}:\d\d(:\d\d(\.\d+)?)?\s*([ap]m)?\s*(z|utc|gmt)?([+-]\d\d:?(\d\d)?)?$"
_DAY_FRACTION = r"^(0([.,]\d+)?|\d([.,]\d+)?[eE]-\d+)$"
# Spreadsheets and pandas give a time of day the date from which they count.
_EPOCH = r"^(1899-12-3[01]|1900-01-01|1904-01-01)[ T]"
_CLOCK_NAME = re.compile(r"time|hour|clock|utc|gmt|zeit|heure|hora|tijd|tid")
_SAMPLE = 200


def holds_clock(column: pl.Series) -> bool:
    """Whether most values are times of day, perhaps as a spreadsheet's fractions of a day."""
    text = _text(column.drop_nulls().head(_SAMPLE))
    return 2 * text.str.contains(f"{_CLOCK}|{_DAY_FRACTION}").sum() > text.len()


def all_at_midnight(times: pl.Series) -> bool:
    return bool(times.count()) and not (times.to_physical() % DAY).max()


def find_clock(table: tables.Table) -> str | None:
    """The one column that holds times of day."""
    head = tables.collect(table.scan().head(_SAMPLE))
    found = [c for c in head if 2 * _text(c).str.contains(_CLOCK).sum() > c.count()]
    named = [column for column in found if _CLOCK_NAME.search(column.name.lower())]
    if len(named) > 1:
        raise DataError(
            f"The time of day could be in {named[0].name!r} or {named[1].name!r}. Name the one "
            "in UTC under 'clock' in `columns`."
        )
    return named[0].name if named else None


def join(days: pl.Series, clock: pl.Series, format: str | None) -> pl.Series:
    text = _text(clock)
    if format and re.search("%[HIklTRX]", format):
        return tables.to_timestamps(days.cast(pl.String) + " " + text, format)
    is_fraction = text.str.contains(_DAY_FRACTION).all() and text.count()
    if is_fraction:
        elapsed = (tables.to_numbers(text) * (DAY / SECOND)).round().cast(pl.Int64) * SECOND
    else:
        stamps = ("1970-01-01 " + text).set(~text.str.contains(_CLOCK).fill_null(False), None)
        elapsed = tables.to_timestamps(stamps, strict=False).dt.epoch("us")
        tables.require_readable(text, elapsed, "times of day, such as 14:30")
    return (tables.to_dates(days, format).cast(pl.Int64) * DAY + elapsed).cast(TIMESTAMP)


def _text(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Duration:
        column = column.dt.total_nanoseconds().cast(pl.Time, strict=False)
    if column.dtype == pl.Datetime and column.dt.year().is_between(1899, 1904).all():
        column = column.dt.time()
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object, pl.Date, pl.Datetime):
        return pl.Series(column.name, [""] * column.len(), pl.String)
    return column.cast(pl.String).str.replace(_EPOCH, "")
