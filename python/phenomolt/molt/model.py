"""A molt model: records, formulas and priors, ready to be evaluated or fitted."""

from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from difflib import get_close_matches
from functools import cached_property
from inspect import signature
from typing import Any, Self

import numpy as np

from phenomolt import inference
from phenomolt.arrays import Floats
from phenomolt.findings import DataError, Finding
from phenomolt.formulas import build_design
from phenomolt.molt import choice
from phenomolt.molt.assumptions import Verdict, broken_assumption
from phenomolt.molt.checks import why_unfittable
from phenomolt.molt.effort import Effort, settle
from phenomolt.molt.fitting import fit_model
from phenomolt.molt.likelihood import Likelihood
from phenomolt.molt.native import Numbers, Observations
from phenomolt.molt.observations import Observed, number_rows, observe, require_steady_covariates
from phenomolt.molt.parameters import Parameters
from phenomolt.molt.priors import choose_priors, limit_sd_effects
from phenomolt.molt.results import MoltFit
from phenomolt.molt.search import Peak, find_peak
from phenomolt.molt.settings import MoltSettings, require_numbers
from phenomolt.molt.target import Target
from phenomolt.molt.two_molts import two_molts
from phenomolt.molt.variant import Variant
from phenomolt.records import RecordOptions, Records, prepare


