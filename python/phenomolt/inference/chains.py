"""Markov chains that advance together, on threads, with the same draws however they are run."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, fields
from typing import Literal

import numpy as np

from phenomolt import _core
from phenomolt.arrays import Flags, Floats
from phenomolt.inference.programs import capacity, padded_width, program
from phenomolt.parallel import check_stop, gather, thread_pool

# Python sees Ctrl-C and reports progress only between calls of compiled code.
SECONDS_PER_CALL = 0.1
# Less work than this is over before other threads have woken.
SECONDS_WORTH_SHARING = 0.002
MAX_STEPS = 256


@dataclass(frozen=True)
class Tuning:
    """How to move. A position is `centre + factor @ z`, and dynamics run on z with unit mass.

    HMC draws each trajectory's length from the range `lengths`, and covers it in equal steps no
    larger than `step_size`. `reach` shortens trajectories that keep leaving the possible region.
    """

    centre: Floats
    factor: Floats
    step_size: float
    lengths: tuple[float, float]
    reach: float = 1.0
    algorithm: Literal["hmc", "nuts"] = "hmc"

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

    def followed_by(self, later: "Trace") -> "Trace":
        parts = [(getattr(self, part.name), getattr(later, part.name)) for part in fields(self)]
        return Trace(*(np.concatenate(pair, axis=1) for pair in parts))


class Chains:
    """The chains' current positions and random streams. Use it as a context manager."""

    def __init__(
        self,
        density: _core.Density,
        positions: Floats,
        generators: Sequence[np.random.Generator],
        threads: int,
        on_progress: Callable[[int], None],
    ) -> None:
        self.positions = positions
        self._density = density
        self._generators = generators
        self._on_progress = on_progress
        self._width = padded_width(density.dimension)
        self._open = ExitStack()
        self._pool = None
        if threads > 1:
            self._pool = self._open.enter_context(thread_pool(threads - 1, "chain"))
        self._handles: list[_core.Handle] = []
        started = time.perf_counter()
        density.evaluate(positions)
        self._seconds_per_step = (time.perf_counter() - started) / len(positions)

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
        dimension, width = self._density.dimension, self._width
        sampler = program(tuning.algorithm, width)
        density = _core.whiten(self._density, tuning.centre, tuning.factor, width)
        self._handles = [_core.Handle(density) for _ in self.positions]
        starts = np.zeros((len(self.positions), width))
        starts[:, :dimension] = np.linalg.solve(tuning.factor, (self.positions - tuning.centre).T).T
        kept = np.empty((len(starts), draws, 2 * dimension + 4))
        seconds_per_draw = tuning.steps_per_draw * self._seconds_per_step

        def run(chain: int) -> None:
            words = self._handles[chain].words
            block = capacity(width) // thin
            with sampler.borrowed() as compiled:
                mover = _Mover(compiled, words, starts[chain], seconds_per_draw, self._on_progress)
                for first in range(0, draws, block):
                    rows = kept[chain, first : first + block]
                    plan = self._plan(self._generators[chain], tuning, len(rows) * thin)
                    made = mover.follow(plan)
                    rows[:, :dimension] = made[thin - 1 :: thin, :dimension]
                    rows[:, dimension:-4] = made[thin - 1 :: thin, width : width + dimension]
                    rows[:, -4] = plan[thin - 1 :: thin, -3]
                    rows[:, -3:] = made[thin - 1 :: thin, -3:]
                    if thin > 1:
                        rows[(made[:, -2] > 0).reshape(-1, thin).any(axis=1), -2] = 1

        is_long = seconds_per_draw * draws * thin * len(starts) > SECONDS_WORTH_SHARING
        try:
            self._for_each_chain(run, is_long)
        except Exception:
            for handle in self._handles:
                handle.raise_failure()
            raise

        whitened, gradients = kept[..., :dimension], kept[..., dimension:-4]
        step_sizes, acceptance, fate, steps = np.moveaxis(kept[..., -4:], -1, 0)
        self.positions = tuning.centre + whitened[:, -1] @ tuning.factor.T
        return Trace(whitened, gradients, acceptance, fate > 0, fate < 0, steps, step_sizes)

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

    def _plan(self, generator: np.random.Generator, tuning: Tuning, count: int) -> Floats:
        """All the randomness of `count` transitions, as `kernels.compile_program` describes."""
        dimension = self._density.dimension
        plan = np.zeros((count, self._width + 3))
        plan[:, :dimension] = generator.standard_normal((count, dimension))
        lengths = tuning.reach * generator.uniform(*tuning.lengths, count)
        # Step sizes vary from draw to draw, so that narrow places are entered and left.
        limits = 2 * np.arctan(tuning.step_size * generator.uniform(0.6, 1, count) / 2)
        plan[:, -2] = np.minimum(np.ceil(lengths / limits), MAX_STEPS)
        plan[:, -3] = 2 * np.tan(np.minimum(lengths / plan[:, -2], limits) / 2)
        plan[:, -1] = generator.integers(2**53, size=count)
        return plan


@dataclass
class _Mover:
    """Takes one chain through plans, in calls that each last about `SECONDS_PER_CALL`."""

    compiled: Callable[..., object]
    words: object
    position: Floats
    seconds_per_draw: float
    on_progress: Callable[[int], None]

    def follow(self, plan: Floats) -> Floats:
        width = len(self.position)
        parts = []
        while len(plan):
            check_stop()
            count = min(len(plan), 1 + int(SECONDS_PER_CALL / self.seconds_per_draw))
            padded = np.empty((capacity(width), plan.shape[1]))
            padded[:count], plan = plan[:count], plan[count:]
            started = time.perf_counter()
            made = self.compiled(self.words, np.int64(count), self.position, padded)
            parts.append(np.asarray(made)[:count])
            self.seconds_per_draw = (time.perf_counter() - started) / count
            self.position = parts[-1][-1, :width]
            self.on_progress(count)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)
