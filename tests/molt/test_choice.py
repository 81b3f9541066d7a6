"""What the defaults read from the records, the faults that they withstand, and what is refused."""

import numpy as np
import polars as pl
import pytest

import phenomolt as ph
from phenomolt.molt.checks import two_molts as check

COLUMNS = {"date": "day", "score": "score"}


def ml(table, **arguments):
    return ph.fit(table, **(COLUMNS | {"method": "ml"} | arguments))


def estimates(fit):
    return dict(fit.summary().select("parameter", "estimate").rows())


def errors_from(fit, **truth):
    """The largest distance of an estimate from its truth, in standard errors."""
    rows = fit.summary().rows_by_key("parameter", named=True, unique=True)
    return max(abs(rows[x]["estimate"] - true) / rows[x]["std_error"] for x, true in truth.items())


def warnings(fit):
    return [finding.code for finding in fit.warnings if finding.severity == "warning"]


def finding(fit, code):
    (found,) = (finding for finding in fit.warnings if finding.code == code)
    return found


@pytest.fixture(scope="module")
def fair():
    return ph.simulate(captures=600, seed=1)


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        (["old", "active", "new"], 2),
        (["active"], 3),
        (["active", "new"], 4),
        (["old", "active"], 5),
    ],
)
def test_type_follows_the_classes_present(fair, states, expected):
    fit = ml(fair.filter(pl.col("state").is_in(states)))
    assert fit.model.variant.type == expected
    assert not warnings(fit)


def test_type_follows_the_scores_present(fair):
    some = ph.simulate(captures=600, lost_scores=0.5, seed=1)
    assert ml(some, state="state").model.variant.type == 12
    assert ml(fair, state="state", score=None).model.variant.type == 1
    with pytest.raises(ph.DataError, match="type=12"):
        ml(some, state="state", type=2)


@pytest.mark.parametrize(
    ("states", "expected"), [(["active"], 3), (["active", "new"], 4), (["old", "active"], 5)]
)
def test_lost_scores_do_not_hide_an_absent_class(states, expected):
    table = ph.simulate(captures=20_000, duration=65, lost_scores=0.3, seed=1)
    fit = ml(table.filter(pl.col("state").is_in(states)), state="state")
    assert fit.model.variant.type == expected
    assert errors_from(fit, duration=65) < 3
    assert estimates(fit)["duration"] == pytest.approx(65, rel=0.05)


@pytest.mark.parametrize("given", [np.int64(3), 3.0, "3"])
def test_any_spelling_of_a_type_is_obeyed(fair, given):
    assert ml(fair, type=given).model.variant.type == 3


def test_inactive_records_are_lumped(fair):
    codes = {"old": "inactive", "new": "inactive", "active": "active"}
    arguments = {"state": "state", "score": None, "codes": codes}
    assert ml(fair, **arguments).model.variant.lumped
    with pytest.raises(ph.DataError, match="inactive"):
        ml(fair, **arguments, type=1, lumped=False)


def test_unsampled_classes_are_counted(fair):
    fit = ml(fair, type=3)
    assert fit.dropped.height == (fair["state"] != "active").sum()
    assert fit.dropped["reason"].cast(str).str.contains("type 3").all()


@pytest.mark.parametrize(
    "truth",
    [
        {"captures": 150},
        {"captures": 1000, "duration": 75, "sd": 29},
        {"captures": 5000, "duration": 30, "sd": 15, "days": range(1, 366)},
    ],
)
def test_fair_samples_all_get_one_model(truth):
    models = (ph.MoltModel(ph.simulate(**truth, seed=seed), **COLUMNS) for seed in range(20))
    assert len({(str(model.variant), *model.parameters.names) for model in models}) == 1


def test_misclassified_weavers_do_not_inflate_the_sd(shared):
    path = shared / "data" / "molt" / "weavers_scored.csv"
    assert estimates(ml(path, type=2))["sd"] == pytest.approx(147, abs=1)
    default = ml(path)
    assert estimates(default)["sd"] < 50
    assert finding(default, "strays").cited.count > 300