class MoltModel:
    """An Underhill-Zucchini model of a table of molt records.

    The arguments that read the table are in `docs/records.md`, and those that choose the model
    in `docs/molt-models.md`.
    """

    records: Records
    settings: MoltSettings
    variant: Variant
    reason: str
    findings: list[Finding]

    def __init__(self, source: Any, /, **arguments: Any) -> None:
        settings = MoltSettings.take_from(arguments)
        require_known(arguments)
        options = RecordOptions(**arguments)
        records = prepare(
            source, options, settings.columns, settings.keeps_unscored, settings.label_columns
        )
        self._choose(records, settings)

    @classmethod
    def from_records(cls, records: Records, settings: MoltSettings) -> Self:
        model = cls.__new__(cls)
        model._choose(records, settings)
        return model

    @classmethod
    def restore(
        cls,
        records: Records,
        settings: MoltSettings,
        variant: Variant,
        reason: str,
        effort_point: Floats | None,
    ) -> Self:
        """The model that had these attributes, without choosing or fitting anything."""
        model = cls.__new__(cls)
        model.settings, model.reason, model.findings = settings, reason, []
        model._assemble(observe(records), variant)
        model.effort_point = effort_point
        if effort_point is not None:
            effort = Effort(model._base.likelihood, model._seasons, effort_point)
            model.likelihood = effort.applied()
        return model

    def _choose(self, records: Records, settings: MoltSettings) -> None:
        self.settings = settings
        if records.table.is_empty():
            raise DataError("The table has no usable records.")
        observed = observe(records)
        chosen, lumped, self.reason = choice.choose_type(observed.seen, settings)
        self._adopt(observed, chosen, lumped)
        if settings.type != "auto" or why_unfittable(self.observations):
            return
        if finding := two_molts(self._base.likelihood):
            raise DataError(f"{finding.message} {finding.advice}")
        verdict = broken_assumption(self._base)
        if (
            verdict
            and verdict.decisive
            and choice.may_follow(verdict.type, verdict.lumped, settings)
        ):
            passed_over = self.variant
            self._adopt(observed, verdict.type, verdict.lumped)
            self.reason = f"because type {passed_over.type} does not suit these records"
            advice = f"The fit uses {verdict.remedy}, which does not assume otherwise."
            finding = Finding(verdict.code, verdict.evidence, advice + verdict.caveat)
            self.findings.append(finding if verdict.caveat else replace(finding, severity="note"))
        elif verdict:
            self.findings.append(_as_warning(verdict))

    def _adopt(self, observed: Observed, chosen: int, lumped: bool) -> None:
        records = choice.leave_out_unsampled(observed.records, observed.seen, chosen)
        if records is not observed.records:
            observed = observe(records)
        seen, stage_count = observed.seen, len(records.options.stages or ())
        variant = choice.complete_variant(seen, self.settings, chosen, lumped, stage_count)
        self.findings = choice.notes(seen, self.settings, variant)
        self._assemble(observed, variant)

    def _assemble(self, observed: Observed, variant: Variant) -> None:
        if variant.needs_effort:
            observed = observe(observed.records, for_effort=True)
        records, seen, patterns = observed
        self.records, self.variant = records, variant
        if variant.recaptures:
            require_steady_covariates(records, seen)
        formulas = self.settings.formulas
        designs = {part: build_design(formulas[part], records.covariates) for part in formulas}
        self.parameters = Parameters(variant, designs, self.settings.anchor)
        self.priors = choose_priors(self.parameters, seen.day, self.settings.priors)
        self.fixed = dict(self.settings.fixed or {})
        given = self.settings.priors if isinstance(self.settings.priors, Mapping) else {}
        if variant.vary_duration and not variant.recaptures and "correlation" not in given:
            # Without recaptures it is barely identified.
            self.fixed.setdefault("correlation", 0.0)
        predictors = self.parameters.predictors(patterns)
        likelihood = Likelihood(seen, self.parameters, predictors, int(seen.pattern.max()) + 1)
        self._base = Target(likelihood, self.priors, self.fixed)
        self._base.layout  # noqa: B018  Bad fixed values should fail here, not at the fit.

    @property
    def observations(self) -> Observations:
        return self._base.likelihood.seen

    def assumption_warnings(self) -> list[Finding]:
        """What `type="auto"` would have acted on, had the type not been given."""
        if self.settings.type == "auto":
            return []
        if finding := two_molts(self._base.likelihood):
            return [finding]
        verdict = broken_assumption(self._base)
        return [_as_warning(verdict)] if verdict else []

    @cached_property
    def _settled(self) -> tuple[Peak, Floats | None]:
        peak = find_peak(self._base)
        return settle(peak, self._seasons) if self.variant.needs_effort else (peak, None)

    @property
    def _seasons(self) -> Numbers:
        table = self.records.table
        return number_rows([table["season"]] if "season" in table.columns else [], table.height)[0]

    @property
    def peak(self) -> Peak:
        """The posterior mode."""
        return self._settled[0]

    @cached_property
    def effort_point(self) -> Floats | None:
        """The parameters at which sampling effort was estimated, if the model needs that."""
        return self._settled[1] if self.variant.needs_effort else None

    @cached_property
    def likelihood(self) -> Likelihood:
        return self.peak.target.likelihood if self.variant.needs_effort else self._base.likelihood

    def target(self, bayesian: bool = True) -> Target:
        priors = self.priors if bayesian else limit_sd_effects(self.parameters, self.priors)
        return Target(self.likelihood, priors, self.fixed, bayesian)

    def log_likelihood(self, parameters: Mapping[str, float]) -> float:
        """The log-likelihood, with all constants. Fixed values and group effects are optional."""
        given = self.fixed | require_numbers("log_likelihood", parameters)
        groups = self.parameters.groups
        needed = self.parameters.names[: groups[0].sds[0] if groups else None]
        values = self.parameters.overlay(
            np.zeros(len(self.parameters.names)), given, "log_likelihood"
        )
        if missing := [name for name in needed if name not in given]:
            raise DataError(f"log_likelihood needs a value for {', '.join(missing)}.")
        return float(self.likelihood.evaluate(values)[0][0])

    @cached_property
    def logdensity_fn(self) -> Callable[[Any], Any]:
        """The log posterior of an unconstrained position, for any BlackJAX algorithm."""
        return inference.logdensity_fn(self.peak.target.density)

    @property
    def initial_position(self) -> Floats:
        """The mode of `logdensity_fn`."""
        return self.peak.mode.position.copy()

    def constrain(self, positions: Any) -> dict[str, Floats]:
        """The parameters, by name, at positions of `logdensity_fn` along the last axis."""
        return self.parameters.named(self.peak.target.values(np.asarray(positions, dtype=float)))

    def fit(
        self,
        *,
        method: str = "bayes",
        chains: int = 4,
        draws: int = 1000,
        warmup: int | None = None,
        init: Mapping[str, float] | None = None,
        seed: int | None = None,
        progress: bool = True,
        threads: int | None = None,
    ) -> MoltFit:
        """Sample the posterior or, with `method="ml"`, maximise the likelihood."""
        return fit_model(
            self,
            method,
            None if init is None else require_numbers("init", init),
            seed,
            chains=chains,
            draws=draws,
            warmup=warmup,
            progress=progress,
            threads=threads,
        )

    def __repr__(self) -> str:
        return f"MoltModel({self.variant}, {self.records.table.height:,} records)"


FIT_ARGUMENTS = tuple(signature(MoltModel.fit).parameters)[1:]


def fit(source: Any, /, **arguments: Any) -> MoltFit:
    """Fit a molt model to a table. It takes the arguments of `MoltModel` and of its `fit`."""
    fitting = {name: arguments.pop(name) for name in FIT_ARGUMENTS if name in arguments}
    return MoltModel(source, **arguments).fit(**fitting)


def _as_warning(verdict: Verdict) -> Finding:
    return Finding(verdict.code, verdict.evidence, f"Use {verdict.remedy}.{verdict.caveat}")


def require_known(arguments: Mapping[str, Any]) -> None:
    known = RecordOptions.names()
    for name in arguments.keys() - known:
        known += [*(setting.name for setting in fields(MoltSettings)), *FIT_ARGUMENTS]
        close = get_close_matches(name, known, n=1)
        hint = f" Did you mean {close[0]!r}?" if close and close != [name] else ""
        raise TypeError(f"The model has no argument {name!r}.{hint}")
