import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import phenomolt as ph
from phenomolt.parallel import seed_for
from phenomolt.records import Calendar
from phenomolt.results import many

BAYES = {"date": "date", "score": "score", "type": 2, "draws": 200}
ML = {"date": "date", "score": "score", "method": "ml"}


@pytest.fixture(scope="module")
def fits(scheme):
    return ph.fit_many(scheme, by="species", **BAYES)


def test_each_group_finds_its_own_calendar_dates(fits):
    summary = fits.summary()
    assert summary.columns[:3] == ["species", "parameter", "estimate"]
    starts = summary.filter(parameter="start")
    assert starts["records"].to_list() == [600] * 3
    assert starts["model"].to_list() == ["type 2"] * 3
    days = [Calendar("01-01").day(date) for date in starts["estimate_date"]]
    assert days == pytest.approx([150, 250, 350], abs=3)
    assert summary.filter(parameter="duration")["estimate_date"].null_count() == 3


def test_a_group_equals_its_own_fit(scheme, fits):
    alone = ph.fit(scheme, where="species = 'wren'", seed=seed_for(0, "wren"), **BAYES)
    assert_frame_equal(fits["wren"].draws, alone.draws)
    assert_frame_equal(fits["wren"].records, alone.records)
    assert_frame_equal(
        fits.summary(level=0.5).filter(species="wren")[alone.summary().columns], alone.summary(0.5)
    )


def test_results_depend_on_the_key_alone(scheme, fits, tmp_path):
    scheme.filter(pl.col("species") != "siskin").write_csv(tmp_path / "birds.csv")
    fewer = ph.fit_many(tmp_path / "birds.csv", by="species", threads=1, **BAYES)
    assert_frame_equal(fewer.summary(), fits.summary().filter(pl.col("species") != "siskin"))
    reseeded = ph.fit_many(scheme, by="species", seed=1, **BAYES)
    assert not reseeded["wren"].draws.equals(fits["wren"].draws)


def test_small_and_failing_groups_are_listed_and_the_rest_go_on(scheme):
    wrens = scheme.filter(species="wren")
    odd = [
        wrens.head(4).with_columns(species=pl.lit("rare")),
        wrens.with_columns(species=pl.lit("resting"), score=0.0),
        wrens.with_columns(species=pl.lit("percent"), score=pl.col("score") * 100),
        wrens.head(30).with_columns(species=pl.lit(None, pl.String)),
    ]
    fits = ph.fit_many(pl.concat([scheme, *odd]), by="species", **ML)
    assert list(fits) == ["siskin", "weaver", "wren"]
    reasons = dict(fits.failures.select("species", "reason").iter_rows())
    causes = {"percent": "score_range", "rare": "Too few", "resting": "active", None: "no species"}
    assert list(reasons) == list(causes)
    assert all(cause in reasons[species] for species, cause in causes.items())
    assert fits.account().rows() == [("used", 1800), ("in a group that was not fitted", 1234)]
    with pytest.raises(KeyError, match="Too few"):
        fits["rare"]


def test_a_mistake_that_fails_every_group_is_an_error(scheme):
    with pytest.raises(ph.DataError, match=r"No group.*score_range"):
        ph.fit_many(scheme.with_columns(pl.col("score") * 100), by="species", **ML)
    with pytest.raises(TypeError, match="Did you mean 'lumped'"):
        ph.fit_many(scheme, by="species", lumpd=True, **ML)
    none = ph.fit_many(scheme.head(9), by="species", **ML)
    assert (none.summary().height, none.failures.height) == (0, 3)


def test_each_group_gets_the_default_model_that_it_would_alone(scheme):
    fits, alone = (
        ph.fit_many(scheme, by="species", **ML),
        ph.fit(scheme, where="species = 'wren'", **ML),
    )
    assert fits.overview()["model"].to_list() == ["flexible model"] * 3
    assert fits["wren"].group_effects()["level"].to_list() == ["2018", "2019"]
    assert fits["wren"].variant == alone.variant
    assert_frame_equal(fits["wren"].predict(scores=[0.1, 0.5]), alone.predict(scores=[0.1, 0.5]))


def test_the_derived_season_makes_groups(scheme):
    fits = ph.fit_many(scheme, by=["season", "Species"], where="species != 'weaver'", **ML)
    assert list(fits) == [(2018, "siskin"), (2018, "wren"), (2019, "siskin"), (2019, "wren")]
    assert fits.summary()["records"].unique().to_list() == [300]
    assert fits.account().rows() == [("used", 1200), ("excluded by `where`", 600)]


def test_one_ring_under_two_species_is_two_animals(scheme):
    fits = ph.fit_many(scheme, by="species", id="ring", **ML)
    assert [fit.records["animal"].n_unique() for fit in fits.values()] == [600] * 3
    assert "id_under_two_species" not in fits.warnings["code"]


