"""`phenomolt seasons`: from a regular table to seasons, tables and a report."""

import argparse
import re
from pathlib import Path
from typing import Any

from phenomolt.cli import output
from phenomolt.cli.options import add_options, add_running_options, read_options
from phenomolt.findings import DataError
from phenomolt.folders import REPORT, SAVED_FIT, OutputFolder
from phenomolt.hsmm import Fit, Fits, fit, fit_each
from phenomolt.hsmm.data.sequences import ReadOptions
from phenomolt.hsmm.decoding.decoded import Decoded
from phenomolt.hsmm.fitting.options import FitOptions, ModelOptions, SearchOptions
from phenomolt.modeling.estimation import SamplingOptions
from phenomolt.parallel import connect
from phenomolt.tables import Table, match_column
from phenomolt.text import table_text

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


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "With the output of `phenomolt track` and no options, each animal is fitted with 3 to 8 "
        "sequential seasons, and the five-season fits are shown. Columns called id and time need "
        "no option. Example: phenomolt seasons tags.csv --channels dives=poisson dx,dy=normal"
    )
    parser.add_argument(
        "file", help="A table with a row for each animal and time step, or a folder from `track`."
    )
    add_options(parser, "table", ReadOptions)
    model = add_options(parser, "model", ModelOptions, skip=["states", "transitions"])
    model.add_argument(
        "--states",
        default=None,
        help="A number, for one model that all animals share; or several, such as 3-8 or 3,5, to "
        f"fit each animal alone. Default: {_PAPER_STATES}.",
    )
    model.add_argument(
        "--transitions",
        choices=["sequential", "free"],
        default="sequential",
        help="Default: sequential.",
    )
    add_options(parser, "fitting", SearchOptions)
    add_options(parser, "running", SamplingOptions)
    each = parser.add_argument_group("each animal alone")
    each.add_argument("--each", action="store_true", help="Even with one number of states.")
    each.add_argument(
        "--show",
        type=int,
        metavar="N",
        help=f"The number of states to show. Default: {_PAPER_CHOICE}, or with --states the best.",
    )
    add_running_options(each)
    output.add_output_options(parser, out="the saved fit, tables and report")


def run(arguments: argparse.Namespace) -> None:
    in_folder = Path(arguments.file) / _TRACK_TABLE
    source = in_folder if in_folder.is_file() else arguments.file
    states = _states(arguments.states or _PAPER_STATES)
    shown = arguments.show or (None if arguments.states else _PAPER_CHOICE)
    if shown is not None and shown not in states:
        raise DataError(f"--show {shown} is not among the numbers of states to fit, {states}.")
    is_shared = len(states) == 1 and not arguments.each
    if is_shared and arguments.scheduler:
        raise DataError("--scheduler needs --each, or several numbers of --states.")
    options = read_options(arguments, FitOptions)
    options["states"] = states[0] if is_shared else states
    files = [*_TABLES, *([] if is_shared else ["totals.csv"]), SAVED_FIT, REPORT]
    inputs = [source, *filter(None, [arguments.scheduler])]
    with output.open_folder(arguments.out, files, inputs) as folder:
        options |= _columns(source, options)
        if is_shared:
            summary, text = _finish_shared(fit(source, **options), folder)
        else:
            with connect(arguments.scheduler) as client:
                each = fit_each(source, executor=client, out=folder, **options)
            shown = shown if shown in each.states else each.best_states
            summary, text = _finish_each(each, shown, arguments.format, folder)
    output.print_table(summary, arguments.format, text=text)


def _states(text: str) -> list[int]:
    numbers: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,3})(?:[-:](\d{1,3}))?\s*", part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise DataError(f"--states must be such as 5, 3-8 or 3,5,7, not {text!r}.")
        numbers.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return sorted(numbers)


def _columns(source: Any, options: dict[str, Any]) -> dict[str, Any]:
    """The columns that were named, or else those that have the names that `track` gives."""
    named = options.get("channels", {})
    usual = [name for key in named for name in key.split(",")]
    usual = usual or [name for names in _TRACK_CHANNELS for name in names]
    expected = [*usual, options.get("id", "id"), options.get("time", "time")]
    table = Table.open(source, expect=expected, encoding=options.get("encoding"))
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
        role: options.get(role) or (role if match_column(table.names, role) else None)
        for role in ("id", "time")
    }
    if roles["time"] is None:
        output.print_note(
            "Note: with no --time, the rows are taken as consecutive steps"
            + (" of one animal." if roles["id"] is None else ".")
        )
    return {"channels": channels, **roles}


def _write(folder: OutputFolder, result: Fit | Fits, decoded: Decoded) -> None:
    result.save(folder / SAVED_FIT)
    output.write_tables(
        folder,
        summary=result.summary(),
        seasons=decoded.seasons(),
        decoded=decoded.rows(),
        majority=decoded.majority(),
        behavior=decoded.behavior(),
    )


def _finish_shared(shared: Fit, folder: OutputFolder | None) -> tuple[Any, str]:
    output.print_findings(shared.warnings)
    if folder:
        _write(folder, shared, shared.decoded)
        shared.report(folder / REPORT)
    return shared.summary(), shared.text()


def _finish_each(
    each: Fits, states: int, format: str, folder: OutputFolder | None
) -> tuple[Any, str]:
    warnings = [finding for finding in each.findings(states) if finding.severity == "warning"]
    output.print_findings(warnings[:_MOST_WARNINGS])
    if len(warnings) > _MOST_WARNINGS:
        output.print_note(
            f"There are {len(warnings) - _MOST_WARNINGS} more; the summary has their codes."
        )
    decoded = each.decoded(states)
    if folder:
        _write(folder, each, decoded)
        output.write_tables(folder, totals=each.totals())
        each.report(folder / REPORT, states=states)
    text = each.text()
    if format == "table" and decoded.is_sequential:
        starts = table_text(decoded.starts())
        text += f"\n\nStarts of seasons with {states} states, and 95% intervals:\n{starts}"
    return each.summary(), text
