"""Where Laplace's evidence peaks over the hyperparameters, and a grid that resolves it."""

import math

import numpy as np

from fastlap._util.types import Array
from fastlap.engine.hyperparameters.conditional_laplace import Conditionals
from fastlap.engine.laplace.approximation import laplace_if_any
from fastlap.engine.model.with_hypers import WithHypers

SCAN = 7
NODES = {1: 25, 2: 20, 3: 8}  # on each axis, by the number of hyperparameters
# A user's one Hyper may give any shape. Nodes are added from a finer scan wherever those so far miss it by this much,
# within this many nats of the top.
FINE_SCAN, SMALL_DIM, MISFIT, NEAR_TOP = 129, 20, 0.3, 12


class EvidenceMode:
    """`t` is near the maximum, from which the evidence falls by about half a nat over each of `widths`."""

    def __init__(self, model: WithHypers, threads: int) -> None:
        from scipy.optimize import minimize

        self.fits = Conditionals(model, threads)
        self.box = box = self.fits.box
        t = (box.lows + box.highs) / 2
        smooth = laplace_if_any(model.at(box.to_h(t)), threads) is not None  # it also explains an improper posterior
        self._finely = box.count == 1 and not model.traits.known_shape and model.coordinates.dim <= SMALL_DIM and smooth
        count = FINE_SCAN if self._finely else SCAN
        for axis in list(range(box.count)) * min(box.count, 2):
            line = np.where(np.arange(box.count) == axis, np.linspace(box.lows, box.highs, count), t)
            t = min(sorted(line, key=lambda row: abs(row[axis] - t[axis])), key=self._loss)
        simplex = np.vstack([t, t + np.diag(self._inward(t) * box.lengths / (2 * count))])
        options = {"initial_simplex": simplex, "xatol": box.lengths.min() / 30, "fatol": 0.01, "maxfev": 60 * box.count}
        self.t = box.clip(minimize(self._loss, t, method="Nelder-Mead", options=options).x)
        self.h, self.inward = box.to_h(self.t), self._inward(self.t)
        self.widths = np.array([self._width(axis) for axis in range(box.count)])

    def grid(self) -> list[Array]:
        box = self.box
        axes = [box.nodes(k, self.t[k], 2 * self.widths[k], NODES[box.count]) for k in range(box.count)]
        if box.count == 2:
            axes = [_evened(nodes) if logged else nodes for nodes, logged in zip(axes, box.logged, strict=True)]
        return [self._refined(axes[0])] if self._finely else axes

    def _refined(self, nodes: Array) -> Array:
        from scipy.interpolate import PchipInterpolator

        scan = np.linspace(nodes[0], nodes[-1], FINE_SCAN)
        scan = scan[np.abs(scan[:, None] - nodes).min(axis=1) > (scan[1] - scan[0]) / 4]
        every, heights = np.sort(np.append(nodes, scan)), np.empty(len(nodes) + len(scan))
        for i in np.argsort(np.abs(every - self.t)):
            if (found := self.fits.at(every[i : i + 1])) is None or not found.smooth:
                return nodes
            heights[i] = found.log_evidence
        heights, used = np.maximum(heights, heights.max() - NEAR_TOP), np.isin(every, nodes)
        while (misfits := np.abs(PchipInterpolator(every[used], heights[used])(every) - heights)).max() > MISFIT:
            used[max(misfits.argmax() - 1, 0) : misfits.argmax() + 2] = True
        return every[used]

    def _inward(self, t: Array) -> Array:
        return np.where(t > (self.box.lows + self.box.highs) / 2, -1.0, 1.0)

    def _loss(self, t: Array) -> float:
        """Beyond the range it slopes back, so that a simplex can settle on an edge."""
        found = self.fits.at(self.box.clip(t))
        return 1e300 if found is None else float(np.abs(t - self.box.clip(t)).sum()) - found.log_evidence

    def _width(self, axis: int) -> float:
        step, least = self.box.lengths[axis] / 4, self._loss(self.t)
        for _ in range(12):
            fall = self._loss(self.t + step * self.inward * (np.arange(self.box.count) == axis)) - least
            if fall < 2:
                return float(min(step / math.sqrt(2 * max(fall, 0.1)), self.box.lengths[axis] / 4))
            step /= min(math.sqrt(2 * fall), 10)
        return float(step)


def _evened(nodes: Array) -> Array:
    """With the long gaps shortened. Two scales often have a plateau along which the posterior keeps narrowing, and
    there a spline's error must shrink as fast.
    """
    effort = np.append(0, np.cumsum(1 + 2 * np.diff(nodes)))
    return np.interp(np.linspace(0, effort[-1], len(nodes)), effort, nodes)
