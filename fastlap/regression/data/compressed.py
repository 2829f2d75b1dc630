"""A few rows with the same least squares likelihood as many, so that nothing after them costs more as n grows."""

import numpy as np

from fastlap._util.repeats import column_sum
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array
from fastlap.engine.cumulants.blocks import as_matrix
from fastlap.families import Family
from fastlap.regression.data.dask_rows import AnyRows
from fastlap.regression.data.least_squares import LeastSquares
from fastlap.regression.data.rows import Rows


@serial_blas
def compress(rows: AnyRows, family: Family, start: Array, threads: int) -> Rows:
    """A square root of X'WX, and one row of zeros whose response carries what X cannot explain."""
    _, root, point, residuals, unexplained = LeastSquares.of(rows, family, start, threads)
    X = np.vstack([root, np.zeros(len(point))])
    y = np.append(root @ point + residuals, unexplained**0.5)

    # The total weight multiplies log sigma, and so must be kept. The rows shrink to make up for their share of it.
    weight = column_sum(rows.response.weights) / len(y)
    others = [np.zeros(len(y)), np.full(len(y), weight), y / weight**0.5]  # the offset, and the family's columns
    matrix = as_matrix(X / weight**0.5, np.zeros(len(point)), others)
    return Rows(matrix, rows.response)
