"""Predictions, checks and plots describe the default model, with all of its departures."""

import dataclasses
import html

import numpy as np
import polars as pl
import pytest
from scipy import stats

import phenomolt as ph
from phenomolt import storage
from phenomolt.molt.analysis.replication import count_classes
from phenomolt.molt.analysis.residuals import caught_like, score_range
from phenomolt.molt.density.native import SUSPENDED
from phenomolt.molt.saved import schema
from phenomolt.molt.spec.specification import Specification
from phenomolt.molt.spec.variant import Levels, Variant
from phenomolt.records.records import INACTIVE, NEW, OLD

ML = {"date": "day", "score": "score", "method": "ml"}
# Half of the score takes two thirds of the time.
CURVE = {0.4: 0.2, 0.66: 0.5, 0.8: 0.8}
TIMES, SCORES = np.array([(0, 0), *CURVE.items(), (1, 1)]).T


def estimates(table, key="parameter"):
    return dict(table.select(key, "estimate").rows())


@pytest.fixture(scope="module")
def bent_records():
    return ph.simulate(6000, trajectory=CURVE, skewness=1, strays=0.02, seed=1)


@pytest.fixture(scope="module")
def bent(bent_records):
    return ph.fit(bent_records, **ML)


@pytest.fixture(scope="module")
def vague(birds):
    """Some molting birds have no score, and some of the others are only known to be inactive."""
    third = pl.int_range(pl.len()) % 3 == 0
    is_resting = third & (pl.col("state") != "active")
    table = birds.with_columns(
        state=pl.when(is_resting).then(pl.lit("inactive")).otherwise("state"),
        score=pl.when(~third).then("score"),
    )
    return ph.fit(table, **ML, state="state")


@pytest.fixture(scope="module")
def molting(birds):
    return ph.fit(birds.filter(state="active"), **ML)


@pytest.fixture(scope="module")
def lumped(birds):
    return ph.fit(birds, **ML, lumped=True)


@pytest.fixture(scope="module")
def stages(staged):
    table = staged.records.with_columns(
        coat=pl.Series(staged.reading.stages).gather(staged.records["stage"])
    )
    return ph.fit(table, date="day", state="coat", stages=staged.reading.stages, method="ml")


def test_the_day_of_each_score_is_the_true_one(bent):
    table = bent.predict(scores=[0.1, 0.5, 0.9])
    assert table.columns[:3] == ["score", "parameter", "estimate"]
    assert table["parameter"].to_list() == ["day"] * 3
    errors = table["estimate"] - (150 + 65 * np.interp(table["score"], SCORES, TIMES))
    assert (errors.abs() < 3 * table["std_error"]).all()
    assert table["std_error"].max() < 2


def test_the_midpoint_is_the_day_of_half_the_score(bent):
    days = bent.predict(scores=[0, 0.5, 1]).select("estimate", "std_error").to_numpy()
    for table in (bent.summary(), bent.predict()):
        rows = table.filter(pl.col("parameter").is_in(["start", "midpoint", "end"]))
        np.testing.assert_allclose(rows.select("estimate", "std_error"), days, rtol=1e-4)
    assert days[1, 0] > days[[0, 2], 0].mean() + 5


def test_a_published_model_reaches_scores_at_a_steady_pace(ml, bayes):
    found = estimates(ml.summary())
    table = ml.predict({"sex": ["M", "F"]}, scores=[0.9, 0.2])
    starts = np.repeat([found["start"] + found["start:sex[T.M]"], found["start"]], 2)
    assert table["estimate"].to_numpy() == pytest.approx(
        starts + found["duration"] * table["score"]
    )
    assert table["estimate_date"][0] == ml.calendar.month_day(table["estimate"][0])
    draws = bayes.predict({"sex": "F"}, scores=0.25, draws=True)
    expected = bayes.draws["start"] + bayes.draws["duration"] / 4
    assert draws["day"].to_numpy() == pytest.approx(expected.to_numpy())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scores": [50]}, "between 0 for old and 1 for new"),
        ({"scores": [0.5, None]}, "one is None"),
        ({"scores": [float("nan")]}, "between 0"),
        ({"scores": []}, "0 rows"),
        ({"scores": [0.5], "days": [100]}, "not both"),
    ],
)
def test_wrong_scores_are_refused(ml, arguments, message):
    with pytest.raises(ph.DataError, match=message):
        ml.predict(**arguments)


