"""A long climb by quasi-Newton steps, which keeps watch for funnels and for rounding noise.

A Hessian by differences costs as much as `dim` gradients, or twice that. So one is taken only after about as many
steps have failed to arrive, to correct what they have learnt.
"""

import math
from typing import NamedTuple

import numpy as np

from fastlap._core.optimise.approach import Approach, Ending
from fastlap._core.targets.affine import Affine
from fastlap._core.targets.differences import Differenced
from fastlap._core.targets.target import Target
from fastlap._util.linalg import irregular_vector
from fastlap._util.types import Array, Mask
from fastlap.engine.laplace.half_nat import half_nat_scales, widths_at
from fastlap.engine.laplace.noise import rounding_error
from fastlap.engine.model.precision import DensePrecision

# The climb looks about it after each stage of this many steps, which is about what an easy posterior takes in all.
STAGE_STEPS = 25
# A stage is slow if its steps gain less than this many nats each.
SLOW_GAIN = 1
# The steps between two Hessians are twice the dimension, but within these limits. With fewer, an easy posterior would
# pay for a Hessian that it does not need. With more, the steps on a large one would cost more than the Hessian.
FEWEST_STEPS_PER_HESSIAN = 50
MOST_STEPS_PER_HESSIAN = 100
# Up to this dimension that Hessian is taken along the climb's own axes, which costs a matrix product in every call.
MAX_DIM_ALONG_AXES = 100
# A curvature below this, after scaling to a unit diagonal, is lost in the error of the differences.
LEAST_CURVATURE = 1e-8

# Noise is measured this many sds from the point, where the slope shows the rounding of the coordinates too, and at
# points that are this many sds apart.
NOISE_OFFSET = 0.03
NOISE_SPACING = 1e-3
# Single precision can hide between points so close, and a stall may have shrunk the axes. So after one the noise is
# also measured at this share of the coordinates' widths apart, where a smooth function's scatter is below COARSE_NOISE.
COARSE_SPACING = 0.02
COARSE_NOISE = 1e-6
# A scatter above this many nats and this share of the value is no rounding. It is the function's own shape, along axes
# that are far too long.
MOST_NOISE = 10
MOST_RELATIVE_NOISE = 1e-4
# Differences are safe from errors up to this many times those that they were told of.
NOISE_ALLOWANCE = 30
# Noise grows as a posterior narrows, so it may end a climb more than once.
MAX_RESTARTS = 5
# The axes have collapsed if the density changes by less than this along one, where it should fall by half a nat.
COLLAPSED_FALL = 0.01

# The widths are measured anew only if one direction shows that they have changed by this factor.
WIDTH_CHANGE = 2
# A funnel has narrowed some coordinate by this factor for no gain in mass, and has gone on narrowing for this many
# stages, or until the climb stalled.
FUNNEL_NARROWING = 1e3
FUNNEL_STAGES = 2
# In a funnel of k effects and their mean, the density gains k - 1 nats for every k + 1 that the volume loses. That is
# at least a third. Along a ridge the widths can change as much for next to no gain.
LEAST_GAIN_PER_NARROWING = 0.25


class _Landmark(NamedTuple):
    """A point on the way, with its value and the width of each coordinate given the others."""

    point: Array
    value: float
    widths: Array

    @property
    def log_mass(self) -> float:
        return self.value + float(np.log(self.widths).sum())

    def is_down_a_funnel_from(self, earlier: "_Landmark", factor: float) -> bool:
        """Whether some coordinate has narrowed by this factor, and the density has risen in step."""
        narrowings = np.log(earlier.widths / self.widths)
        is_in_step = self.value - earlier.value > LEAST_GAIN_PER_NARROWING * narrowings.sum() > 0
        return bool(is_in_step and narrowings.max() > math.log(factor))


