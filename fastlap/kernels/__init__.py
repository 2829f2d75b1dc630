"""The compiled loops on plain arrays, for other people's code. They release the GIL and leave their inputs alone."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastlap._core.density.design import DenseDesign
from fastlap._core.density.log_density import Partition
from fastlap._core.simd import simd
from fastlap._util import checks
from fastlap._util.types import Array
from fastlap.bases.base import Basis
from fastlap.bases.rules import MAX_NODES
from fastlap.kernels.minimize import newton

__all__ = ["LogPartition", "log_partition", "newton", "simd_path", "weighted_gram"]

# A Gram matrix is summed over chunks of about this many entries, or 8 MiB. That bounds the copy made in casting one,
# and Ctrl-C is answered in between.
GRAM_CHUNK_ENTRIES = 2**20
# However wide, a chunk has this many rows. Adding its p x p result then costs little beside its products.
MIN_CHUNK_ROWS = 1024
# Past this many multiplications, nodes times p^2, which take a good part of a second, a Hessian is summed in chunks.
LONG_HESSIAN = 2**33
# The most columns where the result is square. It then takes 8 GiB.
MAX_SIDE = 2**15

OVERFLOW = "phi or a derivative is beyond the largest float64 at this v. Scale v or the functions down."


def simd_path() -> str:
    """Name the instruction set that the compiled loops use.

    It is the fastest that the CPU has, unless the environment variable FASTLAP_SIMD names another at import.

    Returns
    -------
    str
        "avx512", "avx2" or "baseline".
    """
    return simd.active_path()


def log_partition(psi: ArrayLike, v: ArrayLike, weights: ArrayLike | None = None, order: int = 2) -> tuple[Any, ...]:
    """Compute phi(v) = log sum_i weights_i exp(psi_i . v) and its derivatives, stably for any finite v.

    The gradient and the Hessian are the mean and the covariance of psi under the masses weights_i exp(psi_i . v - phi).
    It can be called from a `numba.njit` function, with a constant `order`.

    Parameters
    ----------
    psi : array_like of shape (nodes, p)
        The p basis functions at each quadrature node.
    v : array_like of shape (p,)
        Their coefficients.
    weights : array_like of shape (nodes,), optional
        The quadrature weights, of which none may be negative. By default all are one.
    order : {0, 1, 2}
        The highest derivative to compute.

    Returns
    -------
    tuple
        (phi, gradient, Hessian)[:order + 1].

    Raises
    ------
    ValueError
        If an input is not finite, no weight is positive, or the result overflows.

    Examples
    --------
    A Bernoulli law with log odds v, whose mean and variance at v = 0 are 1/2 and 1/4:

    >>> phi, gradient, hessian = fl.kernels.log_partition([[0.0], [1.0]], [0.0])
    >>> round(phi, 4), gradient.round(4), hessian.round(4)
    (0.6931, array([0.5]), array([[0.25]]))
    """
    order = checks.count("order", order, 0, 2)
    psi = checks.for_kernels(_matrix("psi", psi, square_result=order == 2))
    weights = np.ones(len(psi)) if weights is None else checks.shaped("weights", weights, psi.shape[:1])
    if order == 2 and psi.size * psi.shape[1] > LONG_HESSIAN:
        result = _log_partition_in_chunks(psi, v, weights)
    else:
        result = _evaluate(Partition(DenseDesign(psi), weights), v, order)
    # Whatever is wrong with the entries shows in the result, so they are searched only then.
    if not math.isfinite(result[0]) or (order > 0 and not _is_finite(result[order])):
        checks.refuse_non_finite("psi", psi)
        checks.refuse_non_finite("weights", weights)
        checks.refuse_entries("weights", weights, weights < 0, "negative", "Use a rule with positive weights.")
        if not weights.any():
            raise ValueError("weights are all zero; at least one node needs a positive weight.")
        raise ValueError(OVERFLOW)
    return result


class LogPartition:
    """The log-partition function of a basis: the log of the mean of exp(psi(x) . v) for x uniform on its bounds.

    Call it as `(v, order=2)` for (phi, gradient, Hessian)[:order + 1]. It uses the structure of the basis, such as a
    band or a fast Fourier transform. Its quadrature rule is fixed, and its accuracy is the caller's to check.

    Parameters
    ----------
    basis : Basis
        One of `fl.bases`, with its bounds given.
    nodes : int, optional
        About how many quadrature nodes to use. By default the basis chooses.

    Attributes
    ----------
    basis : Basis
        As given.
    points : ndarray
        The quadrature nodes, in the units of x.
    weights : ndarray
        Their weights, which sum to one.

    Examples
    --------
    >>> partition = fl.kernels.LogPartition(fl.bases.Cosine(3, (0, 1)), nodes=64)
    >>> phi, gradient = partition([1.0, 0.0, 0.0], order=1)
    >>> round(phi, 4), gradient.shape
    (0.4486, (3,))
    """

    def __init__(self, basis: Basis, nodes: int | None = None) -> None:
        checks.instance("basis", basis, Basis, "fl.bases.Cosine(32, (0, 1))")
        self.basis = basis
        self._nodes = None if nodes is None else checks.count("nodes", nodes, 1, MAX_NODES)
        rule = basis.rule(self._nodes)
        self._partition = basis.partition(rule)
        used = rule.weights > 0  # a rule is padded with nodes of no weight
        self.points = basis.axis.from_unit(rule.points[used])
        self.weights = rule.weights[used]

    def __call__(self, v: ArrayLike, order: int = 2) -> tuple[Any, ...]:
        """Compute phi and its derivatives.

        Parameters
        ----------
        v : array_like of shape (p,)
            The coefficients of the basis functions.
        order : {0, 1, 2}
            The highest derivative to compute.

        Returns
        -------
        tuple
            (phi, gradient, Hessian)[:order + 1].
        """
        result = _evaluate(self._partition, v, checks.count("order", order, 0, 2))
        if not math.isfinite(result[0]):
            raise ValueError(OVERFLOW)
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return LogPartition, (self.basis, self._nodes)


def weighted_gram(X: ArrayLike, w: ArrayLike) -> Array:
    """Compute X' diag(w) X, without a copy of X. It can be called from a `numba.njit` function.

    Parameters
    ----------
    X : array_like of shape (n, p)
        Of any real dtype and layout.
    w : array_like of shape (n,)
        A weight for each row, of either sign.

    Returns
    -------
    ndarray of shape (p, p)
        It is exactly symmetric.

    Raises
    ------
    ValueError
        If an input is not finite, or the result overflows.

    Examples
    --------
    >>> fl.kernels.weighted_gram([[1, 2], [3, 4]], [1, 4])
    array([[37., 50.],
           [50., 68.]])
    """
    X = _matrix("X", X, square_result=True, least_rows=0)
    w = checks.finite_array("w", w, X.shape[:1])
    gram = np.zeros((X.shape[1], X.shape[1]))
    with np.errstate(all="ignore"):
        for rows in _chunks(X):
            gram += simd.gram(checks.for_kernels(X[rows]), w[rows])
    if not _is_finite(gram):
        checks.refuse_non_finite("X", X)
        raise ValueError("X' diag(w) X is beyond the largest float64. Scale X or w down.")
    return gram


def _is_finite(array: Array) -> bool:
    least, greatest = simd.extremes(array.ravel())
    return math.isfinite(least) and math.isfinite(greatest)


def _matrix(name: str, value: ArrayLike, square_result: bool, least_rows: int = 1) -> NDArray[Any]:
    """Check the shape of a matrix, and leave its dtype and layout as they are."""
    array = checks.numbers_in(name, value)
    if array.ndim != 2 or len(array) < least_rows or array.shape[1] == 0:
        raise ValueError(
            f"{name} must be a matrix that is not empty, with a column per function; its shape is {array.shape}."
        )
    if square_result and array.shape[1] > MAX_SIDE:
        raise ValueError(f"{name} has {array.shape[1]} columns, past the limit of {MAX_SIDE}. Is it transposed?")
    return array


def _chunks(matrix: NDArray[Any]) -> list[slice]:
    step = max(MIN_CHUNK_ROWS, GRAM_CHUNK_ENTRIES // matrix.shape[1])
    return [slice(start, start + step) for start in range(0, len(matrix), step)]


@np.errstate(all="ignore")
def _log_partition_in_chunks(psi: Array, v: ArrayLike, weights: Array) -> tuple[Any, ...]:
    """Sum the Hessian over chunks of nodes, between which Ctrl-C is heard."""
    phi, mean = _evaluate(Partition(DenseDesign(psi), weights), v, 1)
    coefficients = checks.floats("v", v)
    hessian = np.zeros((len(mean), len(mean)))
    total_mass = 0.0
    for rows in _chunks(psi):
        masses = np.exp(np.einsum("ij,j", psi[rows], coefficients) - phi + np.log(weights[rows]))
        hessian += simd.gram(psi[rows] - mean, masses)
        total_mass += masses.sum()
    return phi, mean, hessian / total_mass


def _evaluate(partition: Partition, v: ArrayLike, order: int) -> tuple[Any, ...]:
    v = checks.shaped("v", v, (partition.dim,))
    result = partition(v, order)
    if not math.isfinite(result[0]):
        checks.refuse_non_finite("v", v)
    return result
