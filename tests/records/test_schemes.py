from datetime import date

import polars as pl
import pytest

import phenomolt as ph
from phenomolt.records import RecordOptions, prepare


def euring_line(
    width, ring="....A12345", scheme="GBT", age="4", accuracy="0", moult="U", wing="", **more
):
    fields = [""] * width
    known = {1: scheme, 3: ring, 8: "16540", 14: "M", 16: age, 21: "03082019", 22: accuracy}
    known |= {int(name.removeprefix("at")): value for name, value in more.items()}
    for position, value in (known | {38: moult, 53: wing}).items():
        fields[position - 1] = value
    fields[-1] = 'remark with a " mark, commas; and more'
    return "|".join(fields)


@pytest.mark.parametrize("width", [57, 60, 64])
def test_euring(width, tmp_path):
    birds = [
        {"moult": "M", "wing": "55541000VX"},
        {"moult": "M", "age": "A"},
        {"moult": "M", "wing": "555555555X", "scheme": "NLA"},
        {"moult": "X", "wing": "----------", "ring": "----------"},
        {"wing": "000000000X", "age": "6"},
        {"moult": "X", "age": "3"},
        {"moult": "X", "accuracy": "3"},
        {"moult": "P"},
        {},
    ]
    path = tmp_path / "export.txt"
    path.write_text("\n".join(euring_line(width, **bird) for bird in birds))
    records = prepare(path, RecordOptions(scheme="EURING"), ["species", "sex"])
    assert records.table.select("state", "score", "id", "animal").rows() == [
        ("active", 4 / 9, "GBT A12345", 0),
        ("active", None, "GBT A12345", 0),
        ("new", 1, "NLA A12345", 1),
        ("inactive", None, None, 2),
        ("old", 0, "GBT A12345", 0),
    ]
    assert set(records.table["date"]) == {date(2019, 8, 3)}
    assert records.dropped.rows() == [
        (6, "not aged as an adult", "3"),
        (7, "date not exact", "3"),
        (8, "state code set aside", "P"),
        (9, "no molt score or state", None),
    ]
    everything = RecordOptions(scheme="euring", all_ages=True, uncertain_dates=True)
    assert len(prepare(path, everything)) == 7


def test_another_file_is_not_taken_for_euring(tmp_path):
    path = tmp_path / "birds.csv"
    path.write_text("a,b\n1,2\n")
    with pytest.raises(ph.DataError, match="60 or 64 fields"):
        prepare(path, RecordOptions(scheme="euring"))


def test_demon(tmp_path):
    path = tmp_path / "export.csv"
    path.write_text(
        "ring_no,species_name,age,sex,visit_date,moult_code,primary_moult\n"
        "S1,Siskin,4,M,01/06/2019,O,\n"
        "S1,Siskin,4,M,03/08/2019,M,5554100000\n"
        "S2,Siskin,5,F,03/08/2019,M,\n"
        "S3,Siskin,6,F,01/11/2019,N,\n"
        "S4,Siskin,3J,,03/08/2019,O,\n"
        "S5,Siskin,3,,03/08/2019,O,\n"
        "S6,Siskin,4,M,03/08/2019,A,\n"
        "S7,Siskin,4,M,03/08/2019,T,\n"
    )
    records = prepare(path, RecordOptions(scheme="demon"))
    expected = [("old", 0), ("active", 0.4), ("active", None), ("new", 1)]
    assert records.table.select("state", "score").rows() == expected
    assert records.table["date"][0] == date(2019, 6, 1)
    assert records.dropped["value"].to_list() == ["3J", "3", "A", "T"]
    (unknown,) = [finding for finding in records.findings if finding.code == "unknown_codes"]
    assert "'A' (1), 'T' (1)" in unknown.message
    assert len(prepare(path, RecordOptions(scheme="demon", codes={"A": "active"}))) == 5


def test_safring(tmp_path):
    path = tmp_path / "export.csv"
    path.write_text(
        "Startdate,Moult,Age,Sex\n"
        "2001-01-06,5554100000210000,4,1\n"
        "2000-10-06,000000000,4,2\n"
        "2001-01-06,000000000,2,0\n"
        "2001-01-06,188880000,4,1\n"
        "2001-01-06,555700000,4,1\n"
    )
    records = prepare(path, RecordOptions(scheme="safring", masses="passerine9"))
    assert records.table["state"].to_list() == ["active", "old"]
    assert records.dropped["value"].to_list() == ["2", "188880000", "555700000"]


