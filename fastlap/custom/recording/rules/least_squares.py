"""QR factors, least squares, pseudo-inverses and singular values, as formulas in the other rules."""

from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
from numpy.linalg import LinAlgError

from fastlap.custom.recording.linear_algebra import systems
from fastlap.custom.recording.linear_algebra.unrecorded import Unrecorded
from fastlap.custom.recording.tape import Unsupported
from fastlap.custom.recording.traced import TracedArray, as_array, call, cells_of, constant, rule, varies

EPSILON = float(np.finfo(np.float64).eps)
NUMPY_PINV_RTOL = 1e-15
# Each reflection of a QR factorisation stays on the tape. Rows times columns squared of this much take about 100 MB.
MAX_REFLECTED_ENTRIES = 5_000_000


class QRResult(NamedTuple):
    Q: Any
    R: Any


class SVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any


def _matrix(a: Any, error: type[Exception] | None) -> Any:
    """A copy of one matrix. The `error` is that of the library for an entry that is not finite."""
    matrix = as_array(a).copy()
    if matrix.ndim != 2 or not matrix.size:
        raise Unsupported("it decomposes a stack of matrices, or an empty one. Take one matrix at a time.")
    if error:
        systems.refuse(~np.all(np.isfinite(matrix)), error("The matrix must not contain infs or NaNs."))
    return matrix


class _Householder:
    """A = Q R, where Q is a product of reflections I - tau u u'. The signs are those of LAPACK's dgeqrf."""

    def __init__(self, matrix: Any) -> None:
        (self._rows, columns), rest = matrix.shape, matrix.copy()
        if matrix.size * min(matrix.shape) > MAX_REFLECTED_ENTRIES:
            raise Unsupported(f"it decomposes a {self._rows} x {columns} matrix. Use a Cholesky factor and solves.")
        self._reflections = []
        for k in range(min(self._rows - 1, columns)):
            first, below = rest[k, k], rest[k + 1 :, k].copy()
            squares = below @ below
            is_done = squares == 0  # and then LAPACK does not reflect
            length = np.sqrt(first**2 + squares)
            pivot = call(np.where, first < 0, length, -length)
            tau = call(np.where, is_done, 0.0, 1 - first / pivot)
            u = call(np.append, 1.0, below * call(np.where, is_done, 0.0, 1 / (first - pivot)))
            self._reflections.append((tau, u))
            rest[k, k] = call(np.where, is_done, first, pivot)
            self._reflect(k, rest[:, k + 1 :])
        self.r = np.triu(rest[: min(matrix.shape)])

    def _reflect(self, k: int, block: Any) -> None:
        tau, u = self._reflections[k]
        if block.size:
            block[k:] = block[k:] - u[:, None] * (tau * (u @ block[k:]))

    def q(self, columns: int) -> Any:
        result = TracedArray(np.eye(self._rows, columns))
        for k in reversed(range(len(self._reflections))):
            self._reflect(k, result[:, k:])
        return result

    def rotated(self, right: Any) -> Any:
        """Q' B."""
        result = right.copy()
        for k in range(len(self._reflections)):
            self._reflect(k, result)
        return result


