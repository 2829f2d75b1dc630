"""The Gaussians of a posterior given one linear function t of its last coordinates, from one tail of t to the other."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.engine.model.precision import DensePrecision

# Newton's method at a node stops within a hundredth of an sd. It starts near, so it may take only so many steps.
SETTLED_DECREMENT = 1e-4
MAX_NEWTON_STEPS = 8
# Nodes lie at most one local sd apart and this many nats apart, and a step is at most this many times the last.
MOST_FALL = 3.0
MOST_GROWTH = 1.6
# A side ends at a node whose share of the mass, and of every variance on the user's scale, is below this.
NEGLIGIBLE_SHARE = 3e-4
# A side that takes more tries than this has a tail too heavy, or too rough, to be followed.
MAX_TRIES = 30


class NoProfile(Exception):
    """The modes could not be followed to the end of a tail."""


class Node(NamedTuple):
    """The mode given t, and its derivative in t. `precision` is that of the other axes.

    `log_density` is Laplace's for t, less a constant. `slope` and `curvature` are those of the height of the mode.
    """

    t: float
    point: Array
    tangent: Array
    precision: DensePrecision
    log_density: float
    slope: float
    curvature: float


class Profile:
    """The `nodes` in order of t, from the `mode` of a `target`. `to_user_scale` moves rows of points in place.

    The columns of `axes` are an orthonormal basis for the last coordinates, and t is the position along the last one.
    """

    def __init__(self, target: Target, mode: Array, axes: Array, to_user_scale: Callable[[Array], None]) -> None:
        self._target, self._axes, self._first = target, axes, len(mode) - len(axes)
        self._to_user_scale = to_user_scale
        middle = self._node_near(mode)
        if middle is None or not middle.curvature < 0:
            raise NoProfile
        self.nodes = [*reversed(self._side(middle, -1)), middle, *self._side(middle, 1)]

    def root(self, node: Node) -> Array:
        """A root of the covariance at a node, on the internal scale. It has one column fewer than rows."""
        root = node.precision.dense_root()
        return np.vstack([root[: self._first], self._axes[:, :-1] @ root[self._first :]])

    def _side(self, middle: Node, sign: int) -> list[Node]:
        nodes, last = [], middle
        step = sd = 1 / math.sqrt(-middle.curvature)
        # The sds on the user's scale, as if the posterior were Gaussian.
        spreads = np.hypot(np.linalg.norm(self.root(middle), axis=1), middle.tangent * sd)
        centre, ahead = self._on_user_scale(middle.point, middle.point + spreads * np.sign(middle.tangent))
        units, peak = np.abs(ahead - centre)[self._first :], middle.log_density
        for _ in range(MAX_TRIES):
            node = self._node_near(last.point + sign * step * last.tangent)
            if node is None or abs(node.log_density - last.log_density) > 2 * MOST_FALL:
                step /= 2
                continue
            nodes.append(last := node)
            peak = max(peak, node.log_density)
            distance = np.max(np.abs(self._on_user_scale(node.point)[0] - centre)[self._first :] / units)
            local_sd = 1 / max(math.sqrt(abs(node.curvature)), abs(node.slope) / MOST_FALL, 1e-300)
            step = min(local_sd, MOST_GROWTH * step)
            if math.exp(node.log_density - peak) * (1 + distance**2) * step / sd < NEGLIGIBLE_SHARE * math.tau**0.5:
                return nodes
        raise NoProfile

    def _on_user_scale(self, *points: Array) -> Array:
        moved = np.array(points)
        self._to_user_scale(moved)
        return moved

    def _node_near(self, point: Array) -> Node | None:
        """Newton's method with t held where it is. None if that fails."""
        first, axes = self._first, self._axes
        for _ in range(MAX_NEWTON_STEPS):
            value, gradient, hessian = self._target(point, 2)
            if not math.isfinite(value):
                return None
            gradient[first:], hessian[first:] = gradient[first:] @ axes, axes.T @ hessian[first:]
            hessian[:, first:] = hessian[:, first:] @ axes
            try:
                precision = DensePrecision.from_hessian(hessian[:-1, :-1])
            except np.linalg.LinAlgError:
                return None
            step, tangent = precision.solve(np.array([gradient[:-1], hessian[-1, :-1]]))
            decrement, point = step @ gradient[:-1], point + self._along_coordinates(step, 0)
            if decrement < SETTLED_DECREMENT:
                return Node(
                    t=float(point[first:] @ axes[:, -1]),
                    point=point,
                    tangent=self._along_coordinates(tangent, 1),
                    precision=precision,
                    log_density=value + decrement / 2 + precision.log_volume,
                    slope=gradient[-1] + tangent @ gradient[:-1],
                    curvature=hessian[-1, -1] + tangent @ hessian[-1, :-1],
                )
        return None

    def _along_coordinates(self, others: Array, t: float) -> Array:
        """A move along the other axes and in t, as one in the target's coordinates."""
        return np.append(others[: self._first], self._axes @ np.append(others[self._first :], t))
