"""A model's posterior in other coordinates, which suit a sampler better."""

from collections.abc import Iterable

import numpy as np

from fastlap._util.types import Array
from fastlap.engine.model.contract import Model


class StandIn(Model):
    """`to_user_scale` makes its draws those of the `original`."""

    def __init__(self, original: Model) -> None:
        super().__init__(original.names)
        self._original, self.prior, self.proper = original, original.prior, original.proper

    def prior_precision(self, point: Array) -> Array:
        return np.zeros((self.dim, self.dim))

    def derived(self, points: Array) -> Iterable[Array]:
        return self._original.derived(points)

    def notes(self) -> list[str]:
        return self._original.notes()