def test_the_order_of_day_and_month_is_settled_by_the_whole_table(scheme):
    early = scheme.filter((pl.col("species") != "wren") | (pl.col("date").dt.day() <= 12))
    written = early.with_columns(pl.col("date").dt.strftime("%d/%m/%Y"))
    expected = ph.fit_many(early, by="species", **ML).summary()
    assert_frame_equal(ph.fit_many(written, by="species", **ML).summary(), expected)


def test_save_and_load(scheme, tmp_path):
    table = pl.concat([scheme, scheme.head(2).with_columns(species=pl.lit("rare"))])
    fits = ph.fit_many(table, by=["species", "season"], **ML)
    loaded = ph.load(fits.save(tmp_path / "fits.phenomolt"))
    assert_frame_equal(loaded.summary(), fits.summary())
    assert_frame_equal(loaded.failures, fits.failures)
    assert repr(loaded) == repr(fits)
    assert loaded["wren", 2018].aic == fits["wren", 2018].aic


def test_hostile_names_stay_text(scheme, tmp_path):
    names = {"siskin": "../<script>$x^$", "weaver": "Wren"}
    table = scheme.with_columns(pl.col("species").replace(names).alias("model"))
    fits = ph.fit_many(table.drop("species"), by="model", out=tmp_path / "run", **ML)
    assert fits.summary().columns[0] == "by_model"
    assert [finding.code for finding in fits.findings] == ["similar_levels"]
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {path.parent.name for path in files} == {"groups"}
    assert len({path.name.lower() for path in files}) == 3
    page = fits.report(tmp_path / "report.html").read_text("utf-8")
    assert "&lt;script&gt;" in page
    assert "<script>" not in page + fits._repr_html_()


def test_an_interrupted_run_resumes_to_the_same_results(scheme, fits, tmp_path, monkeypatch):
    write = many.Folder.write

    def write_then_stop(*arguments):
        write(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(many.Folder, "write", write_then_stop)
        with pytest.raises(KeyboardInterrupt):
            ph.fit_many(scheme, by="species", out=tmp_path, **BAYES)
    resumed = ph.fit_many(scheme, by="species", out=tmp_path, **BAYES)
    assert resumed.reused == 1
    assert_frame_equal(resumed.summary(), fits.summary(), check_exact=True)
    assert_frame_equal(ph.load(tmp_path / "groups/wren.phenomolt").draws, fits["wren"].draws)


def test_a_rerun_fits_only_what_changed(scheme, tmp_path):
    def reused(table, **options):
        return ph.fit_many(table, by="species", out=tmp_path, **ML, **options).reused

    is_wren = pl.col("species") == "wren"
    assert [reused(scheme), reused(scheme)] == [0, 3]
    assert reused(scheme.with_columns(ring=pl.lit("unused")), threads=1) == 3
    (tmp_path / "groups/wren.phenomolt").write_bytes(b"PK cut short")
    assert reused(scheme) == 2
    assert reused(scheme.with_columns(pl.col("score") ** (1 + is_wren * 0.01))) == 2
    assert reused(scheme, strays=False) == 0
    assert reused(scheme, lumped=True) == 0
    assert reused(scheme, lumped=True, window=("01-02", "01-01")) == 0


def test_reused_fits_follow_their_rows(scheme, tmp_path):
    table = scheme.with_columns(pl.col("score").cast(pl.String))
    table[100, "score"] = "lost"
    species = table[100, "species"]
    ph.fit_many(table, by="species", out=tmp_path, **ML)
    longer = pl.concat([table.filter(pl.col("species") != species).head(1), table])
    again = ph.fit_many(longer, by="species", out=tmp_path, **ML)
    fresh = ph.fit_many(longer, by="species", **ML)
    assert again.reused == 2
    assert again[species].dropped["row"].to_list() == [102]
    assert_frame_equal(again[species].records, fresh[species].records)
    assert_frame_equal(again.warnings, fresh.warnings)


def test_executors_give_the_same_results(scheme):
    table = scheme.with_columns(pl.col("species").cast(pl.Categorical))
    options = {"by": "species", "where": pl.col("score") >= 0, **ML}
    expected = ph.fit_many(table, **options).summary()
    for executor in (
        ThreadPoolExecutor(3),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")),
    ):
        with executor:
            assert_frame_equal(ph.fit_many(table, executor=executor, **options).summary(), expected)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_forking_executor_does_not_hang(scheme):
    executor = ProcessPoolExecutor(2, multiprocessing.get_context("fork"))
    with executor, pytest.warns(UserWarning, match="spawn"):
        assert len(ph.fit_many(scheme, by="species", executor=executor, **ML)) == 3
