"""When each season starts and ends, with intervals from paths drawn from their posterior."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from phenomolt.arrays import Floats
from phenomolt.hsmm.data.sequences import Sequences
from phenomolt.hsmm.decoding.outputs import free_name, stays_on
from phenomolt.hsmm.engine import Engine, Path
from phenomolt.hsmm.spec import parameters
from phenomolt.hsmm.spec.structure import is_sequential

MOST_PATHS = 1000
FEWEST_PATHS = 200
# The steps of all drawn paths together, and of those in memory at once.
STEP_BUDGET = 30_000_000
BATCH_STEPS = 40_000_000


def _paths(engine: Engine, draws: Floats, seed: int) -> Iterator[Path]:
    """Batches of paths, spread evenly over these rows of coordinates."""
    random, size = np.random.default_rng(seed), engine.sequences.size
    wanted = np.clip(STEP_BUDGET // size, FEWEST_PATHS, MOST_PATHS)
    draws = draws[:: -(-len(draws) // wanted)]
    each, batch = max(wanted // len(draws), 1), max(BATCH_STEPS // size, 1)
    for coordinates in draws:
        for done in range(0, each, batch):
            yield engine.sample_paths(coordinates, min(batch, each - done), random)


def draw_boundaries(
    engine: Engine, coordinates: Floats, draws: Floats, path: Path, probabilities: Floats, seed: int
) -> Floats:
    """The first and the last step of each season that `table` lists, as (draw, season, 2).

    NaN marks a draw that lacks the season, and infinity a boundary that it never reaches.
    """
    structure, sequences = engine.structure, engine.sequences
    if not is_sequential(structure.allowed(coordinates)):
        return _draw_stays(engine, draws, path, probabilities, seed)
    # Missing steps after a record let the paths run on into the seasons that it did not see.
    ahead = min(
        3 * parameters.mean_stays(structure, coordinates)[:-1].sum(), 3 * sequences.lengths.max()
    )
    padded = sequences.padded(
        np.where(probabilities[-1, sequences.last_steps] < 0.999, int(ahead), 0)
    )
    lengths, batches = padded.lengths, []
    for paths in _paths(Engine(padded, structure), draws, seed):
        counts = [
            np.add.reduceat(paths <= state, padded.bounds[:-1], axis=1, dtype=np.int32)
            for state in range(structure.states)
        ]
        ends = np.stack(counts, axis=-1).astype(float)
        ends[ends == lengths[:, None]] = np.inf
        firsts = np.concatenate([np.zeros_like(ends[..., :1]), ends[..., :-1]], axis=-1)
        steps = np.stack([firsts, ends - 1], axis=-1) + sequences.bounds[:-1, None, None]
        batches.append(steps.reshape(len(paths), -1, 2))
    return np.concatenate(batches)


def _draw_stays(
    engine: Engine, draws: Floats, path: Path, probabilities: Floats, seed: int
) -> Floats:
    """Each decoded stay is matched to the drawn stay that covers its most certain step."""
    bounds = engine.sequences.bounds
    _, states, firsts, ends = stays_on(path, bounds)
    steps, lengths = np.arange(len(path)), ends - firsts
    off_centre = abs(steps - np.repeat((firsts + ends - 1) / 2, lengths)) / np.repeat(
        lengths, lengths
    )
    merit = probabilities[path, steps] - 0.01 * off_centre
    best = np.flatnonzero(merit == np.repeat(np.maximum.reduceat(merit, firsts), lengths))
    anchors, rows = best[np.searchsorted(best, firsts)], []
    for paths in _paths(engine, draws, seed):
        for drawn in paths:
            _, drawn_states, drawn_firsts, drawn_ends = stays_on(drawn, bounds)
            match = np.searchsorted(drawn_firsts, anchors, side="right") - 1
            pairs = np.column_stack([drawn_firsts[match], drawn_ends[match] - 1])
            rows.append(np.where((drawn_states[match] == states)[:, None], pairs, np.nan))
    return np.array(rows)


def table(
    sequences: Sequences,
    path: Path,
    boundaries: Floats,
    states: int,
    sequential: bool,
    level: float,
) -> pl.DataFrame:
    """A sequential model has a row for each animal and state; others have one for each stay."""
    if sequential:
        animals, numbers = np.divmod(np.arange(sequences.count * states), states)
        owners = np.repeat(np.arange(sequences.count), sequences.lengths)
        ends = np.bincount(owners * states + path, minlength=len(animals)).cumsum()
        firsts = np.append(0, ends[:-1])
    else:
        animals, numbers, firsts, ends = stays_on(path, sequences.bounds)
    ordered, present = np.sort(boundaries, axis=0), (~np.isnan(boundaries)).sum(axis=0)

    def quantile(share: float) -> Floats:
        places = np.rint(share * (present - 1)).astype(int).clip(0)
        return np.take_along_axis(ordered, places[None], axis=0)[0]

    first, last = sequences.first_steps[animals], sequences.last_steps[animals]
    decoded = np.column_stack([firsts, ends - 1]).astype(float)
    outside = np.column_stack(
        [(firsts <= first) | (firsts > last), (ends <= first) | (ends > last)]
    )
    unseen = np.column_stack([firsts > last, ends > last])
    # Past the record, the decoded path says nothing, and the drawn ones forecast.
    forecast = np.maximum(quantile(0.5), last[:, None] + np.array([1, 0])) if sequential else np.inf
    estimate = np.where(unseen, forecast, decoded)
    lower, upper = (
        np.fmin(quantile((1 - level) / 2), estimate),
        np.fmax(quantile((1 + level) / 2), estimate),
    )

    def times(steps: Floats, name: str) -> pl.Series:
        return sequences.clock.to_times(sequences.ticks_at(animals, steps), name)

    columns = [pl.Series("state", numbers + 1)]
    for side, name in enumerate(["start", "end"]):
        columns += [
            times(estimate[:, side], name),
            times(lower[:, side], f"{name}_lower"),
            times(upper[:, side], f"{name}_upper"),
        ]
    columns += [pl.Series("start_outside", outside[:, 0]), pl.Series("end_outside", outside[:, 1])]
    if not sequential:
        columns.append(pl.Series("probability", present[:, 0] / len(boundaries)))
    if sequences.reading.id is not None:
        name = free_name(sequences.reading.id, [column.name for column in columns])
        columns.insert(0, sequences.ids.gather(animals).alias(name))
    return pl.DataFrame(columns).filter(pl.Series(sequential | (ends > first)))
