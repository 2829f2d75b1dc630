"""How a matrix's cells lie in the record, and what that shows of its structure."""

import math
import weakref
from typing import Any

import numpy as np

from fastlap._core.tape.cells import has_variable, is_run
from fastlap._core.tape.operation import Operation
from fastlap._core.tape.products import Stack
from fastlap._core.tape.triangular import Cholesky
from fastlap._util.types import Array
from fastlap.custom.recording.tape import Tape, current

_SHARED: weakref.WeakKeyDictionary[Tape, dict[Any, Array]] = weakref.WeakKeyDictionary()


def stored(matrices: Array) -> tuple[Array, bool]:
    """The flat cells of a matrix or a stack, and whether they go by columns, as they do if that spares a copy."""
    if min(matrices.shape[-2:]) > 1 and is_run(matrices[..., 0].flat[:2]) and is_run(flat := matrices.mT.flatten()):
        return flat, True
    return matrices.flatten(), False


def applied(operation: Operation, stack: tuple[int, ...], *inputs: Array) -> Array:
    """Record an operation on each member of a stack of this shape, or compute it now if all inputs are constants.

    The inputs are flat, and nobody may write to them afterwards. The result has the stack's axes and one more.
    """
    count, shape = math.prod(stack), (*stack, operation.size)
    if not count * operation.size:
        return np.empty(shape)
    if count > 1:
        operation = Stack(operation, count)
    output = current().add(operation, *inputs) if any(map(has_variable, inputs)) else operation(*inputs)
    assert output is not None
    return output.reshape(shape)


def shared(operation: Operation, stack: tuple[int, ...], flat: Array, *options: Any) -> Array:
    """As `applied`, but all calls on the same cells share one step. `options` are what else the operation was given."""
    steps, key = _SHARED.setdefault(current(), {}), (type(operation), stack, flat.tobytes(), options)
    if key not in steps:
        steps[key] = applied(operation, stack, flat)
    return steps[key].copy()


def origin(matrix: Array) -> tuple[Operation | None, tuple[Any, ...], bool]:
    """The operation whose whole output is this matrix, if any, with its inputs and whether it gave the transpose."""
    flat, by_columns = stored(matrix)
    operation, inputs = current().producer(flat) or (None, ())
    return operation, inputs, by_columns


def is_cholesky_factor(matrix: Array, lower: bool) -> bool:
    """Whether a step has made it as a Cholesky factor. It is then known to be triangular and regular."""
    if matrix.ndim != 2 or len(matrix) < 2:
        return False
    operation, _, transposed = origin(matrix)
    return isinstance(operation, Cholesky) and transposed == lower and matrix.shape[0] == matrix.shape[1]


def is_triangular(matrices: Array, lower: bool) -> bool:
    """Whether the other triangle of each square matrix is zero at all points. A variable never equals zero."""
    upper = matrices.mT if lower else matrices
    if upper.shape[-1] < 2:
        return True
    if not (upper[..., -1, 0] == 0).all():
        return is_cholesky_factor(matrices, lower)
    return bool((np.tril(upper, -1) == 0).all())


def is_diagonal(matrices: Array) -> bool:
    n = matrices.shape[-1]
    if n != matrices.shape[-2] or n < 2:
        return n == matrices.shape[-2]
    return not matrices[..., 0, 1].any() and bool(((matrices == 0) | np.eye(n, dtype=bool)).all())


def diagonal(matrices: Array) -> Array:
    return matrices.diagonal(0, -2, -1)


def diagonal_matrices(diagonals: Array) -> Array:
    if diagonals.shape[-1] == 1:
        return diagonals[..., None].copy()
    return np.where(np.eye(diagonals.shape[-1], dtype=bool), diagonals[..., None], 0.0)


def symmetrised(matrices: Array, lower: bool) -> Array:
    """The symmetric matrices that have this triangle."""
    return np.where(np.tri(matrices.shape[-1], dtype=bool) == lower, matrices, matrices.mT)
