import numpy as np
import polars as pl
import pytest

import phenomolt as ph

COLUMNS = {"date": "day", "score": "score"}
QUICK = {"seed": 1, "progress": False, "chains": 2, "draws": 300}
STAGES = ["white", "pale", "half", "dark", "brown"]


@pytest.fixture(scope="session")
def birds():
    return ph.simulate(
        captures=400, covariates={"sex": ["F", "M"]}, effects={"start:sex[T.M]": 8}, seed=1
    )


@pytest.fixture(scope="session")
def bayes(birds):
    return ph.fit(birds, **COLUMNS, type=2, start="sex", season_start="07-01", **QUICK)


@pytest.fixture(scope="session")
def ml(birds):
    return ph.fit(birds, **COLUMNS, type=2, start="sex", season_start="07-01", method="ml")


@pytest.fixture(scope="session")
def recaught():
    return ph.simulate(captures=400, population=300, residual_sd=2, capture=0.5, truth=True, seed=2)


@pytest.fixture(scope="session")
def curve(recaught):
    return ph.fit(recaught, **COLUMNS, type=2, id="id", capture="curve", **QUICK)


@pytest.fixture(scope="session")
def grouped():
    table = ph.simulate(
        captures=800, covariates={"site": list("abcdefgh")}, group_sd={"start:site": 6}, seed=3
    )
    return ph.fit(table, **COLUMNS, type=2, start="(1 | site)", **QUICK)


@pytest.fixture(scope="session")
def staged(birds):
    stage = np.searchsorted([0, 0.3, 0.7, 1 - 1e-9], birds["score"])
    table = birds.with_columns(coat=pl.Series(STAGES).gather(stage))
    return ph.fit(table, date="day", state="coat", stages=STAGES, type=1, method="ml")


@pytest.fixture(scope="session")
def varying():
    table = ph.simulate(captures=500, duration_sd=12, seed=4)
    return ph.fit(table, **COLUMNS, type=2, vary_duration=True, method="ml")


@pytest.fixture(scope="session")
def ringed(recaught):
    return ph.fit(recaught, **COLUMNS, id="id", method="ml")


@pytest.fixture(scope="session")
def paused():
    table = ph.simulate(800, suspended=0.25, covariates={"year": [1, 2, 3]}, seed=5)
    wings = {"feathers": "feathers", "masses": "equal"}
    return ph.fit(table, date="day", season="year", **wings, method="ml")


@pytest.fixture(scope="session")
def dated():
    table = ph.simulate(400, stage_dates=[0.1, 0.5, 0.9, 1], duration_sd=6, residual_sd=2, seed=6)
    return ph.fit(table, **COLUMNS, id="id", method="ml")


@pytest.fixture(
    params=["bayes", "ml", "curve", "grouped", "staged", "varying", "ringed", "paused", "dated"]
)
def any_fit(request):
    return request.getfixturevalue(request.param)
