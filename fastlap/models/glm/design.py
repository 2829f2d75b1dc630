"""The rows of a GLM, in the coding and the form that its target reads."""

from typing import NamedTuple, Self

from fastlap._core.matrix import ROWS_PER_BLOCK
from fastlap._repeats import column_sum
from fastlap.families import Family, Gaussian, Guess, Robit
from fastlap.models.glm.compressed import compress
from fastlap.models.glm.layout import Layout
from fastlap.models.glm.merged import merge_repeats
from fastlap.models.glm.rows import Rows
from fastlap.models.glm.shards import Shards
from fastlap.models.scales import Shear

WORTH_COMPRESSING = 8  # rows for each that would be left, or for each of a block


class Design(NamedTuple):
    """`recoding` takes the coefficients of these `rows` to those of the rows as they were stored.

    `summary` has the same likelihood, in fewer rows if the family allows that.
    """

    rows: Rows | Shards
    summary: Rows | Shards
    recoding: Shear

    @classmethod
    def of(
        cls, rows: Rows | Shards, recoding: Shear, family: Family, layout: Layout, guess: Guess, threads: int
    ) -> Self:
        summary = rows
        many = rows.remote or rows.n > WORTH_COMPRESSING * max(layout.p + 1, ROWS_PER_BLOCK)
        if isinstance(family, Gaussian) and many:
            summary = compress(rows, layout.intercept_only(guess.level), column_sum(rows.response.weights), threads)
        if isinstance(family, Robit):
            summary = merge_repeats(rows, layout.spreads)
        return cls(rows, summary, recoding)
