"""Factors, solutions, inverses and determinants of square matrices, or of stacks of them.

Where a matrix is singular, or is not positive definite, these raise LinAlgError behind a guard.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from fastlap._core.tape.cells import has_variable, single
from fastlap._core.tape.solves import AllFinite, Factorisation, Inverse, LogDeterminant, Solve
from fastlap._core.tape.spectral import SymmetricEigen
from fastlap._core.tape.triangular import Cholesky, TriangularSolve
from fastlap._util.types import Array
from fastlap.custom.recording.arithmetic import broadcast
from fastlap.custom.recording.linear_algebra.layout import (
    applied,
    diagonal,
    diagonal_matrices,
    is_cholesky_factor,
    is_diagonal,
    is_triangular,
    shared,
    stored,
    symmetrised,
)
from fastlap.custom.recording.linear_algebra.products import product
from fastlap.custom.recording.linear_algebra.spectrum import Spectrum, spectrum_of
from fastlap.custom.recording.reductions import reduce
from fastlap.custom.recording.tape import current
from fastlap.custom.recording.traced import from_cells, raise_if

# A product with the inverse of a constant matrix is faster than substitution, whose steps wait for each other. Its
# residual is larger by up to the condition number, so it is used only up to this one, where that is below 1e-12,
MAX_CONDITION_TO_INVERT = 1e4
# and only up to this size, past which a triangle costs half as much to read as a square.
MAX_SIZE_TO_INVERT = 128
# The first few tests of a function are guards of their own, so a handler of their errors is recorded on its own path.
# Later ones share a guard, or else a loop would have a path for each round in which it can fail.
SEPARATE_GUARDS = 8


def refuse(condition: Any, error: Exception) -> None:
    """Raise the error where this single truth value holds."""
    if len(current().guards) >= SEPARATE_GUARDS:
        raise_if(condition, error)
    elif condition:
        raise error


def refuse_zeros(cells: Array, message: str = "Singular matrix") -> None:
    zeros = broadcast("equal", cells, np.zeros(()))
    found = zeros.reshape(()) if cells.size == 1 else broadcast("not_equal", reduce("add", zeros), np.zeros(()))
    if current().value_of(single(found.item())):
        current().at_rounding_edge = True
    refuse(from_cells(found, boolean=True), LinAlgError(message))


def check_finite(*arrays: Array) -> None:
    """Raise as SciPy does. A Cholesky factor is not searched: it is finite if its last entry is."""
    for cells in arrays:
        if cells.ndim == 2 and (is_cholesky_factor(cells, True) or is_cholesky_factor(cells, False)):
            cells = cells[-1, -1:]
        flat = stored(cells)[0] if cells.ndim > 1 else cells.flatten()
        if flat.size:
            is_finite = from_cells(shared(AllFinite(flat.size), (), flat).reshape(()))
            refuse(is_finite == 0, ValueError("array must not contain infs or NaNs"))


def cholesky_or_zero(matrices: Array, lower: bool) -> tuple[Array, Array, bool]:
    """The upper factors of the symmetric matrices that have this triangle, with the step's input and its layout."""
    flat, by_columns = stored(matrices)
    by_columns = by_columns != lower
    factors = shared(Cholesky(matrices.shape[-1], by_columns), matrices.shape[:-2], flat, by_columns)
    return factors.reshape(matrices.shape), flat, by_columns


def cholesky(matrices: Array, lower: bool) -> Array:
    """The factors with this triangle, from the same triangle of the matrices."""
    message = "Matrix is not positive definite"
    if is_diagonal(matrices):
        refuse_zeros(broadcast("maximum", diagonal(matrices), np.zeros(())), message)
        return diagonal_matrices(broadcast("sqrt", diagonal(matrices)))
    factors = cholesky_or_zero(matrices, lower)[0]
    refuse_zeros(factors[..., 0, 0], message)
    return factors.mT if lower else factors


def solve_triangular(matrices: Array, right: Array, lower: bool, *, regular: bool = False) -> Array:
    """T^-1 B, where T is one triangle of each matrix. Its diagonal is tested, unless it is known to be `regular`."""
    if not (regular or is_cholesky_factor(matrices, lower)):
        refuse_zeros(diagonal(matrices))
    return _for_each_matrix(functools.partial(_substitute, lower=lower), matrices, right)


def _substitute(matrices: Array, right: Array, lower: bool) -> Array:
    if is_diagonal(matrices):
        return broadcast("divide", right, diagonal(matrices)[..., None])
    if matrices.ndim == 2 and not has_variable(matrices):
        by_inverse = _by_constant_inverse(np.tril(matrices) if lower else np.triu(matrices), right)
        if by_inverse is not None:
            return by_inverse
    flat, by_columns = stored(matrices)
    operation = TriangularSolve(right.shape[-2], right.shape[-1], lower, by_columns)
    return applied(operation, right.shape[:-2], flat, right.flatten()).reshape(right.shape)


def solve_by_cholesky(lower_factors: Array, right: Array) -> Array:
    """(L L')^-1 B."""
    halfway = solve_triangular(lower_factors, right, True, regular=True)
    return solve_triangular(lower_factors.mT, halfway, False, regular=True)


