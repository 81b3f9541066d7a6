"""Which of several models predicts the same data best."""

import math
from collections.abc import Iterable, Mapping
from typing import TypeVar

import polars as pl

from phenomolt.findings import DataError
from phenomolt.inference.loo import total_error
from phenomolt.results.fit import Fit

Kind = TypeVar("Kind", bound=Fit)


def compare(fits: Mapping[str, Fit] | Iterable[Fit]) -> pl.DataFrame:
    """Rank fits of the same data, best first: Bayesian ones by PSIS-LOO, others by AIC.

    Args:
        fits: Molt fits or seasons fits, in a list or under names of your own.
    """
    named = name_fits(fits, Fit)  # type: ignore[type-abstract]
    if len(named) < 2:
        raise DataError("compare() needs at least two fits.")
    (first_name, first), *others = named.items()
    for name, other in others:
        require_comparable(first, other, f"{first_name!r} and {name!r}")
    return _by_aic(named) if first.method == "ml" else _by_loo(named)


def name_fits(fits: Mapping[str, Kind] | Iterable[Kind], kind: type[Kind]) -> dict[str, Kind]:
    """Fits under the user's names, or else under their place in the list and their labels."""
    given = fits.values() if isinstance(fits, Mapping) else fits
    listed = list(given) if isinstance(given, Iterable) else []
    if not listed or not all(isinstance(fit, kind) for fit in listed):
        wanted = f"{getattr(kind, 'subject', 'molt fits or seasons')} fits"
        raise DataError(f"Give a list of {wanted}, or a dict from names to them.")
    if isinstance(fits, Mapping):
        return dict(zip(map(str, fits), listed, strict=True))
    return {f"{number}: {fit.label}": fit for number, fit in enumerate(listed, start=1)}


def require_comparable(first: Fit, second: Fit, names: str) -> None:
    one, other = (
        {"what they model": fit.subject, "method": fit.method, **fit.likelihood_scale}
        for fit in (first, second)
    )
    for aspect in one:
        if one[aspect] != other[aspect]:
            raise DataError(
                f"Cannot compare {names}: they differ in {aspect} ({one[aspect]} and "
                f"{other[aspect]}), so their likelihoods are on different scales. Fit both with "
                "the same choice."
            )
    if mismatch := first.data_mismatch(second):
        raise DataError(f"Cannot compare {names}: {mismatch}")


def _by_aic(fits: Mapping[str, Fit]) -> pl.DataFrame:
    rows = [
        {
            "model": name,
            "log_likelihood": fit.log_likelihood,
            "parameters": fit.parameter_count,
            "aic": fit.aic,
        }
        for name, fit in fits.items()
    ]
    delta = pl.col("aic") - pl.col("aic").min()
    support = (-delta / 2).exp()
    table = pl.DataFrame(rows).with_columns(delta_aic=delta, weight=support / support.sum())
    return table.sort("aic", maintain_order=True)


def _by_loo(fits: Mapping[str, Fit]) -> pl.DataFrame:
    results = sorted(((name, fit.loo()) for name, fit in fits.items()), key=lambda x: -x[1].elpd)
    best, rows = results[0][1], []
    for name, result in results:
        difference = (result.pointwise["elpd"] - best.pointwise["elpd"]).to_numpy()
        subsampling = () if result is best else (result.subsampling_error, best.subsampling_error)
        rows.append(
            {
                "model": name,
                "elpd": result.elpd,
                "std_error": result.std_error,
                "p_loo": result.p_loo,
                "elpd_diff": result.elpd - best.elpd,
                "diff_error": math.hypot(total_error(difference), *subsampling),
                "unreliable": result.unreliable,
            }
        )
    return pl.DataFrame(rows)
