"""What a molt likelihood is most nearly quadratic in."""

import numpy as np

from phenomolt.modeling.expansion import Features
from phenomolt.modeling.parameters import Role
from phenomolt.molt.spec.parameters import MoltParameters

_RATES = ("stray_active", "stray_old", "stray_new", "swapped", "slipped", "suspended_after")
# Single records show only variances, covariances and the shape of the starts' independent part.
_PRODUCTS = (
    ("residual_sd", "residual_sd"),
    ("duration_sd", "duration_sd"),
    ("duration_sd", "correlation"),
    ("correlation", "correlation"),
    ("correlation", "correlation", "skew"),
    ("correlation", "correlation", "tails"),
)


def molt_features(parameters: MoltParameters) -> Features:
    scales = np.ones(len(parameters))
    for regression in parameters.regressions.values():
        scales[regression.coefficients] = 1 / regression.design.scales
    free = {
        item.name: position
        for position, item in enumerate(parameters)
        if item.fixed is None and item.role is not Role.GROUP_EFFECT
    }
    return Features(
        scales,
        roots=[free[name] for name in _RATES if name in free],
        products=[[free[x] for x in names] for names in _PRODUCTS if free.keys() >= set(names)],
    )
