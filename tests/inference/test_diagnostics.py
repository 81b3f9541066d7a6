import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from phenomolt import DataError
from phenomolt.inference import summarize
from phenomolt.results.uncertainty import Draws


def autoregressive(seed, chains, draws, correlation):
    noise = np.random.default_rng(seed).normal(size=(chains, draws))
    return lfilter([1], [1, -correlation], noise)


@given(
    seed=st.integers(0, 10_000),
    chains=st.integers(2, 5),
    draws=st.integers(20, 700),
    correlation=st.floats(-0.8, 0.99),
    shift=st.sampled_from([0, 3]),
    decimals=st.sampled_from([0, 12]),
)
def test_matches_arviz(seed, chains, draws, correlation, shift, decimals):
    values = autoregressive(seed, chains, draws, correlation).round(decimals)
    values[0] += shift
    row = summarize({"x": values}, level=0.8).row(0, named=True)
    assert row == {
        "parameter": "x",
        "estimate": pytest.approx(values.mean()),
        "std_error": pytest.approx(values.std(ddof=1)),
        "lower": pytest.approx(np.quantile(values, 0.1)),
        "upper": pytest.approx(np.quantile(values, 0.9)),
        "ess_bulk": pytest.approx(array_stats.ess(values, method="bulk")),
        "ess_tail": pytest.approx(array_stats.ess(values, method="tail", prob=(0.05, 0.95))),
        "r_hat": pytest.approx(array_stats.rhat(values)),
    }


@given(seed=st.integers(0, 10_000), draws=st.integers(2, 300), decimals=st.sampled_from([0, 12]))
def test_estimates_of_columns_match_numpy(seed, draws, decimals):
    values = np.random.default_rng(seed).normal(size=(draws, 3)).round(decimals)
    expected = [values.mean(0), values.std(0, ddof=1), *np.quantile(values, [0.05, 0.95], axis=0)]
    assert Draws(values).summarize(values, 0.9) == pytest.approx(np.array(expected))


def test_very_slow_chains_stay_close_to_arviz():
    values = autoregressive(1, 4, 40_000, 0.9998)
    found = summarize({"x": values})["ess_bulk"].item()
    assert found == pytest.approx(array_stats.ess(values, method="bulk"), rel=0.01)


def test_constants_and_single_draws_have_no_diagnostics():
    assert summarize({"x": np.full((4, 50), 0.1)}).row(0) == ("x", 0.1, 0, 0.1, 0.1, *[None] * 3)
    assert summarize({"x": np.array([[1.0], [3.0]])}).row(0)[5:] == (None,) * 3
    assert summarize({}).shape == (0, 8)


def test_refuses_a_level_in_percent():
    with pytest.raises(DataError, match="between 0 and 1"):
        summarize({"x": np.zeros((2, 10))}, level=95)
