"""Random walks of parameters, and how large their steps are."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from phenomolt.arrays import Floats
from phenomolt.inference import Mode
from phenomolt.modeling.native import Call, Difference
from phenomolt.modeling.target import Target

_ROUNDS = 30


@dataclass(frozen=True)
class Walk:
    """Parameters that differ from one to the next by normal steps. None stands for zero.

    The SD of each step is `sd` times its entry in `sizes`.
    `usual_sd` is what the steps' SD is taken to be beforehand, with the weight of so many steps.
    """

    positions: Sequence[int | None]
    sizes: Floats
    sd: float
    usual_sd: float
    usual_weight: float

    @property
    def differences(self) -> list[Difference]:
        steps = zip(pairwise(self.positions), (self.sd * self.sizes).tolist(), strict=True)
        return [Difference(first, second, Call("normal", (0, sd))) for (first, second), sd in steps]


def estimate_smoothness(
    target: Target[Any], mode: Mode, walks: Sequence[Walk]
) -> tuple[list[float], Mode]:
    """The SD of each walk's steps, and the mode as it would be with those.

    The density is taken to be normal about `mode`. Its marginal likelihood is then climbed by the
    Fellner-Schall iteration (Wood and Fasiolo 2017).
    """
    origin, units = target.values(mode.position[None])[0], np.eye(len(mode.position))
    # The parameters of a walk are coordinates themselves, unless they are fixed.
    coordinates: dict[int | None, Floats]
    coordinates = dict(zip(target.layout.parameters_by_coordinate, units, strict=True))
    nothing = np.zeros(len(units))
    rows = [np.diff([coordinates.get(at, nothing) for at in x.positions], axis=0) for x in walks]
    steps = [np.diff([0 if at is None else origin[at] for at in x.positions]) for x in walks]
    owner = np.repeat(np.arange(len(walks)), list(map(len, steps)))
    before = np.array([walk.sd for walk in walks]) ** -2
    usual, weights = np.array([(x.usual_sd**2, x.usual_weight) for x in walks]).T
    sizes = np.concatenate([walk.sizes for walk in walks])
    slopes, at_mode = np.vstack(rows) / sizes[:, None], np.concatenate(steps) / sizes
    pull = slopes @ mode.covariance
    spread = pull @ slopes.T

    def gain(precisions: Floats) -> Floats:
        """By the Woodbury identity, what a change in the penalties takes from any covariance."""
        change = (precisions - before)[owner]
        return np.linalg.solve(np.eye(len(change)) + change[:, None] * spread, np.diag(change))

    precisions = before
    for _ in range(_ROUNDS):
        shrinking = spread @ gain(precisions)
        squares = np.bincount(owner, (at_mode - shrinking @ at_mode) ** 2)
        doubt = np.bincount(owner, np.diag(spread - shrinking @ spread))
        freedom = np.maximum(np.bincount(owner) - precisions * doubt, 0)
        precisions = (freedom + weights) / (squares + weights * usual)
    covariance = mode.covariance - pull.T @ gain(precisions) @ pull
    if not (np.isfinite(precisions).all() and (np.diag(covariance) >= 0).all()):
        return [walk.sd for walk in walks], mode
    return (precisions**-0.5).tolist(), replace(mode, covariance=(covariance + covariance.T) / 2)
