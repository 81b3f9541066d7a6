"""A model's parameters as typed records, and what users may say about them."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from enum import Enum, auto
from functools import cached_property
from numbers import Real
from typing import Self

import numpy as np

from phenomolt.arrays import Floats, Integers
from phenomolt.findings import DataError
from phenomolt.modeling.links import REAL, Link
from phenomolt.modeling.native import Walls
from phenomolt.modeling.priors import Prior, parse_prior


class Role(Enum):
    """What a parameter is for. Code asks this, and never reads meaning from a name."""

    INTERCEPT = auto()
    COEFFICIENT = auto()
    GROUP_SD = auto()
    GROUP_CORRELATION = auto()
    GROUP_EFFECT = auto()
    DERIVED = auto()
    # Molt.
    VARIATION = auto()
    CUT = auto()
    CAPTURE = auto()
    TRAJECTORY = auto()
    SHAPE = auto()
    STRAY = auto()
    SUSPENSION = auto()
    # Hidden states.
    INITIAL = auto()
    TRANSITION = auto()
    SOJOURN = auto()
    EMISSION = auto()


@dataclass(frozen=True)
class Parameter:
    """One entry of a model's parameter vector, or a quantity derived from them.

    Attributes:
        owner: The formula or channel that it belongs to.
        aliases: Names for sets that it is in, such as "coefficients" or "dives.rate".
        is_linked: Whether the vector holds the link of its value, and not the value.
        prior: None if it has one only jointly with others.
        is_penalty: Whether the prior stays in force under maximum likelihood.
        limits: What a user's prior is cut to, if that is not the range of the default prior.
        fixed: The entry of the vector at which it is held, or None if it is free.
        centre, scale: A typical entry of the vector, and a large change in it.
    """

    name: str
    role: Role
    link: Link = REAL
    owner: str = ""
    aliases: tuple[str, ...] = ()
    is_linked: bool = False
    prior: Prior | None = None
    is_penalty: bool = False
    limits: tuple[float, float] | None = None
    walls: Walls | None = None
    fixed: float | None = None
    centre: float = 0.0
    scale: float = 1.0

    def entry(self, value: float) -> float:
        """What the vector holds for this value."""
        return float(self.link.apply(value)) if self.is_linked else value

    def checked_entry(self, value: float, argument: str) -> float:
        """The same, for a value that a user gave in `argument`."""
        if not self.link.allows(value):
            raise DataError(
                f"{argument} gives {value:g} for {self.name}, which must be {self.link.domain}."
            )
        return self.entry(value)

    def value(self, entries: Floats) -> Floats:
        return self.link.invert(entries) if self.is_linked else entries

    def stated_prior(self) -> Prior:
        """Its prior as one on the value: a normal on the log is a lognormal."""
        prior = self.prior or Prior()
        if not prior.on_link or self.link.function == "identity":
            return replace(prior, on_link=False)
        return Prior(f"{self.link.function}{prior.family}", prior.arguments)

    def with_prior(self, text: object) -> Self:
        """With a user's prior, kept inside the range that the parameter can take."""
        default, prior = self.prior, parse_prior(self.name, text)
        if default is None:
            raise DataError(f"priors names {self.name}, which cannot be set one by one.")
        if (prior.family == "dirichlet") != (default.family == "dirichlet"):
            raise DataError(
                f"The prior for {self.name} cannot be {text!r}: dirichlet(concentration) is for "
                "probabilities that sum to 1, and they take no other."
            )
        if prior.family == "dirichlet":
            return replace(self, prior=prior)
        if self.is_linked and self.link.function == "log" and prior.family == "lognormal":
            return replace(self, prior=Prior("normal", prior.arguments, on_link=True))
        usual = Prior(lower=self.link.lower, upper=self.link.upper) if default.on_link else default
        least, most = self.limits or (usual.lower, usual.upper)
        lower = max(prior.lower, least) if math.isfinite(prior.lower) else usual.lower
        upper = min(prior.upper, most) if math.isfinite(prior.upper) else usual.upper
        if lower >= upper:
            raise DataError(f"The prior for {self.name} lies outside its range, which is {usual}.")
        return replace(self, prior=replace(prior, lower=lower, upper=upper))


