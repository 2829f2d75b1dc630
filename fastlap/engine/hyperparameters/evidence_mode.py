"""Where Laplace's evidence is highest over the hyperparameters, and a grid that resolves that peak.

Both only place the fits from which coordinates are built, so the numbers here trade time against the samplers'
efficiency, and none is critical.
"""

import math

import numpy as np

from fastlap._util.interpolation import MonotoneCubic
from fastlap._util.types import Array
from fastlap.engine.hyperparameters.conditional_laplace import ConditionalLaplace
from fastlap.engine.hyperparameters.grid import HyperGrid
from fastlap.engine.laplace.approximation import laplace_if_any
from fastlap.engine.model.with_hypers import WithHypers

SCAN_POINTS = 7  # on each axis, which is enough to start near the single peak of a model whose shape is known
FINE_SCAN_POINTS = 129  # for one Hyper in an arbitrary function, whose evidence may have many narrow peaks
MAX_FINE_SCAN_DIM = 20  # with more coordinates, that many Hessians by differences cost too much

# Nelder and Mead's search stops once its simplex is this share of the shortest range, and level to this many nats.
SIMPLEX_SHARE = 1 / 30
SIMPLEX_NATS = 0.01
FITS_PER_HYPER = 60  # a limit for a plateau, on which it would wander
FAILED_LOSS = 1e300  # for a fit that fails; infinity would make the simplex's differences NaN

# A width is read from one fall of the evidence, as if that were quadratic.
WIDEST_SHARE = 1 / 4  # of the range, so that even a flat curve has nodes across it
LARGEST_FALL = 2  # nats, or two widths; further out the curve may be far from quadratic, so the step is shortened
LEAST_FALL = 0.1  # nats; a smaller fall, or a rise, says only that the curve is wide
MAX_SHORTENING = 10  # of one step, since a failed fit has an enormous fall
MAX_WIDTH_STEPS = 12  # together they reach 1e-12 of the range

# Nodes on each axis, by the number of hyperparameters: 25, 400 or 512 fits in all.
NODES_PER_AXIS = {1: 25, 2: 20, 3: 8}
EVEN_WIDTHS = 2  # nodes are evenly spaced within this many widths of the mode
GAP_WEIGHT = 2  # in evening out a line of nodes, one unit of log h counts as much as this many of its present gaps
MAX_INTERPOLATION_ERROR = 0.3  # nats; where the nodes miss the fine scan by more, its points are added to them
RELEVANT_NATS = 12  # below the top; lower parts of the fine scan hold no mass, and need no nodes
RUGGED_NODES = 4  # one miss adds at most three nodes, so more than this many show several


