"""Plots that show whether a molt model fits its records."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from scipy.special import betaincinv, ndtr, ndtri

from phenomolt.arrays import Floats, Integers
from phenomolt.findings import DataError
from phenomolt.molt.analysis.replication import count_classes
from phenomolt.molt.analysis.residuals import quantile_residuals, timing_of
from phenomolt.molt.analysis.view import MoltEstimates
from phenomolt.report.molt.layout import date_axis, finish, group_panels, split_records
from phenomolt.report.molt.trajectory import MAX_POINTS
from phenomolt.report.style import BAND, BLUE, GREEN, GREY, INK, ORANGE, PALE, VERMILION, label

_ENDS = (0.025, 0.975)
_CLASS_STYLES = ((BLUE, "o"), (VERMILION, "s"), (GREEN, "^"), (ORANGE, "D"))


def plot_states(fit: MoltEstimates, by: str | None, ax: Any) -> Figure:
    """Observed and expected shares of each state through the season."""
    if fit.has_stage_dates:
        return _plot_stage_dates(fit, by, ax)
    groups = split_records(fit, by)
    figure, axes = group_panels(groups, ax, sharex=True, sharey=True)
    # With molting animals alone there is one state, so thirds of the score take its place.
    bins = 3 if fit.variant.type == 3 else 1
    for panel, group in zip(axes, groups, strict=True):
        periods = _balanced_periods(fit.observations.day[group.rows])
        counts = count_classes(fit, group.rows, periods, bins)
        sizes = counts.observed.sum(axis=1)
        ends = np.quantile(counts.replicated, _ENDS, axis=0)
        areas = 8 + 50 * sizes / sizes.max()
        for number, name in enumerate(counts.classes):
            hue, marker = _CLASS_STYLES[number % len(_CLASS_STYLES)]
            band = ends[:, :, number] / sizes
            panel.fill_between(counts.days, *band, color=hue, alpha=0.15, linewidth=0)
            panel.plot(counts.days, counts.expected[:, number] / sizes, color=hue)
            shares = counts.observed[:, number] / sizes
            title = label(f"{name} (observed)")
            panel.scatter(counts.days, shares, areas, hue, marker=marker, label=title, zorder=3)
        panel.plot([], [], color=GREY, label="expected, with 95% range")
        panel.yaxis.set_major_formatter(PercentFormatter(1))
        x = date_axis(panel.xaxis, fit.calendar)
    return finish(figure, axes, x, "Share of records", is_ours=ax is None)


def _plot_stage_dates(fit: MoltEstimates, by: str | None, ax: Any) -> Figure:
    """The share of animals that have reached each score by each day."""
    groups, scores = split_records(fit, by), fit.records["score"].to_numpy()
    figure, axes = group_panels(groups, ax, sharex=True, sharey=True)
    for panel, group in zip(axes, groups, strict=True):
        for score in np.unique(scores[group.rows]):
            rows = group.rows[scores[group.rows] == score]
            found = np.sort(fit.observations.day[rows])
            days = np.linspace(found[0] - 1, found[-1] + 1, 60)
            timing = timing_of(fit, fit.uncertainty.centre, rows[:: len(rows) // MAX_POINTS + 1])
            expected = [
                1
                - timing.distribution(np.full(timing.start.size, day), caught=False)
                .up_to(score)
                .mean()
                for day in days
            ]
            # A date stands for its whole day, so half of its animals have passed by noon.
            dates, counts = np.unique(found, return_counts=True)
            observed = (np.cumsum(counts) - counts / 2) / len(found)
            panel.scatter(dates, observed, 7, INK, linewidths=0, label="Observed", zorder=3)
            panel.plot(days, expected, color=BLUE, label="Expected")
            height = 0.8 - 0.6 * score
            panel.annotate(
                f"{score:g}",
                (np.quantile(found, height), height),
                (6, -6),
                textcoords="offset points",
            )
        panel.yaxis.set_major_formatter(PercentFormatter(1))
        x = date_axis(panel.xaxis, fit.calendar)
    return finish(figure, axes, x, "Animals that have reached each score", is_ours=ax is None)


def _require_captures(fit: MoltEstimates, kind: str) -> None:
    if fit.has_stage_dates:
        raise DataError(
            f"The {kind!r} plot counts captures, and these records are stage dates. Use "
            "plot('states'), 'residuals' or 'quantiles'."
        )


def plot_predictive(fit: MoltEstimates, by: str | None, ax: Any) -> Figure:
    """The number of molting records through the season, beside those that the fit simulates."""
    _require_captures(fit, "predictive")
    groups = split_records(fit, by)
    figure, axes = group_panels(groups, ax, sharex=True)
    # Where every record is molting, count those in the first half of molt.
    bins = 2 if fit.variant.type == 3 else 1
    for panel, group in zip(axes, groups, strict=True):
        day = fit.observations.day[group.rows]
        width = np.ceil((np.ptp(day) + 1) / _period_count(day))
        period = ((day - day.min()) // width).astype(np.int64)
        counts = count_classes(fit, group.rows, period, bins)
        places, shown = day.min() + width * (np.unique(period) + 0.5) - 0.5, counts.active.start
        found = (counts.observed, counts.expected, counts.replicated)
        _draw_counts(panel, places, width, *(values[..., shown] for values in found))
        x = date_axis(panel.xaxis, fit.calendar)
    y = "Molting records" if bins == 1 else "Records in early molt"
    return finish(figure, axes, x, y, is_ours=ax is None)


def plot_scores(fit: MoltEstimates, by: str | None, ax: Any) -> Figure:
    """The spread of molting records over scores or stages, beside that which the fit simulates."""
    _require_captures(fit, "scores")
    groups = split_records(fit, by)
    figure, axes = group_panels(groups, ax)
    for panel, group in zip(axes, groups, strict=True):
        periods = _balanced_periods(fit.observations.day[group.rows])
        counts = count_classes(fit, group.rows, periods, 10 if len(groups) == 1 else 4)
        shown = counts.active if len(counts.classes[counts.active]) > 1 else slice(None)
        names = [label(name) for name in counts.classes[shown]]
        found = (counts.observed, counts.expected, counts.replicated)
        places = np.arange(len(names), dtype=float)
        _draw_counts(panel, places, 1, *(values.sum(axis=-2)[..., shown] for values in found))
        panel.set_xticks(places, names, fontsize=8)
    return finish(figure, axes, "Score or stage", "Records", is_ours=ax is None)


def _period_count(day: Floats) -> int:
    return int(np.clip(np.sqrt(len(day)), 4, 24))


def _balanced_periods(day: Floats) -> Integers:
    """Each record's period. Periods are shorter where there are more records."""
    whole = (day - day.min()).astype(np.int64)
    sizes = np.bincount(whole)
    position = np.arange(len(sizes)) / len(sizes) + (np.cumsum(sizes) - sizes / 2) / len(day)
    return (position * _period_count(day) / 2).astype(np.int64)[whole]


