"""A model without its numbers: which coordinates it has, and what each one means."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from phenomolt.arguments import require_choice
from phenomolt.arrays import Flags, Floats
from phenomolt.findings import DataError
from phenomolt.hsmm.families.channels import Channel
from phenomolt.hsmm.families.sojourns import Sojourn
from phenomolt.hsmm.links import LINKS, correlations_from_partials

MOST_STATES = 100


class Slot(NamedTuple):
    """One coordinate. `parameter` is its name without the state."""

    name: str
    parameter: str
    link: str
    state: int


@dataclass(frozen=True)
class Structure:
    """Coordinates run: initial, transitions by row, each state's sojourn, channels by state.

    A state without a sojourn lasts for ever.
    """

    channels: tuple[Channel, ...]
    sojourns: tuple[Sojourn | None, ...]
    incomplete_first_stay: bool = False

    @property
    def states(self) -> int:
        return len(self.sojourns)

    @property
    def size(self) -> int:
        return self._spans[-1].stop

    @cached_property
    def _blocks(self) -> list[list[Slot]]:
        def block(parameters: list[tuple[str, str]], state: int) -> list[Slot]:
            return [Slot(f"{name}[{state + 1}]", name, link, state) for name, link in parameters]

        states = range(self.states)
        blocks = [[Slot(f"initial[{j + 1}]", "initial", "share", j) for j in states]]
        blocks += [
            [Slot(f"transition[{i + 1},{j + 1}]", "transition", "share", i) for j in states]
            for i in states
        ]
        blocks += [
            block(stay.parameters() if stay else [], j) for j, stay in enumerate(self.sojourns)
        ]
        for channel in self.channels:
            parameters = channel.parameters()
            blocks += [block(parameters, state) for state in states]
        return blocks

    @cached_property
    def slots(self) -> list[Slot]:
        return [slot for block in self._blocks for slot in block]

    @cached_property
    def _spans(self) -> list[slice]:
        ends = np.cumsum([len(block) for block in self._blocks]).tolist()
        return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]

    @property
    def transition_span(self) -> slice:
        return slice(self.states, self.states * (self.states + 1))

    def sojourn_span(self, state: int) -> slice:
        return self._spans[1 + self.states + state]

    def channel_span(self, channel: int, state: int) -> slice:
        return self._spans[1 + (2 + channel) * self.states + state]

    @property
    def emission_span(self) -> slice:
        return slice(self.channel_span(0, 0).start, self.size)

    def simplices(self) -> list[list[int]]:
        """The groups of coordinates that are logs of probabilities that sum to 1."""
        groups = [
            [index for index, slot in enumerate(block, span.start) if slot.link == "share"]
            for block, span in zip(self._blocks, self._spans, strict=True)
        ]
        return [group for group in groups if group]

    def allowed(self, coordinates: Floats) -> Flags:
        """Which moves are possible, as [from, to]."""
        return np.isfinite(coordinates[self.transition_span]).reshape(self.states, self.states)

    def values(self, coordinates: Floats) -> Floats:
        """The parameters that the slots name, with coordinates on the last axis."""
        values = np.empty_like(coordinates)
        links = np.array([slot.link for slot in self.slots])
        for link in set(links):
            values[..., links == link] = LINKS[link].to_value(coordinates[..., links == link])
        for index, channel in enumerate(self.channels):
            size = len(channel.columns)
            for state in range(self.states if channel.is_joint else 0):
                partials = values[..., self.channel_span(index, state)][..., 2 * size :]
                partials[...] = correlations_from_partials(partials, size)
        return values

    def reordered(self, coordinates: Floats, order: Sequence[int]) -> tuple["Structure", Floats]:
        """The same model, with state `order[j]` as its state j."""
        moves = coordinates[self.transition_span].reshape(self.states, self.states)
        spans = [self.sojourn_span(state) for state in order]
        spans += [self.channel_span(c, state) for c in range(len(self.channels)) for state in order]
        parts = [coordinates[list(order)], moves[np.ix_(order, order)].ravel()]
        structure = replace(self, sojourns=tuple(self.sojourns[state] for state in order))
        return structure, np.concatenate(parts + [coordinates[span] for span in spans])


def is_sequential(allowed: Flags) -> bool:
    return bool((allowed == np.eye(len(allowed), k=1, dtype=bool)).all())


def as_numbers(given: Any, name: str) -> Floats:
    try:
        return np.array(given, dtype=float)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"{name} must be numbers in rows of equal length, not {given!r}."
        ) from error


def probabilities(given: Any, name: str, size: int | None = None) -> Floats:
    """Probabilities that sum to 1, give or take rounding."""
    shares = as_numbers(given, name)
    fits = shares.ndim == 1 and size in (None, len(shares))
    if not (fits and (shares >= 0).all() and abs(shares.sum() - 1) < 2e-3):
        raise DataError(
            f"{name} must be {size or 'some'} probabilities that sum to 1, not {given!r}."
        )
    return shares / shares.sum()


class Moves(NamedTuple):
    """`matrix` has rows that sum to 1 or 0. `staying` is the diagonal of a plain Markov chain."""

    matrix: Floats
    is_fixed: bool
    staying: Floats | None = None


def parse_transitions(transitions: Any, states: int, sojourn: str) -> Moves:
    if isinstance(transitions, str):
        if transitions not in ("free", "sequential"):
            raise DataError(
                "`transitions` must be 'free', 'sequential', a mask of allowed moves or a matrix "
                f"of probabilities, not {transitions!r}."
            )
        transitions = np.ones((states, states)) if transitions == "free" else np.eye(states, k=1)
    matrix = as_numbers(transitions, "`transitions`")
    if matrix.shape != (states, states):
        raise DataError(f"`transitions` must be {states} by {states}, not of shape {matrix.shape}.")
    is_fixed, staying = not np.isin(matrix, (0, 1)).all(), None
    if is_fixed:
        for state in np.flatnonzero(matrix.any(axis=1)):
            matrix[state] = probabilities(
                matrix[state].tolist(), f"Row {state + 1} of `transitions`"
            )
        if ((matrix.diagonal() > 0) & (matrix.diagonal() < 1)).any():
            if sojourn != "geometric":
                raise DataError(
                    "The diagonal of `transitions` must be 0, since the sojourn says how long a "
                    "state lasts. For a plain hidden Markov model, pass sojourn='geometric'."
                )
            staying = matrix.diagonal().copy()
    np.fill_diagonal(matrix, 0)
    totals = matrix.sum(axis=1, keepdims=True)
    return Moves(matrix / np.where(totals > 0, totals, 1), is_fixed, staying)


def parse_first_stay(first_stay: str) -> bool:
    return require_choice("first_stay", first_stay, ("complete", "incomplete")) == "incomplete"
