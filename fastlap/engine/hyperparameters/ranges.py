"""The range of a model's hyperparameters, on the scale t on which work is done: log h, or h if it may be zero."""

import numpy as np

from fastlap._util.types import Array
from fastlap.engine.model.coordinates import Bounds
from fastlap.engine.model.with_hypers import WithHypers


class HyperRanges:
    """`lows`, `highs` and `lengths` are on the scale t. Points have the hyperparameters along their last axis."""

    def __init__(self, model: WithHypers) -> None:
        self.count = len(model.hypers)
        self.names = model.hyper_names
        self.logged = np.array([hyper.logged for hyper in model.hypers])
        self._ends_in_h = np.array([(hyper.low, hyper.high) for hyper in model.hypers]).T
        self.lows, self.highs = self.to_t(self._ends_in_h)
        self.lengths = self.highs - self.lows
        self.middles = (self.lows + self.highs) / 2
        self.bounds = Bounds(self.lows, self.highs)

    def to_t(self, h: Array) -> Array:
        positive = np.where(self.logged, h, 1)
        return np.where(self.logged, np.log(positive), h)

    def to_h(self, t: Array) -> Array:
        """The inverse of `to_t`. The ends of a range map to its ends exactly."""
        logs = np.where(self.logged, t, 0)
        lows, highs = self._ends_in_h
        inside = np.clip(np.where(self.logged, np.exp(logs), t), lows, highs)
        return np.where(t <= self.lows, lows, np.where(t >= self.highs, highs, inside))

    def clip(self, t: Array) -> Array:
        return np.clip(t, self.lows, self.highs)

    def unit(self, axis: int) -> Array:
        """The step of one along this axis."""
        return np.eye(self.count)[axis]

    def distances(self, points: Array, t: Array) -> Array:
        """The distance of each point from t, with each range's length as its unit."""
        return np.linalg.norm((points - t) / self.lengths, axis=-1)

    def nodes(self, axis: int, centre: float, scale: float, count: int) -> Array:
        """Points across a whole range: evenly spaced within `scale` of the centre, and geometrically beyond."""
        low, high = self.lows[axis], self.highs[axis]
        first, last = np.arcsinh((np.array([low, high]) - centre) / scale)
        nodes = centre + scale * np.sinh(np.linspace(first, last, count))
        nodes[0], nodes[-1] = low, high
        return nodes
