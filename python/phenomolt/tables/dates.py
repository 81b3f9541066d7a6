"""Dates and times as people and spreadsheets write them."""

from datetime import date

import polars as pl

from phenomolt.findings import DataError
from phenomolt.tables.values import factorize, is_text, require_readable, to_numbers

SPREADSHEET = "spreadsheet"
NUMBER = "number"
ORDERS = ("dmy", "mdy", "ymd")

_SERIAL_OF_1970 = 25_569
_SERIALS = (3_654, 73_051)  # 1910 to 2100
_YEARS = (1700, 2200)
_MICROSECONDS_A_DAY = 86_400_000_000
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_ISO = r"^(19|20)\d\d-\d\d-\d\d$"
_WEEKDAY = r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+"
_CLOCK = (
    r"(?:^|t|,?\s+)(?<hour>\d{1,2}):(?<minute>\d\d)(?::(?<second>\d\d(?:\.\d+)?))?\s*"
    r"(?<half>[ap]m)?\s*(?:z|utc|gmt)?(?:(?<sign>[+-])(?<hours>\d\d):?(?<minutes>\d\d)?)?"
)
_THREE_PARTS = r"^(\d+|[a-z]+)(?:st|nd|rd|th)?[-/., ]+(\d+|[a-z]+)(?:st|nd|rd|th)?[-/., ]+(\d+)\.?$"


def holds_dates(column: pl.Series, format: str | None = None) -> bool:
    """Whether a column of times has calendar dates, and not plain numbers such as day 117.

    Numbers are dates if they are spelled like 20200114, or are a spreadsheet's from 1970 on.
    A `format` settles it: "number" for plain numbers, and any other for dates.
    """
    if column.dtype.is_temporal() or format is not None:
        return column.dtype.is_temporal() or format != NUMBER
    values = column.drop_nulls().unique()
    numbers = to_numbers(values, strict=False).drop_nulls()
    if 2 * numbers.len() < values.len():
        return True
    dated = numbers.filter(numbers.is_between(_SERIAL_OF_1970, 1e8))
    # A count of steps from 1 has at most two thirds of its values among the serial numbers.
    return any(
        to_dates(dated, order, strict=False).count() > 0.7 * numbers.len()
        for order in (ORDERS if dated.len() > 0.7 * numbers.len() else ())
    )


def to_dates(column: pl.Series, format: str | None = None, *, strict: bool = True) -> pl.Series:
    """A column as Date. A timestamp gives the day as written, whatever its time zone.

    `format` is "dmy", "mdy", "ymd", "spreadsheet" or a strftime pattern. It is needed only where
    the column is ambiguous. What is no date is an error, or null if not `strict`.
    """
    if column.dtype in (pl.Date, pl.Datetime):
        return column if column.dtype == pl.Date else column.dt.date()
    positions, values = factorize(column)
    is_plain = format is None and values.dtype == pl.String and values.str.contains(_ISO).all()
    if is_plain:
        dates = values.str.to_date("%Y-%m-%d", strict=False)
    else:
        dates = _parse(values, format)["date"]
    dates = dates.gather(positions).alias(column.name)
    if strict:
        require_readable(column, dates, "dates")
    return dates


def to_timestamps(
    column: pl.Series, format: str | None = None, *, strict: bool = True
) -> pl.Series:
    """A column as Datetime("us", "UTC"). Times without a zone are taken as UTC. See `to_dates`."""
    utc = pl.Datetime("us", "UTC")
    if column.dtype in (pl.Date, pl.Datetime):
        return column.cast(utc)
    if format is None and column.dtype == pl.String:
        iso = column.str.to_datetime("%Y-%m-%dT%H:%M:%SZ", time_unit="us", strict=False)
        if iso.null_count() == column.null_count():
            return iso.cast(utc)
    positions, values = factorize(column)
    instant = pl.col("date").cast(pl.Int64) * _MICROSECONDS_A_DAY + pl.col("microseconds")
    instants = _parse(values, format).select(instant.cast(utc).alias(column.name)).to_series()
    instants = instants.gather(positions)
    if strict:
        require_readable(column, instants, "dates and times")
    return instants


