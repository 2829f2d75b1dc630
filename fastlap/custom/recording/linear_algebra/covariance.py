"""What a normal or t density needs of its covariance, with SciPy's judgement of a singular one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from fastlap._core.tape.spectral import NEGLIGIBLE_EIGENVALUE, Definiteness
from fastlap._util.types import Array
from fastlap.custom.recording.linear_algebra import systems
from fastlap.custom.recording.linear_algebra.layout import applied, diagonal, is_diagonal
from fastlap.custom.recording.linear_algebra.spectrum import Spectrum, spectrum_of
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
        return _from_spectrum(Spectrum((diagonal(cov) if cov.ndim == 2 else cov).flatten(), None), dim, allow_singular)
    spectrum = spectrum_of(cov)
    if spectrum is not None:
        return _from_spectrum(spectrum, dim, allow_singular)
    systems.check_finite(cov)
    upper, flat, by_columns = systems.cholesky_or_zero(cov, lower=True)
    verdict = TracedArray(applied(Definiteness(dim, by_columns), (), flat, upper.flatten()))[0]
    if _is_definite(verdict < 0, verdict <= 0, allow_singular):
        return from_cholesky(upper.T)
    return _of_lower_rank(*map(TracedArray, systems.eigen(cov, lower=True)))


def _from_spectrum(spectrum: Spectrum, dim: int, allow_singular: bool) -> Covariance:
    systems.check_finite(spectrum.values)
    values, vectors = TracedArray(spectrum.values), spectrum.vectors
    least, negligible = np.min(values), NEGLIGIBLE_EIGENVALUE * np.max(values)
    if not _is_definite(least < -negligible, least <= negligible, allow_singular):
        return _of_lower_rank(values * np.ones(dim), np.eye(dim) if vectors is None else vectors)
    rotated = from_variances(values, dim)
    return rotated if vectors is None else rotated._replace(whiten=lambda rows: rotated.whiten(rows @ vectors))


def _is_definite(is_indefinite: Any, is_singular: Any, allow_singular: bool) -> bool:
    """It is false only for a singular matrix that is allowed, since SciPy's errors are raised for any other."""
    systems.refuse(is_indefinite, ValueError("The input matrix must be symmetric positive semidefinite."))
    if allow_singular:
        return not is_singular
    systems.refuse(is_singular, LinAlgError("When `allow_singular is False`, the matrix must be positive definite."))
    return True


def _of_lower_rank(values: Any, vectors: Any) -> Covariance:
    """Each rank is a path of its own."""
    negligible = NEGLIGIBLE_EIGENVALUE * np.max(values)
    kept = np.asarray(concrete(values > negligible), dtype=bool)
    return Covariance(
        len(kept),
        int(kept.sum()),
        np.sum(np.log(values[kept])),
        lambda rows: rows @ vectors[:, kept] * values[kept] ** -0.5,
        lambda rows: np.linalg.norm(rows @ vectors[:, ~kept], axis=-1) < SUPPORT_WIDTH * negligible,
    )
