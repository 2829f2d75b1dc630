"""Estimates of m(h) = mean_i c_i u(z_i, h), where u is the joint density of the data and z. They differ in c alone.

Under a working prior q, Rao-Blackwellisation takes c = 1 / integral of u q. IWMDE takes c = w(h | z) / (u q) at the
draw's own h, and is unbiased for any density w.
"""

import math

import numpy as np

from fastlap._util.types import Array
from fastlap.bases.rules import grid
from fastlap.engine.hyperparameters.reweighting import Reweighted, clipped_newton_steps, stencil, stencil_derivatives
from fastlap.engine.hyperparameters.standardised_posterior import Working
from fastlap.engine.model.precision import DensePrecision
from fastlap.errors import InferenceError

# The trapezoid rule is good to 1e-5 on a Gaussian, in steps of this many sds.
STEP, FEWEST_NODES, MOST_NODES = 1.25, 24, 20_000
# IWMDE's w is a Gaussian cut off where it holds this much, since a tail heavier than the conditional's is ruinous.
KEPT = 0.95
NEWTON_STEPS = 5


class Moved(Reweighted):
    """Each draw keeps its z and any hidden Hyper, and so moves with the model's own."""

    def __init__(self, working: Working, draws: Array, threads: int) -> None:
        self._guide, self._threads, (self._z, t) = working.guide, threads, working.split(draws)
        self._hidden = t[:, : working.guide.hidden]
        self.log_constants: Array = np.zeros(len(draws))

    @np.errstate(all="ignore")
    def log_weights(self, t: Array) -> Array:
        rows, log_volumes = self._rows(t)
        result = (
            self._guide.sampled.conditional.log_joint(self._threads).values(rows) + log_volumes + self.log_constants
        )
        return np.where(np.isfinite(result), result, -np.inf)

    def points(self, t: Array) -> Array:
        points = self._rows(t)[0][:, : -len(t)]
        self._guide.fixed.to_user_scale(points[:, : self._guide.size])
        return points

    def _rows(self, t: Array) -> tuple[Array, Array]:
        """(v, h) for each draw, and log volumes."""
        if self._guide.hidden:
            t = np.hstack([self._hidden, np.broadcast_to(t, (len(self._z), len(t)))])
        points, log_volumes = self._guide.place(self._z, t)
        return np.hstack([points, np.broadcast_to(self._guide.box.to_h(t), (len(points), t.shape[-1]))]), log_volumes


def support_moves(working: Working, draws: Array, threads: int) -> bool:
    """Whether many draws have zero density at a nearby h, so that their weights jump."""
    guide, (z, t) = working.guide, working.split(draws[:: 1 + len(draws) // 1000])
    steps = np.vstack([np.diag(guide.widths), -np.diag(guide.widths)]) / 2
    values = [working.target_in_t(threads).values(np.hstack([z, guide.box.clip(t + step)])) for step in steps]
    return bool(np.mean(~np.isfinite(values)) > 0.001)


def rao_blackwell(working: Working, draws: Array, threads: int) -> Moved:
    guide = working.guide
    result = Moved(working, draws, threads)
    rules = [_trapezoid(working, draws, axis, threads) for axis in range(guide.hidden, guide.box.count)]
    if (size := math.prod(len(nodes) for nodes, _ in rules)) > MOST_NODES:
        raise InferenceError(
            f"Given a draw, {', '.join(guide.box.names)} are so tightly held that Rao-Blackwellisation needs {size} "
            f'nodes, past the limit of {MOST_NODES}. Use method="iwmde", or narrow the range.'
        )
    nodes, weights = (grid(list(part)) for part in zip(*rules, strict=True))
    log_integrals = np.full(len(draws), -np.inf)
    for t, log_weight in zip(nodes, np.log(weights).sum(axis=1) + working.log_prior(nodes)[:, 0], strict=True):
        log_integrals = np.logaddexp(log_integrals, result.log_weights(t) + log_weight)
    result.log_constants = -log_integrals
    return result


@np.errstate(all="ignore")
def _trapezoid(working: Working, draws: Array, axis: int, threads: int) -> tuple[Array, Array]:
    """Nodes and weights over the whole range, even in asinh, in steps that the narrower conditionals set."""
    box, (z, t) = working.guide.box, working.split(draws[:: 1 + len(draws) // 200])
    low, centre, high = np.quantile(t[:, axis], [0.16, 0.5, 0.84])
    scale = max(high - low, 1e-9 * box.lengths[axis])
    nudge, target = 1e-3 * scale * np.eye(box.count)[axis], working.target_in_t(threads)
    t = np.clip(t, box.lows + nudge, box.highs - nudge)
    below, at, above = (target.values(np.hstack([z, t + side * nudge])) for side in (-1, 0, 1))
    curvatures = np.nan_to_num(2 * at - below - above).clip(0) / 1e-6 * (1 + ((t[:, axis] - centre) / scale) ** 2)
    sharpest = math.sqrt(np.quantile(curvatures, 0.95))
    span = np.diff(np.arcsinh((np.array([box.lows[axis], box.highs[axis]]) - centre) / scale))[0]
    count = int(min(max(span * max(sharpest, 3) / STEP, FEWEST_NODES), 2 * MOST_NODES))
    nodes = box.nodes(axis, centre, scale, count)
    weights = np.hypot(scale, nodes - centre)
    weights[[0, 1, 2, -3, -2, -1]] *= [3 / 8, 7 / 6, 23 / 24, 23 / 24, 7 / 6, 3 / 8]  # Gregory's, for mass at an end
    return nodes, weights


@np.errstate(all="ignore")
def iwmde(working: Working, draws: Array, threads: int) -> Moved:
    """w matches two derivatives of each draw's conditional near its mode, which is sought from a common start."""
    from scipy.special import chdtri

    count, target = working.guide.outer.box.count, working.target(threads)
    size = working.coordinates.dim - count
    # In these units the hyperparameters' marginal is standard, and so a conditional is about that or narrower.
    mean, marginal = (
        draws[:, size:].mean(axis=0),
        DensePrecision(np.linalg.cholesky(np.atleast_2d(np.cov(draws[:, size:].T)))),
    )
    centres, trial = np.zeros((len(draws), count)), draws.copy()
    for _ in range(NEWTON_STEPS):
        values = []
        for offset in 0.05 * stencil(count):
            trial[:, size:] = mean + marginal.unwhiten(centres + offset)
            values.append(target.values(trial))
        slopes, hessians = (
            np.nan_to_num(part, posinf=0, neginf=0) for part in stencil_derivatives(np.array(values), count)
        )
        curvatures, axes = np.linalg.eigh(-hessians / 0.05**2)
        curvatures = np.maximum(curvatures, 1)
        centres += clipped_newton_steps(slopes / 0.05, curvatures, axes, 1.5)
    offsets = marginal.whiten(draws[:, size:] - mean) - centres
    squares = (curvatures * np.einsum("ijk,ij->ik", axes, offsets) ** 2).sum(axis=1)
    log_w = np.where(squares < chdtri(count, 1 - KEPT), (np.log(curvatures).sum(axis=1) - squares) / 2, -np.inf)
    result = Moved(working, draws, threads)
    # The target has the Jacobian of a hidden Hyper's score, which u has not.
    above, below = (working.split(draws + side * 1e-5)[1][:, : working.guide.hidden] for side in (1, -1))
    result.log_constants = log_w - target.values(draws) + np.log(above - below).sum(axis=1)
    return result
