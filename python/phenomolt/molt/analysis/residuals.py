"""How far each record lies from what the model expects."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from phenomolt.arguments import require_whole
from phenomolt.arrays import Floats, Integers
from phenomolt.molt.analysis.distribution import Distribution, stage_edges
from phenomolt.molt.native import FIRST_STAGE, OLD, Numbers
from phenomolt.molt.observations import number_rows
from phenomolt.molt.progress import Timing
from phenomolt.parallel import map_blocks

if TYPE_CHECKING:
    from phenomolt.molt.results import MoltFit

# Beyond this, a probability near 1 has no digits left.
_LARGEST_DEVIATE = 8.0


def timing_of(fit: "MoltFit", values: Floats, rows: Integers) -> Timing:
    """The population's timing at the covariates of these records, by (draw, record)."""
    parameters = fit.model.parameters
    predictors = parameters.predictors(fit.model.records.covariates[rows])
    return parameters.timing(values, predictors, len(rows))


def caught_like(fit: "MoltFit", values: Floats, rows: Integers) -> Distribution:
    """Progress among animals caught on the days, and with the covariates, of these records."""
    timing, day = timing_of(fit, values, rows), fit.model.observations.day[rows]
    return Distribution.of(fit.model.parameters, values, timing, day, caught=True)


def alike(fit: "MoltFit", rows: Integers) -> tuple[Numbers, Numbers]:
    """Number these records by their day and covariates, and give the first with each number."""
    seen = fit.model.observations
    return number_rows([pl.Series(seen.pattern[rows]), pl.Series(seen.day[rows])], len(rows))


def residuals(fit: "MoltFit", seed: int) -> pl.DataFrame:
    table, seen = fit.records, fit.model.observations
    kinds, firsts = alike(fit, np.arange(table.height))

    def block(rows: Integers) -> Floats:
        spread = caught_like(fit, fit.uncertainty.centre, rows)
        return np.vstack([spread.mean_score(), spread.timing.start, spread.timing.duration])

    parts = map_blocks(block, firsts.astype(np.int64), 16)
    expected, start, duration = np.hstack(parts)[:, kinds]
    late = seen.day - start - seen.score * duration
    is_known = (pl.col("state") == "active") | (not fit.model.variant.lumped)
    return table.drop("animal", strict=False).with_columns(
        expected_score=expected,
        residual=pl.when(is_known).then(pl.col("score") - pl.Series(expected)),
        days_late=pl.Series(late, nan_to_null=True),
        quantile_residual=quantile_residuals(fit, seed),
    )


def quantile_residuals(fit: "MoltFit", seed: int = 0) -> Floats:
    """Dunn and Smyth's (1996) residuals, which are standard normal if the model is right."""
    from scipy.special import ndtri

    rng = np.random.default_rng(require_whole("seed", seed, 0))

    def block(rows: Integers) -> Floats:
        return _probability_range(fit, rows)

    lower, upper = np.hstack(map_blocks(block, np.arange(fit.records.height), 16))
    shares = lower + (upper - lower) * rng.random(len(lower))
    return np.clip(ndtri(np.clip(shares, 0, 1)), -_LARGEST_DEVIATE, _LARGEST_DEVIATE)


def progress_range(fit: "MoltFit", rows: Integers) -> tuple[Floats, Floats]:
    """The least and most progress that each record allows, if it is active."""
    model = fit.model
    kind, score = model.observations.kind[rows], model.likelihood.modelled.score[rows]
    edges = np.ravel(stage_edges(model.parameters, fit.uncertainty.centre))
    stage = np.clip(kind.astype(int) - FIRST_STAGE, 0, len(edges) - 2)
    is_staged, margin = kind >= FIRST_STAGE, model.variant.precision or 0
    lower = np.where(is_staged, edges[stage], np.nan_to_num(score - margin, nan=0))
    upper = np.where(is_staged, edges[stage + 1], np.nan_to_num(score + margin, nan=1))
    return np.clip(lower, 0, 1), np.clip(upper, 0, 1)


def _probability_range(fit: "MoltFit", rows: Integers) -> Floats:
    """(2, records): the chance of a record less advanced than each, and of one no more so."""
    spread, seen = caught_like(fit, fit.uncertainty.centre, rows), fit.model.observations.take(rows)
    active = np.vstack([spread.up_to(end) for end in progress_range(fit, rows)])
    zero = np.zeros_like(spread.old)
    if fit.model.variant.lumped:
        inactive = np.vstack([zero, spread.old + spread.new])
        return np.where(seen.is_active, active + spread.new, inactive)
    old, new = np.vstack([zero, spread.old]), np.vstack([1 - spread.new, zero + 1])
    return np.where(seen.is_active, active, np.where(seen.kind == OLD, old, new))