def test_the_population_is_that_of_a_plain_simulation(bent_records):
    held = {"skew": 0, "tails": 0, "duration_sd": 6, "correlation": -0.4}
    fit = ph.fit(bent_records, **ML, fixed=held)
    found, edges = estimates(fit.summary()), fit.variant.levels.edges
    paces = [1, *(value for name, value in found.items() if name.startswith("lingering"))]
    times = np.r_[0, np.cumsum(paces * np.diff(edges))]
    late, slow = (
        np.random.default_rng(0).multivariate_normal([0, 0], [[1, -0.4], [-0.4, 1]], 400_000).T
    )
    # The model's mixture of five normals is itself off the normal by up to 0.002.
    for day in (140, 175, 200, 225):
        progress = (day - found["start"] - found["sd"] * late) / (found["duration"] + 6 * slow)
        score = np.interp(progress, times / times[-1], edges)
        shares = [np.mean(score == 0), np.mean(score % 1 > 0), np.mean(score == 1)]
        predicted = fit.predict(days=day)["estimate"].to_list()
        assert predicted == pytest.approx([score.mean(), *shares], abs=0.003)
        population = fit.likelihood.timing(fit.result.values[0]).distribution(
            np.array([float(day)]), caught=False
        )
        for inside_a_level in (0.07, 0.33, 0.85):
            share = np.mean(score <= inside_a_level)
            assert population.up_to(inside_a_level).item() == pytest.approx(share, abs=0.004)


@pytest.mark.parametrize("name", ["bent", "vague", "molting", "lumped", "paused", "stages"])
def test_each_record_is_as_likely_as_the_likelihood_says(request, name):
    fit = request.getfixturevalue(name)
    rows, values, kind = np.arange(fit.records.height), fit.result.values[0], fit.observations.kind
    found = caught_like(fit, values, rows)
    lower, upper = map(found.up_to, score_range(fit, rows))
    is_resting = (kind == INACTIVE) | (fit.variant.lumped & np.isin(kind, (OLD, NEW)))
    chances = np.select(
        [is_resting, kind == OLD, kind == NEW, kind == SUSPENDED],
        [found.old + found.new, found.old, found.new, found.suspended],
        upper - lower,
    )
    np.testing.assert_allclose(chances, np.exp(fit.pointwise_log_likelihood()[0]), rtol=1e-5)


def test_the_mean_score_is_the_integral_of_the_distribution(paused):
    found = caught_like(paused, paused.result.values[0], np.arange(0, paused.records.height, 40))
    scores = (np.arange(1000) + 0.5) / 1000
    behind = np.mean([found.up_to(score) for score in scores], axis=0) / (1 - found.suspended)
    np.testing.assert_allclose(found.mean_score(), 1 - behind, atol=1e-4)


def test_those_caught_include_strays_and_the_population_does_not(bent, paused):
    caught, everyone = (estimates(bent.predict(days=60, caught=x)) for x in (True, False))
    assert everyone["p_old"] == pytest.approx(1, abs=1e-6)
    # Two records in three are not old.
    assert 1 - caught["p_old"] == pytest.approx(0.02 * 2 / 3, abs=0.006)
    late = estimates(paused.predict(days=280, caught=True))
    assert late["p_suspended"] == pytest.approx(0.25, abs=0.06)
    assert sum(late.values()) - late["expected_score"] == pytest.approx(1)


@pytest.mark.parametrize("name", ["bent", "vague", "molting", "lumped", "paused", "dated"])
def test_residuals_are_normal(request, name):
    residuals = request.getfixturevalue(name).residuals()["quantile_residual"]
    assert stats.kstest(residuals, "norm").pvalue > 0.01
    assert residuals.std() == pytest.approx(1, abs=0.08)


def test_residuals_show_that_the_published_model_is_wrong_where_the_default_is_right(bent_records):
    residuals = ph.fit(bent_records, **ML, type=2).residuals()["quantile_residual"]
    assert stats.kstest(residuals, "norm").pvalue < 1e-6


