"""The columns that one numeric variable becomes. Each basis is plain data, so a fit can save it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from phenomolt.arrays import Floats
from phenomolt.formulas.calls import MAX_BASIS_SIZE


@dataclass(frozen=True)
class Line:
    unit: float

    def __call__(self, x: Floats) -> Floats:
        return x[:, None] / self.unit

    def to_json(self) -> dict[str, Any]:
        return {"kind": "line", "unit": self.unit}


@dataclass(frozen=True)
class Polynomials:
    """Each column of `coefficients` combines the Legendre polynomials from `low` to `high`."""

    low: float
    high: float
    coefficients: Floats

    @classmethod
    def uncorrelated(cls, values: Floats, degree: int) -> "Polynomials":
        """Over these values, and each with an SD of 1."""
        distinct, counts = np.unique(values, return_counts=True)
        legendre = cls(distinct[0], distinct[-1], np.eye(degree + 1))
        weighted = legendre(distinct) * np.sqrt(counts / len(values))[:, None]
        triangle = np.linalg.qr(weighted, mode="r")
        coefficients = np.linalg.inv(triangle) * np.sign(np.diag(triangle))
        return cls(legendre.low, legendre.high, np.ascontiguousarray(coefficients[:, 1:]))

    def __call__(self, x: Floats) -> Floats:
        scaled = (2 * x - self.low - self.high) / (self.high - self.low)
        degree = len(self.coefficients) - 1
        return np.polynomial.legendre.legvander(scaled, degree) @ self.coefficients

    def to_json(self) -> dict[str, Any]:
        ends = [self.low, self.high]
        return {"kind": "polynomials", "ends": ends, "coefficients": self.coefficients.tolist()}


@dataclass(frozen=True)
class Splines:
    """A spline basis without its constant, which runs straight beyond its knots."""

    knots: Sequence[float]
    degree: int
    is_natural: bool

    @cached_property
    def _curves(self) -> Any:
        from scipy.interpolate import BSpline, CubicSpline

        count = len(self.knots)
        if self.is_natural:
            return CubicSpline(self.knots, np.eye(count)[:, 1:], bc_type="natural")
        padded = np.pad(self.knots, self.degree, mode="edge")
        return BSpline(padded, np.eye(count + self.degree - 1)[:, 1:], self.degree)

    def __call__(self, x: Floats) -> Floats:
        inside = np.clip(x, self.knots[0], self.knots[-1])
        columns, beyond = self._curves(inside), inside != x
        columns[beyond] += (x - inside)[beyond, None] * self._curves(inside[beyond], 1)
        return columns

    def to_json(self) -> dict[str, Any]:
        kind = "natural_splines" if self.is_natural else "b_splines"
        return {"kind": kind, "knots": list(self.knots), "degree": self.degree}


Basis = Line | Polynomials | Splines


def restore_basis(saved: Mapping[str, Any]) -> Basis:
    match saved:
        case {"kind": "line", "unit": unit}:
            return Line(float(unit))
        case {"kind": "polynomials", "ends": [low, high], "coefficients": coefficients}:
            return Polynomials(float(low), float(high), np.array(coefficients, dtype=float))
        case {"kind": "natural_splines" | "b_splines" as kind, "knots": knots, "degree": degree}:
            if degree <= MAX_BASIS_SIZE and len(knots) <= MAX_BASIS_SIZE + 1:
                return Splines(list(map(float, knots)), int(degree), kind == "natural_splines")
    raise ValueError(f"it has the unknown basis {saved!r:.60}")
