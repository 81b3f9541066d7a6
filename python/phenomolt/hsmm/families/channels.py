"""Emission families. The densities of the built-in ones are in Rust."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np

from phenomolt.arrays import Flags, Floats
from phenomolt.findings import DataError
from phenomolt.hsmm.links import LINKS

MOST_COLUMNS = 20
MOST_LEVELS = 200

_ALIASES = {
    "binary": "bernoulli",
    "gaussian": "normal",
    "mvnormal": "normal",
    "nbinom": "negative_binomial",
    "negbin": "negative_binomial",
    "t": "student_t",
    "student": "student_t",
    "vonmises": "von_mises",
    "log_normal": "lognormal",
}


@dataclass(frozen=True)
class Family:
    """An emission family of your own.

    `parameters` maps each name to its range: "real", "positive" or "probability".
    `log_density(values, **parameters)` gives the log density of each value, for one state. Missing
    values are left out, and several columns come as a (row, column) array.

    The rest is optional. `estimate(values, weights)` gives rough parameters, as a dict, for the
    fit to start from. `sample(random, size, **parameters)` draws from a NumPy generator.
    `support(values)` says which values are possible. `bounds` maps a parameter to its (lower,
    upper) limits, which is how to keep a scale from collapsing to zero.
    """

    name: str
    parameters: Mapping[str, str]
    log_density: Callable[..., Floats] | None = None
    estimate: Callable[[Floats, Floats], Mapping[str, float]] | None = None
    sample: Callable[..., Floats] | None = None
    support: Callable[[Floats], Flags] | None = None
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.parameters or not set(self.parameters.values()) <= set(LINKS):
            raise DataError(
                f"Family {self.name!r} needs parameters that are each 'real', 'positive' or "
                f"'probability', not {dict(self.parameters)}."
            )


def _is_count(values: Floats) -> Flags:
    return (values >= 0) & (values == np.floor(values)) & (values < 2**53)


def _sample_beta(
    random: np.random.Generator, size: int, mean: float, precision: float, **shares: float
) -> Floats:
    values, chance = (
        random.beta(mean * precision, (1 - mean) * precision, size),
        random.random(size),
    )
    return np.where(chance < shares["zero"], 0, np.where(chance > 1 - shares["one"], 1, values))


def _sample_negative_binomial(
    random: np.random.Generator, count: int, /, mean: float, size: float
) -> Any:
    return random.negative_binomial(size, size / (size + mean), count)


BUILT_IN = {
    family.name: family
    for family in [
        Family(
            "bernoulli",
            {"p": "probability"},
            sample=lambda random, size, p: random.binomial(1, p, size),
            support=lambda values: (values == 0) | (values == 1),
        ),
        Family(
            "poisson",
            {"rate": "positive"},
            sample=lambda random, size, rate: random.poisson(rate, size),
            support=_is_count,
        ),
        Family(
            "negative_binomial",
            {"mean": "positive", "size": "positive"},
            sample=_sample_negative_binomial,
            support=_is_count,
        ),
        Family(
            "normal",
            {"mean": "real", "sd": "positive"},
            sample=lambda random, size, mean, sd=None, covariance=None: (
                random.normal(mean, sd, size)
                if covariance is None
                else random.multivariate_normal(mean, covariance, size, method="cholesky")
            ),
        ),
        Family(
            "student_t",
            {"location": "real", "scale": "positive", "df": "positive"},
            sample=lambda random, size, location, scale, df: (
                location + scale * random.standard_t(df, size)
            ),
        ),
        Family(
            "gamma",
            {"mean": "positive", "shape": "positive"},
            sample=lambda random, size, mean, shape: random.gamma(shape, mean / shape, size),
            support=lambda values: values > 0,
        ),
        Family(
            "beta",
            {"mean": "fraction", "precision": "positive"}
            | dict.fromkeys(["zero", "one", "between"], "share"),
            sample=_sample_beta,
            support=lambda values: (values >= 0) & (values <= 1),
        ),
        Family(
            "von_mises",
            {"mean": "real", "concentration": "positive"},
            sample=lambda random, size, mean, concentration: random.vonmises(
                mean, concentration, size
            ),
            # A little over one turn, since 2π is often rounded up.
            support=lambda values: abs(values) <= 6.3,
        ),
        Family(
            "categorical",
            {"p": "share"},
            sample=lambda random, size, p: random.choice(len(p), size, p=p),
        ),
    ]
}

_SUPPORTS = {
    "bernoulli": "0 or 1",
    "poisson": "whole numbers from 0",
    "negative_binomial": "whole numbers from 0",
    "gamma": "numbers above 0; blank exact zeros, or add a small amount to them",
    "beta": "numbers from 0 to 1; divide percentages by 100",
    "von_mises": "angles in radians; convert degrees first",
}


def standard_name(name: object) -> str:
    folded = str(name).strip().lower().replace("-", "_").replace(" ", "_")
    return _ALIASES.get(folded, folded)


@dataclass(frozen=True)
class Channel:
    """One or more columns that share a family. `levels` are those of a categorical one."""

    columns: tuple[str, ...]
    family: Family
    levels: tuple[str, ...] = ()

    @classmethod
    def of(cls, key: Any, family: str | Family) -> "Channel":
        columns = (key,) if isinstance(key, str) else tuple(key)
        if not isinstance(family, Family):
            if standard_name(family) not in BUILT_IN:
                raise DataError(
                    f"Channel {key!r} has the unknown family {family!r}. "
                    f"Choose from {', '.join(BUILT_IN)}, or give an hsmm.Family."
                )
            family = BUILT_IN[standard_name(family)]
        channel = cls(columns, family)
        if len(columns) > 1 and channel.kind not in ("normal", "custom"):
            raise DataError(f"Channel {key!r} has several columns, which only 'normal' can take.")
        if not 1 <= len(columns) <= MOST_COLUMNS:
            raise DataError(f"A channel has from 1 to {MOST_COLUMNS} columns, not {len(columns)}.")
        return channel

    @property
    def kind(self) -> str:
        return self.family.name if BUILT_IN.get(self.family.name) is self.family else "custom"

    @property
    def key(self) -> str | tuple[str, ...]:
        return self.columns[0] if len(self.columns) == 1 else self.columns

    @property
    def label(self) -> str:
        return ":".join(self.columns)

    @property
    def is_joint(self) -> bool:
        return self.kind == "normal" and len(self.columns) > 1

    @property
    def support_text(self) -> str:
        return _SUPPORTS.get(self.kind, "other values")

    def parameters(self) -> list[tuple[str, str]]:
        """The name and link of each of one state's coordinates."""
        if self.kind == "categorical":
            return [(f"{self.label}.p_{level}", "share") for level in self.levels]
        if not self.is_joint:
            return [(f"{self.label}.{name}", link) for name, link in self.family.parameters.items()]
        pairs = sorted(combinations(range(len(self.columns)), 2), key=lambda pair: pair[::-1])
        return [
            *((f"{column}.mean", "real") for column in self.columns),
            *((f"{column}.sd", "positive") for column in self.columns),
            *(
                (f"{self.columns[a]}:{self.columns[b]}.correlation", "correlation")
                for a, b in pairs
            ),
        ]


