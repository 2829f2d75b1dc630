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
    for name, address in ADDRESSES.items():
        add_symbol(f"fastlap_{name}", address)
    overload(kernels.weighted_gram, strict=False)(_weighted_gram)
    overload(kernels.log_partition, strict=False, prefer_literal=True)(_log_partition)


@register_jitable
def _floats(array: Any) -> Any:
    return np.ascontiguousarray(np.asarray(array, dtype=np.float64))


@register_jitable
def _aligned(size: int) -> Any:
    work = np.empty(size + 8)
    return work[(8 - np.intp(work.ctypes.data) // 8 % 8) % 8 :]


@register_jitable
def _keep(*arrays: Any) -> int:
    """Numba frees an array after its last use, and a pointer to it is not a use."""
    return len(arrays)


def _weighted_gram(X: Any, w: Any) -> Any:
    def implementation(X: Any, w: Any) -> Any:
        rows, weights = _floats(X), _floats(w)
        n, p = rows.shape
        if weights.shape != (n,):
            raise ValueError("w must have an entry for each row of X.")
        out, work = np.empty((p, p)), _aligned(_work_size(p))
        finite = _gram(rows.ctypes, n, p, weights.ctypes, out.ctypes, work.ctypes)
        _keep(rows, weights, work)
        if not finite:
            raise ValueError("X or w has values that are NaN or infinite. Remove or replace them.")
        return out

    return implementation


def _log_partition(psi: Any, v: Any, weights: Any = None, order: Any = 2) -> Any:
    # The length of the result depends on `order`, which must therefore be a constant.
    wanted = getattr(order, "literal_value", getattr(order, "value", order))
    if wanted not in (0, 1, 2):
        return None
    unweighted = weights is None or isinstance(weights, types.NoneType | types.Omitted)
    weights_of = register_jitable(
        (lambda weights, n: np.ones(n)) if unweighted else (lambda weights, n: _floats(weights))
    )
    trimmed = register_jitable([lambda parts: parts[:1], lambda parts: parts[:2], lambda parts: parts][wanted])

    def implementation(psi: Any, v: Any, weights: Any = None, order: Any = 2) -> Any:
        table, point = _floats(psi), _floats(v)
        n, p = table.shape
        masses = weights_of(weights, n)
        if point.shape != (p,) or masses.shape != (n,):
            raise ValueError("v must have an entry for each column of psi, and weights one for each row.")
        side = p if wanted == 2 else 0
        out, work = np.empty(1 + p + side * side), _aligned(_work_size(side) + 2 * n)
        finite = _partition(table.ctypes, n, p, point.ctypes, masses.ctypes, wanted, out.ctypes, work.ctypes)
        _keep(table, point, masses, work)
        if not finite:
            raise ValueError("phi is not finite. psi and v must be finite, and weights positive or zero.")
        return trimmed((out[0], out[1 : 1 + p], out[1 + p :].reshape(side, side)))

    return implementation