def test_days_late_are_counted_from_the_curve():
    table = ph.simulate(3000, trajectory=CURVE, truth=True, seed=2)
    late = ph.fit(table, **ML).residuals()["days_late"]
    assert (late - (table["true_start"] - 150)).abs().mean() < 1.2


@pytest.mark.parametrize("name", ["bent", "vague", "molting", "lumped", "paused"])
def test_replicated_counts_agree_with_the_records(request, name):
    fit = request.getfixturevalue(name)
    rows = np.arange(fit.records.height)
    counts = count_classes(fit, rows, 3 * rows // len(rows), 10)
    assert ("suspended" in counts.classes) == (name == "paused")
    for table in (counts.observed, counts.expected):
        assert table.sum() == pytest.approx(len(rows))
    assert (np.abs(counts.observed - counts.expected) < 2 + 3.5 * np.sqrt(counts.expected)).all()


@pytest.mark.parametrize("name", ["bent", "molting", "paused", "ml", "varying"])
def test_simulated_records_follow_the_predictions(request, name):
    fit = request.getfixturevalue(name)
    tables = pl.concat(fit.simulate(seed=seed) for seed in range(40))
    assert tables["day"].head(fit.records.height).equals(fit.records["day"])
    found = caught_like(fit, fit.result.values[0], np.arange(fit.records.height))
    score = tables["score"].to_numpy().reshape(40, -1)
    for simulated, expected in [
        (score == 0, found.old),
        (score <= 0.15, found.up_to(0.15)),
        (score <= 0.65, found.up_to(0.65)),
        (score == 1, found.new),
        (np.isnan(score), found.suspended),
    ]:
        for part in np.array_split((simulated - expected).T, 4):
            assert abs(part.mean()) < 3.5 * 0.5 / np.sqrt(part.size)


def test_simulated_animals_keep_their_own_start(ringed):
    table = ringed.simulate(seed=1)
    assert table.equals(ringed.simulate(seed=1))
    assert table["id"].equals(ringed.records["id"])
    again = ph.fit(table, **ML, id="id").summary()
    for name in ("start", "duration", "sd", "residual_sd"):
        row = again.row(by_predicate=pl.col("parameter") == name, named=True)
        assert abs(row["estimate"] - estimates(ringed.summary())[name]) < 3 * row["std_error"]


def test_simulated_juveniles_look_old_at_every_capture(recaught):
    table = recaught.with_columns(score=pl.col("score") * (pl.col("id") % 5 > 0))
    fit = ph.fit(table, **ML, id="id")
    late = pl.concat(
        fit.simulate(seed=seed).filter(pl.col("day") > 185).with_columns(seed=seed)
        for seed in range(30)
    )
    twice = late.filter(pl.len().over("id", "seed") == 2).group_by("id", "seed")
    old = twice.agg(old=(pl.col("score") == 0).sum())["old"]
    assert (old == 2).mean() > 0.1 > (old == 1).mean()


def test_simulated_records_are_as_vague_as_the_real_ones(vague, stages):
    table = pl.concat(vague.simulate(seed=seed) for seed in range(10))
    assert table["score"].is_null().mean() == pytest.approx(1 / 3, abs=0.03)
    assert table.filter(state="inactive")["score"].is_null().all()
    coats = pl.concat(stages.simulate(seed=seed) for seed in range(10))["stage"]
    shares = [np.mean((coats == name).to_numpy()) for name in stages.reading.stages]
    assert shares == pytest.approx(np.bincount(stages.records["stage"]) / 400, abs=0.03)


def test_stage_dates_are_simulated_and_checked_as_dates(dated):
    assert dated.has_stage_dates
    real, simulated = (
        table.group_by("score").agg(mean=pl.mean("day"), sd=pl.std("day")).sort("score")
        for table in (dated.records, pl.concat(dated.simulate(seed=seed) for seed in range(20)))
    )
    np.testing.assert_allclose(simulated, real, atol=1.2)
    assert dated.residuals()["days_late"].mean() == pytest.approx(0, abs=0.3)
    panel = dated.plot("states").axes[0]
    assert len(panel.lines) == 4
    for line, points in zip(panel.lines, panel.collections, strict=True):
        days, observed = np.array(points.get_offsets()).T
        assert np.abs(np.interp(days, *line.get_data()) - observed).max() < 0.12


def test_each_animal_has_its_own_start(ringed, recaught):
    animals = ringed.animals(seen_once=True).join(recaught.unique("id"), on="id")
    assert animals["true_start"].is_between(animals["lower"], animals["upper"]).mean() > 0.88
    assert animals["std_error"].min() < 4


def test_the_plot_draws_the_curve_and_its_skewed_interval(bent):
    early, late, mean = (line.get_xydata() for line in bent.plot().axes[0].lines)
    truth = 150 + 65 * np.interp(mean[:, 1], SCORES, TIMES)
    assert np.abs(mean[:, 0] - truth).max() < 3
    ends = stats.gamma.ppf([0.025, 0.975], 4, scale=5) - 20
    for line, end in zip((early, late), ends, strict=True):
        assert np.median(line[:, 0] - truth) == pytest.approx(end, abs=2)


def test_the_plot_marks_strays_and_suspended_wings(bent, paused):
    def marks(fit, name):
        (found,) = (x for x in fit.plot().axes[0].collections if x.get_label() == name)
        return np.array(found.get_offsets())

    day, score = marks(bent, "Looks stray").T
    assert len(day) == bent.residuals()["stray"].sum() > 30
    assert (np.abs(day - 150 - 65 * np.interp(score, SCORES, TIMES)) > 12).all()
    assert set((9 * marks(paused, "Suspended")[:, 1]).round(6)) == set(range(1, 9))


def test_influence_and_intervals_keep_the_season_effects():
    years = {"covariates": {"year": range(6)}, "group_sd": {"start:year": 8}}
    table = ph.simulate(300, **years, seed=3)
    arguments = ML | {"season": "year", "clusters": False}
    fit = ph.fit(table, **arguments)
    worst = fit.influence().row(0, named=True)
    without = ph.fit(table.filter(pl.int_range(pl.len()) != worst["row"] - 1), **arguments)
    wald, resampled = fit.summary(), fit.summary(intervals="bootstrap", replicates=20)
    for name, error in wald.select("parameter", "std_error").rows()[:3]:
        change = estimates(without.summary())[name] - estimates(wald)[name]
        assert worst[name] == pytest.approx(change, abs=0.15 * error)
    assert resampled["lower"][2] < wald["estimate"][2] < resampled["upper"][2]


def test_a_published_type_says_that_it_scores_suspended_wings_as_they_stand():
    table = ph.simulate(200, suspended=0.2, seed=1).with_row_index("row", 1)
    fit = ph.fit(table, date="day", feathers="feathers", masses="equal", type=2, method="ml")
    (note,) = (finding for finding in fit.warnings if finding.code == "suspended_molt")
    assert note.rows == tuple(table.filter(pl.col("feathers").str.contains("^5+0+$"))["row"])


def test_the_report_describes_what_was_fitted(paused, dated, ml, tmp_path):
    flexible, dates, published = (
        html.unescape(fit.report(tmp_path / "report.html").read_text("utf-8"))
        for fit in (paused, dated, ml)
    )
    for words in (
        "ordered levels",
        "skewed",
        "none growing",
        "penalised",
        "logit swapped",
        "clustering of records",
    ):
        assert words in flexible
        assert words not in published
    assert "steady rate" in published
    assert "steady rate" not in flexible
    assert "the dates on which each animal reached" in dates


@pytest.fixture(scope="module")
def rivals(birds):
    table = birds.with_columns(noise=np.random.default_rng(0).choice(list("abc"), birds.height))
    formulas = ("1", "sex", "sex + noise")
    return {formula: ph.fit(table, **ML, start=formula) for formula in formulas}


def test_fits_with_different_formulas_are_compared(rivals):
    assert ph.compare(rivals)["model"].to_list()[::2] == ["sex", "1"]


def test_a_posterior_cross_validates_as_its_maximum_suggests(rivals, birds, tmp_path):
    sampling = {"method": "bayes", "chains": 1, "draws": 400, "seed": 1, "progress": False}
    fit = ph.fit(birds, **ML | sampling, start="sex")
    # Stone (1977): leaving one out and AIC agree in large samples.
    assert fit.loo().elpd == pytest.approx(-rivals["sex"].aic / 2, abs=3)
    loaded = ph.load(fit.save(tmp_path / "fit"))
    assert loaded.loo().elpd == fit.loo().elpd
    assert loaded.summary().equals(fit.summary())


def test_a_trend_is_preferred_to_the_season_effects_that_would_absorb_it():
    years = {"covariates": {"year": range(12)}, "effects": {"start:year": 1.5}}
    table = ph.simulate(1200, **years, seed=1)
    level, trend = (ph.fit(table, **ML, season="year", start=x) for x in ("1", "year"))
    # Eleven contrasts of seasons give way to one slope.
    assert trend.parameter_count - level.parameter_count == pytest.approx(1, abs=0.5)
    assert level.aic > trend.aic + 2
    assert 3 < trend.parameter_count < len(trend.parameters) / 2
    assert ph.likelihood_ratio_test(level, trend)["p_value"].item() < 1e-4


def test_nested_fits_get_a_wald_test(rivals, birds):
    effect = rivals["sex"].summary().filter(parameter="start:sex[T.M]")
    estimate, error = effect.select("estimate", "std_error").row(0)
    statistic, freedom, _ = ph.likelihood_ratio_test(rivals["sex"], rivals["1"]).row(0)
    assert (statistic, freedom) == pytest.approx(((estimate / error) ** 2, 1), rel=1e-3)
    held = ph.fit(birds, **ML, start="sex", fixed={"start:sex[T.M]": 8})
    statistic = ph.likelihood_ratio_test(held, rivals["sex"])["statistic"].item()
    assert statistic == pytest.approx(((estimate - 8) / error) ** 2, rel=1e-3)
    _, freedom, chance = ph.likelihood_ratio_test(rivals["sex"], rivals["sex + noise"]).row(0)
    assert freedom == 2
    assert chance > 0.05


def test_other_scales_and_penalised_differences_are_refused(rivals, birds):
    with pytest.raises(ph.DataError, match=r"how scores are read \(in levels and exactly\)"):
        ph.compare([rivals["1"], ph.fit(birds, **ML, type=2)])
    with pytest.raises(ph.DataError, match="different levels"):
        ph.compare([rivals["1"], ph.fit(birds, **ML, precision=0.1)])
    steady = ph.fit(birds, **ML, trajectory="linear")
    assert ph.compare([rivals["1"], steady]).height == 2
    with pytest.raises(ph.DataError, match="no simple test"):
        ph.likelihood_ratio_test(steady, rivals["1"])


@pytest.mark.parametrize(
    ("record", "keys"),
    [(Specification, schema.SPECIFICATION), (Variant, schema.VARIANT), (Levels, schema.LEVELS)],
)
def test_every_field_of_a_model_is_saved(record, keys):
    assert {field.name for field in dataclasses.fields(record)} == keys.keys()


def test_loading_chooses_nothing_again(ringed, tmp_path, monkeypatch):
    path = ringed.save(tmp_path / "fit")
    for name in ("choose_levels", "one_record_a_day", "with_season_effects"):
        monkeypatch.delattr(f"phenomolt.molt.density.flexible.{name}")
    loaded = ph.load(path)
    assert loaded.variant == ringed.variant
    assert loaded.parameters.smoothness == ringed.parameters.smoothness
    assert "the same animal on the same day" in loaded.dropped["reason"]
    assert loaded.likelihood.evaluate(ringed.result.values[0])[0] == ringed.log_likelihood


@pytest.mark.parametrize("change", [{"step": 3}, {"edges": [0, 1]}, {"duration_nodes": 10**9}])
def test_damaged_levels_are_refused(ringed, tmp_path, change):
    saved = storage.read(ringed.save(tmp_path / "fit"))
    variant = saved.settings["variant"]
    settings = saved.settings | {"variant": variant | {"levels": variant["levels"] | change}}
    storage.save(dataclasses.replace(saved, settings=settings), tmp_path / "fit")
    with pytest.raises(ph.DataError, match="damaged"):
        ph.load(tmp_path / "fit")
