"""Feeds generated bad input to every reader, under caps on memory and time.

Each case must end in a result or a DataError. Any other ending is printed, and sets the exit
status. For a longer run than the test's, or to repeat one case:

    python tests/robustness/campaign.py --cases 2000
    python tests/robustness/campaign.py molt --first 17 --cases 1
"""

import argparse
import faulthandler
import io
import random
import resource
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from datetime import date, datetime, timedelta
from functools import cache
from pathlib import Path

import damage
import numpy as np
import polars as pl

import phenomolt as ph
from phenomolt import hsmm, telemetry
from phenomolt.records import RecordOptions, prepare

MOST_BYTES = 3 << 30
MOST_SECONDS = 60
CHANNELS = {"dry": "bernoulli", "dives": "poisson", ("dx", "dy"): "normal"}
SEASONS = {"channels": CHANNELS, "id": "id", "time": "time", "transitions": "sequential"}
MOLT_OPTIONS = [
    {"date": "day", "score": "score", "start": "mass"},
    {"date": "date", "score": "score", "id": "id", "capture": "equal"},
    {"date": "date", "state": "state", "duration": "sex", "where": "mass > 0"},
    {"date": "day", "feathers": "wing", "masses": "equal", "season": "year", "window": (1, 300)},
]


@cache
def birds():
    covariates = {"sex": ["F", "M"], "site": list("abc"), "year": [2019, 2020]}
    covariates["mass"] = lambda rng, count: rng.normal(20, 2, count)
    table = ph.simulate(captures=60, population=100, residual_sd=2, covariates=covariates, seed=1)
    wings = [
        ("5" * int(9 * score) + "2" * (0 < score < 1)).ljust(9, "0") for score in table["score"]
    ]
    when = pl.lit(date(2020, 1, 1)) + pl.duration(days="day")
    return table.with_columns(pl.col("state").cast(str), wing=pl.Series(wings), date=when)


@cache
def exports():
    """The birds, as each ringing scheme would export them."""
    age = pl.when(pl.col("day") > 280).then(pl.lit("2")).otherwise(pl.lit("4"))
    code = pl.col("state").replace({"old": "O", "active": "M", "new": "N"})
    known = {1: pl.lit("GBT"), 3: "id", 14: "sex", 16: age, 22: 0, 24: "site", 27: 8, 52: 25}
    known |= {21: pl.col("date").dt.strftime("%d%m%Y"), 25: pl.lit("+520000+0050000"), 53: "wing"}
    fields = {f"field {number}": known.get(number, pl.lit("")) for number in range(1, 61)}
    return {
        "euring": birds().select(**fields),
        "demon": birds().select(
            "sex",
            ring_no="id",
            age=age,
            visit_date="date",
            moult_code=code,
            primary_moult="wing",
            loc_id="site",
            gridref=pl.lit("TL8782"),
            record_type=pl.lit("N"),
            finding_condition=8,
            date_accuracy=0,
        ),
        "safring": birds().select(
            Ringno="id",
            Startdate="date",
            Age=4,
            Sex=1,
            Moult=pl.col("wing").replace("000000000", "0"),
            Location_code="site",
            pentad=pl.lit("3355_1825"),
        ),
    }


@cache
def tags():
    """One table that has the columns of every kind of telemetry."""
    rng, step = np.random.default_rng(1), np.arange(80) % 40
    late = step >= 20
    return pl.DataFrame(
        {
            "id": np.repeat(["a", "b"], 40),
            "time": [datetime(2020, 3, 1) + timedelta(hours=6 * int(count)) for count in step],
            "dry": rng.binomial(1, 0.2 + 0.6 * late),
            "dives": rng.poisson(5 + 20 * late),
            "dx": rng.normal(0, 1 + late),
            "dy": rng.normal(0, 1 + late),
            "lon": 10 + rng.normal(0, 0.02, 80).cumsum(),
            "lat": 60 + rng.normal(0, 0.02, 80).cumsum(),
            "lc": rng.choice(list("321AB"), 80),
            "smaj": 900.0,
            "smin": 200.0,
            "eor": 45.0,
            "percent_dry": rng.uniform(0, 100, 80),
        }
    )


@cache
def saved_fits(folder):
    molt = {"date": "date", "score": "score", "method": "ml"}
    fits = [
        ph.fit(birds(), **molt, start="sex + mass"),
        ph.fit(birds(), **molt, id="id", capture="constant"),
        ph.fit_many(birds(), **molt, by="sex", progress=False),
        hsmm.fit(tags(), states=2, **SEASONS),
        hsmm.fit_each(tags(), states=[2], **SEASONS),
    ]
    return [fit.save(folder / f"fit-{number}").read_bytes() for number, fit in enumerate(fits)]


