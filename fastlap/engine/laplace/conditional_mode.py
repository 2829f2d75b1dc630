"""The Laplace approximation of some coordinates, with the others held fixed.

It ends with Newton's method, so that its determinant can be trusted. slices.py has a rougher and cheaper one.
"""

import numpy as np

from fastlap._core.optimise.approach import Approach
from fastlap._core.optimise.newton import maximise
from fastlap._core.targets.differences import Differenced
from fastlap._core.targets.foreign import Callback
from fastlap._core.targets.target import Target
from fastlap._util.types import Array, Indices
from fastlap.engine.model.precision import DensePrecision, Precision

# The mode is needed only to a tenth of an sd, which is this Newton decrement.
TOLERANCE = 0.01
# The start is near the mode, so a search that takes longer than this has lost it.
MAX_ITERATIONS = 12
# Where the Hessian is by differences, up to this many quasi-Newton steps come first, so that one Hessian usually does.
# They aim well within the tolerance, since their own decrement is only an estimate.
FIRST_STEPS = 40
FIRST_TOLERANCE = 1e-8


def conditional_mode(smooth: Target, start: Array, free: Indices) -> tuple[Array, float, Precision] | None:
    """Climb in the free coordinates, and return the point, its value and their precision.

    The result is None if that does not end at a mode in them.
    """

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
    point = start
    if isinstance(smooth, Differenced):
        widths = np.zeros(len(start))
        widths[free] = smooth.scales(start)[free]
        approach = Approach(smooth.inner, start, np.diag(widths), smooth.precision)
        approach.run(FIRST_STEPS, FIRST_TOLERANCE)
        point = approach.point
    optimum = maximise(restricted, point[free], max_iterations=0)
    if not optimum.decrement <= TOLERANCE:
        optimum = maximise(restricted, point[free], TOLERANCE, MAX_ITERATIONS)
    if not (np.isfinite(optimum.log_determinant) and optimum.decrement <= TOLERANCE):
        return None
    try:
        return placed(optimum.point), optimum.value, DensePrecision.from_hessian(optimum.hessian)
    except np.linalg.LinAlgError:  # it was definite only to within rounding
        return None
