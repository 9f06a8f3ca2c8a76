"""Elementary functions that, unlike the C library's, let a loop vectorise."""

import math

import numpy as np

from stabviz.kernels.compilation import inline

_LOG_2 = math.log(2)


@inline
def compute_exp(x: float) -> float:
    """Return exp(x) to 14 digits, for x up to 700."""
    x = max(x, -700.0)
    power = np.rint(x * (1 / _LOG_2))
    r = x - power * _LOG_2
    r2 = r * r
    high = 1 / 40320 + r * (1 / 362880) + r2 * (1 / 3628800 + r * (1 / 39916800))
    middle = 1 / 24 + r * (1 / 120) + r2 * (1 / 720 + r * (1 / 5040) + r2 * high)
    series = 1 + r + r2 * (1 / 2 + r * (1 / 6) + r2 * middle)
    return series * np.int64(np.int64(np.int32(power) + 1023) << 52).view(np.float64)


@inline
def compute_log1p(x: float) -> float:
    """Return log(1 + x) to 14 digits, for x from 0 to 1, by the series of artanh."""
    is_halved = x > 0.4142
    s = (x - 1 if is_halved else x) / (x + 3 if is_halved else x + 2)
    t = s * s
    high = 1 / 9 + t * (1 / 11 + t * (1 / 13 + t * (1 / 15 + t * (1 / 17))))
    return 2 * s * (1 + t * (1 / 3 + t * (1 / 5 + t * (1 / 7 + t * high)))) + (_LOG_2 if is_halved else 0.0)
