"""Probabilities against enumeration, and posteriors' gradients against finite differences."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import phenomolt as ph

TIMING = {"start": 150.0, "duration": 60.0, "sd": 12.0}
NODES, NODE_WEIGHTS = np.polynomial.legendre.leggauss(12)
STAGES = ["white", "patchy", "mottled", "brown"]


def probability(day, state, score, parameters, **arguments):
    table = pl.DataFrame({"day": [day], "state": [state], "score": pl.Series([score], dtype=float)})
    model = ph.MoltModel(table, date="day", state="state", score="score", **arguments)
    return np.exp(model.log_likelihood(parameters))


@pytest.mark.parametrize("day", [140.0, 180.0, 215.0])
@pytest.mark.parametrize(
    ("arguments", "states", "extra"),
    [
        ({"type": 1}, ["old", "new"], {}),
        ({"type": 1, "lumped": True}, ["inactive"], {}),
        ({"type": 2}, ["old", "new"], {}),
        ({"type": 2, "lumped": True}, ["inactive"], {}),
        ({"type": 12}, ["old", "new"], {}),
        ({"type": 12, "lumped": True}, ["inactive"], {}),
        ({"type": 3}, [], {}),
        ({"type": 4}, ["new"], {}),
        ({"type": 5}, ["old"], {}),
        (
            {"type": 2, "vary_duration": True},
            ["old", "new"],
            {"duration_sd": 8, "correlation": 0.4},
        ),
        ({"type": 3, "vary_duration": True}, [], {"duration_sd": 8, "correlation": -0.4}),
    ],
)
def test_probabilities_sum_to_one(day, arguments, states, extra):
    parameters = TIMING | extra
    resting = sum(probability(day, state, None, parameters, **arguments) for state in states)
    if arguments["type"] != 1:
        densities = [
            probability(day, "active", y, parameters, **arguments) for y in (NODES + 1) / 2
        ]
        assert resting + densities @ NODE_WEIGHTS / 2 == pytest.approx(1, abs=1e-8)
    if arguments["type"] in (1, 12):
        unscored = probability(day, "active", None, parameters, **arguments)
        assert resting + unscored == pytest.approx(1, abs=1e-12)


# The default model's mixture of normals is itself off the normal by up to 0.002.
@pytest.mark.parametrize(("kind", "error"), [(1, None), ("auto", 0.003)])
def test_stages_are_an_ordered_probit(kind, error):
    def stage(name):
        table = pl.DataFrame({"day": [170.0], "coat": [name]})
        model = ph.MoltModel(table, date="day", state="coat", stages=STAGES, type=kind)
        return np.exp(model.log_likelihood(TIMING | {"cut[1]": 0.3}))

    reached = stats.norm.cdf(170, 150 + 60 * np.array([-np.inf, 0, 0.3, 1, np.inf]), 12)
    assert list(map(stage, STAGES)) == pytest.approx(-np.diff(reached), abs=error)


@given(st.floats(-3000, 3000), st.floats(0.5, 50))
def test_far_tails_match_scipy(day, sd):
    table = pl.DataFrame({"day": [day, day], "score": [0.0, 1.0]})
    value = ph.MoltModel(table, date="day", score="score", type=2).log_likelihood(
        TIMING | {"sd": sd}
    )
    expected = stats.norm.logsf(day, 150, sd) + stats.norm.logcdf(day, 210, sd)
    assert value == pytest.approx(expected, rel=1e-11, abs=1e-11)


@pytest.fixture(scope="module")
def table():
    records = ph.simulate(
        captures=240,
        population=150,
        residual_sd=2,
        covariates={
            "sex": ["F", "M"],
            "site": list("abcde"),
            "mass": lambda r, n: r.normal(size=n),
        },
        seed=3,
        **TIMING,
    )
    stage = (pl.col("score") * 2).ceil().cast(int) + (pl.col("score") == 1)
    return records.with_columns(coat=stage.replace_strict(dict(enumerate(STAGES))))


VARIANTS = [
    *({"type": kind} for kind in (1, 2, 3, 4, 5, 12)),
    *({"type": kind, "lumped": True} for kind in (1, 2, 12)),
    *({"type": kind, "id": "id", "recaptures": "published"} for kind in (1, 2, 3, 4, 5, 12)),
    *({"type": kind, "id": "id"} for kind in (1, 2, 3, 4, 5, 12)),
    {"type": 2, "id": "id", "lumped": True, "capture": "equal"},
    {"type": 2, "id": "id", "lumped": True, "precision": 0.05},
    {"type": 3, "precision": 0.02},
    {"type": 5, "capture": "constant"},
    {"type": 2, "vary_duration": True, "sd": "sex"},
    {"type": 2, "vary_duration": True, "id": "id"},
    {"type": 2, "id": "id", "start": "mass", "duration": "sex + mass", "sd": "sex"},
    {"type": 2, "start": "sex", "duration": "sex + (1 | site)", "anchor": "midpoint"},
    {"type": 2, "start": "mass + (1 + mass + sex | site)", "sd": "(1 | site)"},
    {"type": 2, "fixed": {"duration": 61}, "priors": {"sd": "student_t(3, 10, 5)"}},
    {"type": 2, "priors": "paper_informative"},
    {"score": None, "state": "coat", "stages": STAGES, "id": "id"},
]


@pytest.mark.parametrize("arguments", VARIANTS, ids=str)
def test_posterior_gradient_matches_finite_differences(table, arguments):
    model = ph.MoltModel(table, **({"date": "day", "score": "score"} | arguments))
    density, centre = model.peak.target.density, model.initial_position
    noise = np.random.default_rng(0).normal(size=len(centre))
    far = centre + (25 if "vary_duration" in arguments else 150) * (
        np.array(model.peak.target.coordinate_names) == "start"
    )
    for position in (centre + 0.1 * noise, far):
        steps = 1e-6 * np.eye(len(position))
        (value,), (gradient,) = density.evaluate(position[None])
        above, below = (density.evaluate(position + side * steps)[0] for side in (1, -1))
        assert np.isfinite(value)
        assert gradient == pytest.approx((above - below) / 2e-6, rel=1e-5, abs=1e-7 * abs(value))


@pytest.mark.parametrize("arguments", VARIANTS, ids=str)
def test_units_add_up_to_the_whole(table, arguments):
    model = ph.MoltModel(table, **({"date": "day", "score": "score"} | arguments))
    likelihood, values = model.peak.target.likelihood, model.peak.values
    pointwise, counts = likelihood.pointwise(values)[0], likelihood.units.counts
    assert pointwise @ counts == pytest.approx(likelihood.evaluate(values)[0][0])
    chosen = np.array([7, 2, len(counts) - 1])
    assert likelihood.pointwise(values, chosen)[0] == pytest.approx(pointwise[chosen])
    weights = np.arange(len(counts)) % 3
    assert likelihood.reweighted(weights).evaluate(values)[0, 0] == pytest.approx(
        pointwise @ weights
    )
