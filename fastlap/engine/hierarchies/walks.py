"""Fits along one scale, from one tail of its marginal to the other."""

import math
from collections.abc import Callable

import numpy as np

from fastlap._util.types import Array, Mask
from fastlap.engine.hierarchies.fits import Fit, Fitter

# Steps aim to change no log sd by more than this. In a neck, a spline's ringing then dies away faster than the sds do.
MOST_NARROWING = 1.0
# They aim to raise the marginal's distance from its top, as a normal's in sds, by no more than this.
SCORE_CHANGE = 1.0
# Each is within this factor of the one before.
MOST_STEP_CHANGE = 2.5
# An earlier scale follows its ridge only if its sd changes no log sd by more than this. A wider one has a neck, across
# which its top may leap.
MOST_FOLLOWING_SD = 0.3
NEAR_RIDGE = 0.25  # in sds of the earlier scales
MAX_HALVINGS = 5  # of a step after which no Gaussian fits
MAX_NODES = 60  # on each side
# A side ends where the marginal has fallen this many nats, which leaves under 1e-4 of the mass. It goes on for up to so
# many nodes more, until what it adds to each variance has fallen by the second.
FULL_FALL = 10
MOMENT_FALL = 6
MAX_TAIL_NODES = 20
LEAST_MOMENT_FALL = 1  # after those nodes, or else the variance is taken not to exist


class Walk:
    """The `nodes` of the next scale after those of the `earlier` walks, in its own order, around a `first` one.

    The earlier scales follow their ridge, and the later ones stay as they are.
    """

    def __init__(self, fitter: Fitter, first: Fit, earlier: list["Walk"]) -> None:
        self._fitter, self.index, self.nodes = fitter, len(earlier), [first]
        self.scale = fitter.scales[self.index]
        followers = [walk for walk in earlier if abs(walk.spread[walk.index] * walk.scale.rate) / 2 < MOST_FOLLOWING_SD]
        self._spreads = np.array([walk.spread for walk in followers]).reshape(-1, len(first.t))
        self._steps = {side: side * self.scale.marginal_sd for side in (1, -1)}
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

    @property
    def heights(self) -> Array:
        return np.array([node.log_marginal for node in self.nodes])

    @property
    def masses(self) -> Array:
        """Each node's share of the marginal."""
        heights = self.heights
        masses = np.exp(heights - heights.max()) * (np.gradient(self.places) if len(heights) > 1 else 1)
        return masses / masses.sum()

    @property
    def spread(self) -> Array:
        """How all the scales move as this one moves by its sd."""
        masses, t = self.masses, np.array([node.t for node in self.nodes])
        deviations = t - masses @ t
        covariances = masses * deviations[:, self.index] @ deviations
        return np.nan_to_num(covariances / np.sqrt(covariances[self.index]))

    @property
    def narrow_side(self) -> int:
        return 1 if self.scale.rate > 0 else -1

    def end(self, side: int) -> Fit:
        return self.nodes[-1 if side > 0 else 0]

    def fall(self, side: int) -> float:
        return self.top.log_marginal - self.end(side).log_marginal

    def follow_tails(self, squares: Array, squares_at: Callable[[Fit], Array]) -> tuple[Array, Mask]:
        """Go on while the tails add to some variance.

        `squares` has a row for each node so far, of some quantities' mean squared deviations over their variances. It
        is returned with those of the new nodes, and with whether each variance is still rising at an end.
        """
        is_rising = np.zeros(squares.shape[1], bool)
        for side, end in ((1, -1), (-1, 0)):
            for remaining in reversed(range(MAX_TAIL_NODES + 1)):
                parts = np.log(squares) + (self.heights - self.heights.max())[:, None]
                falls = np.maximum(parts.max(axis=0), 0) - parts[end]
                if not (remaining and np.any(falls < MOMENT_FALL) and self._step(side)):
                    break
                squares = np.vstack(
                    [squares, squares_at(self.end(side))] if side > 0 else [squares_at(self.end(side)), squares]
                )
            is_rising |= (falls < LEAST_MOMENT_FALL) & (not self.at_wall[side])
        return squares, is_rising

    def _step(self, side: int) -> bool:
        """Add a node, from the straight line through the last two."""
        last, k = self.end(side), self.index
        before = self.nodes[-2 if side > 0 else 1] if len(self.nodes) > 1 else None
        for _ in range(0 if self.at_wall[side] else MAX_HALVINGS):
            t, mean, log_sds = last.t.copy(), last.mean, last.log_sds
            t[k] += self._steps[side]
            if before is not None:
                share = self._steps[side] / (last.t[k] - before.t[k])
                t, mean, log_sds = (now + share * (now - then) for now, then in zip(last[:3], before[:3], strict=True))
            fit = self._fit_on_ridge(t, mean, log_sds)
            if fit is not None and (excess := self._excess(last, fit)) < MOST_STEP_CHANGE:
                self.nodes.insert(len(self.nodes) if side > 0 else 0, fit)
                self._steps[side] /= max(excess, 1 / MOST_STEP_CHANGE)
                return True
            self._steps[side] /= 2
        self.at_wall[side] = True
        return False

    def _fit_on_ridge(self, t: Array, mean: Array, log_sds: Array) -> Fit | None:
        """The earlier scales get one step of Newton's method, if they are far from their top."""
        fit = self._fitter.fit(t, mean, log_sds, for_slopes=len(self._spreads) > 0)
        if fit is None or not (distance := np.linalg.norm(move := self._spreads @ fit.slopes)) > NEAR_RIDGE:
            return fit
        moved = self._fitter.fit(t + move @ self._spreads / max(distance, 1), fit.mean, fit.log_sds)
        return moved if moved and moved.log_marginal > fit.log_marginal else fit

    def _excess(self, last: Fit, fit: Fit) -> float:
        """How many times longer the step between them was than it should be."""
        top = max(self.top.log_marginal, fit.log_marginal)
        rise = math.sqrt(2 * (top - fit.log_marginal)) - math.sqrt(2 * (top - last.log_marginal))
        return max(float(np.abs(fit.log_sds - last.log_sds).max()) / MOST_NARROWING, rise / SCORE_CHANGE)
