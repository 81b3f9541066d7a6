"""Markov chains that advance together, on threads, with the same draws however they are run."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, fields
from typing import Literal

import numpy as np

from phenomolt import _core
from phenomolt.arrays import Flags, Floats
from phenomolt.inference.programs import capacity, padded_width, program
from phenomolt.inference.transitions import Transitions, plan_type, result_type
from phenomolt.parallel import check_stop, gather, thread_pool

# Python sees Ctrl-C and reports progress only between calls of compiled code.
SECONDS_PER_CALL = 0.1
# Less work than this is over before other threads have woken.
SECONDS_WORTH_SHARING = 0.002
MAX_STEPS = 256


@dataclass(frozen=True)
class Tuning:
    """How to move. A position is `centre + factor @ z`, and dynamics run on z with unit mass.

    Coordinates that are too many for `factor` come last, and are only stretched by `scales`.
    HMC draws each trajectory's length from the range `lengths`, and covers it in equal steps no
    larger than `step_size`. `reach` shortens trajectories that keep leaving the possible region.
    """

    centre: Floats
    factor: Floats
    step_size: float
    lengths: tuple[float, float]
    reach: float = 1.0
    algorithm: Literal["hmc", "nuts"] = "hmc"
    scales: Floats = field(default_factory=lambda: np.empty(0))

    def restore(self, whitened: Floats) -> Floats:
        """The positions for z along the last axis."""
        head, tail = np.split(whitened, [len(self.factor)], axis=-1)
        return self.centre + np.concatenate([head @ self.factor.T, tail * self.scales], axis=-1)

    def whiten(self, positions: Floats) -> Floats:
        head, tail = np.split(positions - self.centre, [len(self.factor)], axis=-1)
        return np.hstack([np.linalg.solve(self.factor, head.T).T, tail / self.scales])

    @property
    def steps_per_draw(self) -> float:
        """Roughly, for HMC's longest trajectories."""
        return min(self.reach * self.lengths[1] / self.step_size + 1, MAX_STEPS)


@dataclass(frozen=True)
class Trace:
    """What chains did, by (chain, draw). Positions and gradients are in whitened coordinates."""

    whitened: Floats
    gradients: Floats
    acceptance: Floats
    divergent: Flags
    blocked: Flags
    steps: Floats
    step_sizes: Floats

    @classmethod
    def empty(cls, chains: int, draws: int, dimension: int) -> "Trace":
        shape = (chains, draws)
        return cls(
            whitened=np.empty((*shape, dimension)),
            gradients=np.empty((*shape, dimension)),
            acceptance=np.empty(shape),
            divergent=np.empty(shape, dtype=bool),
            blocked=np.empty(shape, dtype=bool),
            steps=np.empty(shape),
            step_sizes=np.empty(shape),
        )

    def record(
        self, chain: int, first: int, plans: Transitions, results: Transitions, thin: int
    ) -> None:
        """Keep every `thin`th of these transitions, as a chain's draws from `first` on."""
        kept, dimension = results[thin - 1 :: thin], self.whitened.shape[-1]
        draws = (chain, slice(first, first + len(kept)))
        self.whitened[draws] = kept["position"][:, :dimension]
        self.gradients[draws] = kept["gradient"][:, :dimension]
        self.acceptance[draws] = kept["acceptance"]
        self.divergent[draws] = results["divergent"].reshape(-1, thin).any(axis=1)
        self.blocked[draws] = kept["blocked"]
        self.steps[draws] = kept["steps"]
        self.step_sizes[draws] = plans["step_size"][thin - 1 :: thin]

    @property
    def divergences(self) -> int:
        return int(self.divergent.sum())

    def followed_by(self, later: "Trace") -> "Trace":
        parts = [(getattr(self, part.name), getattr(later, part.name)) for part in fields(self)]
        return Trace(*(np.concatenate(pair, axis=1) for pair in parts))


