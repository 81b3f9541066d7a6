"""Fits that the release saved in format 1 give what they gave then, also once saved again."""

import dataclasses
import json

import numpy as np
import pytest

import phenomolt as ph
from phenomolt import storage

MOLT = ["bayes-capture-curve", "bayes-groups", "many", "ml-stages", "ml-varying-durations"]


@pytest.fixture(params=["as saved", "saved again"])
def released(request, shared, tmp_path):
    def load(name):
        fit = ph.load(shared / "saved" / f"{name}.phenomolt")
        return fit if request.param == "as saved" else ph.load(fit.save(tmp_path / "again"))

    return load


def test_every_molt_sample_is_tested(shared):
    assert sorted(path.stem[5:] for path in (shared / "saved").glob("molt-*.json")) == MOLT


@pytest.mark.parametrize("name", MOLT)
def test_values_are_those_of_the_release(released, shared, name):
    fit = released(f"molt-{name}")
    expected = json.loads((shared / "saved" / f"molt-{name}.json").read_text())
    if "elpd" in expected:
        assert fit.loo().elpd == pytest.approx(expected.pop("elpd"), abs=1e-4)
    for method, columns in expected.items():
        table = getattr(fit, method)()
        assert table["parameter"].to_list() == columns.pop("parameter")
        for column, values in columns.items():
            found, wanted = table[column].to_numpy(), np.array(values, dtype=float)
            np.testing.assert_allclose(found, wanted, rtol=1e-6, err_msg=f"{method} {column}")


def test_the_groups_of_a_run_open_whole(released):
    fits = released("molt-many")
    starts = [fit.summary()["estimate"][0] for fit in fits.values()]
    assert starts == pytest.approx(fits.summary().filter(parameter="start")["estimate"].to_list())


def test_the_priors_are_those_that_were_in_force(released):
    def priors(name):
        return {x: str(prior) for x, prior in released(name).model.priors.items() if "[0" not in x}

    assert priors("molt-bayes-groups") == {
        "start": "flat from -246 to 697",
        "start:season": "normal(0, 32.63)",
        "duration": "flat from 0 to 366",
        "duration:sex[T.M]": "normal(0, 50)",
        "sd": "lognormal(0, 5) from 0",
        "start:sd(1|season)": "normal(0, 20) from 0",
    }
    assert priors("molt-ml-varying-durations") == {
        "start": "flat from -246 to 706",
        "duration": "flat from 0 to 366",
        "sd": "normal(0, 50) from 0",
        "residual_sd": "normal(0, 10) from 0.3",
        "duration_sd": "normal(0, 20) from 0",
        "correlation": "flat from -1 to 1",
    }


def test_loading_learns_and_estimates_nothing(recaught, tmp_path, monkeypatch):
    formulas = {"start": "poly(true_start, 2)", "duration": "ns(true_start, 2)"}
    fit = ph.fit(recaught, date="day", score="score", id="id", **formulas, method="ml")
    path = fit.save(tmp_path / "fit")
    for name in ("formulas.design.learn_coding", "molt.saved.format_1.estimate_effort"):
        monkeypatch.delattr(f"phenomolt.{name}")
    monkeypatch.setattr("phenomolt.molt.spec.parameters.LEAST_RESIDUAL_SD", 1.0)
    loaded = ph.load(path)
    assert loaded.model.priors == fit.model.priors
    assert loaded.predict({"true_start": [140, 400]}).equals(
        fit.predict({"true_start": [140, 400]})
    )
    assert loaded.likelihood.evaluate(fit.result.values[0])[0] == fit.log_likelihood


@pytest.mark.parametrize("place", ["settings", "variant", "record_options", "result"])
def test_an_unknown_setting_from_a_later_version_is_called_newer(ml, tmp_path, place):
    saved = storage.read(ml.save(tmp_path / "fit"))
    settings = saved.settings | {place: saved.settings[place] | {"moonlight": True}}
    storage.save(dataclasses.replace(saved, settings=settings, version="10.0.0"), tmp_path / "fit")
    with pytest.raises(ph.DataError, match=r"10.0.0 in a newer format.*moonlight.*Upgrade"):
        ph.load(tmp_path / "fit")
