"""What the days on which an animal was not caught say about its start.

When capture weights differ, an animal's start has the density N(s)·exp(−Λ(s)), where Λ(s) is its
expected number of captures that season. Λ is replaced here by its best quadratic approximation.
The product is then normal again, so the whole effect is an offset to the start, duration and sd
that the likelihood sees, and every closed form survives.

The days of all captures give the shape of Λ. Its level comes from Robbins' (1956) identity: animals
caught n times had a mean expectation of (n + 1)·f(n + 1)/f(n), where f counts animals. That holds
however much animals differ in catchability, so transients and trap-happy animals need no model.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from phenomolt.arrays import Floats, Numbers
from phenomolt.molt.density.likelihood import Likelihood
from phenomolt.molt.density.observations import BANDS, capture_band, number_rows
from phenomolt.molt.density.timing import flatten

# Λ is evaluated on this grid of starts, in SDs, and smoothed so that no detail falls between.
_STARTS = np.arange(-3.5, 3.6, 0.5)
_SMOOTHING = 0.25
# Three-point Gauss-Hermite quadrature over durations.
_DURATIONS, _DURATION_WEIGHTS = np.sqrt(3) * np.array([-1, 0, 1]), np.array([1, 4, 1]) / 6
# Patterns share their offsets if their timing agrees to this share of an SD, and in logs.
_START_WIDTH, _LOG_WIDTH = 0.5, 0.15
_LEVEL_ROUNDS = 8


@dataclass(frozen=True)
class Effort:
    """What sampling effort adds to the timing of each pattern.

    `offsets` is (3, patterns), for the start, the duration and log sd. That of the start follows
    some `parameters` to first order, so that intervals include the uncertainty of Λ: `slopes` has
    a row for each.
    """

    offsets: Floats
    parameters: list[int]
    slopes: Floats

    def applied_to(self, likelihood: Likelihood) -> Likelihood:
        start, duration, sd = likelihood.predictors
        columns = [*start.columns, *zip(self.parameters, self.slopes, strict=True)]
        start = replace(start, offset=self.offsets[0], columns=columns)
        if likelihood.parameters.variant.vary_duration:
            duration = replace(duration, offset=self.offsets[1])
        return replace(
            likelihood, predictors=[start, duration, replace(sd, offset=self.offsets[2])]
        )


def estimate_effort(likelihood: Likelihood, season: Numbers, values: Floats) -> Effort:
    """At `values`, of shape (1, parameters), for a likelihood that has no effort yet."""
    sampling, weights = _Sampling(likelihood, season, values), likelihood.parameters.weights
    positions = [*(predictor.intercept for predictor in likelihood.predictors), *weights]
    offsets, slopes = sampling._offsets(values), []
    for position in positions:
        step = 1e-4 * max(abs(values[0, position]), 1) if position in weights else 1e-3
        nudged = values.copy()
        nudged[0, position] += step
        slopes.append((sampling._offsets(nudged)[0] - offsets[0]) / step)
    offsets[0] -= values[0, positions] @ slopes
    by_pattern = sampling.pattern_class
    return Effort(offsets[:, by_pattern], positions, np.array(slopes)[:, by_pattern])


class _Sampling:
    """The sampling days of each season, and classes of patterns with like timing."""

    def __init__(self, likelihood: Likelihood, season: Numbers, values: Floats) -> None:
        seen = likelihood.seen
        assert seen.animal is not None
        self.likelihood, self.values = likelihood, values
        caught = np.bincount(seen.animal)[seen.animal]
        # A stratum is a band of animals in one season.
        stratum = BANDS * season + capture_band(caught)
        pattern_stratum = np.zeros(likelihood.pattern_count, np.int64)
        pattern_stratum[seen.pattern] = stratum
        timing = likelihood.timing(values)
        keys = [
            pattern_stratum,
            np.round(timing.start[0] / (_START_WIDTH * np.median(timing.total_sd))),
            *(np.round(np.log(x[0]) / _LOG_WIDTH) for x in (timing.duration, timing.total_sd)),
        ]
        self.pattern_class, firsts = number_rows(list(map(pl.Series, keys)), len(pattern_stratum))
        self.stratum = pattern_stratum[firsts]
        self.season = self.stratum // BANDS
        self.pattern_animals = np.bincount(seen.pattern, 1 / caught, likelihood.pattern_count)
        self.animals = np.bincount(self.pattern_class, self.pattern_animals)
        self.share = self.animals / np.bincount(self.season, self.animals)[self.season]

        size = BANDS * (season.max() + 1)
        animals = np.bincount(stratum, 1 / caught, size)[self.stratum]
        one_fewer = (BANDS * season + capture_band(caught - 1))[caught > 1]
        self.mean_expectation = np.bincount(one_fewer, minlength=size)[self.stratum] / animals
        self.mean_captures = np.bincount(stratum, minlength=size)[self.stratum] / animals
        self.stratum_share = self.animals / animals

        captures = pl.DataFrame({"season": season, "day": seen.day.round()})
        days = captures.group_by("season", "day", maintain_order=True).len().with_row_index("visit")
        classes = pl.DataFrame({"season": self.season}).with_row_index("class")
        pairs = classes.join(days, on="season", maintain_order="left_right")
        self.captures = days["len"].to_numpy()
        self.pair_class, self.pair_visit, self.pair_day = (
            pairs[name].to_numpy() for name in ("class", "visit", "day")
        )

    def _offsets(self, values: Floats) -> Floats:
        """(3, classes): the shifts of the start, the duration and log sd."""
        timing = self.likelihood.timing(values)
        start, duration, sd = (
            np.bincount(self.pattern_class, x[0] * self.pattern_animals) / self.animals
            for x in (timing.start, timing.duration, timing.sd)
        )
        duration_sd, correlation = timing.duration_sd.item(), timing.correlation.item()
        free_share = np.sqrt(1 - correlation**2)
        longer, weights = (
            (_DURATIONS, _DURATION_WEIGHTS) if duration_sd else (np.zeros(1), np.ones(1))
        )
        later, longer = (axis.ravel() for axis in np.meshgrid(_STARTS, longer))
        weights = np.outer(weights, np.exp(-(_STARTS**2) / 2)).ravel()
        weights /= weights.sum()

        own = self.pair_class
        starts = start[:, None] + sd[:, None] * later
        durations = duration[:, None] + duration_sd * (correlation * later + free_share * longer)
        shape, spread = flatten(
            self.pair_day[:, None] - starts[own],
            np.maximum(durations, 0.05 * duration[:, None])[own],
            (timing.residual_sd.item() ** 2 + (_SMOOTHING * sd[own]) ** 2)[:, None],
            0,
            0,
        )
        rates = np.exp(self.likelihood.core.log_capture_rate(values[0], spread).reshape(shape))
        mean_rate = np.bincount(self.pair_visit, self.share[own] * (rates @ weights))
        rates *= (self.captures / np.maximum(mean_rate, 1e-300))[self.pair_visit, None]
        relative = np.add.reduceat(rates, np.searchsorted(own, np.arange(len(start))))
        expected, weights = self._levelled(relative + 1e-300, weights)

        # Least squares over each class's animals. The ridge matters only if they are all alike.
        basis = np.stack([np.ones_like(later), later, later**2 / 2, longer], axis=1)
        weighted = weights[:, None, :] * basis.T
        fitted = np.linalg.solve(
            weighted @ basis + 1e-6 * np.eye(4), weighted @ expected[..., None]
        )
        _, slope, curvature, duration_slope = fitted[..., 0].T
        precision = np.maximum(1 + curvature, 0.25)
        shift = -slope / precision
        duration_shift = duration_sd * (correlation * shift - free_share * duration_slope)
        return np.array([sd * shift, duration_shift, -np.log(precision) / 2])

    def _levelled(self, relative: Floats, prior: Floats) -> tuple[Floats, Floats]:
        """Λ on each class's grid, and where on that grid the class's animals lie."""
        log_odds = np.log(prior) + self.mean_captures[:, None] * np.log(relative)
        weights = np.broadcast_to(prior, relative.shape)
        for _ in range(_LEVEL_ROUNDS):
            mean = np.bincount(self.stratum, self.stratum_share * (weights * relative).sum(axis=1))
            expected = relative * (self.mean_expectation / mean[self.stratum])[:, None]
            logs = log_odds - expected
            weights = np.exp(logs - logs.max(axis=1, keepdims=True))
            weights /= weights.sum(axis=1, keepdims=True)
        return expected, weights
