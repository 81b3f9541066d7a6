"""`phenomolt seasons`: from a regular table to seasons, tables and a report."""

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from phenomolt.cli import output
from phenomolt.cli.options import number_or_text, pairs
from phenomolt.findings import DataError
from phenomolt.folders import REPORT, SAVED_FIT, OutputFolder

if TYPE_CHECKING:
    from phenomolt.hsmm import Fit, Fits

# What `phenomolt track` writes, and what London et al. (2016) did with such a table.
_TRACK_CHANNELS = {
    ("hauled_out",): "bernoulli",
    ("dives",): "poisson",
    ("dx_km", "dy_km"): "normal",
}
_TRACK_TABLE = "table.csv"
_TABLES = ("summary.csv", "seasons.csv", "decoded.csv", "majority.csv", "behavior.csv")
_PAPER_STATES = "3-8"
_PAPER_CHOICE = 5
_MOST_WARNINGS = 10

_PASSED_ON = (
    *("known", "origin", "step", "date_format", "sojourn", "smoothing", "min_stay", "first_stay"),
    *("initial", "init", "method", "chains", "draws", "warmup", "starts", "seed", "threads"),
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "With the output of `phenomolt track` and no options, each animal is fitted with 3 to 8 "
        "sequential seasons, and the five-season fits are shown."
    )
    parser.add_argument(
        "file", help="a table with a row for each animal and time step, or a folder from `track`"
    )
    table = parser.add_argument_group("table")
    table.add_argument(
        "--channels",
        nargs="+",
        action="extend",
        metavar="COLUMN=FAMILY",
        help="such as dives=poisson dx,dy=normal. Families: bernoulli, poisson, negative_binomial, "
        "normal, student_t, gamma, beta, von_mises, categorical",
    )
    table.add_argument("--id", help="column naming the animal (default: id, if there is one)")
    table.add_argument("--time", help="column of times (default: time, if there is one)")
    table.add_argument("--known", help="column of states that are known, counted from 1")
    table.add_argument(
        "--origin", type=number_or_text, help="time the first stay from this day, such as 02-01"
    )
    table.add_argument(
        "--step", type=number_or_text, help="such as 6h (default: the commonest interval)"
    )
    table.add_argument("--date-format", help="dmy, mdy or a strftime pattern")
    model = parser.add_argument_group("model")
    model.add_argument(
        "--states",
        help="a number, for one model that all animals share; or several, such as 3-8 or 3,5, to "
        f"fit each animal alone (default: {_PAPER_STATES})",
    )
    model.add_argument(
        "--each", action="store_true", help="fit each animal alone, even with one number"
    )
    model.add_argument(
        "--show",
        type=int,
        metavar="N",
        help=f"the number of states to show (default: the lowest AIC, or {_PAPER_CHOICE} "
        "without --states)",
    )
    model.add_argument(
        "--transitions",
        choices=["sequential", "free"],
        default="sequential",
        help="default: sequential",
    )
    model.add_argument(
        "--sojourn",
        help="poisson (default), negative_binomial, gamma, lognormal, logarithmic, "
        "geometric or nonparametric",
    )
    model.add_argument(
        "--smoothing", type=int, help="steps between the knots of a nonparametric sojourn"
    )
    model.add_argument(
        "--min-stay",
        type=number_or_text,
        help="steps, or a time such as 7d (default if sequential: 2%% of the record)",
    )
    model.add_argument("--first-stay", choices=["complete", "incomplete"], help="default: complete")
    model.add_argument(
        "--initial", choices=["free", "uniform"], help="let records begin in any state"
    )
    model.add_argument(
        "--fixed",
        nargs="+",
        action="extend",
        metavar="NAME=VALUE",
        help="such as 'dives.rate[1]=40'",
    )
    model.add_argument(
        "--min-sd",
        nargs="+",
        action="extend",
        metavar="COLUMN=SD",
        help="the smallest sd that a state may have",
    )
    fitting = parser.add_argument_group("fitting")
    fitting.add_argument(
        "--init", choices=["paper"], help="start from equal seasons, as the seal paper does"
    )
    fitting.add_argument("--method", choices=["ml", "bayes"], help="default: ml")
    for name in ("starts", "chains", "draws", "warmup", "seed", "threads"):
        fitting.add_argument(f"--{name}", type=int, metavar="N")
    output.add_output_options(parser, out="the saved fit, tables and report")