def parse_channels(channels: Any) -> tuple[Channel, ...]:
    if not isinstance(channels, Mapping) or not channels:
        raise DataError(
            "`channels` must map columns to families, such as "
            '{"dives": "poisson", ("dx_km", "dy_km"): "normal"}.'
        )
    parsed = tuple(Channel.of(key, family) for key, family in channels.items())
    columns = [column for channel in parsed for column in channel.columns]
    for column in columns:
        if not isinstance(column, str) or columns.count(column) > 1:
            raise DataError(f"`channels` must name each column once, as text; see {column!r}.")
    return parsed


class Callbacks:
    """What Rust calls for a user's family. An exception waits in `errors` until Rust returns."""

    def __init__(self, family: Family, values: Floats, errors: list[BaseException]) -> None:
        self._family, self._errors = family, errors
        self._present = ~np.isnan(values).any(axis=1)
        self._values = values[self._present, 0] if values.shape[1] == 1 else values[self._present]
        self._links = {name: LINKS[link] for name, link in family.parameters.items()}
        spread = float(self._values.std()) if self._values.size else 0.0
        self.scales = [
            spread or 1.0 if link == "real" else 1.0 for link in family.parameters.values()
        ]

    def log_density(self, coordinates: Floats) -> Floats | None:
        return self._guarded(self._log_density, coordinates)

    def estimate(self, weights: Floats) -> Floats | None:
        return self._guarded(self._estimate, weights[self._present])

    def _guarded(self, work: Callable[[Floats], Floats | None], argument: Floats) -> Floats | None:
        if self._errors:
            return None
        try:
            with np.errstate(all="ignore"):
                return work(argument)
        except BaseException as error:
            self._errors.append(error)
            return None

    def _log_density(self, coordinates: Floats) -> Floats:
        if self._family.log_density is None:
            raise DataError(
                f"Family {self._family.name!r} has no `log_density`. A saved fit holds no code, so "
                "after loading one, pass the family to `fit.model.with_families(...)`."
            )
        pairs = zip(self._links.items(), coordinates, strict=True)
        parameters = {name: float(link.to_value(value)) for (name, link), value in pairs}
        given = np.asarray(self._family.log_density(self._values, **parameters), dtype=float)
        if given.shape != self._values.shape[:1]:
            raise DataError(
                f"The `log_density` of family {self._family.name!r} must return one number for "
                f"each of {len(self._values)} rows, not an array of shape {given.shape}."
            )
        logs = np.zeros(self._present.size)
        logs[self._present] = np.where(given < np.inf, given, -np.inf)
        return logs

    def _estimate(self, weights: Floats) -> Floats | None:
        if self._family.estimate is None or not weights.sum() > 0:
            return None
        estimate = self._family.estimate(self._values, weights)
        return np.array(
            [link.to_coordinate(estimate.get(name, np.nan)) for name, link in self._links.items()],
            dtype=float,
        )
