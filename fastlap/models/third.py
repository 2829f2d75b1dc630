"""A likelihood's third derivative, in the form that turns normal draws into skewed ones."""

import copy

import numpy as np

from fastlap._types import Array

MAX_TENSOR_DIM = 64
BLOCK_ENTRIES = 2**18


class ThirdDerivative:
    """T = sum_i weights_i a_i^3 for the columns a_i, held as a tensor if that is the smaller.

    One that is `in_part` of a sum is a tensor whenever it is small enough, so that the parts add without growing.
    """

    def __init__(self, a: Array, weights: Array, in_part: bool) -> None:
        self.trace = a @ (weights * np.einsum("ji,ji->i", a, a))
        as_tensor = len(a) <= MAX_TENSOR_DIM and (in_part or len(a) ** 2 < a.shape[1])
        self._first = np.hstack([(a * (weights * row)) @ a.T for row in a]) if as_tensor else a
        self._second = None if as_tensor else (a * weights).T

    def __add__(self, other: "ThirdDerivative") -> "ThirdDerivative":
        both = copy.copy(self)
        both.trace = self.trace + other.trace
        if self._second is None or other._second is None:
            both._first = self._first + other._first
        else:
            both._first, both._second = np.hstack([self._first, other._first]), np.vstack([self._second, other._second])
        return both

    def twice(self, vectors: Array) -> Array:
        """T[u, u, .] for each row u."""
        result, dim = np.empty_like(vectors), vectors.shape[1]
        step = 16 + BLOCK_ENTRIES // (1 + self._first.shape[1])
        for rows in (slice(start, start + step) for start in range(0, len(vectors), step)):
            once = vectors[rows] @ self._first
            if self._second is None:
                result[rows] = np.einsum("ijk,ik->ij", once.reshape(-1, dim, dim), vectors[rows])
            else:
                result[rows] = np.square(once, out=once) @ self._second
        return result
