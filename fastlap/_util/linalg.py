"""Small pieces of dense linear algebra. A Hessian or a precision is factored by `DensePrecision`, in the engine."""

import math

import numpy as np
from scipy.linalg import lapack, qr

from fastlap._util.types import Array

LOG_2PI = math.log(2 * math.pi)
JITTER = 1e-13  # as a share of the diagonal, this is a few hundred rounding errors


def lower_factor(root: Array) -> Array:
    """The Cholesky factor of root @ root.T, without squaring the condition number."""
    lower = qr(root.T, mode="r")[0].T
    return lower * np.sign(np.diagonal(lower))


def lower_inverse(factor: Array) -> Array:
    """The inverse of a lower triangular matrix."""
    return lapack.dtrtri(factor, lower=True)[0]


def jittered(matrix: Array) -> Array:
    """A copy of a positive semidefinite matrix that is definite beyond rounding, if its diagonal is positive."""
    result = matrix.copy()
    result.ravel()[:: len(result) + 1] *= 1 + JITTER
    return result
