from datetime import date

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phenomolt import DataError
from phenomolt.tables import Table, clean_text, refuse_placeholders, scan_table

WINGS = np.random.default_rng(1).normal(70, 3, 200).round(1).tolist()


def test_failed_formulas_and_every_kind_of_space_are_blank():
    blanks = ["#DIV/0!", "#VALUE!", " #REF! ", "#NAME?", "#NUM!", "#WERT!", "Err:502", "\u202f"]
    assert clean_text(pl.Series([*blanks, "\u20097\u2003", "#4"])).drop_nulls().to_list() == [
        "7",
        "#4",
    ]


@pytest.mark.parametrize("missing", [[999, -9.9], ["999", "-9.9"], np.array([999.0, -9.9])])
def test_missing_numbers_match_in_any_spelling_but_not_as_other_codes(missing):
    text = ["999", "999.0", " 999,00", "-9.90", "−9,9", "0999", "9990", "99.9", "-9"]
    read, _ = Table.open(pl.DataFrame({"x": text}), missing=missing).read(["x"])
    assert read["x"].drop_nulls().to_list() == ["0999", "9990", "99.9", "-9"]


@pytest.mark.parametrize("dtype", [pl.Int32, pl.Float32, pl.Float64, pl.String])
def test_missing_applies_to_every_type(dtype):
    frame = pl.DataFrame({"x": [999, 70]}).cast(dtype)
    assert scan_table(frame, missing=999).collect()["x"].is_null().to_list() == [True, False]


def test_missing_by_column_leaves_the_others_alone(tmp_path):
    path = tmp_path / "birds.csv"
    path.write_text("Wing Length,site,sex\n999,999,U\n999,999,F\n")
    table = scan_table(path, missing={"wing_length": [999], "sex": "U"}).collect()
    assert table.rows() == [(None, "999", None), (None, "999", "F")]
    assert scan_table(path, missing=[999, "U"]).collect().height == 2
    dates = pl.DataFrame({"when": [date(1900, 1, 1), date(2020, 1, 1)]})
    assert scan_table(dates, missing=["1900-01-01"]).collect()["when"].null_count() == 1
    with pytest.raises(DataError, match="no column 'tail' for `missing`"):
        scan_table(path, missing={"tail": [0]})
    with pytest.raises(DataError, match="`missing` must"):
        scan_table(path, missing=[[1]])


@pytest.mark.parametrize("code", [99, 99.9, 999, 9999, 999.9, -1, -9, -99, -999, -9999, 888, 0])
def test_a_code_far_from_the_measurements_is_refused(code):
    wings = pl.Series("wing", [*WINGS, float(code)])
    with pytest.raises(DataError, match=rf"'wing' holds {code} in row 201.*`missing`"):
        refuse_placeholders(wings, None, may_be_zero=False)
    refuse_placeholders(wings, {"wing": []}, may_be_zero=False)


def test_codes_are_found_beside_each_other_and_among_few_values():
    with pytest.raises(DataError, match="holds -99, 9999"):
        refuse_placeholders(pl.Series([*WINGS, 9999.0, -99.0]), [999])
    with pytest.raises(DataError, match="holds 99 "):
        refuse_placeholders(pl.Series([4, 5, 6, 5, 99]), None)
    with pytest.raises(DataError, match="holds -999 "):
        refuse_placeholders(pl.Series([*range(0, 3000, 50), -999]), None)


@pytest.mark.parametrize(
    "values",
    [[0, 1, 1], [-1, 0, 1], [0, 100], [97, 98, 99], list(range(100)), [101, 205, 310, 999]],
    ids=str,
)
def test_ordinary_values_are_no_codes(values):
    assert refuse_placeholders(pl.Series(values), None, may_be_zero=False) is None


@given(st.integers(-120, 1100), st.integers(1, 300), st.integers(0, 1000))
def test_a_smooth_spread_of_measurements_is_never_refused(mean, sd, seed):
    values = pl.Series(np.random.default_rng(seed).normal(mean, sd, 200).round())
    assert refuse_placeholders(values, None, may_be_zero=False) is None


def test_real_measurements_raise_no_alarm(shared):
    checked = 0
    for folder in ("molt", "movement", "seals"):
        for path in (shared / "data" / folder).glob("*.csv"):
            table = pl.read_csv(
                scan_table(path).collect().write_csv().encode(), infer_schema_length=None
            )
            for column in table.select(pl.selectors.numeric()):
                refuse_placeholders(column, None, may_be_zero=False)
                checked += 1
    assert checked > 30
