"""Checks of the names and numbers with which users describe a model."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from phenomolt.arrays import Floats
from phenomolt.findings import DataError
from phenomolt.modeling.links import Link


class Named(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def aliases(self) -> tuple[str, ...]: ...


Found = TypeVar("Found", bound=Named)


def find_family(families: Iterable[Found], name: object) -> Found | None:
    folded = str(name).strip().lower().replace("-", "_").replace(" ", "_")
    return next((family for family in families if folded in (family.name, *family.aliases)), None)


def require_names(given: Any, names: Sequence[str], owner: str) -> None:
    if not isinstance(given, Mapping) or set(given) != set(names):
        seen = list(given) if isinstance(given, Mapping) else given
        raise DataError(f"{owner} needs the parameters {names}, not {seen!r}.")


def as_numbers(given: Any, name: str) -> Floats:
    try:
        return np.array(given, dtype=float)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"{name} must be numbers in rows of equal length, not {given!r}."
        ) from error


def as_coordinates(given: Any, link: Link, name: str) -> Floats:
    values = as_numbers(given, name)
    if not np.all(link.allows(values)):
        raise DataError(f"{name} must be {link.domain}, not {given!r}.")
    return np.asarray(link.apply(values))


def as_probabilities(given: Any, name: str, size: int | None = None) -> Floats:
    """Probabilities that sum to 1, give or take rounding."""
    shares = as_numbers(given, name)
    fits = shares.ndim == 1 and size in (None, len(shares))
    if not (fits and (shares >= 0).all() and abs(shares.sum() - 1) < 2e-3):
        raise DataError(
            f"{name} must be {size or 'some'} probabilities that sum to 1, not {given!r}."
        )
    return shares / shares.sum()
