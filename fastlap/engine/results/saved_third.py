"""The third derivative T of a skew correction, in a form whose size depends only on the number of coordinates.

A fit may hold T as a sum over the rows of its data, which a file must not. T is on the whitened scale throughout.
"""

from typing import Protocol

import numpy as np

from fastlap._util.record import Fields, Record
from fastlap._util.types import Array, Mask

# Up to this many coordinates T is saved whole, in at most 2.9 MB. Its size and its cost for a draw go as the cube.
MAX_TENSOR_DIM = 128
# Products with T are formed for about this many entries at a time, which stay in the cache. The value is not critical.
BLOCK_ENTRIES = 2**18


class CubicForm(Protocol):
    """A symmetric tensor T of order three. Its `trace` is the vector of sum_j T_ijj."""

    trace: Array

    def twice(self, vectors: Array) -> Array:
        """T[u, u, .] for each row u."""


class WholeTensor:
    """T with all its entries."""

    def __init__(self, tensor: Array) -> None:
        self.tensor = tensor
        self.trace: Array = np.einsum("ijj->i", tensor)

    def twice(self, vectors: Array) -> Array:
        dim = len(self.tensor)
        result = np.empty(vectors.shape)
        step = 1 + BLOCK_ENTRIES // dim**2
        for start in range(0, len(vectors), step):
            block = vectors[start : start + step]
            once = (block @ self.tensor.reshape(dim, -1)).reshape(-1, dim, dim)
            result[start : start + step] = np.einsum("ijk,ik->ij", once, block)
        return result


class SumOfCubes:
    """T = sum_k a_k^3, over the rows a_k of `terms`."""

    def __init__(self, terms: Array) -> None:
        self.terms = terms
        self.trace: Array = np.square(terms).sum(axis=1) @ terms

    def twice(self, vectors: Array) -> Array:
        result = np.empty(vectors.shape)
        step = 1 + BLOCK_ENTRIES // (1 + len(self.terms))
        for start in range(0, len(vectors), step):
            result[start : start + step] = np.square(vectors[start : start + step] @ self.terms.T) @ self.terms
        return result


def third_fields(third: CubicForm, dim: int) -> Fields:
    if isinstance(third, SumOfCubes):
        return {"form": "sum_of_cubes", "terms": third.terms}
    if dim > MAX_TENSOR_DIM:
        raise ValueError(f"a skew correction of more than {MAX_TENSOR_DIM} coordinates has no saved form")
    tensor = third.tensor if isinstance(third, WholeTensor) else _entries(third, dim)
    return {"form": "tensor", "entries": tensor[_descending(dim)]}


def read_third(record: Record, dim: int) -> CubicForm:
    if record.choice("form", ["tensor", "sum_of_cubes"]) == "sum_of_cubes":
        return SumOfCubes(record.array("terms", (None, dim)))
    entries = record.array("entries", (dim * (dim + 1) * (dim + 2) // 6,))
    tensor = np.zeros((dim, dim, dim))
    for axes in [(0, 1, 2), (0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0)]:
        tensor.transpose(axes)[_descending(dim)] = entries
    return WholeTensor(tensor)


def _descending(dim: int) -> Mask:
    """Where i >= j >= k. These entries determine a symmetric tensor."""
    i, j, k = np.ogrid[:dim, :dim, :dim]
    return (i >= j) & (j >= k)


def _entries(third: CubicForm, dim: int) -> Array:
    """By polarisation: 2 T[u, v, .] = T[u + v, u + v, .] - T[u, u, .] - T[v, v, .]."""
    axes, tensor = np.eye(dim), np.zeros((dim, dim, dim))
    squares = third.twice(axes)
    for i in range(dim):
        tensor[i, :i] = (third.twice(axes[:i] + axes[i]) - squares[:i] - squares[i]) / 2
        tensor[i, i] = squares[i]
    return tensor
