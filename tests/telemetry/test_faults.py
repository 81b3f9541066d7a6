"""Clocks in a column of their own, wrong dates, failed fixes, and other ways to give a table."""

from datetime import timedelta

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyproj import Transformer

from phenomolt import DataError, telemetry
from phenomolt.cli import main
from telemetry.walks import swim

TIME = pl.col("time")
DAY, CLOCK = TIME.dt.strftime("%Y-%m-%d"), TIME.dt.strftime("%H:%M:%S")
INDEX = pl.int_range(pl.len())


def dropped(table):
    return dict(table.dropped.select(pl.col("row") - 1, "reason").rows())


def test_a_workbooks_date_and_time_cells_are_joined(shared):
    text, book = (shared / f"cases/tags/date_and_time.{kind}" for kind in ("csv", "xlsx"))
    table = telemetry.prepare(gps=book)
    assert table.height == 40
    assert table.equals(telemetry.prepare(gps=text))


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"date": DAY, "Uhrzeit": CLOCK}, {}),
        ({"date": DAY, "hour": TIME.dt.strftime("%I:%M %p")}, {}),
        ({"date": DAY, "local_time": pl.lit("01:00"), "UTC time": CLOCK}, {}),
        ({"date": TIME.dt.date(), "time": TIME.dt.time()}, {}),
        ({"date": TIME.dt.truncate("1d"), "time": TIME - TIME.dt.truncate("1d")}, {}),
        ({"date": TIME.dt.epoch("d") + 25_569, "time": TIME.dt.hour() / 24}, {}),
        ({"date": DAY, "time": ("1900-01-01 " + CLOCK).str.to_datetime("%F %T")}, {}),
        ({"day": DAY, "time": "1899-12-30 " + CLOCK}, {}),
        ({"date": DAY, "when": CLOCK}, {"columns": {"clock": "when"}}),
        ({"Datum": DAY, "time": CLOCK}, {"columns": {"date": "Datum"}}),
        ({"date": TIME.dt.strftime("%d|%m|%Y"), "time": CLOCK}, {"date_format": "%d|%m|%Y"}),
        ({"date": TIME.dt.strftime("%d|%m|%Y"), "time": CLOCK}, {"date_format": "%d|%m|%Y %T"}),
    ],
)
def test_the_time_of_day_is_found_in_its_own_column(columns, options):
    split = swim().select("id", "longitude", "latitude", **columns)
    assert telemetry.read_fixes(gps=split, **options)["time"].equals(swim()["time"])


@pytest.mark.parametrize("table", ["gps", "percent_dry", "dives"])
@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"date": DAY, "h": TIME.dt.hour()}, "'clock'"),
        ({"date": DAY, "time_a": CLOCK, "time_b": CLOCK}, "'clock'"),
        ({"Datum": DAY, "time": "1899-12-31 " + CLOCK}, "'date'"),
    ],
)
def test_half_a_time_is_refused(table, columns, cause):
    split = swim().select("id", "longitude", "latitude", percent_dry=INDEX, dives=INDEX, **columns)
    with pytest.raises(DataError, match=cause):
        telemetry.prepare(**{table: split})


def test_one_fix_a_day_needs_no_clock():
    daily = swim(range(0, 240, 24)).with_columns(TIME.dt.date(), sunrise=pl.lit("06:30"))
    assert telemetry.read_fixes(gps=daily)["time"].equals(swim(range(0, 240, 24))["time"])


def test_a_week_rollover_is_dropped(shared):
    table = telemetry.prepare(gps=shared / "cases/tags/week_rollover.csv")
    assert table.height == 39
    assert dropped(table) == dict.fromkeys([117, 118, 119], "wrong_date")


@pytest.mark.parametrize(
    ("rows", "weeks"),
    [([0], -2_600), ([5, 40], 4_000), (range(20, 73), -1_024), (range(9), 4_096), ([30], 52)],
)
def test_wrong_dates_do_not_stretch_the_table(rows, weeks):
    moved = TIME + INDEX.is_in(list(rows)).cast(int) * timedelta(weeks=weeks)
    tag = swim().with_columns(moved, percent_dry=50)
    table = telemetry.prepare(gps=tag, percent_dry=tag)
    assert dropped(table) == dict.fromkeys(rows, "wrong_date")
    assert table.height <= 13


def test_a_tag_that_is_heard_again_years_later_is_kept():
    tag = swim().with_columns(TIME + (INDEX > 60).cast(int) * timedelta(weeks=150))
    table = telemetry.prepare(gps=tag)
    assert dropped(table) == {}
    assert table["longitude"].is_finite().all()


