import numpy as np
from numpy.typing import ArrayLike, NDArray

from phenomolt.arrays import Floats, Numbers
from phenomolt.molt.density import native

from ._inference import Density
from ._model import Layout

class MoltLikelihood:
    def __new__(cls, model: native.Model, records: native.Observations) -> MoltLikelihood: ...
    def posterior(self, layout: Layout) -> Density: ...
    def evaluate(self, parameters: Floats) -> Floats: ...
    def pointwise(self, parameters: Floats) -> Floats: ...
    def animal_starts(self, parameters: Floats) -> Floats: ...

class MoltTiming:
    """When animals molt. `values` is (draws, parameters), and results are (draws, patterns)."""

    def __new__(cls, model: native.Model, values: Floats) -> MoltTiming: ...
    @property
    def start(self) -> Floats: ...
    @property
    def duration(self) -> Floats: ...
    @property
    def sd(self) -> Floats: ...
    def day_at(self, progress: float) -> Floats:
        """The mean day on which animals reach this progress."""
    def sd_at(self, progress: float) -> Floats:
        """The SD of the days on which records show this progress. At 0 it is `total_sd`."""
    def deviate(self, pattern: Numbers, day: Floats, progress: ArrayLike) -> Floats:
        """For one draw: by how many SDs each record is later than its pattern's mean."""
    def distribution(self, day: Floats, *, caught: bool) -> MoltDistribution:
        """Of progress on each pattern's day, among the animals `caught` or else among all."""

class MoltDistribution:
    """Probabilities and means of progress. Arrays are (draws, patterns)."""

    @property
    def old(self) -> Floats: ...
    @property
    def active(self) -> Floats: ...
    @property
    def new(self) -> Floats: ...
    def mean_score(self) -> Floats:
        """The mean of progress clipped to 0–1."""
    def up_to(self, progress: ArrayLike) -> Floats:
        """Pr(x ≤ progress), for progress from 0 to 1 that may differ by draw or pattern."""

def molt_effort(
    model: native.Model,
    records: native.Observations,
    season: Numbers,
    parameters: Floats,
) -> tuple[Floats, list[int], Floats]:
    """The fields of `molt.density.effort.Effort`."""

def molt_capture_bands(animal: Numbers) -> NDArray[np.uint8]:
    """For each record, a number shared by the animals that were caught about equally often."""

def molt_distinct_units(records: native.Observations) -> Numbers: ...
