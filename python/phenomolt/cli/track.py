"""`phenomolt track`: raw tag data to a regular table."""

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from phenomolt.cli import output
from phenomolt.findings import DataError
from phenomolt.folders import REPORT

if TYPE_CHECKING:
    from phenomolt.telemetry import TagTable

# Each table's purpose, and the words that mark its files in a folder.
_TABLES = {
    "argos": ("Argos fixes", "argos|locations"),
    "gps": ("GPS fixes", "gps"),
    "percent_dry": ("readings of percent dry", "dry"),
    "dives": ("dive histograms or counts", "dive|histos"),
    "deployments": ("the tags to use", "deployment"),
}
_TABLE_SUFFIX = re.compile(r"\.(csv|tsv|txt|parquet|xlsx?)(\.gz)?$")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Example: phenomolt track raw/ --where \"tag_attach = 'HEAD'\" --out tags, "
        "and then: phenomolt seasons tags/table.csv --out seasons"
    )
    # An option that is not given stays absent, so that the preset decides.
    absent: dict[str, Any] = {"argument_default": argparse.SUPPRESS}
    add = parser.add_argument_group("input", **absent).add_argument
    add("folder", nargs="?", help="a folder whose files are recognised by their names")
    for name, (purpose, _) in _TABLES.items():
        add(f"--{name.replace('_', '-')}", nargs="+", metavar="FILE", help=purpose)
    add("--where", metavar="SQL", help="select rows of the deployments, or else the first table")
    add("--columns", nargs="+", metavar="ROLE=NAME", help="such as id=animal gps.time=stamp")
    add("--date-format", metavar="FORMAT", help="dmy, mdy or a pattern, for ambiguous dates")

    switch = argparse.BooleanOptionalAction
    add = parser.add_argument_group("grid", **absent).add_argument
    add("--preset", choices=["default", "paper"], help="paper: the choices of London et al.")
    add("--step", metavar="TIME", help="such as 30m or 1d (default: 6h)")
    add("--offset", metavar="TIME", help="the grid's shift from midnight UTC (default: 0h)")
    add("--whole-days", action=switch, help="keep only the whole days inside each track")

    add = parser.add_argument_group("fixes", **absent).add_argument
    add("--crs", help="a projection in metres, such as EPSG:3571 (default: chosen for you)")
    add("--max-speed", type=float, metavar="M/S", help="inf for no test (default: 3.5, for seals)")
    add("--speed-filter", choices=["strict", "published"], help="(default: strict)")
    add("--angles", action=switch, help="drop the tips of spikes (default: no)")
    add("--filter-gps", action=switch, help="test GPS fixes too (default: yes)")
    add("--gps-error", type=float, metavar="M", help="semi-axis of a GPS fix (default: 50)")
    add("--class-errors", action=switch, help="use the class if no ellipse (default: yes)")
    add("--rotate-ellipses", action=switch, help="from true to grid north (default: yes)")
    add("--repeats", choices=["best", "shift"], help="fixes with one time (default: best)")
    add("--max-gap", metavar="TIME", help="no displacement in longer gaps, or none (default: 1d)")
    add("--max-step-km", type=float, metavar="KM", help="larger is missing (default: 100 in 6h)")

    add = parser.add_argument_group("behavior", **absent).add_argument
    add("--dry-threshold", type=float, metavar="PERCENT", help="for haul-out (default: 33.3)")
    add("--shallow-bins", type=int, metavar="N", help="dive bins to leave out (default: 1)")
    add("--dive-period", metavar="TIME", help="what one histogram covers (default: its spacing)")
    add("--max-dives", type=float, metavar="N", help="more is missing (default: 150 in 6h)")
    output.add_output_options(parser, out="table.csv, the dropped fixes and a report")
    parser.add_argument("--no-report", action="store_true", help="write the tables alone")


def run(arguments: argparse.Namespace) -> None:
    from phenomolt.telemetry import prepare

    options = dict(vars(arguments))
    out, format, no_report = (options.pop(name) for name in ("out", "format", "no_report"))
    if "folder" in options:
        options |= _find_tables(Path(options.pop("folder")), options)
    if "columns" in options:
        options["columns"] = dict(map(_column_pair, options["columns"]))
    if options.get("max_gap", "").lower() == "none":
        options["max_gap"] = None
    names = ["table.csv", "animals.csv", "dropped_fixes.csv", *([] if no_report else [REPORT])]
    inputs = [file for role in _TABLES for file in options.get(role, ())]
    with output.open_folder(out, names, inputs) as folder:
        table = prepare(**options)
        output.print_findings(table.warnings)
        if folder:
            tables = {"table": table, "animals": table.animals, "dropped_fixes": table.dropped}
            output.write_tables(folder, **tables)
            if not no_report:
                table.report(folder / REPORT)
    if out:
        output.print_note(f"Next: phenomolt seasons {out / 'table.csv'}")
    elif format == "table":
        output.print_note("Add --out DIR or --format csv to get the table itself.")
    if format != "table":
        output.print_note(_describe(table))
    output.print_table(table, format, text=_describe(table))


def _find_tables(folder: Path, given: dict[str, Any]) -> dict[str, list[Path]]:
    if not folder.is_dir():
        raise DataError(f"{folder} is not a folder. Name a single file with --argos or --gps.")
    found: dict[str, list[Path]] = {}
    for file in sorted(folder.iterdir()):
        name = file.name.lower()
        if name.startswith((".", "~$")) or not _TABLE_SUFFIX.search(name):
            continue
        roles = [role for role, (_, words) in _TABLES.items() if re.search(words, name)]
        # A later role is the more specific, as in gps_locations.csv.
        if roles and roles[-1] not in given:
            found.setdefault(roles[-1], []).append(file)
            output.print_note(f"Reading {file.name!r} as --{roles[-1].replace('_', '-')}.")
    if not found and not any(name in given for name in _TABLES):
        raise DataError(f"No file in {folder} has argos, gps, dry or dive in its name.")
    return found


def _column_pair(text: str) -> tuple[str, str | None]:
    role, equals, name = text.partition("=")
    if not equals:
        raise DataError(f"--columns takes pairs such as id=animal, not {text!r}.")
    return role, None if name in ("", "None") else name


def _describe(table: "TagTable") -> str:
    from phenomolt.text import table_text

    parts = [
        f"{table.height:,} steps of {table.animals.height:,} animals",
        table_text(table.animals),
    ]
    if table.crs:
        parts += [table_text(table.account), f"x and y are metres on {table.crs}"]
    return "\n\n".join(parts)