def test_swapped_classes_are_strays():
    table = ph.simulate(captures=1000, misclassification=0.1, days=range(50, 320), seed=2)
    fit = ml(table)
    assert estimates(fit)["sd"] == pytest.approx(10, abs=1.5)
    assert errors_from(fit, start=150, duration=65) < 3


@pytest.mark.parametrize("seed", range(3))
def test_juveniles_scored_as_old_are_strays(seed):
    table = ph.simulate(captures=2000, start=190, duration=70, seed=seed)
    is_juvenile = np.random.default_rng(seed).random(2000) < 0.1
    table = table.with_columns(score=np.where(is_juvenile, 0, table["score"]))
    fit = ml(table)
    assert estimates(fit)["duration"] == pytest.approx(70, abs=4)
    is_late = table["day"].to_numpy() > 230
    assert (fit.residuals()["stray"].to_numpy() == is_juvenile)[is_late].mean() > 0.99


@pytest.mark.parametrize(("sd", "seed"), [(10, 0), (10, 1), (10, 2), (20, 0)])
def test_a_few_resting_birds_among_molting_ones_do_no_harm(sd, seed):
    table = ph.simulate(captures=3000, duration=39, sd=sd, seed=seed)
    molting = table.filter(state="active").sample(432, seed=seed)
    resting = table.filter(pl.col("state") != "active").sample(6, seed=seed)
    assert errors_from(ml(pl.concat([molting, resting])), duration=39) < 3


@pytest.fixture(scope="module")
def two_molts():
    spring = ph.simulate(captures=600, start=50, duration=45, days=range(1, 150), seed=1)
    autumn = ph.simulate(captures=800, start=200, duration=60, days=range(150, 366), seed=2)
    return pl.concat([spring.with_columns(molt=pl.lit("a")), autumn.with_columns(molt=pl.lit("b"))])


def test_two_molts_name_window(two_molts):
    for table, arguments in [
        (two_molts, {}),
        (two_molts.with_columns(mass=pl.int_range(1400).shuffle(1)), {"start": "mass"}),
        (two_molts, {"state": "state", "score": None}),
        (two_molts.filter(state="active"), {}),
    ]:
        with pytest.raises(ph.DataError, match="window"):
            ml(table, **arguments)
    assert "window" in finding(ml(two_molts, type=2), "two_molts").advice
    explained = estimates(ml(two_molts, start="molt", duration="molt"))
    assert explained["start:molt[T.b]"] == pytest.approx(150, abs=5)


def test_two_molts_are_seen_in_small_tables(two_molts):
    refused = 0
    for seed in range(20):
        try:
            assert finding(ml(two_molts.sample(80, seed=seed)), "wide_sd")
        except ph.DataError as error:
            refused += "window" in str(error)
    assert refused >= 15


@pytest.mark.parametrize("truth", [{"duration": 120, "sd": 5}, {"duration": 40, "sd": 40}])
def test_two_visits_to_one_molt_are_not_two_molts(truth):
    days = [*range(155, 175), *range(235, 255)]
    for seed in range(30):
        table = ph.simulate(captures=60, days=days, **truth, seed=seed)
        assert check.two_molts(ph.MoltModel(table, type=2, **COLUMNS).built.plain) is None


@pytest.mark.parametrize("steps", [5, 10])
def test_scores_rounded_to_old_and_new_are_warned_about(steps):
    table = ph.simulate(captures=3000, duration=70, seed=1)
    table = table.with_columns((pl.col("score") * steps).round() / steps)
    assert "type=1" in finding(ml(table, type=2), "coarse_scores").advice
    assert estimates(ml(table, type=1))["duration"] == pytest.approx(70 - 70 / steps, abs=2)
    # Molt can be seen only between the scores that round to old and to new.
    assert errors_from(ml(table), duration=70 - 70 / steps) < 3


