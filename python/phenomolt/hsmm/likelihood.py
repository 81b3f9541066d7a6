"""The bridge from sequences and a structure to the Rust recursions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from phenomolt import _core
from phenomolt.arrays import Floats
from phenomolt.findings import DataError
from phenomolt.hsmm.data.sequences import Sequences
from phenomolt.hsmm.families.custom import Callbacks
from phenomolt.hsmm.spec.structure import Structure

MOST_CELLS = 100_000_000


class ImpossibleRecord(DataError):
    """The model gives an animal's record a probability of zero."""


class _Channel(NamedTuple):
    family: str
    values: Floats
    smallest_sds: Sequence[float]
    levels: int
    callbacks: Callbacks | None


def build_likelihood(
    sequences: Sequences, structure: Structure, smallest_sds: Sequence[list[float]] | None = None
) -> _core.HsmmLikelihood:
    """Only fitting needs `smallest_sds`, the floors of each channel's columns."""
    if sequences.size * structure.states > MOST_CELLS:
        raise DataError(
            f"{sequences.size:,} steps by {structure.states} states is more than the limit of "
            f"{MOST_CELLS:,}. Use longer steps, or fit the animals one by one."
        )
    if sequences.known.max() >= structure.states:
        raise DataError(
            f"Column {sequences.reading.known!r} names state {sequences.known.max() + 1}, "
            f"but the model has {structure.states} states."
        )

    def impossible(animal: int) -> ImpossibleRecord:
        return ImpossibleRecord(
            f"No path through the states can explain {sequences.name_animal(animal)}. "
            "Check that known states agree with the transitions, `initial` and `min_stay`, "
            "and that no value has a probability of 0 in every state."
        )

    channels = []
    floors = smallest_sds or [[1.0] * len(channel.columns) for channel in structure.channels]
    for channel, values, sds in zip(structure.channels, sequences.values, floors, strict=True):
        callbacks = Callbacks(channel.custom, values) if channel.custom else None
        channels.append(_Channel(channel.family.name, values, sds, len(channel.levels), callbacks))
    return _core.HsmmLikelihood(
        lengths=sequences.lengths.tolist(),
        channels=channels,
        sojourns=structure.sojourns,
        known=sequences.known,
        incomplete_first_stay=structure.incomplete_first_stay,
        impossible=impossible,
    )


def total_log_likelihood(likelihood: _core.HsmmLikelihood, coordinates: Floats) -> float:
    try:
        return float(likelihood.log_likelihoods(coordinates).sum())
    except ImpossibleRecord:
        return -np.inf


def draw_seed(random: np.random.Generator) -> int:
    """For the generator in Rust."""
    return int(random.integers(2**63))
