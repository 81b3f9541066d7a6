"""Names for the array types that cross between Python and Rust."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]
Numbers = NDArray[np.uint32]
# A state at each step, counted from 0.
StatePath = NDArray[np.uint8]
