"""A mixed fit as an ordinary regression with a sparse column for each effect, which is how `effect` averages it."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from fastlap._util.types import Array
from fastlap.regression.formula import MixedPredictors
from fastlap.regression.mixed.cases import Effects
from fastlap.regression.results.specification import Specification


class Points(NamedTuple):
    """What `Effects` reads of an answer."""

    points: Array
    mean: Array
    sd: Array


class UnrolledPredictors:
    """The effects' columns, and then the ordinary ones. All else is as in the fit's own predictors."""

    def __init__(self, effects: Effects) -> None:
        self._own, self._starts, self._size = effects.predictors, effects.joint.starts, len(effects.joint.effects)
        self.names = range(self._size + len(self._own.names))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def matrix(self, X: Any) -> Any:
        from scipy.sparse import csr_array

        own, values = self._own, self._own.penalised_values(X, takes_new_levels=False, population=False)
        blocks: list[tuple[Any, Array]] = [
            (grouping.width * codes[:, None], columns - grouping.centres)
            for grouping, (codes, columns) in zip(own.groupings, values.groups, strict=True)
        ]
        blocks += [(0, smooth.basis.columns(at)) for smooth, at in zip(own.smooths, values.smooths, strict=True)]
        blocks.append((0, own.dense_matrix(X)))
        entries = np.hstack([block for _, block in blocks])
        columns = [
            np.broadcast_to(start + first + np.arange(block.shape[1]), block.shape)
            for start, (first, block) in zip([*self._starts, self._size], blocks, strict=True)
        ]
        starts = np.arange(len(entries) + 1) * entries.shape[1]
        return csr_array((entries.ravel(), np.hstack(columns).ravel(), starts), (len(entries), len(self.names)))


@dataclass(frozen=True)
class UnrolledSpecification(Specification):
    @property
    def entries_per_row(self) -> int:
        own: MixedPredictors = self.predictors._own  # type: ignore[attr-defined]
        return 1 + len(own.names) + sum(one.width for one in own.groupings) + sum(one.width for one in own.smooths)


def unrolled(effects: Effects) -> tuple[Specification, Any]:
    """The specification, and what stands for its answer."""
    given: dict[str, Any] = {field.name: getattr(effects.specification, field.name) for field in fields(Specification)}
    given["predictors"] = UnrolledPredictors(effects)
    specification = UnrolledSpecification(**given)
    points = np.vstack([effects.at(slice(None)), effects.ordinary.T]).T
    sds = np.append(np.zeros(len(effects.joint.effects)), effects.ordinary.std(axis=0))  # only the last are read
    return specification, Points(points, points.mean(axis=0), sds)
