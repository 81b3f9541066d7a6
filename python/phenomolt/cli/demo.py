"""`phenomolt demo`: fit simulated ringing records, and leave a report."""

import argparse
from pathlib import Path
from typing import Any

import polars as pl

from phenomolt.cli import output
from phenomolt.cli.fit import FILES, present
from phenomolt.files import write_csv
from phenomolt.molt.api import fit
from phenomolt.molt.simulation import simulate

_FOLDER = "phenomolt-demo"
_RECORDS = "simulated-records.csv"
_TRUTH: dict[str, Any] = {"start": 190.0, "duration": 70.0, "sd": 9.0, "residual_sd": 2.0}
_EFFECTS = {"start:sex[T.M]": -8.0}
_MODEL: dict[str, Any] = {
    "date": "date",
    "score": "score",
    "id": "ring",
    "start": "sex",
    "season_start": "01-01",
}


def configure(parser: argparse.ArgumentParser) -> None:
    output.add_output_options(parser, out=f"the records, fit and report (default: {_FOLDER})")
    parser.set_defaults(out=Path(_FOLDER))


def run(arguments: argparse.Namespace) -> None:
    path = arguments.out / _RECORDS
    truth = ", ".join(f"{name} {value:g}" for name, value in (_TRUTH | _EFFECTS).items())
    options = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in _MODEL.items())
    with output.open_folder(arguments.out, [_RECORDS, *FILES]) as folder:
        assert folder is not None
        records = write_csv(_records(), folder / _RECORDS)
        output.print_note(f"Simulated birds that are caught half as often in molt, with {truth}.")
        output.print_note(f"Running: phenomolt fit {path} {options} --seed 1\n")
        present(fit(records, **_MODEL, seed=1), arguments.format, folder)


def _records() -> pl.DataFrame:
    birds = simulate(
        captures=700,
        population=700,
        days=range(140, 310),
        capture=0.5,
        covariates={"sex": ["F", "M"]},
        effects=_EFFECTS,
        seed=5,
        **_TRUTH,
    )
    return birds.select(
        ring="A" + pl.col("id").cast(pl.String).str.zfill(5),
        date=pl.date(2025, 1, 1) + pl.duration(days=pl.col("day").cast(pl.Int64) - 1),
        sex="sex",
        score=pl.col("score").round(3),
    )
