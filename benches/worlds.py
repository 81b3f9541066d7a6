"""The default molt fit on records as schemes collect them: `python -m benches.worlds`.

Each world breaks an assumption of the published model. A fit is told only the columns and the
season's start. Bias is in percent of the duration, and coverage is that of 95% intervals.
"""

import argparse
import importlib
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from types import ModuleType
from typing import Any

import numpy as np
import polars as pl

import phenomolt as ph
from benches.harness import data_file, print_table

ONLY_WITH_IDS = ("watched", "photographs", "stage_dates")
QUANTITIES = ("start", "duration")


def ringing() -> ModuleType:
    sys.path.append(str(data_file("../worlds")))
    return importlib.import_module("ringing")


def columns(table: pl.DataFrame, with_ids: bool) -> dict[str, Any]:
    scores: dict[str, Any] = {"score": "score"}
    if "primaries" in table.columns:
        scores = {"feathers": "primaries", "masses": ringing().MASSES.tolist()}
    return {"date": "date", "season_start": "01-01", "id": "ring" if with_ids else None, **scores}


def errors(world: str, with_ids: bool, changes: dict, options: dict, seed: int) -> np.ndarray:
    """(quantity, [estimate, standard error, lower, upper, duration]), less the truth."""
    table, truth = ringing().simulate(world, seed, **changes)
    fitting = {"seed": seed, "progress": False, "threads": 1}
    summary = ph.fit(table, **columns(table, with_ids), **fitting, **options).summary()
    rows = []
    for name in QUANTITIES:
        row = summary.filter(parameter=name).select("estimate", "std_error", "lower", "upper")
        rows.append([*(row.to_numpy()[0] - getattr(truth, name) * np.array([1, 0, 1, 1]))])
    return np.column_stack([rows, [truth.duration] * len(rows)])


def assess(results: Sequence[np.ndarray]) -> dict[str, object]:
    """A fit without an estimate counts as a miss."""
    row: dict[str, object] = {}
    for name, found in zip(QUANTITIES, np.transpose(results, (1, 2, 0)), strict=True):
        error, standard_error, lower, upper, duration = found
        row[f"{name}: bias"] = f"{100 * np.nanmean(error / duration):+.1f}"
        row[f"{name}: coverage"] = round(100 * np.mean((lower <= 0) & (upper >= 0)))
        row[f"{name}: SE / RMSE"] = (
            f"{np.nanmean(standard_error):.2f} / {np.sqrt(np.nanmean(error**2)):.2f}"
        )
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worlds", nargs="*", default=list(ringing().SCENARIOS))
    parser.add_argument("--samples", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--ids", choices=("with", "without"))
    parser.add_argument("--method", choices=("ml", "bayes"), default="ml")
    parser.add_argument("--records", type=int, help="in place of each world's own number")
    parser.add_argument("--processes", type=int)
    given = parser.parse_args()
    changes = {"records": given.records} if given.records else {}
    seeds = range(given.first_seed, given.first_seed + given.samples)
    trials = [
        (world, ids)
        for ids in ([given.ids] if given.ids else ["without", "with"])
        for world in given.worlds
        if ids == "with" or world not in ONLY_WITH_IDS
    ]
    rows = []
    with ProcessPoolExecutor(given.processes, get_context("spawn")) as pool:
        for world, ids in trials:
            trial = partial(errors, world, ids == "with", changes, {"method": given.method})
            rows.append({"world": world, "ids": ids} | assess(list(pool.map(trial, seeds))))
            print(*rows[-1].values(), sep="\t", file=sys.stderr)
    print_table(rows)
    coverages = [row[f"{name}: coverage"] for row in rows for name in QUANTITIES]
    print(f"\nCoverage is {np.mean(coverages):.1f}% on average, and at least {min(coverages)}%.")


if __name__ == "__main__":
    main()
