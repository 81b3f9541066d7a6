"""The names and positions of a model's parameters, and the timing that they imply."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches

import numpy as np
import polars as pl

from phenomolt.arrays import Floats
from phenomolt.findings import DataError
from phenomolt.formulas import Design, GroupTerm
from phenomolt.molt.native import Predictor
from phenomolt.molt.progress import Timing
from phenomolt.molt.variant import Variant


@dataclass(frozen=True)
class GroupParameters:
    """The positions of one group term's parameters. Each effect's levels are consecutive."""

    part: str
    term: GroupTerm
    sds: list[int]
    correlations: list[int]
    firsts: list[int]

    def levels(self, effect: int) -> slice:
        return slice(self.firsts[effect], self.firsts[effect] + len(self.term.levels))


class Parameters:
    """A model's parameter vector. Arrays of `values` have the shape (draws, parameters).

    Values are as users see them, except that capture weights are held as logarithms.
    """

    def __init__(self, variant: Variant, designs: Mapping[str, Design], anchor: str) -> None:
        self.variant, self.designs, self.anchor = variant, designs, anchor
        self.names: list[str] = []
        self.coefficients: dict[str, list[int]] = {}
        for part, design in designs.items():
            self._add(part)
            prefix = self._prefix(part)
            self.coefficients[part] = [self._add(f"{prefix}:{name}") for name in design.names]
        if variant.recaptures:
            self._add("residual_sd")
        if variant.vary_duration:
            self._add("duration_sd")
            self._add("correlation")
        self.cuts = [self._add(f"cut[{number + 1}]") for number in range(variant.cuts)]
        estimated = (name for name in variant.capture_weights if isinstance(name, str))
        self.weights = [self._add(name) for name in estimated]
        self.groups = [
            self._add_group(part, term)
            for part, design in designs.items()
            for term in design.groups
        ]
        self.index = {name: position for position, name in enumerate(self.names)}
        if len(self.index) < len(self.names):
            twice = next(name for name in self.names if self.names.count(name) > 1)
            raise DataError(f"The formulas give the parameter {twice!r} twice. Remove one term.")

    def _prefix(self, part: str) -> str:
        return {"start": self.anchor, "sd": "log_sd"}.get(part, part)

    def _add(self, name: str) -> int:
        self.names.append(name)
        return len(self.names) - 1

    def _add_group(self, part: str, term: GroupTerm) -> GroupParameters:
        prefix, effects = self._prefix(part), term.effects
        sds = [self._add(f"{prefix}:sd({effect}|{term.name})") for effect in effects]
        correlations = [
            self._add(f"{prefix}:cor({first},{second}|{term.name})")
            for row, second in enumerate(effects)
            for first in effects[:row]
        ]
        firsts = []
        for effect in effects:
            firsts.append(len(self.names))
            self.names += [f"{prefix}:{effect}|{term.name}[{level}]" for level in term.levels]
        return GroupParameters(part, term, sds, correlations, firsts)

    @property
    def level_names(self) -> list[str]:
        """The group effects of single levels, which summaries leave out."""
        spans = (group.levels(effect) for group in self.groups for effect in range(len(group.sds)))
        return [name for span in spans for name in self.names[span]]

    def position(self, name: str, argument: str) -> int:
        """The position of a name that a user gave in `argument`."""
        if name not in self.index:
            levels = set(self.level_names)
            known = [other for other in self.names if other not in levels]
            close = get_close_matches(str(name), known, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"It has {', '.join(known[:30])}."
            raise DataError(f"{argument} names {name!r}, which this model does not have. {hint}")
        return self.index[name]

    def overlay(self, values: Floats, named: Mapping[str, float], argument: str) -> Floats:
        """A copy of `values` with the parameters that a user named."""
        values = values.copy()
        for name, value in named.items():
            position = self.position(name, argument)
            if position in self.weights and value <= 0:
                raise DataError(f"{argument} gives {value:g} for {name}, which must be positive.")
            values[..., position] = np.log(value) if position in self.weights else value
        return values

    def named(self, values: Floats) -> dict[str, Floats]:
        """Every parameter along the last axis, and the quantities derived from them."""
        named = dict(zip(self.names, np.moveaxis(values, -1, 0), strict=True))
        for position in self.weights:
            named[self.names[position]] = np.exp(values[..., position])
        named["midpoint"] = named["start"] + named["duration"] / 2
        named["end"] = named["start"] + named["duration"]
        if self.variant.recaptures == "joint":
            named["total_sd"] = np.hypot(named["sd"], named["residual_sd"])
        return named

    def predictors(self, covariates: pl.DataFrame, group_effects: bool = True) -> list[Predictor]:
        """For start, duration and sd on these rows. An unseen level of a grouping has no effect."""
        built = []
        for part, design in self.designs.items():
            matrix = design.encode(covariates).T if design.names else np.empty((0, 0))
            columns = list(zip(self.coefficients[part], matrix, strict=True))
            lookups = []
            for group in self.groups:
                if group_effects and group.part == part:
                    codes, effects = group.term.encode(covariates)
                    levels = np.maximum(codes, 0).astype(np.uint32)
                    lookups += [
                        (levels + first, column * (codes >= 0))
                        for first, column in zip(group.firsts, effects.T, strict=True)
                    ]
            built.append(Predictor(self.index[part], None, columns, lookups))
        if self.anchor == "midpoint":
            start, duration, _ = built
            built[0] = replace(
                start,
                columns=start.columns + [(at, -0.5 * x) for at, x in duration.columns],
                lookups=start.lookups + [(at, -0.5 * x) for at, x in duration.lookups],
            )
        return built

    def timing(self, values: Floats, predictors: list[Predictor], rows: int) -> Timing:
        """The population's timing, as arrays that broadcast to (draws, rows)."""
        start, duration, log_sd = (predictor.effects(values, rows) for predictor in predictors)

        def column(name: str) -> Floats:
            return values[:, [self.index[name]]] if name in self.index else np.zeros((1, 1))

        is_joint = self.variant.recaptures == "joint"
        return Timing(
            start=column("start") + start,
            duration=column("duration") + duration,
            sd=column("sd") * np.exp(log_sd),
            residual_sd=column("residual_sd") * is_joint,
            duration_sd=column("duration_sd"),
            correlation=column("correlation"),
        )

    def capture_weights(self, values: Floats) -> Floats:
        """(draws, pieces): for old animals, each bin of `variant.capture_edges`, and new ones."""
        pieces = [
            np.exp(values[:, self.index[w]]) if isinstance(w, str) else np.full(len(values), w)
            for w in self.variant.capture_weights
        ]
        return np.stack(pieces, axis=1, dtype=float)