def spoilt_source(table, rng, folder, header=True):
    form = rng.choice(["csv"] * 12 + ["frame"] * 6 + ["parquet", "xlsx"])
    if form == "frame":
        return damage.spoil_frame(table, rng)
    if form == "csv":
        content = damage.spoil_text(table, rng, header)
    else:
        whole = io.BytesIO()
        table.write_parquet(whole) if form == "parquet" else table.write_excel(whole)
        content = damage.spoil_bytes(whole.getvalue(), rng)
    path = folder / f"table.{form}"
    path.write_bytes(content)
    return path


def require_finite(table):
    for column in table.select(pl.col(pl.Float64)):
        assert column.is_finite().all(), f"{column.name} is not finite"


def molt(rng, folder):
    options = rng.choice(MOLT_OPTIONS)
    used = [name for name in birds().columns if name in str(options.values())]
    fit = ph.fit(spoilt_source(birds()[used], rng, folder), method="ml", **options)
    require_finite(fit.summary())
    str(fit)


def reading(rng, folder):
    """A sound table, and wrong or odd ways to read it."""
    options = {"date": "date", "score": "score"} | damage.reading_options(birds().columns, rng)
    source = spoilt_source(birds(), rng, folder) if rng.random() < 0.5 else birds()
    prepare(source, RecordOptions(**options), rng.sample(["mass", "sex", "site", "year"], 2))


def schemes(rng, folder):
    scheme = rng.choice(list(exports()))
    source = spoilt_source(exports()[scheme], rng, folder, header=scheme != "euring")
    options = {"scheme": scheme, "all_ages": rng.random() < 0.2}
    covariates = rng.sample(["place", "latitude", "longitude", "sex"], 2)
    records = prepare(source, RecordOptions(**options), covariates)
    require_finite(records.table)


def seasons(rng, folder):
    fit = hsmm.fit(spoilt_source(tags()[:, :6], rng, folder), states=2, threads=1, **SEASONS)
    assert np.isfinite(fit.log_likelihood)
    require_finite(fit.decode().select("^probability.*$"))


def track(rng, folder):
    fixes = ["lon", "lat", "lc", "smaj", "smin", "eor"]
    streams = {"argos": fixes, "gps": fixes[:2], "percent_dry": ["percent_dry"], "dives": ["dives"]}
    name, columns = rng.choice(list(streams.items()))
    source = spoilt_source(tags()[["id", "time", *columns]], rng, folder)
    require_finite(telemetry.prepare(**{name: source}))


def formulas(rng, folder):
    formula = {rng.choice(["start", "duration", "sd"]): damage.formula(rng)}
    ph.MoltModel(birds(), date="day", score="score", type=2, **formula)


@np.errstate(all="ignore")  # No loader can tell an altered estimate from a true one.
def saved(rng, folder):
    (folder / "spoilt").write_bytes(damage.spoil_archive(rng.choice(saved_fits(folder)), rng))
    fit = ph.load(folder / "spoilt")
    str(fit)
    fit.summary()


READERS = {
    reader.__name__: reader for reader in (molt, reading, schemes, seasons, track, formulas, saved)
}


def run(name, seeds, folder):
    endings = Counter()
    for seed in seeds:
        # A hang inside Rust never returns to Python, so a watchdog thread ends the process.
        faulthandler.dump_traceback_later(MOST_SECONDS, exit=True)
        print(name, seed, file=sys.stderr, flush=True)
        try:
            READERS[name](random.Random(f"{name} {seed}"), folder)
            endings["results"] += 1
        except ph.DataError:
            endings["errors"] += 1
        except (Exception, pl.exceptions.PanicException) as error:
            endings["faults"] += 1
            frames = traceback.extract_tb(error.__traceback__)
            last = [frame for frame in frames if "site-packages" not in frame.filename][-1]
            print(f"{name} {seed}: {Path(last.filename).name}:{last.lineno} {error!r:.200}")
    faulthandler.cancel_dump_traceback_later()
    return endings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("readers", nargs="*", default=list(READERS))
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--cases", type=int, default=100)
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    warnings.simplefilter("error", RuntimeWarning)
    seeds, faults = range(arguments.first, arguments.first + arguments.cases), 0
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.readers:
            endings = run(name, seeds, Path(folder))
            print(f"{name}: {dict(endings)}", flush=True)
            faults += endings["faults"]
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
