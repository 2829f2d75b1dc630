"""The maximum and the Laplace approximation of some coordinates given the others, roughly and in few calls."""

import numpy as np

from fastlap._core.optimise.climbs import Climb, Climber, Ending
from fastlap._core.optimise.gradients import gradients_at
from fastlap._core.targets.target import Target
from fastlap._util.types import Array, Indices
from fastlap.engine.laplace.linearisation import SliceGaussian
from fastlap.engine.laplace.probes import probe_rays
from fastlap.engine.model.precision import DensePrecision

# The start is near the maximum and its precision about right, so a climb that takes longer than this has lost it.
MAX_STEPS = 40
# A climb that ends on a whitened gradient longer than this has stalled at a kink or an edge.
MOST_SLOPE = 0.3
# The Hessian comes from forward differences over this many sds. They are long enough to be clear of rounding even in
# single precision, and the target's third derivatives only make the Gaussian fit a little less well.
DIFFERENCE = 0.2


class LaplaceSlices:
    """Fits the `free` coordinates, from a Gaussian that is near. A result is None if they have no smooth maximum."""

    def __init__(self, target: Target, relative_error: float, free: Indices) -> None:
        self._target, self._relative_error, self._free = target, relative_error, free

    def maximum(self, start: SliceGaussian) -> Climb | None:
        return self._maximum(start.point, self._axes(start))

    def fit(self, start: SliceGaussian) -> SliceGaussian | None:
        axes = self._axes(start)
        top = self._maximum(start.point, axes)
        if top is None:
            return None
        hessian = self._whitened_hessian(top, axes)
        if not np.isfinite(hessian).all():
            return None
        try:
            change = DensePrecision.from_hessian(hessian)
        except np.linalg.LinAlgError:
            return None
        return SliceGaussian(top.point, DensePrecision(start.precision.unwhiten(change.dense_root().T).T))

    def _axes(self, gaussian: SliceGaussian) -> Array:
        """A row for the move of one sd in each whitened coordinate."""
        axes = np.zeros((len(self._free), len(gaussian.point)))
        axes[:, self._free] = gaussian.precision.dense_root().T
        return axes

    def _maximum(self, start: Array, axes: Array) -> Climb | None:
        top = Climber(self._target, axes, self._relative_error, MAX_STEPS).climb(start, MAX_STEPS)
        return top if top.ending == Ending.SETTLED and top.slope < MOST_SLOPE else None

    def _whitened_hessian(self, top: Climb, axes: Array) -> Array:
        if self._target.order:
            gradients = gradients_at(self._target, np.vstack([top.point, top.point + DIFFERENCE * axes]))
            hessian = (gradients[1:] - gradients[0]) @ axes.T / DIFFERENCE
            return (hessian + hessian.T) / 2
        step, hessian = np.array([DIFFERENCE]), np.empty((len(axes), len(axes)))
        singles = probe_rays(self._target, top.point, axes, step)[:, 0]
        for i, axis in enumerate(axes):
            pairs = probe_rays(self._target, top.point + DIFFERENCE * axis, axes[: i + 1], step)[:, 0]
            hessian[i, : i + 1] = hessian[: i + 1, i] = pairs - singles[: i + 1] - singles[i] + top.value
        return hessian / DIFFERENCE**2
