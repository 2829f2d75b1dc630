"""Fits along one scale, from one tail of its marginal to the other."""

import math
from collections.abc import Callable

import numpy as np

from fastlap._util.types import Array
from fastlap.engine.hierarchies.fits import Fit, Fitter

# Steps aim to change no log sd by more than this. In a neck, a spline's ringing then dies away faster than the sds do.
MOST_NARROWING = 1.0
# They aim to raise the marginal's distance from its top, as a normal's in sds, by no more than this.
SCORE_CHANGE = 1.0
# Each is within this factor of the one before.
MOST_STEP_CHANGE = 2.5
MAX_HALVINGS = 5  # of a step after which no Gaussian fits
MAX_NODES = 60  # on each side
# A side ends where the marginal has fallen this many nats, which leaves under 1e-4 of the mass. It goes on for up to so
# many nodes more, until what it adds to each variance has fallen by the second.
FULL_FALL = 10
MOMENT_FALL = 6
MAX_TAIL_NODES = 12


class Walk:
    """The `nodes` of scale number `index` in its own order, around a `first` one. The other scales stay as they are."""

    def __init__(self, fitter: Fitter, index: int, first: Fit) -> None:
        self._fitter, self.index, self.nodes = fitter, index, [first]
        self.scale = scale = fitter.scales[index]
        self._steps = {side: side * scale.marginal_sd for side in (1, -1)}
        self.at_wall = {1: False, -1: False}  # whether that side has ended where no Gaussian fits
        for side in (1, -1):
            for _ in range(MAX_NODES):
                if self.fall(side) > FULL_FALL or not self._step(side):
                    break

    @property
    def top(self) -> Fit:
        return max(self.nodes, key=lambda node: node.log_marginal)

    @property
    def places(self) -> Array:
        return np.array([node.t[self.index] for node in self.nodes])

    def end(self, side: int) -> Fit:
        return self.nodes[-1 if side > 0 else 0]

    def fall(self, side: int) -> float:
        return self.top.log_marginal - self.end(side).log_marginal

    def follow_tails(self, squares_at: Callable[[Fit], Array]) -> Array:
        """Go on while the tails add to a variance. Returns a row of the mean squared deviations at each node."""
        squares = list(map(squares_at, self.nodes))
        for side in (1, -1):
            for _ in range(MAX_TAIL_NODES):
                parts = np.log(squares) + np.array([node.log_marginal for node in self.nodes])[:, None]
                if not np.any(parts[-1 if side > 0 else 0] > parts.max(axis=0) - MOMENT_FALL) or not self._step(side):
                    break
                squares.insert(len(squares) if side > 0 else 0, squares_at(self.end(side)))
        return np.array(squares)

    def _step(self, side: int) -> bool:
        """Add a node, from the straight line through the last two."""
        last, k = self.end(side), self.index
        before = self.nodes[-2 if side > 0 else 1] if len(self.nodes) > 1 else None
        for _ in range(0 if self.at_wall[side] else MAX_HALVINGS):
            t, mean, log_sds = last.t.copy(), last.mean, last.log_sds
            t[k] += self._steps[side]
            if before is not None:
                share = self._steps[side] / (last.t[k] - before.t[k])
                mean, log_sds = mean + share * (mean - before.mean), log_sds + share * (log_sds - before.log_sds)
            fit = self._fitter.fit(t, mean, log_sds)
            if fit is not None and (excess := self._excess(last, fit)) < MOST_STEP_CHANGE:
                self.nodes.insert(len(self.nodes) if side > 0 else 0, fit)
                self._steps[side] /= max(excess, 1 / MOST_STEP_CHANGE)
                return True
            self._steps[side] /= 2
        self.at_wall[side] = True
        return False

    def _excess(self, last: Fit, fit: Fit) -> float:
        """How many times longer the step between them was than it should be."""
        top = max(self.top.log_marginal, fit.log_marginal)
        rise = math.sqrt(2 * (top - fit.log_marginal)) - math.sqrt(2 * (top - last.log_marginal))
        return max(float(np.abs(fit.log_sds - last.log_sds).max()) / MOST_NARROWING, rise / SCORE_CHANGE)
