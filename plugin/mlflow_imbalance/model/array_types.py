"""Names the types of NumPy arrays that annotations use."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# float64 throughout, but NumPy types a weighted `bincount` as integers.
Floats = NDArray[Any]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
