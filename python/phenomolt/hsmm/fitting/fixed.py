"""The parameters that a user holds in place."""

from collections.abc import Mapping

import numpy as np

from phenomolt.arrays import Floats
from phenomolt.findings import DataError
from phenomolt.hsmm.families.constraints import SMALLEST_MOVE, Constraint
from phenomolt.hsmm.families.given import as_numbers
from phenomolt.hsmm.spec.structure import Structure
from phenomolt.modeling.links import SHARE
from phenomolt.modeling.parameters import Role

# Fixed probabilities may miss a sum of 1 by this much.
_ROUNDING = 1e-5


def fix(
    structure: Structure, base: Floats, constraints: list[Constraint], fixed: Mapping[str, object]
) -> frozenset[Role]:
    """Change `base` and `constraints`, and return what was fixed. None keeps what `base` has."""
    parameters, held, changed = structure.parameters, set(), set()
    for name, given in fixed.items():
        positions = parameters.find(name, "fixed")
        held.update(positions)
        if given is None:
            continue
        values = as_numbers(given, f"The fixed value of {name!r}").ravel()
        if len(values) not in (1, len(positions)):
            raise DataError(
                f"`fixed` has {len(values)} values for {name!r}, which takes {len(positions)}."
            )
        changed.update(positions)
        for at, value in zip(positions, np.resize(values, len(positions)), strict=True):
            item = parameters.items[at]
            if item.role is Role.TRANSITION and value > 0 and base[at] == -np.inf:
                raise DataError(
                    f"`fixed` gives {item.name} a probability, but that move is not allowed."
                )
            base[at] = item.checked_entry(value, "fixed")
    for at in held:
        constraints[at] = constraints[at].held()
    for _, sojourn, span in structure.sojourn_blocks():
        sojourn.require_summable(base[span])
        if sojourn.knots == 1 and span.start in held:
            raise DataError("A nonparametric sojourn can be fixed only if `init` is such a model.")
    for simplex in structure.simplices:
        _rebalance(structure, base, constraints, simplex)
    _require_whole_correlations(structure, base, changed)
    return frozenset(parameters.items[at].role for at in held)


def _rebalance(
    structure: Structure, base: Floats, constraints: list[Constraint], simplex: list[int]
) -> None:
    """Give the free shares what the fixed ones leave."""
    if not np.isfinite(base[simplex]).any():
        return
    free = [at for at in simplex if constraints[at].is_free]
    left = 1 - np.exp(base[[at for at in simplex if not constraints[at].is_free]]).sum()
    if left < -_ROUNDING or (left > _ROUNDING and not free):
        names = ", ".join(structure.parameters.names[at] for at in simplex)
        raise DataError(f"The fixed values keep {names} from summing to 1.")
    shares = np.maximum(np.exp(base[free]), SMALLEST_MOVE)
    base[free] = SHARE.apply(shares / shares.sum() * max(left, 0))
    for at in free:
        constraints[at] = constraints[at].held(left <= _ROUNDING)


def _require_whole_correlations(structure: Structure, base: Floats, changed: set[int]) -> None:
    """Past two columns, the coordinates are of partial correlations, and those agree only at 0."""
    for _, channel, span in structure.channel_blocks():
        own = range(span.start, span.stop)[channel.family.correlations(len(channel.columns))]
        is_zero = changed.issuperset(own) and not base[own].any()
        if len(own) > 1 and changed.intersection(own) and not is_zero:
            raise DataError(
                f"With more than two columns, the correlations of {channel.label!r} can "
                "be fixed only all at 0, or all at the values of `init`."
            )
