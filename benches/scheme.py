"""A national scheme's export, from the file to a Bayesian fit for each of 200 species.

Each case is a whole process, so its time includes imports and its memory is the process's peak.
The `world` cases have ring numbers, seasons, sites and faults, as the world `scheme` does.
Name cases to run only those: python -m benches.scheme world world-1m
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from benches.harness import BUILD, print_table
from benches.worlds import ringing
from phenomolt.records import MASSES

SPECIES = 200
SEASONS = 20
PUBLISHED = ("--masses", "passerine9", "--type", "2")
CASES = {
    "parquet-1m": (1_000_000, "parquet", PUBLISHED),
    "csv-1m": (1_000_000, "csv", PUBLISHED),
    "parquet": (10_000_000, "parquet", PUBLISHED),
    "csv": (10_000_000, "csv", PUBLISHED),
    "out": (10_000_000, "parquet", (*PUBLISHED, "--out")),
    "world-1m": (1_000_000, "world.parquet", ()),
    "world": (10_000_000, "world.parquet", ()),
}
_RECAPTURE_SHARE = 0.1
_RESIDUAL_SD = 2.5


def truth() -> pl.DataFrame:
    """Seasons open all round the year, and a few species hold most of the records."""
    random = np.random.default_rng(0)
    abundance = random.lognormal(0, 1, SPECIES)
    return pl.DataFrame(
        {
            "species": [f"Species number {number:03}" for number in range(SPECIES)],
            "share": abundance / abundance.sum(),
            "opens": random.integers(0, 365, SPECIES),
            "start": random.uniform(110, 170, SPECIES),
            "duration": random.uniform(45, 110, SPECIES),
            "sd": random.uniform(7, 18, SPECIES),
        }
    )


def feather_strings(progress: np.ndarray) -> pl.Series:
    """The wing nearest each progress, among those where a feather drops as the last reaches 2."""
    masses = np.array(MASSES["passerine9"])
    marks = np.clip(np.arange(22)[:, None] - 2 * np.arange(9), 0, 5)
    grown = np.array([0, 0.125, 0.375, 0.625, 0.875, 1])[marks] @ masses / masses.sum()
    edges = np.r_[0, (grown[1:-2] + grown[2:-1]) / 2, 1]
    return pl.Series(["".join(map(str, row)) for row in marks]).gather(edges.searchsorted(progress))


def simulate(size: int) -> pl.DataFrame:
    random, known = np.random.default_rng(size), truth()
    birds = round(size * (1 - _RECAPTURE_SHARE))
    species = random.choice(SPECIES, birds, p=known["share"].to_numpy())
    season = random.integers(0, SEASONS, birds)
    start = random.normal(known["start"].to_numpy()[species], known["sd"].to_numpy()[species])
    bird = random.permutation(np.r_[np.arange(birds), random.integers(0, birds, size - birds)])
    species, day = species[bird], random.integers(20, 345, size)
    elapsed = day - start[bird] + random.normal(0, _RESIDUAL_SD, size)
    new_year = (season[bird] + 30).astype("datetime64[Y]").astype("datetime64[D]")
    return pl.DataFrame(
        {
            "ring": "A" + pl.Series(bird).cast(pl.String).str.zfill(8),
            "species": known["species"].gather(species),
            "date": new_year + known["opens"].to_numpy()[species] + day,
            "primaries": feather_strings(elapsed / known["duration"].to_numpy()[species]),
        }
    )


def export(size: int, kind: str) -> Path:
    path = BUILD / f"scheme_{size}.{kind}"
    if not path.exists():
        # In another process, since a child's peak memory starts from its parent's.
        subprocess.run(
            [sys.executable, "-m", __spec__.name, "--write", str(size), kind], check=True
        )
    return path


def simulate_world(size: int) -> pl.DataFrame:
    def species(number: int, name: str) -> pl.DataFrame:
        table = ringing().simulate("scheme", number, records=size // SPECIES)[0]
        return table.with_columns(species=pl.lit(name), ring=f"{number}" + pl.col("ring"))

    return pl.concat([species(*row) for row in enumerate(truth()["species"])]).sort("date")


def write_exports(size: int, kind: str) -> None:
    BUILD.mkdir(exist_ok=True)
    if kind.startswith("world"):
        return simulate_world(size).write_parquet(BUILD / f"scheme_{size}.{kind}")
    table = simulate(size)
    table.write_parquet(BUILD / f"scheme_{size}.parquet")
    table.write_csv(BUILD / f"scheme_{size}.csv", date_format="%d/%m/%Y")


def command(path: Path, *options: str) -> list[str]:
    table = ["--date", "date", "--feathers", "primaries"]
    if "world" in path.name:
        masses = ",".join(map(str, ringing().MASSES))
        table += ["--masses", masses, "--id", "ring", "--season-start", "01-01"]
    fit = [sys.executable, "-m", "phenomolt", "fit", str(path), *table]
    return [*fit, "--by", "species", "--format", "csv", "--quiet", *options]


def measure(words: list[str]) -> dict[str, object]:
    with tempfile.TemporaryFile() as printed:
        started = time.perf_counter()
        process = subprocess.Popen(words, stdout=printed)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            raise SystemExit(f"{' '.join(words)} failed.")
        printed.seek(0)
        summary = pl.read_csv(printed.read())
    durations = summary.filter(parameter="duration").join(truth(), on="species")
    if any("world.parquet" in word for word in words):
        durations = durations.with_columns(duration=ringing().SCENARIOS["scheme"].duration)
    return {
        "fits": durations.height,
        "seconds": seconds,
        "CPU seconds": usage.ru_utime + usage.ru_stime,
        "peak GB": usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9,
        "largest R-hat": f"{summary['r_hat'].max():.3f}",
        "median error in duration": (durations["estimate"] - durations["duration"]).abs().median(),
    }


def main(names: list[str]) -> None:
    rows = []
    for name in names or CASES:
        size, kind, options = CASES[name]
        words = command(export(size, kind), *options)
        case = {"case": name, "records": f"{size:,}"}
        if "--out" in options:
            with tempfile.TemporaryDirectory() as folder:
                rows.append(case | measure([*words, folder]))
                rows.append(case | {"case": "out, again"} | measure([*words, folder]))
        else:
            rows.append(case | measure(words))
    print_table(rows)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--write"]:
        write_exports(int(sys.argv[2]), sys.argv[3])
    else:
        main(sys.argv[1:])
