"""Pareto-smoothed importance sampling (Vehtari and others 2024), for many observations at once."""

import math

import numpy as np

from phenomolt.arrays import Floats

MIN_DRAWS = 25
# Ratios this far below the largest are treated as equal, which keeps every logarithm finite.
_LOG_RATIO_RANGE = 700.0


def leave_one_out(log_likelihood: Floats, efficiency: float = 1.0) -> tuple[Floats, Floats, Floats]:
    """Each row's elpd, effective number of parameters and Pareto k.

    `log_likelihood` has the shape (observation, draw), and `efficiency` is the share of the draws
    that count as independent.
    """
    draws = log_likelihood.shape[1]
    tail_size = math.ceil(min(draws / 5, 3 * math.sqrt(draws / efficiency)))
    ordered = np.partition(log_likelihood, tail_size, axis=1)
    ordered[:, :tail_size].sort(axis=1)
    lowest, highest = ordered[:, 0], ordered.max(axis=1)
    ratios = np.exp(np.maximum(lowest[:, None] - ordered, -_LOG_RATIO_RANGE))
    tail, cutoff = ratios[:, tail_size - 1 :: -1], ratios[:, tail_size, None]

    excess = tail - cutoff
    shape, scale = _fit_pareto(excess)
    smoothed = np.minimum(cutoff + _pareto_quantiles(shape, scale, tail_size), 1)
    is_fitted = np.isfinite(smoothed).all(axis=1)
    smoothed[~is_fitted] = tail[~is_fitted]
    # A tail without a fit is either level, which is harmless, or ruled by a few draws.
    shape = np.where(is_fitted, shape, np.where(cutoff[:, 0] > 0.5, 0.0, np.inf))

    # Outside the tail, a draw's ratio and its likelihood cancel.
    weighted = draws - tail_size + (smoothed / tail).sum(axis=1)
    total = ratios[:, tail_size:].sum(axis=1) + smoothed.sum(axis=1)
    elpd = lowest + np.log(weighted / total)
    within_sample = highest + np.log(np.exp(ordered - highest[:, None]).mean(axis=1))
    return elpd, within_sample - elpd, shape


def pareto_limit(draws: int) -> float:
    """The largest Pareto k at which this many draws give a reliable estimate."""
    return min(1 - 1 / math.log10(draws), 0.7)


def _fit_pareto(excess: Floats) -> tuple[Floats, Floats]:
    """Shape and scale for each ascending row, by Zhang and Stephens' (2009) quadrature."""
    size = excess.shape[1]
    points = 30 + math.isqrt(size)
    spacing = 1 - np.sqrt(points / (np.arange(points) + 0.5))
    with np.errstate(all="ignore"):
        rates = 1 / excess[:, -1:] + spacing / (3 * excess[:, int(size / 4 + 0.5) - 1, None])
        shapes = np.stack(
            [np.log1p(-rate[:, None] * excess).mean(axis=1) for rate in rates.T], axis=1
        )
        profile = size * (np.log(-rates / shapes) - shapes - 1)
        weights = np.exp(profile - profile.max(axis=1, keepdims=True))
        rate = (weights * rates).sum(axis=1) / weights.sum(axis=1)
        shape = np.log1p(-rate[:, None] * excess).mean(axis=1)
        # A weak prior, worth ten draws at 0.5, steadies the shape.
        return (size * shape + 5) / (size + 10), -shape / rate


def _pareto_quantiles(shape: Floats, scale: Floats, count: int) -> Floats:
    log_survival = np.log1p(-(np.arange(count) + 0.5) / count)
    with np.errstate(all="ignore"):
        return (scale / shape)[:, None] * np.expm1(-shape[:, None] * log_survival)
