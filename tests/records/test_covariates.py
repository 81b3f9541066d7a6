"""Columns of real tables that are not what they seem."""

import pandas as pd
import polars as pl
import pytest

import phenomolt as ph
from phenomolt.records import RecordOptions, prepare

DAYS = {"date": "day", "score": "score", "type": 2, "method": "ml"}


@pytest.fixture
def cases(shared):
    return shared / "cases/tables"


def estimates(fit):
    return dict(fit.summary().select("parameter", "estimate").iter_rows())


def with_codes(*codes):
    """The sites' birds start 20 days apart."""
    parts = [
        ph.simulate(150, start=150 + 20 * index, duration=70, seed=index).with_columns(
            site=pl.lit(code)
        )
        for index, code in enumerate(codes)
    ]
    return pl.concat(parts)


def test_categories_that_look_like_numbers_are_a_factor(cases, tmp_path):
    path = cases / "site_codes.csv"
    polars = pl.read_csv(path, schema_overrides={"site": pl.Categorical})
    polars.write_parquet(tmp_path / "sites.parquet")
    pandas = pd.read_csv(path).astype({"site": "category"})
    for source in (pandas, polars, tmp_path / "sites.parquet"):
        fit = ph.fit(source, start="site", **DAYS)
        effects = estimates(fit)
        later = effects["start:site[T.205]"] - effects["start:site[T.310]"]
        assert later == pytest.approx(30, abs=3)
        starts = fit.predict({"site": [205, 310]}).filter(parameter="start")["estimate"]
        assert starts[0] - starts[1] == pytest.approx(later)
    for formula in ("I(site == 205)", "log(site)"):
        as_numbers = ph.fit(path, start=formula, **DAYS).log_likelihood
        assert ph.fit(pandas, start=formula, **DAYS).log_likelihood == pytest.approx(as_numbers)


@pytest.mark.parametrize("codes", [("07", "7"), ("1.1", "1.10"), ("1000", "1E3")])
def test_codes_that_are_equal_as_numbers_stay_apart(codes):
    table = with_codes(*codes)
    for formula, name in [
        ("C(site)", f"C(site)[T.{codes[1]}]"),
        (f"I(site == '{codes[1]}')", f"I(site == '{codes[1]}')[T.True]"),
    ]:
        effect = estimates(ph.fit(table, start=formula, **DAYS))[f"start:{name}"]
        assert effect == pytest.approx(20, abs=4)
    grouped = ph.MoltModel(table, date="day", score="score", type=2, start="(1 | site)")
    assert sorted(set(grouped.records.covariates["site"])) == list(codes)
    assert len(ph.fit(table, where=f"site = '{codes[0]}'", **DAYS).records) == 150
    records = prepare(table, RecordOptions(date="day", score="score", id="site"))
    assert records.table["animal"].n_unique() == 2


def test_measurements_are_numbers_however_they_are_padded():
    table = with_codes("07", "7", "8.0")
    assert estimates(ph.fit(table, start="site", **DAYS))["start:site"] == pytest.approx(30, abs=4)


def test_a_code_for_no_measurement_is_refused_until_it_is_declared(cases):
    path = cases / "wing_999.csv"
    with pytest.raises(ph.DataError, match=r"'wing' holds 999 in row 1,.*`missing`"):
        ph.fit(path, start="wing", **DAYS)
    for missing in ([999], {"wing": [999, -99]}):
        fit = ph.fit(path, start="wing", missing=missing, **DAYS)
        assert estimates(fit)["start:wing"] == pytest.approx(2, abs=0.25)
        assert fit.dropped["reason"].to_list() == ["blank wing"] * 10
    assert len(ph.fit(path, start="wing", missing={"wing": []}, **DAYS).records) == 400


def test_a_code_for_no_day_is_refused():
    table = pl.DataFrame({"day": [-99, *range(150, 250)], "score": 0.5})
    with pytest.raises(ph.DataError, match=r"'day' holds -99.*`missing`"):
        prepare(table, RecordOptions(date="day", score="score"))
    assert len(prepare(table, RecordOptions(date="day", score="score", missing=[-99]))) == 100


def test_a_failed_formula_is_a_blank(cases):
    options = RecordOptions(date="date", feathers="primaries", masses="passerine9")
    records = prepare(cases / "error_cell.csv", options, ["wing"])
    assert (len(records), records.covariates["wing"].dtype) == (149, pl.Float64)


@pytest.mark.parametrize("word", ["-", "?", "####", "not taken", "c. 70"])
def test_words_among_measurements_are_refused_until_they_are_declared(word):
    table = pl.DataFrame({"day": 200, "score": 0.5, "wing": [word, word, "70", "71.5", "69"]})
    with pytest.raises(ph.DataError, match=r"'wing' holds .* among its numbers.*`missing`"):
        prepare(table, RecordOptions(date="day", score="score"), ["wing"])
    records = prepare(table, RecordOptions(date="day", score="score", missing=[word]), ["wing"])
    assert records.covariates["wing"].to_list() == [70, 71.5, 69]


def test_half_swapped_dates(cases):
    path, model = cases / "half_swapped_dates.xlsx", DAYS | {"date": "date"}
    with pytest.raises(ph.DataError, match=r"swapped.*`date_format`"):
        ph.fit(path, **model)
    fit = ph.fit(path, date_format="dmy", **model)
    assert estimates(fit)["duration"] == pytest.approx(70, abs=3)


def test_a_cut_character_is_reported_and_encoding_settles_it(cases):
    guessed = ph.fit(cases / "cut_utf8.csv", start="site", **DAYS)
    (note,) = [finding for finding in guessed.warnings if finding.code == "encoding"]
    assert "windows-1252" in note.message
    assert "`encoding`" in note.advice
    told = ph.fit(cases / "cut_utf8.csv", start="site", encoding="utf-8", **DAYS)
    assert "start:site[T.Sætervann]" in estimates(told)
    assert "damaged_text" in [finding.code for finding in told.warnings]


def test_an_animal_keeps_the_covariates_of_its_first_capture():
    table = pl.DataFrame(
        [
            ("A 1", "2020-08-01", "north", 21.0),
            ("A\u00a01", "2020-07-01", "south", 19.0),
            ("A 1", "2021-07-01", "north", 22.0),
            ("B", "2020-07-05", "north", 18.0),
            ("B", "2020-07-05", "north", 17.0),
        ],
        schema=["ring", "date", "site", "mass"],
        orient="row",
    ).with_columns(score=0.5)
    options = RecordOptions(date="date", score="score", id="ring")
    expected = [("south", 19), ("south", 19), ("north", 22), ("north", 17), ("north", 17)]
    records = prepare(table, options, ["site", "mass"])
    assert records.covariates.rows() == expected
    notes = [finding for finding in records.findings if finding.code == "changing_covariate"]
    assert [(note.severity, note.rows) for note in notes] == [("note", (1,)), ("note", (1, 4))]
    assert prepare(table.reverse(), options, ["site", "mass"]).covariates.rows() == expected[::-1]


def test_a_weight_that_changes_between_captures_is_fitted():
    table = ph.simulate(captures=400, population=300, residual_sd=2, seed=1)
    table = table.with_columns(mass=20 + pl.col("day") % 7 / 10)
    by_hand = table.with_columns(pl.col("mass").sort_by("day").first().over("id"))
    model = DAYS | {"id": "id", "capture": "equal", "start": "mass"}
    assert estimates(ph.fit(table, **model)) == pytest.approx(estimates(ph.fit(by_hand, **model)))
