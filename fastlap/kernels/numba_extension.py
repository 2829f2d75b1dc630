"""Lets `kernels.log_partition` and `kernels.weighted_gram` be called from a user's own @njit function.

Numba calls `register`, an entry point of this package, before it first compiles anything.
"""

from typing import Any

import numpy as np
from llvmlite.binding import add_symbol
from numba import types
from numba.extending import overload, register_jitable
from numba.np.numpy_support import as_dtype

from fastlap import kernels
from fastlap._core.kernels import dense

FINITE, NOT_FINITE, NO_MEMORY = dense.RESULTS
FLOAT64 = np.dtype(np.float64)

# Every pointer is passed as its address, so that zero can stand for NULL.
_gram = types.ExternalFunction("fastlap_gram", types.intc(*[types.intp] * 5))
_partition = types.ExternalFunction("fastlap_partition", types.intc(*[types.intp] * 4, types.intc, *[types.intp] * 4))


def register() -> None:
    """Tell Numba where the C functions are, and how to compile a call of each kernel."""
    for name, address in dense.ADDRESSES.items():
        add_symbol(f"fastlap_{name}", address)
    overload(kernels.weighted_gram, strict=False)(_weighted_gram)
    overload(kernels.log_partition, strict=False, prefer_literal=True)(_log_partition)


@register_jitable
def _floats(array: Any) -> Any:
    return np.ascontiguousarray(np.asarray(array, dtype=np.float64))


@register_jitable
def _itself(array: Any) -> Any:
    return array


def _reader_of(matrix: Any) -> tuple[Any, int]:
    """For a matrix of this Numba type, the function that makes it readable, and the number of its dtype then."""
    if isinstance(matrix, types.Array) and matrix.aligned and dense.reads(as_dtype(matrix.dtype)):
        return _itself, as_dtype(matrix.dtype).num
    return _floats, FLOAT64.num


@register_jitable
def _address(array: Any) -> Any:
    return np.intp(array.ctypes.data)


@register_jitable
def _table(matrix: Any, dtype: int) -> Any:
    """The fields of a `Table` in _core/kernels/table.pxd."""
    (n, p), (row_step, column_step) = matrix.shape, matrix.strides
    return np.array((_address(matrix), n, p, row_step, column_step, np.intp(dtype)))


@register_jitable
def _is_finite(result: int, arrays: tuple[Any, ...]) -> bool:
    """It takes the arrays of a call, as Numba frees an array after its last use, and its address is not a use."""
    if result == NO_MEMORY:
        raise MemoryError
    return result == FINITE and len(arrays) > 0


def _weighted_gram(X: Any, w: Any) -> Any:
    """Numba calls this with the types of the arguments, and compiles the function that it returns."""
    readable, dtype = _reader_of(X)

    def implementation(X: Any, w: Any) -> Any:
        rows, weights = readable(X), _floats(w)
        n, p = rows.shape
        if weights.shape != (n,):
            raise ValueError("w must have an entry for each row of X.")
        table, out = _table(rows, dtype), np.empty((p, p))
        if not _is_finite(_gram(_address(table), _address(weights), 0, _address(out), 0), (table, rows, weights)):
            raise ValueError("X or w has values that are NaN or infinite. Remove or replace them.")
        return out

    return implementation


@register_jitable
def _no_weights(weights: Any, nodes: int) -> Any:
    return np.empty(0)


@register_jitable
def _given_weights(weights: Any, nodes: int) -> Any:
    masses = _floats(weights)
    if masses.shape != (nodes,):
        raise ValueError("weights must have an entry for each row of psi.")
    return masses


@register_jitable
def _only_entries(phi: Any, gradients: Any, hessians: Any) -> Any:
    return phi[0], gradients[0], hessians[0]


@register_jitable
def _all_entries(phi: Any, gradients: Any, hessians: Any) -> Any:
    return phi, gradients, hessians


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
    weights_of = _no_weights if unweighted else _given_weights
    entries = _all_entries if isinstance(v, types.Array) and v.ndim == 2 else _only_entries
    readable, dtype = _reader_of(psi)
    length = wanted + 1

    def implementation(psi: Any, v: Any, weights: Any = None, order: Any = 2) -> Any:
        rows, stack = readable(psi), np.atleast_2d(_floats(v))
        n, p = rows.shape
        if stack.shape[1] != p or not rows.size:
            raise ValueError("v must have an entry for each column of psi, which must not be empty.")
        table, masses, count, side = _table(rows, dtype), weights_of(weights, n), len(stack), p if wanted == 2 else 0
        phi, gradients, hessians = np.empty(count), np.empty((count, p)), np.empty((count, side, side))
        given = _address(table), _address(stack), count, 0 if unweighted else _address(masses)
        result = _partition(*given, wanted, _address(phi), _address(gradients), _address(hessians), 0)
        if not _is_finite(result, (table, rows, stack, masses, phi, gradients, hessians)):
            raise ValueError("phi is not finite. psi and v must be finite, and weights positive or zero.")
        return entries(phi, gradients, hessians)[:length]

    return implementation
