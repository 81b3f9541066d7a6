"""The options of a fit, and the structure and rules that they lead to."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from phenomolt.arguments import require_choice, require_duration, require_whole
from phenomolt.arrays import Flags, Floats
from phenomolt.findings import DataError
from phenomolt.hsmm.data.sequences import Sequences
from phenomolt.hsmm.engine import Engine, Path
from phenomolt.hsmm.families.channels import Channel, parse_channels
from phenomolt.hsmm.families.sojourns import Sojourn, sojourn_name
from phenomolt.hsmm.fitting import guards
from phenomolt.hsmm.fitting.guards import CENTRE, FREE, Guard
from phenomolt.hsmm.model import Model
from phenomolt.hsmm.spec.parameters import check_sojourn, shortest_stays
from phenomolt.hsmm.spec.structure import (
    Moves,
    Structure,
    is_sequential,
    parse_first_stay,
    parse_transitions,
    probabilities,
)
from phenomolt.parallel import available_cores

# The default shortest season of a sequential model, as a share of the record.
MIN_STAY_SHARE = 0.02
# The label of a step that says nothing about any state.
UNUSED = 255
LONG_GAP = 200


@dataclass(frozen=True)
class Settings:
    """See `fit`. None means the default, which an `init` model supplies where it can."""

    transitions: Any = None
    sojourn: str | None = None
    smoothing: int = 1
    min_stay: Any = None
    first_stay: str | None = None
    initial: Any = None
    init: Model | str | None = None
    fixed: Any = None
    min_sd: Mapping[str, float] | None = None
    method: str = "ml"
    starts: int = 4
    tolerance: float = 1e-4
    max_iterations: int = 1000
    chains: int = 4
    draws: int = 1000
    warmup: int | None = None
    seed: int | None = None
    threads: int | None = None
    progress: bool = True

    def __post_init__(self) -> None:
        require_choice("method", self.method, ("ml", "bayes"))
        if not (self.init is None or self.model or self.init == "paper"):
            raise DataError(f"`init` must be an hsmm.Model or 'paper', not {self.init!r}.")
        require_whole("starts", self.starts, 0, 10_000)
        require_whole("max_iterations", self.max_iterations, 1, 10**9)
        require_whole("smoothing", self.smoothing, 1, 10**6)
        require_whole("seed", self.seed or 0, 0, 2**63 - 1)
        require_whole("threads", self.workers, 1, 4096)
        if not (isinstance(self.tolerance, int | float) and self.tolerance >= 0):
            raise DataError(f"`tolerance` must be a number from 0, not {self.tolerance!r}.")
        if self.smoothing > 1 and self.family != "nonparametric":
            raise DataError("`smoothing` applies only to sojourn='nonparametric'.")
        if self.model is None and None in [
            value for value in self.held.values() if np.ndim(value) == 0
        ]:
            raise DataError(
                "`fixed` must map each name to a value, unless `init` is a model to take it from."
            )

    @property
    def model(self) -> Model | None:
        return self.init if isinstance(self.init, Model) else None

    @property
    def family(self) -> str:
        return sojourn_name(self.sojourn or (self.model.sojourn if self.model else "poisson"))

    @property
    def workers(self) -> int:
        return available_cores() if self.threads is None else self.threads

    @property
    def held(self) -> dict[str, Any]:
        if isinstance(self.fixed, Mapping):
            return dict(self.fixed)
        return dict.fromkeys([self.fixed] if isinstance(self.fixed, str) else self.fixed or [])

    def channels(self, given: Any) -> tuple[Channel, ...]:
        if self.model is None:
            channels = parse_channels(given)
        else:
            channels = self.model.structure.channels
            asked = {c.columns: c.family for c in (parse_channels(given) if given else channels)}
            if asked != {c.columns: c.family for c in channels}:
                raise DataError(f"`init` has the channels {self.model.channels}, not {given}.")
        measured = {c for channel in channels for c in channel.columns}
        for column, sd in (self.min_sd or {}).items():
            if column not in measured or not (
                isinstance(sd, int | float) and 1e-100 < sd < math.inf
            ):
                raise DataError(
                    f"`min_sd` must map columns of `channels` to numbers above 0; see {column!r}."
                )
        return channels


@dataclass
class Evidence:
    """Sequences, with what every fit to them needs whatever its number of states."""

    sequences: Sequences
    min_sd: Mapping[str, float]
    most_states: int
    # Segmentations that have been worked out, by what they had to respect.
    splits: dict[Any, Any] = field(default_factory=dict)

    @cached_property
    def guards(self) -> list[Guard]:
        pairs = zip(self.sequences.channels, self.sequences.values, strict=True)
        return [guards.guard_channel(channel, values, self.min_sd) for channel, values in pairs]

    @cached_property
    def observed(self) -> Flags:
        return np.asarray((~np.isnan(np.hstack(self.sequences.values))).any(axis=1))

    @property
    def observed_steps(self) -> int:
        return int(np.count_nonzero(self.observed))

    @cached_property
    def in_long_gap(self) -> Flags:
        edges = np.flatnonzero(np.diff(self.observed, prepend=~self.observed[0]))
        lengths = np.diff(edges, append=len(self.observed))
        return np.repeat(~self.observed[edges] & (lengths > LONG_GAP), lengths)


@dataclass(frozen=True)
class Plan:
    """All that EM needs. `base` holds the fixed values, and neutral ones for the rest."""

    evidence: Evidence
    settings: Settings
    structure: Structure
    moves: Moves
    shortest: list[int]
    base: Floats
    rules: Floats

    @cached_property
    def engine(self) -> Engine:
        floors = [guard.smallest_sds for guard in self.evidence.guards]
        return Engine(self.evidence.sequences, self.structure, floors)

    @property
    def is_sequential(self) -> bool:
        return is_sequential(self.moves.matrix > 0)

    @property
    def is_symmetric(self) -> bool:
        """Whether the states could swap numbers without changing the problem."""
        settings, states = self.settings, self.structure.states
        everywhere = np.count_nonzero(self.moves.matrix) == states * (states - 1)
        told = settings.fixed or settings.init or self.evidence.sequences.reading.known
        alike = len(set(self.shortest)) == 1 and settings.initial is None
        return bool(everywhere and alike and not told and not self.moves.is_fixed)

    @property
    def can_begin_anywhere(self) -> bool:
        """Whether stretches from the middle of a record can stand in for whole records."""
        return bool(np.isfinite(self.base[: self.structure.states]).all())

    def fit_labels(self, labels: Path) -> Floats:
        if not self.is_sequential:
            # A path runs through a gap in one state, which must not pass for one long stay.
            labels = np.where(self.evidence.in_long_gap, np.uint8(UNUSED), labels)
        with self.engine.running() as problem:
            return problem.fit_labels(labels, self.base, self.rules)

    def merged(self, coordinates: Floats, path: Path, a: int, b: int) -> Floats:
        """The coordinates with one emission for states a and b, fitted to their steps on `path`."""
        merged, pooled = coordinates.copy(), self.fit_labels(np.where(path == b, np.uint8(a), path))
        for channel in range(len(self.structure.channels)):
            first, second = (self.structure.channel_span(channel, state) for state in (a, b))
            merged[first] = merged[second] = pooled[first]
        return merged

    def refine(
        self, start: Floats, tolerance: float, most_passes: int
    ) -> tuple[Floats, Floats, bool]:
        """The coordinates, the log-likelihood at each step, and whether EM converged."""
        with self.engine.running() as problem:
            return problem.refine(start, self.rules, tolerance, most_passes)

    def on(self, sequences: Sequences) -> "Plan":
        """The same plan and guards for a part of the data."""
        evidence = replace(self.evidence, sequences=sequences, splits={})
        evidence.guards = self.evidence.guards
        return replace(self, evidence=evidence)

    def with_sojourns(self, sojourns: list[Sojourn]) -> "Plan":
        """The same plan with other sojourns, none of whose parameters is fixed."""
        fixed = {k: v for k, v in self.settings.held.items() if not k.startswith("sojourn")}
        moves = self.moves._replace(staying=None)
        return _plan(self.evidence, replace(self.settings, fixed=fixed), moves, sojourns)


def make_plan(evidence: Evidence, states: int, settings: Settings) -> Plan:
    """A nonparametric plan has one knot until `with_sojourns` gives it more."""
    model, transitions = settings.model, settings.transitions
    if model and model.states != states:
        raise DataError(f"`init` has {model.states} states, not {states}.")
    if transitions is None:
        transitions = model.transitions > 0 if model else "free"
    moves = parse_transitions(transitions, states, settings.family)
    shortest = _shortest(evidence.sequences, settings, moves)
    knots = int(settings.family == "nonparametric")
    sojourns = [Sojourn(settings.family, length, knots) for length in shortest]
    for state, given in enumerate(model.structure.sojourns if model else []):
        if given and given.family == settings.family:
            sojourns[state] = replace(given, shortest=shortest[state])
    return _plan(evidence, settings, moves, sojourns)


def _shortest(sequences: Sequences, settings: Settings, moves: Moves) -> list[int]:
    given, states = settings.min_stay, len(moves.matrix)
    if given is None and settings.model:
        return settings.model.min_stay
    if given is None:
        default = math.ceil(MIN_STAY_SHARE * np.median(sequences.lengths))
        return [
            default if is_sequential(moves.matrix > 0) and moves.staying is None else 1
        ] * states

    def in_steps(length: Any) -> Any:
        if isinstance(length, int | float | np.number):
            return length
        if not sequences.clock.is_calendar:
            raise DataError(
                f"Without a `time` column of dates, give `min_stay` in steps, not as {length!r}."
            )
        return math.ceil(require_duration("min_stay", length) / sequences.clock.step)

    return shortest_stays(list(map(in_steps, given)) if np.ndim(given) else in_steps(given), states)


def _plan(evidence: Evidence, settings: Settings, moves: Moves, sojourns: list[Sojourn]) -> Plan:
    model, sequences, states = settings.model, evidence.sequences, len(sojourns)
    incomplete = bool(model and model.structure.incomplete_first_stay)
    structure = Structure(
        sequences.channels,
        tuple(
            sojourn if row.any() else None
            for sojourn, row in zip(sojourns, moves.matrix, strict=True)
        ),
        incomplete if settings.first_stay is None else parse_first_stay(settings.first_stay),
    )
    sequential, initial = is_sequential(moves.matrix > 0), np.full(states, 1 / states)
    if settings.initial is None:
        initial, initial_is_free = (np.eye(states)[0], False) if sequential else (initial, True)
    elif isinstance(settings.initial, str) and settings.initial in ("free", "uniform"):
        initial_is_free = settings.initial == "free"
    else:
        initial, initial_is_free = probabilities(settings.initial, "`initial`", states), False
    longest = int(sequences.lengths.max())
    rules = guards.rule_table(
        structure,
        evidence.guards,
        np.append(initial, moves.matrix),
        np.repeat([initial_is_free, not moves.is_fixed], [states, states**2]),
        sequential,
        longest,
    )
    base, fixed = rules[:, CENTRE].copy(), settings.held
    if model:
        _take_from(model, structure, base, rules)
    for state, staying in enumerate([] if moves.staying is None else moves.staying):
        if structure.sojourns[state]:
            fixed[f"sojourn.p[{state + 1}]"] = min(1 - staying, 1 - 1e-12)
    guards.fix(structure, base, rules, fixed)
    for state, sojourn in enumerate(structure.sojourns if fixed else []):
        if sojourn:
            check_sojourn(sojourn.family, base[structure.sojourn_span(state)])
    shortest = [sojourn.shortest for sojourn in sojourns]
    return Plan(evidence, settings, structure, moves, shortest, base, rules)


def _take_from(model: Model, structure: Structure, base: Floats, rules: Floats) -> None:
    """Start each free coordinate at the value that it has in the user's model."""
    given = dict(zip(model.structure.slots, model.coordinates, strict=True))
    alike = model.sojourn == next((s.family for s in structure.sojourns if s), None)
    for index, slot in enumerate(structure.slots):
        in_chain = index < structure.transition_span.stop
        if (
            slot in given
            and (rules[index, FREE] or not in_chain)
            and (alike or not slot.name.startswith("sojourn."))
        ):
            base[index] = given[slot]
