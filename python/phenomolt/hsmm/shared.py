"""Fitting one model to all animals."""

import secrets
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from phenomolt.arguments import require_whole
from phenomolt.arrays import Floats
from phenomolt.findings import DataError, Finding
from phenomolt.hsmm.data.sequences import Reading, read
from phenomolt.hsmm.engine import ImpossibleRecord
from phenomolt.hsmm.families.channels import Family
from phenomolt.hsmm.fitting import checks
from phenomolt.hsmm.fitting.guards import CENTRE, FREE
from phenomolt.hsmm.fitting.settings import Evidence, Plan, Settings, make_plan
from phenomolt.hsmm.fitting.starts import find_start
from phenomolt.hsmm.model import Model
from phenomolt.hsmm.results import Fit, Sampled
from phenomolt.hsmm.spec.structure import MOST_STATES
from phenomolt.tables import Source


def fit(
    data: Source,
    *,
    channels: Mapping[Any, str | Family] | None = None,
    states: int | None = None,
    id: str | None = None,
    time: str | None = None,
    known: str | None = None,
    origin: Any = None,
    step: Any = None,
    date_format: str | None = None,
    **options: Any,
) -> Fit:
    """Fit one hidden semi-Markov model to all animals in a table.

    Args:
        data: A path, or a Polars or pandas frame, with a row for each animal and time step.
        channels: Families by column, such as `{"dives": "poisson", ("dx", "dy"): "normal"}`.
        states: The number of states.
        id, time: Columns. Without `time`, each animal's rows are consecutive steps.
        known: A column of states counted from 1, blank where unknown.
        origin: A day such as "02-01", from which the first stay is timed.
        step: Such as "6h". The default is the commonest interval between rows.
        date_format: "dmy", "mdy" or a strftime pattern, for times that are ambiguous.

    Options:
        transitions: "free" (default), "sequential", a mask of allowed moves, or a fixed matrix.
        sojourn: "poisson" (default), "negative_binomial", "gamma", "lognormal", "logarithmic",
            "geometric" or "nonparametric".
        smoothing: For a nonparametric sojourn, the steps between its knots (default 1).
        min_stay: Steps, or a time such as "7d", for all states or for each. The default is 2% of
            the record for a sequential model, and otherwise 1.
        first_stay: "incomplete" if records begin part of the way through a stay.
        initial: Fixed probabilities of the first state, or "free" or "uniform".
        init: A `Model` to refine, or "paper" for equal seasons that start alike.
        fixed: Values by parameter name, or a list of names to hold at their `init` values.
        min_sd: The smallest sd that a state may have, by column.
        method: "ml" (default) or "bayes", which also takes `chains`, `draws` and `warmup`.
        starts: How many random starts to add to the systematic ones (default 4).
        tolerance, max_iterations: EM stops at a smaller gain (1e-4) or after so many passes (1000).
        seed, threads, progress: The same seed gives the same result with any number of threads.
    """
    settings = Settings(**options)
    if states is None and settings.model is not None:
        states = settings.model.states
    if isinstance(states, range | list | tuple):
        raise DataError("`fit` takes one number of `states`. `fit_each` compares several.")
    states = require_whole("states", states, 1, MOST_STATES)
    reading = Reading(id, time, known, origin, step, date_format)
    sequences = read(data, settings.channels(channels), reading)
    return fit_evidence(Evidence(sequences, settings.min_sd or {}, states), states, settings)


