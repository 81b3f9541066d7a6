"""Sampling effort against a slow twin, and against the values that format 1 relies on."""

from itertools import product

import numpy as np
import polars as pl
import pytest
from scipy import special

import phenomolt as ph
from phenomolt import _core
from phenomolt.molt.density.effort import estimate_effort
from phenomolt.molt.density.observations import seasons_of

POINT = {"start": 150, "duration": 60, "sd": 10, "residual_sd": 3, "capture_ratio": 0.3}
VARYING = {"duration_sd": 7, "correlation": -0.4}


def captures():
    """Two seasons of 60 animals, each caught from one to five times on days a week apart."""
    rows = [
        (animal, 2000 + animal % 2, 110 + 7 * ((5 * animal + 3 * capture) % 19), np.sin(animal))
        for animal in range(120)
        for capture in range([1, 1, 2, 1, 3, 5, 2, 1, 4][animal % 9])
    ]
    table = pl.DataFrame(rows, ["id", "year", "day", "x"], orient="row")
    return table.with_columns(score=((pl.col("day") - 145 - pl.col("id") % 11) / 60).clip(0, 1))


def effort_at(point, **arguments):
    """Each record's shifts of start, duration and log sd, and its start's slopes by parameter."""
    reading = {"date": "day", "score": "score", "id": "id", "season": "year"}
    model = ph.MoltModel(captures(), **reading, type=2, capture="constant", **arguments).built
    values = model.parameters.overlay(np.zeros((1, len(model.parameters))), point, "point")
    effort = estimate_effort(model.plain, seasons_of(model.records), values)
    shifts = effort.offsets.copy()
    shifts[0] += values[0, effort.parameters] @ effort.slopes
    pattern = model.plain.seen.pattern[np.argsort(model.records.table["row"].to_numpy())]
    names = [model.parameters.names[position] for position in effort.parameters]
    return shifts[:, pattern], dict(zip(names, effort.slopes[:, pattern], strict=True))


def slow_shifts(point):
    """The same for a model without covariates, one season and band of animals at a time."""
    sd, duration_sd = point["sd"], point.get("duration_sd", 0)
    correlation = point.get("correlation", 0)
    nodes = zip(*np.polynomial.hermite_e.hermegauss(3 if duration_sd else 1), strict=True)
    grid = [
        (z, w, share * np.exp(-z * z / 2)) for (w, share), z in product(nodes, np.arange(-7, 8) / 2)
    ]
    later, longer, prior = np.transpose(grid)
    prior /= prior.sum()

    def extra_duration(later, longer):
        return duration_sd * (correlation * later + np.sqrt(1 - correlation**2) * longer)

    def capture_weight(day):
        elapsed, noise = day - point["start"] - sd * later, np.hypot(point["residual_sd"], sd / 4)
        left = point["duration"] + extra_duration(later, longer) - elapsed
        molting = special.ndtr(elapsed / noise) - special.ndtr(-left / noise)
        return 1 + (point["capture_ratio"] - 1) * molting

    table = captures().with_columns(times=pl.len().over("id"))
    day, year, times = (table[name].to_numpy() for name in ("day", "year", "times"))
    shifts = np.empty((3, len(day)))
    for season, band in product([2000, 2001], [[1], [2, 3], [4, 5]]):
        relative = sum(
            weight / (weight @ prior) for weight in map(capture_weight, day[year == season])
        )
        members = (year == season) & np.isin(times, band)
        animals = (1 / times[members]).sum()
        robbins = ((year == season) & np.isin(times - 1, band)).sum() / animals
        where = prior
        for _ in range(8):
            expected = relative * robbins / (where @ relative)
            where = prior * relative ** (members.sum() / animals) * np.exp(-expected)
            where /= where.sum()
        basis = np.array([later**0, later, later**2 / 2, longer])
        normal = (basis * where) @ basis.T + 1e-6 * np.eye(4)
        _, slope, curvature, by_longer = np.linalg.solve(normal, (basis * where) @ expected)
        precision = max(1 + curvature, 0.25)
        shift = -slope / precision
        shifts.T[members] = sd * shift, extra_duration(shift, -by_longer), -np.log(precision) / 2
    return shifts


@pytest.mark.parametrize("varying", [{}, VARYING])
def test_offsets_and_slopes_match_the_slow_twin(varying):
    # Most captures come before this molt ends, so the early animals are caught least.
    point = POINT | varying | {"start": 175}
    shifts, slopes = effort_at(point, vary_duration=bool(varying))
    assert np.abs(shifts[0]).max() > 0.1
    assert shifts == pytest.approx(slow_shifts(point), abs=1e-8)
    assert list(slopes) == ["start", "duration", "sd", "capture_ratio"]
    for name, slope in slopes.items():
        above, below = (slow_shifts(point | {name: point[name] + h})[0] for h in (1e-4, -1e-4))
        per_unit = point[name] if name == "capture_ratio" else 1  # It is held as a logarithm.
        assert slope == pytest.approx((above - below) / 2e-4 * per_unit, abs=1e-3)


def test_equal_capture_weights_shift_nothing():
    shifts, _ = effort_at(POINT | VARYING | {"capture_ratio": 1}, vary_duration=True)
    assert np.abs(shifts).max() < 1e-4


def test_offsets_with_covariates_are_those_of_format_1():
    """Format 1 stores only the point, so its fits change if these values, from release 0.1, do."""
    point = POINT | VARYING | {"start:x": 12, "duration:x": -9, "log_sd:x": 0.2}
    shifts, slopes = effort_at(point, start="x", duration="x", sd="x", vary_duration=True)
    found = np.vstack([shifts, slopes["start"], slopes["capture_ratio"]])[:, [0, 10, 101, 237]]
    released = [
        [-0.28808757, 0.07394944, -0.71428579, -0.56482917],
        [0.46851272, 1.12259915, 0.5344624, 1.19070031],
        [-0.02160273, -0.02952494, -0.02843749, -0.05196274],
        [-0.00061733, -0.00558132, 0.00074953, 0.00149347],
        [0.2211988, -0.45177161, 0.87763118, 0.24222464],
    ]
    assert found == pytest.approx(np.array(released), abs=1e-7)


def test_bands_part_animals_caught_once_twice_or_thrice_and_more():
    animal = np.repeat(np.array([7, 0, 3, 2, 9], np.uint32), [1, 2, 3, 4, 6])
    assert _core.molt_capture_bands(animal).tolist() == [0] + [1] * 5 + [2] * 10