def test_a_scheme_needs_ages_unless_all_are_wanted(tmp_path):
    path = tmp_path / "export.csv"
    path.write_text("Startdate,Moult\n2001-01-06,555410000\n")
    with pytest.raises(ph.DataError, match="all_ages"):
        prepare(path, RecordOptions(scheme="safring"))
    assert len(prepare(path, RecordOptions(scheme="safring", all_ages=True))) == 1


@pytest.fixture
def cases(shared):
    return shared / "cases/schemes"


def euring(tmp_path, birds, covariates=(), **options):
    path = tmp_path / "export.txt"
    lines = (euring_line(64, ring=str(number), **bird) for number, bird in enumerate(birds))
    path.write_text("\n".join(lines), encoding="latin-1")
    return prepare(path, RecordOptions(scheme="euring", **options), covariates)


def demon(columns, covariates=(), **options):
    usual = {"visit_date": "03/08/2019", "age": "4", "moult_code": "M"}
    return prepare(
        pl.DataFrame(usual | columns), RecordOptions(scheme="demon", **options), covariates
    )


@pytest.mark.parametrize(
    ("name", "records", "start", "duration", "tolerance"),
    [
        ("demon_S_E_scored.csv", 800, 179.5, 71.9, 0.05),
        ("demon_age2.csv", 800, 180, 71, 0.5),
        ("euring_57.psv", 300, 179, 71, 0.5),
        ("euring_60.psv", 300, 179, 71, 0.5),
        ("euring_total_score.psv", 300, 179, 71, 0.5),
        ("safring_ages.csv", 300, 180, 70, 1),
        ("safring_nine_and_ten.csv", 500, 180, 70, 1),
    ],
)
def test_exports_give_the_timing_they_were_made_from(
    cases, name, records, start, duration, tolerance
):
    scheme = name.partition("_")[0]
    fit = ph.fit(cases / name, scheme=scheme, type=2, method="ml", season_start="01-01")
    estimates = dict(fit.summary().select("parameter", "estimate").iter_rows())
    assert len(fit.records) == records
    assert estimates["start"] == pytest.approx(start, abs=tolerance)
    assert estimates["duration"] == pytest.approx(duration, abs=tolerance)


def test_a_scored_wing_says_whether_a_resting_bird_is_old_or_new(cases):
    for name in ("euring_57.psv", "euring_60.psv"):
        counts = prepare(cases / name, RecordOptions(scheme="euring")).state_counts()
        assert counts == {"old": 86, "active": 112, "new": 102, "inactive": 0}


def test_starting_and_ending_count_as_active_without_a_wing():
    assert demon({"moult_code": list("SME")}).state_counts()["active"] == 3


def test_unknown_codes_cost_no_scored_wing_and_many_are_an_error():
    codes = {"moult_code": list("AZMO") * 10}
    records = demon({"moult_code": list("AZMM") * 10, "primary_moult": "5554100000"})
    assert records.table["score"].to_list() == [0.4] * 40
    with pytest.raises(ph.DataError, match=r"'A' \(10\), 'Z' \(10\).*`codes`"):
        demon(codes)
    assert len(demon(codes, codes={"A": None, "Z": None})) == 20


def test_unaged_birds_are_kept_only_if_molt_is_what_hides_their_age():
    def read(unaged):
        ages = ["4"] * 30 + ["2"] * len(unaged)
        records = demon({"moult_code": list("OMN" * 10 + unaged), "age": ages})
        return len(records), [finding.code for finding in records.findings]

    assert read("NNNNNM") == (36, ["unaged_kept"])
    assert read("OOOOMN") == (30, ["unaged_left_out"])
    assert read("O") == (30, [])


def test_dead_birds_and_inexact_dates_are_left_out_and_counted(cases, tmp_path):
    records = prepare(cases / "demon_dead_and_inexact.csv", RecordOptions(scheme="demon"))
    assert (len(records), records.dropped["reason"].to_list()) == (280, ["found dead"] * 20)
    columns = {
        "record_type": list("NSCUN"),
        "finding_condition": [None, "8", "2", None, None],
        "date_accuracy": [None, "0", None, None, "3"],
    }
    reasons = ["found dead", "a resighting or recovery", "date not exact"]
    assert demon(columns).dropped["reason"].to_list() == reasons
    assert len(demon(columns, uncertain_dates=True)) == 3
    records = euring(tmp_path, [{"moult": "M", "at27": str(code)} for code in range(10)])
    assert records.dropped.rows() == [(code + 1, "found dead", str(code)) for code in (1, 2, 3)]


