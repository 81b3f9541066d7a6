"""The bounds and default prior of one coordinate, and the usual ones for each range."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from phenomolt.modeling.links import POSITIVE, PROBABILITY

SMALLEST_PROBABILITY = 1e-6
# The floor of a transition, or of the weight of one length of stay.
SMALLEST_MOVE = 1e-10

_MOST_LOG_ODDS = -float(PROBABILITY.apply(SMALLEST_PROBABILITY))


class Constraint(NamedTuple):
    """What a fit may do with one coordinate, on that coordinate's scale.

    `centre` is a typical value and `scale` a large change. The prior is normal about the centre,
    with an sd of `prior_width` scales. For a share, that number is its Dirichlet concentration.
    """

    is_free: bool = True
    lower: float = -math.inf
    upper: float = math.inf
    centre: float = 0.0
    scale: float = 1.0
    prior_width: float = 2.0

    def held(self, condition: bool = True) -> "Constraint":
        return self._replace(is_free=False) if condition else self


def positive(
    typical: float, lower: float, upper: float = math.inf, prior_width: float = 2.0
) -> Constraint:
    upper = max(upper, lower)
    logs = POSITIVE.apply([lower, upper, min(max(typical, lower), upper)]).tolist()
    return Constraint(lower=logs[0], upper=logs[1], centre=logs[2], prior_width=prior_width)


def probability(typical: float, most: float = 1.0) -> Constraint:
    ends = np.clip(PROBABILITY.apply(np.array([typical, most])), -_MOST_LOG_ODDS, _MOST_LOG_ODDS)
    return Constraint(lower=-_MOST_LOG_ODDS, upper=ends[1], centre=ends.min(), prior_width=1.5)


def share(typical: float, floor: float, concentration: float = 1.0) -> Constraint:
    """One of several probabilities that sum to 1. If it is typically 0, it stays so."""
    centre = math.log(typical) if typical > 0 else -math.inf
    return Constraint(bool(typical > 0), math.log(floor), 0, centre, prior_width=concentration)


def shares(counts: Iterable[float]) -> list[Constraint]:
    """Categories that never occur are held at the floor."""
    seen = np.array(list(counts), dtype=float)
    typical = np.maximum(seen / max(seen.sum(), 1), SMALLEST_PROBABILITY)
    pairs = zip(typical / typical.sum(), seen, strict=True)
    return [share(part, SMALLEST_PROBABILITY).held(count == 0) for part, count in pairs]
