"""Parameters with their uncertainty: from the curvature at the maximum, or from draws."""

import numpy as np
import polars as pl

from phenomolt.arrays import Flags, Floats
from phenomolt.hsmm.engine import Engine
from phenomolt.hsmm.fitting.guards import FREE
from phenomolt.hsmm.links import LINKS
from phenomolt.hsmm.spec import parameters
from phenomolt.hsmm.spec.structure import Structure
from phenomolt.inference import examine
from phenomolt.results.uncertainty import normal_reach

_STEP = 1e-5


def quantities(structure: Structure, coordinates: Floats) -> dict[str, tuple[str, Floats]]:
    """What a summary lists, each with its link and its value at each row of `coordinates`."""
    values, listed = structure.values(coordinates), {}
    chain = structure.transition_span.stop
    # A move that is forbidden or certain is part of the structure, not an estimate.
    trivial = (values[:, :chain] == 0).all(axis=0) | (values[:, :chain] == 1).all(axis=0)
    means = np.array([parameters.mean_stays(structure, row) for row in coordinates])
    for index in [*range(chain, structure.size), *np.flatnonzero(~trivial)]:
        slot = structure.slots[index]
        if slot.parameter.endswith(".between") and slot.link == "share":
            continue
        listed[slot.name] = ("probability" if slot.link == "share" else slot.link, values[:, index])
    stays = {
        f"mean_stay[{state + 1}]": ("positive", means[:, state])
        for state, sojourn in enumerate(structure.sojourns)
        if sojourn
    }
    return stays | listed


def linked_errors(engine: Engine, coordinates: Floats, rules: Floats, held: Flags) -> Floats:
    """Standard errors of `quantities` on their link scales, by the delta method.

    NaN marks what is fixed, rests on a guard, or is not determined by the data.
    """
    rules = rules.copy()
    rules[held, FREE] = False
    with engine.running() as problem:
        likelihood = problem.posterior(coordinates, rules, False)
        position = likelihood.start()
        if not len(position):
            return np.full(len(quantities(engine.structure, coordinates[None])), np.nan)
        mode = examine(likelihood.density(), position)
    steps = _STEP * np.eye(len(position))
    nearby = likelihood.coordinates(position + np.vstack([steps, -steps])).reshape(
        2 * len(position), -1
    )
    names = quantities(engine.structure, coordinates[None])
    moved = quantities(engine.structure, np.vstack([coordinates, nearby]))
    linked = np.array([LINKS[moved[name][0]].to_coordinate(moved[name][1][1:]) for name in names])
    above, below = np.split(np.nan_to_num(linked, posinf=0, neginf=0), 2, axis=1)
    errors = mode.standard_errors((above - below) / (2 * _STEP))
    return np.where((errors > 0) & np.isfinite(errors), errors, np.nan)


def wald_summary(
    listed: dict[str, tuple[str, Floats]], errors: Floats, level: float
) -> pl.DataFrame:
    """Intervals are symmetric on the link scale, so that they respect each parameter's range."""
    reach, rows = normal_reach(level), []
    for (name, (link_name, (value,))), error in zip(listed.items(), errors, strict=True):
        link = LINKS[link_name]
        centre = link.to_coordinate(value)
        with np.errstate(all="ignore"):
            below, above, lower, upper = link.to_value(
                centre + error * np.array([-_STEP, _STEP, -reach, reach])
            )
        rows.append((name, value, (above - below) / (2 * _STEP), lower, upper))
    schema = ["parameter", "estimate", "std_error", "lower", "upper"]
    return pl.DataFrame(rows, schema=schema, orient="row").fill_nan(None)
