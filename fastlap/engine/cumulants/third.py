"""A likelihood's third derivative, in the form that turns normal draws into skewed ones."""

import copy

import numpy as np

from fastlap._util.types import Array

MAX_TENSOR_DIM = 64
BLOCK_ENTRIES = 2**18
NEGLIGIBLE = 1e-12  # in sds. Its cube is still no slow subnormal in single precision


class ThirdDerivative:
    """T = sum_i weights_i a_i^3 for the columns a_i, held as a tensor if that is the smaller.

    One that is `in_part` of a sum is a tensor whenever it is small enough, so that the parts add without growing.
    """

    def __init__(self, a: Array, weights: Array, in_part: bool) -> None:
        a = a * np.cbrt(weights)
        self.trace = a @ np.einsum("ji,ji->i", a, a)
        self._is_tensor = len(a) <= MAX_TENSOR_DIM and (in_part or len(a) ** 2 < a.shape[1])
        self._table = np.hstack([(a * row) @ a.T for row in a]) if self._is_tensor else a

    def __add__(self, other: "ThirdDerivative") -> "ThirdDerivative":
        both = copy.copy(self)
        both.trace = self.trace + other.trace
        both._table = self._table + other._table if self._is_tensor else np.hstack([self._table, other._table])
        return both

    def twice(self, vectors: Array) -> Array:
        """T[u, u, .] for each row u, in the precision of the rows."""
        result, dim = np.empty_like(vectors), vectors.shape[1]
        table = self._table
        if vectors.dtype == np.float32:
            table = np.where(np.abs(table) > NEGLIGIBLE, table, 0).astype(np.float32)
        step = 16 + BLOCK_ENTRIES // (1 + table.shape[1])
        for rows in (slice(start, start + step) for start in range(0, len(vectors), step)):
            once = vectors[rows] @ table
            if self._is_tensor:
                result[rows] = np.einsum("ijk,ik->ij", once.reshape(-1, dim, dim), vectors[rows])
            else:
                result[rows] = np.square(once, out=once) @ table.T
        return result
