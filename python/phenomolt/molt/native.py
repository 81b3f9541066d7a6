"""The records that describe a model to the Rust core. Integers are positions in the parameters."""

from dataclasses import dataclass, field, fields
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phenomolt.arrays import Flags, Floats, Integers

Numbers = NDArray[np.uint32]
# A name and its arguments, such as ("normal", [0, 5]).
Call = tuple[str, list[float]]

OLD, ACTIVE, NEW, INACTIVE, FIRST_STAGE = range(5)
SEEN_ONCE = np.iinfo(np.uint32).max
WEIGHT_ONE, WEIGHT_ZERO = -1, -2


@dataclass(frozen=True)
class Observations:
    """One entry for each record. `score` is NaN unless the record is active and scored."""

    day: Floats
    kind: NDArray[np.uint8]
    score: Floats
    pattern: Numbers
    animal: Numbers | None = None
    count: Floats | None = None
    unit: Numbers | None = None

    @property
    def is_active(self) -> Flags:
        return (self.kind == ACTIVE) | (self.kind >= FIRST_STAGE)

    @property
    def is_scored(self) -> Flags:
        return ~np.isnan(self.score)

    def take(self, rows: Flags | Integers) -> "Observations":
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        columns = (getattr(self, column.name) for column in fields(self))
        return Observations(*(None if x is None else x[rows] for x in columns))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Predictor:
    """A linear predictor by covariate pattern. A lookup names each pattern's own parameter."""

    intercept: int
    offset: Floats | None = None
    columns: list[tuple[int, Floats]] = field(default_factory=list)
    lookups: list[tuple[Numbers, Floats]] = field(default_factory=list)

    def take(self, patterns: Numbers) -> "Predictor":
        return Predictor(
            self.intercept,
            None if self.offset is None else self.offset[patterns],
            [(position, column[patterns]) for position, column in self.columns],
            [(own[patterns], column[patterns]) for own, column in self.lookups],
        )

    def effects(self, values: Floats, rows: int) -> Floats:
        """All but the intercept, as (draws, rows), for parameters of shape (draws, parameters)."""
        total = np.zeros((len(values), rows))
        if self.offset is not None:
            total += self.offset
        if self.columns:
            indices, columns = zip(*self.columns, strict=True)
            total += values[:, indices] @ np.array(columns)
        for own, column in self.lookups:
            total += values[:, own] * column
        return total


class Model(NamedTuple):
    parameter_count: int
    pattern_count: int
    predictors: list[Predictor]
    lumped: bool
    precision: float | None
    capture_edges: list[float]
    capture_weights: list[int]
    cuts: list[int]
    residual_sd: int | None
    published: bool
    variation: tuple[int, int] | None


class Scalar(NamedTuple):
    parameter: int
    support: Call
    prior: Call
    link: str = "identity"
    walls: None = None


class Effect(NamedTuple):
    sd: Scalar
    first: int
    information: Floats
    fixed_effect: int | None


class Layout(NamedTuple):
    parameter_count: int
    scalars: list[Scalar]
    polar: list[int] | None
    cuts: list[int]
    groups: list[tuple[list[Effect], list[int]]]
    simplices: list[None]
    differences: list[tuple[int | None, int | None, float]]
    bayesian: bool
