"""np.matrix, which always has two axes, and whose * is the matrix product."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastlap.custom.recording.traced import as_array, call, cells_of, rule
from fastlap.custom.recording.traced.containers import Container, is_elementwise

_KEEPING_AXES = frozenset([np.sum, np.mean, np.prod, np.max, np.min])
_GIVING_MATRICES = frozenset([np.matmul, np.dot, np.transpose, np.linalg.inv, np.linalg.solve, np.linalg.cholesky])
_GIVING_ARRAYS = frozenset(
    [np.asarray, np.array, np.ravel, np.shape, np.ndim, np.size, np.diag, np.linalg.det, np.linalg.slogdet, float]
)


def _matrix(cells: Any) -> Any:
    return np.atleast_2d(cells).view(np.matrix)


class Matrix(Container, serves=(np.matrix,)):
    MOVERS = frozenset(["shape", "ndim", "size", "dtype", "T", "A", "A1", "item", "reshape", "transpose", "copy"])

    def result_of(
        self, function: Any, proceed: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if function in _KEEPING_AXES and (len(args) > 1 or kwargs.get("axis") is not None):
            return self.contain_result(_matrix, self.plainly(proceed, args, kwargs | {"keepdims": True}))
        if is_elementwise(function) or function in _GIVING_MATRICES:
            return self.contain_result(_matrix, self.plainly(proceed, args, kwargs))
        if function in _KEEPING_AXES or function in _GIVING_ARRAYS or function in (np.matrix, np.asmatrix):
            return self.plainly(proceed, args, kwargs)
        raise self.refusal_of(getattr(function, "__name__", "this call"))

    def record_mul(self, other: Any) -> Any:
        return call(np.matmul, self, as_matrix(other)) if cells_of(other).ndim else call(np.multiply, self, other)

    def record_rmul(self, other: Any) -> Any:
        return call(np.matmul, other, self) if cells_of(other).ndim else call(np.multiply, other, self)

    def record_pow(self, exponent: Any) -> Any:
        raise self.refusal_of("a power")

    def record_dot(self, other: Any) -> Any:
        return call(np.dot, self, other)

    def record_sum(self, axis: int | None = None) -> Any:
        return call(np.sum, self, axis=axis)

    @property
    def I(self) -> Any:  # noqa: E743
        return call(np.linalg.inv, self) if self._varying else Matrix(self._real.I)


@rule(np.matrix, np.asmatrix)
def as_matrix(data: Any) -> Any:
    return Matrix(_matrix([])).contain_result(_matrix, as_array(data).copy())