def fit_evidence(evidence: Evidence, states: int, settings: Settings) -> Fit:
    checks.require_enough(evidence, states)
    try:
        plan, coordinates, history, converged = _maximize(make_plan(evidence, states, settings))
    except ImpossibleRecord:
        if settings.min_stay is not None or evidence.sequences.reading.known is None:
            raise
        # The default minimum gives way to a shorter season that the user knows of.
        relaxed = make_plan(evidence, states, replace(settings, min_stay=1))
        plan, coordinates, history, converged = _maximize(relaxed)
    path, _ = plan.engine.best_path(coordinates)
    held = checks.guarded(plan, coordinates)
    findings = [
        *checks.check_data(plan),
        *checks.check_states(plan, coordinates, path, history[-1]),
        *checks.check_guards(plan, coordinates, held, path),
    ]
    if not converged:
        findings.append(
            Finding(
                "not_converged",
                f"EM was still climbing after {settings.max_iterations} passes.",
                "Raise `max_iterations`, or use fewer states.",
            )
        )
    sampled, seed = None, settings.seed or 0
    if settings.method == "bayes":
        seed = secrets.randbelow(2**31) if settings.seed is None else settings.seed
        sampled, coordinates, sampling_findings = _sample(plan, coordinates, seed)
        findings += sampling_findings
    result = Fit(
        sequences=evidence.sequences,
        model=Model.at(plan.structure, coordinates),
        rules=plan.rules,
        held=held,
        history=history,
        observed_steps=evidence.observed_steps,
        warnings=findings,
        settings=_record(settings, seed),
        sampled=sampled,
    )
    if sampled is None:
        result.path = path
    return result


def _maximize(plan: Plan) -> tuple[Plan, Floats, Floats, bool]:
    plan, start = find_start(plan)
    settings = plan.settings
    coordinates, history, converged = plan.refine(
        start, settings.tolerance, settings.max_iterations
    )
    structure = plan.structure
    for index, channel in enumerate(structure.channels):
        for state in range(structure.states if channel.kind == "von_mises" else 0):
            at = structure.channel_span(index, state).start
            if plan.rules[at, FREE]:
                coordinates[at] = (coordinates[at] + np.pi) % (2 * np.pi) - np.pi
    if plan.is_symmetric:
        # States that have no order of their own are numbered by the first parameter that varies.
        firsts = [
            [
                coordinates[structure.channel_span(index, state).start]
                for state in range(structure.states)
            ]
            for index in range(len(structure.channels))
        ]
        structure, coordinates = structure.reordered(coordinates, np.lexsort(firsts[::-1]).tolist())
        if structure != plan.structure:
            plan = plan.with_sojourns([sojourn for sojourn in structure.sojourns if sojourn])
    return plan, coordinates, history, converged


def _sample(plan: Plan, optimum: Floats, seed: int) -> tuple[Sampled, Floats, list[Finding]]:
    """Draws, the coordinates at their mean, and what the sampler found wrong."""
    from phenomolt import inference

    settings, structure, rules = plan.settings, plan.structure, plan.rules.copy()
    for index, channel in enumerate(structure.channels):
        for state in range(structure.states if channel.kind == "von_mises" else 0):
            # A circle has no middle, so the prior is centred on the turn where the optimum is.
            at = structure.channel_span(index, state).start
            rules[at, CENTRE] = optimum[at]
    with plan.engine.running() as problem:
        posterior = problem.posterior(optimum, rules, True)
        if not posterior.indices():
            raise DataError(
                "Every parameter is fixed, so there is nothing to sample. Use method='ml'."
            )
        density = posterior.density()
        drawn = inference.sample(
            density,
            inference.maximize(density, posterior.start()),
            chains=settings.chains,
            draws=settings.draws,
            warmup=settings.warmup,
            seed=seed,
            progress=settings.progress,
            threads=settings.threads,
            names=[structure.slots[index].name for index in posterior.indices()],
        )
    positions = drawn.positions.reshape(-1, density.dimension)
    coordinates = posterior.coordinates(positions).reshape(*drawn.positions.shape[:2], -1)
    centre = posterior.coordinates(positions.mean(axis=0, keepdims=True))
    return Sampled(coordinates, drawn.description), centre, list(drawn.findings)


def _record(settings: Settings, seed: int) -> dict[str, Any]:
    """The options as plain data, for reports and saved files."""
    recorded = {
        name: value for name, value in vars(settings).items() if name not in ("threads", "progress")
    }
    recorded |= {"seed": seed, "fixed": settings.held, "min_sd": dict(settings.min_sd or {})}
    recorded["min_stay"] = None if settings.min_stay is None else str(settings.min_stay)
    if settings.model is not None:
        recorded["init"] = settings.model.parameters
    return recorded