def run(arguments: argparse.Namespace) -> None:
    from phenomolt import hsmm

    source = (
        Path(arguments.file) / _TRACK_TABLE
        if (Path(arguments.file) / _TRACK_TABLE).is_file()
        else arguments.file
    )
    states = _states(arguments.states or _PAPER_STATES)
    shown = arguments.show or (None if arguments.states else _PAPER_CHOICE)
    if shown is not None and shown not in states:
        raise DataError(f"--show {shown} is not among the numbers of states to fit, {states}.")
    options = {
        name: value for name in _PASSED_ON if (value := getattr(arguments, name)) is not None
    }
    options |= {name: _numbers(getattr(arguments, name), name) for name in ("fixed", "min_sd")}
    is_shared = len(states) == 1 and not arguments.each
    files = [*_TABLES, *([] if is_shared else ["totals.csv"]), SAVED_FIT, REPORT]
    with output.open_folder(arguments.out, files, [source]) as folder:
        source, columns = _open(source, arguments)
        options |= columns | {"transitions": arguments.transitions}
        if is_shared:
            summary, text = _finish_shared(hsmm.fit(source, states=states[0], **options), folder)
        else:
            each = hsmm.fit_each(source, states=states, **options)
            shown = shown if shown in each.states else each.best_states
            summary, text = _finish_each(each, shown, arguments, folder)
    output.print_table(summary, arguments.format, text=text)


def _states(text: str) -> list[int]:
    numbers: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,3})(?:[-:](\d{1,3}))?\s*", part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise DataError(f"--states must be such as 5, 3-8 or 3,5,7, not {text!r}.")
        numbers.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return sorted(numbers)


def _numbers(words: list[str] | None, name: str) -> dict[str, float]:
    option = name.replace("_", "-")
    try:
        return {key: float(value) for key, value in pairs(words or [], option, "NAME=0.5").items()}
    except ValueError as error:
        raise DataError(f"--{option} takes words such as NAME=0.5, not {words}.") from error


def _open(source: Any, arguments: argparse.Namespace) -> tuple[Any, dict[str, Any]]:
    """The table, and the columns that were named or that have the names that `track` gives."""
    from phenomolt.tables import Table, match_column

    named = pairs(arguments.channels or [], "channels", "dives=poisson or dx,dy=normal")
    usual = [name for key in named for name in key.split(",")]
    usual = usual or [name for names in _TRACK_CHANNELS for name in names]
    table = Table.open(source, expect=[*usual, arguments.id or "id", arguments.time or "time"])
    channels: dict[Any, str] = {
        key if match_column(table.names, key) else tuple(map(str.strip, key.split(","))): family
        for key, family in named.items()
    } or {
        key: family
        for key, family in _TRACK_CHANNELS.items()
        if all(match_column(table.names, name) for name in key)
    }
    if not channels:
        raise DataError(
            "Say which columns to model, as in --channels dives=poisson dx,dy=normal. "
            f"The table's columns are {', '.join(table.names[:30])}."
        )
    roles = {
        role: getattr(arguments, role) or (role if match_column(table.names, role) else None)
        for role in ("id", "time")
    }
    if roles["time"] is None:
        output.print_note(
            "Note: with no --time, the rows are taken as consecutive steps"
            + (" of one animal." if roles["id"] is None else ".")
        )
    return source, {"channels": channels, **roles}


def _write(folder: OutputFolder, fit: "Fit | Fits", **tables: Any) -> None:
    fit.save(folder / SAVED_FIT)
    output.write_tables(folder, summary=fit.summary(), **tables)


def _finish_shared(fit: "Fit", folder: OutputFolder | None) -> tuple[Any, str]:
    output.print_findings(fit.warnings)
    if folder:
        _write(
            folder,
            fit,
            seasons=fit.seasons(),
            decoded=fit.decode(),
            majority=fit.majority(),
            behavior=fit.behavior(),
        )
        fit.report(folder / REPORT)
    return fit.summary(), fit.text()


def _finish_each(
    each: "Fits", states: int, arguments: argparse.Namespace, folder: OutputFolder | None
) -> tuple[Any, str]:
    from phenomolt.hsmm.decoding.outputs import season_starts
    from phenomolt.text import table_text

    warnings = [finding for finding in each.findings(states) if finding.severity == "warning"]
    output.print_findings(warnings[:_MOST_WARNINGS])
    if len(warnings) > _MOST_WARNINGS:
        output.print_note(
            f"There are {len(warnings) - _MOST_WARNINGS} more; the summary has their codes."
        )
    if folder:
        _write(
            folder,
            each,
            totals=each.totals(),
            seasons=each.seasons(states),
            decoded=each.decode(states),
            majority=each.majority(states),
            behavior=each.behavior(states),
        )
        each.report(folder / REPORT, states=states)
    text = each.text()
    if arguments.format == "table" and arguments.transitions == "sequential":
        starts = table_text(season_starts(each.seasons(states)))
        text += f"\n\nStarts of seasons with {states} states, and 95% intervals:\n{starts}"
    return each.summary(), text
