"""Exports of Wildlife Computers and Movebank, and folders, as they come."""

import csv
import shutil
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from phenomolt import DataError, telemetry
from phenomolt.cli import main
from telemetry.walks import MIDNIGHT, swim, times

STAMP = "%H:%M:%S %d-%b-%Y"
HOUR = timedelta(hours=1)


@pytest.fixture(scope="module")
def cases(shared):
    return shared / "cases/tags"


@pytest.fixture(scope="module")
def portal(shared):
    return shared / "data/wildlife_computers"


@pytest.fixture(scope="module")
def harbor_seal(portal):
    return telemetry.prepare(portal)


def lines(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def moment(text):
    return datetime.strptime(text, STAMP).replace(tzinfo=UTC)


def step_of(time):
    later = time + 3 * HOUR
    return later.replace(hour=later.hour // 6 * 6, minute=0, second=0)


def column(table, name):
    return dict(table.select("time", name).drop_nulls().rows())


def roles(table):
    return sorted(table.files.select("file", "read_as").rows())


def test_a_real_tags_haul_out_is_that_of_a_plain_calculation(harbor_seal, portal):
    readings = defaultdict(list)
    for day in lines(portal / "164825-Histos.csv"):
        for hour in range(24):
            if percent := day[f"Bin{hour + 1}"]:
                readings[step_of(moment(day["Date"]).replace(hour=hour))].append(int(percent))
    means = {time: sum(own) / len(own) for time, own in readings.items()}
    assert len(means) == 597
    assert column(harbor_seal, "percent_dry") == pytest.approx(means)
    hauled_out = {time: 3 * sum(own) > 100 * len(own) for time, own in readings.items()}
    assert column(harbor_seal, "hauled_out") == hauled_out


def test_a_real_tags_dives_are_those_of_a_plain_calculation(harbor_seal, portal):
    dives, received = Counter(), []
    for event in lines(portal / "164825-Behavior.csv"):
        start, end = moment(event["Start"]), moment(event["End"])
        if event["What"] == "Dive":
            dives[step_of(start)] += 1
        elif event["What"] == "Message":
            # No message is shorter than eight minutes, so a smaller gap hides none.
            if received and start - received[-1][1] < timedelta(minutes=8):
                received[-1][1] = end
            else:
                received.append([start, end])
    shares = {
        time: sum(
            max(min(end, time + 3 * HOUR) - max(start, time - 3 * HOUR), timedelta()).seconds
            for start, end in received
        )
        / (6 * 3600)
        for time in harbor_seal["time"]
    }
    expected = {time: dives[time] / share for time, share in shares.items() if share >= 0.3}
    assert len(expected) == 402
    assert column(harbor_seal, "dives") == pytest.approx(expected, abs=0.5)
    exact = {time: dives[time] for time, share in shares.items() if share == 1}
    assert len(exact) == 110
    assert column(telemetry.prepare(portal, dive_coverage=1), "dives") == exact
    (note,) = (finding for finding in harbor_seal.warnings if finding.code == "dives_scaled")
    assert note.severity == "note"
    assert f"{len(expected) - len(exact)} of the 402 steps" in note.message


def test_a_real_tags_fixes_are_counted_once(harbor_seal, portal):
    (fullest,) = portal.glob("*-1-Locations.csv")
    kinds = Counter(fix["Type"] for fix in lines(fullest))
    assert harbor_seal.account["fixes"].sum() == kinds.total() == 3_828
    assert harbor_seal.fixes.filter(quality="G").height == kinds["FastGPS"]
    assert harbor_seal.files["file"].to_list() == sorted(path.name for path in portal.iterdir())


def test_the_seals_folder_gives_what_its_files_give_by_name(shared):
    folder, where = shared / "data/seals", "tag_attach = 'HEAD'"
    files = ["argos.csv.gz", "gps.csv.gz", "percent_dry.csv.gz", "dive_depths.csv.gz"]
    table = telemetry.prepare(folder, where=where)
    named = [folder / name for name in files]
    assert table.equals(
        telemetry.prepare(*named, deployments=folder / "deployments.csv", where=where)
    )
    assert table.files.filter(read_as="skipped")["file"].to_list() == ["seals_6h.csv"]


def test_bin_limits_are_not_dives(cases):
    assert telemetry.prepare(dives=cases / "wc_limits-Histos.csv")["dives"].to_list() == [7] * 12


def test_percent_rows_are_hourly_readings(cases):
    readings = telemetry.read_percent_dry(cases / "wc_percent-Histos.csv")
    assert readings["percent_dry"].to_list() == ([100] * 12 + [0] * 12) * 3
    first = datetime(2023, 5, 1, tzinfo=UTC)
    assert readings["time"].to_list() == [first + hour * HOUR for hour in range(72)]


def test_fastloc_files_are_read(cases):
    fixes = telemetry.read_fixes(gps=cases / "wc-FastGPS.csv")
    assert fixes["id"].to_list() == ["S1"] * 36
    assert fixes["time"].diff().drop_nulls().unique().to_list() == [2 * HOUR]


def test_a_folders_fixes_are_read_once_with_its_haul_out(cases):
    table = telemetry.prepare(folder=cases / "wc_folder")
    assert table.account.rows() == [("argos", 36, "kept, with their own ellipse")]
    assert table["hauled_out"].to_list() == [1, 1, 1, 0] * 3 + [0]
    assert table["dives"].drop_nulls().to_list() == [7] * 12


@pytest.mark.parametrize("layout", ["{tag}/1{kind}", "{tag}{kind}"])
def test_each_tag_of_a_folder_gets_its_best_file(layout, cases, tmp_path):
    lacking = {"a": [], "b": ["1-Locations.csv"]}
    for tag, absent in lacking.items():
        for source in (cases / "wc_folder").iterdir():
            target = tmp_path / layout.format(tag=tag, kind=source.name[1:])
            target.parent.mkdir(exist_ok=True)
            text = source.read_text().replace("\nS1,1,", f"\n{tag},{ord(tag)},")
            if source.name not in absent:
                target.write_text(text.replace("\n1,", f"\n{ord(tag)},"))
    table = telemetry.prepare(tmp_path)
    errors = table.fixes.group_by("id", pl.col("error_from").cast(str)).len().sort("id")
    assert errors.rows() == [("a", "ellipse", 36), ("b", "class", 36)]
    assert table.animals["with_hauled_out"].to_list() == [13, 13]


def test_fastloc_fixes_are_added_unless_the_locations_have_them(cases, tmp_path):
    folder = shutil.copytree(cases / "wc_folder", tmp_path / "tag", copy_function=shutil.copyfile)
    folder.chmod(0o755)
    fastloc = (cases / "wc-FastGPS.csv").read_text().replace(":00:00", ":30:00")
    (folder / "1-FastGPS.csv").write_text(fastloc)
    assert telemetry.prepare(folder).fixes["source"].to_list() == ["argos", "gps"] * 36
    argos = (folder / "1-Locations.csv").read_text()
    solved = argos.partition("\n")[2].replace(":00:00", ":30:01.5").replace("Argos", "FastGPS")
    (folder / "1-1-Locations.csv").write_text(argos + solved)
    assert telemetry.prepare(folder).fixes["file"].to_list() == ["1-1-Locations.csv"] * 72


def histogram(kind, stamp, bins):
    row = {"DeployID": None, "Ptt": 7, "HistType": kind, "Date": stamp}
    return pl.DataFrame([row | {f"Bin{n}": value for n, value in enumerate(bins, start=1)}])


def test_timelines_of_every_kind_start_at_midnight():
    days = [
        histogram("Percent", "03:10:00 01-Mar-2020", [None] * 3 + [40] * 21),
        histogram("TwentyMinTimeline", "00:00:00 02-Mar-2020", [0] * 10 + [1] * 62),
        histogram("Percent", "00:00:00 03-Mar-2020", [10] * 24),
        histogram("\uff11Percent.", "00:00:00 03-Mar-2020", [13] * 24),
        histogram("TAD", "00:00:00 04-Mar-2020", [50] * 14),
    ]
    table = telemetry.prepare(percent_dry=pl.concat(days, how="diagonal_relaxed"))
    assert table["id"].unique().to_list() == ["7"]
    assert table["time"].equals(times(range(6, 73, 6)))
    expected = [40, 40, 40, (3 * 40 + 9 * 100) / 12, 100 / 18, 0, 0, 3 * 13 / 12, 13, 13, 13, 13]
    assert table["percent_dry"].to_list() == pytest.approx(expected)


def log(*events, id="a"):
    what, start, end = zip(*events, strict=True)
    return pl.DataFrame({"DeployID": id, "Start": times(start), "End": times(end), "What": what})


def test_a_log_gives_dives_where_enough_of_a_step_was_received(tmp_path):
    messages = [("Message", *span) for span in [(2, 8), (8.02, 16), (16.5, 27)]]
    dives = [("Dive", start, start + 0.2) for start in (2.5, 3, 8.9, 9, 17)]
    events = log(*messages, *dives, *dives)
    assert column(telemetry.prepare(dives=events, dive_coverage=1), "dives") == dict(
        zip(times([6, 12, 24]), [2, 1, 0], strict=True)
    )
    # Five and a half of the six hours around 18:00 were received, and one of those around 0:00.
    scaled = telemetry.prepare(dives=events, dive_coverage=0.1)["dives"]
    assert scaled.to_list() == [6, 2, 1, 1, 0]
    assert telemetry.prepare(dives=events)["dives"].to_list() == [2, 1, 1, 0]
    pl.concat([events, log(*messages, *dives, id="b")]).write_csv(tmp_path / "log.csv")
    counts = pl.DataFrame({"id": "a", "time": times([3, 9]), "Bin1": 1, "Bin2": 30})
    counts.write_csv(tmp_path / "counts.csv")
    table = telemetry.prepare(tmp_path, dive_coverage=1)
    assert table["dives"].to_list() == [30, 30, 2, 1, None, 0]
    assert "dives_given_twice" in [finding.code for finding in table.warnings]


def test_files_are_known_by_their_columns_and_all_are_accounted_for(tmp_path, capsys):
    swim().write_csv(tmp_path / "red_throated_diver.csv")
    swim().select("id", "time", pct_dry=50).write_csv(tmp_path / "argos_sensor.csv")
    swim().select("id", "time", count=3).write_csv(tmp_path / "biodiversity.csv")
    sensor = {"DeployID": pl.lit("a"), "Ptt": 1, "DepthSensor": 1, "Instr": 1, "LocationQuality": 2}
    swim([0.5]).drop("id").with_columns(**sensor).write_csv(tmp_path / "a-SST.csv")
    (tmp_path / "tags.csv").write_text("id,attached\na,head\n")
    (tmp_path / "map.kmz").write_bytes(b"PK")
    (tmp_path / "empty.csv").touch()
    table = telemetry.prepare(tmp_path, where="attached = 'head'")
    skipped = ["a-SST.csv", "biodiversity.csv", "empty.csv", "map.kmz"]
    used = {"red_throated_diver.csv": "gps", "argos_sensor.csv": "percent_dry"}
    used["tags.csv"] = "deployments"
    assert roles(table) == sorted((used | dict.fromkeys(skipped, "skipped")).items())
    assert [(f.code, "biodiversity" in f.message) for f in table.warnings] == [
        ("unrecognised_files", True),
        ("skipped_files", False),
    ]
    assert main(["track", str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    assert all(name in printed for name in skipped)


@pytest.mark.parametrize("out", [".", "results"])
def test_earlier_results_in_a_folder_are_not_data(out, tmp_path):
    swim([*range(40), 39]).write_csv(tmp_path / "fixes.csv")
    assert main(["track", str(tmp_path), "--out", str(tmp_path / out), "--no-report"]) == 0
    assert telemetry.prepare(tmp_path).fixes.height == 41


def test_a_file_that_is_named_is_not_read_again(tmp_path):
    swim().with_columns(quality=3).write_csv(tmp_path / "fixes.csv")
    table = telemetry.prepare(tmp_path, gps=tmp_path / "fixes.csv")
    assert table.account.rows() == [("gps", 73, "kept, with the error of GPS")]


def test_overlapping_downloads_count_each_fix_once(tmp_path):
    swim(range(50)).write_csv(tmp_path / "march.csv")
    swim(range(30, 73)).rename({"latitude": "lat"}).write_parquet(tmp_path / "later.parquet")
    table = telemetry.prepare(tmp_path)
    assert table.account["fixes"].to_list() == [73]
    assert table.equals(telemetry.prepare(gps=swim()))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("gps.csv", "Tier,Wann,Ost,Nord\na,2020-01-01,1,2\n", "gps.csv has the columns 'Tier'"),
        ("x.csv", "id,time,lon,lat\na,2020-01-01 10:00,east,2\n", "In x.csv.*'east'"),
        ("x.csv", "time,lon,lat\n2020-01-01 10:00,1,2\n", "x.csv has no column for `id`"),
        ("argos.csv", "id,time,lon,lat\na,2020-01-01 10:00,1,2\n", "neither location classes"),
        ("argos.parquet", "PAR1 cut short", "argos.parquet"),
    ],
)
def test_a_bad_file_in_a_folder_is_named(name, content, cause, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(DataError, match=cause):
        telemetry.prepare(tmp_path)


@pytest.mark.parametrize("mark", ["visible", "manually-marked-outlier"])
def test_movebanks_outliers_are_dropped(mark, cases):
    download = pl.read_csv(cases / "movebank_gps.csv")
    table = telemetry.prepare(gps=download.drop({"visible", "manually-marked-outlier"} - {mark}))
    assert table.animals["fixes_kept"].to_list() == [96]
    assert table.dropped["reason"].to_list() == ["marked_outlier"] * 4
    assert table["dy_km"].abs().max() < 0.1


@pytest.mark.parametrize("spacing", "_.-")
def test_movebanks_argos_columns_are_found_however_spelled(spacing, cases, tmp_path):
    header, rest = (cases / "movebank_api_argos.csv").read_text().split("\n", 1)
    header = header.replace("_", spacing).replace("argos-", "argos:")
    (tmp_path / "study.csv").write_text(f"{header}\n{rest}")
    fixes = telemetry.prepare(tmp_path).fixes
    ellipses = fixes.select("semi_major", "semi_minor", "orientation", "dropped")
    assert ellipses.rows() == [(900, 200, 80, None)] * 50


def test_movebanks_reference_data_are_deployments(cases, tmp_path):
    events, reference = cases / "movebank_gps.csv", cases / "movebank-reference-data.csv"
    table = telemetry.prepare(gps=events, deployments=reference)
    assert table.animals.select("id", "fixes_kept").rows() == [("A", 96)]
    shutil.copyfile(events, tmp_path / "a.csv")
    shutil.copyfile(reference, tmp_path / "b.csv")
    assert roles(telemetry.prepare(tmp_path)) == [("a.csv", "gps"), ("b.csv", "deployments")]


def test_a_reused_tag_is_two_animals(cases):
    table = telemetry.prepare(
        gps=cases / "reused_tag.csv", deployments=cases / "reused_tag_deployments.csv"
    )
    days = table.animals.select("id", pl.col("first", "last").dt.day())
    assert days.rows() == [("x", 3, 10), ("y", 14, 19)]
    assert table.dropped["reason"].to_list() == ["not_deployed"] * (240 - 85 - 61)


def deployed(**columns):
    def stamp(hour):
        return None if hour is None else MIDNIGHT + hour * HOUR

    dates = {name: list(map(stamp, columns[name])) for name in columns if "deploy_o" in name}
    return pl.DataFrame(columns | dates)


@pytest.mark.parametrize(
    ("columns", "where", "expected"),
    [
        ({"id": "a", "deploy_on": [0, 40], "deploy_off": [9, 59]}, None, {"a-1": 10, "a-2": 20}),
        ({"ptt": 7, "deployid": ["x", "y"], "deploy_on": [10, 40]}, None, {"x": 30, "y": 33}),
        ({"ptt": 7, "deployid": ["x", "y"], "deploy_on": [10, 40]}, "deployid = 'x'", {"x": 30}),
        ({"tag_id": 7.0, "animal_id": ["x", None], "deploy_on": [3, None]}, None, {"x": 70}),
        ({"animal_id": "a", "deploy_on": [0, 40], "deploy_off": [9, 59]}, None, {"a": 30}),
        ({"id": ["a", "b"], "deploy_off": [19, None]}, None, {"a": 20}),
        ({"tag_id": [7], "animal_id": ["x"]}, None, {"a": 73}),
    ],
)
def test_deployments_cut_fixes_and_readings_alike(columns, where, expected):
    tag = swim().with_columns(ptt=7, percent_dry=50)
    table = telemetry.prepare(
        gps=tag, percent_dry=tag, deployments=deployed(**columns), where=where, step="1h"
    )
    assert dict(table.animals.select("id", "fixes_kept").rows()) == expected
    assert dict(table.animals.select("id", "with_hauled_out").rows()) == expected


@pytest.mark.parametrize(
    ("on", "off", "cause"),
    [([0, 20], [30, 40], "overlaps.*row 1"), ([0, 50], [30, 40], "ends before.*row 2")],
)
def test_impossible_deployments_are_refused(on, off, cause):
    listed = deployed(id="a", animal_id=["x", "y"], deploy_on=on, deploy_off=off)
    with pytest.raises(DataError, match=cause):
        telemetry.prepare(gps=swim(), deployments=listed)
