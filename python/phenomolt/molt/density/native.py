"""The records that describe a model to `rust/molt`. Integers are positions in the parameters."""

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phenomolt.arrays import Flags, Floats, Integers, Numbers
from phenomolt.modeling.native import Predictor
from phenomolt.modeling.parameters import Role
from phenomolt.molt.spec.parameters import MoltParameters
from phenomolt.records.records import ACTIVE

# Kinds of record are the states of `records`, and then the stages of active molt.
FIRST_STAGE = 4
# Only a model with levels knows these. The second, added to a kind, rules out that it strays.
SUSPENDED, TRUSTED = 127, 128
SEEN_ONCE = np.iinfo(np.uint32).max
# A capture weight of 1 or 0 stands where the position of its parameter would.
_FIXED_WEIGHTS = {1: -1, 0: -2}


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


class Levels(NamedTuple):
    edges: list[float]
    lingering: list[int]
    stage_dates: bool
    step: float
    duration_nodes: int
    skew: int | None
    tails: int | None
    stray_old: int | None
    stray_active: int | None
    stray_new: int | None
    stray_lasting: int | None
    swapped: int | None
    slipped: int | None
    slipped_further: int | None
    suspended_molting: int | None
    suspended_after: int | None
    pausing: int | None
    pause_ratio: int | None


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
    levels: Levels | None = None


def describe(parameters: MoltParameters, predictors: list[Predictor], pattern_count: int) -> Model:
    variant, index = parameters.variant, parameters.index
    return Model(
        parameter_count=len(index),
        pattern_count=pattern_count,
        predictors=predictors,
        lumped=variant.lumped,
        precision=variant.precision,
        capture_edges=list(variant.capture_edges),
        capture_weights=[
            index[weight] if isinstance(weight, str) else _FIXED_WEIGHTS[weight]
            for weight in variant.capture_weights
        ],
        cuts=parameters.cuts,
        residual_sd=index.get("residual_sd"),
        published=variant.recaptures == "published",
        variation=(index["duration_sd"], index["correlation"]) if variant.vary_duration else None,
        levels=_describe_levels(parameters),
    )


def _describe_levels(parameters: MoltParameters) -> Levels | None:
    if (levels := parameters.variant.levels) is None:
        return None
    return Levels(
        list(levels.edges),
        parameters.positions(Role.TRAJECTORY),
        levels.stage_dates,
        levels.step,
        levels.duration_nodes,
        # The other fields have the names of their parameters.
        *map(parameters.index.get, Levels._fields[5:]),
    )
