"""How far each record lies from what the model expects."""

import numpy as np
import polars as pl

from phenomolt._core import MoltDistribution, MoltTiming
from phenomolt.arguments import require_whole
from phenomolt.arrays import Floats, Integers, Numbers
from phenomolt.molt.analysis.view import MoltEstimates
from phenomolt.molt.density.native import FIRST_STAGE
from phenomolt.molt.density.observations import number_rows
from phenomolt.molt.density.timing import stage_edges, timing_at
from phenomolt.parallel import map_blocks
from phenomolt.records.records import OLD

# Beyond this, a probability near 1 has no digits left.
_LARGEST_DEVIATE = 8.0


def timing_of(fit: MoltEstimates, values: Floats, rows: Integers) -> MoltTiming:
    """The population's timing at the covariates of these records, by (draw, record)."""
    return timing_at(fit.parameters, values, fit.covariates[rows], len(rows))


def caught_like(fit: MoltEstimates, values: Floats, rows: Integers) -> MoltDistribution:
    """Progress among animals caught on the days, and with the covariates, of these records."""
    return timing_of(fit, values, rows).distribution(fit.observations.day[rows], caught=True)


def alike(fit: MoltEstimates, rows: Integers) -> tuple[Numbers, Numbers]:
    """Number these records by their day and covariates, and give the first with each number."""
    seen = fit.observations
    return number_rows([pl.Series(seen.pattern[rows]), pl.Series(seen.day[rows])], len(rows))


def residuals(fit: MoltEstimates, seed: int) -> pl.DataFrame:
    table, seen = fit.records, fit.observations
    kinds, firsts = alike(fit, np.arange(table.height))

    def block(rows: Integers) -> Floats:
        timing = timing_of(fit, fit.uncertainty.centre, rows)
        expected = timing.distribution(seen.day[rows], caught=True).mean_score()
        return np.vstack([expected, timing.start, timing.duration])

    parts = map_blocks(block, firsts.astype(np.int64), 16)
    expected, start, duration = np.hstack(parts)[:, kinds]
    late = seen.day - start - seen.score * duration
    is_known = (pl.col("state") == "active") | (not fit.variant.lumped)
    return table.drop("animal", strict=False).with_columns(
        expected_score=expected,
        residual=pl.when(is_known).then(pl.col("score") - pl.Series(expected)),
        days_late=pl.Series(late, nan_to_null=True),
        quantile_residual=quantile_residuals(fit, seed),
    )


def quantile_residuals(fit: MoltEstimates, seed: int = 0) -> Floats:
    """Dunn and Smyth's (1996) residuals, which are standard normal if the model is right."""
    from scipy.special import ndtri

    rng = np.random.default_rng(require_whole("seed", seed, 0))

    def block(rows: Integers) -> Floats:
        return _probability_range(fit, rows)

    lower, upper = np.hstack(map_blocks(block, np.arange(fit.records.height), 16))
    shares = lower + (upper - lower) * rng.random(len(lower))
    return np.clip(ndtri(np.clip(shares, 0, 1)), -_LARGEST_DEVIATE, _LARGEST_DEVIATE)


def progress_range(fit: MoltEstimates, rows: Integers) -> tuple[Floats, Floats]:
    """The least and most progress that each record allows, if it is active."""
    kind, score = fit.observations.kind[rows], fit.likelihood.modelled.score[rows]
    edges = np.ravel(stage_edges(fit.parameters, fit.uncertainty.centre))
    stage = np.clip(kind.astype(int) - FIRST_STAGE, 0, len(edges) - 2)
    is_staged, margin = kind >= FIRST_STAGE, fit.variant.precision or 0
    lower = np.where(is_staged, edges[stage], np.nan_to_num(score - margin, nan=0))
    upper = np.where(is_staged, edges[stage + 1], np.nan_to_num(score + margin, nan=1))
    return np.clip(lower, 0, 1), np.clip(upper, 0, 1)


def _probability_range(fit: MoltEstimates, rows: Integers) -> Floats:
    """(2, records): the chance of a record less advanced than each, and of one no more so."""
    distribution, seen = caught_like(fit, fit.uncertainty.centre, rows), fit.observations.take(rows)
    active = np.vstack([distribution.up_to(end) for end in progress_range(fit, rows)])
    zero = np.zeros_like(distribution.old)
    if fit.variant.lumped:
        inactive = np.vstack([zero, distribution.old + distribution.new])
        return np.where(seen.is_active, active + distribution.new, inactive)
    old, new = np.vstack([zero, distribution.old]), np.vstack([1 - distribution.new, zero + 1])
    return np.where(seen.is_active, active, np.where(seen.kind == OLD, old, new))
