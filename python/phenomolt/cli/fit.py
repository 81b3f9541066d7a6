"""`phenomolt fit`: from a table of molt records to estimates, tables and a report."""

import argparse
import re
from collections import Counter
from typing import TYPE_CHECKING, Any

from phenomolt.arguments import require_level
from phenomolt.cli import output
from phenomolt.cli.options import number_or_text, pairs, split
from phenomolt.findings import DataError
from phenomolt.folders import REPORT, SAVED_FIT, OutputFolder

if TYPE_CHECKING:
    from phenomolt.molt.many_results import MoltFits
    from phenomolt.molt.results import MoltFit

FILES = ("summary.csv", "dropped.csv", SAVED_FIT, REPORT)
_GROUP_FILES = ("summary.csv", "failures.csv", "warnings.csv", SAVED_FIT, REPORT)
_OWN_OPTIONS = ("file", "format", "out", "by", "scheduler", "level", "quiet", "masses_table")
_GROUP_OPTIONS = ("scheduler", "min_records", "min_active", "masses_table")
_LISTS = ("window", "score_range", "masses", "stages")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Example: phenomolt fit birds.csv --date date --feathers primaries --masses passerine9 "
        "--id ring --by species --out results"
    )
    parser.add_argument("file", nargs="+", help="CSV, Excel or Parquet; several, or a glob")
    _add_table_options(parser.add_argument_group("table"))
    _add_model_options(parser.add_argument_group("model"))

    fitting = parser.add_argument_group("fitting")
    fitting.add_argument("--method", choices=["bayes", "ml"], help="default: bayes")
    for name, default in [
        ("chains", "4"),
        ("draws", "1000"),
        ("warmup", "as needed"),
        ("seed", "random, or 0 with --by"),
        ("threads", "all cores"),
    ]:
        fitting.add_argument(f"--{name}", type=int, metavar="N", help=f"default: {default}")
    _add_list(fitting, "--init", "NAME=VALUE", "starting values, which are seldom needed")
    fitting.add_argument("--level", type=float, default=0.95, help="of intervals (default: 0.95)")
    fitting.add_argument("--quiet", action="store_true", help="show no progress")

    groups = parser.add_argument_group("many fits")
    _add_list(groups, "--by", "COLUMN", "fit each group on its own; with --out, a rerun resumes")
    groups.add_argument("--min-records", type=int, metavar="N", help="for a group (default: 10)")
    groups.add_argument("--min-active", type=int, metavar="N", help="for a group (default: 3)")
    groups.add_argument(
        "--scheduler", metavar="ADDRESS", help="of a Dask scheduler, or its scheduler.json"
    )
    output.add_output_options(parser, out="the saved fit, tables and report")


def _add_list(group: Any, option: str, metavar: str, help: str) -> None:
    group.add_argument(option, nargs="+", action="extend", metavar=metavar, help=help)


def _add_flag(group: Any, option: str, help: str) -> None:
    group.add_argument(option, action="store_true", default=None, help=help)


def _add_table_options(table: Any) -> None:
    add = table.add_argument
    add("--scheme", metavar="NAME", help="euring, demon or safring, whose columns are known")
    add("--date", metavar="COLUMN", help="calendar dates or day numbers")
    add("--score", metavar="COLUMN", help="progress of molt, from 0 to 1")
    _add_list(table, "--score-range", "LIMIT", "not started and finished, such as 0 100")
    _add_list(table, "--feathers", "COLUMN", "strings such as 555410000, or columns such as P1:P9")
    _add_list(table, "--masses", "MASS", "innermost first; or passerine9, or equal")
    add("--masses-table", metavar="FILE", help="with --by: a species and its masses on each row")
    add("--feather", type=int, metavar="N", help="fit this feather alone, counted from 1")
    add("--feather-digits", type=int, metavar="N", help="width of strings that lost leading zeros")
    _add_flag(table, "--exclude-suspended", "leave out part-molted wings with nothing growing")
    add("--state", metavar="COLUMN", help="categories: old, active, new or inactive")
    _add_list(table, "--codes", "VALUE=STATE", "such as O=old M=active N=new J=none")
    _add_list(table, "--stages", "VALUE", "the values of --state, in molt order")
    add("--id", metavar="COLUMN", help="names the animal, for recaptures")
    add("--season", metavar="COLUMN", help="names the season, where dates are day numbers")
    add("--season-start", metavar="MM-DD", help="day 1 (default: chosen from the dates)")
    add("--where", metavar="SQL", help="rows to keep, such as \"age >= 4 AND sex = 'F'\"")
    _add_list(table, "--window", "DAY", "the part of the year to keep, such as 07-01 12-31")
    add(
        "--date-format",
        metavar="FORMAT",
        help="dmy, mdy, ymd, spreadsheet, day_of_year, day_of_season or a strftime pattern",
    )
    add("--sheet", metavar="NAME", help="of a workbook")
    _add_flag(table, "--all-ages", "with --scheme, keep young and unaged birds")
    _add_flag(table, "--uncertain-dates", "with --scheme euring, keep inexact dates")
    add(
        "--subsample",
        type=float,
        metavar="DAYS",
        help="thin non-molting records to suit a molt of this length (Bonnevie 2010)",
    )


