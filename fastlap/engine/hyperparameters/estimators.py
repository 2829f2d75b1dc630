"""Estimates of m(h) = mean_i c_i u(z_i, h), where u is the joint density of the data and z. They differ in c alone.

Under a working prior q, Rao-Blackwellisation takes c = 1 / integral of u q. IWMDE takes c = w(h | z) / (u q) at the
draw's own h, and is unbiased for any density w.
"""

import math

import numpy as np

from fastlap._core.targets.target import Target
from fastlap._util.grids import grid
from fastlap._util.types import Array
from fastlap.engine.hyperparameters.differences import clipped_newton_steps, finite_derivatives, stencil
from fastlap.engine.hyperparameters.reweighting import ReweightedDraws
from fastlap.engine.hyperparameters.standardised_posterior import WorkingPosterior
from fastlap.engine.model.precision import DensePrecision
from fastlap.errors import InferenceError

# Whether the support moves with h.
SUPPORT_DRAWS = 1000  # that are tried, each half a width either way along each axis
LOST_SHARE = 0.001  # of those trials; the odd one may be lost to overflow, and biases nothing visibly

# Rao-Blackwellisation's quadrature.
TRAPEZOID_STEP = 1.25  # in sds; on a Gaussian the rule's error is then 2 exp(-2 pi^2 / step^2), under 1e-5
CURVATURE_DRAWS = 200  # whose conditionals set the step
SHARP_QUANTILE = 0.95  # of their curvatures; not the largest, since one draw at a kink would multiply the work
CURVATURE_STEP = 1e-3  # for differences, as a share of the marginal's spread: within any conditional, above rounding
LEAST_SHARPNESS = 3  # in inverse spreads; a conditional as wide as the marginal has 2
LEAST_SPREAD = 1e-9  # of the range, for chains that sit at one value
FEWEST_NODES = 24  # on an axis; the corrections at the ends take six of them
MOST_NODES = 20_000  # in all; each costs a likelihood for every draw
GREGORY_WEIGHTS = np.array([3 / 8, 7 / 6, 23 / 24])  # in place of the trapezoid's at an end, where there may be mass

# IWMDE's w. Lengths are in marginal sds of the hyperparameters' scores.
KEPT_MASS = 0.95  # w is a Gaussian cut off where it holds this, since a tail heavier than the conditional's is ruinous
NEWTON_STEPS = 5  # a conditional is nearly Gaussian, and an inexact mode only adds variance
LONGEST_STEP = 1.5  # so that a flat start cannot throw a draw far past where the marginal has mass
DIFFERENCE_STEP = 0.05  # small beside a conditional, yet wide enough to smooth over the scores' tabulated map
JACOBIAN_STEP = 1e-5  # for a central difference of that map: about the cube root of the rounding error


class JointDensity:
    """u(z_i, h) for fixed draws. Each keeps its z and any added Hyper, and so its v moves with the model's own."""

    def __init__(self, working: WorkingPosterior, draws: Array, threads: int) -> None:
        self._standardisation = working.standardisation
        self._threads = threads
        self._z, t = working.z_and_t(draws)
        self._added = t[:, : working.standardisation.added_hypers]

    @np.errstate(all="ignore")
    def log_values(self, t: Array, log_constants: Array | float = 0) -> Array:
        """log u plus the constants, with minus infinity for whatever is not finite."""
        rows, log_volumes = self._rows(t)
        log_joint = self._standardisation.sampled.conditional.log_joint(self._threads)
        result = log_joint.values(rows) + log_volumes + log_constants
        return np.where(np.isfinite(result), result, -np.inf)

    def points(self, t: Array) -> Array:
        """The draws at t on the user's scale, where an added Hyper is the model's last coordinate."""
        points = self._rows(t)[0][:, : -len(t)]
        self._standardisation.fixed.to_user_scale(points[:, : self._standardisation.dim])
        return points

    def _rows(self, t: Array) -> tuple[Array, Array]:
        """(v, h) for each draw, and the log of v's volume per unit of z."""
        count = len(self._z)
        if self._standardisation.added_hypers:
            t = np.hstack([self._added, np.broadcast_to(t, (count, len(t)))])
        v, log_volumes = self._standardisation.unstandardise(self._z, t)
        h = np.broadcast_to(self._standardisation.ranges.to_h(t), (count, t.shape[-1]))
        return np.hstack([v, h]), log_volumes


class StandardisedDraws(ReweightedDraws):
    """Draws of z with their log c."""

    def __init__(self, density: JointDensity, log_constants: Array, effective_draws: float) -> None:
        super().__init__(effective_draws)
        self._density = density
        self._log_constants = log_constants

    def log_weights(self, t: Array) -> Array:
        return self._density.log_values(t, self._log_constants)

    def points(self, t: Array) -> Array:
        return self._density.points(t)


def support_moves(working: WorkingPosterior, draws: Array, threads: int) -> bool:
    """Whether many draws have zero density at a nearby h, so that their weights jump."""
    standardisation, target = working.standardisation, working.target_in_z_and_t(threads)
    z, t = working.z_and_t(_thinned(draws, SUPPORT_DRAWS))
    steps = np.diag(standardisation.grid.widths) / 2
    values = [target.values(np.hstack([z, standardisation.ranges.clip(t + step)])) for step in [*steps, *-steps]]
    return bool(np.mean(~np.isfinite(values)) > LOST_SHARE)


