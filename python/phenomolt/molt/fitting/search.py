"""Finds a model's mode without any starting values from the user."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from phenomolt.arrays import Floats
from phenomolt.inference import maximize
from phenomolt.modeling.priors import Prior
from phenomolt.modeling.smoothing import estimate_smoothness
from phenomolt.modeling.target import Peak
from phenomolt.molt.density.effort import estimate_effort
from phenomolt.molt.density.likelihood import Likelihood
from phenomolt.molt.density.model import Model
from phenomolt.molt.density.native import SEEN_ONCE
from phenomolt.molt.density.observations import seasons_of
from phenomolt.molt.density.target import MoltPeak, MoltTarget, molt_target, walks
from phenomolt.molt.spec.parameters import LEAST_RESIDUAL_SD

# Records enough for a first guess.
_GUESS_RECORDS = 4000
# Where these are common, a climb that starts with few of them ends with a spread of many months.
_MANY_STRAYS = (
    {"swapped": 0.3, "stray_active": 0.01},
    {"stray_old": 0.1, "stray_new": 0.1, "stray_active": 0.01},
)
_MOST_ROUNDS = 6
# The effort has settled when another round moves the mode by less than this many SDs.
_SETTLED = 0.25


def settle(model: Model, *, bayesian: bool = True) -> tuple[Model, MoltPeak]:
    """The mode, and the model with the effort and the smoothness there, if it has any.

    They and the mode depend on each other, so they are estimated in turn.
    """
    peak = find_peak(model.plain, bayesian=bayesian)
    is_smoothed = bool(model.variant.levels and model.parameters.smoothness)
    if not (model.variant.needs_effort or is_smoothed):
        return model, peak
    near, seasons = peak.mode, seasons_of(model.records)
    for _ in range(_MOST_ROUNDS):
        if is_smoothed:
            sds, near = estimate_smoothness(peak.target, near, walks(model.parameters))
            smoothness = dict(zip(model.parameters.smoothness, sds, strict=True))
            model = model.with_parameters(replace(model.parameters, smoothness=smoothness))
        if model.variant.needs_effort:
            model = replace(model, effort=estimate_effort(model.plain, seasons, peak.values))
        information, before = peak.target.geometry.information, peak.mode.position
        target = molt_target(model.likelihood, bayesian=bayesian, information=information)
        peak = Peak(target, maximize(target.density, before, near=near, curvature=False))
        near = replace(near, position=peak.mode.position)
        if (np.abs(peak.mode.position - before) <= _SETTLED * near.standard_errors()).all():
            break
    return model, Peak(target, maximize(target.density, peak.mode.position, near=near))


def peak_at(likelihood: Likelihood, maximum: Floats) -> MoltPeak:
    """The peak at a known maximum of the likelihood."""
    target = molt_target(likelihood, bayesian=False)
    peak = Peak(target, maximize(target.density, target.positions(maximum)))
    return _add_groups(peak) if likelihood.parameters.groups else peak


def find_peak(
    likelihood: Likelihood,
    init: Mapping[str, float] | None = None,
    guesses: Floats | None = None,
    *,
    bayesian: bool = True,
) -> MoltPeak:
    """Group effects join the search last, once the rest has shown what scales they have."""
    parameters, without_groups = likelihood.parameters, molt_target(likelihood, bayesian=bayesian)
    if guesses is None:
        guesses = first_guesses(likelihood)
    starts = best_starts(without_groups, guesses)
    if parameters.variant.recaptures == "published":
        paced = _paced_guesses(likelihood, guesses[:1])
        starts = np.concatenate([starts, without_groups.positions(paced)])
    if init:
        given = without_groups.positions(parameters.overlay(guesses[:1], init, "init"))
        starts = np.concatenate([given, starts])
    mode = maximize(without_groups.density, starts, curvature=not parameters.groups)
    peak = Peak(without_groups, mode)
    return _add_groups(peak) if parameters.groups else peak


def best_starts(target: MoltTarget, guesses: Floats) -> Floats:
    """The likeliest guess or, without the scores that make one peak likely, the best three."""
    positions = target.positions(guesses)
    ranking = np.argsort(-target.density.evaluate(positions)[0], kind="stable")
    return positions[ranking[: 1 if target.likelihood.modelled.is_scored.any() else 3]]


def first_guesses(likelihood: Likelihood) -> Floats:
    """(guesses, parameters), from the days and scores of molting animals."""
    seen, parameters = likelihood.modelled, likelihood.parameters
    rows = np.flatnonzero(seen.is_scored)
    if len(rows) < 3:
        rows = np.flatnonzero(seen.is_active)
    rows = rows[:: len(rows) // _GUESS_RECORDS + 1] if len(rows) else np.arange(len(seen.day))
    days, progress = seen.day[rows], np.nan_to_num(seen.score[rows], nan=0.5)

    spread = max(days.std(), 2.0)
    slope = np.mean(days * (progress - progress.mean())) / (progress.var() + 1e-3)
    durations = np.clip([slope, 1.4 * slope, spread, 2 * spread, 3.3 * spread, 80], 3, 300)
    starts = days - durations[:, None] * progress
    sds = np.maximum(starts.std(axis=1), 1.0)

    guesses = np.tile([item.centre for item in parameters], (2 * len(durations), 1))
    sds = np.concatenate([sds, sds / 2])
    least_residual = parameters.priors.get("residual_sd", Prior(lower=0)).lower
    named = {
        "start": np.tile(starts.mean(axis=1), 2),
        "duration": np.tile(durations, 2),
        "sd": sds,
        "residual_sd": np.maximum(sds / 3, max(1.0, 2 * least_residual)),
        "duration_sd": np.tile(durations, 2) / 20,
    }
    for name in named.keys() & parameters.index.keys():
        guesses[:, parameters.index[name]] = named[name]
    guesses[:, parameters.cuts] = np.linspace(0, 1, len(parameters.cuts) + 2)[1:-1]
    versions = [guesses]
    for strays in _MANY_STRAYS:
        if present := {name: x for name, x in strays.items() if name in parameters.index}:
            versions.append(parameters.overlay(guesses, present, "init"))
    return np.concatenate(versions)


def _paced_guesses(likelihood: Likelihood, guess: Floats) -> Floats:
    """`guess` at the pace of the animals that were scored twice, or no rows without any.

    Where those animals disagree with the rest, the published form has a peak that suits each.
    """
    seen, parameters = likelihood.modelled, likelihood.parameters
    assert seen.animal is not None
    rows = seen.is_scored & (seen.animal != SEEN_ONCE)
    _, animal, counts = np.unique(seen.animal[rows], return_inverse=True, return_counts=True)
    days, scores = (
        x - (np.bincount(animal, x) / counts)[animal] for x in (seen.day[rows], seen.score[rows])
    )
    if days @ scores <= 0:
        return guess[:0]
    duration = days @ scores / (scores @ scores)
    residual_sd = np.sqrt(((days - duration * scores) ** 2).sum() / (counts - 1).sum())
    paced = {
        "start": parameters.named(guess[0])["midpoint"] - duration / 2,
        "duration": duration,
        "residual_sd": max(residual_sd, 2 * LEAST_RESIDUAL_SD),
    }
    return parameters.overlay(guess, paced, "init")


def _add_groups(peak: MoltPeak) -> MoltPeak:
    likelihood, values = peak.target.likelihood, peak.values
    parameters = likelihood.parameters
    sd = values[0, parameters.index["sd"]]
    information = np.zeros(values.shape[1])
    for group in parameters.groups:
        for effect, scale in enumerate(group.term.scales):
            # Levels share no records, so one nudge to all of them gives the curvature of each.
            levels, typical = (
                group.levels(effect),
                (1 if group.regression is parameters.regressions["sd"] else sd) / scale,
            )
            nudged = np.repeat(values, 2, axis=0)
            nudged[:, levels] = np.array([[-1e-3], [1e-3]]) * typical
            before, after = likelihood.evaluate(nudged)[1][:, levels]
            information[levels] = np.maximum(before - after, 0) / (2e-3 * typical)
            values[:, group.sds[effect]] = typical / 4
    target = molt_target(likelihood, bayesian=peak.target.bayesian, information=information)
    return Peak(target, maximize(target.density, target.positions(values)))
