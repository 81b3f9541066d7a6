"""How precise a planned piece of fieldwork would be."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from phenomolt.arguments import require_whole
from phenomolt.findings import DataError
from phenomolt.molt.simulation import LARGEST_SIZE, simulate
from phenomolt.parallel import seed_for
from phenomolt.studies.trials import (
    COUNTS,
    COVERED,
    DRAWS,
    ERROR,
    Model,
    Trial,
    run_trials,
)

_MOST_REPLICATES = 10_000


def plan(
    captures: int | Sequence[int],
    *,
    start: float,
    duration: float,
    sd: float,
    days: ArrayLike | None = None,
    recaptures: int | Sequence[int] = 0,
    residual_sd: float = 2.0,
    model: Mapping[str, Any] | None = None,
    replicates: int = 100,
    method: str = "bayes",
    seed: int = 0,
    executor: Any = None,
    threads: int | None = None,
    progress: bool = True,
    **simulation: Any,
) -> pl.DataFrame:
    """Simulate and fit a planned sample many times, and say how good its estimates would be.

    There is a row for each design and parameter. `margin` is the median half-width of the 95%
    interval, and `margin_90` the one that nine samples in ten stay under. They, `bias` and `rmse`
    are in the parameter's units. `coverage` is the percentage of intervals that hold the truth.

    Args:
        captures: The number of records, or several numbers to compare.
        start, duration, sd: Your best guess at the molt, in days.
        days: The sampling days, which share the captures evenly. Repeat a day to give it more.
        recaptures: How many of the captures are, on average, of an animal caught before. Several
            numbers are each tried with each number of captures.
        residual_sd: How many days a record is off. Real scores always are, and recaptures without
            any error would promise too much.
        model: Arguments of `ph.fit`, such as `{"type": 3}`. By default, all are at their defaults.
        replicates: Samples for each design.
        simulation: More arguments of `ph.simulate`, such as `capture` or `lost_scores`.
    """
    if "population" in simulation:
        raise DataError("Give the number of `recaptures`, and the population follows from it.")
    truth = {"start": start, "duration": duration, "sd": sd, "residual_sd": residual_sd}
    seeds = [
        seed_for(seed, n)
        for n in range(require_whole("replicates", replicates, 1, _MOST_REPLICATES))
    ]
    trials = []
    for size, again in product(
        _counts("captures", captures, 1), _counts("recaptures", recaptures, 0)
    ):
        options = {**truth, **simulation, "captures": size, "days": days}
        # Bad options fail here, once, and not as a failure of every fit.
        simulate(**options)
        options["population"] = _population(options, again) if again else None
        trials += [
            Trial(simulate, options, n, {"captures": size, "recaptures": again}) for n in seeds
        ]
    ids = {"id": "id"} if np.any(recaptures) else {}
    models = [Model("planned", "", ids | dict(model or {}))]
    running = {"executor": executor, "threads": threads, "progress": progress}
    estimates = run_trials(trials, models, method=method, draws=DRAWS, **running)
    if not estimates["estimate"].count():
        raise DataError(f"No simulated sample could be fitted. {estimates['failure'][0]}")
    margin = (pl.col("upper") - pl.col("lower")) / 2
    return estimates.group_by("captures", "recaptures", "parameter", maintain_order=True).agg(
        pl.col("truth").median(),
        margin=margin.median(),
        margin_90=margin.quantile(0.9),
        bias=ERROR.mean(),
        rmse=(ERROR**2).mean().sqrt(),
        coverage=100 * COVERED.mean(),
        **COUNTS,
    )


def _counts(name: str, given: int | Sequence[int], least: int) -> list[int]:
    values = np.ravel(given).tolist() or [None]
    return list(dict.fromkeys(require_whole(name, n, least, LARGEST_SIZE) for n in values))


def _population(options: Mapping[str, Any], recaptures: int) -> int:
    """The number of animals that gives so many recaptures on average."""
    captures = options["captures"]
    if recaptures >= captures - 1:
        raise DataError(f"{recaptures:,} `recaptures` need more than {captures:,} `captures`.")

    def evenly(wanted: float) -> int:
        sizes = np.geomspace(2, min(captures**2, 10_000_000), 4_000)
        repeats = captures + sizes * np.expm1(captures * np.log1p(-1 / sizes))
        return round(sizes[np.abs(repeats - wanted).argmin()])

    # Animals that are easier to catch come back more often, so one trial corrects the guess.
    size = evenly(recaptures)
    if options.get("capture", 1) == 1:
        return size
    rounds = min(2_000 // recaptures + 1, 100)
    seen = [simulate(**options, population=size, seed=n)["id"].n_unique() for n in range(rounds)]
    return evenly(recaptures**2 / max(captures - float(np.mean(seen)), recaptures / 2))
