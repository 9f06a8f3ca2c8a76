"""Type aliases for the arrays that the package passes around."""

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
IndexArray = NDArray[np.intp]
# Models as bitsets: the last axis has the 64-bit words of one model, with a bit for each free term.
PackedModels = NDArray[np.int64]
