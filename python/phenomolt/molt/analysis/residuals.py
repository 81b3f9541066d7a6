"""How far each record lies from what the model expects."""

import numpy as np
import polars as pl

from phenomolt._core import MoltDistribution, MoltTiming
from phenomolt.arguments import require_whole
from phenomolt.arrays import Floats, Integers, Numbers
from phenomolt.molt.analysis.view import MoltEstimates
from phenomolt.molt.density.native import FIRST_STAGE, SUSPENDED
from phenomolt.molt.density.observations import number_rows
from phenomolt.molt.density.timing import Recording, stage_edges, timing_at
from phenomolt.parallel import map_blocks
from phenomolt.records.records import NEW, OLD

# Beyond this, a probability near 1 has no digits left.
_LARGEST_DEVIATE = 8.0


def timing_of(fit: MoltEstimates, values: Floats, rows: Integers) -> MoltTiming:
    """The population's timing at the covariates of these records, by (draw, record)."""
    return timing_at(fit.parameters, values, fit.covariates[rows], len(rows))


def caught_like(fit: MoltEstimates, values: Floats, rows: Integers) -> MoltDistribution:
    """Scores among animals caught on the days, and with the covariates, of these records."""
    day = fit.observations.day[rows]
    return timing_of(fit, values, rows).distribution(day, caught=not fit.has_stage_dates)


def recording_of(fit: MoltEstimates) -> Recording:
    """The trajectory and the errors of recording, at the estimate."""
    return Recording.of(timing_of(fit, fit.uncertainty.centre, np.arange(1)))


def alike(fit: MoltEstimates, rows: Integers) -> tuple[Numbers, Numbers]:
    """Number these records by their day and covariates, and give the first with each number."""
    seen = fit.observations
    return number_rows([pl.Series(seen.pattern[rows]), pl.Series(seen.day[rows])], len(rows))


def residuals(fit: MoltEstimates, seed: int) -> pl.DataFrame:
    table, seen = fit.records, fit.observations
    kinds, firsts = alike(fit, np.arange(table.height))

    def block(rows: Integers) -> Floats:
        timing = timing_of(fit, fit.uncertainty.centre, rows)
        expected = caught_like(fit, fit.uncertainty.centre, rows).mean_score()
        return np.vstack([expected, timing.start, timing.duration])

    parts = map_blocks(block, firsts.astype(np.int64), 16)
    expected, start, duration = np.hstack(parts)[:, kinds]
    score, curve = (
        table["score"].to_numpy() if fit.has_stage_dates else seen.score,
        recording_of(fit),
    )
    late = seen.day - start - np.interp(score, curve.scores, curve.thresholds) * duration
    is_known = pl.Series(seen.is_scored | (~seen.is_active & (not fit.variant.lumped)))
    return table.drop("animal", strict=False).with_columns(
        expected_score=expected,
        residual=pl.when(is_known).then(pl.col("score") - pl.Series(expected)),
        days_late=pl.Series(late, nan_to_null=True),
        quantile_residual=quantile_residuals(fit, seed),
        **({"stray": fit.looks_stray} if fit.variant.levels and fit.variant.levels.strays else {}),
    )


def quantile_residuals(fit: MoltEstimates, seed: int = 0) -> Floats:
    """Dunn and Smyth's (1996) residuals, which are standard normal if the model is right."""
    from scipy.special import ndtri

    rng = np.random.default_rng(require_whole("seed", seed, 0))
    chances = rng.random(fit.records.height)

    def block(rows: Integers) -> Floats:
        return _ranks(fit, rows, chances[rows])

    shares = np.hstack(map_blocks(block, np.arange(fit.records.height), 16))
    return np.clip(ndtri(np.clip(shares, 0, 1)), -_LARGEST_DEVIATE, _LARGEST_DEVIATE)


def score_range(fit: MoltEstimates, rows: Integers) -> tuple[Floats, Floats]:
    """The least and most score that each record allows, if it is active."""
    kind, score = fit.observations.kind[rows], fit.likelihood.modelled.score[rows]
    margin = fit.variant.precision or 0
    lower, upper = np.nan_to_num(score - margin, nan=0), np.nan_to_num(score + margin, nan=1)
    edges = np.ravel(stage_edges(fit.parameters, fit.uncertainty.centre))
    level, is_in_level = kind.astype(int) - FIRST_STAGE, (kind >= FIRST_STAGE) & (kind != SUSPENDED)
    if fit.variant.levels and not fit.variant.cuts:
        edges = np.array(fit.variant.levels.edges)
        level, is_in_level = np.searchsorted(edges, score) - 1, ~np.isnan(score)
    level = np.clip(level, 0, len(edges) - 2)
    lower = np.where(is_in_level, edges[level], lower)
    upper = np.where(is_in_level, edges[level + 1], upper)
    return np.clip(lower, 0, 1), np.clip(upper, 0, 1)


def _ranks(fit: MoltEstimates, rows: Integers, chances: Floats) -> Floats:
    """The share of records that are less advanced than each. `chances` break the ties.

    The order is old, active, suspended and new, except that lumping puts new beside old.
    """
    distribution, seen = caught_like(fit, fit.uncertainty.centre, rows), fit.observations.take(rows)
    if fit.has_stage_dates:
        # The share of animals that reach this score later than this one did.
        return distribution.up_to(fit.records["score"].gather(rows).to_numpy())[0]
    old, new, suspended = distribution.old[0], distribution.new[0], distribution.suspended[0]
    lower, upper = (distribution.up_to(end)[0] for end in score_range(fit, rows))
    begun = np.where(
        seen.kind == SUSPENDED,
        1 - new - suspended * (1 - chances),
        lower + (upper - lower) * chances,
    )
    resting = (old + new) * chances
    if fit.variant.lumped:
        return np.where(seen.is_active, begun + new, resting)
    return np.select(
        [seen.is_active, seen.kind == OLD, seen.kind == NEW],
        [begun, old * chances, 1 - new * (1 - chances)],
        np.where(resting < old, resting, resting + 1 - old - new),
    )