def _add_model_options(model: Any) -> None:
    add = model.add_argument
    add("--type", choices=["auto", "1", "2", "3", "4", "5", "12"], help="default: auto")
    add("--lumped", action=argparse.BooleanOptionalAction, help="treat old and new as one class")
    add("--start", metavar="FORMULA", help='such as "sex + (1 | season)"')
    add("--duration", metavar="FORMULA", help="default: 1")
    add("--sd", metavar="FORMULA", help="default: 1")
    add("--anchor", choices=["start", "midpoint"], help="the date that --start applies to")
    add("--recaptures", choices=["joint", "published"], help="default: joint")
    add("--capture", choices=["auto", "equal", "constant", "curve"], help="default: auto")
    _add_flag(model, "--vary-duration", "animals differ in duration as well as start")
    add("--precision", type=float, metavar="X", help="read a score as the interval score +/- X")
    _add_list(model, "--fixed", "NAME=VALUE", "such as duration=80")
    _add_list(model, "--priors", "NAME=PRIOR", "such as 'duration=normal(80, 10)', or paper")


def run(arguments: argparse.Namespace) -> None:
    options = _read_options(arguments)
    require_level(arguments.level, "--level")
    if arguments.by:
        inputs = filter(None, [*arguments.file, arguments.masses_table, arguments.scheduler])
        with output.open_folder(arguments.out, _GROUP_FILES, inputs) as folder:
            _fit_groups(options, arguments, folder)
        return
    for name in _GROUP_OPTIONS:
        if getattr(arguments, name) is not None:
            raise DataError(f"--{name.replace('_', '-')} needs --by.")

    from phenomolt.molt.model import fit

    with output.open_folder(arguments.out, FILES, arguments.file) as folder:
        present(fit(arguments.file, **options), arguments.format, folder, arguments.level)


def present(fit: "MoltFit", format: str, folder: OutputFolder | None, level: float = 0.95) -> None:
    """Print a fit, and write its files if there is a folder."""
    summary = fit.summary(level)
    if format != "table":
        output.print_note(fit.model.records.account())
    output.print_table(summary, format, text=fit.text(level) if format == "table" else None)
    output.print_findings(fit.warnings)
    if folder is not None:
        _write(folder, fit, summary=summary, dropped=fit.dropped)


def _fit_groups(
    options: dict[str, Any], arguments: argparse.Namespace, folder: OutputFolder | None
) -> None:
    from phenomolt.molt.many import fit_many
    from phenomolt.parallel import connect
    from phenomolt.records.feathers import read_masses

    by = split(arguments.by)
    if arguments.masses_table is not None:
        options["masses"] = {"*": options.get("masses")} | read_masses(arguments.masses_table)
    with connect(arguments.scheduler) as client:
        fits = fit_many(arguments.file, by, executor=client, out=folder, **options)
    summary, is_for_people = fits.summary(arguments.level), arguments.format == "table"
    output.print_table(summary, arguments.format, text=fits.text() if is_for_people else None)
    if not is_for_people:
        output.print_note(fits.headline())
        for *key, _, reason in fits.failures.iter_rows():
            output.print_note(f"Not fitted, {', '.join(map(str, key))}: {reason}")
    _print_warnings(fits)
    if not fits:
        raise DataError(
            "No group could be fitted, since all are too small. Use fewer --by columns, or lower "
            "--min-records and --min-active."
        )
    if folder is not None:
        _write(folder, fits, summary=summary, failures=fits.failures, warnings=fits.warnings)


def _print_warnings(fits: "MoltFits") -> None:
    """Each kind of warning once, with its first case."""
    output.print_findings(fits.findings)
    counts: Counter[str] = Counter()
    examples: dict[str, str] = {}
    for key, group in fits.groups.items():
        warnings = {f.code: f for f in group.findings if f.severity == "warning"}
        counts.update(warnings.keys())
        for code, finding in warnings.items():
            examples.setdefault(code, f"{', '.join(map(str, key))}: {finding}")
    for code, count in counts.most_common():
        output.print_note(examples[code] + (f" (Also in {count - 1:,} more.)" if count > 1 else ""))


def _write(folder: OutputFolder, fit: "MoltFit | MoltFits", **tables: Any) -> None:
    output.write_tables(folder, **tables)
    fit.save(folder / SAVED_FIT)
    fit.report(folder / REPORT)


def _read_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `fit`, from the words that were typed."""
    options = {
        name: value
        for name, value in vars(arguments).items()
        if value is not None and name not in _OWN_OPTIONS
    }
    for name in options.keys() & _LISTS:
        words = split(options[name])
        options[name] = words if name == "stages" else [number_or_text(word) for word in words]
    if [type(mass) for mass in options.get("masses", ())] == [str]:
        options["masses"] = options["masses"][0]
    if "feathers" in options:
        columns = [name for word in split(options["feathers"]) for name in _expand_range(word)]
        options["feathers"] = columns[0] if len(columns) == 1 else columns
    if "codes" in options:
        codes = pairs(split(options["codes"]), "codes", "O=old")
        options["codes"] = {code: None if s.lower() == "none" else s for code, s in codes.items()}
    for name in options.keys() & {"fixed", "init"}:
        given = pairs(split(options[name], r",(?![^\[(]*[\])])"), name, "duration=80")
        options[name] = {parameter: number_or_text(value) for parameter, value in given.items()}
    if priors := options.get("priors"):
        is_named_set = len(priors) == 1 and "=" not in priors[0]
        options["priors"] = priors[0] if is_named_set else pairs(priors, "priors", "sd=flat")
    return options | {"progress": not arguments.quiet}


def _expand_range(word: str) -> list[str]:
    """P1:P9 stands for P1, P2 and so on to P9."""
    match = re.fullmatch(r"(\D*)(\d{1,2}):\1(\d{1,2})", word)
    if not match:
        return [word]
    first, last = int(match[2]), int(match[3])
    step, digits = (1 if first <= last else -1), min(len(match[2]), len(match[3]))
    return [f"{match[1]}{number:0{digits}}" for number in range(first, last + step, step)]
