"""Posterior draws: the cheapest sampler first, and more careful ones while diagnostics ask."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from phenomolt import _core
from phenomolt.arguments import require_whole
from phenomolt.arrays import Floats
from phenomolt.findings import DataError, Finding
from phenomolt.inference import warmup as adaptation
from phenomolt.inference.chains import MAX_STEPS, Chains, Trace, Tuning
from phenomolt.inference.diagnostics import Health
from phenomolt.inference.mode import Mode
from phenomolt.inference.programs import padded_width, program
from phenomolt.parallel import available_cores
from phenomolt.progress import ProgressBar

MAX_CHAINS = 1024
MAX_STORED_VALUES = 250_000_000
MAX_THINNING = 8


@dataclass(frozen=True)
class Strategy:
    """An algorithm, the acceptance rate that warm-up aims at, and the most draws it may spend."""

    algorithm: Literal["hmc", "nuts"]
    acceptance: float
    warmup: int


STRATEGIES = (Strategy("hmc", 0.92, 425), Strategy("hmc", 0.98, 425), Strategy("nuts", 0.99, 425))


@dataclass(frozen=True)
class Posterior:
    """Draws of shape (chain, draw, coordinate), with what went wrong and how they were made."""

    positions: Floats
    divergences: int
    findings: tuple[Finding, ...]
    description: str


def sample(
    density: _core.Density,
    mode: Mode,
    *,
    chains: int = 4,
    draws: int = 1000,
    warmup: int | None = None,
    seed: int | np.random.SeedSequence | None = None,
    progress: bool = True,
    threads: int | None = None,
    names: Sequence[str] | None = None,
) -> Posterior:
    """Sample from around `mode`. The same seed gives the same draws on any number of threads.

    `warmup` fixes the length of each attempt's warm-up, which otherwise ends once tuning settles.
    `threads=1` keeps the chains on the calling thread. `names` label coordinates in findings.
    """
    _check_settings(density.dimension, chains, draws, warmup, seed)
    if density.dimension == 0:
        return Posterior(np.empty((chains, draws, 0)), 0, (), "every parameter is fixed")
    if isinstance(seed, np.random.SeedSequence):
        # Spawning would advance the caller's sequence, and a second call would differ.
        generators = np.random.default_rng(seed.generate_state(4)).spawn(chains)
    else:
        generators = np.random.default_rng(seed).spawn(chains)
    tuning = adaptation.initial_tuning(density, mode)
    noise = np.array([generator.standard_normal(density.dimension) for generator in generators])
    starts = adaptation.scatter(density, mode, tuning, noise)
    threads = available_cores() if threads is None else require_whole("threads", threads, 1)

    # A first compilation is no reason to show a progress bar.
    program(STRATEGIES[0].algorithm, padded_width(density.dimension))
    with (
        ProgressBar(progress, "draw") as bar,
        Chains(density, starts, generators, min(chains, threads), bar.add) as running,
    ):
        spent = 0
        for strategy in STRATEGIES:
            budget = strategy.warmup if warmup is None else warmup
            bar.begin("Warming up" if strategy is STRATEGIES[0] else "Retuning", chains * budget)
            tuning = replace(tuning, algorithm=strategy.algorithm)
            tuning, used = adaptation.warm_up(
                running, tuning, strategy.acceptance, budget, may_stop_early=warmup is None
            )
            spent += used
            # Steps that are still too small to cross the posterior leave NUTS nothing to gain.
            is_hopeless = strategy is not STRATEGIES[0] and tuning.steps_per_draw >= MAX_STEPS
            is_last = is_hopeless or strategy is STRATEGIES[-1]
            bar.begin("Sampling", chains * draws)
            trace = _draw(running, tuning, draws, may_give_up=not is_last and used > 50)
            attempt = _thin_as_needed(running, tuning, trace, bar, is_last)
            if is_last or attempt.health.is_sound:
                break
            spent += trace.steps.shape[1] * attempt.thin
            tuning = adaptation.rewhiten(tuning, trace)[0]
            if attempt.health.divergences:
                tuning = replace(tuning, step_size=tuning.step_size / 2)

    description = (
        f"{strategy.algorithm.upper()}, {chains} {'chain' if chains == 1 else 'chains'} of "
        f"{draws:,} draws{f' thinned by {attempt.thin}' if attempt.thin > 1 else ''} after "
        f"{spent:,} of warm-up, {trace.steps.mean():.1f} steps a draw"
    )
    health = attempt.health
    return Posterior(attempt.positions, health.divergences, health.findings(names), description)


def _check_settings(
    dimension: int, chains: object, draws: object, warmup: object, seed: object
) -> None:
    count, length = require_whole("chains", chains, 1), require_whole("draws", draws, 1)
    if warmup is not None:
        length = max(length, require_whole("warmup", warmup, 0))
    if seed is not None and not isinstance(seed, np.random.SeedSequence):
        require_whole("seed", seed, 0)
    if count > MAX_CHAINS or count * length * (dimension + 2) > MAX_STORED_VALUES:
        raise DataError(
            f"{count:,} chains of {length:,} draws of {dimension:,} parameters are too many: the "
            f"limits are {MAX_CHAINS:,} chains and {MAX_STORED_VALUES:,} stored values. "
            "Ask for fewer chains or draws."
        )


def _draw(chains: Chains, tuning: Tuning, draws: int, may_give_up: bool) -> Trace:
    """All the draws, or fewer if a divergence shows early that they would be thrown away."""
    if not may_give_up or draws < 400:
        return chains.advance(tuning, draws)
    trace = chains.advance(tuning, draws // 4)
    for part in (draws // 4, draws - 2 * (draws // 4)):
        if not trace.divergent.any():
            trace = trace.followed_by(chains.advance(tuning, part))
    return trace


@dataclass(frozen=True)
class _Attempt:
    positions: Floats
    thin: int
    health: Health


def _thin_as_needed(
    chains: Chains, tuning: Tuning, trace: Trace, bar: ProgressBar, is_last: bool
) -> _Attempt:
    """Chains that are sound but slow run on, doubling their length and keeping every other draw."""
    count, draws = trace.steps.shape
    positions = tuning.centre + trace.whitened @ tuning.factor.T
    thin, health = 1, Health.of(positions, int(trace.divergent.sum()))
    while thin < MAX_THINNING and health.wants_longer_chains(MAX_THINNING // thin):
        if (health.divergences and not is_last) or trace.steps.mean() * thin > MAX_STEPS / 2:
            break
        thin *= 2
        earlier = positions[:, 1::2] if draws % 2 == 0 else positions[:, ::2]
        bar.begin("Sampling further", count * (draws // 2) * thin)
        more = chains.advance(tuning, draws // 2, thin)
        later = tuning.centre + more.whitened @ tuning.factor.T
        positions = np.concatenate([earlier, later], axis=1)
        health = Health.of(positions, health.divergences + int(more.divergent.sum()))
    return _Attempt(positions, thin, health)
