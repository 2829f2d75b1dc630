"""A few rows with the same Gaussian likelihood as many, so that nothing after them costs more as n grows."""

import numpy as np

from fastlap._util.threads import serial_blas
from fastlap._util.types import Array
from fastlap.engine.cumulants.blocks import as_matrix
from fastlap.families import Family
from fastlap.regression.data.dask_rows import DaskRows
from fastlap.regression.data.rows import Rows


@serial_blas
def compress(rows: Rows | DaskRows, family: Family, start: Array, total_weight: float, threads: int) -> Rows:
    """A root of X'WX, and one row of zeros that carries what it cannot explain."""
    squares, point, p = rows.likelihood(family, 0.0, threads), start, len(start)
    value, gradient, hessian = squares(point, 2)
    sizes = np.sqrt(np.where(np.diagonal(hessian) < 0, -np.diagonal(hessian), 1))
    gains, axes = np.linalg.eigh(-hessian / np.outer(sizes, sizes))
    seen = gains > 1e-15 * gains[-1]
    root, inverse = (axes[:, seen] * gains[seen] ** 0.5).T * sizes, (axes[:, seen] / gains[seen] ** 0.5).T / sizes
    # Only at the least squares fit is the unexplained part free of cancellation. The second step refines the first.
    for _ in range(2):
        point = point + inverse @ gradient @ inverse
        value, gradient = squares(point, 1)
    explained = inverse @ gradient
    unexplained = max(-2 * value - explained @ explained, 0)
    matrix, y = np.vstack([root, np.zeros(p)]), np.append(root @ point + explained, unexplained**0.5)
    weight = total_weight / len(y)  # the total multiplies log sigma, and so must be kept
    others = [np.zeros(len(y)), np.full(len(y), weight), y / weight**0.5]
    return Rows(as_matrix(matrix / weight**0.5, np.zeros(p), others), rows.response)
