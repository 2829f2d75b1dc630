"""When a sum over wide rows may be formed in single precision, which is twice as fast.

Only the sums that place the default prior are. That prior is a choice, and a posterior is exact for whichever prior it
is given. A mode and its Hessian are always found in double precision.
"""

import numpy as np

from fastlap._core.optimise.cholesky import cholesky_of
from fastlap._core.rows.matrix import Matrix, Sparse
from fastlap._util.types import Array

# With fewer columns, converting them costs what it saves. With fewer rows for each, so does the check of the result.
FEWEST_COLUMNS = 64
FEWEST_ROWS_PER_COLUMN = 4
# Scaled to a unit diagonal, the sums err by about 1e-7 along any direction. This is the least eigenvalue allowed then.
LEAST_EIGENVALUE = 1e-3
WIDEST_RANGE = 1e20  # of a diagonal entry, either way from 1. Single precision ends near 1e38


def pays(matrix: Matrix) -> bool:
    """Whether single precision would save time on these rows."""
    p = matrix.p
    return p >= FEWEST_COLUMNS and matrix.n >= FEWEST_ROWS_PER_COLUMN * p and not isinstance(matrix, Sparse)


def suffices(symmetric: Array) -> bool:
    """Whether single precision holds this matrix to four digits or more along every direction."""
    diagonal = np.diagonal(symmetric)
    in_range = diagonal.min() > 1 / WIDEST_RANGE and diagonal.max() < WIDEST_RANGE
    return bool(in_range and cholesky_of(symmetric, jitter=-LEAST_EIGENVALUE))
