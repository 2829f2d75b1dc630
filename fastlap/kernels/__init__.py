"""The compiled loops on plain arrays, for other people's code. They release the GIL and leave their inputs alone."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastlap._core.density.design import DenseDesign
from fastlap._core.density.log_density import Partition
from fastlap._core.kernels import dense
from fastlap._core.simd import simd
from fastlap._util import checks
from fastlap._util.threads import blas_threads
from fastlap._util.types import Array
from fastlap.bases.base import Basis
from fastlap.bases.rules import MAX_NODES
from fastlap.kernels.minimize import newton

__all__ = ["LogPartition", "log_partition", "newton", "simd_path", "weighted_gram"]

# The most columns where the result is square. It then takes 8 GiB.
MAX_SIDE = 2**15

OVERFLOW = "phi or a derivative is beyond the largest float64 at this v. Scale v or the functions down."

dense.use_threads(blas_threads)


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
    v : array_like of shape (p,) or (m, p)
        Their coefficients, or a stack of m such vectors.
    weights : array_like of shape (nodes,), optional
        The quadrature weights, of which none may be negative. By default all are one.
    order : {0, 1, 2}
        The highest derivative to compute.

    Returns
    -------
    tuple
        (phi, gradient, Hessian)[:order + 1]. For a stack, each has a first axis of length m.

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
    # Checks take longer than a small call does, so they wait until the arguments, as they are, have given no result.
    if result := dense.log_partition(psi, v, weights, order, MAX_SIDE):
        return result
    order = checks.count("order", order, 0, 2)
    psi = _matrix("psi", psi, square_result=order == 2)
    weights = np.ones(len(psi)) if weights is None else checks.shaped("weights", weights, psi.shape[:1])
    v = _coefficients(v, psi.shape[1])
    return dense.log_partition(psi, v, weights, order, MAX_SIDE) or _past_overflow(psi, v, weights, order)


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
        self._weights = rule.weights
        used = rule.weights > 0  # a rule is padded with nodes of no weight
        self.points = basis.axis.from_unit(rule.points[used])
        self.weights = rule.weights[used]

    def __call__(self, v: ArrayLike, order: int = 2) -> tuple[Any, ...]:
        """Compute phi and its derivatives.

        Parameters
        ----------
        v : array_like of shape (p,) or (m, p)
            The coefficients of the basis functions, or a stack of m such vectors.
        order : {0, 1, 2}
            The highest derivative to compute.

        Returns
        -------
        tuple
            (phi, gradient, Hessian)[:order + 1]. For a stack, each has a first axis of length m.
        """
        partition = self._partition
        if isinstance(design := partition.design, DenseDesign):
            return log_partition(design.table, v, self._weights, order)
        order = checks.count("order", order, 0, 2)
        v = _coefficients(v, partition.dim)
        result = _evaluate(partition, v, order)
        if not (math.isfinite(result[0]) if v.ndim == 1 else _is_finite(result[0])):
            checks.refuse_non_finite("v", v)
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
    if (gram := dense.weighted_gram(X, w, MAX_SIDE)) is not None:
        return gram
    X = _matrix("X", X, square_result=True, least_rows=0)
    w = checks.finite_array("w", w, X.shape[:1])
    gram = dense.weighted_gram(X, w, MAX_SIDE) if len(X) else np.zeros((X.shape[1], X.shape[1]))
    if gram is None:
        checks.refuse_non_finite("X", X)
        raise ValueError("X' diag(w) X is beyond the largest float64. Scale X or w down.")
    return gram


def _is_finite(array: Array) -> bool:
    least, greatest = simd.extremes(array.ravel())
    return -math.inf < least and greatest < math.inf


def _matrix(name: str, value: ArrayLike, square_result: bool, least_rows: int = 1) -> NDArray[Any]:
    """Check the shape of a matrix, and leave its layout and any common dtype as they are."""
    array = checks.numbers_in(name, value)
    if array.ndim != 2 or len(array) < least_rows or array.shape[1] == 0:
        raise ValueError(
            f"{name} must be a matrix that is not empty, with a column per function; its shape is {array.shape}."
        )
    if square_result and array.shape[1] > MAX_SIDE:
        raise ValueError(f"{name} has {array.shape[1]} columns, past the limit of {MAX_SIDE}. Is it transposed?")
    return array if dense.reads(array.dtype) and array.flags.aligned else checks.for_kernels(array)


def _coefficients(v: ArrayLike, dim: int) -> Array:
    v = checks.floats("v", v)
    if v.shape[-1:] != (dim,) or v.ndim > 2:
        raise ValueError(f"v must have shape ({dim},), not {v.shape}. A stack of m vectors has shape (m, {dim}).")
    return v


def _past_overflow(psi: NDArray[Any], v: Array, weights: Array, order: int) -> tuple[Any, ...]:
    """For a result that was not finite: name the bad input, or else allow for psi . v beyond the largest float."""
    for name, values in {"v": v, "psi": psi, "weights": weights}.items():
        checks.refuse_non_finite(name, values)
    checks.refuse_entries("weights", weights, weights < 0, "negative", "Use a rule with positive weights.")
    if not weights.any():
        raise ValueError("weights are all zero; at least one node needs a positive weight.")
    result = _evaluate(Partition(DenseDesign(checks.for_kernels(psi)), weights), v, order)
    if not all(np.isfinite(part).all() for part in result):
        raise ValueError(OVERFLOW)
    return result


def _evaluate(partition: Partition, v: Array, order: int) -> tuple[Any, ...]:
    if v.ndim == 1:
        return partition(v, order)
    return partition.at_rows(v, order) if order else (partition.values(v),)
