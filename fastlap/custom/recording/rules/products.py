"""Products of vectors and matrices."""

from typing import Any

import numpy as np

from fastlap._core.tape.cells import entry
from fastlap._core.tape.products import Product
from fastlap.custom.recording.reductions import dot
from fastlap.custom.recording.traced import cells_of, from_cells, record, rule


@rule(np.matmul, np.dot)
def matmul(a: Any, b: Any) -> Any:
    left, right = cells_of(a), cells_of(b)
    if left.ndim == right.ndim == 1:
        return from_cells(np.array(entry(dot(left, right))))
    shape = left.shape[:-1] + right.shape[1:]
    left, right = np.atleast_2d(left), right.reshape(len(right), -1)
    (m, k), n = left.shape, right.shape[1]
    if n >= m:
        return record(Product(m, k, n), left, right).reshape(shape)
    return record(Product(n, k, m), right.T, left.T).reshape(n, m).T.reshape(shape)
