"""What an optimiser or sampler works on: a likelihood with priors, on unconstrained coordinates."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np

from phenomolt import _core
from phenomolt.arrays import Floats
from phenomolt.findings import DataError
from phenomolt.molt import native
from phenomolt.molt.likelihood import Likelihood
from phenomolt.molt.priors import (
    CURVE_JUMP_SD,
    CURVE_STEP_SD,
    MOST_DURATION_SPREAD,
    Prior,
    require_own_prior,
)

# Within a few times this many days of a bound, a coordinate turns from linear to logarithmic.
_SOFTNESS = 5.0


@dataclass(frozen=True)
class Target:
    """The posterior or, if not `bayesian`, the likelihood within the priors' ranges.

    `information` scales the coordinates of group effects, and has an entry for each parameter.
    Without it, group effects are held at zero.
    """

    likelihood: Likelihood
    priors: Mapping[str, Prior]
    fixed: Mapping[str, float] = field(default_factory=dict)
    bayesian: bool = True
    information: Floats | None = None

    @cached_property
    def density(self) -> _core.Density:
        return self.likelihood.core.posterior(self.layout)

    def values(self, positions: Floats) -> Floats:
        """The parameters at positions along the last axis."""
        rows = positions.reshape(math.prod(positions.shape[:-1]), positions.shape[-1])
        return self.layout.constrain(rows).reshape(
            *positions.shape[:-1], len(self.likelihood.parameters.names)
        )

    def positions(self, values: Floats) -> Floats:
        """(draws, coordinates) for (draws, parameters), with group effects at zero."""
        held = self.likelihood.parameters.overlay(values, self.fixed, "fixed")
        return self.layout.unconstrain(held)

    @property
    def coordinate_names(self) -> list[str]:
        """The parameter that each coordinate mostly moves."""
        parameters = self.likelihood.parameters
        positions = self.layout.parameters_by_coordinate
        return [parameters.names[position] for position in positions]

    @cached_property
    def layout(self) -> _core.Layout:
        parameters = self.likelihood.parameters
        index, variant = parameters.index, parameters.variant
        held = parameters.overlay(np.zeros(len(index)), self.fixed, "fixed")
        for name, value in self.fixed.items():
            self._require_possible(name, value)
        scalars = {index[name]: self._scalar(name, held) for name in self.priors}

        groups = []
        for group in parameters.groups:
            design = parameters.designs[group.part]
            same_column = dict(zip(design.names, parameters.coefficients[group.part], strict=True))
            same_column["1"] = index[group.part]
            sds = [scalars.pop(position) for position in group.sds]
            if self.information is not None:
                effects = [
                    native.Effect(
                        _with_knee(sd, self.information[group.levels(effect)]),
                        group.firsts[effect],
                        self.information[group.levels(effect)],
                        self._if_free(same_column.get(group.term.effects[effect])),
                    )
                    for effect, sd in enumerate(sds)
                ]
                groups.append((effects, group.correlations))

        pair = [index["sd"], index["residual_sd"]] if variant.recaptures == "joint" else []
        is_arc = self.bayesian and all(scalars[one].support[0] == "above" for one in pair)
        return _core.Layout(
            native.Layout(  # type: ignore[arg-type]
                parameter_count=len(index),
                scalars=[scalars[position] for position in sorted(scalars)],
                polar=pair if pair and is_arc else None,
                cuts=parameters.cuts,
                groups=groups,
                simplices=[],
                differences=self._curve_links(),
                bayesian=self.bayesian,
            )
        )

    def _curve_links(self) -> list[tuple[int | None, int | None, float]]:
        """A random walk of the log weights, from old animals through the bins to new ones."""
        parameters = self.likelihood.parameters
        weights = parameters.variant.capture_weights
        if parameters.variant.capture != "curve":
            return []
        sds = [CURVE_JUMP_SD, *[CURVE_STEP_SD] * (len(weights) - 3), CURVE_JUMP_SD]
        return [
            (parameters.index.get(str(first)), parameters.index.get(str(second)), sd)
            for (first, second), sd in zip(pairwise(weights), sds, strict=True)
            if 0 not in (first, second)
        ]

    def _if_free(self, position: int | None) -> int | None:
        names = self.likelihood.parameters.names
        return None if position is None or names[position] in self.fixed else position

    def _require_possible(self, name: str, value: float) -> None:
        require_own_prior(name, self.priors, "fixed")
        is_spread = name in ("duration", "sd", "residual_sd") or ":sd(" in name
        if (is_spread and value <= 0) or (name == "duration_sd" and value < 0):
            raise DataError(f"fixed gives {value:g} for {name}, which must be positive.")
        if name == "correlation" and abs(value) >= 1:
            raise DataError(f"fixed gives {value:g} for {name}, which must lie between -1 and 1.")

    def _scalar(self, name: str, held: Floats) -> native.Scalar:
        index, prior = self.likelihood.parameters.index, self.priors[name]
        lower, upper = prior.lower, prior.upper
        support: native.Call
        if name in self.fixed:
            support = ("fixed", [held[index[name]]])
        elif math.isfinite(upper):
            support = ("between", [lower, upper, min(_SOFTNESS, (upper - lower) / 6)])
        elif name == "duration_sd":
            support = ("share_of", [index["duration"], MOST_DURATION_SPREAD])
        elif math.isfinite(lower):
            support = ("above", [lower])
        elif index[name] in self._level_offsets:
            support = ("offsetting", [index["duration"], _SOFTNESS])
        else:
            support = ("real", [0, 1])
        return native.Scalar(index[name], support, (prior.family, list(prior.arguments)))

    @cached_property
    def _level_offsets(self) -> set[int]:
        """Coefficients that alone take `duration` to some records' own, which must be positive."""
        coefficients = self.likelihood.parameters.coefficients["duration"]
        columns = [column for _, column in self.likelihood.predictors[1].columns]
        if not coefficients:
            return set()
        matrix = np.array(columns[: len(coefficients)])
        alone = matrix[:, np.count_nonzero(matrix, axis=0) == 1]
        return {coefficients[row] for row in np.flatnonzero((alone == 1).any(axis=1))}


def _with_knee(sd: native.Scalar, information: Floats) -> native.Scalar:
    """Bends a group SD's coordinate where its square equals the standard error that it has at 0."""
    if sd.support != ("above", [0]) or information.max() <= 0:
        return sd
    return native.Scalar(
        sd.parameter, ("spread", [((information**2).sum() / 2) ** -0.25]), sd.prior
    )
