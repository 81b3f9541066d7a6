"""Which of several molt models predicts the same records best."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from phenomolt.arrays import Floats, Integers
from phenomolt.assessment.loo import cross_validate, total_error
from phenomolt.assessment.psis import pareto_limit
from phenomolt.findings import Citation, DataError, Finding
from phenomolt.molt.analysis.description import facts
from phenomolt.molt.analysis.individuals import first_rows, observations
from phenomolt.molt.observations import number_rows
from phenomolt.text import table_text

if TYPE_CHECKING:
    from phenomolt.molt.results import MoltFit

_CAPTURE_ORDER = ("equal", "constant", "curve")


@dataclass(frozen=True, repr=False, eq=False)
class Loo:
    """The expected log predictive density for a new record or, with recaptures, a new animal.

    `subsampling_error` is 0 unless the fit had too many distinct observations to do them all.
    """

    elpd: float
    std_error: float
    p_loo: float
    subsampling_error: float
    pointwise: pl.DataFrame
    unreliable: int
    warnings: list[Finding]

    def summary(self) -> pl.DataFrame:
        names = ("elpd", "std_error", "p_loo", "subsampling_error", "unreliable")
        return pl.DataFrame({name: [getattr(self, name)] for name in names})

    def __repr__(self) -> str:
        unit = "animals" if "id" in self.pointwise.columns else "records"
        title = f"PSIS leave-one-out cross-validation over {self.pointwise.height:,} {unit}"
        return "\n".join([title, table_text(self.summary()), *map(str, self.warnings)])


def loo(fit: "MoltFit", max_units: int) -> Loo:
    values, likelihood = fit.sample("loo()").values, fit.model.likelihood
    points = values.reshape(-1, values.shape[-1])
    effective = fit.summary()["ess_bulk"].drop_nulls().to_numpy()
    found = cross_validate(
        likelihood.pointwise,
        points,
        likelihood.units.counts.astype(float),
        efficiency=min(effective.mean() / len(points), 1) if len(effective) else 1,
        max_units=max_units,
    )
    keys, units = observations(fit)
    elpd, p_loo, pareto_k = found.elpd[units], found.p_loo[units], found.pareto_k[units]
    pointwise = keys.with_columns(
        elpd=elpd, p_loo=p_loo, pareto_k=pl.Series(pareto_k, nan_to_null=True)
    )
    limit = pareto_limit(len(points))
    doubtful = keys["row"].filter(pareto_k > limit)
    warnings = [_high_pareto_k(doubtful, limit)] if len(doubtful) else []
    return Loo(
        float(elpd.sum()),
        total_error(elpd),
        float(p_loo.sum()),
        found.subsampling_error,
        pointwise,
        len(doubtful),
        warnings,
    )


def _high_pareto_k(rows: pl.Series, limit: float) -> Finding:
    return Finding(
        "high_pareto_k",
        f"Pareto k is over {limit:.2g}, so that the estimate is unreliable, "
        f"at {Citation.of(rows)}.",
        "These sway the fit. Check them, and compare a fit without them.",
    )


def compare(fits: "Mapping[str, MoltFit] | Iterable[MoltFit]") -> pl.DataFrame:
    """Rank fits of the same records, best first: Bayesian ones by PSIS-LOO, others by AIC."""
    named = name_fits(fits)
    if len(named) < 2:
        raise DataError("compare() needs at least two fits.")
    (first_name, first), *others = named.items()
    for name, other in others:
        _require_comparable(first, other, f"{first_name!r} and {name!r}")
    return _by_aic(named) if first.method == "ml" else _by_loo(named)


def likelihood_ratio_test(first: "MoltFit", second: "MoltFit") -> pl.DataFrame:
    """Test the simpler of two nested maximum-likelihood fits against the fuller."""
    simpler, fuller = sorted(
        name_fits([first, second]).values(),
        key=lambda fit: fit.maximum("likelihood_ratio_test()").free_parameters,
    )
    _require_comparable(simpler, fuller, "these fits")
    freedom = fuller.maximum().free_parameters - simpler.maximum().free_parameters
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


def name_fits(fits: "Mapping[str, MoltFit] | Iterable[MoltFit]") -> "dict[str, MoltFit]":
    """Fits under the user's names, or else under their place in the list and their formulas."""
    from phenomolt.molt.results import MoltFit

    given = fits.values() if isinstance(fits, Mapping) else fits
    listed = list(given) if isinstance(given, Iterable) else []
    if not listed or not all(isinstance(fit, MoltFit) for fit in listed):
        raise DataError("Give a list of molt fits, or a dict from names to molt fits.")
    if isinstance(fits, Mapping):
        return dict(zip(map(str, fits), listed, strict=True))
    return {
        f"{number}: {facts(fit).get('Formulas', fit.model.variant)}": fit
        for number, fit in enumerate(listed, start=1)
    }


