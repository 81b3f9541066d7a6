"""What the days on which an animal was not caught say about its start.

`rust/molt/src/effort` has the mathematics.
"""

from dataclasses import dataclass, replace

from phenomolt import _core
from phenomolt.arrays import Floats, Numbers
from phenomolt.molt.density.likelihood import Likelihood


@dataclass(frozen=True)
class Effort:
    """What sampling effort adds to the timing of each pattern.

    `offsets` is (3, patterns), for the start, the duration and log sd. That of the start follows
    some `parameters` to first order, so that intervals include its uncertainty: `slopes` has
    a row for each.
    """

    offsets: Floats
    parameters: list[int]
    slopes: Floats

    def applied_to(self, likelihood: Likelihood) -> Likelihood:
        start, duration, sd = likelihood.predictors
        columns = [*start.columns, *zip(self.parameters, self.slopes, strict=True)]
        start = replace(start, offset=self.offsets[0], columns=columns)
        variant = likelihood.parameters.variant
        # With levels, every distinct duration costs a table, and this offset is a few hours.
        if variant.vary_duration and not variant.levels:
            duration = replace(duration, offset=self.offsets[1])
        return replace(
            likelihood, predictors=[start, duration, replace(sd, offset=self.offsets[2])]
        )


def estimate_effort(likelihood: Likelihood, season: Numbers, values: Floats) -> Effort:
    """At `values`, of shape (1, parameters), for a likelihood that has no effort yet."""
    return Effort(*_core.molt_effort(likelihood.description, likelihood.seen, season, values[0]))
