"""The page and the timeline for a run of many molt fits."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from phenomolt.findings import DataError
from phenomolt.molt.analysis.description import with_readable_dates
from phenomolt.molt.many.fits import MoltFits
from phenomolt.molt.many.group import GroupFit
from phenomolt.records import Calendar
from phenomolt.records.calendar import YEAR
from phenomolt.report.page import Page
from phenomolt.report.style import BLACK, BLUE, GREY, ORANGE, label, panels
from phenomolt.results.many import Key

_MOST_NAMED = 300
_MOST_DETAILED = 1_000
_MOST_LISTED = 10_000
_MOST_FIT_PLOTS = 12
_INCHES_A_GROUP = 0.17


def plot_timeline(groups: Mapping[Key, GroupFit], ax: Axes | None = None) -> Figure:
    spans = _spans(groups)
    if not spans:
        raise DataError("No group has an estimated start and end to plot.")
    # Shape (group, start or end, estimate or lower or upper).
    days = np.array(list(spans.values()))
    calendars = [groups[key].calendar for key in spans]
    is_dated = all(calendars)
    if is_dated:
        days += np.array([calendar.offset for calendar in calendars if calendar])[:, None, None]
        days -= _whole_years(days[:, 0, 0])[:, None, None]

    rows = np.arange(len(spans))
    height = 1.2 + _INCHES_A_GROUP * min(len(spans), _MOST_NAMED)
    figure, (axes,) = panels(1, ax, size=(8.0, height))
    is_doubted = [any(f.severity == "warning" for f in groups[key].findings) for key in spans]
    thickness = 6 * min(1, _MOST_NAMED / len(spans))
    colors = [ORANGE if doubted else BLUE for doubted in is_doubted]
    axes.hlines(rows, days[:, 0, 0], days[:, 1, 0], colors=colors, linewidth=thickness, alpha=0.7)
    for edge in (0, 1):
        axes.hlines(rows, days[:, edge, 1], days[:, edge, 2], color=BLACK, linewidth=thickness / 6)
    axes.set_ylim(len(spans) - 0.4, -0.6)
    axes.set_xlim(days[:, 0, 0].min() - 20, days[:, 1, 0].max() + 20)
    is_named = len(spans) <= _MOST_NAMED
    axes.set_yticks(rows if is_named else [], [label(_name(key)) for key in spans if is_named])
    axes.tick_params(axis="y", length=0, labelsize=8)
    axes.tick_params(axis="x", labeltop=len(spans) > 30)
    axes.grid(axis="x", color=GREY, alpha=0.2)
    if is_dated:
        ticks = Calendar("01-01").month_ticks(*axes.get_xlim())
        ticks = ticks[:: 1 + len(ticks) // 13]
        axes.set_xticks([day for day, _ in ticks], [text for _, text in ticks])
    else:
        axes.set_xlabel("Day")
    return figure


def build_page(fits: MoltFits) -> Page:
    page = Page(f"Molt by {' and '.join(fits.by)}")
    page.paragraph(fits.headline())
    page.findings(fits.findings)
    if _spans(fits.groups):
        page.figure(
            plot_timeline(fits.groups),
            "Mean start to mean end of molt in each group. Black lines are 95% intervals, and "
            "orange marks a fit with warnings.",
        )
    if fits.groups:
        page.heading("Estimates")
        page.table(fits.overview(), "Duration and sd are in days.", max_rows=_MOST_LISTED)
    if fits.failures.height:
        page.heading("Groups that were not fitted")
        page.table(fits.failures, max_rows=_MOST_LISTED)
    if (tally := tally_findings(fits)).height:
        page.heading("Warnings and notes")
        page.table(tally, "Each group's section gives the details.")
    page.heading("Records")
    page.table(fits.account())
    for key, group in list(fits.groups.items())[:_MOST_DETAILED]:
        _add_group(page, key, group, is_plotted=len(fits) <= _MOST_FIT_PLOTS)
    if len(fits) > _MOST_DETAILED:
        page.paragraph(f"These are the first {_MOST_DETAILED:,} groups.", quiet=True)
    return page


def tally_findings(fits: MoltFits) -> pl.DataFrame:
    counts = Counter(
        kind
        for group in fits.groups.values()
        for kind in {(finding.severity, finding.code) for finding in group.findings}
    )
    rows = sorted(counts.items(), key=lambda item: (item[0][0] != "warning", -item[1], item[0]))
    schema = {"severity": pl.String, "code": pl.String, "groups": pl.Int64}
    return pl.DataFrame([(*kind, count) for kind, count in rows], schema, orient="row")


def _add_group(page: Page, key: Key, group: GroupFit, is_plotted: bool) -> None:
    page.heading(_name(key))
    facts = {
        "Model": "{model}, {reason}".format(**group.facts),
        "Records used": f"{group.facts['records']:,}",
    }
    if group.facts["left_out"]:
        reasons = group.facts["left_out"].items()
        facts["Left out"] = "; ".join(f"{count:,} {reason}" for reason, count in reasons)
    if group.calendar:
        facts["Day 1"] = group.calendar.label(1)
    page.facts(facts)
    page.findings(group.findings)
    table = group.summary.drop("ess_tail", strict=False)
    if "shown" in group.facts:
        table = table.filter(pl.col("parameter").is_in(group.facts["shown"]))
    page.table(with_readable_dates(table, group.calendar))
    if is_plotted:
        page.figure(group.restore().plot(), "The records and the fitted molt.")


def _name(key: Key) -> str:
    return ", ".join(map(str, key))


def _spans(groups: Mapping[Key, GroupFit]) -> dict[Key, np.ndarray]:
    spans = {}
    for key, group in groups.items():
        rows = {
            row[0]: row[1:]
            for row in group.summary["parameter", "estimate", "lower", "upper"].rows()
        }
        span = np.array([rows["start"], rows["end"]], dtype=float)
        if np.isfinite(span).all():
            spans[key] = span
    return spans


def _whole_years(starts: np.ndarray) -> np.ndarray:
    """What to subtract so that the axis breaks in the widest gap between the groups' starts."""
    ordered = np.sort(starts % YEAR)
    first = ordered[np.diff(ordered, prepend=ordered[-1] - YEAR).argmax()]
    return np.floor((starts - first + 0.5) / YEAR) * YEAR
