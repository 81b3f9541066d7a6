"""Whether the records break the assumptions of their type, and which model does without them.

Each test fits a model that assumes less, and asks whether it rejects the present estimates.
The statistic is conservative, since both fits use the same records.
"""

from dataclasses import dataclass, replace

import numpy as np

from phenomolt.findings import DataError, Finding
from phenomolt.inference import maximize
from phenomolt.modeling.target import Peak
from phenomolt.molt.checks.records import COARSE_STEP, rounding_step, why_unfittable
from phenomolt.molt.checks.two_molts import two_molts
from phenomolt.molt.density.choice import Choice
from phenomolt.molt.density.likelihood import Likelihood
from phenomolt.molt.density.model import Model, build
from phenomolt.molt.density.native import Observations
from phenomolt.molt.density.target import MoltPeak, molt_target
from phenomolt.molt.fitting.search import best_starts, first_guesses
from phenomolt.molt.spec.parameters import molt_parameters
from phenomolt.molt.spec.specification import Specification
from phenomolt.molt.spec.variant import LUMPABLE, Variant
from phenomolt.records import Records
from phenomolt.records.records import NEW, OLD

# The normal quantile of each test's false-alarm rate, 0.1%.
_CLEAR_EVIDENCE = 3.09
# The least change that matters: in start or duration as a share of the duration, and in log sd.
_LUMPING_MATTERS = (0.05, 0.15)
_TYPE_3_MATTERS = (0.10, 0.25)
# Fewer misplaced records than this are outliers to flag, not a reason to change the model.
_LEAST_STRAYS = 3
_STRAY_SDS = 2.5
# Type 3 is an option with this many scores, and a standard error under this share of the duration.
_LEAST_SCORES, _TYPE_3_PRECISION = 10, 0.25


@dataclass(frozen=True)
class Verdict:
    """What is wrong, and the type and lumping that do without that assumption.

    A verdict that is not `decisive` is worth a warning, but not a change of model. A `caveat`
    says what bias the change leaves.
    """

    code: str
    evidence: str
    type: int
    lumped: bool
    decisive: bool = True
    caveat: str = ""

    @property
    def remedy(self) -> str:
        return "lumped=True" if self.lumped else f"type={self.type}"

    def as_warning(self) -> Finding:
        return Finding(self.code, self.evidence, f"Use {self.remedy}.{self.caveat}")

    def may_change(self, specification: Specification) -> bool:
        """Whether `type="auto"` can follow it without overruling another argument."""
        if self.lumped:
            return self.decisive and specification.lumped is None
        return self.decisive and not specification.lumped and specification.capture != "constant"


def choose_model(records: Records, specification: Specification) -> Model:
    """The model as built or, under `type="auto"`, another type that suits the records better."""
    model = build(records, specification)
    if specification.type != "auto" or why_unfittable(model.plain.seen):
        return model
    if finding := two_molts(model.plain):
        raise DataError(f"{finding.message} {finding.advice}")
    verdict = broken_assumption(model.under_default_priors().plain)
    if verdict is None:
        return model
    finding = verdict.as_warning()
    if verdict.may_change(specification):
        reason = f"because type {model.variant.type} does not suit these records"
        model = build(records, specification, Choice(verdict.type, verdict.lumped, reason))
        advice = f"The fit uses {verdict.remedy}, which does not assume otherwise.{verdict.caveat}"
        finding = replace(finding, advice=advice, severity="warning" if verdict.caveat else "note")
    return replace(model, findings=(*model.findings, finding))


def assumption_warnings(model: Model) -> list[Finding]:
    """What `type="auto"` would have acted on, had the type not been given."""
    if model.specification.type == "auto":
        return []
    if finding := two_molts(model.plain):
        return [finding]
    verdict = broken_assumption(model.under_default_priors().plain)
    return [verdict.as_warning()] if verdict else []