class Chains:
    """The chains' current positions and random streams. Use it as a context manager.

    `density` may be swapped for another of the same dimension.
    """

    def __init__(
        self,
        density: _core.Density,
        positions: Floats,
        generators: Sequence[np.random.Generator],
        threads: int,
        on_progress: Callable[[int], None],
    ) -> None:
        self.positions = positions
        self.density = density
        self._generators = generators
        self._on_progress = on_progress
        self._width = padded_width(density.dimension)
        self._open = ExitStack()
        self._pool = None
        if threads > 1:
            self._pool = self._open.enter_context(thread_pool(threads - 1, "chain"))
        self._handles: list[_core.Handle] = []
        self._timed: tuple[_core.Density, float] | None = None

    def __enter__(self) -> "Chains":
        return self

    def __exit__(self, *_: object) -> None:
        # Chains that are still running fail at their next gradient, which ends them at once.
        self._handles.clear()
        self._open.close()

    def advance(self, tuning: Tuning, draws: int, thin: int = 1) -> Trace:
        """Make `draws * thin` transitions in each chain and keep every `thin`th.

        A kept draw counts as divergent if any transition since the last one was.
        """
        dimension, width = self.density.dimension, self._width
        sampler = program(tuning.algorithm, width)
        density = _core.whiten(self.density, tuning.centre, tuning.factor, tuning.scales, width)
        self._handles = [_core.Handle(density) for _ in self.positions]
        starts = np.zeros((len(self.positions), width))
        starts[:, :dimension] = tuning.whiten(self.positions)
        trace = Trace.empty(len(starts), draws, dimension)
        seconds_per_draw = tuning.steps_per_draw * self._seconds_per_step()

        def run(chain: int) -> None:
            words = self._handles[chain].words
            block = capacity(width) // thin
            with sampler.borrowed() as compiled:
                runner = _ChainRunner(
                    compiled, words, starts[chain], seconds_per_draw, self._on_progress
                )
                for first in range(0, draws, block):
                    count = min(block, draws - first) * thin
                    plans = self._plan(self._generators[chain], tuning, count)
                    trace.record(chain, first, plans, runner.follow(plans), thin)

        is_long = seconds_per_draw * draws * thin * len(starts) > SECONDS_WORTH_SHARING
        try:
            self._for_each_chain(run, is_long)
        except Exception:
            for handle in self._handles:
                handle.raise_failure()
            raise

        self.positions = tuning.restore(trace.whitened[:, -1])
        return trace

    def _seconds_per_step(self) -> float:
        if self._timed is None or self._timed[0] is not self.density:
            started = time.perf_counter()
            self.density.evaluate(self.positions)
            self._timed = self.density, (time.perf_counter() - started) / len(self.positions)
        return self._timed[1]

    def _for_each_chain(self, run: Callable[[int], None], is_long: bool) -> None:
        chains = range(len(self.positions))
        if self._pool is None or not is_long:
            for chain in chains:
                run(chain)
            return
        # This thread is already awake, so it takes its share: whatever no other has begun.
        futures = {chain: self._pool.submit(run, chain) for chain in chains[1:]}
        run(0)
        running = []
        for chain, future in reversed(futures.items()):
            if future.cancel():
                run(chain)
            else:
                running.append(future)
        gather(running)

    def _plan(self, generator: np.random.Generator, tuning: Tuning, count: int) -> Transitions:
        dimension = self.density.dimension
        plans = np.zeros(count, plan_type(self._width))
        plans["momentum"][:, :dimension] = generator.standard_normal((count, dimension))
        lengths = tuning.reach * generator.uniform(*tuning.lengths, count)
        # Step sizes vary from draw to draw, so that narrow places are entered and left.
        limits = 2 * np.arctan(tuning.step_size * generator.uniform(0.6, 1, count) / 2)
        plans["steps"] = np.minimum(np.ceil(lengths / limits), MAX_STEPS)
        plans["step_size"] = 2 * np.tan(np.minimum(lengths / plans["steps"], limits) / 2)
        plans["seed"] = generator.integers(2**53, size=count)
        return plans


@dataclass
class _ChainRunner:
    """Takes one chain through plans, in calls that each last about `SECONDS_PER_CALL`."""

    compiled: Callable[..., object]
    words: object
    position: Floats
    seconds_per_draw: float
    on_progress: Callable[[int], None]

    def follow(self, plans: Transitions) -> Transitions:
        width = len(self.position)
        waiting, parts = plans.view(float).reshape(len(plans), -1), []
        while len(waiting):
            check_stop()
            count = min(len(waiting), 1 + int(SECONDS_PER_CALL / self.seconds_per_draw))
            padded = np.empty((capacity(width), waiting.shape[1]))
            padded[:count], waiting = waiting[:count], waiting[count:]
            started = time.perf_counter()
            matrix = self.compiled(self.words, np.int64(count), self.position, padded)
            parts.append(np.asarray(matrix).view(result_type(width))[:count, 0])
            self.seconds_per_draw = (time.perf_counter() - started) / count
            self.position = parts[-1]["position"][-1]
            self.on_progress(count)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)
