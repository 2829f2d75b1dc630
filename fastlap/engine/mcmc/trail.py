"""Some of a run's draws on the model's internal scale, from which its evidence can be found later."""

import math

import numpy as np

from fastlap._util.types import Array
from fastlap.engine.model.precision import Precision

# Each stretch of a run is thinned to this many draws for each chain, and so are all the earlier ones together. It is
# the length of the shortest run, so the trail takes at most twice the memory of that.
MOST_DRAWS = 1000


class Trail:
    """Evenly thinned positions since warm-up, with the target's values there. The chains moved under this `metric`."""

    metric: Precision

    def __init__(self) -> None:
        self._stretches: list[tuple[Array, Array]] = []

    def clear(self) -> None:
        self._stretches = []

    def add(self, positions: Array, values: Array, metric: Precision) -> None:
        """Take a copy of some of these, which have a row for each chain."""
        self._stretches = [_thinned(*self.kept())] if len(self._stretches) > 1 else self._stretches
        self._stretches.append(_thinned(positions, values))
        self.metric = metric

    def kept(self) -> tuple[Array, Array]:
        """The positions, of shape (chains, draws, dim), and their values."""
        positions, values = zip(*self._stretches, strict=True)
        return np.concatenate(positions, axis=1), np.concatenate(values, axis=1)


def _thinned(positions: Array, values: Array) -> tuple[Array, Array]:
    step = math.ceil(values.shape[1] / MOST_DRAWS)
    return positions[:, ::step].copy(), values[:, ::step].copy()
