"""What a channel is called changes nothing but the names in the results."""

import numpy as np
import polars as pl
import pytest

from phenomolt import DataError, hsmm

NAMES = ["sojourn", "sojourn_depth", "initial", "transition", "mean_stay", "y.between", "a.sd"]


@pytest.fixture(scope="module")
def counts():
    model = hsmm.Model(
        channels={"y": "poisson"}, emissions={"y": {"rate": [2, 12]}}, stays={"rate": [9, 5]}
    )
    return model.simulate(400, seed=1)


@pytest.mark.parametrize("name", NAMES)
def test_fixed_holds_any_channel_under_nonparametric_sojourns(counts, name):
    plain, renamed = (
        hsmm.fit(
            counts.rename({"y": column}),
            channels={column: "poisson"},
            states=2,
            sojourn="nonparametric",
            fixed={f"{column}.rate[1]": 3},
        )
        for column in ("y", name)
    )
    assert renamed.model.emissions[name]["rate"][0] == pytest.approx(3)
    assert (renamed.log_likelihood, renamed.aic) == (plain.log_likelihood, plain.aic)


@pytest.mark.parametrize("name", NAMES)
def test_a_channel_takes_no_row_of_the_summary_from_another(counts, name):
    plain, renamed = (
        hsmm.fit(counts.rename({"y": column}), channels={column: "poisson"}, states=2).summary()
        for column in ("y", name)
    )
    assert renamed["parameter"].is_unique().all()
    assert renamed.drop("parameter").equals(plain.drop("parameter"))


def test_a_channel_that_clashes_with_the_stays_is_told_apart(counts):
    fixed = {"sojourn": [8, 4], "given_sojourn.rate[2]": 11}
    table = counts.rename({"y": "sojourn"})
    model = hsmm.fit(table, channels={"sojourn": "poisson"}, states=2, fixed=fixed).model
    assert model.stays["rate"] == pytest.approx([8, 4])
    assert model.emissions["sojourn"]["rate"] == pytest.approx([2, 11], abs=0.2)
    assert model.by_state().columns == ["state", "mean_stay", "given_sojourn.rate"]


def test_levels_that_look_like_parameters_are_only_levels():
    table = pl.DataFrame({"place": np.repeat(["x.sd", "y.between"], 30)})
    fit = hsmm.fit(table, channels={"place": "categorical"}, states=2, transitions="sequential")
    assert "place.p_y.between[1]" in fit.summary()["parameter"]
    assert "variance_floor" not in [warning.code for warning in fit.warnings]


def test_a_nonparametric_sojourn_is_never_left_free_when_asked_to_be_fixed(switching):
    with pytest.raises(DataError, match="can be fixed only if `init`"):
        hsmm.fit(switching.simulate(99), init=switching, sojourn="nonparametric", fixed=["sojourn"])