def broken_assumption(likelihood: Likelihood) -> Verdict | None:
    variant, seen = likelihood.parameters.variant, likelihood.seen
    if variant.type == 3:
        return None
    # Repeated animals count as independent here, which would overstate the evidence.
    repeats = 1.0 if seen.animal is None else np.bincount(seen.animal)[seen.animal].mean()
    plain = replace(variant, recaptures=None, capture="equal", vary_duration=False)
    current = _fit(likelihood, plain)
    molting = None
    # Rounded scores hide both ends of molt, which makes type 3 too long and the others too short.
    step = rounding_step(seen)
    if likelihood.modelled.is_scored.sum() >= _LEAST_SCORES:
        molting = _fit(likelihood, Variant(3, precision=variant.precision))
    verdict = None

    if variant.type in LUMPABLE and not variant.lumped:
        lumped = _fit(likelihood, replace(plain, lumped=True))
        if _rejects(lumped, current, repeats, _LUMPING_MATTERS):
            (late_old, late), (early_new, early) = _strays(lumped, seen)
            evidence = (
                f"Old and new look misclassified: {late_old:,} old records come after molt has "
                f"ended, and {early_new:,} new ones before it has begun."
            )
            if late_old + early_new < _LEAST_STRAYS:
                few = Verdict("misclassified", evidence, variant.type, True, decisive=False)
                return few if late_old + early_new else None
            rates = sorted([late_old / max(late, 1), early_new / max(early, 1)])
            caveat = ""
            if 4 * rates[0] < rates[1]:
                evidence += " Errors in one direction suggest animals, such as juveniles, that"
                evidence += " are not in this molt."
                if molting and step < COARSE_STEP and _is_informative(molting, repeats):
                    return Verdict("misclassified", evidence, 3, False)
                caveat = " They still make molt look short, so leave them out with where."
            verdict = Verdict("misclassified", evidence, variant.type, True, caveat=caveat)
            current = lumped

    if not (molting and _rejects(molting, current, repeats, _TYPE_3_MATTERS)):
        return verdict
    if step and _duration(molting) > _duration(current):
        return verdict
    (late_old, _), (early_new, _) = _strays(molting, seen)
    strays = 0 if variant.lumped else late_old + early_new
    is_mostly_molting = seen.is_active.mean() >= 0.9
    is_outlier = 0 < strays < _LEAST_STRAYS and not is_mostly_molting
    is_corrected = variant.capture != "equal" and (verdict or strays < _LEAST_STRAYS)
    if is_outlier or is_corrected:
        return verdict
    decisive = _is_informative(molting, repeats) or (is_mostly_molting and not verdict)
    if not decisive and (verdict or variant.capture != "equal"):
        return verdict
    evidence = (
        "Animals that are not molting were not sampled like those that are: the molting ones "
        f"alone give {_describe(molting)}, against {_describe(current)}."
    )
    return Verdict("uneven_sampling", evidence, 3, False, decisive)


def _is_informative(molting: MoltPeak, repeats: float) -> bool:
    """Whether scores alone give a useful duration, which they do not when starts vary widely."""
    target = molting.target
    mode = maximize(target.density, molting.mode.position)
    errors = dict(zip(target.coordinate_names, mode.standard_errors(), strict=True))
    return bool(errors.get("duration", 0) * repeats**0.5 < _TYPE_3_PRECISION * _duration(molting))


def _duration(peak: MoltPeak) -> float:
    return float(peak.values[0, peak.target.likelihood.parameters.index["duration"]])


def _fit(full: Likelihood, variant: Variant) -> MoltPeak:
    """The posterior mode of a simpler variant, without group effects."""
    likelihood, own = full, full.parameters
    if variant != own.variant or own.groups:
        designs = {part: replace(design, groups=[]) for part, design in own.designs.items()}
        parameters = molt_parameters(variant, designs, own.anchor, full.seen.day).changed(own)
        predictors = [replace(predictor, lookups=[]) for predictor in full.predictors]
        seen = full.seen.take(full.seen.is_scored) if variant.type == 3 else full.seen
        likelihood = Likelihood(seen, parameters, predictors, full.pattern_count)
    simpler = molt_target(likelihood)
    starts = best_starts(simpler, first_guesses(likelihood))
    return Peak(simpler, maximize(simpler.density, starts, curvature=False))


def _rejects(
    robust: MoltPeak, current: MoltPeak, repeats: float, matters: tuple[float, float]
) -> bool:
    likelihood = robust.target.likelihood
    both = np.concatenate([robust.values, current.values])
    best, present = likelihood.evaluate(both)[0]
    freedom = max(len(robust.mode.position), 1)
    # Wilson and Hilferty's approximation to a quantile of chi-squared.
    critical = freedom * (1 - 2 / (9 * freedom) + _CLEAR_EVIDENCE * (2 / (9 * freedom)) ** 0.5) ** 3
    if not 2 * (best - present) > critical * repeats:
        return False
    timing = likelihood.timing(both)
    start, duration, log_sd = (
        np.abs(x[0] - x[1])[likelihood.seen.pattern].mean()
        for x in (timing.start, timing.duration, np.log(timing.sd))
    )
    return max(start, duration) > matters[0] * timing.duration[0].mean() or log_sd > matters[1]


def _strays(peak: MoltPeak, seen: Observations) -> list[tuple[int, int]]:
    """Old records among the late ones that are not molting, and new among the early ones."""
    timing = peak.target.likelihood.timing(peak.values)
    begun, finished = (timing.deviate(seen.pattern, seen.day, end) for end in (0, 1))
    late, early = (begun > _STRAY_SDS) & (finished > 0), (finished < -_STRAY_SDS) & (begun < 0)
    resting = ~seen.is_active
    return [
        (int((rows & (seen.kind == kind)).sum()), int((rows & resting).sum()))
        for rows, kind in ((late, OLD), (early, NEW))
    ]


def _describe(peak: MoltPeak) -> str:
    named = peak.target.likelihood.parameters.named(peak.values[0])
    return ", ".join(f"{name} {named[name]:.0f}" for name in ("start", "duration", "sd"))
