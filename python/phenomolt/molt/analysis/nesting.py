"""Whether two molt fits can be compared, and whether one is a special case of the other."""

import numpy as np
import polars as pl

from phenomolt.arrays import Floats, Integers
from phenomolt.findings import DataError
from phenomolt.molt.analysis.view import MoltEstimates
from phenomolt.molt.density.observations import number_rows
from phenomolt.molt.spec.variant import Variant

_CAPTURE_ORDER = ("equal", "constant", "curve")


def likelihood_ratio(simpler: MoltEstimates, fuller: MoltEstimates) -> pl.DataFrame:
    freedom = fuller.parameter_count - simpler.parameter_count
    if not freedom or not _is_nested(simpler, fuller):
        raise DataError(
            "Neither fit is a special case of the other, so a likelihood-ratio test does not "
            "apply. Use compare(), which ranks them by AIC."
        )
    from scipy.special import chdtrc

    statistic = max(2 * (fuller.log_likelihood - simpler.log_likelihood), 0.0)
    return pl.DataFrame(
        {"statistic": [statistic], "df": [freedom], "p_value": [chdtrc(freedom, statistic)]}
    )


def likelihood_scale(variant: Variant) -> dict[str, object]:
    return {
        "type": variant.type,
        "lumped": variant.lumped,
        "precision": variant.precision,
        "the use of id": "used" if variant.recaptures else "not used",
        "recaptures": variant.recaptures,
        "the number of stages": variant.cuts + 3,
    }


def data_mismatch(first: MoltEstimates, second: MoltEstimates) -> str | None:
    if _have_same_records(first, second):
        return None
    return (
        f"they use different rows ({first.records.height:,} and {second.records.height:,} "
        "records). A blank covariate leaves a row out of just the models that use it, so choose "
        "the same rows for both with where."
    )


def _have_same_records(first: MoltEstimates, second: MoltEstimates) -> bool:
    one, other = first.records, second.records
    when = "date" if "date" in one.columns and "date" in other.columns else "day"
    columns = [name for name in (when, "state", "score", "stage") if name in one.columns]
    if first.variant.type == 1:
        columns.remove("score")
    return (
        set(columns) <= set(other.columns)
        and one[columns].equals(other[columns])
        and np.array_equal(_histories(first), _histories(second))
    )


def _histories(fit: MoltEstimates) -> Integers:
    """Each record's observation, numbered in the order of first appearance."""
    if not fit.variant.recaptures:
        return fit.first_records()
    return number_rows([fit.records["animal"]], fit.records.height)[0].astype(np.int64)


def _is_nested(simpler: MoltEstimates, fuller: MoltEstimates) -> bool:
    small, large = simpler.parameters, fuller.parameters
    held = dict.fromkeys(large.index.keys() - small.index.keys(), 0.0)
    if not large.fixed.items() <= (held | small.fixed).items():
        return False
    if small.variant.vary_duration > large.variant.vary_duration:
        return False
    if _CAPTURE_ORDER.index(small.variant.capture) > _CAPTURE_ORDER.index(large.variant.capture):
        return False
    patterns = [pl.Series(fit.observations.pattern) for fit in (simpler, fuller)]
    rows = number_rows(patterns, simpler.records.height)[1].astype(np.int64)
    inner, outer = (_timing_space(fit, rows) for fit in (simpler, fuller))
    return bool(np.allclose(outer @ np.linalg.lstsq(outer, inner)[0], inner, atol=1e-6))


def _timing_space(fit: MoltEstimates, rows: Integers) -> Floats:
    """A column for each coefficient: its effect on the rows' starts, durations and log SDs."""
    effects = np.zeros((len(fit.parameters), 3 * len(rows)))
    for part, predictor in enumerate(fit.parameters.predictors(fit.covariates[rows])):
        own = part * len(rows) + np.arange(len(rows))
        effects[predictor.intercept, own] = 1
        for position, column in predictor.columns:
            effects[position, own] += column
        for levels, column in predictor.lookups:
            effects[levels, own] += column
    sizes = np.abs(effects).max(axis=1)
    return (effects[sizes > 0] / sizes[sizes > 0, None]).T
