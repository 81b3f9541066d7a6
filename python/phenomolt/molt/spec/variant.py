"""The options of the one likelihood, once nothing is left to choose."""

from dataclasses import dataclass
from itertools import pairwise

from phenomolt.records.records import ACTIVE, INACTIVE, NEW, OLD

# The classes of animal that each type samples.
SAMPLED = {
    1: (OLD, ACTIVE, NEW, INACTIVE),
    2: (OLD, ACTIVE, NEW, INACTIVE),
    12: (OLD, ACTIVE, NEW, INACTIVE),
    3: (ACTIVE,),
    4: (ACTIVE, NEW),
    5: (OLD, ACTIVE),
}
LUMPABLE = (1, 2, 12)
# Bins are narrow at both ends, where behaviour changes fastest and where start and end are read.
# With only ten, a steep curve leaves a bias of half a percent in the duration.
CURVE_EDGES = tuple(
    percent / 100 for percent in (0, 3, 8, 14, 20, 27, 34, 42, 50, 58, 66, 73, 80, 86, 92, 97, 100)
)


@dataclass(frozen=True)
class Levels:
    """Scores as ordered levels, and the departures from the published model that need them.

    Attributes:
        edges: The scores between the active levels, from 0 to 1.
        rough_duration: From the records alone. It scales a prior, and the lattice's `step`.
        step, duration_nodes: The days between the starts that an animal is summed over, and the
            number of durations.
        jump_scales: Of the priors on the change in log capture weight as molt begins and ends.
    """

    edges: tuple[float, ...]
    rough_duration: float
    step: float
    duration_nodes: int
    jump_scales: tuple[float, ...]
    curved: bool = False
    skewed: bool = False
    strays: bool = False
    suspension: bool = False
    stage_dates: bool = False


@dataclass(frozen=True)
class Variant:
    """`recaptures` is None without repeated animals, and `cuts` counts those between stages.

    A model that `is_flexible` is the default. Its `type` says only which classes it samples.
    """

    type: int
    lumped: bool = False
    recaptures: str | None = None
    capture: str = "equal"
    vary_duration: bool = False
    precision: float | None = None
    cuts: int = 0
    curve_edges: tuple[float, ...] = CURVE_EDGES
    levels: Levels | None = None
    is_flexible: bool = False

    @property
    def capture_edges(self) -> tuple[float, ...]:
        return self.curve_edges if self.capture == "curve" else (0.0, 1.0)

    @property
    def capture_weights(self) -> list[str | int]:
        """For old animals, each bin and new animals: 0, 1 or the name of a parameter."""
        weights: list[str | int] = [1, 1, 1]
        if self.capture == "constant":
            weights[1] = "capture_ratio"
        if self.capture == "curve":
            bins = [f"capture_weight[{a:g}-{b:g}]" for a, b in pairwise(self.curve_edges)]
            weights = [1, *bins, 1 if self.lumped else "capture_weight[new]"]
        if self.capture == "curve" and OLD not in SAMPLED[self.type]:
            weights[1] = 1
        for position, kind in ((0, OLD), (-1, NEW)):
            if kind not in SAMPLED[self.type]:
                weights[position] = 0
        return weights

    @property
    def needs_effort(self) -> bool:
        """Whether the days on which an animal was not caught say something about its start."""
        return self.recaptures == "joint" and set(self.capture_weights) != {1}

    def _lacks(self, has_part: object) -> bool:
        """Whether this is a default model without a part that its scores would allow."""
        is_captures = self.levels is not None and not self.levels.stage_dates
        return self.is_flexible and is_captures and self.type != 1 and not has_part

    def __str__(self) -> str:
        levels = self.levels
        features = {
            f"{self.cuts + 3} stages": self.cuts,
            f"{self.recaptures} recaptures": self.recaptures,
            "an estimated capture ratio": self.capture == "constant",
            "an estimated capture curve": self.capture == "curve" and not self.is_flexible,
            "varying durations": self.vary_duration and not self.is_flexible,
            "a curved trajectory": levels and levels.curved and not self.is_flexible,
            "strays": levels and levels.strays and not self.is_flexible,
            "equal capture": self._lacks(self.capture != "equal"),
            "a linear trajectory": self._lacks(levels and levels.curved),
            "no strays": self.is_flexible and levels and not levels.strays,
            "one duration": self.is_flexible and not self.vary_duration,
            "stage dates": levels and levels.stage_dates,
            f"scores ± {self.precision}": self.precision,
        }
        present = ", ".join(text for text, applies in features.items() if applies)
        name = f"{'lumped ' * self.lumped}type {self.type}"
        name = f"{'lumped ' * self.lumped}flexible model" if self.is_flexible else name
        return f"{name} with {present}" if present else name
