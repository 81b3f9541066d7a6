from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phenomolt import DataError
from phenomolt.tables import (
    factorize,
    holds_dates,
    to_dates,
    to_labels,
    to_natural_type,
    to_numbers,
    to_timestamps,
)


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        (["1.5", " 2 ", "1e-2", None, "NA"], [1.5, 2, 0.01, None, None]),
        (["0,125", "1", "1.234,5"], [0.125, 1, 1234.5]),
        (["1,234.5", "2,000", "7"], [1234.5, 2000, 7]),
        (["−3", "\uff11\uff12", "1 234"], [-3, 12, 1234]),
    ],
)
def test_numbers(text, numbers):
    assert to_numbers(pl.Series(text)).to_list() == numbers


def test_bad_numbers_are_cited_or_null():
    column = pl.Series("mass", ["1", "about 2", "inf"])
    with pytest.raises(DataError, match=r"'mass'.*row 2 \('about 2'\), row 3"):
        to_numbers(column)
    assert to_numbers(column, strict=False).to_list() == [1, None, None]
    with pytest.raises(DataError, match="decimals or thousands"):
        to_numbers(pl.Series(["1,234", "5"]))


def test_natural_types():
    assert to_natural_type(pl.Series(["2019", None])).dtype == pl.Int64
    assert to_natural_type(pl.Series(["1,5", "2"])).to_list() == [1.5, 2]
    assert to_natural_type(pl.Series(["3", "3J"])).to_list() == ["3", "3J"]
    assert to_natural_type(pl.Series(["e\u0301", "é"])).n_unique() == 1


@given(st.lists(st.none() | st.text(max_size=2)) | st.lists(st.none() | st.integers(-3, 3)))
def test_factorize_restores_the_column(items):
    is_text = any(isinstance(item, str) for item in items)
    positions, values = factorize(pl.Series(items, dtype=pl.String if is_text else pl.Int64))
    assert values.gather(positions).to_list() == items
    assert values.len() == len(set(items))


SPELLINGS = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%d/%m/%y",
    "%d-%b-%Y",
    "%d-%b-%y",
    "%A, %d %B %Y",
    "%b %d, %Y",
    "%Y%m%d",
    "%d%m%Y",
    "%Y-%m-%dT23:30:00-09:00",
    "%d/%m/%Y 06:15",
    "%H:%M:%S %d-%b-%Y",
]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_date_spellings(spelling):
    days = [date(2020, 1, 14), date(2020, 2, 29), date(1999, 12, 3), date(2012, 11, 20)]
    assert to_dates(pl.Series([day.strftime(spelling) for day in days])).to_list() == days


@pytest.mark.parametrize("value", [43844, 43844.75, "43844", 20200114, 20200114.0, 14012020])
def test_dates_stored_as_numbers(value):
    assert to_dates(pl.Series([value, None])).to_list() == [date(2020, 1, 14), None]


def test_ambiguous_dates_need_a_format():
    column = pl.Series("when", ["01/02/2020", "03/04/2020", "2020-05-20"])
    with pytest.raises(DataError, match=r"ambiguous.*date_format"):
        to_dates(column)
    assert to_dates(column, "mdy").dt.month().to_list() == [1, 3, 5]
    assert to_dates(column[:2], "%d/%m/%Y").dt.month().to_list() == [2, 4]
    with pytest.raises(DataError, match="mixes orders"):
        to_dates(pl.Series(["14/01/2020", "01/15/2020"]))


def test_impossible_dates():
    column = pl.Series("when", ["14/01/2020", "31/02/2020", "soon", "14/01/0202"])
    assert to_dates(column, strict=False).null_count() == 3
    with pytest.raises(DataError, match="row 2"):
        to_dates(column)


@pytest.mark.parametrize(
    "value",
    [
        "2009-06-23T14:41:12Z",
        "2009-06-23 14:41:12",
        "2009-06-23 14:41:12.000 UTC",
        "2009-06-23T05:41:12-09:00",
        "2009-06-24 00:11:12+0930",
        "14:41:12 23-Jun-2009",
        "6/23/2009 2:41:12 PM",
        39987 + (14 * 3600 + 41 * 60 + 12) / 86400,
        datetime(2009, 6, 23, 14, 41, 12),
    ],
)
def test_timestamps(value):
    expected = datetime(2009, 6, 23, 14, 41, 12, tzinfo=UTC)
    assert to_timestamps(pl.Series([value, None])).to_list() == [expected, None]


@pytest.mark.parametrize(
    "text", ["5 junk 2020", "5 marsh 2020", "decoy 5 2020", "June 2020", "monkey 5 June 2020"]
)
def test_words_that_begin_like_months_are_no_dates(text):
    written = [text, "5 Sept. 2020", "Tues 1st September 2020", "01SEP2020", "Sep 1 70"]
    first = date(2020, 9, 1)
    expected = [None, date(2020, 9, 5), first, first, date(1970, 9, 1)]
    assert to_dates(pl.Series(written), strict=False).to_list() == expected


@given(st.lists(st.dates(date(1960, 1, 1), date(2025, 12, 31))), st.sampled_from(SPELLINGS))
def test_dates_are_read_rightly_or_refused(days, spelling):
    column = pl.Series([day.strftime(spelling) for day in days], dtype=pl.String)
    with suppress(DataError):
        assert to_dates(column).to_list() == days


@pytest.mark.parametrize("order", ["dmy", "mdy"])
@pytest.mark.parametrize("as_serials", [False, True])
@pytest.mark.parametrize("span", [40, 365])
def test_dates_that_a_spreadsheet_half_swapped(order, as_serials, span):
    def cell(day):
        if day.day > 12:
            return day.strftime("%d/%m/%Y" if order == "dmy" else "%m/%d/%Y")
        swapped = date(day.year, day.day, day.month)
        return str((swapped - date(1899, 12, 30)).days) if as_serials else f"{swapped} 00:00:00"

    days = [date(2021, 6, 1) + timedelta(offset) for offset in range(span)]
    column = pl.Series(map(cell, days))
    with pytest.raises(DataError, match=f"swapped.*`date_format` to '{order}'"):
        to_dates(column)
    assert to_dates(column, order).to_list() == days


def test_two_spellings_of_one_month_are_not_taken_for_a_swap():
    days = [date(2021, 6, day) for day in range(1, 31)]
    column = pl.Series(day.strftime("%d/%m/%Y" if day.day > 12 else "%Y-%m-%d") for day in days)
    assert to_dates(column).to_list() == to_dates(column, "dmy").to_list() == days


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([44324.25, 44325.5], True),
        (["44324,25", "44325"], True),
        ([20200114, 20200115], True),
        (["14/01/2020"], True),
        ([117, 300], False),
        ([1_600_000_000, 1_600_003_600], False),
        (range(1, 73_000), False),
    ],
    ids=str,
)
def test_which_times_are_calendar_dates(values, expected):
    assert holds_dates(pl.Series(values)) is expected
    assert not holds_dates(pl.Series(values), "number")


def test_labels_differ_only_where_they_look_different():
    alike = ["Seal one", "Seal\u00a0one", "Seal\u202fone", "Seal  one", "Seal \u200bone"]
    assert to_labels(pl.Series(alike)).unique().to_list() == ["Seal one"]
    assert to_labels(pl.Series(["7", "12.0"])).to_list() == [7, 12]
    for apart in (["07", "7"], ["1.1", "1.10"], ["1E3", "1000"], ["9" * 19 + "1", "9" * 19 + "2"]):
        assert to_labels(pl.Series(apart)).to_list() == apart
