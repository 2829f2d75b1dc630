"""Recodes nearly collinear columns, so that X'WX keeps its digits, and finds those that are exactly collinear.

A cubic in the calendar year has a Gram matrix that is singular to rounding, though the data identify it well. So each
column that the others nearly span is replaced by its residual on them, as in Gram and Schmidt's method. The model is
the same, and a `Shear` takes its coefficients back to those of the given columns.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from fastlap._core.optimise.cholesky import cholesky_of
from fastlap._core.rows.matrix import ROWS_PER_BLOCK
from fastlap._util.linalg import is_positive_definite
from fastlap._util.types import Array, Indices, Mask
from fastlap.engine.model.coordinates import Shear
from fastlap.engine.model.precision import DensePrecision
from fastlap.families import Family
from fastlap.regression.data.dask_rows import AnyRows
from fastlap.regression.data.layout import Layout
from fastlap.regression.data.rows import Information, Rows

# A column is replaced if the others leave less than this share of its sum of squares. Those that stay then cost X'WX
# at most five digits, which leaves the rest for the weights W.
NEARLY_SPANNED = 1e-5
# A residual this small, beside the terms that it is the difference of, is their rounding error.
ROUNDING = 1e-14
NEGLIGIBLE_SLOPE = 1e-10  # between standardised columns: the error of a regression that has lost those five digits
# Many rows are first judged by one block in this many, which costs little beside the passes of a fit.
SAMPLE_EVERY = 16
# That sample needs this many rows for each column, or it would be near to singular by chance, and so be wasted.
SAMPLE_ROWS_PER_COLUMN = 3
# The columns span a constant if they leave less than this share of its sum of squares: X'X's error, with some room.
SPANS_CONSTANT = 1e-9


class RecodedColumns(NamedTuple):
    """The new `rows`, whose `aliased` columns are zero: the data say nothing there.

    With an intercept, their `gram` matrix may be that of a sample of them.
    """

    rows: AnyRows
    shear: Shear
    aliased: Mask
    gram: Information

    @property
    def rank(self) -> int:
        return len(self.aliased) - int(np.count_nonzero(self.aliased))

    def constant_coefficients(self) -> Array | None:
        """The coefficients that give every row the value 1, if there are any."""
        kept = ~self.aliased
        if not kept.any():
            return None
        sums = self.gram.column_sums[kept]
        coefficients = np.zeros(len(kept))
        coefficients[kept] = DensePrecision.from_matrix(self.gram.matrix[np.ix_(kept, kept)]).solve(sums)
        explained = sums @ coefficients[kept]
        return coefficients if explained > (1 - SPANS_CONSTANT) * self.gram.total else None


def recode(
    stored: AnyRows, family: Family, layout: Layout, threads: int, prior_root: Array | None = None
) -> RecodedColumns:
    """It takes at most one pass over well-conditioned rows, and another for each five digits that a column lacks.

    The rows of a given prior's root count as further rows of X.
    """

    def gram_of(rows: AnyRows, shear: Shear, rough: bool = False) -> Information:
        gram = rows.gram(family, threads, rough=rough)
        if prior_root is not None and len(prior_root):
            root = shear.inverse.of_rows(prior_root)
            gram.matrix[...] += root.T @ root
        return gram

    sample_gram = _well_conditioned_sample(stored, family, layout, threads)
    if sample_gram is not None:
        return RecodedColumns(stored, Shear(), np.zeros(layout.p, bool), sample_gram)

    # A rough matrix is well conditioned. Without an intercept it must also show whether the columns span a constant.
    rows, shear, gram = stored, Shear(), gram_of(stored, Shear(), rough=layout.intercept is not None)
    aliased = np.diagonal(gram.matrix) == 0
    accepted = np.arange(layout.p) == layout.intercept  # the columns that are well apart from each other as they are
    replaced = np.zeros(layout.p, bool)
    while True:
        accepted[_independent(gram.matrix, accepted, ~(accepted | aliased))] = True
        basis, spanned = np.flatnonzero(accepted), np.flatnonzero(~(accepted | aliased))
        if not len(spanned):
            return RecodedColumns(rows, shear, aliased, gram)
        shear = shear.after(basis, spanned, -_slopes(gram.matrix, basis, spanned))
        replaced[spanned] = True
        combinations = shear.apply(np.eye(layout.p)[replaced])
        rows = _with_columns_replaced(stored, replaced, combinations, aliased)
        gram = gram_of(rows, shear)

        # The regression had errors of its own, so judge what is left after a second one.
        slopes = _slopes(gram.matrix, basis, spanned)
        squares_left = np.diagonal(gram.matrix)[spanned] - np.sum(slopes * gram.matrix[np.ix_(basis, spanned)], axis=0)
        term_sizes = np.abs(combinations[np.isin(np.flatnonzero(replaced), spanned)]) @ layout.sizes
        vanished = squares_left <= gram.total * (ROUNDING * term_sizes) ** 2
        if vanished.any():
            aliased[spanned[vanished]] = True
            shear = shear.after(basis, spanned[vanished], -slopes[:, vanished])
            rows = _with_columns_replaced(stored, replaced, combinations, aliased)
            gram.matrix[aliased] = gram.matrix[:, aliased] = gram.column_sums[aliased] = 0


def _with_columns_replaced(stored: AnyRows, replaced: Mask, combinations: Array, aliased: Mask) -> AnyRows:
    """Each replaced column becomes its combination of the stored ones, or exactly zero if it is aliased."""
    return stored.recoded(np.flatnonzero(replaced), np.where(aliased[replaced, None], 0, combinations))


def _well_conditioned_sample(rows: AnyRows, family: Family, layout: Layout, threads: int) -> Information | None:
    """The sums over some of many rows, if they alone show that no column is nearly spanned. The rest only add."""
    many = rows.n >= SAMPLE_EVERY * max(SAMPLE_ROWS_PER_COLUMN * layout.p, ROWS_PER_BLOCK)
    if not (many and isinstance(rows, Rows) and layout.intercept is not None):
        return None
    sample = rows.gram(family, threads, SAMPLE_EVERY, rough=True)
    mean_squares = layout.spreads**2 + (layout.means - layout.shifts) ** 2
    whole_diagonal = SAMPLE_EVERY * sample.total * mean_squares
    return sample if is_positive_definite(sample.matrix - np.diag(NEARLY_SPANNED * whole_diagonal)) else None


def _independent(gram: Array, accepted: Mask, candidates: Mask) -> Indices:
    """As many of the candidates as can join the accepted columns, by Cholesky's method with pivoting."""
    old, new = accepted.nonzero()[0], candidates.nonzero()[0]
    if not len(new) or cholesky_of(gram, jitter=-NEARLY_SPANNED):  # then no column is nearly spanned, in any order
        return new
    remainder, sizes = gram[new][:, new], np.sqrt(gram[new, new])
    if len(old):
        cross = gram[old][:, new]
        remainder = remainder - DensePrecision.from_matrix(gram[old][:, old]).solve(cross.T) @ cross
    remainder /= sizes * sizes[:, None]
    if remainder.diagonal().max() <= NEARLY_SPANNED:  # LAPACK does not test the first pivot
        return new[:0]
    _, pivots, rank, _ = lapack.dpstrf(remainder, tol=NEARLY_SPANNED)
    return new[pivots[:rank] - 1]


def _slopes(gram: Array, on: Indices, of: Indices) -> Array:
    """The regression of some columns on others, less the slopes that are rounding error and would fill a sparse X."""
    slopes = DensePrecision.from_matrix(gram[np.ix_(on, on)]).solve(gram[np.ix_(of, on)]).T
    sizes = np.sqrt(np.diagonal(gram))
    return np.where(np.abs(slopes) * sizes[on, None] > NEGLIGIBLE_SLOPE * sizes[of], slopes, 0)
