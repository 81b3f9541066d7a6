"""Tables of a fit's parameters."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from phenomolt.arguments import require_choice, require_level, require_whole
from phenomolt.arrays import Floats
from phenomolt.assessment.intervals import bootstrap, jacobian, profile_limits
from phenomolt.assessment.uncertainty import (
    COLUMNS,
    Delta,
    Draws,
    normal_limits,
    principal_axes,
)
from phenomolt.findings import DataError
from phenomolt.inference import maximize, summarize
from phenomolt.molt.estimability import is_boundless
from phenomolt.molt.priors import YEAR
from phenomolt.molt.search import Peak
from phenomolt.records import Calendar

if TYPE_CHECKING:
    from phenomolt.molt.results import MoltFit

DATED = ("start", "midpoint", "end")
DATE_COLUMNS = {"estimate": "estimate_date", "lower": "lower_date", "upper": "upper_date"}
_FEWEST_REPLICATES, _MOST_REPLICATES = 20, 100_000

_SPREADS = ("sd", "residual_sd", "total_sd", "duration_sd")


def summary(
    fit: "MoltFit", level: float, intervals: str, replicates: int, seed: int
) -> pl.DataFrame:
    require_choice("intervals", intervals, ("auto", "wald", "profile", "bootstrap"))
    require_level(level)
    names = fit.parameter_names
    if fit.method == "bayes" and intervals == "auto":
        table = summarize({name: fit.named[name] for name in names}, level)
        is_kept = pl.Series([not is_boundless(name, fit.named[name]) for name in names])
        return table.with_columns(pl.when(is_kept).then(pl.col(name)) for name in COLUMNS)
    errors = fit.maximum(f"intervals={intervals!r}").std_errors
    rows = np.array(
        [_wald_row(name, fit.named[name].item(), errors[name], level) for name in names]
    )
    varying = np.flatnonzero(rows[:, 1] > 0)
    if intervals == "profile":
        rows[varying, 2:] = _profile(fit, [names[row] for row in varying], level)
    if intervals == "bootstrap":
        rows[varying, 1:] = _bootstrap(
            fit, [names[row] for row in varying], level, replicates, seed
        )
    return pl.DataFrame({"parameter": names}).hstack(statistics_frame(rows.T))


def statistics_frame(statistics: Floats) -> pl.DataFrame:
    return pl.DataFrame(dict(zip(COLUMNS, statistics, strict=True)), nan_to_null=True)


def with_dates(
    table: pl.DataFrame,
    calendar: Calendar | None,
    spell: Callable[[Calendar, float], str] = Calendar.month_day,
) -> pl.DataFrame:
    """Add the calendar dates of rows whose `parameter` is a day of the season."""
    if calendar is None:
        return table
    labels = pl.Series([spell(calendar, day) for day in range(365)])

    def dated(column: str) -> pl.Series:
        day = pl.when(pl.col("parameter").is_in(DATED)).then((pl.col(column) + 0.5).floor() % 365)
        return labels.gather(table.select(day.cast(pl.UInt32)).to_series())

    return table.with_columns(**{name: dated(column) for column, name in DATE_COLUMNS.items()})


def covariance(fit: "MoltFit") -> pl.DataFrame:
    parameters, uncertainty = fit.model.parameters, fit.uncertainty
    names = [name for name in fit.parameter_names if name in parameters.index]
    named = parameters.named(uncertainty.points)
    values = np.column_stack([named[name] for name in names])
    if isinstance(uncertainty, Delta):
        slopes = uncertainty.slopes(values)
        is_lost = ~np.isfinite([fit.maximum().std_errors[name] for name in names])
        matrix = np.where(is_lost | is_lost[:, None], np.nan, slopes.T @ slopes)
    else:
        matrix = np.cov(values, rowvar=False)
    return pl.DataFrame(
        {"parameter": names, **dict(zip(names, matrix, strict=True))}, nan_to_null=True
    )


def group_effects(fit: "MoltFit", level: float) -> pl.DataFrame:
    parameters = fit.model.parameters
    if not parameters.groups:
        raise DataError("This fit has no group effects. Add one as in start='(1 | season)'.")
    keys = [
        (parameters.names[group.sds[0]].partition(":")[0], group.term.name, effect, name)
        for group in parameters.groups
        for effect in group.term.effects
        for name in group.term.levels
    ]
    table = summarize({name: fit.named[name] for name in parameters.level_names}, level)
    labels = pl.DataFrame(keys, ["formula", "group", "effect", "level"], orient="row")
    return labels.hstack(table.drop("parameter"))


def delta_method(fit: "MoltFit") -> Delta:
    maximum, names = fit.maximum(), fit.model.parameters.names
    is_lost = ~np.isfinite([maximum.std_errors[name] for name in names])
    flat = np.empty((0, len(names)))
    if is_lost.any():
        peak = refound_peak(fit)
        slopes = jacobian(peak.target.values, peak.mode.position, np.minimum(peak.mode.scales, 1))
        flat = peak.mode.flat_directions @ slopes.T * is_lost
        lengths = np.linalg.norm(flat, axis=1)
        flat = flat[lengths > 1e-6] / lengths[lengths > 1e-6, None]
        # A parameter on a bound has no ridge to show for it, and no error either.
        is_stuck = is_lost & (np.diag(maximum.covariance) < 1e-2) & ~(np.abs(flat) > 1e-3).any(0)
        flat = np.vstack([flat, np.eye(len(names))[is_stuck]])
    return Delta(maximum.values[0], principal_axes(maximum.covariance), flat, YEAR / 2)


def plausible_values(fit: "MoltFit", count: int) -> Floats:
    """Posterior draws or, for a maximum, draws from its normal approximation."""
    uncertainty, parameters = fit.uncertainty, fit.model.parameters
    if not isinstance(uncertainty, Delta):
        return uncertainty.thinned(count).points
    centre, axes = uncertainty.centre, uncertainty.axes
    errors = np.random.default_rng(0).standard_normal((count, len(axes))) @ axes
    values = centre + errors
    for name, position in parameters.index.items():
        if name in _SPREADS and centre[0, position] > 0:
            ratios = np.clip(errors[:, position] / centre[0, position], -9, 9)
            values[:, position] = centre[0, position] * np.exp(ratios)
        if name == "correlation":
            values[:, position] = np.clip(values[:, position], -0.999, 0.999)
    values[:, parameters.cuts] = np.sort(np.clip(values[:, parameters.cuts], 0, 1))
    return values


def _wald_row(name: str, estimate: float, error: float, level: float) -> Floats:
    if not np.isfinite(error):
        return np.full(4, np.nan)
    centre, spread = np.array(estimate), np.array(error)
    if name in _SPREADS or name.startswith("capture_"):
        limits = normal_limits(centre, spread, level, "log")
    elif name == "correlation":
        limits = 2 * normal_limits((centre + 1) / 2, spread / 2, level, "logit") - 1
    else:
        limits = normal_limits(centre, spread, level, "logit" if name[:4] == "cut[" else "plain")
    return np.array([estimate, error, *limits])


def refound_peak(fit: "MoltFit") -> Peak:
    target = fit.model.target(bayesian=False)
    return Peak(target, maximize(target.density, target.positions(fit.maximum().values[0])))


def _quantities(peak: Peak, names: Sequence[str], positions: Floats) -> Floats:
    named = peak.target.likelihood.parameters.named(peak.target.values(positions))
    return np.array([named[name] for name in names]).reshape(len(names), len(positions)).T


def _profile(fit: "MoltFit", names: list[str], level: float) -> Floats:
    peak = refound_peak(fit)
    limits = [
        profile_limits(peak.target.density, peak.mode, partial(_quantities, peak, [name]), level)
        for name in names
    ]
    return np.reshape(limits, (-1, 2))


def _bootstrap(
    fit: "MoltFit", names: list[str], level: float, replicates: int, seed: int
) -> Floats:
    replicates = require_whole("replicates", replicates, _FEWEST_REPLICATES, _MOST_REPLICATES)
    seed = require_whole("seed", seed, 0)
    peak = refound_peak(fit)
    likelihood, layout = peak.target.likelihood, peak.target.layout
    positions = bootstrap(
        lambda counts: likelihood.reweighted(counts).posterior(layout),
        likelihood.units.counts.astype(float),
        peak.mode,
        replicates,
        seed,
    )
    return Draws(positions).summarize(_quantities(peak, names, positions), level)[1:].T
