"""A hidden semi-Markov model with given parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from phenomolt.arguments import require_whole
from phenomolt.arrays import Floats
from phenomolt.findings import DataError
from phenomolt.hsmm.data.sequences import MOST_STEPS, Reading, read
from phenomolt.hsmm.decoding import outputs
from phenomolt.hsmm.decoding.simulation import simulate
from phenomolt.hsmm.engine import MOST_CELLS, Engine, ImpossibleRecord
from phenomolt.hsmm.families.channels import Family
from phenomolt.hsmm.spec import parameters
from phenomolt.hsmm.spec.structure import Structure
from phenomolt.tables import Source
from phenomolt.text import table_text


class Model:
    """Given parameters, with which to score, decode and simulate.

    `emissions` has the keys of `channels`, and gives each parameter for each state. `stays` does
    the same for the sojourn. A stay lasts at least `min_stay` steps. A state that cannot be left
    may have None for its sojourn parameters, and then lasts for ever.

        Model(
            channels={"dives": "poisson"},
            emissions={"dives": {"rate": [40, 10]}},
            stays={"rate": [20, 8]},
        )

    The methods that take a table also take `id`, `time`, `known`, `origin`, `step` and
    `date_format`, as `fit` does.
    """

    structure: Structure
    coordinates: Floats

    def __init__(
        self,
        *,
        channels: Mapping[Any, str | Family],
        emissions: Mapping[Any, Mapping[str, Any]],
        stays: Mapping[str, Any] | None = None,
        sojourn: str = "poisson",
        transitions: Any = "free",
        initial: Sequence[float] | None = None,
        min_stay: int | Sequence[int] = 1,
        first_stay: str = "complete",
    ) -> None:
        self.structure, self.coordinates = parameters.assemble(
            channels, emissions, stays or {}, sojourn, transitions, initial, min_stay, first_stay
        )

    @classmethod
    def at(cls, structure: Structure, coordinates: Floats) -> "Model":
        model = cls.__new__(cls)
        model.structure, model.coordinates = structure, coordinates
        return model

    @property
    def states(self) -> int:
        return self.structure.states

    @property
    def channels(self) -> dict[Any, str | Family]:
        return {
            channel.key: channel.family if channel.kind == "custom" else channel.kind
            for channel in self.structure.channels
        }

    @property
    def emissions(self) -> dict[Any, dict[str, Any]]:
        return parameters.emissions(self.structure, self.coordinates)

    @property
    def sojourn(self) -> str:
        return next((sojourn.family for sojourn in self.structure.sojourns if sojourn), "poisson")

    @property
    def stays(self) -> dict[str, Any]:
        return parameters.stays(self.structure, self.coordinates)

    @property
    def min_stay(self) -> list[int]:
        return [sojourn.shortest if sojourn else 1 for sojourn in self.structure.sojourns]

    @property
    def mean_stays(self) -> Floats:
        """In steps. It is infinite for a state that lasts for ever."""
        return parameters.mean_stays(self.structure, self.coordinates)

    @property
    def initial(self) -> Floats:
        return np.exp(self.coordinates[: self.states])

    @property
    def transitions(self) -> Floats:
        """The probability of each next state when a stay ends, as [from, to]."""
        return np.exp(self.coordinates[self.structure.transition_span]).reshape(self.states, -1)

    @property
    def parameters(self) -> dict[str, float]:
        """Every parameter, under the name that `fixed` and `summary()` use."""
        names = (slot.name for slot in self.structure.slots)
        return dict(zip(names, self.structure.values(self.coordinates).tolist(), strict=True))

    def stay_probabilities(self, longest: int) -> Floats:
        """The probability that a stay lasts 1, 2, ... `longest` steps, as (state, length)."""
        table = np.zeros((self.states, require_whole("longest", longest, 1, MOST_STEPS)))
        for state, sojourn in enumerate(self.structure.sojourns):
            if sojourn:
                table[state] = sojourn.pmf(
                    self.coordinates[self.structure.sojourn_span(state)], longest
                )
        return table

    def with_families(self, *families: Family) -> "Model":
        """A loaded model with your own families attached again, by name."""
        named = {family.name: family for family in families}
        channels = tuple(
            replace(channel, family=named.get(channel.family.name, channel.family))
            if channel.kind == "custom"
            else channel
            for channel in self.structure.channels
        )
        if [c.parameters() for c in channels] != [c.parameters() for c in self.structure.channels]:
            raise DataError("These families have other parameters than those that were fitted.")
        return Model.at(replace(self.structure, channels=channels), self.coordinates)

    def _engine(self, data: Source, reading: Mapping[str, Any]) -> Engine:
        return Engine(read(data, self.structure.channels, Reading(**reading)), self.structure)

    def log_likelihood(self, data: Source, **reading: Any) -> float:
        """Summed over animals, with all constants."""
        try:
            return float(self._engine(data, reading).log_likelihoods(self.coordinates).sum())
        except ImpossibleRecord:
            return -np.inf

    def best_path_log_probability(self, data: Source, **reading: Any) -> float:
        """The joint log probability of the data and of the states that `decode` gives."""
        return float(self._engine(data, reading).best_path(self.coordinates)[1].sum())

    def decode(self, data: Source, **reading: Any) -> pl.DataFrame:
        """The rows in order, with the best path as `state`, and each state's probability."""
        engine = self._engine(data, reading)
        path, _ = engine.best_path(self.coordinates)
        return outputs.decoded(engine.sequences, path, engine.probabilities(self.coordinates))

    def sample_paths(
        self, data: Source, paths: int = 100, *, seed: int | None = None, **reading: Any
    ) -> np.ndarray:
        """States drawn from their posterior, as (path, row), with rows in the order of `decode`."""
        engine = self._engine(data, reading)
        paths = require_whole("paths", paths, 1, 20 * MOST_CELLS // engine.sequences.size)
        drawn = engine.sample_paths(self.coordinates, paths, np.random.default_rng(seed))
        return drawn[:, engine.sequences.steps].astype(np.int16) + 1

    def simulate(self, steps: int, *, animals: int = 1, seed: int | None = None) -> pl.DataFrame:
        """A table with `id`, `time` (from 1), the channels and the true `state`."""
        steps = require_whole("steps", steps, 1, MOST_STEPS)
        animals = require_whole("animals", animals, 1, MOST_STEPS // steps)
        return simulate(
            self.structure, self.coordinates, steps, animals, np.random.default_rng(seed)
        )

    def by_state(self) -> pl.DataFrame:
        """A row for each state: its mean stay in steps, and its emission parameters."""
        columns: dict[str, Any] = {"state": range(1, self.states + 1), "mean_stay": self.mean_stays}
        span = self.structure.emission_span
        values = self.structure.values(self.coordinates)[span]
        for slot, value in zip(self.structure.slots[span], values, strict=True):
            columns.setdefault(slot.parameter, []).append(float(value))
        return pl.DataFrame(columns)

    def __repr__(self) -> str:
        return f"hsmm.Model with {self.sojourn} sojourns\n{table_text(self.by_state())}"
