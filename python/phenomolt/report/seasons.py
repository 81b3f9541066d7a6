"""The report of a fit of seasons, and its short form for notebooks."""

import numpy as np
import polars as pl

from phenomolt.hsmm.data.sequences import Sequences
from phenomolt.hsmm.decoding.decoded import Decoded
from phenomolt.hsmm.decoding.tables import account
from phenomolt.hsmm.results.fit import Fit
from phenomolt.hsmm.results.fits import Fits
from phenomolt.report.page import Page

_MOST_FINDINGS = 20
_MOST_CHANNEL_PLOTS = 6
_NOTEBOOK_ROWS = 40
_TITLE = "Seasons from a hidden semi-Markov model"

_LONDON = (
    "London et al. (2016). Estimating seasonal behavior states from biologging sensor data. "
    "Draft manuscript, NOAA."
)
_SQUAREM = (
    "Varadhan, R. and Roland, C. (2008). Simple and globally convergent methods for accelerating "
    "the convergence of any EM algorithm. Scandinavian Journal of Statistics 35, 335–353."
)
_GUEDON = (
    "Guédon, Y. (2003). Estimating hidden semi-Markov chains from discrete sequences. Journal of "
    "Computational and Graphical Statistics 12, 604–639."
)
_BLACKJAX = (
    "Cabezas, A. et al. (2024). BlackJAX: composable Bayesian inference in JAX. arXiv:2402.10797."
)


def fit_overview(fit: Fit) -> Page:
    page = Page(_TITLE)
    page.facts(fit.describe())
    page.findings(fit.warnings)
    page.table(fit.model.by_state(), "Each state's parameters. Stays are in steps.")
    if fit.decoded.is_sequential:
        page.table(fit.decoded.starts(), "Starts, with 95% intervals.", max_rows=_NOTEBOOK_ROWS)
    return page


def each_overview(each: Fits) -> Page:
    page = Page(_TITLE)
    page.facts(each.describe())
    page.table(each.totals(), "Sums over animals.")
    page.table(each.summary(), "Each fit.", max_rows=_NOTEBOOK_ROWS)
    if each.reasons:
        page.table(each.failures, "Fits that failed.", max_rows=_NOTEBOOK_ROWS)
    return page


def fit_page(fit: Fit) -> Page:
    page, decoded = Page(_TITLE), fit.decoded
    page.facts(fit.describe())
    page.findings(fit.warnings)
    _add_seasons(page, decoded)
    page.heading("Parameters")
    page.table(
        fit.summary(),
        "Estimates with 95% intervals. The state is in brackets, and stays are in steps. A dash "
        "marks a value that is fixed, rests on a limit or is not determined by the data.",
    )
    if np.isfinite(decoded.mean_stays).any() and (
        fit.sequences.count > 1 or not decoded.is_sequential
    ):
        page.figure(
            fit.plot("stays"),
            "Lengths of the decoded stays (bars) and the fitted sojourn (line). If the bars spread "
            "much wider than the line, try a negative binomial sojourn.",
        )
    _add_records(page, fit.sequences)
    _add_methods(
        page, fit, "One model was shared by all animals." if fit.sequences.count > 1 else ""
    )
    return page


def each_page(each: Fits, states: int | None) -> Page:
    decoded = each.decoded(states)
    states = decoded.states
    page = Page(_TITLE)
    page.facts(each.describe() | {"Shown": f"the fits with {states} states"})
    findings = sorted(each.findings(states), key=lambda finding: finding.severity != "warning")
    warnings = [finding for finding in findings if finding.severity == "warning"]
    page.findings(warnings[:_MOST_FINDINGS])
    if len(warnings) > _MOST_FINDINGS:
        page.paragraph(f"There are {len(warnings) - _MOST_FINDINGS:,} more warnings.", quiet=True)
    _add_seasons(page, decoded)
    page.heading("Number of states")
    if len(each.states) > 1:
        page.figure(
            each.plot("aic"),
            f"AIC by number of states. The sum is lowest at {each.best_states}. AIC tends to favor "
            "more states than have a biological meaning, so weigh it with what you know.",
        )
        page.table(each.totals(), "Sums over the animals that were fitted with every number.")
    page.table(each.summary().filter(pl.col("states") == states), "Each animal's fit.")
    if each.reasons:
        page.table(each.failures, "Fits that failed.")
    _add_records(page, each.sequences)
    choice = (
        f" Models with {each.describe_states()} states were compared by AIC."
        if len(each.states) > 1
        else ""
    )
    first = next(fit for fit in each.values() if fit.states == states)
    _add_methods(page, first, f"Each animal was fitted alone.{choice}", shared=False)
    return page