def test_juveniles_without_scores_do_no_harm():
    table = ph.simulate(captures=1000, seed=1)
    is_juvenile = pl.int_range(pl.len()) % 10 == 0
    table = table.with_columns(state=pl.when(is_juvenile).then(pl.lit("old")).otherwise("state"))
    fit = ml(table, state="state", score=None)
    assert errors_from(fit, start=150, duration=65, sd=10) < 3


def test_two_juveniles_cannot_hide_behind_the_sd_that_they_would_inflate():
    table = ph.simulate(captures=60, days=range(1, 366), seed=1).select("day", "score")
    juveniles = pl.DataFrame({"day": [300, 330], "score": 0.0})
    fit = ml(pl.concat([table, juveniles], how="vertical_relaxed"))
    assert finding(fit, "strays").rows == (61, 62)
    assert estimates(fit)["sd"] < 15


def recaptured(animals):
    """Records of which just so many animals have two scores."""
    pairs = ph.simulate(captures=900, population=150, residual_sd=2, seed=1).filter(state="active")
    pairs = pairs.unique(["id", "day"], maintain_order=True).filter(pl.len().over("id") == 2)
    kept = pairs.filter(pl.col("id").rank("dense") <= animals)
    return pl.concat([ph.simulate(captures=400, seed=2).with_columns(pl.col("id") + 1000), kept])


@pytest.mark.parametrize(
    ("animals", "arguments", "capture", "note"),
    [
        (0, {}, "curve", "no_recaptures"),
        (1, {}, "curve", None),
        (0, {"type": 2}, "equal", "no_recaptures"),
        (1, {"type": 2}, "curve", "few_recaptures"),
        (4, {"type": 3}, "curve", "few_recaptures"),
        (5, {"type": 2}, "curve", None),
        (5, {"type": 1}, "equal", None),
        (5, {"recaptures": "published"}, "equal", None),
    ],
)
def test_capture_follows_the_recaptures(animals, arguments, capture, note):
    model = ph.MoltModel(recaptured(animals), id="id", **COLUMNS, **arguments)
    assert model.variant.capture == capture
    assert [finding.code for finding in model.findings] == [note] * bool(note)


@pytest.mark.parametrize(("kind", "capture"), [(2, "constant"), (3, "equal")])
def test_without_two_scores_there_is_no_curve(fair, kind, capture):
    twice = pl.concat([fair, fair.filter(state="active").head(9)])
    model = ph.MoltModel(twice, id="id", type=kind, **COLUMNS)
    assert model.variant.capture == capture
    assert [finding.code for finding in model.findings] == ["no_capture_curve"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"type": 6}, "`type` must be one of"),
        ({"type": 3, "lumped": True}, "Lumping applies"),
        ({"type": 1, "capture": "constant"}, "needs scores"),
        ({"type": 3, "capture": "constant"}, "no capture ratio"),
        ({"type": 2, "capture": "curve"}, "needs an id"),
        ({"id": "id", "recaptures": "published", "capture": "constant"}, "published"),
        ({"precision": 0}, "precision"),
        ({"method": "mcmc"}, "method"),
        ({"fixed": {"durations": 60}}, "Did you mean 'duration'"),
        ({"fixed": {"sd": -1}}, "positive"),
        ({"fixed": {"sd": "wide"}}, "not a number"),
        ({"init": {"speed": 1}}, "init names 'speed'"),
        ({"priors": {"sd": "gamma(1, 1)"}}, "not one of"),
        ({"priors": {"sd": "normal(1, 0)"}}, "positive spread"),
        ({"priors": {"sd": "uniform(-2, -1)"}}, "outside its range"),
        ({"priors": "jeffreys"}, "'paper'"),
    ],
)
def test_refusals_name_the_cause(arguments, cause):
    with pytest.raises(ph.DataError, match=cause):
        ml(recaptured(5), **arguments)


def test_a_misspelt_argument_is_named(fair):
    with pytest.raises(TypeError, match="Did you mean 'lumped'"):
        ml(fair, lump=True)
