"""A molt likelihood with priors, in coordinates that suit it."""

import math
from itertools import pairwise

import numpy as np

from phenomolt.arrays import Floats
from phenomolt.modeling.native import Call, Difference
from phenomolt.modeling.target import SOFTNESS, Geometry, Peak, Target, support_of
from phenomolt.molt.density.likelihood import Likelihood
from phenomolt.molt.spec.parameters import (
    CURVE_JUMP_SD,
    CURVE_STEP_SD,
    MOST_DURATION_SPREAD,
    MoltParameters,
)
from phenomolt.molt.spec.priors import limit_sd_effects

MoltTarget = Target[Likelihood]
MoltPeak = Peak[Likelihood]


def molt_target(
    likelihood: Likelihood, *, bayesian: bool = True, information: Floats | None = None
) -> MoltTarget:
    """Without `information`, group effects are held at zero."""
    parameters = likelihood.parameters if bayesian else limit_sd_effects(likelihood.parameters)
    geometry = Geometry(
        supports=_tied_to_duration(parameters, likelihood),
        polar=_polar(parameters) if bayesian else None,
        differences=_curve_steps(parameters),
        groups=parameters.groups,
        information=information,
    )
    return Target(likelihood, parameters, geometry, bayesian)


def _tied_to_duration(parameters: MoltParameters, likelihood: Likelihood) -> dict[int, Call]:
    """The supports that keep every animal's duration positive."""
    duration, supports = parameters.regressions["duration"], {}
    if parameters.variant.vary_duration and parameters.priors["duration_sd"].upper == math.inf:
        share = Call("share_of", (duration.intercept, MOST_DURATION_SPREAD))
        supports[parameters.index["duration_sd"]] = share
    if not duration.coefficients:
        return supports
    # Some coefficients alone take the duration to certain records' own.
    columns = likelihood.predictors[1].columns[: len(duration.coefficients)]
    matrix = np.array([column for _, column in columns])
    alone = matrix[:, np.count_nonzero(matrix, axis=0) == 1]
    for row in np.flatnonzero((alone == 1).any(axis=1)):
        position = duration.coefficients[row]
        if support_of(parameters.items[position]).name == "real":
            supports[position] = Call("offsetting", (duration.intercept, SOFTNESS))
    return supports


def _polar(parameters: MoltParameters) -> tuple[int, int] | None:
    """Single records show only the sum of the squares of `sd` and `residual_sd`."""
    names = ("sd", "residual_sd")
    if parameters.variant.recaptures != "joint":
        return None
    if any(support_of(parameters[name]).name != "above" for name in names):
        return None
    return parameters.index[names[0]], parameters.index[names[1]]


def _curve_steps(parameters: MoltParameters) -> list[Difference]:
    """A random walk of the log weights, from old animals through the bins to new ones."""
    if parameters.variant.capture != "curve":
        return []
    weights = parameters.variant.capture_weights
    sds = [CURVE_JUMP_SD, *[CURVE_STEP_SD] * (len(weights) - 3), CURVE_JUMP_SD]
    return [
        Difference(parameters.index.get(str(first)), parameters.index.get(str(second)), sd)
        for (first, second), sd in zip(pairwise(weights), sds, strict=True)
        if 0 not in (first, second)
    ]