def _parse(values: pl.Series, format: str | None) -> pl.DataFrame:
    """The `date` as written, and the `microseconds` from that date's midnight in UTC."""
    if format is not None and "%" in format:
        return _parse_pattern(values.cast(pl.String).str.strip_chars(), format)
    if format not in (None, SPREADSHEET, *ORDERS):
        raise DataError(
            f"`date_format` is {format!r}, but must be 'dmy', 'mdy', 'ymd', 'spreadsheet' or a "
            "pattern such as '%d/%m/%Y'."
        )
    if not (is_text(values) or values.dtype.is_numeric() or values.dtype == pl.Null):
        raise DataError(f"Column {values.name!r} holds {values.dtype}, where dates are needed.")

    text = pl.first().cast(pl.String).str.normalize("NFKC").str.to_lowercase().str.strip_chars()
    parts = values.to_frame().select(
        day=text.str.replace(_CLOCK, " ").str.replace(_WEEKDAY, "").str.strip_chars(),
        clock=text.str.extract_groups(_CLOCK),
    )
    written = _parse_days(parts["day"].alias(values.name), format)
    serial = to_numbers(parts["day"].str.extract(r"^(\d{1,5}(?:[.,]\d+)?)$").str.replace(",", "."))
    low, high = (1, _SERIALS[1]) if format == SPREADSHEET else _SERIALS
    # Serial numbers hold times to a few microseconds only.
    seconds = (pl.when(serial.is_between(low, high)).then(serial) * 86_400).round().cast(pl.Int64)
    microseconds = pl.coalesce(seconds % 86_400 * 1_000_000, _clock_microseconds())
    return parts.select(
        date=pl.coalesce(written, (seconds // 86_400 - _SERIAL_OF_1970).cast(pl.Date)),
        microseconds=microseconds,
    )


def _parse_pattern(text: pl.Series, pattern: str) -> pl.DataFrame:
    try:
        instants = text.str.to_datetime(pattern, time_unit="us", strict=False)
        dates = text.str.to_date(pattern, strict=False)
    except pl.exceptions.PolarsError as error:
        raise DataError(f"`date_format` {pattern!r} is not a usable pattern: {error}") from error
    # %Y also accepts "20", as the year 20.
    dates = dates.set(~dates.dt.year().is_between(*_YEARS).fill_null(True), None)
    elapsed = instants.dt.epoch("us") - dates.cast(pl.Int64) * _MICROSECONDS_A_DAY
    return pl.DataFrame({"date": dates, "microseconds": elapsed})


def _clock_microseconds() -> pl.Expr:
    def number(name: str) -> pl.Expr:
        return pl.col("clock").struct.field(name).cast(pl.Float64, strict=False).fill_null(0)

    half, sign = (pl.col("clock").struct.field(name) for name in ("half", "sign"))
    hour = (
        pl.when(half.is_null())
        .then(number("hour"))
        .otherwise(number("hour") % 12 + 12 * (half == "pm"))
    )
    offset = (number("hours") * 60 + number("minutes")) * pl.when(sign == "-").then(-1).otherwise(1)
    seconds = (hour * 60 + number("minute") - offset) * 60 + number("second")
    is_time = (number("hour") <= 24) & (number("minute") < 60) & (number("second") < 61)
    return pl.when(is_time).then((seconds * 1e6).round().cast(pl.Int64))


def _parse_days(text: pl.Series, order: str | None) -> pl.Series:
    """Dates in any mix of spellings, with one order of day and month for the whole column."""
    readings = _readings(text)
    if order in ORDERS:
        return readings[order]
    counts = {name: readings[name].count() for name in ORDERS}
    best, rival = sorted(ORDERS, key=lambda name: -counts[name])[:2]
    chosen, other = readings[best], readings[rival]
    # A rare slip such as 31/02/2020 fits neither order; one that fits only the other is a sign
    # that a spreadsheet has swapped some days and months.
    swapped = chosen.is_null() & other.is_not_null()
    support = int((other.is_null() & chosen.is_not_null()).sum())
    if swapped.sum() > 0.02 * support:
        raise DataError(
            f"Column {text.name!r} mixes orders of day and month, as in "
            f"{text.filter(other.is_null() & chosen.is_not_null())[0]!r} and "
            f"{text.filter(swapped)[0]!r}. Correct the dates, or set `date_format` to {best!r} "
            f"or {rival!r} to leave the others out."
        )
    differs = (chosen != other).fill_null(False)
    if not support and differs.any():
        row = differs.arg_true()[0]
        raise DataError(
            f"The dates in column {text.name!r} are ambiguous: {text[row]!r} could be "
            f"{chosen[row]} or {other[row]}. Set `date_format` to {best!r} or {rival!r}."
        )
    return chosen


def _readings(text: pl.Series) -> pl.DataFrame:
    """The dates under each of ORDERS. Spellings that need no order read alike under all."""
    raw = pl.first().str.replace(r"^(\d{7,8})\.0*$", "$1")
    groups = raw.str.extract_groups(_THREE_PARTS)
    parts = text.to_frame().select(
        digits=pl.when(raw.str.contains(r"^\d{7,8}$")).then(raw.str.zfill(8)),
        first=groups.struct[0],
        second=groups.struct[1],
        third=groups.struct[2],
        dashed=raw.str.contains(r"^\d\d-\d\d-\d\d$"),
    )
    first, second, third, digits = (pl.col(name) for name in ("first", "second", "third", "digits"))
    parts = parts.with_columns(
        certain=pl.coalesce(
            pl.when(first.str.len_bytes() == 4).then(_date(first, _month(second), third)),
            pl.when(first.str.len_bytes() <= 2).then(_date(third, _named_month(second), first)),
            _date(third, _named_month(first), second),
        ),
        compact=_date(digits.str.head(4), digits.str.slice(4, 2), digits.str.tail(2)),
    )
    head, middle, year = digits.str.head(2), digits.str.slice(2, 2), digits.str.tail(4)
    is_short = first.str.len_bytes() <= 2
    return parts.select(
        dmy=pl.coalesce(
            "certain",
            pl.when(is_short).then(_date(third, second, first)),
            _date(year, middle, head),
        ),
        mdy=pl.coalesce(
            "certain",
            pl.when(is_short).then(_date(third, first, second)),
            _date(year, head, middle),
        ),
        ymd=pl.coalesce("certain", "compact", pl.when("dashed").then(_date(first, second, third))),
    )


def _named_month(text: pl.Expr) -> pl.Expr:
    numbers = {name: str(number) for number, name in enumerate(_MONTHS, start=1)}
    return text.str.head(3).replace_strict(numbers, default=None, return_dtype=pl.String)


def _month(text: pl.Expr) -> pl.Expr:
    return pl.coalesce(_named_month(text), text)


def _date(year: pl.Expr, month: pl.Expr, day: pl.Expr) -> pl.Expr:
    """A date from three pieces of text. A two-digit year is the latest not in the future."""
    number = year.cast(pl.Int32, strict=False)
    this_year = date.today().year
    full = (
        pl.when(year.str.len_bytes() == 2)
        .then(this_year - (this_year - number) % 100)
        .when(number.is_between(*_YEARS))
        .then(number)
    )
    return pl.format("{}-{}-{}", full, month, day).str.to_date("%Y-%m-%d", strict=False)
