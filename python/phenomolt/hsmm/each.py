"""Fitting every animal alone, with each number of states."""

import secrets
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from phenomolt.arguments import require_whole
from phenomolt.files import PathLike
from phenomolt.findings import DataError, Finding
from phenomolt.hsmm.data.sequences import Reading, Sequences, read
from phenomolt.hsmm.decoding import outputs
from phenomolt.hsmm.engine import ImpossibleRecord
from phenomolt.hsmm.families.channels import Family
from phenomolt.hsmm.fitting.checks import FEWEST_ROWS
from phenomolt.hsmm.fitting.settings import Evidence, Settings
from phenomolt.hsmm.results import Fit
from phenomolt.hsmm.shared import fit_evidence
from phenomolt.hsmm.spec.structure import MOST_STATES
from phenomolt.parallel import map_threads
from phenomolt.progress import ProgressBar
from phenomolt.tables import Source
from phenomolt.text import table_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SUMMARY_COLUMNS = ("states", "log_likelihood", "aic", "bic", "parameters", "warnings", "reason")


def fit_each(
    data: Source,
    *,
    channels: Mapping[Any, str | Family] | None = None,
    states: int | Iterable[int] | None = None,
    id: str | None = None,
    time: str | None = None,
    known: str | None = None,
    origin: Any = None,
    step: Any = None,
    date_format: str | None = None,
    **options: Any,
) -> "Fits":
    """Fit each animal alone, on threads, with each number of `states`. See `fit` for the rest.

    An animal that cannot be fitted is listed in `failures`, and the others go on.
    """
    settings = Settings(**options)
    asked: Any = settings.model.states if states is None and settings.model else states
    asked = asked if isinstance(asked, Iterable) and not isinstance(asked, str) else [asked]
    numbers = sorted({require_whole("states", number, 1, MOST_STATES) for number in asked})
    if not numbers:
        raise DataError("`states` is empty. Give a number, or a range such as range(3, 9).")
    sequences = read(
        data, settings.channels(channels), Reading(id, time, known, origin, step, date_format)
    )
    if settings.method == "bayes" and settings.seed is None:
        settings = replace(settings, seed=secrets.randbelow(2**31))
    evidence = [
        Evidence(sequences.only([index]), settings.min_sd or {}, numbers[-1])
        for index in range(sequences.count)
    ]
    # Animals take turns, so that what one fit works out for an animal is there for its next.
    tasks = [(animal, number) for number in reversed(numbers) for animal in range(sequences.count)]
    alone = replace(settings, threads=1, progress=False) if len(tasks) > 1 else settings

    def run(task: tuple[int, int]) -> Fit | DataError:
        animal, number = task
        try:
            return fit_evidence(evidence[animal], number, alone)
        except DataError as error:
            too_few = evidence[animal].observed_steps < max(FEWEST_ROWS, number)
            if too_few or isinstance(error, ImpossibleRecord):
                return error
            raise
        finally:
            bar.add(1)

    with ProgressBar(settings.progress, "fit") as bar:
        bar.begin("", len(tasks))
        outcomes = dict(sorted(zip(tasks, map_threads(run, tasks, settings.workers), strict=True)))
    fits = {task: outcome for task, outcome in outcomes.items() if isinstance(outcome, Fit)}
    errors = {task: outcome for task, outcome in outcomes.items() if isinstance(outcome, DataError)}
    if not fits:
        raise next(iter(errors.values()))
    return Fits(sequences, fits, {task: str(error) for task, error in errors.items()})


