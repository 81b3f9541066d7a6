"""Building a model fits nothing, and what is fitted depends only on what it should."""

import copy
import pickle

import numpy as np
import pytest
from scipy import stats

import phenomolt as ph
from phenomolt.molt.density.model import build
from phenomolt.molt.spec.specification import Specification
from phenomolt.records import RecordOptions, prepare

COLUMNS = {"date": "day", "score": "score", "id": "id"}
TRUTH = {"start": 150, "duration": 65, "sd": 10, "residual_sd": 2, "capture_ratio": 0.5}


@pytest.fixture(scope="module")
def table():
    covariates = {"mass": lambda rng, count: rng.normal(size=count)}
    return ph.simulate(
        400, population=200, residual_sd=2, capture=0.5, covariates=covariates, seed=2
    )


def test_building_and_evaluating_start_no_optimisation(table, monkeypatch):
    monkeypatch.delattr("phenomolt._core.climb")
    records = prepare(table, RecordOptions(**COLUMNS))
    model = build(records, Specification(capture="constant"))
    assert model.variant.needs_effort
    assert np.isfinite(model.log_likelihood(TRUTH))


@pytest.mark.parametrize("kind", ["auto", 2, 5])
def test_a_maximum_does_not_depend_on_priors(table, kind):
    def summary(**priors):
        return ph.fit(table, **COLUMNS, type=kind, method="ml", priors=priors).summary()

    # In the default model the prior of sd is a penalty.
    spread = {} if kind == "auto" else {"sd": "lognormal(4, 0.1)"}
    assert summary(duration="normal(100, 1)", **spread).equals(summary())


@pytest.mark.parametrize("kind", ["auto", 2])
def test_the_models_likelihood_is_the_one_that_is_maximised(table, kind):
    priors = {"duration": "normal(99, 1)"}
    model = ph.MoltModel(table, **COLUMNS, type=kind, capture="constant", priors=priors)
    fit = model.fit(method="ml")
    estimates = {name: fit.named[name].item() for name in model.parameters.names}
    assert model.log_likelihood(estimates) == pytest.approx(fit.log_likelihood)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_model_can_be_copied_after_use(table, duplicate):
    model = ph.MoltModel(table, **COLUMNS, type=2, start="ns(mass, 2)")
    position, fit = model.initial_position, model.fit(method="ml")
    assert np.isfinite(model.logdensity_fn(position))
    np.testing.assert_array_equal(duplicate(model).initial_position, position)
    assert duplicate(model).fit(method="ml").summary().equals(fit.summary())
    assert duplicate(fit).animals().equals(fit.animals())


def test_a_prior_on_a_capture_ratio_is_about_the_ratio_itself(table):
    priors = {"capture_ratio": "truncated_normal(1, 0.5, 0, 2)"}
    fixed = {name: TRUTH[name] for name in ("start", "duration", "sd")}
    model = ph.MoltModel(
        table, date="day", score="score", type=2, capture="constant", fixed=fixed, priors=priors
    )
    target, grid = model.peak.target, np.linspace(-15, 3, 4001)[:, None]
    values = target.values(grid)
    log_prior = target.density.evaluate(grid)[0] - target.likelihood.evaluate(values)[0]
    ratio = model.constrain(grid)["capture_ratio"]
    spread = np.sqrt(np.cov(ratio, aweights=np.exp(log_prior), bias=True))
    assert spread == pytest.approx(stats.truncnorm(-2, 2, 1, 0.5).std(), rel=1e-3)
