"""How well a Bayesian fit predicts an observation that it has not seen."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from phenomolt.arrays import Floats, Integers
from phenomolt.findings import Citation, DataError, Finding
from phenomolt.inference.loo import cross_validate, total_error
from phenomolt.inference.psis import pareto_limit
from phenomolt.text import listing, table_text

MAX_POINTWISE_CELLS = 250_000_000


@dataclass(frozen=True)
class Pointwise:
    """The independent observations of a fit. Equal ones are merged into a unit.

    Attributes:
        noun: What one is, such as "record" or "animal".
        keys: The columns that identify each. `row`, if present, is its first row in the table.
        units: The unit of each.
        counts: How many observations each unit stands for.
        evaluate: (draws, units) log-likelihoods, from (draws, parameters) and unit numbers.
    """

    noun: str
    keys: pl.DataFrame
    units: Integers
    counts: Integers
    evaluate: Callable[[Floats, Integers], Floats]

    def log_likelihoods(self, values: Floats) -> Floats:
        """(chain, draw, observation), for values of shape (chain, draw, parameters)."""
        points, count = values.reshape(-1, values.shape[-1]), len(self.units)
        if len(points) * count > MAX_POINTWISE_CELLS:
            raise DataError(
                f"{len(points):,} draws of {count:,} log-likelihoods would need "
                f"{8e-9 * len(points) * count:.1f} GB. loo() and compare() need no such array."
            )
        by_unit = self.evaluate(points, np.arange(len(self.counts)))
        return by_unit[:, self.units].reshape(*values.shape[:2], -1)


@dataclass(frozen=True, repr=False, eq=False)
class Loo:
    """The expected log predictive density for a new record or animal, as `noun` says.

    `subsampling_error` is 0 unless the fit had too many distinct observations to do them all.
    """

    elpd: float
    std_error: float
    p_loo: float
    subsampling_error: float
    pointwise: pl.DataFrame
    unreliable: int
    warnings: list[Finding]
    noun: str

    def summary(self) -> pl.DataFrame:
        """The totals, as one row."""
        names = ("elpd", "std_error", "p_loo", "subsampling_error", "unreliable")
        return pl.DataFrame({name: [getattr(self, name)] for name in names})

    def __repr__(self) -> str:
        title = f"PSIS leave-one-out cross-validation over {self.pointwise.height:,} {self.noun}s"
        return "\n".join([title, table_text(self.summary()), *map(str, self.warnings)])


def leave_one_out(seen: Pointwise, points: Floats, efficiency: float, max_units: int) -> Loo:
    """`points` are (draws, parameters), of which the share `efficiency` counts as independent."""
    if seen.keys.height < 2:
        raise DataError(
            f"Cross-validation leaves out one {seen.noun} at a time, and this fit has only one. "
            "Compare fits with method='ml', which ranks them by AIC."
        )
    counts = seen.counts.astype(float)
    found = cross_validate(
        seen.evaluate, points, counts, efficiency=efficiency, max_units=max_units
    )
    elpd, p_loo, pareto_k = (x[seen.units] for x in (found.elpd, found.p_loo, found.pareto_k))
    limit = pareto_limit(len(points))
    doubtful = seen.keys.filter(pareto_k > limit)
    return Loo(
        elpd=float(elpd.sum()),
        std_error=total_error(elpd),
        p_loo=float(p_loo.sum()),
        subsampling_error=found.subsampling_error,
        pointwise=seen.keys.with_columns(
            elpd=elpd, p_loo=p_loo, pareto_k=pl.Series(pareto_k, nan_to_null=True)
        ),
        unreliable=doubtful.height,
        warnings=[_high_pareto_k(doubtful, limit)] if doubtful.height else [],
        noun=seen.noun,
    )


def _high_pareto_k(keys: pl.DataFrame, limit: float) -> Finding:
    statement = f"Pareto k is over {limit:.2g}, so that the estimate is unreliable"
    advice = "These sway the fit. Check them, and compare a fit without them."
    if "row" in keys.columns:
        return Finding("high_pareto_k", statement, advice, cited=Citation.of(keys["row"]))
    return Finding("high_pareto_k", f"{statement}: {listing(keys[:, 0].to_list())}.", advice)
