"""Records drawn from a model."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from phenomolt.arrays import Floats
from phenomolt.findings import DataError
from phenomolt.hsmm.spec import parameters
from phenomolt.hsmm.spec.structure import Structure


def _draws(cumulative: Floats, random: np.random.Generator) -> Iterator[int]:
    """Indices drawn from a distribution function, in batches for speed."""
    while True:
        yield from np.searchsorted(cumulative, random.random(256), side="right").tolist()


def _paths(
    structure: Structure, coordinates: Floats, steps: int, animals: int, random: np.random.Generator
) -> np.ndarray:
    def choices(logs: Floats) -> Iterator[int]:
        cumulative = np.exp(logs).cumsum()
        return _draws(cumulative / cumulative[-1], random)

    def lengths(state: int, incomplete: bool) -> Iterator[int]:
        """One less than each stay. The last stay of a record may run past its end."""
        sojourn = structure.sojourns[state]
        assert sojourn is not None
        own = coordinates[structure.sojourn_span(state)]
        return _draws(1 - sojourn.survival(own, steps, incomplete=incomplete), random)

    moves = coordinates[structure.transition_span].reshape(structure.states, -1)
    leavable = np.flatnonzero(np.isfinite(moves).any(axis=1)).tolist()
    initial, following = (
        choices(coordinates[: structure.states]),
        {j: choices(moves[j]) for j in leavable},
    )
    later = {j: lengths(j, False) for j in leavable}
    first = {j: lengths(j, True) for j in leavable} if structure.incomplete_first_stay else later
    paths = np.empty((animals, steps), dtype=np.int64)
    for path in paths:
        state, step = next(initial), 0
        while step < steps:
            if state not in following:
                path[step:] = state
                break
            end = step + 1 + next((later if step else first)[state])
            path[step:end] = state
            state, step = next(following[state]), end
    return paths.ravel()


def simulate(
    structure: Structure, coordinates: Floats, steps: int, animals: int, random: np.random.Generator
) -> pl.DataFrame:
    path = _paths(structure, coordinates, steps, animals, random)
    columns: dict[str, object] = {
        "id": np.repeat(np.arange(1, animals + 1), steps),
        "time": np.tile(np.arange(1, steps + 1), animals),
    }
    emissions = parameters.emissions(structure, coordinates)
    rows = np.argsort(path, kind="stable")
    for channel in structure.channels:
        if channel.family.sample is None:
            raise DataError(
                f"Family {channel.family.name!r} needs a `sample` function to be simulated."
            )
        given = {
            k: v for k, v in emissions[channel.key].items() if k != "levels" or not channel.levels
        }
        by_state = [
            channel.family.sample(
                random, int(count), **{name: value[state] for name, value in given.items()}
            )
            for state, count in enumerate(np.bincount(path, minlength=structure.states))
        ]
        drawn = np.concatenate(by_state).reshape(len(path), -1)
        values = np.empty_like(drawn)
        values[rows] = drawn
        for name, column in zip(channel.columns, values.T, strict=True):
            columns[name] = pl.Series(channel.levels).gather(column) if channel.levels else column
    return pl.DataFrame(columns | {"state": path + 1})