def _draw_counts(
    panel: Axes,
    places: Floats,
    width: float,
    observed: np.ndarray,
    expected: np.ndarray,
    replicated: np.ndarray,
) -> None:
    panel.bar(places, observed, 0.88 * width, color=PALE, label="Observed")
    panel.vlines(places, *np.quantile(replicated, _ENDS, axis=0), color=BLUE)
    name = "Simulated, with 95% range"
    panel.plot(places, expected, "o", color=BLUE, markersize=4, label=name)
    panel.yaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    panel.yaxis.set_major_formatter("{x:,.0f}")


def plot_residuals(fit: MoltEstimates, by: str | None, ax: Any) -> Figure:
    """Quantile residuals through the season or, where the date is the response, by score."""
    groups, residuals = split_records(fit, by), quantile_residuals(fit)
    figure, axes = group_panels(groups, ax, sharex=True, sharey=True)
    places = fit.records["score" if fit.has_stage_dates else "day"].to_numpy()
    for panel, group in zip(axes, groups, strict=True):
        day, residual = places[group.rows], residuals[group.rows]
        shown = np.random.default_rng(0).permutation(len(day))[:MAX_POINTS]
        # Outliers are what this plot is for, so a sample must not lose them.
        extreme = np.argsort(-np.abs(residual))[:100]
        shown = np.union1d(shown, extreme[np.abs(residual[extreme]) > -ndtri(0.1 / len(day))])
        alpha = 0.7 * min((300 / len(shown)) ** 0.4, 1)
        name = "Record" if len(shown) == len(day) else "Record (a sample)"
        panel.scatter(day[shown], residual[shown], 9, GREY, alpha=alpha, linewidths=0, label=name)
        if fit.has_stage_dates:
            parts, x = [np.flatnonzero(day == score) for score in np.unique(day)], "Score"
        else:
            parts = np.array_split(np.argsort(day), int(np.clip(len(day) // 50, 1, 20)))
            x = date_axis(panel.xaxis, fit.calendar)
        _draw_percentiles(panel, day, residual, parts)
    return finish(figure, axes, x, "Quantile residual", is_ours=ax is None)


def _draw_percentiles(panel: Axes, day: Floats, residual: Floats, parts: list[Integers]) -> None:
    shares = np.array([0.1, 0.5, 0.9])
    days = [day[part].mean() for part in parts]
    quantiles = np.array([np.quantile(residual[part], shares) for part in parts])
    for share, found in zip(shares, quantiles.T, strict=True):
        panel.axhline(ndtri(share), color=BLUE, linestyle="--", linewidth=1, label="Expected")
        name = "10th, 50th and 90th percentiles"
        panel.plot(days, found, color=VERMILION, marker=".", label=name)


def plot_quantiles(fit: MoltEstimates, by: str | None, ax: Any) -> Figure:
    """Quantile residuals against the standard normal that they should follow."""
    groups, residuals = split_records(fit, by), quantile_residuals(fit)
    figure, axes = group_panels(groups, ax, sharex=True, sharey=True)
    for panel, group in zip(axes, groups, strict=True):
        ordered, count = np.sort(residuals[group.rows]), len(group.rows)
        edge = ndtri(0.5 / count)
        ranks = np.unique(ndtr(np.linspace(edge, -edge, 600)) * count // 1).astype(int)
        expected = ndtri((ranks + 0.5) / count)
        band = [ndtri(betaincinv(ranks + 1, count - ranks, end)) for end in _ENDS]
        panel.fill_between(expected, *band, label="Expected, with 95% range", **BAND)
        panel.plot(expected, expected, color=BLUE, linewidth=1)
        panel.scatter(expected, ordered[ranks], 9, INK, linewidths=0, label="Record")
    return finish(figure, axes, "Normal quantile", "Quantile residual", is_ours=ax is None)
