"""Names for the array types."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# float64 throughout, but NumPy types a weighted `bincount` as integers.
Floats = NDArray[Any]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
