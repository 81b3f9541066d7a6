"""`phenomolt study`: the molt paper's simulation studies, and plans for fieldwork."""

import argparse
import time
from typing import Any

from phenomolt.cli import output
from phenomolt.findings import DataError
from phenomolt.folders import output_folder

# Naming them here spares `--help` the import of the models.
_STUDIES = {
    "misclassification": "old birds recorded as new, and the reverse",
    "constant-bias": "molting birds are harder to catch",
    "stage-bias": "capture changes with the progress of molt",
    "mixed-records": "only some molting birds have a score",
    "type3-identifiability": "molting birds alone, as starts spread out",
    "camera-trap": "many unscored sightings of each animal",
    "all": "the six studies above",
    "stage-bias-thinned": "stage-bias, with fewer captures in the middle of molt",
}
_MOST_DAYS = 100_000


def configure(parser: argparse.ArgumentParser) -> None:
    names = parser.add_subparsers(dest="name", metavar="NAME", required=True)
    absent: dict[str, Any] = {"argument_default": argparse.SUPPRESS}
    for name, purpose in _STUDIES.items():
        study = names.add_parser(name, help=purpose, **absent)
        add = study.add_argument
        add("--models", nargs="+", help="all (default), published, own, or names such as T2 T2R")
        add("--replicates", type=int, metavar="N", help="default: as in the paper")
        add("--draws", type=int, metavar="N", help="of each fit's one chain (default: 400)")
        _add_running_options(study, "tables, figures and reports")

    plan = names.add_parser("plan", help="how precise your own fieldwork would be", **absent)
    plan.epilog = (
        "Example: phenomolt study plan --start 197 --duration 78 --sd 9 --days 170:300:7 "
        "--captures 200 400 --recaptures 0 40"
    )
    add = plan.add_argument
    for name in ("start", "duration", "sd"):
        add(f"--{name}", type=float, required=True, metavar="DAYS", help="your best guess")
    add("--captures", type=int, nargs="+", required=True, metavar="N", help="one or more to try")
    add("--recaptures", type=int, nargs="+", metavar="N", help="among the captures (default: 0)")
    add("--days", nargs="+", metavar="DAY", help="such as 180 195 210, or FIRST:LAST[:EVERY]")
    add("--capture", metavar="RATIO", help="of molting to other animals, or siskin (default: 1)")
    add("--residual-sd", type=float, metavar="DAYS", help="error of a record (default: 2)")
    add("--duration-sd", type=float, metavar="DAYS", help="spread of durations (default: 0)")
    add("--misclassification", type=float, metavar="SHARE", help="of old and new (default: 0)")
    add("--lost-scores", type=float, metavar="SHARE", help="of molting animals (default: 0)")
    add("--type", choices=["auto", "1", "2", "3", "4", "5", "12"], help="to fit (default: auto)")
    add("--equal-capture", action="store_true", help="fit without estimating capture weights")
    add("--replicates", type=int, metavar="N", help="samples for each design (default: 100)")
    _add_running_options(plan, "plan.csv")


def _add_running_options(parser: argparse.ArgumentParser, out: str) -> None:
    add = parser.add_argument
    add("--method", choices=["bayes", "ml"], help="default: bayes")
    add("--seed", type=int, metavar="N", help="default: 0")
    add("--threads", type=int, metavar="N", help="default: all cores")
    add("--scheduler", metavar="ADDRESS", help="of a Dask scheduler, or its scheduler.json")
    add("--quiet", dest="progress", action="store_false", help="show no progress")
    output.add_output_options(parser, out=out)


def run(arguments: argparse.Namespace) -> None:
    from phenomolt.parallel import connect

    options = dict(vars(arguments))
    name, format, out = options.pop("name"), options.pop("format"), options.pop("out", None)
    with connect(options.pop("scheduler", None)) as client:
        options["executor"] = client
        if name == "plan":
            _plan(options, format, out)
        else:
            _run_studies(name, options, format, out)


def _run_studies(wanted: str, options: dict[str, Any], format: str, out: Any) -> None:
    import polars as pl

    from phenomolt import studies
    from phenomolt.studies.results import choose_models, file_names

    names = studies.NAMES if wanted == "all" else [wanted]
    for name in names:
        choose_models(name, options.get("models", "all"))
        if out:
            with output_folder(out, file_names(name), wait=True):
                pass  # Every study's files are checked before the first is run.
    summaries = []
    for name in names:
        started = time.monotonic()
        study = studies.run(name, **options)
        note = f"{name} took {time.monotonic() - started:,.0f} s."
        output.print_note(f"{note} Wrote {study.write(out)}." if out else note)
        summaries.append(study.summary())
        if format == "table":
            print(study, end="\n\n", flush=True)
    if format != "table":
        if wanted == "all":
            pairs = zip(names, summaries, strict=True)
            summaries = [table.select(pl.lit(n).alias("study"), pl.all()) for n, table in pairs]
        output.print_table(pl.concat(summaries, how="diagonal_relaxed"), format)


def _plan(options: dict[str, Any], format: str, out: Any) -> None:
    from phenomolt.studies import plan

    if "days" in options:
        options["days"] = [day for text in options["days"] for day in _days(text)]
    if options.get("capture", "siskin") != "siskin":
        try:
            options["capture"] = float(options["capture"])
        except ValueError:
            raise DataError(
                f"--capture is a number or siskin, not {options['capture']!r}."
            ) from None
    model = {"type": options.pop("type")} if "type" in options else {}
    if options.pop("equal_capture", False):
        model["capture"] = "equal"
    with output.open_folder(out, ["plan.csv"]) as folder:
        table = plan(**options, model=model)
        if folder:
            output.write_tables(folder, plan=table)
    output.print_table(table, format)
    output.print_note(
        "margin is the median half-width of a 95% interval, in days. "
        "Nine samples in ten stay under margin_90."
    )
    if any(options.get("recaptures", ())) and "capture" not in model:
        output.print_note(
            "With recaptures, the fit also estimates capture bias, which can widen the margins. "
            "--equal-capture shows the precision where there is known to be none."
        )


def _days(text: str) -> range:
    try:
        first, *rest = map(int, text.split(":"))
        days = range(first, (rest[0] if rest else first) + 1, *rest[1:])
    except (ValueError, TypeError):
        days = range(0)
    if not days or days[_MOST_DAYS:]:
        raise DataError(f"--days takes whole days, or spans such as 170:300:7, not {text!r}.")
    return days
