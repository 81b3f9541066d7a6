import io
import json

import polars as pl
import pytest

import phenomolt as ph
from phenomolt.cli import main


def run(capsys, *words):
    status = main(["fit", *map(str, words)])
    printed = capsys.readouterr()
    return status, printed.out, printed.err


def estimates(text):
    return {row["parameter"]: row["estimate"] for row in json.loads(text)}


def test_sanderlings(shared, capsys):
    path = shared / "data/molt/sanderlings.csv"
    words = "--date Day --score MIndex --type 2 --format json --seed 1"
    _, out, _ = run(capsys, path, *words.split())
    assert estimates(out)["start"] == pytest.approx(131.6, abs=0.3)
    assert estimates(out)["duration"] == pytest.approx(97.1, abs=0.8)


@pytest.mark.parametrize("comma", [",", " "])
def test_weavers_with_lists_typed_either_way(comma, shared, capsys):
    masses = comma.join(["10.4", "10.8", "11.5", "12.8", "14.4", "15.6", "16.3", "15.7", "15.7"])
    words = (
        f"--date RDate --feathers Moult --masses {masses} --season-start 08-01 --type 2 --lumped"
    )
    status, out, err = run(
        capsys, shared / "data/molt/weavers.csv", *words.split(), "--method", "ml"
    )
    assert status == 0
    assert "159.8" in out
    assert "7 Jan" in out
    assert "outer_feather_ignored" in err


def test_options_reach_the_model(tmp_path, capsys):
    table = ph.simulate(300, covariates={"sex": ["F", "M"]}, seed=1)
    table = table.with_columns(pl.col("score") * 100, pl.col("state").cast(pl.String).str.head(1))
    table.write_csv(tmp_path / "birds.csv")
    words = (
        "--date day --score score --score-range 0 100 --state state --codes o=old,a=active,n=new "
        "--start sex --fixed sd=9 midpoint:sex[T.M]=2 --window 130 230 --where day!=150 --anchor "
        "midpoint --precision 0.02 --priors duration=normal(60,5) --draws 100 --chains 2 --seed 3"
    )
    _, out, _ = run(capsys, tmp_path / "birds.csv", *words.split(), "--format", "json")
    expected = ph.fit(
        table,
        date="day",
        score="score",
        score_range=(0, 100),
        start="sex",
        fixed={"sd": 9, "midpoint:sex[T.M]": 2},
        window=(130, 230),
        where="day != 150",
        anchor="midpoint",
        precision=0.02,
        priors={"duration": "normal(60, 5)"},
        draws=100,
        chains=2,
        seed=3,
    )
    assert estimates(out) == pytest.approx(estimates(expected.summary().write_json()))


@pytest.mark.parametrize(
    ("words", "arguments"),
    [
        ("--trajectory linear --no-strays", {"trajectory": "linear", "strays": False}),
        ("--no-clusters --sampling captures", {"clusters": False, "sampling": "captures"}),
        ("--clusters site", {"clusters": ["site"]}),
        ("--type 2 --clusters", {"type": 2, "clusters": True}),
        (
            "--type 2 --strays --trajectory curved",
            {"type": 2, "strays": True, "trajectory": "curved"},
        ),
    ],
)
def test_departures_reach_the_model(words, arguments, tmp_path, capsys):
    table = ph.simulate(300, covariates={"site": range(8)}, group_sd={"start:site": 8}, seed=1)
    table.write_csv(tmp_path / "birds.csv")
    words = f"--date day --score score --method ml --format json {words}".split()
    _, out, _ = run(capsys, tmp_path / "birds.csv", *words)
    expected = ph.fit(table, date="day", score="score", method="ml", **arguments).summary()
    errors = [row["std_error"] for row in json.loads(out)]
    assert errors == pytest.approx(expected["std_error"].to_list())


def test_feather_columns_and_an_output_folder(tmp_path, capsys):
    table = ph.simulate(200, seed=2)
    feathers = {f"P{i}": (pl.col("score") * 15 - 5 * (i - 1)).clip(0, 5).round() for i in (1, 2, 3)}
    table.select("day", **feathers).write_parquet(tmp_path / "birds.parquet")
    words = ["--date", "day", "--feathers", "P1:P3", "--masses", "equal", "--method", "ml"]
    status, _, _ = run(capsys, tmp_path / "birds.parquet", *words, "--out", tmp_path / "out")
    assert status == 0
    written = {path.name for path in (tmp_path / "out").iterdir()}
    assert written == {"fit.phenomolt", "summary.csv", "dropped.csv", "report.html"}
    assert ph.load(tmp_path / "out/fit.phenomolt").records.height == 200


def test_groups(scheme, tmp_path, capsys):
    path = tmp_path / "birds.csv"
    pl.concat([scheme, scheme.head(2).with_columns(species=pl.lit("rare"))]).write_csv(path)
    words = [path, "--date", "date", "--score", "score", "--by", "species", "--method", "ml"]
    status, out, err = run(capsys, *words, "--format", "csv")
    assert status == 0
    assert pl.read_csv(io.StringIO(out))["species"].n_unique() == 3
    assert "Not fitted, rare: Too few records" in err
    _, out, _ = run(capsys, *words, "--out", tmp_path / "out")
    assert "Fitted 3 of 4 groups by species" in out
    assert len(ph.load(tmp_path / "out/fit.phenomolt")) == 3
    assert "rare" in (tmp_path / "out/report.html").read_text("utf-8")


def test_each_species_can_have_its_own_masses(scheme, tmp_path, capsys):
    marks = [(pl.col("score") * 15 - 5 * i).clip(0, 5).round().cast(int) for i in range(3)]
    scheme.with_columns(wing=pl.concat_str(marks)).write_csv(tmp_path / "birds.csv")
    (tmp_path / "masses.csv").write_text("species,P1,P2,P3\nwren,1,2,\nweaver,3,4,5\n")
    words = [
        "--date",
        "date",
        "--feathers",
        "wing",
        "--by",
        "species",
        "season",
        "--method",
        "ml",
        "--format",
        "json",
    ]
    words = [tmp_path / "birds.csv", *words, "--masses-table", tmp_path / "masses.csv"]
    _, out, err = run(capsys, *words)
    assert "`masses` has none for siskin" in err
    for species, masses in {"wren": [1, 2], "weaver": [3, 4, 5]}.items():
        options = {"date": "date", "feathers": "wing", "masses": masses, "method": "ml"}
        alone = ph.fit_many(words[0], "season", where=f"species = '{species}'", **options)
        rows = [row["estimate"] for row in json.loads(out) if row["species"] == species]
        assert rows == pytest.approx(alone.summary()["estimate"].to_list())
    assert "siskin" in run(capsys, *words, "--masses", "equal")[1]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--date date", "`score`, `feathers` or `state`"),
        ("--date dat --score score", "Did you mean 'date'"),
        ("--date date --score score --fixed duration", "--fixed takes"),
        ("--date date --score score --fixed duration=long", "such as NAME=0.5"),
        ("--date date --score score --window 07-01", "`window`"),
        ("--date date --score score --min-records 5", "needs --by"),
        ("--date date --score score --by species --min-records 9999", "No group"),
        ("--date date --score score --level 95", "--level"),
    ],
)
def test_bad_input_exits_with_a_message(words, cause, scheme, tmp_path, capsys):
    scheme.write_csv(tmp_path / "birds.csv")
    status, _, err = run(capsys, tmp_path / "birds.csv", *words.split())
    assert status == 2
    assert cause in err
