"""The factors, systems and matrix functions of numpy.linalg and scipy.linalg.

SciPy's `overwrite` arguments only permit it to destroy an input, so they have no effect here.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from numpy.linalg import LinAlgError

from fastlap._core.tape.spectral import MatrixExponential
from fastlap._util.types import Array
from fastlap.custom.recording.linear_algebra import systems
from fastlap.custom.recording.linear_algebra.layout import (
    applied,
    diagonal,
    diagonal_matrices,
    stored,
    symmetrised,
)
from fastlap.custom.recording.linear_algebra.unrecorded import Unrecorded
from fastlap.custom.recording.rules.products import kron, norm
from fastlap.custom.recording.tape import current
from fastlap.custom.recording.traced import RULES, TracedArray, cells_of, constant, from_cells, rule

# About what a call of scipy.linalg takes on a small matrix.
SECONDS_PER_SCIPY_CALL = 1e-5


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


def _square(value: Any, error: type[Exception] = LinAlgError) -> Array:
    cells = cells_of(value)
    if cells.ndim < 2 or cells.shape[-1] != cells.shape[-2]:
        raise error(f"Expected a square matrix or a stack of them, and not the shape {cells.shape}.")
    return cells


def _scipy_square(value: Any, check_finite: bool) -> Array:
    current().python_seconds += SECONDS_PER_SCIPY_CALL
    cells = _square(np.atleast_2d(cells_of(value)), ValueError)
    if check_finite:
        systems.check_finite(cells)
    return cells


def _by_rows(cells: Array) -> TracedArray:
    """A result that lies as the library's does, so that its `ravel` is a view."""
    return TracedArray(np.ascontiguousarray(cells))


def _solution(solver: Callable[[Array], Array], b: Any, check_finite: bool = False) -> Any:
    """Solve for a right-hand side that may be a vector."""
    right = np.atleast_1d(cells_of(b))
    if check_finite:
        systems.check_finite(right)
    return _by_rows(solver(right) if right.ndim > 1 else solver(right[:, None])[..., 0])