class EvidenceMode:
    """`t`, or `h` on the user's scale, is near the maximum, and the evidence has these `widths` there.

    `fits` gives Laplace's approximation at any t, and remembers those that the search made.
    """

    def __init__(self, model: WithHypers, threads: int) -> None:
        self.fits = ConditionalLaplace(model, threads)
        self.ranges = ranges = self.fits.ranges
        # This call also raises the error that explains an improper posterior.
        has_mode = laplace_if_any(model.at(ranges.to_h(ranges.middles)), threads) is not None
        is_small = ranges.count == 1 and model.coordinates.dim <= MAX_FINE_SCAN_DIM
        self._scans_finely = has_mode and is_small and not model.traits.known_shape
        points = FINE_SCAN_POINTS if self._scans_finely else SCAN_POINTS
        self.t = self._polished(self._best_of_scans(points), spacing=ranges.lengths / (2 * points))
        self.h = ranges.to_h(self.t)
        self.inward = self._inward(self.t)
        self.widths = np.array([self._width(axis) for axis in range(ranges.count)])

    def grid(self) -> HyperGrid:
        """A grid over the whole range, which is finest at the mode."""
        ranges, count = self.ranges, NODES_PER_AXIS[self.ranges.count]
        lines = []
        for axis in range(ranges.count):
            line = ranges.nodes(axis, self.t[axis], EVEN_WIDTHS * self.widths[axis], count)
            if ranges.count == 2 and ranges.logged[axis]:
                line = _evened(line)
            if self._scans_finely:
                line = self._with_missed_features(line)
            lines.append(line)
        return HyperGrid(ranges, lines, self.widths, is_rugged=len(lines[0]) > count + RUGGED_NODES)

    def _best_of_scans(self, points: int) -> Array:
        """The best point of a scan along each axis in turn. Several axes are swept twice, since they interact."""
        ranges, t = self.ranges, self.ranges.middles
        sweeps = 1 if ranges.count == 1 else 2
        for _ in range(sweeps):
            for axis in range(ranges.count):
                line = np.tile(t, (points, 1))
                line[:, axis] = np.linspace(ranges.lows[axis], ranges.highs[axis], points)
                outwards = np.argsort(np.abs(line[:, axis] - t[axis]), kind="stable")  # so that each fit starts warm
                t = min(line[outwards], key=self._loss)
        return t

    def _polished(self, start: Array, spacing: Array) -> Array:
        """The maximum by Nelder and Mead's method. Newton's would not do: the evidence has no gradient and may jump."""
        from scipy.optimize import minimize

        options = {
            "initial_simplex": np.vstack([start, start + np.diag(self._inward(start) * spacing)]),
            "xatol": SIMPLEX_SHARE * self.ranges.lengths.min(),
            "fatol": SIMPLEX_NATS,
            "maxfev": FITS_PER_HYPER * self.ranges.count,
        }
        return self.ranges.clip(minimize(self._loss, start, method="Nelder-Mead", options=options).x)

    def _inward(self, t: Array) -> Array:
        """On each axis, the sign of a step towards the middle of the range."""
        return np.where(t > self.ranges.middles, -1.0, 1.0)

    def _loss(self, t: Array) -> float:
        """Minus the log evidence. Beyond the range it slopes back, so that a simplex can settle on an edge."""
        inside = self.ranges.clip(t)
        fit = self.fits.at(inside)
        return FAILED_LOSS if fit is None else float(np.abs(t - inside).sum()) - fit.log_evidence

    def _width(self, axis: int) -> float:
        """The evidence's width along an axis.

        `half_nat_scales` would not do: a mode on an edge has one side, a plateau may never fall by half a nat, and each
        value costs a whole fit, so one rough reading must serve.
        """
        step = widest = WIDEST_SHARE * self.ranges.lengths[axis]
        least_loss = self._loss(self.t)
        for _ in range(MAX_WIDTH_STEPS):
            fall = self._loss(self.t + step * self.inward * self.ranges.unit(axis)) - least_loss
            if fall < LARGEST_FALL:
                return float(min(step / math.sqrt(2 * max(fall, LEAST_FALL)), widest))
            step = step / min(math.sqrt(2 * fall), MAX_SHORTENING)
        return float(step)

    def _with_missed_features(self, nodes: Array) -> Array:
        """The nodes of the only axis, and those points of a fine scan that it takes to follow the evidence."""
        scan = np.linspace(nodes[0], nodes[-1], FINE_SCAN_POINTS)
        is_new = np.abs(scan[:, None] - nodes).min(axis=1) > (scan[1] - scan[0]) / 4  # a spline rings at close nodes
        points = np.sort(np.append(nodes, scan[is_new]))
        heights = np.empty(len(points))
        for i in np.argsort(np.abs(points - self.t)):
            fit = self.fits.at(points[i : i + 1])
            if fit is None or not fit.smooth:
                return nodes
            heights[i] = fit.log_evidence
        heights = np.maximum(heights, heights.max() - RELEVANT_NATS)

        used = np.isin(points, nodes)
        while True:
            errors = np.abs(MonotoneCubic(points[used], heights[used])(points) - heights)
            worst = errors.argmax()
            if errors[worst] <= MAX_INTERPOLATION_ERROR:
                return points[used]
            used[max(worst - 1, 0) : worst + 2] = True


def _evened(nodes: Array) -> Array:
    """As many nodes, with the long gaps shortened.

    Two scales often have a plateau along which the posterior keeps narrowing, and there a spline's error must shrink
    as fast.
    """
    effort = np.append(0, np.cumsum(1 + GAP_WEIGHT * np.diff(nodes)))
    return np.interp(np.linspace(0, effort[-1], len(nodes)), effort, nodes)
