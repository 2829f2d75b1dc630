"""The functions of fastlap.kernels."""

from typing import Any

import numpy as np

from fastlap import kernels
from fastlap._core.density.design import DenseDesign
from fastlap._core.density.log_density import Partition
from fastlap._core.tape.target_step import TargetStep
from fastlap._util import checks
from fastlap.custom.recording.linear_algebra import systems
from fastlap.custom.recording.linear_algebra.layout import symmetrised
from fastlap.custom.recording.linear_algebra.unrecorded import Unrecorded
from fastlap.custom.recording.traced import as_array, cells_of, constant, method_rule, record, rule, varies

# About what a log-partition function takes for each node, and at most for each basis function there.
NANOSECONDS_PER_NODE = 0.6
NANOSECONDS_PER_ENTRY = 0.06


def _value_and_gradient(partition: Partition, v: Any) -> tuple[Any, Any]:
    """Each is a step of its own, and one that is not used is never replayed."""
    if cells_of(v).shape != (partition.dim,):
        raise ValueError(f"v must have the shape {(partition.dim,)}, and not {cells_of(v).shape}.")
    nanoseconds = partition.design.nodes * (NANOSECONDS_PER_NODE + NANOSECONDS_PER_ENTRY * partition.dim)
    phi = record(TargetStep(partition, 0, nanoseconds), v)[0]
    if not np.isfinite(phi):
        raise ValueError(kernels.OVERFLOW)
    return phi, record(TargetStep(partition, 1, nanoseconds), v)


@rule(kernels.log_partition)
def log_partition(psi: Any, v: Any, weights: Any = None, order: int = 2) -> tuple[Any, ...]:
    order, psi = checks.count("order", order, 0, 2), as_array(psi)
    weights = as_array(np.ones(len(psi)) if weights is None else weights)
    if psi.ndim != 2 or weights.shape != psi.shape[:1]:
        raise ValueError(f"psi must be a matrix with a weight for each row; the shapes are {psi.shape, weights.shape}.")
    if as_array(v).ndim == 2:
        return _stacked([log_partition(psi, row, weights, order) for row in as_array(v)])
    exponents = psi @ as_array(v) + np.log(weights)
    if varies([psi, weights]):
        peak = np.max(exponents)
        phi = peak + np.log(np.sum(np.exp(exponents - peak)))
        if not np.isfinite(phi):
            raise ValueError("psi, v and weights must be finite, and no weight may be negative.")
        mean = np.exp(exponents - phi) @ psi
    else:
        phi, mean = _value_and_gradient(Partition(DenseDesign(constant(psi).copy()), constant(weights).copy()), v)
    if order < 2:
        return (phi, mean)[: order + 1]
    return phi, mean, _gram(psi - mean, np.exp(exponents - phi))


@method_rule(kernels.LogPartition, "__call__")
def basis_log_partition(partition: kernels.LogPartition, v: Any, order: int = 2) -> tuple[Any, ...]:
    hessian = Unrecorded("it uses the Hessian of a LogPartition. Use fl.kernels.log_partition on the basis's values.")
    if as_array(v).ndim == 2:
        found = _stacked([_value_and_gradient(partition._partition, row) for row in as_array(v)])
    else:
        found = _value_and_gradient(partition._partition, v)
    return (*found, hessian)[: checks.count("order", order, 0, 2) + 1]


def _stacked(results: list[tuple[Any, ...]]) -> tuple[Any, ...]:
    return tuple(np.stack(parts) for parts in zip(*results, strict=True))


@rule(kernels.weighted_gram)
def weighted_gram(X: Any, w: Any) -> Any:
    X, w = as_array(X), as_array(w)
    if X.ndim != 2 or w.shape != X.shape[:1]:
        raise ValueError(f"X must be a matrix with a weight in w for each row; the shapes are {X.shape, w.shape}.")
    gram = _gram(X, w)
    systems.check_finite(cells_of(gram))
    return gram


def _gram(X: Any, w: Any) -> Any:
    """X' diag(w) X, made exactly symmetric."""
    return as_array(symmetrised(cells_of((X.T * w) @ X), lower=True))
