"""The Laplace approximation of some coordinates, with the others held fixed."""

from typing import NamedTuple

import numpy as np

from fastlap._core.optimise.newton import maximise
from fastlap._core.targets.foreign import Callback
from fastlap._core.targets.target import Target
from fastlap._util.types import Array, Indices

# Its callers start near the mode, and need it only to a tenth of an sd.
TOLERANCE, MAX_ITERATIONS = 0.01, 12


class ConditionalMode(NamedTuple):
    """The target has this `value` at `point`, where the free coordinates have the precision root @ root.T."""

    point: Array
    value: float
    root: Array
    converged: bool

    @property
    def log_volume(self) -> float:
        return -float(np.log(np.diagonal(self.root)).sum())


def conditional_mode(smooth: Target, start: Array, free: Indices) -> ConditionalMode | None:
    """Climb by Newton's method in the free coordinates. None if that ends where the target is not concave in them."""

    def placed(x: Array) -> Array:
        point = start.copy()
        point[free] = x
        return point

    restricted = Callback(
        len(free),
        lambda x: smooth(placed(x), 0)[0],
        lambda x: smooth(placed(x), 1)[1][free],
        lambda x: smooth(placed(x), 2)[2][np.ix_(free, free)],
    )
    optimum = maximise(restricted, start[free], TOLERANCE, MAX_ITERATIONS)
    if not np.isfinite(optimum.log_determinant):
        return None
    root = np.linalg.cholesky(-optimum.hessian)
    return ConditionalMode(placed(optimum.point), optimum.value, root, optimum.decrement <= TOLERANCE)
