"""Sums over a likelihood's rows, in coordinates where a Gaussian is standard.

This work is dense by nature: every row is multiplied by a p x p root of the Gaussian's covariance.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fastlap._core.rows.matrix import ROWS_PER_BLOCK, Matrix
from fastlap._util.types import Array

CHUNK_ENTRIES = 2**18  # 2 MB, to stay in cache while BLAS still has a large product to work on; it is not critical
GRAM_CHUNK_ENTRIES = 2**14  # fewer, since each row of such a chunk has an inner product with every row of the data
MAX_TENSOR_ENTRIES = 2**26  # 512 MB; a larger T is never formed


class RowWeights(NamedTuple):
    """For each row, the log of its count, and its count times the derivatives of the cumulant function."""

    log_counts: Array
    log_second: Array  # finite even where `second` underflows
    second: Array
    third: Array
    fourth: Array


class WhitenedRows:
    """The rows a = root' x. Under a Gaussian with the covariance root root', s = |a| is the sd of a row's eta.

    Attributes
    ----------
    variances
        Each row's s^2.
    information
        sum w a a', which is the likelihood's share of the Gaussian's precision.
    trace
        The vector t_i = sum_j T_ijj.
    quartic
        sum w s^2 a a', whose largest eigenvalue bounds sum w (a . u)^4 for every unit u.
    """

    def __init__(self, matrix: Matrix, weights: RowWeights, root: Array) -> None:
        self._matrix = matrix
        self._root = root
        self.weights = weights
        self.n, self.p = matrix.n, root.shape[1]
        self.variances = np.empty(self.n)
        self.information = np.zeros((self.p, self.p))
        self.trace = np.zeros(self.p)
        self.quartic = np.zeros((self.p, self.p))
        for part, a in whitened_chunks(matrix, root):
            variances = np.einsum("ji,ji->i", a, a)
            self.variances[part] = variances
            self.trace += a @ (weights.third[part] * variances)
            a *= np.sqrt(weights.second[part])
            self.information += a @ a.T
            a *= np.sqrt(variances)
            self.quartic += a @ a.T

    def pair_products(self) -> Iterator[tuple[slice, Array, Array]]:
        """Chunks of rows, each with its a and the upper triangles of its a a' as columns.

        Entries off the diagonal are multiplied by sqrt(2), so that a triangle has the norm of its whole matrix.
        """
        starts = np.cumsum([0, *range(self.p, 0, -1)])
        for part, a in whitened_chunks(self._matrix, self._root, entries_per_row=starts[-1]):
            products = np.empty((starts[-1], a.shape[1]))
            scaled = math.sqrt(2) * a
            for j in range(self.p):
                np.multiply(a[j], a[j], out=products[starts[j]])
                np.multiply(a[j], scaled[j + 1 :], out=products[starts[j] + 1 : starts[j + 1]])
            yield part, a, products

    def unfolded_third(self) -> Array:
        """T as a matrix, with a column for each of the `pair_products`."""
        terms = ((a * self.weights.third[part]) @ products.T for part, a, products in self.pair_products())
        return functools.reduce(np.add, terms)

    def third_gram(self) -> Array:
        """The p x p matrix of sum_kl T_ikl T_jkl, through T itself or through the rows' inner products."""
        if cost_through_tensor(self.n, self.p) < cost_through_inner_products(self.n, self.p):
            unfolded = self.unfolded_third()
            return unfolded @ unfolded.T
        a = np.hstack([chunk for _, chunk in whitened_chunks(self._matrix, self._root)])
        weighted = a * self.weights.third
        step = 1 + GRAM_CHUNK_ENTRIES // self.p
        result = np.zeros((self.p, self.p))
        for start in range(0, self.n, step):
            part = slice(start, start + step)
            result += weighted[:, part] @ (np.square(a[:, part].T @ a) @ weighted.T)
        return result


def whitened_chunks(matrix: Matrix, root: Array, entries_per_row: int = 0) -> Iterator[tuple[slice, Array]]:
    """root' x for some rows at a time, as columns. Chunks are smaller if the caller makes many entries of each row."""
    step = 1 + CHUNK_ENTRIES // (ROWS_PER_BLOCK * max(matrix.p, entries_per_row))
    for block in range(0, matrix.blocks, step):
        columns = matrix.read(block, block + step)
        first = block * ROWS_PER_BLOCK
        yield slice(first, first + columns.shape[1]), root.T @ columns


def cost_through_tensor(n: int, p: int) -> float:
    """The multiplications that it takes to form T, or infinity if T is too large to hold."""
    return n * p**3 / 2 if p**3 / 2 <= MAX_TENSOR_ENTRIES else math.inf


def cost_through_inner_products(n: int, p: int) -> float:
    """The multiplications that it takes to find the Gram matrix of T without forming T."""
    return 2 * n * n * p
