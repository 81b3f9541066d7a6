"""The animals of a simulation: their covariates, starts and durations."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from phenomolt.arrays import Floats
from phenomolt.findings import DataError

Covariate = Iterable[Any] | Callable[[np.random.Generator, int], ArrayLike]

# One array for each trait. A covariate with listed values is held as indices into them.
Animals = dict[str, np.ndarray]

# Of a simulated wing. They weigh the same, and grow one after another.
FEATHERS = 9

_RESERVED = ("day", "score", "state", "id", "true_start", "true_duration", "stops_at")
_TERM = re.compile(r"(start|duration|log_sd):(.+?)(?:\[(?:T\.)?(.+)\])?")


@dataclass(frozen=True)
class _Term:
    """What one covariate adds to one parameter."""

    parameter: str
    covariate: str
    shift: Callable[[np.ndarray], Floats]


class Population:
    """A distribution of animals. Its group effects are drawn once, when it is made."""

    def __init__(
        self,
        start: float,
        duration: float,
        sd: float,
        duration_sd: float,
        correlation: float,
        skewness: float,
        suspended: float,
        covariates: Mapping[str, Covariate] | None,
        effects: Mapping[str, float] | None,
        group_sd: Mapping[str, float] | None,
        rng: np.random.Generator,
    ) -> None:
        rules = {
            "`start` must be a day number": abs(start) < 1e6,
            "`duration` must be a positive number of days": 0 < duration < 1e6,
            "`sd` must be a number of days, and not negative": 0 <= sd < 1e6,
            "`duration_sd` must be from 0 to a third of `duration`": 0
            <= 3 * duration_sd
            <= duration,
            "`correlation` must be between -1 and 1": abs(correlation) <= 1,
            "`skewness` must be between -10 and 10": abs(skewness) <= 10,
            "`suspended` must be between 0 and 1": 0 <= suspended <= 1,
        }
        for rule, holds in rules.items():
            if not holds:
                raise DataError(f"{rule}.")
        self._start, self._duration, self._sd = start, duration, sd
        self._duration_sd, self._correlation, self._rng = duration_sd, correlation, rng
        self._skewness, self._suspended = skewness, suspended
        self._levels: dict[str, pl.Series] = {}
        self._samplers: dict[str, Callable[[np.random.Generator, int], ArrayLike]] = {}
        for name, values in (covariates or {}).items():
            self._add_covariate(name, values)
        self._terms = [self._effect(name, size) for name, size in (effects or {}).items()]
        self._terms += [self._group_effect(name, size) for name, size in (group_sd or {}).items()]

    def draw(self, count: int) -> Animals:
        animals = {name: np.array(draw(self._rng, count)) for name, draw in self._samplers.items()}
        linear: dict[str, Any] = {"start": self._start, "duration": self._duration, "log_sd": 0.0}
        for term in self._terms:
            linear[term.parameter] = linear[term.parameter] + term.shift(animals[term.covariate])
        if np.min(linear["duration"]) <= 0:
            raise DataError("The effects on `duration` make it zero or negative for some animals.")
        lateness = self._lateness(count)
        duration = np.full(count, linear["duration"], dtype=float)
        if self._duration_sd:
            own = np.sqrt(1 - self._correlation**2) * self._rng.standard_normal(count)
            varied = duration + self._duration_sd * (self._correlation * lateness + own)
            duration = np.maximum(varied, duration / 100)
        animals["true_start"] = linear["start"] + self._sd * np.exp(linear["log_sd"]) * lateness
        animals["true_duration"] = duration
        if self._suspended:
            grown = self._rng.integers(1, FEATHERS, count) / FEATHERS
            animals["stops_at"] = np.where(self._rng.random(count) < self._suspended, grown, 1)
        return animals

    def _lateness(self, count: int) -> Floats:
        """With a mean of 0 and a variance of 1: a gamma variate, which is normal in the limit."""
        if abs(self._skewness) < 1e-6:
            return self._rng.standard_normal(count)
        shape = 4 / self._skewness**2
        return (self._rng.gamma(shape, size=count) - shape) * self._skewness / 2

    def covariate_columns(self, animals: Animals) -> dict[str, pl.Series]:
        return {
            name: self._levels[name].gather(animals[name])
            if name in self._levels
            else pl.Series(animals[name])
            for name in self._samplers
        }

    def _add_covariate(self, name: str, values: Covariate) -> None:
        if name in _RESERVED:
            raise DataError(f"A covariate cannot be called {name!r}: the records have that column.")
        if callable(values):
            self._samplers[name] = values
            return
        levels = pl.Series(list(values) if isinstance(values, Iterable) else [])
        if isinstance(values, str) or levels.is_empty():
            raise DataError(f'Covariate {name!r} needs a list of values, such as ["F", "M"].')
        self._levels[name] = levels
        self._samplers[name] = lambda rng, count: rng.integers(len(levels), size=count)

    def _parse(self, name: str, size: float) -> tuple[str, str, str | None]:
        match = _TERM.fullmatch(name)
        if match is None or not np.isfinite(size):
            raise DataError(
                f"Cannot use the effect {name!r} = {size}. Give a number under a name such as "
                "'start:year', 'duration:sex[T.M]' or 'log_sd:sex[T.M]'."
            )
        if match[2] not in self._samplers:
            raise DataError(f"The effect {name!r} needs {match[2]!r} in `covariates`.")
        return match[1], match[2], match[3]

    def _effect(self, name: str, size: float) -> _Term:
        parameter, covariate, level = self._parse(name, size)
        levels = self._levels.get(covariate)
        if level is not None:
            if levels is None or level not in levels.cast(pl.String):
                raise DataError(f"{level!r} is not among the listed values of {covariate!r}.")
            return _Term(parameter, covariate, _shift_by(levels.cast(pl.String) == level, size))
        # A function's mean is unknown, so a large sample stands in for it.
        values = levels
        if values is None:
            values = pl.Series(np.asarray(self._samplers[covariate](self._rng, 200_000)))
        if not values.dtype.is_numeric():
            raise DataError(f"Name a level of {covariate!r}, as in '{name}[T.{values[-1]}]'.")
        centre = values.to_numpy().mean()
        if levels is not None:
            return _Term(parameter, covariate, _shift_by(levels - centre, size))
        return _Term(parameter, covariate, lambda drawn: size * (drawn - centre))

    def _group_effect(self, name: str, size: float) -> _Term:
        parameter, covariate, level = self._parse(name, size)
        if level is not None or covariate not in self._levels or size < 0:
            raise DataError(
                f"`group_sd` {name!r} needs a covariate with listed values and a spread that is "
                "not negative, as in {'start:site': 4}."
            )
        distinct, index = np.unique(self._levels[covariate].to_numpy(), return_inverse=True)
        return _Term(parameter, covariate, self._rng.normal(0, size, distinct.size)[index].take)


def _shift_by(by_level: pl.Series, size: float) -> Callable[[np.ndarray], Floats]:
    return (size * by_level.to_numpy().astype(float)).take
