"""The distribution of progress on a day, from the Rust likelihood."""

from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import ArrayLike, NDArray

from phenomolt import _core
from phenomolt.arrays import Floats
from phenomolt.modeling.native import Predictor
from phenomolt.molt.spec.parameters import MoltParameters


@dataclass(frozen=True)
class Timing:
    """When a population molts. The arrays broadcast against each other."""

    start: Floats
    duration: Floats
    sd: Floats
    residual_sd: Floats
    duration_sd: Floats
    correlation: Floats

    @property
    def total_sd(self) -> Floats:
        """The spread of the starts that single records imply."""
        return np.hypot(self.sd, self.residual_sd)

    def of(self, rows: NDArray[np.integer]) -> "Timing":
        """Of one draw by pattern, the timing of each of these patterns."""
        parts = (getattr(self, part.name)[0] for part in fields(self))
        return Timing(*(part if len(part) == 1 else part[rows] for part in parts))

    def log_probability(self, day: ArrayLike, lower: float, upper: float) -> Floats:
        """log Pr(lower < progress ≤ upper) in the population. Either end may be infinite."""
        shape, spread = flatten(
            np.asarray(day) - self.start,
            self.duration,
            self.sd**2 + self.residual_sd**2,
            self.correlation * self.sd * self.duration_sd,
            self.duration_sd**2,
        )
        return _core.molt_log_progress_between(lower, upper, spread).reshape(shape)

    def deviate(self, day: ArrayLike, progress: ArrayLike) -> Floats:
        """By how many SDs an animal at `progress` on `day` is later than the population's mean."""
        share = np.asarray(progress)
        lag = share * self.duration_sd
        variance = self.sd**2 + self.residual_sd**2 + lag * (2 * self.correlation * self.sd + lag)
        return (np.asarray(day) - self.start - share * self.duration) / np.sqrt(variance)


def timing_at(
    parameters: MoltParameters, values: Floats, predictors: list[Predictor], rows: int
) -> Timing:
    """The population's timing, as arrays that broadcast to (draws, rows)."""
    start, duration, log_sd = (predictor.effects(values, rows) for predictor in predictors)
    index = parameters.index

    def column(name: str) -> Floats:
        return values[:, [index[name]]] if name in index else np.zeros((1, 1))

    return Timing(
        start=column("start") + start,
        duration=column("duration") + duration,
        sd=column("sd") * np.exp(log_sd),
        residual_sd=column("residual_sd") * (parameters.variant.recaptures == "joint"),
        duration_sd=column("duration_sd"),
        correlation=column("correlation"),
    )


def capture_weights(parameters: MoltParameters, values: Floats) -> Floats:
    """(draws, pieces): for old animals, each bin of `variant.capture_edges`, and new ones."""
    pieces = [
        np.exp(values[:, parameters.index[w]]) if isinstance(w, str) else np.full(len(values), w)
        for w in parameters.variant.capture_weights
    ]
    return np.stack(pieces, axis=1, dtype=float)


def flatten(*arrays: ArrayLike) -> tuple[tuple[int, ...], list[Floats]]:
    """The shape that arrays broadcast to, and each as one contiguous column."""
    full = np.broadcast_arrays(*arrays)
    return full[0].shape, [np.array(array, dtype=float, order="C").ravel() for array in full]
