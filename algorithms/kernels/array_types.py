"""Type aliases for kernel arrays. This module avoids importing Numba, which is slow."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Float64Array = NDArray[np.float64]
Float32Array = NDArray[np.float32]
Int64Array = NDArray[np.int64]
StructuredArray = np.ndarray[Any, Any]
"""A structured array."""
StructuredRow = Any
"""One element of a structured array."""
