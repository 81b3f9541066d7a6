"""The model arguments, as users give them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from numbers import Real
from typing import Any

from phenomolt.arguments import require_choice
from phenomolt.findings import DataError
from phenomolt.formulas import Formula, parse

PARTS = ("start", "duration", "sd")
_CHOICES: dict[str, tuple[object, ...]] = {
    "type": ("auto", 1, 2, 3, 4, 5, 12),
    "lumped": (None, False, True),
    "recaptures": ("joint", "published"),
    "capture": ("auto", "equal", "constant", "curve"),
    "anchor": ("start", "midpoint"),
    "vary_duration": (False, True),
}


def require_numbers(name: str, values: object) -> dict[str, float]:
    """A copy of a mapping from parameter names to finite numbers."""
    if not isinstance(values, Mapping):
        raise DataError(f"{name} must map parameter names to numbers, as in {{'duration': 80}}.")
    for parameter, value in values.items():
        if not isinstance(value, Real) or not math.isfinite(value):
            raise DataError(f"{name} gives {value!r} for {parameter!r}, which is not a number.")
    return {parameter: float(value) for parameter, value in values.items()}


@dataclass(frozen=True)
class MoltSettings:
    """Everything about a model but its table. `docs/molt-models.md` describes each setting."""

    type: int | str = "auto"
    lumped: bool | None = None
    recaptures: str = "joint"
    capture: str = "auto"
    start: str = "1"
    duration: str = "1"
    sd: str = "1"
    anchor: str = "start"
    vary_duration: bool = False
    precision: float | None = None
    fixed: Mapping[str, float] | None = None
    priors: Mapping[str, str] | str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.type, str) and self.type.isdecimal():
            object.__setattr__(self, "type", int(self.type))
        for name, choices in _CHOICES.items():
            object.__setattr__(self, name, require_choice(name, getattr(self, name), choices))
        if self.fixed is not None:
            object.__setattr__(self, "fixed", require_numbers("fixed", self.fixed))
        precision = self.precision
        if precision is not None and not (isinstance(precision, Real) and 1e-6 <= precision <= 0.5):
            raise DataError(
                "precision is half the width of a score's interval, on a scale of 0 to 1. It must "
                f"lie between 0.000001 and 0.5, but is {precision!r}."
            )
        self.formulas  # noqa: B018  A bad formula should fail before any table is read.

    @classmethod
    def take_from(cls, arguments: dict[str, Any]) -> "MoltSettings":
        """Remove the model arguments from `arguments`, and leave the rest."""
        names = [setting.name for setting in fields(cls) if setting.name in arguments]
        return cls(**{name: arguments.pop(name) for name in names})

    @cached_property
    def formulas(self) -> dict[str, Formula]:
        return {part: parse(getattr(self, part)) for part in PARTS}

    @property
    def columns(self) -> tuple[str, ...]:
        """The table columns that the formulas use."""
        used = (column for formula in self.formulas.values() for column in formula.columns)
        return tuple(dict.fromkeys(used))

    @property
    def label_columns(self) -> set[str]:
        return {name for formula in self.formulas.values() for name in formula.label_columns}

    @property
    def keeps_unscored(self) -> bool:
        return self.type in (1, 12)
