import pandas as pd
import polars as pl
import pytest

from phenomolt import DataError
from phenomolt.tables import Table, filter_mask

COLUMNS = {
    "ring": ["007", "7", "12", "0012", None],
    "month": ["07", "08", "10", "06", "7"],
    "plot": ["1.1", "1.10", "2", "1.1", "2"],
    "age": ["3J", "4", "5", "3", None],
    "site": ["Reed\u00a0bed", "Reed bed", "Kew", "Kew", "Kew"],
    "ringed": ["14/01/2020", "03/02/2020", "15/01/2020", None, "01/03/2020"],
    "alive": ["TRUE", "false", "true", None, "False"],
}


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("CAST(ring AS TEXT) LIKE '00%'", [0, 3]),
        ("ring LIKE '1%'", [2]),
        ("length(ring) = 3", [0]),
        ("ring = '007'", [0]),
        ("ring = 7", [1]),
        ("ring != 7", [0, 2, 3]),
        ("ring IN (7, 12)", [1, 2]),
        ("ring IN ('7', '0012')", [1, 3]),
        (pl.col("ring") == "7", [1]),
        (pl.col("ring").is_in([7]), [1]),
        (pl.col("ring").cast(pl.String).str.starts_with("00"), [0, 3]),
        ("month = 8", [1]),
        ("month BETWEEN 7 AND 8", [0, 1, 4]),
        ("month + 1 > 9", [2]),
        ("abs(month) > 9", [2]),
        ("plot = '1.10'", [1]),
        ("age >= 4", [1, 2]),
        ("age <> 4", [0, 2, 3]),
        ("age = '3J' OR age = 5", [0, 2]),
        ("age IS NULL", [4]),
        ("age < month", [1, 2, 3]),
        ("site = 'Reed bed'", [0, 1]),
        ("site = 'Reed\u00a0bed'", [0]),
        ("ringed >= '2020-02-01'", [1, 4]),
        ("EXTRACT(month FROM ringed) = 1", [0, 2]),
        ("ringed LIKE '%/02/%'", [1]),
        ("alive", [0, 2]),
        ("alive = false", [1, 4]),
    ],
    ids=str,
)
def test_text_is_typed_by_what_the_filter_does_with_it(where, rows):
    columns = {name: pl.Series(name, values) for name, values in COLUMNS.items()}
    assert filter_mask(where, columns).arg_true().to_list() == rows


@pytest.mark.parametrize("where", ["site = 205", "site = '205'", "site > 200"])
def test_categories_that_look_like_numbers(where):
    frame, _ = Table.open(pd.DataFrame({"site": pd.Categorical([101, 205])})).read(["site"])
    assert filter_mask(where, frame.to_dict()).to_list() == [False, True]


def test_dates_are_never_ordered_as_text():
    with pytest.raises(DataError, match="dates are like"):
        filter_mask("ringed > '20/01/2020'", {"ringed": pl.Series(COLUMNS["ringed"])})
