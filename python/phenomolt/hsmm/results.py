"""A fitted hidden semi-Markov model."""

import math
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path as FilePath
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from phenomolt._core import __version__
from phenomolt.arguments import require_level
from phenomolt.arrays import Flags, Floats, Integers
from phenomolt.files import PathLike
from phenomolt.findings import DataError, Finding
from phenomolt.hsmm.data.sequences import Reading, Sequences, read
from phenomolt.hsmm.decoding import boundaries, outputs
from phenomolt.hsmm.engine import Engine, Path
from phenomolt.hsmm.fitting import estimates
from phenomolt.hsmm.fitting.guards import count_parameters
from phenomolt.hsmm.model import Model
from phenomolt.hsmm.spec.structure import is_sequential
from phenomolt.tables import Source
from phenomolt.text import table_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Posterior draws over which state probabilities and paths are averaged.
DECODED_DRAWS = 250
_MOST_PRINTED_SEASONS = 40


@dataclass(frozen=True)
class Sampled:
    """`coordinates` is (chain, draw, coordinate)."""

    coordinates: Floats
    description: str


@dataclass(eq=False, repr=False)
class Fit:
    """What `hsmm.fit` returns.

    `model` holds the maximum, or for a Bayesian fit the centre of the posterior. `log_likelihood`,
    `aic` and `bic` are always those of the maximum, and `history` is EM's climb to it.
    """

    sequences: Sequences
    model: Model
    rules: Floats
    held: Flags
    history: Floats
    observed_steps: int
    warnings: list[Finding]
    settings: dict[str, Any]
    sampled: Sampled | None = None
    version: str = __version__

    @property
    def states(self) -> int:
        return self.model.states

    @property
    def method(self) -> str:
        return "ml" if self.sampled is None else "bayes"

    @property
    def is_sequential(self) -> bool:
        return is_sequential(self.model.transitions > 0)

    @property
    def log_likelihood(self) -> float:
        return float(self.history[-1])

    @cached_property
    def parameter_count(self) -> int:
        return count_parameters(self.model.structure, self.rules)

    @property
    def aic(self) -> float:
        return 2 * self.parameter_count - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        return math.log(self.observed_steps) * self.parameter_count - 2 * self.log_likelihood

    def _engine(self) -> Engine:
        return Engine(self.sequences, self.model.structure)

    def _decoding_draws(self) -> Floats:
        if self.sampled is None:
            return self.model.coordinates[None]
        rows = self.sampled.coordinates.reshape(-1, self.model.structure.size)
        return rows[:: math.ceil(len(rows) / DECODED_DRAWS)]

    def _average_probabilities(self, engine: Engine) -> Floats:
        draws = self._decoding_draws()
        return sum(map(engine.probabilities, draws[1:]), engine.probabilities(draws[0])) / len(
            draws
        )

    @cached_property
    def path(self) -> Path:
        """The most probable state at every step, gaps included, counted from 0."""
        return self._engine().best_path(self.model.coordinates)[0]

    @cached_property
    def probabilities(self) -> Floats:
        """As (state, step), gaps included."""
        return self._average_probabilities(self._engine())

    @cached_property
    def boundary_draws(self) -> Floats:
        draws, seed = self._decoding_draws(), self.settings["seed"]
        return boundaries.draw_boundaries(
            self._engine(), self.model.coordinates, draws, self.path, self.probabilities, seed
        )

    @cached_property
    def linked_errors(self) -> Floats:
        return estimates.linked_errors(
            self._engine(), self.model.coordinates, self.rules, self.held
        )

    @property
    def row_states(self) -> Integers:
        return self.path[self.sequences.steps].astype(np.int64) + 1

    @cached_property
    def _drawn_quantities(self) -> dict[str, Floats]:
        if self.sampled is None:
            raise DataError("Only a fit with method='bayes' has draws.")
        drawn = self.sampled.coordinates
        listed = estimates.quantities(self.model.structure, drawn.reshape(-1, drawn.shape[-1]))
        return {name: values.reshape(drawn.shape[:2]) for name, (_, values) in listed.items()}

    @property
    def draws(self) -> pl.DataFrame:
        """`chain`, `draw` and a column for each parameter."""
        quantities = self._drawn_quantities
        chain, draw = np.indices(next(iter(quantities.values())).shape)
        columns: dict[str, Any] = {"chain": chain, "draw": draw, **quantities}
        return pl.DataFrame({name: values.ravel() for name, values in columns.items()})

    def summary(self, level: float = 0.95) -> pl.DataFrame:
        """Each parameter with its interval. Stays are in steps.

        A parameter that is fixed, rests on a guard or is not determined has no standard error.
        """
        if self.sampled is not None:
            from phenomolt.inference import summarize

            return summarize(self._drawn_quantities, require_level(level)).fill_nan(None)
        listed = estimates.quantities(self.model.structure, self.model.coordinates[None])
        return estimates.wald_summary(listed, self.linked_errors, require_level(level))

    def _applied(self, new_data: Source | None, reading: dict[str, Any]) -> "Fit":
        """This fit's parameters on other animals, whose steps have the same length."""
        if new_data is None:
            if reading:
                raise DataError(f"{', '.join(reading)} can be given only with `new_data`.")
            return self
        own, clock = self.sequences.reading, self.sequences.clock
        options: dict[str, Any] = (
            asdict(own) | {"known": None, "step": own.time and clock.step_option} | reading
        )
        return replace(
            self, sequences=read(new_data, self.model.structure.channels, Reading(**options))
        )

    def decode(self, new_data: Source | None = None, **reading: Any) -> pl.DataFrame:
        """The rows in order, with the most probable path as `state`, and each state's probability.

        New data are read as the fitted data were, unless you give `id`, `time` or `origin`. Known
        states in them are used if you give `known`.
        """
        fit = self._applied(new_data, reading)
        return outputs.decoded(fit.sequences, fit.path, fit.probabilities)

    def seasons(
        self, new_data: Source | None = None, *, level: float = 0.95, **reading: Any
    ) -> pl.DataFrame:
        """The times of each season's first and last step, with intervals.

        `start_outside` and `end_outside` mark a boundary that the record does not contain.
        """
        fit = self._applied(new_data, reading)
        return boundaries.table(
            fit.sequences,
            fit.path,
            fit.boundary_draws,
            self.states,
            self.is_sequential,
            require_level(level),
        )

    def majority(self, origin: Any = None) -> pl.DataFrame:
        """By day of the season, the state that most animals are in, and their share."""
        return outputs.majority(self.sequences, self.row_states, origin)

    def behavior(self) -> pl.DataFrame:
        """The observed values of each channel in each decoded state."""
        return outputs.behavior(self.sequences, self.row_states)

    def plot(self, kind: str = "states", **options: Any) -> "Figure":
        """One of "states", "majority", "behavior", "stays", "channel" and "map"."""
        from phenomolt.report import seasons_plots

        return seasons_plots.plot([self], self.sequences, kind, **options)

    def report(self, path: PathLike) -> FilePath:
        """Write one self-contained HTML page."""
        from phenomolt.report import seasons

        return seasons.fit_page(self).write(path)

    def save(self, path: PathLike) -> FilePath:
        """Write a file that `phenomolt.load` reopens."""
        from phenomolt.hsmm import saving

        return saving.save(self, path)

    def describe(self) -> dict[str, str]:
        """The model and the data, in a few words each."""
        method = (
            "maximum likelihood"
            if self.sampled is None
            else f"Bayesian; {self.sampled.description}"
        )
        return {
            "Model": f"{self.states} states, {self.describe_chain()}",
            **outputs.describe(self.sequences),
            "Method": method,
            "Fit": f"log-likelihood {self.log_likelihood:.2f}, {self.parameter_count} parameters, "
            f"AIC {self.aic:.2f}, BIC {self.bic:.2f}",
        }

    def describe_chain(self) -> str:
        moves = self.settings["transitions"]
        moves = (
            "sequential"
            if self.is_sequential
            else "free"
            if moves is None or isinstance(moves, str)
            else "restricted"
        )
        return f"{moves} transitions, {outputs.spoken(self.model.sojourn)} sojourns"

    def text(self) -> str:
        """What `print` shows above the warnings."""
        parts = ["\n".join(f"{name}: {text}" for name, text in self.describe().items())]
        parts.append(table_text(self.model.by_state()))
        if self.is_sequential and self.states * self.sequences.count <= _MOST_PRINTED_SEASONS:
            parts.append(table_text(outputs.season_starts(self.seasons())))
        return "\n\n".join(parts)

    def __str__(self) -> str:
        return "\n\n".join(filter(None, [self.text(), "\n".join(map(str, self.warnings))]))

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        from phenomolt.report import seasons

        return seasons.fit_overview(self).fragment()
