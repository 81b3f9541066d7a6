"""What a user should know about a fit."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from phenomolt.arrays import Flags, Floats
from phenomolt.findings import DataError, Finding
from phenomolt.hsmm.data.clock import DAY
from phenomolt.hsmm.decoding.outputs import stays_on
from phenomolt.hsmm.engine import ImpossibleRecord, Path
from phenomolt.hsmm.fitting.guards import FREE, LOWER, SCALE, UPPER, count_parameters
from phenomolt.hsmm.fitting.settings import Evidence, Plan

FEWEST_ROWS = 3
FEWEST_STEPS_IN_STATE = 3
# So many steps usually show that two states differ, without a pass over all the data.
SAMPLE_STEPS = 4000
# Tags that start further apart in the year than this cannot share a first season's length.
STAGGER = 45 * DAY


def require_enough(evidence: Evidence, states: int) -> None:
    sequences, needed = evidence.sequences, max(FEWEST_ROWS, states)
    if evidence.observed_steps < needed:
        subject = sequences.name_animal(0) if sequences.count == 1 else "the table"
        raise DataError(
            f"Too few rows: {subject} has {evidence.observed_steps} with a value in any channel, "
            f"and a model with {states} states needs at least {needed}."
        )
    if sequences.lengths.max() < 2 and states > 1:
        raise DataError(
            f"Too few rows: every animal in {sequences.reading.id!r} has just one. Check `id`."
        )


def _list(numbers: object) -> str:
    words = [str(number + 1) for number in np.unique(np.asarray(numbers))]
    return (
        f"state {words[0]}"
        if len(words) == 1
        else f"states {', '.join(words[:-1])} and {words[-1]}"
    )


def check_data(plan: Plan) -> Iterator[Finding]:
    evidence, sequences = plan.evidence, plan.evidence.sequences
    for guard in evidence.guards:
        for column in guard.missing:
            yield Finding(
                "channel_missing",
                f"Channel {column!r} has no values.",
                "It was left out of the fit.",
            )
        for column in guard.constant:
            yield Finding(
                "channel_constant",
                f"Channel {column!r} is constant, so it says nothing about the states.",
                "Its parameters are the same in every state and are not counted.",
            )
    spanned = int((sequences.last_steps - sequences.first_steps + 1).sum())
    if gaps := spanned - sequences.table.height:
        yield Finding(
            "missing_steps",
            f"{gaps:,} of {spanned:,} steps have no row, and were taken as missing.",
            "Check the times for a mistyped date." if 2 * gaps > spanned else "",
            "warning" if 2 * gaps > spanned else "note",
        )
    if evidence.observed_steps < 3 * (count := count_parameters(plan.structure, plan.rules)):
        yield Finding(
            "few_rows",
            f"{evidence.observed_steps} rows are few for {count} parameters.",
            "Use fewer states, or share one model among animals.",
        )
    if plan.is_sequential and sequences.count > 1 and sequences.reading.origin is None:
        clock = sequences.clock
        _, spread = clock.earliest_in_year(sequences.ticks[sequences.row_bounds[:-1]])
        season = np.median(sequences.lengths) * clock.step / plan.structure.states
        if spread > (min(season, STAGGER) if clock.is_calendar else season / 2):
            apart = f"{spread / DAY:.0f} days" if clock.is_calendar else f"{spread:g}"
            yield Finding(
                "staggered_starts",
                f"The records begin up to {apart} apart in the season, yet each is taken to begin "
                "with state 1 at its first row.",
                "Give `origin`, such as '02-01', to time all animals from one date.",
            )


def guarded(plan: Plan, coordinates: Floats) -> Flags:
    """Which free coordinates rest on a bound, or on the floor of a covariance."""
    rules, links = plan.rules, np.array([slot.link for slot in plan.structure.slots])
    at_bound = (coordinates <= rules[:, LOWER] + 1e-6) | (coordinates >= rules[:, UPPER] - 1e-6)
    with plan.engine.running() as problem:
        floored = problem.breaches(coordinates - 1e-4 * (links == "positive"))
    floored &= links != "real"
    for index, guard in enumerate(plan.evidence.guards):
        for state in range(plan.structure.states if guard.constant or guard.missing else 0):
            floored[plan.structure.channel_span(index, state)] = False
    return (at_bound | floored) & (rules[:, FREE] > 0)


def check_guards(plan: Plan, coordinates: Floats, held: Flags, path: Path) -> Iterator[Finding]:
    structure = plan.structure
    rare = []
    for index, channel in enumerate(structure.channels):
        collapsed = []
        first, end = (
            structure.channel_span(index, 0).start,
            structure.channel_span(index, structure.states - 1).stop,
        )
        for at in np.flatnonzero(held[first:end]) + first:
            slot, is_high = structure.slots[at], coordinates[at] >= plan.rules[at, UPPER] - 1e-6
            name = slot.parameter.rpartition(".")[2]
            sharp = is_high and name in ("shape", "precision", "concentration")
            if sharp or name in ("sd", "scale", "correlation"):
                collapsed.append(slot.state)
            elif not (slot.link == "share" and is_high):
                rare.append(slot.name)
        if collapsed:
            yield Finding(
                "variance_floor",
                f"The spread of {channel.label!r} in {_list(collapsed)} is held at its floor, "
                "because the values there are nearly all alike.",
                "Such a state is often a gap that was interpolated: blank those values. "
                "If it is real, lower the floor with `min_sd`.",
            )
    if rare:
        yield Finding(
            "parameter_at_limit",
            f"{', '.join(rare[:8])}{' and others' * (len(rare) > 8)} reached a limit, such as the "
            "floor that keeps probabilities and rates off 0.",
            severity="note",
        )
    sequences = plan.evidence.sequences
    animals, states, firsts, ends = stays_on(path, sequences.bounds)
    shortest = np.array(plan.shortest)[states]
    pressed = (shortest > 1) & (ends - firsts <= shortest) & (ends > sequences.first_steps[animals])
    # A record may end at any point of a stay, unless that stay was fitted to its last rows alone.
    pressed &= (ends < sequences.bounds[animals + 1]) | (np.bincount(states)[states] == 1)
    if pressed.any() and plan.is_sequential:
        yield Finding(
            "min_stay_reached",
            f"A stay in {_list(states[pressed])} is no longer than `min_stay` "
            f"({shortest[pressed].max()} steps).",
            "It may be a brief event and not a season. Try fewer states or a longer `min_stay`.",
        )


def check_states(
    plan: Plan, coordinates: Floats, path: Path, log_likelihood: float
) -> Iterator[Finding]:
    structure, sequences = plan.structure, plan.evidence.sequences
    sizes = np.bincount(path[sequences.steps], minlength=structure.states)
    empty = np.flatnonzero(sizes < FEWEST_STEPS_IN_STATE)
    for state in empty:
        rows = f"nearly empty, with {sizes[state]} of the rows" if sizes[state] else "empty"
        yield Finding(
            "empty_state",
            f"State {state + 1} is {rows}, so its parameters mean little.",
            "The data support fewer states, or a wild value has taken this one.",
        )
    used = [state for state in range(structure.states) if state not in empty]
    pairs = [(a, b) for a, b in combinations(used, 2) if b == a + 1 or not plan.is_sequential]
    if pairs and (twins := _twins(plan, coordinates, path, pairs, log_likelihood)):
        yield Finding(
            "empty_state",
            f"State {twins[1] + 1} adds nothing to state {twins[0] + 1}: the data fit about "
            "as well when the two behave alike, so one of them could be empty.",
            "The data support fewer states.",
        )


def _twins(
    plan: Plan, coordinates: Floats, path: Path, pairs: list[tuple[int, int]], log_likelihood: float
) -> tuple[int, int] | None:
    """The most alike pair of states, if BIC would not pay for telling them apart."""
    structure, rules, indices = plan.structure, plan.rules, np.arange(len(coordinates))
    own = np.array(
        [
            np.concatenate(
                [indices[structure.channel_span(c, state)] for c in range(len(structure.channels))]
            )
            for state in range(structure.states)
        ]
    )
    sizes = np.bincount(path, minlength=structure.states)
    with np.errstate(invalid="ignore"):
        standard = np.where(rules[own, FREE] > 0, coordinates[own] / rules[own, SCALE], 0)

    def distance(pair: tuple[int, int]) -> float:
        apart = np.minimum(abs(standard[pair[0]] - standard[pair[1]]), 2)
        return float(apart @ apart / (1 / sizes[pair[0]] + 1 / sizes[pair[1]]))

    a, b = min(pairs, key=distance)
    if not (rules[own[a], FREE] == rules[own[b], FREE]).all() or (
        plan.settings.fixed and not rules[own[a], FREE].all()
    ):
        return None
    merged = plan.merged(coordinates, path, a, b)
    price = (
        (count_parameters(structure, rules) / structure.states + 1)
        * np.log(plan.evidence.observed_steps)
        / 2
    )
    try:
        if len(path) > 5 * SAMPLE_STEPS and plan.can_begin_anywhere:
            sample = plan.on(plan.evidence.sequences.stretches(SAMPLE_STEPS)).engine
            if (
                sample.log_likelihoods(coordinates) - sample.log_likelihoods(merged)
            ).sum() > 2 * price:
                return None
        loss = log_likelihood - plan.engine.log_likelihoods(merged).sum()
    except ImpossibleRecord:
        return None
    return (a, b) if loss < price else None
