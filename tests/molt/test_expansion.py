"""The cheap forms of a likelihood, against the likelihood itself."""

import numpy as np
import pytest

import phenomolt as ph
from phenomolt import _core
from phenomolt.inference import examine
from phenomolt.modeling import native
from phenomolt.modeling.expansion import Features, expanded_density

COLUMNS = {"date": "day", "score": "score"}
MASS = {"mass": lambda generator, count: generator.normal(0, 1, count)}


@pytest.fixture(scope="module")
def seasons():
    years = {"covariates": {"year": range(8)}, "group_sd": {"start:year": 4}}
    table = ph.simulate(1500, population=4000, residual_sd=2, **years, seed=1)
    return ph.MoltModel(table, **COLUMNS, id="id", season="year").peak


@pytest.mark.parametrize("seed", range(5))
def test_an_expansion_is_the_quadratic_in_its_features(seed):
    random = np.random.default_rng(seed)
    features = Features(np.ones(4), [1], [[0, 0], [2, 2, 1]])
    centre, slope, *rows = random.normal(size=(8, 6))
    hessian, values = np.add(rows, np.transpose(rows)), random.normal(size=(9, 4))
    plain = native.Expansion([1], [], list(features.products), centre, slope, hessian)
    offsets = features.at(values) - centre
    expected = offsets @ slope + np.sum(offsets @ hessian * offsets, axis=1) / 2
    np.testing.assert_allclose(_core.Expansion(plain).evaluate(values)[:, 0], expected)

    walled = _core.Expansion(
        plain._replace(ranges=[(0, -0.3, 0.3), (5, 0.1, 0.5)], rise=(np.eye(6), 2.0))
    )
    results, step = walled.evaluate(values), 1e-6 * random.normal(size=4)
    assert (results[:, 0] <= expected + 1e-9).all()
    assert (results[:, 0] < expected - 1).any()
    change = (walled.evaluate(values + step) - walled.evaluate(values - step))[:, 0] / 2
    np.testing.assert_allclose(results[:, 1:] @ step, change, rtol=1e-5)


def test_the_curvature_from_blocks_is_that_from_differences(seasons):
    density, position = seasons.target.density, seasons.mode.position
    assert expanded_density(seasons.target, position) is not density
    expected = examine(density, position).covariance
    scale = np.sqrt(np.outer(*[np.diag(expected)] * 2))
    np.testing.assert_allclose(seasons.mode.covariance / scale, expected / scale, atol=2e-3)


@pytest.mark.parametrize("seed", range(4))
def test_the_grid_agrees_with_the_records_one_by_one(seasons, seed):
    likelihood, random = seasons.target.likelihood, np.random.default_rng(seed)
    position = random.multivariate_normal(seasons.mode.position, seasons.mode.covariance, 1)
    values = seasons.target.values(position)
    step = 1e-6 * random.normal(size=values.shape)
    nearby = values + np.vstack([0 * step, step, -step])
    here, above, below = likelihood.pointwise(nearby) @ likelihood.units.counts
    (total, higher, lower), gradients = likelihood.evaluate(nearby)
    assert total == pytest.approx(here, abs=0.01)
    assert higher - lower == pytest.approx(above - below, abs=1e-7)
    assert gradients[0] @ step[0] == pytest.approx((higher - lower) / 2, rel=1e-4)


@pytest.mark.parametrize("model", [{"type": 2}, {}], ids=str)
def test_a_large_fit_takes_the_shortcut_and_agrees_with_the_exact_one(model):
    table = ph.simulate(4000, covariates=MASS, effects={"start:mass": 2}, seed=1)
    options = {**COLUMNS, **model, "start": "mass", "seed": 1, "draws": 500, "progress": False}
    quick, exact = (ph.fit(table, **options, exact=exact) for exact in (False, True))
    assert "an expansion of the likelihood" in quick.result.sampler
    assert "expansion" not in exact.result.sampler
    ours, truth = (fit.summary()[:4] for fit in (quick, exact))
    assert (abs(ours["estimate"] - truth["estimate"]) < 0.15 * truth["std_error"]).all()
    np.testing.assert_allclose(ours["std_error"], truth["std_error"], rtol=0.15)
