"""Estimates and intervals for any function of the parameters, from draws or from a maximum."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from phenomolt import _core
from phenomolt.arguments import require_level
from phenomolt.arrays import Floats
from phenomolt.inference.intervals import normal_reach
from phenomolt.modeling.links import REAL, Link

COLUMNS = ("estimate", "std_error", "lower", "upper")
STEP = 1e-4

_FLAT_SLOPE = 1e-3


def statistics_frame(statistics: Floats) -> pl.DataFrame:
    return pl.DataFrame(dict(zip(COLUMNS, statistics, strict=True)), nan_to_null=True)


def principal_axes(covariance: Floats) -> Floats:
    """Steps of one standard error, one a row, whose outer products add up to `covariance`."""
    spread = np.sqrt(np.maximum(np.diag(covariance), 1e-300))
    variances, directions = np.linalg.eigh(covariance / np.outer(spread, spread))
    kept = variances > 1e-12
    return (directions[:, kept] * np.sqrt(variances[kept])).T * spread


@dataclass(frozen=True)
class Draws:
    """A posterior. Evaluate a quantity at `points`, and pass the results to `summarize`."""

    points: Floats

    @cached_property
    def centre(self) -> Floats:
        return self.points.mean(axis=0, keepdims=True)

    @cached_property
    def axes(self) -> Floats:
        return principal_axes(np.cov(self.points, rowvar=False, bias=True))

    def thinned(self, count: int) -> "Draws":
        if count >= len(self.points):
            return self
        # Evenly spaced draws could fall in step with an antithetic chain.
        chosen = np.random.default_rng(0).choice(len(self.points), count, replace=False)
        return Draws(self.points[chosen])

    def summarize(self, values: Floats, level: float, link: Link = REAL) -> Floats:
        """(`COLUMNS`, quantity), for values of shape (point, quantity)."""
        return _core.estimate_from_draws(values, require_level(level)).T


@dataclass(frozen=True)
class Delta:
    """A maximum, with the delta method in place of draws.

    `flat` has a unit row for each direction in which the data do not determine the parameters. A
    quantity that changes along one, or has an error over `largest_error`, is NaN.
    """

    centre: Floats
    axes: Floats
    flat: Floats
    largest_error: float

    @cached_property
    def points(self) -> Floats:
        steps = np.vstack([np.zeros_like(self.centre), self.axes, -self.axes, self.flat])
        return self.centre + STEP * steps

    def thinned(self, count: int) -> "Delta":
        return self

    def with_deviates(self, count: int) -> tuple["Delta", Floats]:
        """With axes for so many independent standard normals, and their values at its points."""
        wider = replace(self, axes=np.pad(self.axes, ((0, count), (0, 0))))
        axes = np.pad(np.eye(count), ((len(self.axes), 0), (0, 0)))
        normals = Delta(np.zeros((1, count)), axes, np.zeros((len(self.flat), count)), np.inf)
        return wider, normals.points

    def slopes(self, values: Floats) -> Floats:
        """(axis, quantity): the change in each quantity along each axis."""
        above, below = np.split(values[1 : 1 + 2 * len(self.axes)], 2)
        return (above - below) / (2 * STEP)

    def summarize(self, values: Floats, level: float, link: Link = REAL) -> Floats:
        estimate, drifted = values[0], values[1 + 2 * len(self.axes) :]
        error = np.linalg.norm(self.slopes(values), axis=0)
        is_lost = (np.abs(drifted - estimate) > _FLAT_SLOPE * STEP).any(axis=0)
        rows = np.array([estimate, error, *link.interval(estimate, normal_reach(level) * error)])
        return np.where(is_lost | (error > self.largest_error), np.nan, rows)