def _by_aic(fits: "dict[str, MoltFit]") -> pl.DataFrame:
    rows = [
        {
            "model": name,
            "log_likelihood": fit.log_likelihood,
            "parameters": fit.maximum().free_parameters,
            "aic": fit.aic,
        }
        for name, fit in fits.items()
    ]
    delta = pl.col("aic") - pl.col("aic").min()
    support = (-delta / 2).exp()
    table = pl.DataFrame(rows).with_columns(delta_aic=delta, weight=support / support.sum())
    return table.sort("aic", maintain_order=True)


def _by_loo(fits: "dict[str, MoltFit]") -> pl.DataFrame:
    results = sorted(((name, fit.loo()) for name, fit in fits.items()), key=lambda x: -x[1].elpd)
    best = results[0][1]

    def row(name: str, result: Loo) -> dict[str, object]:
        difference = (result.pointwise["elpd"] - best.pointwise["elpd"]).to_numpy()
        subsampling = (result.subsampling_error, best.subsampling_error) * (result is not best)
        return {
            "model": name,
            "elpd": result.elpd,
            "std_error": result.std_error,
            "p_loo": result.p_loo,
            "elpd_diff": result.elpd - best.elpd,
            "diff_error": math.hypot(total_error(difference), *subsampling),
            "unreliable": result.unreliable,
        }

    return pl.DataFrame([row(name, result) for name, result in results])


def _require_comparable(first: "MoltFit", second: "MoltFit", names: str) -> None:
    def form(fit: "MoltFit") -> dict[str, object]:
        variant = fit.model.variant
        return {
            "method": fit.method,
            "type": variant.type,
            "lumped": variant.lumped,
            "precision": variant.precision,
            "the use of id": "used" if variant.recaptures else "not used",
            "recaptures": variant.recaptures,
            "the number of stages": variant.cuts + 3,
        }

    for (aspect, one), other in zip(form(first).items(), form(second).values(), strict=True):
        if one != other:
            raise DataError(
                f"Cannot compare {names}: they differ in {aspect} ({one} and {other}), so their "
                "likelihoods are on different scales. Fit both with the same choice."
            )
    if not _have_same_records(first, second):
        raise DataError(
            f"Cannot compare {names}: they use different rows ({first.records.height:,} and "
            f"{second.records.height:,} records). A blank covariate leaves a row out of just the "
            "models that use it, so choose the same rows for both with where."
        )


def _have_same_records(first: "MoltFit", second: "MoltFit") -> bool:
    one, other = first.records, second.records
    when = "date" if "date" in one.columns and "date" in other.columns else "day"
    columns = [name for name in (when, "state", "score", "stage") if name in one.columns]
    if first.model.variant.type == 1:
        columns.remove("score")
    return (
        set(columns) <= set(other.columns)
        and one[columns].equals(other[columns])
        and np.array_equal(_histories(first), _histories(second))
    )


def _histories(fit: "MoltFit") -> Integers:
    """Each record's observation, numbered in the order of first appearance."""
    if not fit.model.variant.recaptures:
        return first_rows(fit)
    return number_rows([fit.records["animal"]], fit.records.height)[0].astype(np.int64)


def _is_nested(simpler: "MoltFit", fuller: "MoltFit") -> bool:
    small, large = simpler.model, fuller.model
    held = dict.fromkeys(large.parameters.index.keys() - small.parameters.index.keys(), 0.0)
    if not large.fixed.items() <= (held | small.fixed).items():
        return False
    if small.variant.vary_duration > large.variant.vary_duration:
        return False
    if _CAPTURE_ORDER.index(small.variant.capture) > _CAPTURE_ORDER.index(large.variant.capture):
        return False
    patterns = [pl.Series(model.observations.pattern) for model in (small, large)]
    rows = number_rows(patterns, simpler.records.height)[1].astype(np.int64)
    inner, outer = (_timing_space(fit, rows) for fit in (simpler, fuller))
    return bool(np.allclose(outer @ np.linalg.lstsq(outer, inner)[0], inner, atol=1e-6))


def _timing_space(fit: "MoltFit", rows: Integers) -> Floats:
    """A column for each coefficient: its effect on the rows' starts, durations and log SDs."""
    parameters = fit.model.parameters
    identity = np.eye(len(parameters.names))
    predictors = parameters.predictors(fit.model.records.covariates[rows])
    effects = np.hstack(
        [part.effects(identity, len(rows)) + identity[:, [part.intercept]] for part in predictors]
    )
    sizes = np.abs(effects).max(axis=1)
    return (effects[sizes > 0] / sizes[sizes > 0, None]).T