def test_codes_that_became_decimal_numbers(tmp_path):
    birds = [{"moult": "M", "age": "4.0", "accuracy": "0.0", "at27": c} for c in ("8.0", "2.0")]
    assert euring(tmp_path, birds).table["row"].to_list() == [1]
    assert demon({"age": ["4,0", "\uff14", "4e0", "3.0E+00"]}).table["row"].to_list() == [1, 2, 3]


def test_the_oldest_birds_are_adults(tmp_path):
    assert len(euring(tmp_path, [{"moult": "M", "age": age} for age in "49AHIJZ13"])) == 7


def test_total_scores_are_out_of_the_score_at_which_finished_wings_pile_up(tmp_path):
    def scores(*totals):
        birds = [{"at52": str(total)} for total in totals]
        return euring(tmp_path, [*birds, {"at52": "7", "wing": "5554100000"}]).table["score"]

    assert scores(0, 9, 45, 50).to_list() == [0, 0.18, 0.9, 1, 0.4]
    assert scores(0, 9, 45, 45).to_list() == [0, 0.2, 1, 1, 0.4]
    assert scores(9, 50, 99).to_list() == [0.18, 1, 0.4]
    with pytest.raises(ph.DataError, match="both 45 and 50"):
        scores(*[45, 50] * 9)


def test_safring_strings_of_nine_are_not_padded(cases):
    path = cases / "safring_nine_and_ten.csv"
    written = pl.read_csv(path, infer_schema=False)["Moult"]
    for source in (path, pl.read_csv(path)):
        states = prepare(source, RecordOptions(scheme="safring")).table["state"]
        assert states.filter(written == "555555555").to_list() == ["new"] * 6
        assert set(states.filter(written == "0")) == {"inactive"}
    plain = prepare(path, RecordOptions(date="Startdate", feathers="Moult", masses="equal"))
    assert plain.dropped["value"].to_list().count("555555555") == 6


PLAIN = ["place", "latitude", "longitude", "sex"]


def test_euring_places(tmp_path):
    birds = [
        {"at25": "+523036-0011530"},
        {"at25": "-3355--+01825--"},
        {"at25": "...............", "at61": "60.25", "at62": "-1.5"},
        {"at25": "---------------"},
    ]
    birds = [bird | {"moult": "M", "at24": "GBNK", "at58": "Mühle"} for bird in birds]
    table = euring(tmp_path, birds, [*PLAIN, "place_name", "column_24"]).covariates
    assert table["latitude"].to_list() == pytest.approx([52.51, -33.91667, 60.25], abs=1e-5)
    assert table["longitude"].to_list() == pytest.approx([-1.25833, 18.41667, -1.5], abs=1e-5)
    assert table.drop("latitude", "longitude").row(0) == ("GBNK", "M", "Mühle", "GBNK")
    assert len(euring(tmp_path, birds, where="latitude > 0 AND sex = 'M'")) == 2


def test_demon_places():
    # The summits of Ben Nevis, Snowdon and Slieve Donard.
    columns = {"gridref": ["NN166712", "sh 609 543", "J357276", "?"], "loc_id": "HILL", "sex": "F"}
    table = demon(columns, PLAIN).covariates
    assert table["latitude"].to_list() == pytest.approx([56.797, 53.068, 54.180], abs=0.003)
    assert table["longitude"].to_list() == pytest.approx([-5.004, -4.076, -5.921], abs=0.003)
    assert table["place"][0] == "HILL"
    assert demon(columns | {"latitude": 1.5}, ["latitude"]).covariates["latitude"][0] == 1.5


def test_safring_places_and_sexes(cases):
    is_first = pl.int_range(pl.len()) % 2 == 0
    table = pl.read_csv(cases / "safring_ages.csv", infer_schema=False).with_columns(
        Sex=pl.int_range(pl.len()) % 5,
        pentad=pl.lit("3355_1825"),
        Location_code=pl.when(is_first).then(pl.lit("a1")).otherwise(pl.lit("b2")),
    )
    covariates = prepare(table, RecordOptions(scheme="safring"), [*PLAIN, "Sex"]).covariates
    assert covariates["sex"][:5].to_list() == list("UMFMF")
    assert covariates.row(1) == ("b2", pytest.approx(-33.95833), pytest.approx(18.45833), "M", 1)
    fits = ph.fit_many(table, by="place", scheme="safring", type=2, method="ml", progress=False)
    assert set(fits.summary()["place"]) == {"a1", "b2"}
