"""What a normal or t density needs of its covariance, with SciPy's judgement of a singular one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from fastlap._core.tape.spectral import NEGLIGIBLE_EIGENVALUE, Definiteness
from fastlap._util.types import Array
from fastlap.custom.recording.linear_algebra import systems
from fastlap.custom.recording.linear_algebra.layout import applied, diagonal, is_diagonal
from fastlap.custom.recording.traced import TracedArray, cells_of, concrete

# SciPy takes a point to be in the range of a singular covariance if it is within this many negligible eigenvalues.
SUPPORT_WIDTH = 1e3


class Covariance(NamedTuple):
    """The functions take a matrix with a deviation in each row. As a tuple, it shows whether it holds a variable."""

    dim: int
    rank: int
    log_determinant: Any  # on its range
    whiten: Callable[[Any], Any]
    in_support: Callable[[Any], Any] | None = None  # for a singular one


def from_variances(variances: Any, dim: int) -> Covariance:
    """There is one variance for each coordinate, or one for all."""
    log_determinant = np.sum(np.log(variances)) * (dim // variances.size)
    return Covariance(dim, dim, log_determinant, lambda rows: rows * variances**-0.5)


def from_cholesky(lower: Array) -> Covariance:
    def whiten(rows: Any) -> Any:
        return TracedArray(systems.solve_triangular(lower, cells_of(rows).T, True, regular=True).T)

    return Covariance(len(lower), len(lower), 2 * np.sum(np.log(TracedArray(diagonal(lower)))), whiten)


def from_array(cov: Array, dim: int, allow_singular: bool) -> Covariance:
    """From a number, a diagonal, or the lower triangle of a matrix."""
    if cov.shape not in [(), (dim,), (dim, dim)] and not cov.size == dim == 1:
        raise ValueError(f"A covariance of shape {cov.shape} does not fit a mean of length {dim}.")
    if cov.ndim != 2 or is_diagonal(cov):
        variances = TracedArray((diagonal(cov) if cov.ndim == 2 else cov).flatten())
        # This fails for a variance that is not finite, too.
        if np.min(variances) > NEGLIGIBLE_EIGENVALUE * np.max(variances):
            return from_variances(variances, dim)
        systems.check_finite(cov)
        return _from_eigenvalues(variances * np.ones(dim), np.eye(dim), allow_singular)
    systems.check_finite(cov)
    upper, flat, by_columns = systems.cholesky_or_zero(cov, lower=True)
    verdict = concrete(TracedArray(applied(Definiteness(dim, by_columns), (), flat, upper.flatten())))[0]
    if verdict > 0:
        return from_cholesky(upper.T)
    _refuse(verdict < 0, allow_singular)
    values, vectors = map(TracedArray, systems.eigen(cov, lower=True))
    return _from_eigenvalues(values, vectors, allow_singular)


def _refuse(is_indefinite: bool, allow_singular: bool) -> None:
    if is_indefinite:
        raise ValueError("The input matrix must be symmetric positive semidefinite.")
    if not allow_singular:
        raise LinAlgError("When `allow_singular is False`, the input matrix must be symmetric positive definite.")


def _from_eigenvalues(values: Any, vectors: Any, allow_singular: bool) -> Covariance:
    """For a singular matrix. Each rank is a path of its own."""
    negligible = NEGLIGIBLE_EIGENVALUE * np.max(abs(values))
    _refuse(bool(np.min(values) < -negligible), allow_singular)
    kept = np.asarray(concrete(values > negligible), dtype=bool)
    return Covariance(
        len(kept),
        int(kept.sum()),
        np.sum(np.log(values[kept])),
        lambda rows: rows @ vectors[:, kept] * values[kept] ** -0.5,
        lambda rows: np.linalg.norm(rows @ vectors[:, ~kept], axis=-1) < SUPPORT_WIDTH * negligible,
    )
