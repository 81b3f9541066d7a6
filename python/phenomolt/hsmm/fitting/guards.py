"""Bounds and priors, scaled to each channel, and the parameters that a user has fixed."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from phenomolt.arrays import Flags, Floats, Integers
from phenomolt.findings import DataError
from phenomolt.hsmm.families.channels import Channel
from phenomolt.hsmm.families.sojourns import Sojourn
from phenomolt.hsmm.links import LINKS, log, logit
from phenomolt.hsmm.spec.structure import Structure, as_numbers

SMALLEST_PROBABILITY = 1e-6
SMALLEST_MOVE = 1e-10
FREE, LOWER, UPPER, CENTRE, SCALE, PRIOR = range(6)

_LOG_ODDS_LIMIT = -float(logit(SMALLEST_PROBABILITY))
_QUIET_WINDOW = 12


class Rule(NamedTuple):
    """One row of the table that Rust takes. All but `free` are on the coordinate's scale.

    The prior is normal about `centre` with an sd of `prior` times `scale`. For a share, `prior` is
    its Dirichlet concentration.
    """

    free: bool = True
    lower: float = -math.inf
    upper: float = math.inf
    centre: float = 0.0
    scale: float = 1.0
    prior: float = 2.0


def _quantile(ordered: Floats, share: float) -> float:
    return float(ordered[int(share * (len(ordered) - 1))])


def smallest_variance(values: Floats) -> float:
    """The variance under which a state counts as collapsed.

    It is about 3% of the variance from one step to the next, so it follows the units and ignores
    how far apart the states are. Repeats, such as interpolated steps, do not count. A stretch that
    is quiet but still noisy is a real state, and lowers the floor.
    """
    values = values[~np.isnan(values)]
    size = float(abs(values).mean()) if len(values) else 0.0
    changes = np.diff(values) ** 2
    moving = changes > 1e-20 * np.maximum(
        values[1:] ** 2, _quantile(np.sort(changes), 0.9) if len(changes) else 0
    )
    if not moving.any():
        return (1e-3 * size or 1e-3) ** 2
    ordered = np.sort(changes[moving])
    floor = min(_quantile(ordered, 0.1), _quantile(ordered, 0.25) / 5, _quantile(ordered, 0.5) / 20)
    if moving.mean() < 0.1:
        # Nearly every step repeats the last, so the changes are jumps between states.
        floor *= moving.mean() / 100
    if len(values) > _QUIET_WINDOW:
        stride = 1 + len(values) // 5000
        variances = sliding_window_view(values, _QUIET_WINDOW)[::stride].var(axis=1, ddof=1)
        jitter = sliding_window_view(np.where(moving, changes, np.nan), _QUIET_WINDOW - 1)[::stride]
        # White noise has a mean squared change of twice its variance; a smooth curve has far less.
        noisy = variances[jitter.mean(axis=1) > 1.5 * variances]
        if len(noisy):
            floor = min(floor, _quantile(np.sort(noisy), 0.02) / 4)
    return floor


def _shares(counts: Iterable[float]) -> list[Rule]:
    """Categories that never occur are held at the floor."""
    seen = np.array(list(counts), dtype=float)
    shares = (
        np.where(seen > 0, seen, 0) / max(seen.sum(), 1)
        if seen.any()
        else np.full(len(seen), 1 / len(seen))
    )
    shares = np.maximum(shares, SMALLEST_PROBABILITY)
    floor = math.log(SMALLEST_PROBABILITY)
    return [
        Rule(bool(count), floor, 0, centre, 1, 1)
        for count, centre in zip(seen, np.log(shares / shares.sum()), strict=True)
    ]


def _positive(centre: float, lower: float, upper: float, prior: float = 2.0) -> Rule:
    upper = max(upper, lower)
    return Rule(True, log(lower), log(upper), log(min(max(centre, lower), upper)), 1, prior)


def _probability(share: float) -> Rule:
    centre = np.clip(logit(share), -_LOG_ODDS_LIMIT, _LOG_ODDS_LIMIT)
    return Rule(True, -_LOG_ODDS_LIMIT, _LOG_ODDS_LIMIT, centre, 1, 1.5)


@dataclass(frozen=True)
class Guard:
    """One state's rules for a channel, and which of its columns say nothing about states."""

    rules: list[Rule]
    smallest_sds: Floats
    missing: list[str]
    constant: list[str]


