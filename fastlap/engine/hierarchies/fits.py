"""The posterior's mean and sd along each axis, given the scales.

A fit takes gradients at a few dozen points that lie one sd out along every axis at once, with balanced signs. It ends
where their mean is zero and their slope is that of its own Gaussian, as mean-field variational inference does. That
takes no Hessian, and follows the mean of a skewed posterior.
"""

import math
from typing import NamedTuple

import numpy as np

from fastlap._core.optimise.approach import Approach
from fastlap._core.optimise.climbs import InverseHessian
from fastlap._core.targets.foreign import Callback
from fastlap._core.targets.target import Target
from fastlap._util.types import Array, Indices
from fastlap.engine.hierarchies.detection import Scale
from fastlap.engine.laplace.gradients import Gradients, irregular_signs

# The patterns of signs among one scale's axes. Two axes that share one take a little of each other's curvature.
PATTERNS = 16
# A fit ends once no log sd changes by more than this, and the mean moves less than this many sds. It keeps that step.
SETTLED_CHANGE = 0.25
SETTLED_MOVE = 0.5
MAX_ITERATIONS = 60
STEP_SHARES = 0.4 ** np.arange(8)  # that are tried in turn, until one raises the bound
MOST_CURVATURE_CHANGE = 20  # in one iteration, since a poor fit's curvature says little

# The climb to the top of the scales' marginal ends at this Newton decrement, a tenth of an sd, or after so many steps.
TOP_TOLERANCE = 0.01
MAX_TOP_STEPS = 20
SLOPE_ERROR = 0.1  # that its fits may leave in the slope of the marginal, in nats per sd


class Fit(NamedTuple):
    """A Gaussian for y at the scales `t`.

    `log_marginal` forecasts their log density, and `slopes` is its gradient. `misfit` is the mean square of the part of
    the whitened gradient that the Gaussian leaves unexplained.
    """

    t: Array
    mean: Array
    log_sds: Array
    log_marginal: float
    slopes: Array
    misfit: float


class Fitter:
    """Fits a target of y and then the scales, whose axes have these `owners`."""

    def __init__(self, target: Target, relative_error: float, owners: Indices, scales: list[Scale]) -> None:
        self.target, self.scales, self._relative_error = target, scales, relative_error
        # A fit that is z sds off moves a scale's slope by up to z over that scale's sd given the others.
        self._divergence_for_slopes = min((SLOPE_ERROR * scale.sd / scale.marginal_sd) ** 2 for scale in scales)
        # Columns of a Hadamard matrix. Axes of different scales may be far from independent, and so never share one.
        groups = np.unique(owners, return_inverse=True)[1]
        groups = np.maximum(groups - (owners.min() < 0), 0)
        columns = np.arange(len(owners)) % PATTERNS + PATTERNS * groups
        rows = np.arange(1 << int(columns.max()).bit_length())
        flips = irregular_signs(len(owners))
        self._signs = np.where(np.bitwise_count(rows[:, None] & columns) % 2, -flips, flips)

    def points(self, t: Array, mean: Array, log_sds: Array) -> Array:
        """Where a Gaussian is tried. The second half mirror the first."""
        offsets, size = self._signs * np.exp(log_sds), len(mean)
        points = np.empty((2, len(offsets), size + len(t)))
        points[0, :, :size], points[1, :, :size], points[:, :, size:] = mean + offsets, mean - offsets, t
        return points.reshape(-1, points.shape[2])

    def gradients(self, log_sds: Array) -> Gradients:
        widths = np.append(np.exp(log_sds), [scale.sd for scale in self.scales])
        return Gradients(self.target, self._relative_error, widths)

    def fit(self, t: Array, mean: Array, log_sds: Array, for_slopes: bool = False) -> Fit | None:
        """From this guess. None means that it does not settle, or has left the support.

        The `slopes` are those before the last step, and so are right only if it is `for_slopes`.
        """
        size, count = len(mean), len(self._signs)
        points, bound = self._tried(t, mean, log_sds)
        memory, units, last = InverseHessian(size, MAX_ITERATIONS), np.exp(log_sds), None
        fit = None
        for _ in range(MAX_ITERATIONS):
            sds, gradients = np.exp(log_sds), self.gradients(log_sds).at(points)
            slopes = gradients.sum(axis=0) / len(points)
            if not math.isfinite(bound + slopes.sum()):
                return None
            odd = (gradients[count:, :size] - gradients[:count, :size]) * (sds / 2)
            curvatures = np.einsum("ij,ij->j", odd, self._signs) / count
            change = -np.log(np.clip(curvatures, 1 / MOST_CURVATURE_CHANGE, MOST_CURVATURE_CHANGE)) / 2
            is_steady = np.abs(change).max() < SETTLED_CHANGE

            # Quasi-Newton steps learn how the axes of different scales are correlated.
            if last is not None and is_steady:
                memory.update(last[0], last[1] - units * slopes[:size])
            else:
                memory, units = InverseHessian(size, MAX_ITERATIONS), sds * np.exp(change)
            step = memory.times(units * slopes[:size])
            decrement = float(step @ (units * slopes[:size]))
            if is_steady and decrement < SETTLED_MOVE**2:
                gain = (decrement + np.sum(curvatures - 1)) / 2 + change.sum()
                spread = (gradients[:, :size] - slopes[:size]) * sds
                misfit = float(np.vdot(spread, spread) / spread.size - curvatures @ curvatures / size)
                fit = Fit(t, mean + units * step, log_sds + change, float(bound + gain), slopes[size:], misfit)
                if not for_slopes or decrement + 2 * change @ change < self._divergence_for_slopes:
                    break

            for share in STEP_SHARES:
                points, new_bound = self._tried(t, mean + share * units * step, log_sds + share * change)
                if new_bound > bound:
                    break
            else:
                break
            mean, log_sds, bound = mean + share * units * step, log_sds + share * change, new_bound
            last = share * step, units * slopes[:size]
        return fit

    def _tried(self, t: Array, mean: Array, log_sds: Array) -> tuple[Array, float]:
        """The points, and the lower bound on the log marginal that they give, less a constant."""
        points = self.points(t, mean, log_sds)
        return points, float(self.target.values(points).sum() / len(points) + log_sds.sum())


def top_from(fitter: Fitter, first: Fit) -> Fit:
    """The fit at about the highest point of the scales' marginal."""
    # The climb measures each scale by the change in log sd that it makes, which keeps its first steps within reach.
    units, fits = np.array([2 / abs(scale.rate) for scale in fitter.scales]), {}
    fits[np.zeros(len(units)).tobytes()] = best = first

    def value_and_slopes(move: Array) -> Array:
        nonlocal best
        if move.tobytes() not in fits:
            fit = fitter.fit(first.t + units * move, best.mean, best.log_sds, for_slopes=True)
            if fit is None:
                return np.full(1 + len(move), np.nan)
            fits[move.tobytes()], best = fit, max(best, fit, key=lambda one: one.log_marginal)
        fit = fits[move.tobytes()]
        return np.append(fit.log_marginal, units * fit.slopes)

    marginal = Callback(len(units), value_and_slopes, value_and_slopes, together=True)
    sds = np.array([scale.marginal_sd for scale in fitter.scales]) / units
    Approach(marginal, np.zeros(len(units)), np.diag(sds), 0).run(MAX_TOP_STEPS, TOP_TOLERANCE)
    return best
