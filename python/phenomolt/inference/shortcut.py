"""Sampling a cheap stand-in for a density, and weighing its draws against the density itself."""

import math
from typing import NamedTuple, Protocol, Self

import numpy as np

from phenomolt import _core
from phenomolt.arrays import Floats
from phenomolt.inference import warmup as adaptation
from phenomolt.inference.chains import Chains, Tuning

# True gradients that each round of learning takes.
ROUND_SIZE = 64
MAX_ROUNDS = 6
# Draws on which a finished sample is checked.
CHECKED_DRAWS = 96
# SDs of log importance weights. The first needs no learning, the second no more of it, and past the
# third, weights would leave too few draws to be worth taking.
NEARLY_EXACT, GOOD_ENOUGH, HOPELESS = 0.15, 0.6, 1.6
# Microseconds for a gradient, below which weighing every draw takes about a second.
CHEAP_TO_WEIGH = 250
_ROUND_DRAWS = 256
_ACCEPTANCE = 0.85
# No draw is repeated more often than this.
_MOST_REPEATS = 8


class StandIn(Protocol):
    """An approximation to a density. Log weights are the density less the stand-in."""

    @property
    def density(self) -> _core.Density: ...

    @property
    def cost(self) -> float:
        """Roughly the microseconds that a true gradient takes."""

    def doubts(self, positions: Floats) -> Floats:
        """Larger for those of these draws at which it is likelier to be wrong."""

    def log_weights(self, positions: Floats) -> Floats: ...

    def compared(self, positions: Floats) -> tuple[Floats, Self]:
        """The log weights, and the same stand-in knowing the true gradients there."""

    def refitted(self, cautious: bool = False) -> Self:
        """Fitted to the gradients that it knows, and `cautious` once chains have gone astray."""


def tolerance(stand_in: StandIn) -> float:
    """The SD of log weights up to which draws serve as they are."""
    return 0.25 if stand_in.cost < CHEAP_TO_WEIGH else 0.75


def unevenness(log_weights: Floats, shares: Floats | None = None) -> float:
    """Their SD, where each stands for a share of all draws.

    A draw with next to no weight does no more harm than one with none.
    """
    if not np.isfinite(typical := np.median(log_weights)):
        return np.inf
    logs = np.maximum(log_weights - typical, -4)
    return math.sqrt(np.average((logs - np.average(logs, weights=shares)) ** 2, weights=shares))


def choose(
    stand_in: StandIn, positions: Floats, count: int, generator: np.random.Generator
) -> tuple[Floats, Floats]:
    """Some draws of (chain, draw, coordinate), and the share of all that each stands for.

    Half of the chance goes by doubt, so that a small region of large errors is not missed.
    """
    draws = np.concatenate(positions)
    doubts = stand_in.doubts(draws) + 1e-9
    chances = (doubts / doubts.sum() + 1 / len(draws)) / 2
    chosen = generator.choice(len(draws), min(count, len(draws)), replace=False, p=chances)
    shares = 1 / np.minimum(count * chances[chosen], 1) if count < len(draws) else np.ones(1)
    return draws[chosen], np.broadcast_to(shares, len(chosen))


def learn(
    stand_in: StandIn, chains: Chains, tuning: Tuning, generator: np.random.Generator
) -> tuple[StandIn, Tuning, float]:
    """Fit the stand-in to the normal approximation's draws, and then to its own.

    Also returns how uneven the weights last were.
    """
    noise = generator.standard_normal((ROUND_SIZE // 2, len(tuning.centre)))
    log_weights, stand_in = stand_in.compared(tuning.restore(np.vstack([noise, -noise])))
    if (spread := unevenness(log_weights)) < NEARLY_EXACT:
        return stand_in, tuning, spread
    stand_in, spreads = stand_in.refitted(), []
    window = max(adaptation.FIRST_WINDOW, _ROUND_DRAWS // len(chains.positions))
    for _ in range(MAX_ROUNDS):
        chains.density = stand_in.density
        trace = chains.advance(tuning, window)
        draws, shares = choose(stand_in, tuning.restore(trace.whitened), ROUND_SIZE, generator)
        tuning = adaptation.adapt(tuning, trace, _ACCEPTANCE)
        log_weights, stand_in = stand_in.compared(draws)
        spreads.append(unevenness(log_weights, shares))
        stand_in = stand_in.refitted(cautious=max(spreads) > HOPELESS)
        has_stalled = len(spreads) > 2 and spreads[-1] > 0.9 * min(spreads[:-1])
        if spreads[-1] < GOOD_ENOUGH or has_stalled:
            break
    return stand_in, tuning, min(spreads[-2:])


class Resampled(NamedTuple):
    """`worth` is the weights' effective number, and `lost` the share that truncation removed."""

    positions: Floats
    worth: float
    lost: float


def resample(
    positions: Floats, log_weights: Floats, draws: int, generator: np.random.Generator
) -> Resampled:
    """So many draws of each chain, by truncated weights (Ionides 2008).

    Systematic resampling keeps draws in order, so that the chains' diagnostics see every repeat.
    """
    if not np.isfinite(log_weights.max(axis=1)).all():
        return Resampled(positions, 0, 1)
    weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
    repeats = np.minimum(draws * weights / weights.sum(axis=1, keepdims=True), _MOST_REPEATS)
    chains = []
    for own, reached in zip(positions, repeats.cumsum(axis=1), strict=True):
        marks = (np.arange(draws) + generator.uniform(0.01, 0.99)) * reached[-1] / draws
        chains.append(own[np.searchsorted(reached, marks)])
    worth, kept = repeats.sum() ** 2 / (repeats**2).sum(), repeats.sum(axis=1).mean() / draws
    return Resampled(np.array(chains), worth, 1 - kept)
