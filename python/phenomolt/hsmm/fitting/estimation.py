"""From observations to a maximum or to draws, with their checks."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from phenomolt import _core
from phenomolt.arrays import Flags, Floats
from phenomolt.findings import DataError, Finding
from phenomolt.hsmm.data.sequences import Sequences
from phenomolt.hsmm.families.constraints import Constraint
from phenomolt.hsmm.fitting import checks
from phenomolt.hsmm.fitting.observations import Observations
from phenomolt.hsmm.fitting.options import FitOptions
from phenomolt.hsmm.fitting.posterior import parameters_of, target_of
from phenomolt.hsmm.fitting.specification import Specification, specify
from phenomolt.hsmm.fitting.starts import best_order, find_start
from phenomolt.hsmm.likelihood import ImpossibleRecord
from phenomolt.hsmm.model import Model, model_at
from phenomolt.inference import maximize
from phenomolt.modeling.estimation import Sample, sample_posterior
from phenomolt.modeling.target import Peak, Target

# A soft wall adds as much to a prior as a quarter of a radian more would.
_HALF_TURN = np.pi - 0.25


@dataclass(eq=False, repr=False)
class Fitted:
    """What fitting finds, which is also what is saved.

    Attributes:
        model: The maximum or, for a Bayesian fit, the centre of the posterior.
        at_limit: Which free coordinates of the maximum rest on a bound or a floor.
        history: The log-likelihood at each step of EM's climb to the maximum.
        computed: Results that are at hand, or that only a user's family could compute again.
    """

    sequences: Sequences
    model: Model
    constraints: list[Constraint]
    at_limit: Flags
    history: Floats
    warnings: list[Finding]
    settings: dict[str, Any]
    sampled: Sample | None = None
    computed: dict[str, Any] = field(default_factory=dict)
    version: str = _core.__version__


def estimate(observations: Observations, states: int, options: FitOptions) -> Fitted:
    checks.require_enough(observations.sequences, states)
    try:
        spec, climb = _maximize(specify(observations, states, options))
    except ImpossibleRecord:
        if options.min_stay is not None or observations.sequences.reading.known is None:
            raise
        # The default minimum gives way to a shorter season that the user knows of.
        spec, climb = _maximize(specify(observations, states, replace(options, min_stay=1)))
    spec, maximum = _number_states(spec, _on_first_turn(spec, climb.coordinates))
    path, at_limit = spec.likelihood.best_path(maximum), checks.at_limit(spec, maximum)
    findings = [
        *checks.check_data(spec),
        *checks.check_states(spec, maximum, path, climb.history[-1]),
        *checks.check_limits(spec, maximum, at_limit),
        *checks.check_min_stay(spec, path),
        *checks.check_search(spec, climb.converged),
    ]
    sampled, centre = None, maximum
    if options.method == "bayes":
        spec = _centred_on_turn(spec, maximum)
        sampled, centre, sampler_findings = _sample(spec, maximum)
        findings += sampler_findings
    return Fitted(
        sequences=observations.sequences,
        model=model_at(spec.structure, centre),
        constraints=spec.constraints,
        at_limit=at_limit,
        history=climb.history,
        warnings=findings,
        settings=options.recorded() | {"seed": sampled.seed if sampled else options.seed or 0},
        sampled=sampled,
        computed={} if sampled else {"path": path},
    )


def _maximize(spec: Specification) -> tuple[Specification, _core.Climb]:
    spec, start = find_start(spec)
    return spec, spec.climb(start, spec.options.tolerance, spec.options.max_iterations)


def _directions(spec: Specification) -> list[int]:
    """The free coordinates that are angles."""
    blocks = spec.structure.channel_blocks()
    firsts = [span.start for _, channel, span in blocks if channel.family.support.is_circular]
    return [at for at in firsts if spec.constraints[at].is_free]


def _on_first_turn(spec: Specification, coordinates: Floats) -> Floats:
    turned, directions = coordinates.copy(), _directions(spec)
    turned[directions] = (turned[directions] + np.pi) % (2 * np.pi) - np.pi
    return turned


def _centred_on_turn(spec: Specification, maximum: Floats) -> Specification:
    """A circle has no middle, so the prior of an angle covers the one turn about its maximum."""
    constraints = spec.constraints.copy()
    for at in _directions(spec):
        lower, upper = maximum[at] - _HALF_TURN, maximum[at] + _HALF_TURN
        constraints[at] = constraints[at]._replace(lower=lower, centre=maximum[at], upper=upper)
    return replace(spec, constraints=constraints)


def _number_states(spec: Specification, maximum: Floats) -> tuple[Specification, Floats]:
    """States that have no order of their own go by their first parameters, or by their priors."""
    if not spec.is_symmetric:
        return spec, maximum
    firsts = [maximum[span.start] for _, _, span in spec.structure.channel_blocks()]
    ascending = np.lexsort(np.reshape(firsts, (-1, spec.states))[::-1])

    def numbered(order: tuple[int, ...]) -> tuple[Specification, Floats]:
        structure, coordinates = spec.structure.reordered(maximum, ascending[list(order)].tolist())
        is_same = structure == spec.structure
        return spec if is_same else spec.with_sojourns(structure.sojourns), coordinates

    def log_posterior(order: tuple[int, ...]) -> float:
        target, position = _posterior(*numbered(order))
        # Rounding keeps the usual order where the priors treat the states alike.
        return float(target.density.evaluate(position)[0][0].round(3))

    if spec.options.priors and spec.options.method == "bayes":
        return numbered(best_order(spec.states, log_posterior))
    return numbered(tuple(range(spec.states)))


def _posterior(spec: Specification, near: Floats) -> tuple[Target[_core.HsmmLikelihood], Floats]:
    """The target, and the position of these coordinates in it."""
    parameters = parameters_of(spec.structure, spec.constraints, near, spec.options.priors or {})
    target = target_of(spec.likelihood, spec.structure, parameters, near, bayesian=True)
    return target, target.positions(near[None])


def _sample(spec: Specification, maximum: Floats) -> tuple[Sample, Floats, list[Finding]]:
    """Draws, the coordinates at their mean, and what the sampler found wrong."""
    target, start = _posterior(spec, maximum)
    if not start.size:
        raise DataError("Every parameter is fixed, so there is nothing to sample. Use method='ml'.")
    sample, findings = sample_posterior(Peak(target, maximize(target.density, start)), spec.options)
    positions = target.positions(sample.values.reshape(-1, len(maximum)))
    return sample, target.values(positions.mean(axis=0)), findings
