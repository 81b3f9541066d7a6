"""The bridge from sequences and a structure to the Rust recursions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phenomolt import _core
from phenomolt.arrays import Floats
from phenomolt.findings import DataError
from phenomolt.hsmm.data.sequences import Sequences
from phenomolt.hsmm.families.channels import Callbacks
from phenomolt.hsmm.spec.structure import Structure

MOST_CELLS = 100_000_000

Path = NDArray[np.uint8]


class ImpossibleRecord(DataError):
    """The model gives an animal's record a probability of zero."""


def typical(values: Floats) -> float:
    """Roughly the median of the values that are not missing."""
    present = values[~np.isnan(values)]
    sample = np.sort(present[:: 1 + len(present) // 2000])
    return float(sample[len(sample) // 2]) if len(sample) else 0.0


class Engine:
    """Scores and decodes these sequences at any coordinates of this structure."""

    def __init__(
        self,
        sequences: Sequences,
        structure: Structure,
        smallest_sds: Sequence[Floats] | None = None,
    ) -> None:
        self.sequences, self.structure = sequences, structure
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
        self._errors: list[BaseException] = []
        channels = []
        for index, (channel, values) in enumerate(
            zip(structure.channels, sequences.values, strict=True)
        ):
            details: Any = len(channel.levels)
            if channel.kind == "normal":
                floors = np.ones(values.shape[1]) if smallest_sds is None else smallest_sds[index]
                details = ([typical(column) for column in values.T], floors.tolist())
            elif channel.kind == "custom":
                details = Callbacks(channel.family, values, self._errors)
            channels.append((channel.kind, values, details))
        self._problem = _core.HsmmProblem(
            sequences.lengths.tolist(),
            channels,
            [sojourn.parts if sojourn else None for sojourn in structure.sojourns],
            sequences.known,
            structure.incomplete_first_stay,
        )

    @contextmanager
    def running(self) -> Iterator[_core.HsmmProblem]:
        """The Rust problem. Its failures, and those of users' families, are raised on leaving."""
        try:
            yield self._problem
        except _core.ImpossibleSequence as error:
            raise ImpossibleRecord(
                "No path through the states can explain "
                f"{self.sequences.name_animal(error.args[0])}. "
                "Check that known states agree with the transitions, `initial` and `min_stay`, "
                "and that no value has a probability of 0 in every state."
            ) from None
        finally:
            if self._errors:
                raise self._errors.pop()

    def log_likelihoods(self, coordinates: Floats) -> Floats:
        with self.running() as problem:
            return problem.log_likelihoods(coordinates)

    def probabilities(self, coordinates: Floats) -> Floats:
        """As (state, step)."""
        with self.running() as problem:
            return np.minimum(problem.smooth(coordinates), 1)

    def best_path(self, coordinates: Floats) -> tuple[Path, Floats]:
        with self.running() as problem:
            return problem.best_path(coordinates)

    def sample_paths(self, coordinates: Floats, count: int, random: np.random.Generator) -> Path:
        with self.running() as problem:
            return problem.sample_paths(coordinates, count, int(random.integers(2**63))).reshape(
                count, -1
            )