@dataclass(frozen=True)
class Parameters:
    """A parameter vector. Arrays of `values` have it along their last axis.

    A model that needs to say more about its vector extends this record.
    """

    items: tuple[Parameter, ...]

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Parameter]:
        return iter(self.items)

    def __getitem__(self, name: str) -> Parameter:
        return self.items[self.index[name]]

    @cached_property
    def names(self) -> list[str]:
        return [item.name for item in self.items]

    @cached_property
    def index(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    def positions(self, role: Role) -> list[int]:
        return [position for position, item in enumerate(self.items) if item.role is role]

    @cached_property
    def population(self) -> Integers:
        """The positions of all but the group effects."""
        return np.flatnonzero([item.role is not Role.GROUP_EFFECT for item in self.items])

    @property
    def priors(self) -> dict[str, Prior]:
        return {item.name: item.prior for item in self.items if item.prior is not None}

    @property
    def fixed(self) -> dict[str, float]:
        """The values of those that are held."""
        held = (item for item in self.items if item.fixed is not None)
        return {item.name: float(item.value(np.float64(item.fixed))) for item in held}  # type: ignore[arg-type]

    def named(self, values: Floats) -> dict[str, Floats]:
        """Each parameter as users see it."""
        columns = zip(self.items, np.moveaxis(values, -1, 0), strict=True)
        return {item.name: item.value(column) for item, column in columns}

    def find(self, name: str, argument: str) -> list[int]:
        """The positions that a name or an alias means, which a user gave in `argument`."""
        if name in self.index:
            return [self.index[name]]
        if found := [at for at, item in enumerate(self.items) if name in item.aliases]:
            return found
        known = [item.name for item in self.items if item.role is not Role.GROUP_EFFECT]
        close = get_close_matches(str(name), known, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else f"It has {', '.join(known[:30])}."
        raise DataError(f"{argument} names {name!r}, which this model does not have. {hint}")

    def overlay(self, values: Floats, named: Mapping[str, float], argument: str) -> Floats:
        """A copy of `values` with those that a user named. Only a link can refuse one."""
        values = values.copy()
        for name, value in named.items():
            for position in self.find(name, argument):
                item = self.items[position]
                entry = item.checked_entry(value, argument) if item.is_linked else value
                values[..., position] = entry
        return values

    def changed(self, items: Iterable[Parameter]) -> Self:
        """With these in place of those of the same names."""
        new = {item.name: item for item in items}
        return replace(self, items=tuple(new.get(x.name, x) for x in self.items)) if new else self

    def with_priors(self, given: Mapping[str, object]) -> Self:
        """With users' priors. The name of one parameter prevails over that of a set."""
        found = {name: self.find(name, "priors") for name in given}
        widest_first = sorted(given, key=lambda name: (name in self.index, -len(found[name])))
        texts = {position: given[name] for name in widest_first for position in found[name]}
        return self.changed(self.items[at].with_prior(text) for at, text in texts.items())

    def with_fixed(self, given: Mapping[str, float]) -> Self:
        held = []
        for name, value in given.items():
            for item in (self.items[position] for position in self.find(name, "fixed")):
                if item.prior is None:
                    raise DataError(f"fixed names {item.name}, which cannot be set one by one.")
                held.append(replace(item, fixed=item.checked_entry(value, "fixed")))
        return self.changed(held)


def require_numbers(argument: str, values: object) -> dict[str, float]:
    """A copy of a mapping from parameter names to finite numbers."""
    if not isinstance(values, Mapping):
        raise DataError(
            f"{argument} must map parameter names to numbers, as in {{'duration': 80}}."
        )
    for name, value in values.items():
        if not isinstance(value, Real) or not math.isfinite(value):
            raise DataError(f"{argument} gives {value!r} for {name!r}, which is not a number.")
    return {name: float(value) for name, value in values.items()}