@rule(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    return _by_rows(systems.cholesky(_square(a), not upper))


@rule(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    return _solution(functools.partial(systems.solve, _square(a)), b)


@rule(np.linalg.inv)
def inv(a: Any) -> Any:
    return _by_rows(systems.inverse(_square(a)))


@rule(np.linalg.slogdet)
def slogdet(a: Any) -> SlogdetResult:
    return SlogdetResult(*map(from_cells, systems.log_determinant(_square(a))))


@rule(np.linalg.det)
def det(a: Any) -> Any:
    return from_cells(systems.determinant(_square(a)))


@rule(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> EighResult:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError("UPLO argument must be 'L' or 'U'")
    return EighResult(*map(TracedArray, systems.eigen(_square(a), UPLO.upper() == "L")))


@rule(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return eigh(a, UPLO).eigenvalues


@rule(scipy.linalg.cholesky)
def scipy_cholesky(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return TracedArray(systems.cholesky(_scipy_square(a, check_finite), bool(lower)))


@rule(scipy.linalg.cho_factor)
def cho_factor(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Any, bool]:
    """SciPy promises nothing about the other triangle. Here it is zero."""
    return scipy_cholesky(a, lower, overwrite_a, check_finite), lower


@rule(scipy.linalg.cho_solve)
def cho_solve(c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True) -> Any:
    factor, lower = c_and_lower
    cells = _scipy_square(factor, check_finite)
    return _solution(functools.partial(systems.solve_by_cholesky, cells if lower else cells.mT), b, check_finite)


@rule(scipy.linalg.solve_triangular)
def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    cells = _scipy_square(a, check_finite)
    if unit_diagonal:
        cells = np.where(np.eye(cells.shape[-1], dtype=bool), 1.0, cells)
    if trans not in (0, "N"):
        cells, lower = cells.mT, not lower
    return _solution(functools.partial(systems.solve_triangular, cells, lower=bool(lower)), b, check_finite)


def _assumed(cells: Array, structure: str | None, lower: bool) -> Array:
    """The matrix that SciPy takes these cells for."""
    match structure:
        case None | "gen" | "general" | "banded":
            return cells
        case "sym" | "symmetric" | "her" | "hermitian":
            return symmetrised(cells, lower)
        case "diagonal":
            return diagonal_matrices(diagonal(cells))
        case "tridiagonal":
            return np.triu(np.tril(cells, 1), -1)
        case "upper triangular":
            return np.triu(cells)
        case "lower triangular":
            return np.tril(cells)
    raise ValueError(f"{structure} is not a recognized matrix structure")


def _solver(cells: Array, structure: str | None, lower: bool, transposed: bool = False) -> Callable[[Array], Array]:
    if structure in ("pos", "positive definite"):
        factor = systems.cholesky(cells, lower)
        return functools.partial(systems.solve_by_cholesky, factor if lower else factor.mT)
    cells = _assumed(cells, structure, lower)
    return functools.partial(systems.solve, cells.mT if transposed else cells)


@rule(scipy.linalg.solve)
def scipy_solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Any:
    cells = _scipy_square(a, check_finite)
    if check_finite:  # before the factors, which raise another error
        systems.check_finite(cells_of(b))
    return _solution(_solver(cells, assume_a, bool(lower), transposed), b)


@rule(scipy.linalg.inv)
def scipy_inv(
    a: Any, overwrite_a: bool = False, check_finite: bool = True, *, assume_a: str | None = None, lower: bool = False
) -> Any:
    cells = _scipy_square(a, check_finite)
    if assume_a is None:
        return TracedArray(systems.inverse(cells))
    return TracedArray(_solver(cells, assume_a, bool(lower))(np.eye(cells.shape[-1])))


@rule(scipy.linalg.det)
def scipy_det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return from_cells(systems.determinant(_scipy_square(a, check_finite)))


class _LUFactors(Unrecorded):
    """The factors or the pivots of a matrix. The pivots change from point to point, so only `lu_solve` can use them."""

    def __init__(self, matrix: Array) -> None:
        super().__init__("it reads the results of lu_factor. Hand them to lu_solve, or use np.linalg.slogdet.")
        self.matrix = matrix


@rule(scipy.linalg.lu_factor)
def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Any, Any]:
    factors = _LUFactors(_scipy_square(a, check_finite).copy(order="K"))
    return factors, factors


@rule(scipy.linalg.lu_solve)
def lu_solve(lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True) -> Any:
    """Like SciPy's, it raises no error for a singular matrix."""
    factors, pivots = lu_and_piv
    if isinstance(factors, _LUFactors):
        matrix = factors.matrix.mT if trans else factors.matrix
        return _solution(functools.partial(systems.solve, matrix, regular=True), b, check_finite)
    upper, order = _scipy_square(factors, False), np.arange(len(pivots))
    lower = np.where(np.eye(len(upper), dtype=bool), 1.0, upper)
    for row, other in enumerate(constant(pivots)):
        order[[row, other]] = order[[other, row]]
    substitute = functools.partial(systems.solve_triangular, regular=True)

    def solver(right: Array) -> Array:
        if trans:
            return substitute(lower.T, substitute(upper.T, right, True), False)[..., np.argsort(order), :]
        return substitute(upper, substitute(lower, right[..., order, :], True), False)

    return _solution(solver, b, check_finite)


@rule(scipy.linalg.eigh)
def scipy_eigh(
    a: Any, *, lower: bool = True, eigvals_only: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    values, vectors = map(TracedArray, systems.eigen(_scipy_square(a, check_finite), bool(lower)))
    return values if eigvals_only else (values, vectors)


@rule(scipy.linalg.eigvalsh)
def scipy_eigvalsh(a: Any, *, lower: bool = True, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return scipy_eigh(a, lower=lower, eigvals_only=True, check_finite=check_finite)


@rule(scipy.linalg.expm)
def expm(A: Any) -> Any:
    cells = _square(_scipy_square(A, False))
    flat, by_columns = stored(cells)
    result = applied(MatrixExponential(cells.shape[-1]), cells.shape[:-2], flat).reshape(cells.shape)
    return _by_rows(result.mT if by_columns else result)


@rule(scipy.linalg.solve_discrete_lyapunov)
def solve_discrete_lyapunov(a: Any, q: Any, method: str | None = None) -> Any:
    """X = A X A' + Q, as for the stationary covariance of a state. It is a linear system in the entries of X."""
    cells = _scipy_square(a, True)
    return _solution_for_entries(np.eye(cells.size) - kron(TracedArray(cells), TracedArray(cells)), q)


@rule(scipy.linalg.solve_continuous_lyapunov)
def solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    """A X + X A' = Q."""
    matrix = TracedArray(_scipy_square(a, True))
    return _solution_for_entries(kron(matrix, np.eye(len(matrix))) + kron(np.eye(len(matrix)), matrix), q)


def _solution_for_entries(system: Any, right: Any) -> Any:
    cells = _scipy_square(right, True)
    return solve(system, TracedArray(cells.ravel())).reshape(cells.shape)


@rule(scipy.linalg.norm)
def scipy_norm(a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True) -> Any:
    if check_finite:
        systems.check_finite(cells_of(a))
    return norm(a, ord, axis, keepdims)


def _moved(function: Callable[..., Any], *arrays: Any, **named: Any) -> Any:
    """A function that only places its arguments' entries, and zeros. It is run on their positions."""
    table: list[Array] = [np.zeros(1)]

    def positions(array: Any) -> Any:
        if array is None:
            return None
        first, cells = sum(map(len, table)), cells_of(array)
        table.append(cells.ravel())
        return np.arange(first, first + cells.size).reshape(cells.shape)

    placed = function(*map(positions, arrays), **{name: positions(array) for name, array in named.items()})
    return TracedArray(np.concatenate(table)[placed])


for _function in (scipy.linalg.toeplitz, scipy.linalg.hankel, scipy.linalg.circulant, scipy.linalg.block_diag):
    RULES[_function] = functools.partial(_moved, _function)
