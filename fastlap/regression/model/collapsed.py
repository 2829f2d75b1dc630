"""A stand-in for sampling a least squares model that has few rows for its coefficients.

Such a model can fit its data exactly, so as sigma falls its posterior narrows into a funnel. But under a normal prior
the coefficients can be integrated out, which leaves the marginal posterior of sigma. Given sigma they are normal, and
their standard scores are independent of it. Those scores and log sigma are the coordinates here. `fit` has the exact
answer, so this is for those who ask for chains.
"""

from typing import Self

import numpy as np

from fastlap._core.regression.collapsed import CollapsedTarget
from fastlap._util.linalg import LOG_2PI
from fastlap._util.types import Array
from fastlap.engine.model.contract import Model, Traits
from fastlap.engine.model.stand_in import StandIn
from fastlap.regression.model.diagonal import Diagonal, diagonalise
from fastlap.regression.model.parts import Parts

TRAITS = Traits(proper=True, known_shape=True, exact_derivatives=True, modes_are_near=True, funnel_free=True)


class CollapsedModel(StandIn):
    """`log_volume` is what the marginal density of log sigma leaves out of the integral of the original's target."""

    def __init__(self, model: Model, diagonal: Diagonal, log_volume: float) -> None:
        super().__init__(model, TRAITS)
        self._diagonal, self._log_volume = diagonal, log_volume

    @classmethod
    def if_resolved(cls, model: Model, parts: Parts) -> Self | None:
        """The stand-in for a model with a proper normal prior, unless its precision is singular to rounding."""
        forms = diagonalise(parts, threads=1)
        return cls(model, forms[0], forms[1].log_constant) if forms else None

    def target(self, threads: int = 1) -> CollapsedTarget:
        return self._diagonal.collapsed(self.coordinates.dim)

    def start(self, threads: int = 1) -> Array:
        return np.append(np.zeros(self.coordinates.dim - 1), self.original.start()[-1])

    @property
    def log_constant(self) -> float:
        return self.original.log_constant + self._log_volume - (self.coordinates.dim - 1) * LOG_2PI / 2

    def to_user_scale(self, points: Array) -> None:
        points[:, :-1] = self._diagonal.normal.at(points[:, :-1], points[:, -1])
        self.original.to_user_scale(points)