def solve(matrices: Array, right: Array, *, regular: bool = False) -> Array:
    """A^-1 B, where B has two axes or more. A is tested, unless it is known to be `regular`."""
    for lower in (True, False):
        if is_triangular(matrices, lower):
            return solve_triangular(matrices, right, lower, regular=regular)
    spectrum = spectrum_of(matrices)
    if not regular:
        refuse_zeros(_factorised(matrices)[1][..., -1] if spectrum is None else spectrum.values)
    return _for_each_matrix(_solve if spectrum is None else functools.partial(_by_spectrum, spectrum), matrices, right)


def _by_spectrum(spectrum: Spectrum, matrix: Array, right: Array) -> Array:
    values, vectors = spectrum
    if vectors is None:
        return broadcast("divide", right, values[:, None])
    return product(vectors, broadcast("divide", product(vectors.T, right), values[:, None]))


def _solve(matrices: Array, right: Array) -> Array:
    if matrices.ndim == 2 and not has_variable(matrices):
        by_inverse = _by_constant_inverse(matrices, right)
        if by_inverse is not None:
            return by_inverse
    flat, factors, by_columns = _factorised(matrices)
    operation = Solve(right.shape[-2], right.shape[-1], by_columns)
    return applied(operation, right.shape[:-2], flat, factors.ravel(), right.flatten()).reshape(right.shape)


def _for_each_matrix(solver: Callable[[Array, Array], Array], matrices: Array, right: Array) -> Array:
    """Broadcast the stacks against each other. One matrix takes all the right-hand sides at once."""
    n = matrices.shape[-1]
    if right.shape[-2] != n:
        raise ValueError(f"A matrix of shape {matrices.shape} does not fit a right-hand side of shape {right.shape}.")
    if matrices.ndim == right.ndim == 2:
        return solver(matrices, right)
    if matrices.ndim == 2:
        columns = np.moveaxis(right, -2, 0)
        return np.moveaxis(solver(matrices, columns.reshape(n, -1)).reshape(columns.shape), 0, -2)
    stack = np.broadcast_shapes(matrices.shape[:-2], right.shape[:-2])
    return solver(np.broadcast_to(matrices, (*stack, n, n)), np.broadcast_to(right, (*stack, *right.shape[-2:])))


def _by_constant_inverse(matrix: Array, right: Array) -> Array | None:
    n = len(matrix)
    if n > MAX_SIZE_TO_INVERT or not has_variable(right):
        return None
    flat, factors, _ = _factorised(matrix)
    inverted = applied(Inverse(n), (), flat, factors).reshape(n, n)
    if not np.linalg.norm(matrix, 1) * np.linalg.norm(inverted, 1) <= MAX_CONDITION_TO_INVERT:
        return None
    return product(inverted, right)


def _factorised(matrices: Array) -> tuple[Array, Array, bool]:
    """The flat matrices or their transposes, the factors of those, and whether they are the transposes."""
    flat, by_columns = stored(matrices)
    return flat, shared(Factorisation(matrices.shape[-1]), matrices.shape[:-2], flat), by_columns


def inverse(matrices: Array) -> Array:
    if is_diagonal(matrices):
        refuse_zeros(diagonal(matrices))
        return diagonal_matrices(broadcast("divide", np.ones(()), diagonal(matrices)))
    flat, factors, by_columns = _factorised(matrices)
    refuse_zeros(factors[..., -1])
    result = applied(Inverse(matrices.shape[-1]), matrices.shape[:-2], flat, factors.ravel()).reshape(matrices.shape)
    return result.mT if by_columns else result


def log_determinant(matrices: Array) -> tuple[Array, Array]:
    """The sign of each determinant, and the log of its absolute value."""
    if not matrices.shape[-1]:
        return np.ones(matrices.shape[:-2]), np.zeros(matrices.shape[:-2])
    spectrum = spectrum_of(matrices)
    if spectrum is not None or is_triangular(matrices, True) or is_triangular(matrices, False):
        eigenvalues = diagonal(matrices) if spectrum is None else spectrum.values
        signs, sizes = broadcast("sign", eigenvalues), broadcast("absolute", eigenvalues)
        return reduce("multiply", signs, -1), reduce("add", broadcast("log", sizes), -1)
    flat, factors, _ = _factorised(matrices)
    result = applied(LogDeterminant(matrices.shape[-1]), matrices.shape[:-2], flat, factors.ravel())
    return result[..., 0], result[..., 1]


def determinant(matrices: Array) -> Array:
    if matrices.shape[-1] == 1:
        return matrices[..., 0, 0].copy()
    if matrices.shape[-1] == 2:
        products = broadcast("multiply", matrices[..., 0, :], matrices[..., 1, ::-1])
        return broadcast("subtract", products[..., 0], products[..., 1])
    sign, log_size = log_determinant(matrices)
    return broadcast("multiply", sign, broadcast("exp", log_size))


def eigen(matrices: Array, lower: bool) -> tuple[Array, Array]:
    """The ascending eigenvalues, and the eigenvectors as columns, of the symmetric matrices that have this triangle."""
    n = matrices.shape[-1]
    result = shared(SymmetricEigen(n), matrices.shape[:-2], symmetrised(matrices, lower).flatten())
    return result[..., :n], result[..., n:].reshape(matrices.shape).mT
