import polars as pl
import pytest

import phenomolt as ph


def codes(table, **arguments):
    fit = ph.fit(
        table, date="day", score="score", id="id", type=2, capture="equal", seed=1, **arguments
    )
    return {finding.code for finding in fit.warnings}


@pytest.mark.parametrize("seed", range(5))
def test_different_paces_point_to_vary_duration(seed):
    design = {"captures": 1200, "population": 300, "residual_sd": 2, "seed": seed}
    assert "durations_vary" in codes(ph.simulate(**design, duration_sd=6), method="ml")
    assert "durations_vary" not in codes(ph.simulate(**design), method="ml")


def test_one_uninformative_recapture_points_to_total_sd():
    table = ph.simulate(captures=300, seed=1).sort("day")
    table = table.with_columns(id=pl.int_range(pl.len()).clip(1))
    assert "spreads_confounded" in codes(table)
    assert not codes(ph.simulate(captures=300, population=900, residual_sd=2, seed=1)) - {
        "same_day_records"
    }