def rao_blackwell(working: WorkingPosterior, draws: Array, effective_draws: float, threads: int) -> StandardisedDraws:
    """The draws with c = 1 / integral of u q, by a product of trapezoid rules over the model's own Hypers."""
    ranges = working.standardisation.ranges
    own_axes = range(working.standardisation.added_hypers, ranges.count)
    rules = [_trapezoid_rule(working, draws, axis, threads) for axis in own_axes]
    size = math.prod(len(nodes) for nodes, _ in rules)
    if size > MOST_NODES:
        raise InferenceError(
            f"Given a draw, {', '.join(ranges.names)} are so tightly held that Rao-Blackwellisation needs {size} "
            f'nodes, past the limit of {MOST_NODES}. Use method="iwmde", or narrow the range.'
        )
    nodes = grid([nodes for nodes, _ in rules])
    log_weights = np.log(grid([weights for _, weights in rules])).sum(axis=1) + working.log_prior(nodes)

    density = JointDensity(working, draws, threads)
    log_integrals = np.full(len(draws), -np.inf)
    for t, log_weight in zip(nodes, log_weights, strict=True):
        log_integrals = np.logaddexp(log_integrals, density.log_values(t) + log_weight)
    return StandardisedDraws(density, -log_integrals, effective_draws)


@np.errstate(all="ignore")
def _trapezoid_rule(working: WorkingPosterior, draws: Array, axis: int, threads: int) -> tuple[Array, Array]:
    """Nodes and weights over a whole range. They are even in s = asinh((t - centre) / spread).

    The step is set by the narrower of the draws' conditionals.
    """
    ranges = working.standardisation.ranges
    z, t = working.z_and_t(_thinned(draws, CURVATURE_DRAWS))
    low, centre, high = np.quantile(t[:, axis], [0.16, 0.5, 0.84])  # one sd either way, for a Gaussian
    spread = max(high - low, LEAST_SPREAD * ranges.lengths[axis])

    target = working.target_in_z_and_t(threads)
    step = CURVATURE_STEP * spread * ranges.unit(axis)
    t = np.clip(t, ranges.lows + step, ranges.highs - step)
    below, at, above = (target.values(np.hstack([z, t + side * step])) for side in (-1, 0, 1))
    curvatures = np.maximum(np.nan_to_num(2 * at - below - above), 0) / CURVATURE_STEP**2
    curvatures_in_s = curvatures * (1 + ((t[:, axis] - centre) / spread) ** 2)
    sharpness = max(math.sqrt(np.quantile(curvatures_in_s, SHARP_QUANTILE)), LEAST_SHARPNESS)

    first, last = np.arcsinh((np.array([ranges.lows[axis], ranges.highs[axis]]) - centre) / spread)
    # The cap keeps the count finite, and is still one that the caller refuses.
    count = int(min(max((last - first) * sharpness / TRAPEZOID_STEP, FEWEST_NODES), 2 * MOST_NODES))
    nodes = ranges.nodes(axis, centre, spread, count)
    weights = np.hypot(spread, nodes - centre)  # dt / ds
    weights[:3] *= GREGORY_WEIGHTS
    weights[-3:] *= GREGORY_WEIGHTS[::-1]
    return nodes, weights


@np.errstate(all="ignore")
def iwmde(working: WorkingPosterior, draws: Array, effective_draws: float, threads: int) -> StandardisedDraws:
    """The draws with c = w / (u q), where w is a cut-off Gaussian fitted to each draw's conditional of the scores."""
    target = working.target(threads)
    log_w = _log_fitted_conditionals(target, draws, working.standardisation.own_forecast.grid.ranges.count)
    # The target has the Jacobian of an added Hyper's score, which u has not.
    added = working.standardisation.added_hypers
    above = working.z_and_t(draws + JACOBIAN_STEP)[1][:, :added]
    below = working.z_and_t(draws - JACOBIAN_STEP)[1][:, :added]
    log_constants = log_w - target.values(draws) + np.log(above - below).sum(axis=1)
    return StandardisedDraws(JointDensity(working, draws, threads), log_constants, effective_draws)


def _log_fitted_conditionals(target: Target, draws: Array, count: int) -> Array:
    """log w at each draw's last `count` coordinates, up to a constant.

    w matches two derivatives of the conditional near its mode. Every search starts from the same point, since w must
    not depend on the draw's own h. The compiled Newton's method would take one call for each of thousands of draws;
    here each value of the stencil is one call for them all, and no step needs checking, as any w is valid.
    """
    from scipy.special import chdtri

    scores = draws[:, -count:]
    mean = scores.mean(axis=0)
    marginal = DensePrecision.from_covariance(np.atleast_2d(np.cov(scores.T)))
    trial = draws.copy()

    def values_at(whitened: Array) -> Array:
        trial[:, -count:] = mean + marginal.unwhiten(whitened)
        return target.values(trial)

    centres = np.zeros((len(draws), count))
    for _ in range(NEWTON_STEPS):
        values = np.array([values_at(centres + offset) for offset in DIFFERENCE_STEP * stencil(count)])
        gradients, hessians = finite_derivatives(values, count)
        curvatures, axes = np.linalg.eigh(-hessians / DIFFERENCE_STEP**2)
        curvatures = np.maximum(curvatures, 1)  # w is never wider than the marginal
        centres += clipped_newton_steps(gradients / DIFFERENCE_STEP, curvatures, axes, LONGEST_STEP)

    along_axes = np.einsum("ijk,ij->ik", axes, marginal.whiten(scores - mean) - centres)
    squares = (curvatures * along_axes**2).sum(axis=1)
    log_densities = (np.log(curvatures).sum(axis=1) - squares) / 2
    return np.where(squares < chdtri(count, 1 - KEPT_MASS), log_densities, -np.inf)


def _thinned(draws: Array, most: int) -> Array:
    return draws[:: 1 + len(draws) // most]
