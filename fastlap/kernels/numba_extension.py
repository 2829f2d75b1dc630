"""Lets `kernels.log_partition` and `kernels.weighted_gram` be called from a user's own @njit function.

Numba calls `register`, an entry point of this package, before it first compiles anything.
"""

from typing import Any

import numpy as np
from llvmlite.binding import add_symbol
from numba import types
from numba.extending import overload, register_jitable

from fastlap import kernels
from fastlap._core.simd.entry_points import ADDRESSES

DOUBLES_PER_CACHE_LINE = 8

_pointer = types.CPointer(types.float64)
_gram = types.ExternalFunction(
    "fastlap_gram", types.intc(_pointer, types.intp, types.intp, _pointer, _pointer, _pointer)
)
_partition = types.ExternalFunction(
    "fastlap_partition",
    types.intc(_pointer, types.intp, types.intp, _pointer, _pointer, types.intc, _pointer, _pointer),
)
_work_size = types.ExternalFunction("fastlap_work_size", types.intp(types.intp))


def register() -> None:
    """Tell Numba where the C functions are, and how to compile a call of each kernel."""
    for name, address in ADDRESSES.items():
        add_symbol(f"fastlap_{name}", address)
    overload(kernels.weighted_gram, strict=False)(_weighted_gram)
    overload(kernels.log_partition, strict=False, prefer_literal=True)(_log_partition)


@register_jitable
def _floats(array: Any) -> Any:
    return np.ascontiguousarray(np.asarray(array, dtype=np.float64))


@register_jitable
def _aligned(size: int) -> Any:
    """At least `size` doubles that start on a cache line."""
    work = np.empty(size + DOUBLES_PER_CACHE_LINE)
    past_line = np.intp(work.ctypes.data) // work.itemsize % DOUBLES_PER_CACHE_LINE
    return work[(DOUBLES_PER_CACHE_LINE - past_line) % DOUBLES_PER_CACHE_LINE :]


@register_jitable
def _keep_alive(*arrays: Any) -> int:
    """Numba frees an array after its last use, and a pointer to it is not a use."""
    return len(arrays)


def _weighted_gram(X: Any, w: Any) -> Any:
    """Numba calls this with the types of the arguments, and compiles the function that it returns."""

    def implementation(X: Any, w: Any) -> Any:
        rows, weights = _floats(X), _floats(w)
        n, p = rows.shape
        if weights.shape != (n,):
            raise ValueError("w must have an entry for each row of X.")
        out = np.empty((p, p))
        work = _aligned(_work_size(p))
        finite = _gram(rows.ctypes, n, p, weights.ctypes, out.ctypes, work.ctypes)
        _keep_alive(rows, weights, work)
        if not finite:
            raise ValueError("X or w has values that are NaN or infinite. Remove or replace them.")
        return out

    return implementation


@register_jitable
def _unit_weights(weights: Any, nodes: int) -> Any:
    return np.ones(nodes)


@register_jitable
def _given_weights(weights: Any, nodes: int) -> Any:
    return _floats(weights)


def _constant(argument: Any) -> Any:
    """The value of an argument that is known when compiling: a literal, or a default that was left out."""
    if isinstance(argument, types.Literal):
        return argument.literal_value
    if isinstance(argument, types.Omitted):
        return argument.value
    return argument


def _log_partition(psi: Any, v: Any, weights: Any = None, order: Any = 2) -> Any:
    """The length of the result depends on `order`, so there is an implementation only where that is a constant."""
    wanted = _constant(order)
    if wanted not in (0, 1, 2):
        return None
    unweighted = weights is None or isinstance(weights, types.NoneType | types.Omitted)
    weights_of = _unit_weights if unweighted else _given_weights
    length = wanted + 1

    def implementation(psi: Any, v: Any, weights: Any = None, order: Any = 2) -> Any:
        table, point = _floats(psi), _floats(v)
        n, p = table.shape
        masses = weights_of(weights, n)
        if point.shape != (p,) or masses.shape != (n,):
            raise ValueError("v must have an entry for each column of psi, and weights one for each row.")
        side = p if wanted == 2 else 0  # of the Hessian
        out = np.empty(1 + p + side * side)
        work = _aligned(_work_size(side) + 2 * n)
        finite = _partition(table.ctypes, n, p, point.ctypes, masses.ctypes, wanted, out.ctypes, work.ctypes)
        _keep_alive(table, point, masses, work)
        if not finite:
            raise ValueError("phi is not finite. psi and v must be finite, and weights positive or zero.")
        return (out[0], out[1 : 1 + p], out[1 + p :].reshape(side, side))[:length]

    return implementation
