"""The product of two matrices of cells, or of two stacks of them."""

import numpy as np

from fastlap._core.tape.cells import entry, has_variable, single
from fastlap._core.tape.products import Product, SparseProduct
from fastlap._core.tape.solves import Inverse, Solve
from fastlap._util.types import Array
from fastlap.custom.recording.arithmetic import FEW_ENTRIES, apply, broadcast
from fastlap.custom.recording.linear_algebra.layout import applied, diagonal, is_diagonal, origin, stored
from fastlap.custom.recording.reductions import dot, reduce
from fastlap.custom.recording.tape import Cell

# A product of up to this many multiplications, as of two 2 x 2 matrices, costs less in scalar steps than by a kernel.
# Twice as many do if constant zeros have been left out, since the kernel's input would have to be gathered.
FEW_MULTIPLICATIONS = 8
# Zeros are looked for only in a product of up to this many multiplications in all, as of two 4 x 4 matrices.
SMALL_PRODUCT = 64
# A sparse product spends about as long on a nonzero entry, and on a row, as a dense one does on so many entries.
DENSE_ENTRIES_PER_NONZERO = 8
DENSE_ENTRIES_PER_ROW = 8
# A smaller constant is never taken for sparse.
LEAST_SPARSE_SIZE = 256
# From this size on, a product of a few columns with an inverse is a solve, which spares the inverse and its adjoint.
LEAST_SIZE_TO_SOLVE = 6


def product(left: Array, right: Array) -> Array:
    """As `left @ right`, where each has two axes or more."""
    if left.shape[-1] != right.shape[-2]:
        raise ValueError(f"The shapes {left.shape} and {right.shape} are not aligned for a product.")
    if not (left.size and right.size):
        return np.zeros(left.shape) @ np.zeros(right.shape)
    if left.ndim == right.ndim == 2:
        return _of_matrices(left, right)
    if right.ndim == 2:
        return _of_matrices(left.reshape(-1, len(right)), right).reshape(*left.shape[:-1], -1)
    if left.ndim == 2:
        return product(right.mT, left.T).mT
    return _of_stacks(left, right)


def _of_stacks(left: Array, right: Array) -> Array:
    stack, (m, k), n = np.broadcast_shapes(left.shape[:-2], right.shape[:-2]), left.shape[-2:], right.shape[-1]
    if not (has_variable(left) or has_variable(right)):
        return left @ right
    if m * n == 1 or m * k * n <= 2 * FEW_MULTIPLICATIONS:  # these run faster across the stack
        return reduce("add", broadcast("multiply", left[..., None], right[..., None, :, :]), -2)
    (a, a_by_columns), (b, b_by_columns) = (
        stored(np.broadcast_to(one, (*stack, *one.shape[-2:]))) for one in (left, right)
    )
    return applied(Product(m, k, n, a_by_columns, b_by_columns), stack, a, b).reshape(*stack, m, n)


def _of_matrices(left: Array, right: Array) -> Array:
    (m, k), n = left.shape, right.shape[1]
    left_varies, right_varies = has_variable(left), has_variable(right)
    if not (left_varies or right_varies):
        return left @ right
    if m * n == 1 and k > FEW_ENTRIES:
        return np.array([[entry(dot(left[0], right[:, 0]))]])
    if m * k * n <= SMALL_PRODUCT:
        # A variable is a NaN, and so is true.
        rows, columns = left.tolist(), right.T.tolist()
        terms = [[(a, b) for a, b in zip(row, column, strict=True) if a and b] for row in rows for column in columns]
        count = sum(map(len, terms))
        has_zeros = count < m * k * n
        if count <= (2 * FEW_MULTIPLICATIONS if has_zeros else FEW_MULTIPLICATIONS):
            return np.array(list(map(_sum_of_products, terms))).reshape(m, n)
    result = _by_structure(left, right, left_varies)
    if result is not None:
        return result
    result = _by_structure(right.T, left.T, right_varies)
    if result is not None:
        return result.T
    return _by_kernel(left, right, right_varies) if n >= m else _by_kernel(right.T, left.T, left_varies).T


def _sum_of_products(pairs: list[tuple[float, float]]) -> float:
    total: Cell = 0.0
    for place, (a, b) in enumerate(pairs):
        term = apply("multiply", single(a), single(b))
        total = apply("add", total, term) if place else term
    return entry(total)


def _by_structure(left: Array, right: Array, left_varies: bool) -> Array | None:
    """The product if the left matrix is diagonal, an inverse, or a constant with gaps or with mostly zeros."""
    (m, k), n = left.shape, right.shape[1]
    if m == k > 1 and is_diagonal(left):
        return broadcast("multiply", diagonal(left)[:, None], right)
    if left_varies and m == k >= max(LEAST_SIZE_TO_SOLVE, 2 * n):
        operation, inputs, transposed = origin(left)
        if isinstance(operation, Inverse) and operation.n == k:
            return applied(Solve(k, n, transposed), (), *inputs, right.flatten()).reshape(m, n)
    if not left_varies and not np.isfinite(left).all():
        # A kernel would spread a missing datum to the whole gradient, even if its row of the result is dropped.
        finite, result = np.isfinite(left).all(axis=1), np.empty((m, n))
        result[finite] = product(left[finite], right)
        result[~finite] = reduce("add", broadcast("multiply", left[~finite, :, None], right), 1)
        return result
    if not left_varies and left.size >= LEAST_SPARSE_SIZE:
        nonzero = left != 0
        if DENSE_ENTRIES_PER_NONZERO * np.count_nonzero(nonzero) + DENSE_ENTRIES_PER_ROW * m < left.size:
            rows, columns = nonzero.nonzero()
            starts = np.searchsorted(rows, np.arange(m + 1))
            return sparse_product(SparseProduct(starts, columns, left[rows, columns], k, n), right)
    return None


def sparse_product(operation: SparseProduct, right: Array) -> Array:
    return applied(operation, (), right.flatten()).reshape(operation.row_count, operation.width)


def _by_kernel(left: Array, right: Array, right_varies: bool) -> Array:
    (m, k), n = left.shape, right.shape[1]
    a, a_by_columns = stored(left)
    if right_varies:
        b, b_by_columns = stored(right)
    else:  # a constant lies along its long side
        b_by_columns = m == 1 and k > 2 * n
        b = right.flatten("F" if b_by_columns else "C")
    return applied(Product(m, k, n, a_by_columns, b_by_columns), (), a, b).reshape(m, n)
