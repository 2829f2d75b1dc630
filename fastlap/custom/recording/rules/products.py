"""NumPy's products of vectors and matrices, and its norms."""

import functools
import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fastlap._util.types import Array
from fastlap.custom.recording.arithmetic import broadcast
from fastlap.custom.recording.linear_algebra.products import product
from fastlap.custom.recording.reductions import Axis, reduce
from fastlap.custom.recording.traced import as_array, call, cells_of, constant, from_cells, is_boolean, rule


def result_of(cells: Array, *factors: Any) -> Any:
    """A product of truth values is a truth value. Like NumPy's, it lies by rows, so that its `ravel` is a view."""
    result = from_cells(np.asarray(cells, order="C"))
    return result != 0 if all(map(is_boolean, factors)) else result


@rule(np.matmul, np.linalg.matmul)
def matmul(a: Any, b: Any, /) -> Any:
    return result_of(_matmul(cells_of(a), cells_of(b)), a, b)


def _matmul(left: Array, right: Array) -> Array:
    if not (left.ndim and right.ndim):
        raise ValueError("matmul: Input operand does not have enough dimensions")
    result = product(left if left.ndim > 1 else left[None], right if right.ndim > 1 else right[:, None])
    result = result if left.ndim > 1 else result[..., 0, :]
    return result if right.ndim > 1 else result[..., 0]


@rule(np.dot)
def dot(a: Any, b: Any) -> Any:
    left, right = cells_of(a), cells_of(b)
    if not (left.ndim and right.ndim):
        return result_of(broadcast("multiply", left, right), a, b)
    return result_of(_matmul(left, right), a, b) if right.ndim <= 2 else tensordot(a, b, (-1, -2))


@rule(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    return result_of(_matmul(cells_of(a).ravel(), cells_of(b).ravel()), a, b)


@rule(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    return tensordot(a, b, (-1, -1)) if cells_of(a).ndim and cells_of(b).ndim else dot(a, b)


@rule(np.outer, np.linalg.outer)
def outer(a: Any, b: Any) -> Any:
    return result_of(product(cells_of(a).reshape(-1, 1), cells_of(b).reshape(1, -1)), a, b)


@rule(np.vecdot, np.linalg.vecdot)
def vecdot(a: Any, b: Any, /, *, axis: int = -1) -> Any:
    left, right = np.moveaxis(cells_of(a), axis, -1), np.moveaxis(cells_of(b), axis, -1)
    return result_of(product(left[..., None, :], right[..., None])[..., 0, 0], a, b)


if hasattr(np, "matvec"):  # from NumPy 2.2

    @rule(np.matvec)
    def matvec(a: Any, b: Any, /) -> Any:
        return result_of(product(cells_of(a), cells_of(b)[..., None])[..., 0], a, b)

    @rule(np.vecmat)
    def vecmat(a: Any, b: Any, /) -> Any:
        return result_of(product(cells_of(a)[..., None, :], cells_of(b))[..., 0, :], a, b)


@rule(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    left, right, axes = cells_of(a), cells_of(b), constant(axes)
    pair = list(axes) if np.iterable(axes) else (range(-axes, 0), range(axes))
    left_axes, right_axes = normalize_axis_tuple(pair[0], left.ndim), normalize_axis_tuple(pair[1], right.ndim)
    summed = [left.shape[axis] for axis in left_axes]
    if summed != [right.shape[axis] for axis in right_axes]:
        raise ValueError("shape-mismatch for sum")
    left = np.moveaxis(left, left_axes, range(-len(summed), 0))
    right = np.moveaxis(right, right_axes, range(len(summed)))
    rows, columns, k = left.shape[: left.ndim - len(summed)], right.shape[len(summed) :], math.prod(summed)
    result = product(left.reshape(math.prod(rows), k), right.reshape(k, math.prod(columns)))
    return result_of(result.reshape(rows + columns), a, b)


@rule(np.kron)
def kron(a: Any, b: Any) -> Any:
    ndim = max(cells_of(a).ndim, cells_of(b).ndim)
    left, right = (np.array(cells_of(one), ndmin=ndim) for one in (a, b))
    pairs = product(left.reshape(-1, 1), right.reshape(1, -1)).reshape(left.shape + right.shape)
    interleaved = pairs.transpose([axis + side for axis in range(ndim) for side in (0, ndim)])
    return result_of(interleaved.reshape([i * j for i, j in zip(left.shape, right.shape, strict=True)]), a, b)


@rule(np.linalg.multi_dot)
def multi_dot(arrays: Any) -> Any:
    """The cheapest product of two neighbours is taken first."""
    factors = [cells_of(array) for array in arrays]
    if len(factors) == 2:
        return dot(*arrays)
    if len(factors) < 2 or any(factor.ndim != 2 for factor in factors[1:-1]):
        raise np.linalg.LinAlgError("multi_dot takes two arrays or more, and only the outer ones may be vectors.")
    shape = factors[0].shape[:-1] + factors[-1].shape[1:]
    factors[0], factors[-1] = np.atleast_2d(factors[0]), factors[-1].reshape(len(factors[-1]), -1)
    while len(factors) > 1:
        first = min(range(len(factors) - 1), key=lambda i: factors[i].size * factors[i + 1].shape[1])
        factors[first : first + 2] = [product(factors[first], factors[first + 1])]
    return result_of(factors[0].reshape(shape), *arrays)


@rule(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Any:
    """By repeated squaring."""
    base, n = as_array(a), operator.index(n)
    if base.ndim < 2 or base.shape[-1] != base.shape[-2]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    if n == 0:
        return from_cells(np.broadcast_to(np.eye(base.shape[-1]), base.shape).copy())
    squares = [base if n > 0 else np.linalg.inv(base)]
    while len(squares) < abs(n).bit_length():
        squares.append(matmul(squares[-1], squares[-1]))
    return functools.reduce(matmul, [square for bit, square in enumerate(squares) if abs(n) >> bit & 1])


@rule(np.trace)
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return from_cells(reduce("add", cells_of(a).diagonal(offset, axis1, axis2), -1))


@rule(np.linalg.trace)
def trace_of_stack(x: Any, /, *, offset: int = 0) -> Any:
    return trace(x, offset, -2, -1)


@rule(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Any:
    x = as_array(x)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if ord is None or (ord in ("fro", "f") and len(axes) == 2):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    if len(axes) == 1 and not isinstance(ord, str):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2 or ord not in (1, -1, np.inf, -np.inf, 2, -2, "nuc"):
        raise ValueError(f"Invalid norm order {ord!r} for {len(axes)} dimensions.")
    if ord in (2, -2, "nuc"):
        values = call(np.linalg.svdvals, x)
        result = np.sum(values) if ord == "nuc" else values[0 if ord > 0 else -1]
        return np.reshape(result, (1, 1)) if keepdims else result
    sums = np.sum(abs(x), axes[0] if abs(ord) == 1 else axes[1], keepdims=True)
    return (np.max if ord > 0 else np.min)(sums, axes, keepdims=keepdims)


@rule(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Axis = None, keepdims: bool = False, ord: Any = 2) -> Any:
    x = as_array(x)
    if ord in (np.inf, -np.inf):
        return (np.max if ord > 0 else np.min)(abs(x), axis, keepdims=keepdims)
    if ord == 0:
        return np.sum(x != 0, axis, keepdims=keepdims) * 1.0
    return np.sum(x**2 if ord == 2 else abs(x) ** ord, axis, keepdims=keepdims) ** (1 / ord)


@rule(np.linalg.matrix_norm)
def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)