@rule(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise Unsupported(f"qr cannot be recorded with mode={mode!r}. Ask for Q and R.")
    matrix = _matrix(a, None)
    factors = _Householder(matrix)
    if mode == "r":
        return factors.r
    columns = len(matrix if mode == "complete" else factors.r)
    return QRResult(factors.q(columns), np.pad(factors.r, [(0, columns - len(factors.r)), (0, 0)]))


@rule(scipy.linalg.qr)
def scipy_qr(a: Any, overwrite_a: bool = False, *, mode: str = "full", check_finite: bool = True) -> Any:
    matrix = _matrix(a, ValueError if check_finite else None)
    if mode == "r":
        r = qr(matrix, "r")
        return (np.pad(r, [(0, len(matrix) - len(r)), (0, 0)]),)
    return tuple(qr(matrix, {"full": "complete", "economic": "reduced"}.get(mode, "raw")))


def _doubled_eigen(square: Any) -> tuple[Any, Any]:
    """The eigenvalues of [[0, A], [A', 0]] are plus and minus A's singular values. Those of A'A would lose digits."""
    zeros = np.zeros(square.shape)
    values, vectors = systems.eigen(np.block([[zeros, cells_of(square)], [cells_of(square).T, zeros]]), True)
    return TracedArray(values), TracedArray(vectors)


def _singular_values(matrix: Any) -> Any:
    tall = matrix if len(matrix) >= matrix.shape[1] else matrix.T
    square = tall if len(tall) == tall.shape[1] else _Householder(tall).r
    return abs(_doubled_eigen(square)[0][::-1][: len(square)])


@rule(np.linalg.svdvals)
def svdvals(x: Any, /) -> Any:
    return _singular_values(_matrix(x, LinAlgError))


@rule(scipy.linalg.svdvals)
def scipy_svdvals(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return _singular_values(_matrix(a, ValueError))


@rule(np.linalg.svd)
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    if hermitian:
        raise Unsupported("svd cannot be recorded with hermitian=True. Use np.linalg.eigh.")
    vectors = Unrecorded("it uses singular vectors, whose signs are arbitrary. Use lstsq, pinv, qr or eigh instead.")
    return SVDResult(vectors, svdvals(a), vectors) if compute_uv else svdvals(a)


def _square_pinv(square: Any, rtol: float) -> tuple[Any, Any]:
    """The pseudo-inverse and the rank, without singular values below `rtol` times the largest.

    Nearly always none is, as Frobenius norms show, and it is the inverse. That is a branch. On the other path the
    gradient may be lost among equal eigenvalues, which `hidden_slopes` then finds.
    """
    n = len(square)
    inverse = TracedArray(systems.solve(cells_of(square), np.eye(n), regular=True))
    if np.sum(square**2) * np.sum(inverse**2) * max(rtol, n * EPSILON) ** 2 < 1:
        return inverse, n
    values, vectors = _doubled_eigen(square)
    cutoff = rtol * values[-1]
    reciprocals = np.where(abs(values) > cutoff, 1 / values, 0.0)
    return (vectors[n:] * reciprocals) @ vectors[:n].T, np.sum(values > cutoff)


def _pinv(matrix: Any, rtol: float) -> tuple[Any, Any]:
    rows, columns = matrix.shape
    if rows == columns:
        return _square_pinv(matrix, rtol)
    factors = _Householder(matrix if rows > columns else matrix.T)
    inverse, rank = _square_pinv(factors.r, rtol)
    result = inverse @ factors.q(len(inverse)).T
    return result if rows > columns else result.T, rank


@rule(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = NUMPY_PINV_RTOL) -> Any:
    matrix = _matrix(a, LinAlgError)
    if hermitian:
        matrix = np.tril(matrix) + np.tril(matrix, -1).T
    rtol = rtol if rcond is None else rcond
    return _pinv(matrix, max(matrix.shape) * EPSILON if rtol is None else float(rtol))[0]


@rule(scipy.linalg.pinv)
def scipy_pinv(a: Any, *, rtol: Any = None, check_finite: bool = True) -> Any:
    return pinv(_matrix(a, ValueError), rtol=rtol)


@rule(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Any, Any, Any, Any]:
    """The solution, the sums of squared residuals if the rank is full, the rank, and the singular values."""
    matrix, given = _matrix(a, LinAlgError), as_array(b)
    (rows, columns), right = matrix.shape, given[:, None] if given.ndim == 1 else given
    rtol = max(rows, columns) * EPSILON if rcond is None else float(rcond) if 0 < rcond < 1 else EPSILON / 2
    if not varies(matrix):
        data = constant(matrix)
        values = TracedArray(np.linalg.svdvals(data))
        solution, rank = np.linalg.pinv(data, rtol) @ right, np.linalg.matrix_rank(data, rtol=rtol)
        residuals = right - matrix @ solution
    elif rows > columns:
        factors = _Householder(matrix)
        (inverse, rank), rotated = _square_pinv(factors.r, rtol), factors.rotated(right)
        solution, residuals, values = inverse @ rotated[:columns], rotated[columns:], _singular_values(factors.r)
    else:
        (inverse, rank), values = _pinv(matrix, rtol), _singular_values(matrix)
        solution, residuals = inverse @ right, None
    sums = np.sum(residuals**2, 0) if rows > columns and rank == columns else TracedArray(np.empty(0))
    return solution[:, 0] if given.ndim == 1 else solution, sums, rank, values


@rule(scipy.linalg.lstsq)
def scipy_lstsq(a: Any, b: Any, cond: Any = None, *, check_finite: bool = True) -> tuple[Any, Any, Any, Any]:
    if check_finite:
        systems.check_finite(cells_of(a), cells_of(b))
    solution, sums, rank, values = lstsq(a, b, EPSILON if cond is None else cond)
    return solution, sums[0] if solution.ndim == 1 and sums.size else sums, rank, values
