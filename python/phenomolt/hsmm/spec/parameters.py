"""Parameters as users write them, to and from a structure's coordinates."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from phenomolt.arguments import require_whole
from phenomolt.arrays import Floats
from phenomolt.findings import DataError
from phenomolt.hsmm.families.channels import Channel, parse_channels
from phenomolt.hsmm.families.sojourns import LONGEST_TYPICAL_STAY, PARAMETERS, Sojourn, sojourn_name
from phenomolt.hsmm.links import LINKS, log, partials_from_correlation
from phenomolt.hsmm.spec.structure import (
    MOST_STATES,
    Structure,
    as_numbers,
    is_sequential,
    parse_first_stay,
    parse_transitions,
    probabilities,
)

_MOST_MIN_STAY = 10**7


def assemble(
    channels: Any,
    emissions: Any,
    stays: Mapping[str, Any],
    sojourn: str,
    transitions: Any,
    initial: Any,
    min_stay: Any,
    first_stay: str,
) -> tuple[Structure, Floats]:
    parsed, sojourn = parse_channels(channels), sojourn_name(sojourn)
    if not isinstance(emissions, Mapping) or set(emissions) != set(channels):
        raise DataError(f"`emissions` must give the parameters of each of {list(channels)}.")
    blocks = [_channel_block(c, emissions[key]) for c, key in zip(parsed, channels, strict=True)]
    states = require_whole("states", len(blocks[0][1]), 1, MOST_STATES)
    for channel, block in blocks:
        if len(block) != states:
            raise DataError(
                f"Channel {channel.label!r} has parameters for {len(block)} states, not {states}."
            )
    moves = parse_transitions(transitions, states, sojourn)
    if moves.staying is not None:
        if stays:
            raise DataError("Give either `stays` or a diagonal in `transitions`, not both.")
        stays = {"p": [min(1 - share, 1 - 1e-12) or None for share in moves.staying]}
    if initial is None:
        initial = (
            np.eye(states)[0] if is_sequential(moves.matrix > 0) else np.full(states, 1 / states)
        )
    sojourns = [
        _sojourn_block(sojourn, stays, state, shortest, states, can_leave=moves.matrix[state].any())
        for state, shortest in enumerate(shortest_stays(min_stay, states))
    ]
    structure = Structure(
        tuple(channel for channel, _ in blocks),
        tuple(sojourn for sojourn, _ in sojourns),
        parse_first_stay(first_stay),
    )
    parts = [log(probabilities(initial, "`initial`", states)), log(moves.matrix).ravel()]
    parts += [block.ravel() for _, block in [*sojourns, *blocks]]
    return structure, np.concatenate(parts)


def shortest_stays(min_stay: Any, states: int) -> list[int]:
    given = list(min_stay) if np.ndim(min_stay) else [min_stay] * states
    if len(given) != states:
        raise DataError(f"`min_stay` must be one number, or one for each of the {states} states.")
    return [require_whole("min_stay", value, 1, _MOST_MIN_STAY) for value in given]


def _require_names(given: Any, names: list[str], owner: str) -> None:
    if not isinstance(given, Mapping) or set(given) != set(names):
        seen = list(given) if isinstance(given, Mapping) else given
        raise DataError(f"{owner} needs the parameters {names}, not {seen!r}.")


def _coordinates(given: Any, link: str, name: str) -> Floats:
    values = as_numbers(given, name)
    if not np.all(LINKS[link].allows(values)):
        raise DataError(f"{name} must be {LINKS[link].domain}, not {given!r}.")
    return LINKS[link].to_coordinate(values)


def _channel_block(channel: Channel, given: Any) -> tuple[Channel, Floats]:
    """The channel with its levels, and its coordinates as (state, coordinate)."""
    owner = f"Channel {channel.label!r}"
    if channel.is_joint:
        _require_names(given, ["mean", "covariance"], owner)
        return channel, _joint_block(given, len(channel.columns), owner)
    if channel.kind == "categorical":
        _require_names(given, ["levels", "p"], owner)
        levels = tuple(dict.fromkeys(map(str, given["levels"])))
        shares = [
            probabilities(row, f"Each row of p in {channel.label!r}", len(levels))
            for row in given["p"]
        ]
        return replace(channel, levels=levels), log(np.array(shares))
    links = dict(channel.family.parameters)
    if channel.kind == "beta" and isinstance(given, Mapping):
        given = {"zero": 0, "one": 0, **given}
        ends = as_numbers(given["zero"], "zero") + as_numbers(given["one"], "one")
        given["between"] = 1 - ends
    _require_names(given, list(links), owner)
    columns = [
        _coordinates(given[name], link, f"{channel.label}.{name}") for name, link in links.items()
    ]
    if len({column.shape for column in columns} - {()}) != 1 or max(c.ndim for c in columns) > 1:
        raise DataError(f"{owner} needs a list for each parameter, with one number for each state.")
    return channel, np.column_stack(np.broadcast_arrays(*columns))


def _joint_block(given: Mapping[str, Any], size: int, owner: str) -> Floats:
    means = _coordinates(given["mean"], "real", f"{owner}: mean")
    covariances = _coordinates(given["covariance"], "real", f"{owner}: covariance")
    if means.shape[1:] != (size,) or covariances.shape != (len(means), size, size):
        raise DataError(
            f"{owner} needs, for each state, {size} means and a {size} by {size} covariance."
        )
    rows = []
    for state, (mean, covariance) in enumerate(zip(means, covariances, strict=True), start=1):
        if (
            not np.allclose(covariance, covariance.T, atol=0)
            or not (covariance.diagonal() > 0).all()
        ):
            raise DataError(
                f"{owner}: the covariance of state {state} must be symmetric, with a "
                "positive diagonal."
            )
        sds = np.sqrt(covariance.diagonal())
        try:
            partials = partials_from_correlation(covariance / np.outer(sds, sds))
        except np.linalg.LinAlgError as error:
            raise DataError(
                f"{owner}: the covariance of state {state} is not positive definite."
            ) from error
        rows.append(np.concatenate([mean, np.log(sds), np.arctanh(partials)]))
    return np.array(rows)


def _sojourn_block(
    family: str,
    stays: Mapping[str, Any],
    state: int,
    shortest: int,
    states: int,
    *,
    can_leave: bool,
) -> tuple[Sojourn | None, Floats]:
    def entry(name: str) -> Any:
        given = stays[name]
        if given is None or np.isscalar(given):
            return given if can_leave else None
        if len(given) not in (states - 1, states):
            raise DataError(f"`stays` has {len(given)} values of {name!r} for {states} states.")
        value = given[state] if state < len(given) else None
        return None if isinstance(value, float) and np.isnan(value) else value

    names = list(PARAMETERS[family]) or ["pmf"]
    if can_leave or stays:
        _require_names(stays, names, f"For {family} sojourns, `stays`")
    if not stays or any(entry(name) is None for name in names):
        if can_leave:
            raise DataError(
                f"State {state + 1} can be left, so `stays` needs its {' and '.join(names)}."
            )
        return None, np.empty(0)
    if family == "nonparametric":
        pmf = probabilities(entry("pmf"), f"The pmf of state {state + 1}")
        return Sojourn(family, shortest, knots=len(pmf)), log(pmf)
    links = PARAMETERS[family].items()
    block = np.hstack([_coordinates(entry(name), link, f"sojourn.{name}") for name, link in links])
    if len(block) != len(names):
        raise DataError("`stays` needs one number for each state and parameter.")
    check_sojourn(family, block)
    return Sojourn(family, shortest), block


def check_sojourn(family: str, coordinates: Floats) -> None:
    """Refuse stays so long or so variable that their tables would take for ever to sum."""
    if family in ("nonparametric", "geometric", "logarithmic"):
        return
    too_wide = family == "lognormal" and coordinates[1] > np.log(5)
    if too_wide or coordinates[0] > np.log(LONGEST_TYPICAL_STAY):
        raise DataError(
            f"A typical stay must be under {LONGEST_TYPICAL_STAY:,} steps, with an sdlog of "
            "at most 5."
        )


def emissions(structure: Structure, coordinates: Floats) -> dict[Any, dict[str, Any]]:
    values, result = structure.values(coordinates), {}
    for index, channel in enumerate(structure.channels):
        block = np.array(
            [values[structure.channel_span(index, j)] for j in range(structure.states)]
        )
        entry: dict[str, Any]
        if channel.is_joint:
            size = len(channel.columns)
            means, sds, correlations = np.split(block, [size, 2 * size], axis=1)
            matrices, (rows, columns) = np.ones((len(block), size, size)), np.tril_indices(size, -1)
            matrices[:, rows, columns] = matrices[:, columns, rows] = correlations
            entry = {"mean": means, "covariance": matrices * sds[:, :, None] * sds[:, None, :]}
        elif channel.kind == "categorical":
            entry = {"levels": list(channel.levels), "p": block}
        else:
            entry = dict(zip(channel.family.parameters, block.T, strict=True))
        result[channel.key] = entry
    return result


def stays(structure: Structure, coordinates: Floats) -> dict[str, Any]:
    """A nonparametric pmf runs from the shortest stay on, to where its tail is negligible."""
    values, result = structure.values(coordinates), dict[str, Any]()
    for state, sojourn in enumerate(structure.sojourns):
        if sojourn is None:
            continue
        span = structure.sojourn_span(state)
        if sojourn.family == "nonparametric":
            tail = int(-30 / np.log(sojourn.decay)) if sojourn.decay else 0
            longest = sojourn.shortest + (sojourn.knots - 1) * sojourn.spacing + tail
            pmf = sojourn.pmf(coordinates[span], longest)[sojourn.shortest - 1 :]
            result.setdefault("pmf", [None] * structure.states)[state] = pmf
        for name, value in zip(PARAMETERS[sojourn.family], values[span], strict=False):
            result.setdefault(name, np.full(structure.states, np.nan))[state] = value
    return result


def mean_stays(structure: Structure, coordinates: Floats) -> Floats:
    return np.array(
        [
            sojourn.mean(coordinates[structure.sojourn_span(state)]) if sojourn else np.inf
            for state, sojourn in enumerate(structure.sojourns)
        ]
    )
