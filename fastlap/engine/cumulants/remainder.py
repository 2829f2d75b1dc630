"""The remainder of the exponential series. A row's weight grows by at most exp(|t|) when its eta moves by t."""

import math

import numpy as np

from fastlap._util.types import Array

SERIES_TERMS = 18  # for y < 1 the next is under 1 / 18!, which is below the rounding of a double
LARGEST_ARGUMENT = 1e4  # exp has overflowed long before, and the powers of y have not, so no inf / inf arises


@np.errstate(over="ignore")
def exp_remainder(order: int, y: Array) -> Array:
    """E_k(y) = k! (y^k / k! + y^(k + 1) / (k + 1)! + ...) / y^k for k = `order`. It rises from 1 at y = 0."""
    small = np.minimum(y, 1)
    series = sum(small**j * (math.factorial(order) / math.factorial(order + j)) for j in range(SERIES_TERMS))
    large = np.clip(y, 1, LARGEST_ARGUMENT)
    head = sum(large**j / math.factorial(j) for j in range(order))
    return np.where(y < 1, series, math.factorial(order) * (np.exp(large) - head) / large**order)