def test_failed_fixes_take_no_others_with_them(shared):
    table = telemetry.prepare(gps=shared / "cases/tags/failed_fixes.csv")
    assert dropped(table) == dict.fromkeys(range(400, 500), "failed_fix")


def placed(rows, longitude, latitude):
    place = {"longitude": longitude, "latitude": latitude}
    chosen = pl.when(INDEX.is_in(list(rows)))
    return swim(range(200)).with_columns(
        chosen.then(value).otherwise(name).alias(name) for name, value in place.items()
    )


@settings(max_examples=10)
@given(st.sets(st.integers(0, 199), max_size=190))
def test_only_the_zeros_are_dropped_wherever_they_lie(rows):
    assert dropped(telemetry.prepare(gps=placed(rows, 0, 0))) == dict.fromkeys(rows, "failed_fix")


@pytest.mark.parametrize("rows", [range(70), range(60, 140), range(150, 200)])
def test_a_receiver_stuck_far_away_takes_no_others_with_it(rows):
    assert dropped(telemetry.prepare(gps=placed(rows, 180, 90))) == dict.fromkeys(rows, "too_fast")


def test_an_animal_that_stays_put_keeps_its_fixes():
    _, longitude, latitude, _ = swim([60]).row(0)
    assert dropped(telemetry.prepare(gps=placed(range(60, 100), longitude, latitude)[:100])) == {}


@pytest.mark.parametrize("names", [("x", "y"), ("Easting", "Northing"), ("lon", "lat")])
def test_projected_positions_are_read_with_their_crs(names):
    to_utm = Transformer.from_crs("EPSG:4326", "EPSG:32632", always_xy=True)
    metres = to_utm.transform(*swim()["longitude", "latitude"].to_numpy().T)
    fixes = swim().select("id", "time", *map(pl.Series, names, metres))
    fixes[9, names[0]] = fixes[9, names[1]] = 0
    table = telemetry.prepare(gps=fixes, crs="EPSG:32632")
    assert dropped(table) == {9: "failed_fix"}
    assert table["x"].to_numpy() == pytest.approx(metres[0][::6], abs=5)
    assert table["latitude"].to_numpy() == pytest.approx(swim()["latitude"][::6], abs=1e-4)
    with pytest.raises(DataError, match=r"`crs`|off the globe"):
        telemetry.prepare(gps=fixes)


def test_degrees_called_x_and_y_are_not_taken_for_metres():
    with pytest.raises(DataError, match="'longitude'"):
        telemetry.prepare(gps=swim().rename({"longitude": "x", "latitude": "y"}), crs="EPSG:32632")


def test_encoding_and_missing_reach_every_table(tmp_path, capsys):
    readings = pl.when(INDEX < 9).then(-99).otherwise(50)
    tables = {
        "a.csv": swim(id="Łoś"),
        "b.csv": swim(id="Łoś").select("id", "time", pct_dry=readings),
    }
    for name, table in tables.items():
        (tmp_path / name).write_text(table.write_csv(), "cp1250")
    with pytest.raises(DataError, match="`missing`"):
        telemetry.prepare(tmp_path, encoding="cp1250")
    with pytest.raises(DataError, match="'dry' that `missing` names"):
        telemetry.prepare(tmp_path, encoding="cp1250", missing={"dry": [-99]})
    table = telemetry.prepare(tmp_path, encoding="cp1250", missing={"pct_dry": [-99]})
    assert table.animals.select("id", "with_hauled_out").rows() == [("Łoś", 11)]
    for missing in ("-99", "pct_dry=-99"):
        words = ["--encoding", "cp1250", "--missing", missing, "--format", "csv"]
        assert main(["track", str(tmp_path), *words]) == 0
        assert pl.read_csv(capsys.readouterr().out.encode(), try_parse_dates=True).equals(table)


def test_percentages_may_have_their_sign():
    readings = telemetry.read_percent_dry(swim([0, 1]).with_columns(pct_dry=pl.lit("40 %")))
    assert readings["percent_dry"].to_list() == [40, 40]


def test_an_error_cites_the_row_of_the_file(tmp_path):
    rows = ["id,date,time,dives", "a,2020-03-01,03:00,", "", "a,2020-03-01,09:00,4"]
    (tmp_path / "dives.csv").write_text("\n".join([*rows, "a,2020-03-01,15:00,many"]))
    with pytest.raises(DataError, match=r"row 4 \('many'\)"):
        telemetry.prepare(tmp_path)


def test_ids_that_look_alike_are_one_animal():
    readings = swim(id="seal\u00a0 1").with_columns(percent_dry=50)
    assert telemetry.prepare(gps=swim(id="seal 1"), percent_dry=readings).animals.height == 1
    assert telemetry.prepare(gps=pl.concat([swim(id="07"), swim(id="7")])).animals.height == 2
