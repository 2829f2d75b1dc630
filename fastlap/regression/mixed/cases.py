"""The rows at which a mixed fit is asked something, and their linear predictors in each joint draw."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastlap._core.mixed.covariances import Covariances
from fastlap._util import checks
from fastlap._util.lazy import cached_property
from fastlap._util.threads import in_parallel, thread_count
from fastlap._util.types import Array, Indices
from fastlap.regression.formula import MixedPredictors
from fastlap.regression.formula.mixed import PenalisedValues
from fastlap.regression.mixed.joint import JointDraws
from fastlap.regression.results.cases import Cases
from fastlap.regression.results.specification import Specification

BLOCK_ENTRIES = 2**17  # linear predictors held at a time, over rows and draws
TASK_ENTRIES = 2**22  # of those, for one thread at a stretch


@dataclass(eq=False)
class Effects:
    """Some joint draws, as predictions read them. `picked` chooses among those of the fit."""

    specification: Specification
    joint: JointDraws
    picked: Indices | slice

    @property
    def predictors(self) -> MixedPredictors:
        assert isinstance(self.specification.predictors, MixedPredictors)
        return self.specification.predictors

    @cached_property
    def ordinary(self) -> Array:
        """The draws without their sds and correlations, as a `Specification` takes them."""
        first = self.specification.slope_count
        scales = np.s_[first : first + self.joint.parameters.shape[1]]
        return np.delete(self.joint.named[self.picked], scales, axis=1)

    def at(self, coordinates: Indices | slice) -> Array:
        """Of shape (coordinates, draws)."""
        return self.joint.effects[coordinates][:, self.picked]

    def roots(self, grouping: int) -> Array:
        """That of the covariance of one level's effects, in each draw."""
        groupings = self.predictors.groupings
        widths = [width for one in groupings for width in one.widths]
        roots = Covariances([(0, 1, q, q) for q in widths]).roots(self.joint.parameters[self.picked])
        first, own = sum(len(one.widths) for one in groupings[:grouping]), groupings[grouping]
        whole = np.zeros((len(self.ordinary), own.width, own.width))
        for run, root in zip(own.runs(), roots[first:], strict=False):
            whole[:, run, run] = root
        return whole

    def of_new_levels(self, grouping: int, count: int, rng: np.random.Generator) -> Array:
        """The effects of so many new levels, one after another, of shape (effects, draws)."""
        roots = self.roots(grouping)
        draws, width, _ = roots.shape
        checks.result_shape(
            f"Drawing the effects of {count} new levels", count, width, draws, remedy="Pass fewer rows."
        )
        return np.einsum("dij,ljd->lid", roots, rng.standard_normal((count, width, draws))).reshape(-1, draws)


class MixedCases:
    """`cases` has the ordinary columns of some rows, and `values` the rest. `rng` draws the effects of new levels."""

    def __init__(self, cases: Cases, values: PenalisedValues, effects: Effects, rng: np.random.Generator) -> None:
        self.cases, self.values, self.effects = cases, values, effects
        self._new = [
            effects.of_new_levels(k, count, rng) if (count := codes.max(initial=0) + 1 - grouping.count) > 0 else None
            for k, (grouping, (codes, _)) in enumerate(zip(effects.predictors.groupings, values.groups, strict=False))
        ]

    def for_each_block(self, task: Callable[[slice, Array], None]) -> None:
        """Call it with blocks of rows and their linear predictors, of shape (rows, draws), on threads."""

        def run(rows: slice) -> None:
            with np.errstate(all="ignore"):
                for block in self.blocks(rows):
                    task(*block)

        is_large = self.cases.n * len(self.effects.ordinary) > TASK_ENTRIES
        in_parallel(run, self._chunks(), thread_count(None) if is_large else 1)

    def all_blocks(self) -> Iterator[tuple[slice, Array]]:
        """The same in order."""
        for chunk in self._chunks():
            yield from self.blocks(chunk)

    def _chunks(self) -> list[slice]:
        step = 256 * (1 + TASK_ENTRIES // (256 * len(self.effects.ordinary)))
        return [
            slice(at, min(at + step, one.stop))
            for one in self.cases.chunks()
            for at in range(one.start, one.stop, step)
        ]

    def blocks(self, chunk: slice) -> Iterator[tuple[slice, Array]]:
        effects = self.effects
        design, coefficients = self._dense(chunk, effects.ordinary.T, effects.at)
        size = max(1, BLOCK_ENTRIES // len(effects.ordinary))
        for start in range(chunk.start, chunk.stop, size):
            rows = slice(start, min(start + size, chunk.stop))
            eta = design[rows.start - chunk.start : rows.stop - chunk.start] @ coefficients
            eta += self.cases.offsets[rows, None]
            for k in range(len(self.values.groups)):
                eta += self.of_grouping(k, rows)
            yield rows, eta

    def of_grouping(self, k: int, rows: slice | Indices) -> Array:
        """What its effects add to these rows' linear predictors."""
        grouping, (codes, columns), new = self.effects.predictors.groupings[k], self.values.groups[k], self._new[k]
        firsts, size = grouping.width * codes[rows], grouping.count * grouping.width
        total: Any = 0
        for j, values in enumerate((columns[rows] - grouping.centres).T):
            drawn = self.effects.at(self.effects.joint.starts[k] + np.minimum(firsts + j, size - 1))
            if new is not None:
                drawn = np.where(firsts[:, None] < size, drawn, new[np.maximum(firsts + j - size, 0)])
            total = total + (drawn if np.all(values == 1) else values[:, None] * drawn)
        return total

    def mean_predictors(self) -> Array:
        """The posterior means of the linear predictors, which take no pass over the draws for each row."""
        means, result = self.effects.joint.effect_means, np.array(self.cases.offsets)
        for chunk in self.cases.chunks():
            design, coefficients = self._dense(chunk, self.effects.ordinary.mean(axis=0), means.__getitem__)
            result[chunk] += design @ coefficients
        groupings = zip(self.effects.predictors.groupings, self.values.groups, self.effects.joint.starts, strict=False)
        for grouping, (codes, columns), start in groupings:
            by_level = means[start : start + grouping.count * grouping.width].reshape(grouping.count, -1)
            by_level = np.vstack([by_level, np.zeros(grouping.width)])  # for any new level
            result += np.einsum("ij,ij->i", by_level[np.minimum(codes, grouping.count)], columns - grouping.centres)
        return result

    def _dense(self, chunk: slice, ordinary: Array, effects_at: Callable[[slice], Array]) -> tuple[Any, Array]:
        """The ordinary columns and those of the smooths, with their coefficients along the first axis."""
        predictors = self.effects.predictors
        designs, coefficients = (
            [self.cases.dense_design(chunk)],
            [ordinary[: self.effects.specification.coefficient_count]],
        )
        starts = self.effects.joint.starts[len(predictors.groupings) :]
        for smooth, values, start in zip(predictors.smooths, self.values.at(chunk).smooths, starts, strict=True):
            designs.append(smooth.basis.columns(values))
            coefficients.append(effects_at(slice(start, start + smooth.width)))
        return np.hstack(designs), np.concatenate(coefficients)
