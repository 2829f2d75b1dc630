"""The order of a mixed model's latent coordinates, the pattern of their precision, and the passes over its rows.

The grouping with the most effects comes first, and the rows are sorted by it. Any that it is nested in follow, as they
stay sparse. Then come the other groupings, the smooths and the fixed coefficients, which are factorised densely.
"""

import itertools
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from fastlap._core.mixed.covariances import Covariances
from fastlap._core.mixed.design import Design
from fastlap._core.mixed.pattern import Pattern
from fastlap._core.rows.matrix import ROWS_PER_BLOCK, Matrix, empty_blocks
from fastlap._util import checks
from fastlap._util.lazy import cached_property
from fastlap._util.threads import in_parallel
from fastlap._util.types import Array, Indices
from fastlap.families import Family, Response
from fastlap.regression.formula.groups import MAX_EFFECTS, Grouping, GroupValues
from fastlap.regression.formula.mixed import PenalisedValues
from fastlap.regression.formula.smooths import Smooth

T = TypeVar("T")

MAX_TAIL = 6000  # coordinates that are factorised densely, in about a second and 300 MB each time
# A grouping in the tail joins the border if the sparse columns meet this share of its levels. BLAS is then the faster.
BORDER_SHARE = 0.2
# A pass is cut into parts of at least this many multiplications, or about a millisecond, which threads then share.
PART_WORK = 4e6
MOST_PARTS = 8
ROW_WORK = 60  # the same measure of a row's sparse entry, or of its family
SMOOTH_CHUNK_BLOCKS = 64  # whose columns are computed at once