def guard_channel(channel: Channel, values: Floats, min_sd: Mapping[str, float]) -> Guard:
    columns = [column[~np.isnan(column)] for column in values.T]
    missing = [not len(column) for column in columns]
    idle = [not len(column) or column.min() == column.max() for column in columns]
    filled = [column if len(column) else np.ones(1) for column in columns]
    floors = np.ones(len(columns))
    if channel.kind in ("normal", "student_t", "gamma", "beta", "von_mises", "custom"):
        for index, (name, column) in enumerate(zip(channel.columns, filled, strict=True)):
            measured = np.log(column) if channel.kind == "gamma" else column
            floors[index] = (
                min_sd[name] if name in min_sd else math.sqrt(smallest_variance(measured))
            )
    if channel.kind == "normal":
        rules = _normal_rules(filled, floors, idle)
    else:
        rules = _family_rules(channel, filled[0], floors[0])
        rules = [rule._replace(free=False) for rule in rules] if all(idle) else rules
    named = list(zip(channel.columns, missing, idle, strict=True))
    return Guard(
        rules,
        floors,
        [name for name, is_missing, _ in named if is_missing],
        [name for name, is_missing, is_idle in named if is_idle and not is_missing],
    )


def _normal_rules(columns: list[Floats], floors: Floats, idle: list[bool]) -> list[Rule]:
    sds = [max(float(column.std()), floor) for column, floor in zip(columns, floors, strict=True)]
    axes = range(len(columns))
    return [
        *(
            Rule(not idle[i], centre=float(columns[i].mean()), scale=sds[i], prior=2.5)
            for i in axes
        ),
        *(_positive(sds[i], floors[i], math.inf, 2.5)._replace(free=not idle[i]) for i in axes),
        *(Rule(not (idle[i] or idle[j]), prior=1) for i in axes for j in range(i)),
    ]


def _family_rules(channel: Channel, values: Floats, smallest_sd: float) -> list[Rule]:
    mean, sd = float(values.mean()), max(float(values.std()), smallest_sd)
    location, sharpest = Rule(centre=mean, scale=sd, prior=2.5), smallest_sd**-2
    match channel.kind:
        case "bernoulli":
            return [_probability(mean)]
        case "poisson":
            return [_positive(mean, SMALLEST_PROBABILITY, math.inf)]
        case "negative_binomial":
            return [_positive(mean, SMALLEST_PROBABILITY, math.inf), _positive(5, 1e-3, 1e5)]
        case "student_t":
            return [location, _positive(sd, smallest_sd, math.inf, 2.5), _positive(8, 0.5, 500, 1)]
        case "gamma":
            return [_positive(mean, 1e-200, math.inf, 3), _positive(2, 1e-3, min(sharpest, 1e8))]
        case "beta":
            ends = [(values == 0).sum(), (values == 1).sum()]
            between = values[(values > 0) & (values < 1)]
            shape = [
                _probability(between.mean() if len(between) else 0.5),
                _positive(5, 1e-2, min(sharpest / 4, 1e8)),
            ]
            return [rule._replace(free=len(between) > 1) for rule in shape] + _shares(
                [*ends, len(between)]
            )
        case "von_mises":
            direction = math.atan2(np.sin(values).mean(), np.cos(values).mean())
            return [Rule(centre=direction, prior=10), _positive(1, 1e-4, min(sharpest, 1e8))]
        case "categorical":
            return _shares(
                np.bincount(values.astype(int), minlength=len(channel.levels))[
                    : len(channel.levels)
                ]
            )
    defaults = {
        "real": location,
        "positive": _positive(sd, 1e-6 * min(sd, 1 / sd), 1e6 * max(sd, 1 / sd, abs(mean)), 3),
    }
    rules = []
    for name, link in channel.family.parameters.items():
        rule = defaults.get(link, _probability(0.5))
        if name in channel.family.bounds:
            lower, upper = LINKS[link].to_coordinate(
                np.array(channel.family.bounds[name], dtype=float)
            )
            rule = rule._replace(
                lower=lower, upper=upper, centre=np.clip(rule.centre, lower, upper)
            )
        rules.append(rule)
    return rules


def _sojourn_rules(sojourn: Sojourn, typical_stay: float, doubt: float, longest: int) -> list[Rule]:
    excess, most = max(typical_stay - sojourn.shortest, 1), 10.0 * longest
    mean = _positive(excess, 1e-3, most, doubt)
    match sojourn.family:
        case "poisson":
            return [mean]
        case "negative_binomial":
            return [mean, _positive(10, 0.05, 1e5)]
        case "gamma":
            return [mean, _positive(10, 0.05, 1e4)]
        case "lognormal":
            return [mean, _positive(0.4, 0.01, 3, 1)]
        case "logarithmic":
            return [_positive(excess, 1e-3, 100 * most, 2 * doubt)]
        case "geometric":
            return [_positive(1 / excess, 1 / (100 * most), 1e3, doubt)]
    concentration = min(max(8 / sojourn.knots, 0.25), 1)
    return [
        Rule(True, math.log(SMALLEST_MOVE), 0, -math.log(sojourn.knots), 1, concentration)
    ] * sojourn.knots


