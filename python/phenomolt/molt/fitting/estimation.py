"""Runs the optimiser or the sampler on a model, and gathers what users should know."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from phenomolt.arguments import require_choice
from phenomolt.findings import DataError, Finding
from phenomolt.modeling.estimation import Maximum, Sample, SamplingOptions, sample_posterior
from phenomolt.modeling.parameters import require_numbers
from phenomolt.molt.checks.estimability import check_posterior, standard_errors
from phenomolt.molt.checks.recaptures import check_recaptures
from phenomolt.molt.checks.records import check_records, why_unfittable
from phenomolt.molt.checks.two_molts import two_molts
from phenomolt.molt.density.model import Model
from phenomolt.molt.fitting.search import find_peak, settle


@dataclass(frozen=True, kw_only=True, eq=False)
class FittingOptions(SamplingOptions):
    """How a molt model is fitted.

    Args:
        method: Sample the posterior, or maximise the likelihood.
        init: Starting values by parameter name, which are seldom needed.
    """

    method: Literal["bayes", "ml"] = "bayes"
    init: Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        SamplingOptions.__post_init__(self)
        require_choice("method", self.method, ("bayes", "ml"))
        if self.init is not None:
            object.__setattr__(self, "init", require_numbers("init", self.init))


class Outcome(NamedTuple):
    """`model` has gained its effort, if it needs any."""

    model: Model
    result: Sample | Maximum
    warnings: list[Finding]


def estimate(model: Model, options: FittingOptions) -> Outcome:
    if error := why_unfittable(model.plain.seen):
        raise error
    doubt = two_molts(model.plain)
    if doubt and model.specification.type == "auto":
        raise DataError(f"{doubt.message} {doubt.advice}")
    model, result, findings = (_maximize if options.method == "ml" else _sample)(model, options)
    values = result.values.reshape(-1, len(model.parameters))
    findings = [
        *model.findings,
        *filter(None, [doubt]),
        *findings,
        *check_records(model.records, model.likelihood, values.mean(axis=0, keepdims=True)),
        *check_recaptures(model.likelihood, values),
        *model.records.findings,
    ]
    return Outcome(model, result, sorted(findings, key=lambda x: x.severity != "warning"))


def _maximize(model: Model, options: FittingOptions) -> Outcome:
    if model.variant.levels:
        # Its penalties make the maximum regular enough to estimate effort and smoothness at.
        model, peak = settle(model, bayesian=False)
        if options.init:
            peak = find_peak(model.likelihood, options.init, peak.values, bayesian=False)
    else:
        guesses = None
        if model.variant.needs_effort:
            # The user's priors must not reach a maximum of the likelihood by way of the effort.
            settled, mode = settle(model.under_default_priors())
            model, guesses = replace(model, effort=settled.effort), mode.values
        peak = find_peak(model.likelihood, options.init, guesses, bayesian=False)
    errors, findings = standard_errors(peak)
    maximum = Maximum(
        values=peak.values[None],
        std_errors=errors,
        covariance=peak.covariance(),
        log_likelihood=float(model.likelihood.evaluate(peak.values)[0][0]),
        free_parameters=len(peak.mode.position),
    )
    return Outcome(model, maximum, findings)


def _sample(model: Model, options: FittingOptions) -> Outcome:
    model, peak = settle(model)
    if options.init:
        peak = find_peak(model.likelihood, options.init)
    sample, findings = sample_posterior(peak, options)
    return Outcome(model, sample, [*findings, *check_posterior(model.parameters, sample.values)])