class Structure:
    """The rows of these groupings, smooths and `fixed` columns, which have shape (p, rows).

    Attributes
    ----------
    starts
        The first coordinate of each grouping, and then of each smooth. A grouping's levels lie one after another.
    order
        The position among the fitted rows of each of these.
    leaves
        The grouping that comes first, or None.
    """

    def __init__(
        self,
        groupings: list[Grouping],
        smooths: list[Smooth],
        values: PenalisedValues,
        fixed: Array,
        family: Family,
        response: Response,
        threads: int,
    ) -> None:
        self.family, (self.fixed, self.n) = family, fixed.shape
        sequence, sparse_count = _sequence(groupings, values.groups)
        ordered, of_ordered = [groupings[k] for k in sequence], [values.groups[k] for k in sequence]
        sizes = [one.count * one.width for one in ordered] + [smooth.width for smooth in smooths]
        ends = np.cumsum([0, *sizes]).tolist()
        self.starts = [ends[sequence.index(k)] for k in range(len(groupings))] + ends[len(groupings) : -1]
        self.effects, self.size = ends[-1], ends[-1] + self.fixed
        _require_size(self.size, self.size - ends[sparse_count], ordered[sparse_count:], self.n, ends[len(ordered)])
        self.leaves = ordered[0] if ordered else None
        self.order = np.argsort(of_ordered[0].codes, kind="stable") if ordered else np.arange(self.n)
        self.response = response.at(self.order) if ordered else response

        terms = [
            (start + run.start, one.count, one.width, run.stop - run.start)
            for one, start in zip(groupings, self.starts, strict=False)
            for run in one.runs()
        ]
        terms += [(start, one.width, 1, 1) for one, start in zip(smooths, self.starts[len(groupings) :], strict=True)]
        self.covariances = Covariances(terms)
        self.pattern = _pattern(ordered, [one.codes for one in of_ordered], ends, sparse_count, self.size)
        self._sparse = self._sparse_entries(ordered, of_ordered, ends)
        self.dense = self._dense_matrix(smooths, values._replace(groups=[]), fixed, threads)

    def _sparse_entries(
        self, groupings: list[Grouping], values: list[GroupValues], starts: list[int]
    ) -> tuple[Any, Array]:
        shape = sum(one.width for one in groupings), self.padded_rows
        columns, entries, k = np.zeros(shape, np.intc), np.zeros(shape), 0
        for grouping, (codes, matrix), start in zip(groupings, values, starts, strict=False):
            firsts = start + grouping.width * codes[self.order]
            for j in range(grouping.width):
                columns[k, : self.n], entries[k, : self.n] = firsts + j, matrix[self.order, j] - grouping.centres[j]
                k += 1
        return columns, entries

    def _dense_matrix(self, smooths: list[Smooth], values: PenalisedValues, fixed: Array, threads: int) -> Matrix:
        others = [self.response.offset, *self.family.columns(self.response)]
        p = sum(smooth.width for smooth in smooths) + self.fixed
        blocks = empty_blocks(self.n, p + len(others))

        def fill(first: int) -> None:
            rows = slice(first * ROWS_PER_BLOCK, (first + SMOOTH_CHUNK_BLOCKS) * ROWS_PER_BLOCK)
            given = self.order[rows] if self.leaves else rows
            parts = [one.basis.columns(at).T for one, at in zip(smooths, values.at(given).smooths, strict=True)]
            parts += [fixed[:, given], np.array([column[rows] for column in others])]
            whole, rest = divmod(parts[-1].shape[1], ROWS_PER_BLOCK)
            for part, end in zip(parts, np.cumsum([len(part) for part in parts]).tolist(), strict=True):
                out = blocks[first:, end - len(part) : end]
                by_block = part[:, : whole * ROWS_PER_BLOCK].reshape(len(part), whole, ROWS_PER_BLOCK)
                out[:whole, :, :ROWS_PER_BLOCK] = by_block.swapaxes(0, 1)
                if rest:
                    out[whole, :, :rest] = part[:, -rest:]

        in_parallel(fill, range(0, len(blocks), SMOOTH_CHUNK_BLOCKS), threads if self.n * p > PART_WORK / 10 else 1)
        return Matrix(blocks, self.n, p)

    @cached_property
    def design(self) -> Design:
        return Design(self.pattern, self.dense, *self._sparse, self.family.compile(self.response))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "design"}

    @property
    def padded_rows(self) -> int:
        """The length of every vector over the rows."""
        return -(-self.n // ROWS_PER_BLOCK) * ROWS_PER_BLOCK

    def padded(self, values: Array) -> Array:
        return np.append(values, np.zeros(self.padded_rows - self.n))

    @cached_property
    def offsets(self) -> Array:
        return self.padded(self.response.offset)

    # The passes. Their parts depend on the problem alone, and so do the bits of each result.

    def predictors(self, latent: Array, threads: int) -> Array:
        """The linear predictors, with their offsets."""
        out = np.zeros(self.padded_rows)
        self._in_parts(lambda *blocks: self.design.times(latent, out, *blocks), self._row_work, threads)
        return out

    def sums(self, weights: Array, threads: int) -> Array:
        """A' w for each row w of the weights."""
        work = len(weights) * self._row_work
        return _total(self._in_parts(lambda *blocks: self.design.transposed_times(weights, *blocks), work, threads))

    def gram(self, weights: Array, threads: int) -> Array:
        return _total(self._in_parts(lambda *blocks: self.design.gram(weights, *blocks), self._pair_work, threads))

    def variances(self, covariance: Array, threads: int) -> Array:
        """Those of the linear predictors."""
        out = np.zeros(self.padded_rows)
        self._in_parts(lambda *blocks: self.design.quadratic_forms(covariance, out, *blocks), self._pair_work, threads)
        return np.maximum(out, 0)

    def expect(
        self, means: Array, sds: Array, rule: Array, parameters: Array, order: int, threads: int
    ) -> tuple[Array, Array]:
        """The rows' derivatives and the sums that `Design.expect` gives."""
        out = np.empty((2 + (len(parameters) if order == 2 else 0), self.padded_rows))
        arguments, work = (means, sds, rule, parameters, order, out), ROW_WORK * rule.shape[1]
        return out, _total(self._in_parts(lambda *blocks: self.design.expect(*arguments, *blocks), work, threads))

    @property
    def _row_work(self) -> float:
        return ROW_WORK / 4 * len(self._sparse[0]) + 4 * self.dense.p  # it waits on memory

    @property
    def _pair_work(self) -> float:
        width, p = len(self._sparse[0]), self.dense.p
        work = ROW_WORK / 4 * width * (width + p) + p * (p / 2 + 4)
        return min(work, PART_WORK / self.pattern.entries * work / 40)  # each part has a whole matrix to clear and add

    def _in_parts(self, task: Callable[[int, int], T], work_per_row: float, threads: int) -> list[T]:
        blocks = self.dense.blocks
        count = min(2 * int(work_per_row * self.n / (2 * PART_WORK)), MOST_PARTS, blocks)
        if count < 2:
            return [task(0, blocks)]
        cuts = itertools.pairwise(blocks * k // count for k in range(count + 1))
        return in_parallel(lambda cut: task(*cut), list(cuts), threads)

    # The rough times that choose among methods. No clock enters, so a seed always gives the same result.

    @property
    def factor_nanoseconds(self) -> float:
        return 400 + self.pattern.multiplications / 15 + self.pattern.entries / 3 + 40 * self.pattern.tail

    def rows_nanoseconds(self, nodes: int) -> float:
        """For the likelihood at one point, with so many nodes for each leaf."""
        per_row = len(self._sparse[0]) + self.dense.p / (8 if self.leaves else 30)
        return self.n * (nodes * self.family.nanoseconds_per_row * 0.8 + per_row)


def _total(parts: list[Array]) -> Array:
    return sum(parts[1:], parts[0])


def _sequence(groupings: list[Grouping], values: list[GroupValues]) -> tuple[list[int], int]:
    """The groupings' order, and how many of them are sparse: the largest, and a chain of ever coarser ones."""
    by_size = sorted(range(len(groupings)), key=lambda k: -groupings[k].count * groupings[k].width)
    chain = by_size[:1]
    for k in sorted(by_size[1:], key=lambda k: -groupings[k].count):
        finer, coarser = values[chain[-1]].codes, values[k].codes
        parents = np.empty(groupings[chain[-1]].count, np.intp)
        parents[finer] = coarser
        if np.array_equal(parents[finer], coarser):
            chain.append(k)
    return chain + [k for k in by_size if k not in chain], len(chain)


def _pattern(groupings: list[Grouping], codes: list[Indices], starts: list[int], sparse: int, size: int) -> Pattern:
    """The first `sparse` of these ordered groupings have sparse columns."""
    indexed = len(groupings)  # how many lie above the border
    met = {(k, later): _pairs(codes[k], codes[later]) for k in range(sparse) for later in range(k + 1, indexed)}
    while indexed > sparse:
        if len(met[0, indexed - 1][0]) < BORDER_SHARE * groupings[0].count * groupings[indexed - 1].count:
            break
        indexed -= 1
    columns, rows = [np.empty(0, np.intp)], [np.empty(0, np.intp)]
    for k in range(sparse):
        levels = np.arange(groupings[k].count)
        for later in range(k, indexed):
            own, other = (levels, levels) if later == k else met[k, later]
            for j, i in itertools.product(range(groupings[k].width), range(groupings[later].width)):
                if later > k or i >= j:
                    columns.append(starts[k] + groupings[k].width * own + j)
                    rows.append(starts[later] + groupings[later].width * other + i)
    entries = np.sort(np.concatenate(columns) * size + np.concatenate(rows))
    firsts = np.searchsorted(entries, np.arange(starts[sparse] + 1) * size)
    return Pattern(size, size - starts[indexed], firsts, (entries % size).astype(np.intc))


def _pairs(first: Indices, second: Indices) -> tuple[Indices, Indices]:
    """The pairs of levels that share a row."""
    count = int(second.max()) + 1
    keys = np.sort(first * count + second)
    return np.divmod(keys[np.append(True, keys[1:] > keys[:-1])], count)


def _require_size(size: int, tail: int, crossed: list[Grouping], rows: int, in_groups: int) -> None:
    if size > MAX_EFFECTS:
        raise ValueError(
            f"The model has {size} effects and coefficients, past the limit of {MAX_EFFECTS}. Merge levels."
        )
    if tail > MAX_TAIL:
        names = (
            " and ".join(f"{one.name} ({one.count} levels)" for one in crossed) or "the smooths and the coefficients"
        )
        raise ValueError(
            f"Beside its largest grouping and any that it is nested in, the model has {tail} effects and coefficients, "
            f"past the limit of {MAX_TAIL}. Most are those of {names}. Merge or drop levels, or fit a part of the data."
        )
    remedy = "Give the smooths a smaller k, or fit a sample of the rows."
    checks.result_shape("The design of the smooths and the coefficients", rows, size - in_groups, remedy=remedy)
