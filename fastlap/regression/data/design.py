"""The rows of a GLM, in the coding and the form that its target reads."""

from typing import NamedTuple, Self

from fastlap._core.rows.matrix import ROWS_PER_BLOCK
from fastlap._util.repeats import column_sum
from fastlap.engine.model.coordinates import Shear
from fastlap.families import Family, NullFit
from fastlap.regression.data.compressed import compress
from fastlap.regression.data.dask_rows import DaskRows
from fastlap.regression.data.layout import Layout
from fastlap.regression.data.merged import merge_repeats
from fastlap.regression.data.rows import Rows

WORTH_COMPRESSING = 8  # rows for each that would be left, or for each of a block


class Design(NamedTuple):
    """`recoding` takes the coefficients of these `rows` to those of the rows as they were stored.

    `summary` has the same likelihood, in fewer rows if the family allows that.
    """

    rows: Rows | DaskRows
    summary: Rows | DaskRows
    recoding: Shear

    @classmethod
    def of(
        cls, rows: Rows | DaskRows, recoding: Shear, family: Family, layout: Layout, null_fit: NullFit, threads: int
    ) -> Self:
        summary = rows
        many = rows.remote or rows.n > WORTH_COMPRESSING * max(layout.p + 1, ROWS_PER_BLOCK)
        if family.least_squares and many:
            summary = compress(
                rows, family, layout.intercept_only(null_fit.level), column_sum(rows.response.weights), threads
            )
        if family.merges_repeats:
            summary = merge_repeats(rows, layout.spreads)
        return cls(rows, summary, recoding)
