"""Families for the length of a stay. Their probabilities are computed in Rust."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from phenomolt import _core
from phenomolt.arrays import Floats
from phenomolt.findings import DataError
from phenomolt.hsmm.families.channels import standard_name

LONGEST_TYPICAL_STAY = 10**8

PARAMETERS = {
    "poisson": {"rate": "positive"},
    "negative_binomial": {"mean": "positive", "size": "positive"},
    "gamma": {"mean": "positive", "shape": "positive"},
    "lognormal": {"meanlog": "real", "sdlog": "positive"},
    "logarithmic": {"p": "fraction"},
    "geometric": {"p": "fraction"},
    "nonparametric": {},
}


def sojourn_name(name: object) -> str:
    if standard_name(name) not in PARAMETERS:
        raise DataError(f"`sojourn` must be one of {', '.join(PARAMETERS)}, not {name!r}.")
    return standard_name(name)


@dataclass(frozen=True)
class Sojourn:
    """One state's family and shortest stay.

    A nonparametric one has a weight at each of `knots` lengths, `spacing` steps apart and joined
    by straight lines. Past the last, the weight falls by the factor `decay` at each step.
    """

    family: str
    shortest: int = 1
    knots: int = 0
    spacing: int = 1
    decay: float = 0.0

    @property
    def parts(self) -> Any:
        return (self.family, self.shortest, self.knots, self.spacing, self.decay)

    def parameters(self) -> list[tuple[str, str]]:
        """The name and link of each coordinate."""
        lengths = self.shortest + self.spacing * np.arange(self.knots)
        return [(f"sojourn.weight_{length}", "share") for length in lengths] or [
            (f"sojourn.{name}", link) for name, link in PARAMETERS[self.family].items()
        ]

    def pmf(self, coordinates: Floats, longest: int) -> Floats:
        """The probability of each length from 1 to `longest`."""
        return _core.describe_sojourn(self.parts, coordinates.tolist(), longest)[0][1:]

    def mean(self, coordinates: Floats) -> float:
        if self.family == "poisson":
            return self.shortest + float(np.exp(coordinates[0]))
        return _core.describe_sojourn(self.parts, coordinates.tolist(), 1)[1]

    def survival(self, coordinates: Floats, longest: int, *, incomplete: bool = False) -> Floats:
        """Pr(length > u) for u from 1 to `longest`; if `incomplete`, of what remains of a stay."""
        beyond = 1 - np.cumsum(self.pmf(coordinates, longest))
        if incomplete:
            return 1 - np.cumsum(np.append(1, beyond[:-1])) / self.mean(coordinates)
        return beyond