@dataclass(eq=False, repr=False)
class Fits(Mapping[tuple[Any, int], Fit]):
    """What `hsmm.fit_each` returns. `fits[animal, states]` is one `Fit`.

    Methods that take `states` use, by default, the number with the lowest summed AIC.
    """

    sequences: Sequences
    # Both are keyed by the animal's position and the number of states.
    fitted: dict[tuple[int, int], Fit]
    reasons: dict[tuple[int, int], str]

    def __iter__(self) -> Iterator[tuple[Any, int]]:
        return ((self.sequences.ids[animal], states) for animal, states in self.fitted)

    def __len__(self) -> int:
        return len(self.fitted)

    def __getitem__(self, key: tuple[Any, int]) -> Fit:
        try:
            animal, states = key
            return self.fitted[self.sequences.ids.to_list().index(animal), states]
        except (KeyError, TypeError, ValueError):
            raise KeyError(
                f"There is no fit {key!r}. Keys are such as {next(iter(self))!r}."
            ) from None

    @property
    def states(self) -> list[int]:
        return sorted({states for _, states in self.fitted})

    def _with_ids(self, keys: Iterable[tuple[int, int]], **columns: pl.Series) -> pl.DataFrame:
        animals, states = np.array(list(keys), dtype=np.int64).reshape(-1, 2).T
        table = pl.DataFrame({"states": states, **columns})
        if self.sequences.reading.id is None:
            return table
        name = outputs.free_name(self.sequences.reading.id, _SUMMARY_COLUMNS)
        return table.insert_column(0, self.sequences.ids.gather(animals).alias(name))

    def summary(self) -> pl.DataFrame:
        """A row for each animal and number of states, with the codes of its warnings."""
        fits = self.fitted.values()
        codes = [
            dict.fromkeys(w.code for w in fit.warnings if w.severity == "warning") for fit in fits
        ]
        return self._with_ids(
            self.fitted,
            log_likelihood=pl.Series([fit.log_likelihood for fit in fits]),
            aic=pl.Series([fit.aic for fit in fits]),
            bic=pl.Series([fit.bic for fit in fits]),
            parameters=pl.Series([fit.parameter_count for fit in fits]),
            warnings=pl.Series([", ".join(found) for found in codes], dtype=pl.String),
        )

    @property
    def failures(self) -> pl.DataFrame:
        return self._with_ids(
            self.reasons, reason=pl.Series(list(self.reasons.values()), dtype=pl.String)
        )

    def totals(self) -> pl.DataFrame:
        """Sums by number of states, over the animals that were fitted with every number."""
        partial = {animal for animal, states in self.reasons if states in self.states}
        complete = pl.Series([animal not in partial for animal, _ in self.fitted])
        sums = pl.col("log_likelihood", "parameters", "aic", "bic").sum()
        totals = (
            self.summary()
            .filter(complete)
            .group_by("states")
            .agg(pl.len().cast(pl.Int64).alias("animals"), sums)
        )
        return totals.sort("states").with_columns(delta_aic=pl.col("aic") - pl.col("aic").min())

    @property
    def best_states(self) -> int:
        """The number of states with the lowest summed AIC."""
        totals = self.totals()
        return int(totals.sort("aic")["states"][0]) if totals.height else self.states[0]

    def chosen(self, states: int | None = None) -> tuple[Sequences, list[Fit]]:
        """The animals that have a fit with this number of states, and those fits."""
        states = self.best_states if states is None else states
        if states not in self.states:
            raise DataError(f"`states` must be one of those fitted, {self.states}, not {states!r}.")
        animals = [animal for animal, number in self.fitted if number == states]
        return self.sequences.only(animals), [self.fitted[animal, states] for animal in animals]

    def findings(self, states: int | None = None) -> list[Finding]:
        """The failures, and the findings of the fits with this number of states or with any."""
        found = [
            Finding("animal_not_fitted", reason, "See `failures`.")
            for reason in {animal: reason for (animal, _), reason in self.reasons.items()}.values()
        ]
        for (animal, number), fit in self.fitted.items():
            if states in (None, number):
                subject = f"For {self.sequences.name_animal(animal)} with {number} states:"
                found += [replace(w, statement=f"{subject} {w.statement}") for w in fit.warnings]
        return found

    @property
    def warnings(self) -> list[Finding]:
        return self.findings()

    def decode(self, states: int | None = None) -> pl.DataFrame:
        """The rows in order, with `state` and each state's probability."""
        sequences, fits = self.chosen(states)
        path = np.concatenate([fit.path for fit in fits])
        return outputs.decoded(sequences, path, np.hstack([fit.probabilities for fit in fits]))

    def seasons(self, states: int | None = None, *, level: float = 0.95) -> pl.DataFrame:
        """Each animal's seasons, as `Fit.seasons` gives them."""
        return pl.concat(fit.seasons(level=level) for fit in self.chosen(states)[1])

    def majority(self, states: int | None = None, *, origin: Any = None) -> pl.DataFrame:
        """By day of the season, the state that most animals are in, and their share."""
        sequences, fits = self.chosen(states)
        return outputs.majority(sequences, np.concatenate([fit.row_states for fit in fits]), origin)

    def behavior(self, states: int | None = None) -> pl.DataFrame:
        """The observed values of each channel in each decoded state, over all animals."""
        sequences, fits = self.chosen(states)
        return outputs.behavior(sequences, np.concatenate([fit.row_states for fit in fits]))

    def plot(
        self, kind: str | None = None, *, states: int | None = None, **options: Any
    ) -> "Figure":
        """ "aic", which is the default if several numbers were fitted, or any plot of a `Fit`."""
        from phenomolt.report import seasons_plots

        if kind == "aic" or (kind is None and states is None and len(self.states) > 1):
            return seasons_plots.aic(self, **options)
        sequences, fits = self.chosen(states)
        return seasons_plots.plot(fits, sequences, kind or "states", **options)

    def report(self, path: PathLike, *, states: int | None = None) -> Path:
        """Write one self-contained HTML page."""
        from phenomolt.report import seasons

        return seasons.each_page(self, states).write(path)

    def save(self, path: PathLike) -> Path:
        """Write a file that `phenomolt.load` reopens."""
        from phenomolt.hsmm import saving

        return saving.save(self, path)

    def describe_states(self) -> str:
        numbers = self.states
        if len(numbers) > 2 and numbers[-1] - numbers[0] == len(numbers) - 1:
            return f"{numbers[0]} to {numbers[-1]}"
        return " and ".join(map(str, numbers))

    def describe(self) -> dict[str, str]:
        fit = next(iter(self.fitted.values()))
        return {
            "Model": f"{self.describe_states()} states, {fit.describe_chain()}, each animal alone",
            **outputs.describe(self.sequences),
            "Method": "maximum likelihood" if fit.sampled is None else "Bayesian",
        }

    def text(self) -> str:
        facts = "\n".join(f"{name}: {text}" for name, text in self.describe().items())
        return f"{facts}\n\n{table_text(self.totals())}"

    def __str__(self) -> str:
        troubled = sum(
            any(w.severity == "warning" for w in fit.warnings) for fit in self.fitted.values()
        )
        notes = [
            f"{troubled} of {len(self)} fits have warnings: see summary() and warnings."
        ] * bool(troubled)
        notes += [f"{len(self.reasons)} fits failed: see failures."] * bool(self.reasons)
        return "\n\n".join([self.text(), *notes])

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        from phenomolt.report import seasons

        return seasons.each_overview(self).fragment()
