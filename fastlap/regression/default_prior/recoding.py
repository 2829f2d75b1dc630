"""Recodes nearly collinear columns, so that X'WX keeps its digits, and finds those that are exactly collinear.

A cubic in the calendar year has a Gram matrix that is singular to rounding, though the data identify it well. So each
column that the others nearly span is replaced by its residual on them, as in Gram and Schmidt's method. The model is
the same, and a `Shear` takes its coefficients back to those of the given columns.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from fastlap._core.rows.matrix import ROWS_PER_BLOCK
from fastlap._util.linalg import solve_definite
from fastlap._util.types import Array, Indices, Mask
from fastlap.engine.model.coordinates import Shear
from fastlap.families import Family
from fastlap.regression.data.dask_rows import DaskRows
from fastlap.regression.data.layout import Layout
from fastlap.regression.data.rows import Information, Rows

# A column is replaced if the others leave less than this share of its sum of squares. Those that stay then cost X'WX
# at most five digits, which leaves the rest for the weights W.
NEARLY_SPANNED = 1e-5
# A residual this small, beside the terms that it is the difference of, is their rounding error.
ROUNDING = 1e-14
NEGLIGIBLE_SLOPE = 1e-10  # between standardised columns: the error of a regression that has lost those five digits
SAMPLE_EVERY, SAMPLE_ROWS_PER_COLUMN = 16, 3
# The columns span a constant if they leave less than this share of its sum of squares: X'X's error, with some room.
SPANS_CONSTANT = 1e-9


class RecodedColumns(NamedTuple):
    """The new `rows`, whose `aliased` columns are zero: the data say nothing there.

    With an intercept, their `gram` matrix may be that of a sample of them.
    """

    rows: Rows | DaskRows
    shear: Shear
    aliased: Mask
    gram: Information

    @property
    def rank(self) -> int:
        return len(self.aliased) - int(np.count_nonzero(self.aliased))

    def constant(self) -> Array | None:
        """The coefficients that give every row the value 1, if there are any."""
        kept, coefficients = ~self.aliased, np.zeros(len(self.aliased))
        if not kept.any():
            return None
        sums = self.gram.column_sums[kept]
        coefficients[kept] = solve_definite(self.gram.matrix[np.ix_(kept, kept)], sums)
        return coefficients if sums @ coefficients[kept] > (1 - SPANS_CONSTANT) * self.gram.total else None


def recode(given: Rows | DaskRows, family: Family, layout: Layout, threads: int) -> RecodedColumns:
    """It takes at most one pass over well-conditioned rows, and another for each five digits that a column lacks."""
    if (sampled := _conditioned_sample(given, family, layout, threads)) is not None:
        return RecodedColumns(given, Shear(), np.zeros(layout.p, bool), sampled)
    rows, shear, gram = given, Shear(), given.gram(family, threads)
    aliased = np.diagonal(gram.matrix) == 0
    kept = np.arange(layout.p) == layout.intercept
    replaced = np.zeros(layout.p, bool)
    while True:
        kept[_independent(gram.matrix, kept, ~(kept | aliased))] = True
        sources, targets = np.flatnonzero(~(kept | aliased)), np.flatnonzero(kept)
        if not len(sources):
            return RecodedColumns(rows, shear, aliased, gram)
        shear = shear.after(targets, sources, -_regression(gram.matrix, targets, sources))
        replaced[sources] = True
        combinations = shear.apply(np.eye(layout.p)[replaced])
        rows = given.recoded(np.flatnonzero(replaced), combinations * ~aliased[replaced, None])
        gram = rows.gram(family, threads)

        # The regression had errors of its own, so judge what is left after a second one.
        slopes = _regression(gram.matrix, targets, sources)
        left = np.diagonal(gram.matrix)[sources] - np.sum(slopes * gram.matrix[np.ix_(targets, sources)], axis=0)
        terms = np.abs(combinations[np.isin(np.flatnonzero(replaced), sources)]) @ layout.sizes
        if (vanished := left <= gram.total * (ROUNDING * terms) ** 2).any():
            aliased[sources[vanished]] = True
            shear = shear.after(targets, sources[vanished], -slopes[:, vanished])
            rows = given.recoded(np.flatnonzero(replaced), combinations * ~aliased[replaced, None])
            gram.matrix[aliased] = gram.matrix[:, aliased] = gram.column_sums[aliased] = 0


def _conditioned_sample(rows: Rows | DaskRows, family: Family, layout: Layout, threads: int) -> Information | None:
    """The sums over some of many rows, if they alone show that no column is nearly spanned. The rest only add."""
    many = rows.n >= SAMPLE_EVERY * max(SAMPLE_ROWS_PER_COLUMN * layout.p, ROWS_PER_BLOCK)
    if not (many and isinstance(rows, Rows) and layout.intercept is not None):
        return None
    sample = rows.gram(family, threads, SAMPLE_EVERY)
    whole = SAMPLE_EVERY * sample.total * (layout.spreads**2 + (layout.means - layout.shifts) ** 2)  # X'X's diagonal
    return None if lapack.dpotrf(sample.matrix - np.diag(NEARLY_SPANNED * whole))[1] else sample


def _independent(gram: Array, kept: Mask, candidates: Mask) -> Indices:
    """As many of the candidates as can join the kept columns, by Cholesky's method with pivoting."""
    (old,), (new,) = kept.nonzero(), candidates.nonzero()
    if not len(new):
        return new
    remainder, sizes = gram[new][:, new], np.sqrt(gram[new, new])
    if len(old):
        cross = gram[old][:, new]
        remainder = remainder - cross.T @ solve_definite(gram[old][:, old], cross)
    remainder /= sizes * sizes[:, None]
    if remainder.diagonal().max() <= NEARLY_SPANNED:  # LAPACK does not test the first pivot
        return new[:0]
    _, pivots, rank, _ = lapack.dpstrf(remainder, tol=NEARLY_SPANNED)
    return new[pivots[:rank] - 1]


def _regression(gram: Array, on: Indices, of: Indices) -> Array:
    """The slopes of some columns on others, less those that are rounding error and would only fill a sparse X."""
    slopes = solve_definite(gram[np.ix_(on, on)], gram[np.ix_(on, of)])
    sizes = np.sqrt(np.diagonal(gram))
    return np.where(np.abs(slopes) * sizes[on, None] > NEGLIGIBLE_SLOPE * sizes[of], slopes, 0)
