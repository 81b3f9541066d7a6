"""Fits in files, in pickles and from the first release."""

import copy
import json
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import phenomolt as ph
from phenomolt import DataError, hsmm, storage


@pytest.mark.parametrize("name", ["seasons-bayes", "seasons-each"])
def test_fits_of_the_release_give_their_values(shared, name, tmp_path):
    expected = json.loads((shared / f"saved/{name}.json").read_text())
    released = ph.load(shared / f"saved/{name}.phenomolt")
    for fit in (released, ph.load(released.save(tmp_path / "again.phenomolt"))):
        summary = fit.summary()
        for column, values in expected["summary"].items():
            wanted = values if column == "parameter" else pytest.approx(values, rel=1e-9)
            assert summary[column].to_list() == wanted
        assert [str(start) for start in fit.seasons()["start"]] == expected["season_starts"]


def test_a_users_family_in_format_1_keeps_its_standard_errors():
    fit = ph.load(Path(__file__).with_name("format_1") / "custom.phenomolt")
    errors = dict(fit.summary()["parameter", "std_error"].rows())
    # The states were known, so the errors are those of a plain sample.
    values = fit.decode().filter(given_state=1)["y"]
    error = values.std(ddof=0) / np.sqrt(values.len())
    assert [errors["y.mean[1]"], errors["y.sd[1]"]] == pytest.approx(
        [error, error / 2**0.5], rel=1e-3
    )


@pytest.fixture(scope="module")
def options(seasonal):
    return {"channels": seasonal.channels, "transitions": "sequential", "id": "id", "time": "time"}


@pytest.fixture(scope="module")
def fit(tagged, options):
    return hsmm.fit(
        tagged.filter(pl.col("time").dt.day() != 9), states=3, origin="05-20", **options
    )


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda thing: pickle.loads(pickle.dumps(thing))])
def test_fits_and_models_can_be_pickled_and_copied(clone, fit, tagged, options, seasonal):
    assert clone(seasonal).simulate(50, seed=1).equals(seasonal.simulate(50, seed=1))
    for original in (fit, hsmm.fit_each(tagged, states=2, **options)):
        # Once before its results are cached, and once after.
        for _ in range(2):
            twin = clone(original)
            assert twin.summary().equals(original.summary())
            assert twin.seasons().equals(original.seasons())
    assert clone(fit).decode(tagged).equals(fit.decode(tagged))


def test_loading_neither_reads_nor_lays_out_the_rows_again(fit, tmp_path, monkeypatch):
    path = fit.save(tmp_path / "fit.phenomolt")
    monkeypatch.delattr("phenomolt.tables.Table.open")
    monkeypatch.delattr("phenomolt.hsmm.data.steps.Rows.cite")
    monkeypatch.setattr("phenomolt.hsmm.data.steps.JITTER", -1)
    assert ph.load(path).seasons().equals(fit.seasons())


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("steps", lambda steps: steps * 10**6),
        ("steps", lambda steps: steps[::-1]),
        ("bounds", lambda bounds: bounds + 1),
        ("row_bounds", lambda bounds: bounds[:-1]),
        ("coordinates", lambda coordinates: coordinates[1:]),
        ("constraints", lambda table: table[:, 1:]),
    ],
)
def test_arrays_that_do_not_fit_together_are_refused(fit, tmp_path, name, change):
    saved = fit.pack()
    saved.arrays[name] = change(saved.arrays[name])
    with pytest.raises(DataError, match="not a complete saved fit"):
        ph.load(storage.save(saved, tmp_path / "fit.phenomolt"))