class Ascent:
    """A climb from `start` that can be resumed. It gives up in a funnel that has narrowed by the factor `depth`.

    Attributes
    ----------
    point, axes
        Where it is, and rows that are the axes of the Gaussian that it expects there.
    steps, slow_steps
        How many it has taken, rounded up to whole stages, and how many of those were in slow stages.
    relative_error
        Of the values there: the one that was given, or a larger one that has been measured.
    runaway
        None unless it has run into a funnel. Then it is the travel of the coordinates that set the funnel's width.
    """

    def __init__(self, target: Target, start: Array, relative_error: float, depth: float = FUNNEL_NARROWING) -> None:
        self._target, self._least_error, self._depth = target, relative_error, depth
        self.point, self.relative_error = start, relative_error
        self.runaway: Array | None = None
        self._ending = Ending.CLIMBING
        self._steps_since_hessian = self._narrowing_stages = self._restarts = self.steps = self.slow_steps = 0
        widths = Differenced(target, relative_error).scales(start)
        self.axes = np.diag(widths)
        self._value = target(start, 0)[0]
        self._latest = self._heaviest = _Landmark(start, self._value, widths)

    @property
    def is_over(self) -> bool:
        return self._ending != Ending.CLIMBING or self.runaway is not None

    def run(self, steps: int) -> None:
        """Go on for at most about this many steps."""
        steps_per_hessian = min(max(2 * self._target.dim, FEWEST_STEPS_PER_HESSIAN), MOST_STEPS_PER_HESSIAN)
        for _ in range(math.ceil(steps / STAGE_STEPS)):
            if self.is_over:
                return
            if self._steps_since_hessian >= steps_per_hessian:
                self.correct_axes()
            approach = Approach(self._target, self.point, self.axes, self.relative_error)
            self._ending = approach.run(STAGE_STEPS)
            if not approach.value - self._value > SLOW_GAIN * STAGE_STEPS:
                self.slow_steps += STAGE_STEPS
            self.point, self.axes, self._value = approach.point, approach.axes, approach.value
            self.steps += STAGE_STEPS
            self._steps_since_hessian += STAGE_STEPS
            if self._ending == Ending.SETTLED and self._have_axes_collapsed():
                self._ending = Ending.STALLED
            self._measure_noise()
            if self._ending != Ending.SETTLED or self._narrowing_stages:
                self._watch_for_funnel()

    def _have_axes_collapsed(self) -> bool:
        """Noise or a kink can shrink the axes until the slopes along them vanish, however far off the mode is."""
        direction = _generic_unit_vector(len(self.point)) @ self.axes
        return bool(abs(self._target(self.point + direction, 0)[0] - self._value) < COLLAPSED_FALL)

    def _measure_noise(self) -> None:
        """Set `relative_error`. Noise that the climb did not know of may have ended it falsely, so then it goes on."""
        target, size = self._target, abs(self._value) + 1
        generic, allowed = _generic_unit_vector(target.dim), NOISE_ALLOWANCE * self._least_error * size
        direction = generic @ self.axes
        error = rounding_error(target.values, self.point + NOISE_OFFSET * direction, NOISE_SPACING * direction, allowed)
        fresh_axes = self.axes
        if self._ending == Ending.STALLED:
            widths, least = widths_at(target, self.point, self._least_error), max(error, COARSE_NOISE)
            spacing = COARSE_SPACING * widths * generic
            if (coarse := rounding_error(target.values, self.point, spacing, least, may_lengthen=False)) > least:
                error, fresh_axes = coarse, np.diag(widths)
        if error > max(MOST_NOISE, MOST_RELATIVE_NOISE * size):
            error = allowed
        if error > NOISE_ALLOWANCE * self.relative_error * size and self._restarts < MAX_RESTARTS:
            self._ending, self.axes, self._restarts = Ending.CLIMBING, fresh_axes, self._restarts + 1
        self.relative_error = error / size if error > allowed else self._least_error

    def correct_axes(self) -> None:
        """Take the axes from a Hessian, with each curvature replaced by its size."""
        self._steps_since_hessian = 0
        dim = len(self.point)
        if dim <= MAX_DIM_ALONG_AXES:
            along_axes = Differenced(Affine(self._target, self.point, self.axes), self.relative_error, short_steps=True)
            root = inverse_root(along_axes(np.zeros(dim), 2)[2])
            self.axes = self.axes if root is None else root @ self.axes
        else:
            root = inverse_root(Differenced(self._target, self.relative_error)(self.point, 2)[2])
            self.axes = self.axes if root is None else root

    def _watch_for_funnel(self) -> None:
        """In a funnel the density rises more slowly than the volume shrinks, so the mass falls.

        Precise data narrow a posterior as much, but there the mass rises with the density.
        """
        if self._widths_have_changed():
            widths = Differenced(self._target, self.relative_error).scales(self.point)
            latest = _Landmark(self.point, self._value, widths)
            is_narrowing = latest.is_down_a_funnel_from(self._latest, WIDTH_CHANGE)
            self._latest, self._narrowing_stages = latest, self._narrowing_stages + 1 if is_narrowing else 0
            self._heaviest = max(self._heaviest, latest, key=lambda landmark: landmark.log_mass)
        least_stages = FUNNEL_STAGES if self._ending == Ending.CLIMBING else 1
        if self._narrowing_stages >= least_stages and self._latest.is_down_a_funnel_from(self._heaviest, self._depth):
            narrowings = np.log(self._heaviest.widths / self._latest.widths)
            if self._is_pinched(int(narrowings.argmax())):
                self.runaway = runaway(self.point - self._heaviest.point, narrowings > narrowings.max() / 2)

    def _is_pinched(self, i: int) -> bool:
        """At the edge of a step a coordinate bends as sharply as in a neck, but the density does not go on falling."""
        width, axis = self._latest.widths[i : i + 1], np.eye(1, len(self.point), i)
        return bool(half_nat_scales(self._target, self.point, axis, width) < math.sqrt(self._depth) * width)

    def _widths_have_changed(self) -> bool:
        width = width_along(self._target, self.point, self._latest.widths, self.relative_error)
        return not 1 / WIDTH_CHANGE < width < WIDTH_CHANGE


def width_along(target: Target, point: Array, widths: Array, relative_error: float) -> float:
    """The width along one direction that mixes the coordinates, each in these units. The narrowest of them rule it."""
    line = Affine(target, point, (_generic_unit_vector(len(widths)) * widths)[None])
    return float(Differenced(line, relative_error).scales(np.zeros(1))[0])


def runaway(travel: Array, pinched: Mask) -> Array:
    """The travel of the coordinates that set a funnel's width. They run off, while those inside it are pinched."""
    return travel if pinched.all() else np.where(pinched, 0, travel)


def _generic_unit_vector(dim: int) -> Array:
    direction = irregular_vector(dim)
    return direction / math.sqrt(direction @ direction)


def inverse_root(hessian: Array) -> Array | None:
    """Rows A such that A'A is the inverse of the Hessian's absolute value, or None if the Hessian is not finite."""
    diagonal = np.abs(np.diagonal(hessian))
    scales = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))
    scaled = -hessian * np.outer(scales, scales)
    if not np.isfinite(scaled).all():
        return None
    try:  # this takes a tenth of the time of the eigenvectors
        return DensePrecision.from_matrix(scaled).dense_root().T * scales
    except np.linalg.LinAlgError:
        curvatures, directions = np.linalg.eigh(scaled)
        return (directions / np.sqrt(np.maximum(np.abs(curvatures), LEAST_CURVATURE))).T * scales
