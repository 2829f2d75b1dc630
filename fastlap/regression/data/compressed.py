"""A few rows with the same least squares likelihood as many, so that nothing after them costs more as n grows."""

import numpy as np

from fastlap._util.repeats import column_sum
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array
from fastlap.engine.cumulants.blocks import as_matrix
from fastlap.families import Family
from fastlap.regression.data.dask_rows import AnyRows
from fastlap.regression.data.rows import Rows

ZERO_EIGENVALUE = 1e-15  # beside the largest of the standardised X'WX, it is within a few rounding errors of zero
# Only at the least squares fit is the unexplained part free of cancellation. The second step refines the first.
NEWTON_STEPS = 2


@serial_blas
def compress(rows: AnyRows, family: Family, start: Array, threads: int) -> Rows:
    """A square root of X'WX, and one row of zeros whose response carries what X cannot explain."""
    squares = rows.likelihood(family, np.zeros(1), threads)
    point = start
    value, gradient, hessian = squares(point, 2)
    root, inverse_root = _root_and_pseudo_inverse(-hessian)
    for _ in range(NEWTON_STEPS):
        point = point + inverse_root @ gradient @ inverse_root
        value, gradient = squares(point, 1)
    explained = inverse_root @ gradient
    unexplained = max(-2 * value - explained @ explained, 0)
    X = np.vstack([root, np.zeros(len(point))])
    y = np.append(root @ point + explained, unexplained**0.5)

    # The total weight multiplies log sigma, and so must be kept. The rows shrink to make up for their share of it.
    weight = column_sum(rows.response.weights) / len(y)
    others = [np.zeros(len(y)), np.full(len(y), weight), y / weight**0.5]  # the offset, and the family's columns
    matrix = as_matrix(X / weight**0.5, np.zeros(len(point)), others)
    return Rows(matrix, rows.response)


def _root_and_pseudo_inverse(gram: Array) -> tuple[Array, Array]:
    """R with R'R = gram, and S with R S' = I. The gram may be singular, and each has as many rows as its rank."""
    sizes = np.sqrt(np.where(np.diagonal(gram) > 0, np.diagonal(gram), 1))
    eigenvalues, axes = np.linalg.eigh(gram / np.outer(sizes, sizes))
    seen = eigenvalues > ZERO_EIGENVALUE * eigenvalues[-1]
    axes, lengths = axes[:, seen], eigenvalues[seen] ** 0.5
    return (axes * lengths).T * sizes, (axes / lengths).T / sizes
