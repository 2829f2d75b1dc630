"""The sum of squares of a least squares model, as a square root of X'WX and what X cannot explain."""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import lapack

from fastlap._util.types import Array
from fastlap.families import Family
from fastlap.regression.data.dask_rows import AnyRows

# A column adds nothing if those before it leave less than this share of its sum of squares. It is a few hundred
# rounding errors of X'WX, and recoding has removed any true remainder of that size that the prior does not outweigh.
SPANNED = 1e-13
# Only near the fit is the unexplained part free of cancellation. So steps are taken until they leave less than this
# share of it to explain. One is usually enough, and the limit is for an exact fit.
SETTLED = 1e-12
MAX_STEPS = 3
# Residuals of up to this many rounding errors of a fitted value's terms are those of an exact fit.
EXACT_ROUNDINGS = 4


class LeastSquares(NamedTuple):
    """The weighted sum of squares at coefficients v is `unexplained` + |`residuals` - `root` (v - `point`)|^2.

    The root has a row for each independent column, and `gram` is root' root.
    """

    gram: Array
    root: Array
    point: Array
    residuals: Array
    unexplained: float

    @classmethod
    def of(cls, rows: AnyRows, family: Family, start: Array, threads: int) -> Self:
        """By Cholesky's method with pivoting, and iterative refinement on the rows themselves."""
        squares = rows.likelihood(family, np.zeros(1), threads)
        value, gradient, hessian = squares(start, 2)
        gram = -hessian
        sizes = np.sqrt(gram.diagonal())
        sizes[sizes == 0] = 1
        standardised = gram / sizes / sizes[:, None]
        # With an exact tie the first column, usually the intercept, is the first pivot. Then only one row of the root
        # involves it, and the others lose no digits to a response that is far from zero.
        np.fill_diagonal(standardised, gram.diagonal() > 0)
        factor, pivots, rank, _ = lapack.dpstrf(standardised.T, tol=SPANNED, overwrite_a=True)
        order = pivots - 1
        ordered = np.triu(factor[:rank]) * sizes[order]
        root = np.empty_like(ordered)
        root[:, order] = ordered
        if not rank:
            return cls(gram, root, start, np.empty(0), -2 * value)

        triangle, kept = np.asfortranarray(ordered[:, :rank]), order[:rank]
        point = start.copy()
        residuals = lapack.dtrtrs(triangle, gradient[kept], trans=1)[0]
        for _ in range(MAX_STEPS):
            point[kept] += lapack.dtrtrs(triangle, residuals)[0]
            value, gradient = squares(point, 1)
            residuals = lapack.dtrtrs(triangle, gradient[kept], trans=1)[0]
            explained = float(residuals @ residuals)
            if explained <= SETTLED * -2 * value:
                break
        return cls(gram, root, point, residuals, max(-2 * value - explained, 0))

    def at(self, coefficients: Array) -> float:
        """The sum of squares at these coefficients."""
        residuals = self.residuals - self.root @ (coefficients - self.point)
        return self.unexplained + float(residuals @ residuals)

    @property
    def is_exact(self) -> bool:
        """Whether X fits y to within rounding."""
        terms = float(np.abs(self.point) @ np.sqrt(self.gram.diagonal()))
        return math.sqrt(self.unexplained) <= EXACT_ROUNDINGS * math.ulp(1) * terms
