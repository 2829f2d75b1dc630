"""The rows of a regression, in the coding and the form that its target reads."""

from typing import NamedTuple, Self

from fastlap._core.rows.matrix import ROWS_PER_BLOCK
from fastlap.engine.model.coordinates import Shear
from fastlap.families import Family, NullFit
from fastlap.regression.data.compressed import compress
from fastlap.regression.data.dask_rows import AnyRows
from fastlap.regression.data.layout import Layout
from fastlap.regression.data.merged import merge_repeats

# Compressing takes three passes and an eigendecomposition, so it must make a pass this many times cheaper. A pass over
# fewer rows than a block's is mostly overhead. It is not critical.
WORTH_COMPRESSING = 8


class Design(NamedTuple):
    """`recoding` takes the coefficients of these `rows` to those of the rows as they were stored.

    `summary` has the same likelihood, in fewer rows if the family allows that.
    """

    rows: AnyRows
    summary: AnyRows
    recoding: Shear

    @classmethod
    def of(
        cls, rows: AnyRows, recoding: Shear, family: Family, layout: Layout, null_fit: NullFit, threads: int
    ) -> Self:
        """The design of these rows, with the shortest summary that is worth making."""
        many = rows.remote or rows.n > WORTH_COMPRESSING * max(layout.p + 1, ROWS_PER_BLOCK)
        if family.least_squares and many:
            return cls(rows, compress(rows, family, layout.intercept_only(null_fit.level), threads), recoding)
        if family.merges_repeats:
            return cls(rows, merge_repeats(rows, layout.spreads), recoding)
        return cls(rows, rows, recoding)
