"""The distribution of progress on given days, in the population or among the animals caught."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from phenomolt.arrays import Floats
from phenomolt.molt.density.timing import Timing, capture_weights
from phenomolt.molt.spec.parameters import MoltParameters

_SHORTEST_DURATION = 1e-3
# Quadrature nodes for each SD of start that fits into the duration, and the most for a whole molt.
_NODES_PER_SD, _MOST_NODES = 2, 200


@dataclass(frozen=True)
class Distribution:
    """Results have the shape (draws, rows).

    `weights` has a column for old animals, for each bin between `edges`, and for new animals.
    """

    timing: Timing
    day: Floats
    edges: tuple[float, ...]
    weights: Floats

    @classmethod
    def of(
        cls,
        parameters: MoltParameters,
        values: Floats,
        timing: Timing,
        day: Floats,
        *,
        caught: bool,
    ) -> "Distribution":
        # A prediction far beyond the fitted covariates can have any duration at all.
        timing = replace(timing, duration=np.maximum(timing.duration, _SHORTEST_DURATION))
        if not caught:
            return cls(timing, day, (0.0, 1.0), np.ones((1, 3)))
        edges = parameters.variant.capture_edges
        return cls(timing, day, edges, capture_weights(parameters, values))

    @cached_property
    def _weighted(self) -> tuple[Floats, Floats]:
        """The share of each piece along the first axis, and the log of their unscaled total."""
        ends = pairwise((-math.inf, *self.edges, math.inf))
        logs = np.array([self._log_probability(*pair) for pair in ends])
        with np.errstate(divide="ignore"):
            logs += np.log(self.weights.T[:, :, None])
        highest = logs.max(axis=0)
        shares = np.exp(logs - highest)
        total = shares.sum(axis=0)
        return shares / total, highest + np.log(total)

    @property
    def old(self) -> Floats:
        return self._weighted[0][0]

    @property
    def active(self) -> Floats:
        return self._weighted[0][1:-1].sum(axis=0)

    @property
    def new(self) -> Floats:
        return self._weighted[0][-1]

    def up_to(self, progress: ArrayLike) -> Floats:
        """Pr(x ≤ progress), for progress from 0 to 1 that may differ by draw or row."""
        shares, log_total = self._weighted
        progress, edges = np.asarray(progress, dtype=float), np.array(self.edges)
        piece = np.clip(np.searchsorted(edges, progress), 1, len(edges) - 1)
        earlier = sum(share * (piece > number) for number, share in enumerate(shares[:-2]))
        weight = self.weights[np.arange(len(self.weights))[:, None], piece]
        within = self._log_between(edges[piece - 1], progress)
        return np.minimum(earlier + weight * np.exp(within - log_total), 1)

    def mean_score(self) -> Floats:
        """The mean of progress clipped to 0–1."""
        timing = self.timing
        if timing.duration_sd.any():
            return self._mean_by_quadrature()
        # Progress is normal, so each bin has the mean of a truncated normal.
        log_total, mean = self._weighted[1], self.active * timing.deviate(self.day, 0)
        rises = np.diff(self.weights[:, 1:-1], prepend=0, append=0)
        for edge, rise in zip(self.edges, rises.T, strict=True):
            bell = np.exp(-(timing.deviate(self.day, edge) ** 2) / 2 - log_total)
            mean += rise[:, None] / math.sqrt(2 * math.pi) * bell
        return np.clip(self.new + mean * (timing.total_sd / timing.duration), 0, 1)

    def _mean_by_quadrature(self) -> Floats:
        """Gauss-Legendre quadrature of Pr(x > a)."""
        shares, log_total = self._weighted
        sharpness = np.nan_to_num(self.timing.duration / self.timing.total_sd).max(initial=0)
        nodes_per_molt = min(_NODES_PER_SD * sharpness, _MOST_NODES)
        mean = shares[-1].copy()
        for piece, (lower, upper) in enumerate(pairwise(self.edges), start=1):
            width = upper - lower
            nodes, sizes = np.polynomial.legendre.leggauss(math.ceil(width * (nodes_per_molt + 4)))
            mean += lower * shares[piece]
            for node, size in zip(lower + width * (nodes + 1) / 2, sizes, strict=True):
                beyond = np.exp(self._log_probability(node, upper) - log_total)
                mean += size * width / 2 * self.weights[:, [piece]] * beyond
        return np.minimum(mean, 1)

    def _log_probability(self, lower: float, upper: float) -> Floats:
        # With varying durations, the formula's far tail can dip below zero, which comes as NaN.
        return np.fmax(self.timing.log_probability(self.day, lower, upper), -np.inf)

    def _log_between(self, lower: Floats, upper: Floats) -> Floats:
        """Put in SDs, any interval is the whole of a molt, which the Rust core can evaluate."""
        first, last = (self.timing.deviate(self.day, end) for end in (lower, upper))
        zero, one = np.zeros(1), np.ones(1)
        standard = Timing(zero, np.maximum(first - last, 1e-9), one, zero, zero, zero)
        return np.where(first > last, standard.log_probability(first, 0, 1), -np.inf)


def stage_edges(parameters: MoltParameters, values: Floats) -> list[Floats]:
    """0, the cut points and 1, each of shape (draws, 1)."""
    ends = np.zeros((len(values), 1))
    return [ends, *(values[:, [position]] for position in parameters.cuts), ends + 1]
