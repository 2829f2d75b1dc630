"""The range of a model's hyperparameters, on the scale t on which work is done: log h, or h if it may be zero."""

import numpy as np

from fastlap._util.types import Array
from fastlap.engine.model.coordinates import Bounds
from fastlap.engine.model.with_hypers import WithHypers


class Box:
    """Points have the hyperparameters along their last axis."""

    def __init__(self, model: WithHypers) -> None:
        self.count, self.logged = len(model.hypers), np.array([hyper.logged for hyper in model.hypers])
        self.names = model.hyper_names
        self._ends = np.array([(hyper.low, hyper.high) for hyper in model.hypers]).T
        self.lows, self.highs = self.to_t(self._ends)
        self.lengths, self.bounds = self.highs - self.lows, Bounds(self.lows, self.highs)

    def to_t(self, h: Array) -> Array:
        return np.where(self.logged, np.log(np.where(self.logged, h, 1)), h)

    def to_h(self, t: Array) -> Array:
        """The ends map to the ends exactly."""
        inside = np.where(self.logged, np.exp(t * self.logged), t)
        return np.select([t <= self.lows, t >= self.highs], list(self._ends), np.clip(inside, *self._ends))

    def clip(self, t: Array) -> Array:
        return np.clip(t, self.lows, self.highs)

    def nodes(self, axis: int, centre: float, scale: float, count: int) -> Array:
        """From end to end, evenly spaced within `scale` of the centre and geometrically beyond."""
        low, high = self.lows[axis], self.highs[axis]
        first, last = np.arcsinh((np.array([low, high]) - centre) / scale)
        inner = centre + scale * np.sinh(np.linspace(first, last, count))
        return np.concatenate([[low], inner[1:-1], [high]])