def rule_table(
    structure: Structure,
    guards: list[Guard],
    chain: Floats,
    chain_is_free: Flags,
    sequential: bool,
    longest: int,
) -> Floats:
    """A row for each coordinate. `chain` holds the initial and transition probabilities."""
    moves = np.tile(np.array(Rule(True, math.log(SMALLEST_MOVE), 0, 0, 1, 1)), (len(chain), 1))
    moves[:, FREE], moves[:, CENTRE] = chain_is_free & (chain > 0), log(chain)
    # Seasons share out the record, so more is known of their length than of other stays.
    stay, doubt = (longest / structure.states, 1) if sequential else (min(longest**0.5, 50), 2)
    rules = []
    for sojourn in filter(None, structure.sojourns):
        rules += _sojourn_rules(sojourn, stay, doubt, longest)
    for guard in guards:
        rules += guard.rules * structure.states
    return np.concatenate([moves, np.array(rules, dtype=float)])


def find_slots(structure: Structure, name: str) -> list[int]:
    """The coordinates that a name means: "y.sd[2]", "y.sd" for every state, or "y" for all of y."""
    wanted = str(name).replace(", ", ",")
    found = [
        index
        for index, slot in enumerate(structure.slots)
        if wanted in (slot.name, slot.parameter, slot.parameter.rpartition(".")[0])
    ]
    if not found:
        names = dict.fromkeys(slot.parameter for slot in structure.slots)
        raise DataError(
            f"`fixed` names {name!r}, which the model does not have. Its parameters are "
            f"{', '.join(list(names)[:40])}. Add a state in brackets to fix just that one, as in "
            f"{structure.slots[-1].name!r}."
        )
    return found


def fix(structure: Structure, base: Floats, rules: Floats, fixed: Mapping[str, object]) -> None:
    """Hold the named parameters in place. The value None keeps what `base` has."""
    for name, given in fixed.items():
        indices = find_slots(structure, name)
        rules[indices, FREE] = False
        if given is None:
            continue
        values = as_numbers(given, f"The fixed value of {name!r}").ravel()
        if len(values) not in (1, len(indices)):
            raise DataError(
                f"`fixed` has {len(values)} values for {name!r}, which takes {len(indices)}."
            )
        for index, value in zip(indices, np.resize(values, len(indices)), strict=True):
            slot = structure.slots[index]
            link = LINKS[slot.link]
            if not link.allows(value):
                raise DataError(
                    f"The fixed value of {slot.name} must be {link.domain}, not {value:g}."
                )
            if slot.parameter == "transition" and value > 0 and base[index] == -np.inf:
                raise DataError(
                    f"`fixed` gives {slot.name} a probability, but that move is not allowed."
                )
            base[index] = link.to_coordinate(value)
    for group in structure.simplices() if fixed else []:
        _rebalance(structure, base, rules, np.array(group))
    for channel_index, channel in enumerate(structure.channels):
        for state in range(structure.states if fixed and len(channel.columns) > 2 else 0):
            span = structure.channel_span(channel_index, state)
            later = [
                i for i in range(span.start, span.stop) if structure.slots[i].link == "correlation"
            ]
            named = {
                i
                for name, given in fixed.items()
                if given is not None
                for i in find_slots(structure, name)
            }
            held = named.intersection(later)
            if held and (len(held) < len(later) or base[later].any()):
                raise DataError(
                    f"With more than two columns, the correlations of {channel.label!r} can "
                    "be fixed only all at 0, or all at the values of `init`."
                )


def _rebalance(structure: Structure, base: Floats, rules: Floats, group: Integers) -> None:
    """Give the free shares of a simplex what the fixed ones leave."""
    free, shares = rules[group, FREE] > 0, np.exp(base[group])
    left = 1 - shares[~free].sum()
    if not shares.any():
        return
    if left < -1e-5 or (left > 1e-5 and not free.any()):
        names = ", ".join(structure.slots[index].name for index in group)
        raise DataError(f"The fixed values keep {names} from summing to 1.")
    if free.any():
        shares = np.maximum(shares[free], SMALLEST_MOVE)
        base[group[free]] = log(shares / shares.sum() * max(left, 0))
        rules[group[free], FREE] = left > 1e-5


def count_parameters(structure: Structure, rules: Floats) -> int:
    free = rules[:, FREE] > 0
    return int(free.sum()) - sum(bool(free[group].any()) for group in structure.simplices())
