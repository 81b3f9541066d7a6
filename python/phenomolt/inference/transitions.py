"""The records that Python and the compiled sampler exchange, one for each transition.

Every field is a float, so that an array of records is also a matrix. XLA is faster with one matrix
than with an array for each field.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

Transitions = NDArray[np.void]


@cache
def plan_type(width: int) -> np.dtype[np.void]:
    """All the randomness of a transition. Padding gets no momentum, so it never moves."""
    return np.dtype(
        [("momentum", float, (width,)), ("step_size", float), ("steps", float), ("seed", float)]
    )


@cache
def result_type(width: int) -> np.dtype[np.void]:
    """Where a transition ended, and how it went. `divergent` and `blocked` are 0 or 1.

    A blocked trajectory coasted into an impossible region, and does not count as divergent.
    """
    vectors = [(name, float, (width,)) for name in ("position", "gradient")]
    numbers = [(name, float) for name in ("acceptance", "divergent", "blocked", "steps")]
    return np.dtype([*vectors, *numbers])


def column_count(record: np.dtype[np.void]) -> int:
    return record.itemsize // np.dtype(float).itemsize
