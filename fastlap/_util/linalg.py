"""Small pieces of dense linear algebra.

A precision that must solve or whiten is factored by `DensePrecision`, in the engine. Code takes a Cholesky factor
itself where it needs a plain square root: that of a covariance, or the rows R of a normal prior exp(-|R v|^2 / 2).
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack, qr

from fastlap._util.types import Array, Indices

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


def is_positive_definite(matrix: Array) -> bool:
    """Whether Cholesky's method succeeds on this symmetric matrix."""
    _, failed = lapack.dpotrf(matrix)
    return not failed


def clipped_power(matrix: Array, exponent: float, least: float = 0.0) -> Array:
    """A power of a symmetric matrix, after any eigenvalues below `least` are raised to it."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.maximum(values, least) ** exponent @ vectors.T


def irregular_vector(dim: int) -> Array:
    """A fixed vector with no two entries alike, whose direction no symmetry of a model is likely to share."""
    return np.sin(1 + np.arange(dim))


def unit_rows(indices: Sequence[int] | Indices, dim: int) -> Array:
    """These rows of the identity matrix."""
    rows = np.zeros((len(indices), dim))
    rows[np.arange(len(indices)), indices] = 1
    return rows
