import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from phenomolt import DataError
from phenomolt.inference import examine, maximize


def random_covariance(generator, dimension):
    """Strong correlations, and scales that differ by up to a million times."""
    root = generator.normal(size=(dimension, dimension + 1))
    scales = 10 ** generator.uniform(-3, 3, dimension)
    return (root @ root.T + 0.01 * np.eye(dimension)) * np.outer(scales, scales)


@given(seed=st.integers(0, 10_000), dimension=st.integers(1, 12))
def test_recovers_any_normal_from_far_away(shapes, seed, dimension):
    generator = np.random.default_rng(seed)
    covariance = random_covariance(generator, dimension)
    errors = np.sqrt(np.diag(covariance))
    mean = 100 * errors * generator.normal(size=dimension)
    mode = maximize(shapes.normal(mean, covariance), np.zeros(dimension))
    assert mode.converged
    assert np.abs((mode.position - mean) / errors).max() < 1e-3
    assert mode.standard_errors() == pytest.approx(errors, rel=1e-5)


@given(start=st.lists(st.floats(-50, 50), min_size=3, max_size=3))
def test_skewed_density_has_exact_standard_errors(shapes, start):
    counts = np.array([0.5, 20, 1e6])
    mode = maximize(shapes.log_gamma(counts), start)
    assert mode.position == pytest.approx(np.log(counts), abs=1e-3)
    assert mode.standard_errors() == pytest.approx(counts**-0.5, rel=1e-3)


def test_several_hundred_dimensions(shapes):
    counts = np.geomspace(1, 1e6, 400)
    mode = maximize(shapes.log_gamma(counts), np.zeros(400))
    assert mode.converged
    assert mode.standard_errors() == pytest.approx(counts**-0.5, rel=1e-3)


def test_takes_the_best_start_and_skips_impossible_ones(shapes):
    def two_peaks(x):
        return (
            (-((x[0] ** 2 - 4) ** 2) + x[0], -4 * x * (x**2 - 4) + 1) if x[0] < 9 else (-np.inf, x)
        )

    density = shapes.of(1, two_peaks)
    assert maximize(density, [[-2], [10], [3]]).position[0] == pytest.approx(2.0305, abs=1e-3)
    with pytest.raises(DataError, match="impossible at every starting value"):
        maximize(density, [[10], [np.nan]])


def test_leaves_a_saddle(shapes):
    density = shapes.of(
        2, lambda x: (-((x[0] ** 2 - 1) ** 2) - x[1] ** 2, [4 * x[0] * (1 - x[0] ** 2), -2 * x[1]])
    )
    mode = maximize(density, [0, 3])
    assert np.abs(mode.position) == pytest.approx([1, 0], abs=1e-4)
    assert np.isfinite(mode.standard_errors()).all()


IRREGULAR = {
    "unused": (lambda a, b: (-(b**2), 0, -2 * b), [False, True]),
    "ridge": (lambda a, b: (-((a + b) ** 2), -2 * (a + b), -2 * (a + b)), [False, False]),
    "curved ridge": (
        lambda a, b: (-((a * b - 5) ** 2), -2 * b * (a * b - 5), -2 * a * (a * b - 5)),
        [False, False],
    ),
    "at infinity": (lambda a, b: (-np.exp(-a) - b**2, np.exp(-a), -2 * b), [False, True]),
    "jointly at infinity": (
        lambda a, b: (
            -np.exp(b - a) - (a + b) ** 2,
            np.exp(b - a) - 2 * (a + b),
            -np.exp(b - a) - 2 * (a + b),
        ),
        [False, False],
    ),
    "on a boundary": (lambda a, b: (-a - b**2 if a > 0 else -np.inf, -1, -2 * b), [False, True]),
}


@pytest.mark.parametrize("name", IRREGULAR)
def test_irregular_directions_are_marked_and_the_rest_stay_usable(shapes, name):
    part, estimable = IRREGULAR[name]

    def function(x):
        value, *gradient = part(x[0], x[1])
        return value - (x[2] - 7) ** 2 / 18, [*gradient, (7 - x[2]) / 9]

    mode = maximize(shapes.of(3, function), [1, 2, 3])
    assert mode.converged
    assert mode.value == pytest.approx(0, abs=1e-5)
    assert np.isfinite(mode.standard_errors()).tolist() == [*estimable, True]
    assert np.isfinite(mode.covariance).all()
    assert (mode.position[2], mode.standard_errors()[2]) == pytest.approx((7, 3), rel=1e-3)


def test_a_combination_across_a_ridge_is_estimable(shapes):
    mode = maximize(shapes.of(2, lambda x: (-(x.sum() ** 2) / 8, [-x.sum() / 4] * 2)), [1, 2])
    assert mode.standard_errors(np.array([[1.0, 1], [1, -1]])) == pytest.approx([2, np.inf])


def test_an_endless_slope_gives_finite_numbers(shapes):
    mode = maximize(shapes.of(2, lambda x: (x[0] - x[1] ** 2, [1, -2 * x[1]])), [0, 1])
    assert not np.isfinite(mode.standard_errors())[0]
    assert np.isfinite([mode.value, *mode.position, *mode.covariance.flat]).all()


def test_a_similar_mode_shortens_the_climb(shapes):
    covariance = random_covariance(np.random.default_rng(0), 8)
    errors = np.sqrt(np.diag(covariance))
    near, density = (
        maximize(shapes.normal(0 * errors, covariance), errors),
        shapes.normal(errors, covariance),
    )
    visited = []

    def counted(position):
        visited.append(position)
        (value,), (gradient,) = density.evaluate(position[None])
        return value, gradient

    steps = []
    for lender in (near, None):
        visited.clear()
        mode = maximize(shapes.of(8, counted), near.position, near=lender, curvature=False)
        assert mode.position == pytest.approx(errors, rel=1e-3)
        steps.append(len(visited))
    assert steps[0] < steps[1]


def test_examines_a_given_point_without_moving_it(shapes):
    mode = examine(shapes.log_gamma([4]), np.log([9.0]))
    assert not mode.converged
    assert mode.standard_errors() == pytest.approx([1 / 3])


def test_nothing_to_move(shapes):
    assert maximize(shapes.of(0, lambda x: (-3, x)), np.empty((1, 0))).value == -3


def test_refuses_too_many_parameters(shapes):
    with pytest.raises(DataError, match="5,000 parameters"):
        maximize(shapes.log_gamma(np.ones(5000)), np.zeros(5000))
