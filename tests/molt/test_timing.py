"""Timing and the distribution of progress, against plain arithmetic and SciPy's quadrature."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special

from phenomolt import _core
from phenomolt.modeling.native import Predictor
from phenomolt.molt.density.native import Model

START, DURATION, SD, RESIDUAL, DURATION_SD, CORRELATION, *WEIGHTS, SLOPE, EFFECT = range(10)
VALUES = np.array([150, 60, 10, 3, 5, 0.3, -1, 0.5, 0.2, 4.0])
ONE, ZERO = -1, -2
EDGES = [0, 0.3, 1]


def model(patterns, weights=(ONE, *WEIGHTS, ONE), *, varies=True, **changes):
    return Model(
        parameter_count=len(VALUES),
        pattern_count=patterns,
        predictors=[Predictor(START), Predictor(DURATION), Predictor(SD)],
        lumped=False,
        precision=None,
        capture_edges=EDGES,
        capture_weights=list(weights),
        cuts=[],
        residual_sd=RESIDUAL,
        published=False,
        variation=(DURATION_SD, CORRELATION) if varies else None,
    )._replace(**changes)


def passage(values, progress):
    """The mean and SD of start + progress · duration + residual."""
    _, _, sd, residual, duration_sd, correlation = values[:6]
    coupling = correlation * sd * duration_sd
    covariance = np.array([[sd**2, coupling], [coupling, duration_sd**2]])
    mix = np.array([1, progress])
    return values[:2] @ mix, np.sqrt(mix @ covariance @ mix + residual**2)


def test_predictors_add_offsets_columns_and_group_effects():
    x, offset = np.array([0.0, 1, -2]), np.array([1.0, 0, 0.5])
    # The last parameter stands for a level that the fit has not seen.
    values = np.asfortranarray([[*VALUES, -7], [*(2 * VALUES), 1]])
    own = np.array([EFFECT, 10, EFFECT], np.uint32)
    predictors = [
        Predictor(START, offset, lookups=[(own, x + 1)]),
        Predictor(DURATION, columns=[(EFFECT, x), (SLOPE, x**2)]),
        Predictor(SD, offset, columns=[(SLOPE, x)]),
    ]
    timing = _core.MoltTiming(model(3, predictors=predictors), values)
    for draw, row in enumerate(values):
        duration = row[DURATION] + row[EFFECT] * x + row[SLOPE] * x**2
        assert timing.start[draw] == pytest.approx(row[START] + offset + row[own] * (x + 1))
        assert timing.duration[draw] == pytest.approx(duration)
        assert timing.sd[draw] == pytest.approx(row[SD] * np.exp(offset + row[SLOPE] * x))


@pytest.mark.parametrize("progress", [0, 0.4, 1])
def test_days_and_deviates_follow_the_sum_of_start_and_duration(progress):
    timing, days = _core.MoltTiming(model(1), VALUES[None]), np.array([120.0, 200])
    mean, sd = passage(VALUES, progress)
    assert (timing.day_at(progress).item(), timing.sd_at(progress).item()) == pytest.approx(
        (mean, sd)
    )
    deviates = timing.deviate(np.zeros(2, np.uint32), days, [progress, np.nan])
    assert deviates == pytest.approx([(120 - mean) / sd, np.nan], nan_ok=True)


def test_single_records_of_the_published_form_have_no_residual():
    assert _core.MoltTiming(model(1, published=True), VALUES[None]).sd_at(0) == VALUES[SD]


@given(
    seed=st.integers(0, 1000),
    ends=st.sampled_from([(ONE, ONE), (ZERO, ZERO), (ONE, ZERO)]),
    varies=st.booleans(),
    caught=st.booleans(),
)
def test_shares_and_means_match_quadrature(seed, ends, varies, caught):
    rng = np.random.default_rng(seed)
    # More results than one block of the vector kernel holds, in draws that straddle the blocks.
    values = VALUES * rng.uniform(0.7, 1.3, (9, len(VALUES)))
    values[:, START] = rng.uniform(140, 160, 9)
    days, progress = rng.uniform(130, 220, 11), rng.choice([0, 0.1, 0.3, 0.8, 1], (9, 11))
    timing = _core.MoltTiming(model(11, (ends[0], *WEIGHTS, ends[1]), varies=varies), values)
    found = timing.distribution(days, caught=caught)

    draw, row = rng.integers(9), rng.integers(11)
    own = values[draw] * np.where(np.arange(len(VALUES)) == DURATION_SD, varies, 1)
    weights = [ends[0] == ONE, *np.exp(own[WEIGHTS]), ends[1] == ONE] if caught else [1] * 4

    def population_below(x):
        if np.isinf(x):
            return float(x > 0)
        mean, sd = passage(own, x)
        return special.ndtr((mean - days[row]) / sd)

    def weight_below(x):
        pieces = zip(weights, pairwise([-np.inf, *EDGES, np.inf]), strict=True)
        return sum(
            weight * (population_below(min(high, x)) - population_below(min(low, x)))
            for weight, (low, high) in pieces
        )

    def below(x):
        return weight_below(x) / weight_below(np.inf)

    shares = [part[draw, row] for part in (found.old, found.active, found.new)]
    assert shares == pytest.approx([below(0), below(1) - below(0), 1 - below(1)], abs=1e-7)
    assert found.up_to(progress)[draw, row] == pytest.approx(below(progress[draw, row]), abs=1e-7)
    mean = integrate.quad(lambda x: 1 - below(x), 0, 1, points=[0.3])[0]
    assert found.mean_score()[draw, row] == pytest.approx(mean, abs=1e-4 if varies else 1e-7)


def test_molting_animals_far_out_of_season_are_at_the_nearer_end():
    timing = _core.MoltTiming(model(2, (ZERO, ONE, ONE, ZERO), varies=False), VALUES[None])
    found = timing.distribution(np.array([-850.0, 1210]), caught=True)
    assert found.active.tolist() == [[1, 1]]
    # The far tail of a normal is exponential, with a mean of variance / distance.
    lag = (VALUES[SD] ** 2 + VALUES[RESIDUAL] ** 2) / 1000 / VALUES[DURATION]
    assert np.abs(found.mean_score()[0] - [0, 1]) == pytest.approx([lag, lag], rel=1e-3)


def test_a_negative_duration_is_reported_and_counts_as_instant():
    values = np.where(np.arange(len(VALUES)) == DURATION, -5, VALUES)[None]
    timing = _core.MoltTiming(model(1, varies=False), values)
    found = timing.distribution(np.array([150.0]), caught=False)
    assert timing.duration == -5
    assert np.ravel([found.old, found.new, found.mean_score()]) == pytest.approx(0.5, abs=1e-4)


def test_no_draws_or_patterns_give_empty_results():
    for draws, patterns in [(0, 2), (2, 0)]:
        timing = _core.MoltTiming(model(patterns), np.tile(VALUES, (draws, 1)))
        found = timing.distribution(np.zeros(patterns), caught=True)
        assert found.mean_score().shape == found.up_to(0.5).shape == (draws, patterns)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda timing: _core.MoltTiming(model(2), VALUES[None, :3]),
        lambda timing: _core.MoltTiming(model(2), np.empty((1, 0))),
        lambda timing: timing.distribution(np.zeros(3), caught=True),
        lambda timing: timing.distribution(np.zeros(2), caught=True).up_to([0, 0, 0]),
        lambda timing: timing.deviate(np.array([2], np.uint32), np.zeros(1), 0),
        lambda timing: timing.deviate(np.zeros(2, np.uint32), np.zeros(1), 0),
    ],
)
def test_mismatched_shapes_are_errors(misuse):
    with pytest.raises(ValueError, match="inconsistent model"):
        misuse(_core.MoltTiming(model(2), VALUES[None]))