def _add_seasons(page: Page, decoded: Decoded) -> None:
    # A notebook's overview has no figure, and loads no matplotlib.
    from phenomolt.report import seasons_plots
    from phenomolt.report.maps import add_maps

    sequences, sequential = decoded.sequences, decoded.is_sequential
    page.heading("Seasons" if sequential else "States")
    page.figure(
        seasons_plots.states(decoded),
        "The most probable path of each animal. Paler colors are less certain.",
    )
    if sequences.count > 1:
        page.figure(
            seasons_plots.majority(decoded),
            "The state that most animals are in on each day. The height is its share of the "
            "animals that have a record then.",
        )
    page.table(
        decoded.starts(),
        "The starts that lie inside the records, with 95% intervals.",
        max_rows=200 if sequential else 20,
    )
    page.heading("Behavior")
    page.figure(
        seasons_plots.behavior(decoded),
        "Behavior by decoded state. Bars from zero are shares of the rows. Boxes span the "
        "quartiles, with the median in white, and lines span 90% of the values.",
    )
    page.table(decoded.behavior().drop("q05", "q95"), "The observed values in each decoded state.")
    columns = [c for channel in sequences.channels if not channel.levels for c in channel.columns]
    for column in [c for c in columns if sequences.table[c].count()][:_MOST_CHANNEL_PLOTS]:
        figure = seasons_plots.channel(decoded, column=column)
        page.figure(figure, f"{column} over time, colored by decoded state.")
    add_maps(
        page,
        decoded.rows(probabilities=False),
        id=sequences.reading.id,
        time=sequences.reading.time,
    )


def _add_records(page: Page, sequences: Sequences) -> None:
    page.heading("Records")
    page.table(
        account(sequences),
        "Every row was used. Gaps are steps without a row, and each channel's column counts its "
        "blank values. Neither adds to the likelihood.",
    )


def _add_methods(page: Page, fit: Fit, sharing: str, *, shared: bool = True) -> None:
    model, settings = fit.model, fit.settings
    shortest = np.unique(np.array(model.min_stay)[np.isfinite(model.mean_stays)])
    minimum = ""
    if (shortest > 1).any():
        is_default = settings["min_stay"] is None and settings["init"] in (None, "paper")
        least = f"{' or '.join(map(str, shortest))} steps"
        least = "2% of the animal's record" if is_default and not shared else least
        minimum = f"A stay lasted at least {least}."
    start = "several clusterings of the rows"
    if settings["init"] is not None:
        start = "equal seasons" if settings["init"] == "paper" else "given values"
    elif fit.decoded.is_sequential:
        start = "the best split of the record into seasons"
    sentences = [
        f"We fitted a hidden semi-Markov model (Guédon 2003; London et al. 2016) with {fit.states} "
        f"states, {fit.describe_chain()}, using phenomolt {fit.version}.",
        sharing,
        f"The channels, independent given the state, were {fit.describe()['Channels']}.",
        minimum,
        "The first stay was taken as incomplete." * (model.first_stay == "incomplete"),
        f"These were held fixed: {', '.join(settings['fixed'])}." * bool(settings["fixed"]),
        f"The likelihood was maximized by accelerated EM (Varadhan and Roland 2008), from {start}.",
    ]
    if fit.sampled is None:
        sentences.append(
            "States were decoded by the Viterbi algorithm. Intervals for boundaries come from "
            "paths drawn at the estimates, and so leave out the uncertainty of the parameters."
        )
    else:
        given = "; ".join(f"{name} ~ {text}" for name, text in settings["priors"].items())
        priors = f"the priors {given}, and otherwise weak ones," if given else "weak priors"
        sentences.append(
            f"From there, the posterior under {priors} was sampled with BlackJAX (Cabezas et al. "
            f"2024; {fit.sampled.sampler}; seed {settings['seed']}). States were decoded by the "
            "Viterbi algorithm at the posterior mean. Intervals for boundaries come from paths "
            "drawn across the posterior."
        )
    page.heading("Methods")
    page.paragraph(" ".join(filter(None, sentences)))
    page.items([*[_BLACKJAX] * (fit.sampled is not None), _GUEDON, _LONDON, _SQUAREM])
