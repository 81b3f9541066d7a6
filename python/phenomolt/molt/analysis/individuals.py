"""Results for the independent observations of a fit: its records or, with recaptures, animals."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from phenomolt.arrays import Floats, Integers
from phenomolt.assessment.uncertainty import Delta, normal_limits
from phenomolt.findings import DataError
from phenomolt.inference import maximize
from phenomolt.molt.analysis.estimates import refound_peak, statistics_frame, with_dates
from phenomolt.molt.analysis.residuals import timing_of
from phenomolt.molt.native import SEEN_ONCE
from phenomolt.parallel import bounded_threads, map_blocks, map_threads

if TYPE_CHECKING:
    from phenomolt.molt.results import MoltFit

MAX_POINTWISE_CELLS = 250_000_000
_DRAWS_FOR_ANIMALS = 1000
_EXACT_REFITS = 10


def first_rows(fit: "MoltFit") -> Integers:
    """The first record of each observation, in the order of the records."""
    animal = fit.model.observations.animal
    if animal is None or not fit.model.variant.recaptures:
        return np.arange(fit.records.height)
    return np.sort(np.unique(animal, return_index=True)[1])


def observations(fit: "MoltFit") -> tuple[pl.DataFrame, Integers]:
    """The columns that identify each observation, and its unit in the likelihood."""
    rows, table = first_rows(fit), fit.records
    names = ["id", "season", "row"] if fit.model.variant.recaptures else ["row"]
    keys = table[[name for name in names if name in table.columns]][rows]
    return keys, fit.model.likelihood.units.of_record[rows].astype(np.int64)


def pointwise_log_likelihood(fit: "MoltFit") -> Floats:
    values, units = fit.result.values, observations(fit)[1]
    points = values.reshape(-1, values.shape[-1])
    if len(points) * len(units) > MAX_POINTWISE_CELLS:
        raise DataError(
            f"{len(points):,} draws of {len(units):,} log-likelihoods would need "
            f"{8e-9 * len(points) * len(units):.1f} GB. loo() and compare() need no such array."
        )
    return fit.model.likelihood.pointwise(points)[:, units].reshape(*values.shape[:2], -1)


def animals(fit: "MoltFit", level: float, seen_once: bool) -> pl.DataFrame:
    model, animal = fit.model, fit.model.observations.animal
    if animal is None or not model.variant.recaptures:
        raise DataError("animals() needs a fit with id, in which some animal was seen again.")
    keys, units = observations(fit)
    rows = first_rows(fit)
    captures = np.bincount(animal)[animal[rows]]
    is_repeated = model.likelihood.modelled.animal[rows] != SEEN_ONCE  # type: ignore[index]
    kept = (captures > 1) | seen_once
    distinct, kinds = np.unique(units[kept], return_inverse=True)
    uncertainty = fit.uncertainty.thinned(_DRAWS_FOR_ANIMALS)

    def block(part: Integers) -> Floats:
        means, sds = model.likelihood.animal_starts(uncertainty.points, part)
        estimate, error = uncertainty.summarize(means, level)[:2]
        return np.array([estimate, np.sqrt(error**2 + (sds**2).mean(axis=0))])

    parts = map_blocks(block, distinct, 8 * len(uncertainty.points))
    start, error = np.hstack(parts)[:, kinds]
    statistics = statistics_frame(np.array([start, error, *normal_limits(start, error, level)]))
    table = keys.filter(kept).with_columns(records=captures[kept]).hstack(statistics)
    table = with_dates(table.with_columns(parameter=pl.lit("start")), model.records.calendar)
    if model.variant.recaptures == "published":
        expected = timing_of(fit, uncertainty.centre, rows[kept]).start[0]
        sweep = (start - expected)[is_repeated[kept]].mean()
        table = table.with_columns(post_swept_mean=fit.named["start"].mean() + sweep)
    return table.drop("parameter").rename({"estimate": "start"})


def influence(fit: "MoltFit") -> pl.DataFrame:
    """One Newton step from the estimate for each observation, and refits for the worst few."""
    likelihood, parameters = fit.model.likelihood, fit.model.parameters
    spread = fit.uncertainty
    stencil = Delta(spread.centre, spread.axes, spread.axes[:0], np.inf)
    names = [name for name in fit.parameter_names if name in parameters.index]
    named = parameters.named(stencil.points)
    effects = stencil.slopes(np.column_stack([named[name] for name in names]))

    def block(part: Integers) -> Floats:
        pull = stencil.slopes(likelihood.pointwise(stencil.points, part))
        return np.vstack([(pull**2).sum(axis=0), -effects.T @ pull])

    everything = np.arange(len(likelihood.units.counts))
    changes = np.hstack(map_blocks(block, everything, len(stencil.points)))
    if fit.method == "ml" and len(spread.axes):
        worst = np.argsort(-changes[0])[:_EXACT_REFITS]
        changes[:, worst] = _refit_without(fit, worst, names)
        errors = np.array([fit.maximum().std_errors[name] for name in names])
        changes[1:][~np.isfinite(errors)] = np.nan
    changes[0] /= max(len(spread.axes), 1)
    keys, units = observations(fit)
    columns = dict(zip(["cooks_distance", *names], changes[:, units], strict=True))
    table = keys.hstack(pl.DataFrame(columns, nan_to_null=True))
    return table.sort("cooks_distance", descending=True, maintain_order=True)


def _refit_without(fit: "MoltFit", units: Integers, names: list[str]) -> Floats:
    peak = refound_peak(fit)
    likelihood, spread = peak.target.likelihood, fit.uncertainty

    def refit(unit: int) -> Floats:
        counts = likelihood.units.counts - (np.arange(len(likelihood.units.counts)) == unit)
        density = likelihood.reweighted(counts).posterior(peak.target.layout)
        return maximize(density, peak.mode.position, near=peak.mode, curvature=False).position

    values = peak.target.values(np.array(map_threads(refit, units.tolist(), bounded_threads())))
    steps = np.linalg.lstsq(spread.axes.T, (values - spread.centre).T)[0]
    named = likelihood.parameters.named(values)
    return np.array([(steps**2).sum(axis=0), *(named[n] - fit.named[n].item() for n in names)])
