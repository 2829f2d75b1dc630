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

# weighted_gram casts and multiplies this many entries of X at a time, and answers Ctrl-C in between.
GRAM_CHUNK_ENTRIES = 2**20
LONG_HESSIAN = 2**33  # nodes times p^2, past which log_partition does the same
MAX_SIDE = 2**15  # of a square result: 8 GiB
OVERFLOW = "phi or a derivative is beyond the largest float64 at this v. Scale v or the functions down."


def simd_path() -> str:
    """The instruction set in use: "avx512", "avx2" or "baseline". FASTLAP_SIMD, read at import, overrides it."""
    return simd.active_path()


def log_partition(psi: ArrayLike, v: ArrayLike, weights: ArrayLike | None = None, order: int = 2) -> tuple[Any, ...]:
    """phi(v) = log sum_i weights_i exp(psi_i . v), as the tuple (phi, gradient, Hessian)[:order + 1].

    `psi` has shape (nodes, p). The quadrature `weights` are all one unless given; none may be negative.
    """
    order = checks.count("order", order, 0, 2)
    psi = checks.for_kernels(_matrix("psi", psi, squared=order == 2))
    weights = np.ones(len(psi)) if weights is None else checks.shaped("weights", weights, psi.shape[:1])
    if order == 2 and psi.size * psi.shape[1] > LONG_HESSIAN:
        result = _in_steps(psi, v, weights)
    else:
        result = _evaluate(Partition(DenseDesign(psi), weights), v, order)
    # Whatever is wrong with the entries shows in the result, so they are searched only then.
    if not math.isfinite(result[0]) or (order and not _is_finite(result[order])):
        checks.refuse_non_finite("psi", psi)
        checks.refuse_non_finite("weights", weights)
        checks.refuse_entries("weights", weights, weights < 0, "negative", "Use a rule with positive weights.")
        if not weights.any():
            raise ValueError("weights are all zero; at least one node needs a positive weight.")
        raise ValueError(OVERFLOW)
    return result


class LogPartition:
    """The log-partition function of a basis, for the uniform measure of mass 1 on its bounds, by its structure.

    Call it as `(v, order=2)` for (phi, gradient, Hessian)[:order + 1]. The rule is fixed: `points`, in the units of x,
    and `weights`, `nodes` of each. It is the caller's to check, where a `LogDensity` refines its own.
    """

    def __init__(self, basis: Basis, nodes: int | None = None) -> None:
        checks.instance("basis", basis, Basis, "fl.bases.Cosine(32, (0, 1))")
        self.basis, self._nodes = basis, None if nodes is None else checks.count("nodes", nodes, 1, MAX_NODES)
        rule = basis.rule(self._nodes)
        self._partition = basis.partition(rule)
        used = rule.weights > 0
        self.points, self.weights = basis.axis.from_unit(rule.points[used]), rule.weights[used]

    def __call__(self, v: ArrayLike, order: int = 2) -> tuple[Any, ...]:
        result = _evaluate(self._partition, v, checks.count("order", order, 0, 2))
        if not math.isfinite(result[0]):
            raise ValueError(OVERFLOW)
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return LogPartition, (self.basis, self._nodes)


def weighted_gram(X: ArrayLike, w: ArrayLike) -> Array:
    """X' diag(w) X, exactly symmetric, without a copy of X. The weights may have either sign."""
    X = _matrix("X", X, squared=True, least_rows=0)
    w = checks.finite_array("w", w, X.shape[:1])
    step = max(1024, GRAM_CHUNK_ENTRIES // X.shape[1])
    gram = np.zeros((X.shape[1], X.shape[1]))
    with np.errstate(all="ignore"):
        for start in range(0, len(X), step):
            gram += simd.gram(checks.for_kernels(X[start : start + step]), w[start : start + step])
    if not _is_finite(gram):
        checks.refuse_non_finite("X", X)
        raise ValueError("X' diag(w) X is beyond the largest float64. Scale X or w down.")
    return gram


def _is_finite(array: Array) -> bool:
    return all(map(math.isfinite, simd.extremes(array.ravel())))


def _matrix(name: str, value: ArrayLike, squared: bool, least_rows: int = 1) -> NDArray[Any]:
    array = checks.numbers_in(name, value)
    if array.ndim != 2 or len(array) < least_rows or array.shape[1] == 0:
        raise ValueError(
            f"{name} must be a matrix that is not empty, with a column per function; its shape is {array.shape}."
        )
    if squared and array.shape[1] > MAX_SIDE:
        raise ValueError(f"{name} has {array.shape[1]} columns, past the limit of {MAX_SIDE}. Is it transposed?")
    return array


@np.errstate(all="ignore")
def _in_steps(psi: Array, v: ArrayLike, weights: Array) -> tuple[Any, ...]:
    """The Hessian as a sum over runs of nodes, between which Ctrl-C is heard."""
    phi, mean = _evaluate(Partition(DenseDesign(psi), weights), v, 1)
    hessian, step, total = np.zeros((len(mean), len(mean))), max(1024, GRAM_CHUNK_ENTRIES // len(mean)), 0.0
    for rows in (slice(start, start + step) for start in range(0, len(psi), step)):
        masses = np.exp(np.einsum("ij,j", psi[rows], checks.floats("v", v)) - phi + np.log(weights[rows]))
        hessian += simd.gram(psi[rows] - mean, masses)
        total += masses.sum()
    return phi, mean, hessian / total


def _evaluate(partition: Partition, v: ArrayLike, order: int) -> tuple[Any, ...]:
    v = checks.shaped("v", v, (partition.dim,))
    result = partition(v, order)
    if not math.isfinite(result[0]):
        checks.refuse_non_finite("v", v)
    return result
