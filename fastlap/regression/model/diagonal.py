"""A least squares model under a normal prior, on axes that make its coefficients independent at every sigma.

At a reference sigma the posterior's precision is the prior's plus the data's. On axes u that whiten that sum and
diagonalise the first, the two have shares a and d = 1 - a. With t = (reference / sigma)^2, and the origin at the mode
for t = 1, where the data pull with a gradient g and the prior with -g, the log posterior is

    -count log sigma - t (unexplained + sum (g - d u)^2 / d) / 2 - sum (g u + a u^2 / 2) + log p(sigma).

So u has the precisions a + t d and the means g (t - 1) / (a + t d), and `CollapsedTarget` is what is left of sigma. The
work is dense by nature.
"""

import math
from typing import NamedTuple

import numpy as np

from fastlap._core.regression.collapsed import CollapsedTarget
from fastlap._util.linalg import LOG_2PI
from fastlap._util.types import Array, Mask
from fastlap.engine.exact import DEPTH, ConditionallyNormal
from fastlap.engine.model.precision import DensePrecision
from fastlap.engine.results.scale_mixture import GivenScale
from fastlap.errors import InferenceError
from fastlap.regression.data.least_squares import SPANNED, LeastSquares
from fastlap.regression.model.parts import Parts

# An eigenvalue this far below the largest keeps about eight digits. Smaller ones that matter are found again, as
# singular values, which keep twice as many orders of magnitude.
RESOLVED = 1e-7
NO_SHARE = 1e-26  # the square of a singular value that is only rounding error
LOWEST_LOG_RATIO = -300  # of sigma to the reference, at which t is still finite

# From this many coefficients the eigendecomposition is worth avoiding, if that changes no variance at a typical sigma
# by more than the next share. The change is odd in 1 - t, so all but a few hundredths of it cancels over sigma.
LEAST_COSTLY = 30
NEGLIGIBLE_CHANGE = 1e-3
# It takes a prior with less than this share along each axis, and enough spare observations to keep t above 0.4.
WEAK_SHARE = 0.1
LEAST_SPARE = 500
SPARE_PER_MISFIT = 4


class Diagonal(NamedTuple):
    """The formula's terms. `squares` are the g^2 / d, `observations` is the count, and `prior_mean` is sigma's."""

    normal: GivenScale
    squares: Array
    observations: float
    unexplained: float
    prior_mean: float

    def collapsed(self, dim: int) -> CollapsedTarget:
        """The marginal density of log sigma, after dim - 1 standard normal coordinates."""
        normal = self.normal
        shares = normal.fixed_shares, normal.scaled_shares
        return CollapsedTarget(
            dim, *shares, self.squares, normal.reference, self.observations, self.unexplained, self.prior_mean
        )

    def marginal(self, log_sigmas: Array) -> Array:
        return self.collapsed(1).marginals(log_sigmas)


def diagonalise(parts: Parts, threads: int) -> tuple[Diagonal, ConditionallyNormal] | None:
    """The model in both forms, or None if neither the data nor the prior hold some combination of the coefficients."""
    fit = LeastSquares.of(parts.likelihood.design.summary, parts.family, parts.null_coefficients, threads)
    prior_root, prior_centre = parts.prior.internal_root(), parts.prior.to_internal(parts.prior.form.mean)
    count, prior_mean = parts.data.n, parts.null_fit.dispersion_mean
    if len(fit.root) + len(prior_root) < len(prior_centre):
        return None
    if fit.is_exact:
        fit = fit._replace(unexplained=0.0)
    sigma, low, high = _range_of_sigma(fit, fit.at(prior_centre), count, prior_mean)

    precision = fit.gram / sigma**2 + prior_root.T @ prior_root
    try:
        reference = DensePrecision.from_matrix(precision)
    except np.linalg.LinAlgError:
        return None
    axes = reference.dense_root()
    if (np.square(axes.diagonal()) * precision.diagonal()).max() > 1 / SPANNED:
        return None

    # Move to the mode at the reference sigma. The second step refines the first.
    root, residuals, misses = fit.root / sigma, fit.residuals / sigma, prior_root @ (prior_centre - fit.point)
    move = np.zeros(len(axes))
    for _ in range(2):
        step = reference.solve(residuals @ root + misses @ prior_root)
        move, residuals, misses = move + step, residuals - root @ step, misses - prior_root @ step

    whitened = prior_root @ axes
    by_prior = whitened.T @ whitened
    if _is_nearly_diagonal(by_prior, count - len(root), float(residuals @ residuals), float(misses @ misses)):
        prior_shares: Array = by_prior.diagonal().copy()
        data_shares: Array = 1 - prior_shares
    else:
        axes, prior_shares, data_shares = _shares(axes, by_prior, prior_root, root, (sigma / math.exp(high)) ** 2)
    seen = data_shares > 0
    pulls = residuals @ root @ axes * seen
    squares = pulls**2 / np.where(seen, data_shares, 1)
    unexplained = fit.unexplained / sigma**2
    if np.count_nonzero(seen) < len(root):  # the prior pins a coefficient, which then explains nothing
        unexplained += max(residuals @ residuals - squares.sum(), 0)

    normal = GivenScale(fit.point + move, axes, prior_shares, data_shares, pulls, math.log(sigma))
    diagonal = Diagonal(normal, squares, count, unexplained, prior_mean)
    log_volume = reference.log_volume + len(axes) * LOG_2PI / 2
    log_constant = float(log_volume - count * normal.reference - (squares.sum() + misses @ misses) / 2)
    return diagonal, ConditionallyNormal(normal, diagonal.marginal, low, high, log_constant)


def _range_of_sigma(fit: LeastSquares, by_prior: float, count: float, prior_mean: float) -> tuple[float, float, float]:
    """A reference sigma, and the logs of two between which all the mass lies. `by_prior` is the sum of squares there.

    The log density of log sigma has the slope 1 - spare - sigma / prior_mean + squares / sigma^2, or less. The squares
    lie between the fit's and the prior's.
    """
    spare = count - len(fit.root)
    if spare >= 1 and not fit.unexplained:
        raise InferenceError(
            "X fits y exactly, so the posterior of sigma is improper: it piles up at zero without limit. Give sigma a "
            "value, as in Gaussian(sigma=...), or check that y is not among the predictors."
        )
    if spare >= 1:
        sigma = math.sqrt(fit.unexplained / spare)
    else:
        sigma = min(math.sqrt(by_prior / count), prior_mean) or prior_mean
    if fit.unexplained:
        least = min(math.sqrt(fit.unexplained / (count + 2 * DEPTH)), (fit.unexplained * prior_mean) ** (1 / 3))
        low = math.log(least) - 1
    else:
        low = math.log(sigma) + max(-DEPTH / (1 - spare), LOWEST_LOG_RATIO)
    high = math.log(2 * (by_prior * prior_mean) ** (1 / 3) + (DEPTH + 10 + 2 * max(-spare, 0)) * prior_mean)
    return sigma, low, high


def _is_nearly_diagonal(prior: Array, spare: float, data_misfit: float, prior_misfit: float) -> bool:
    """Whether to spare the eigendecomposition of the prior's share of the precision, and take only its diagonal.

    The rest, E, enters the precision as (1 - t) E. That is negligible if the prior is weak and the data hold t near 1.
    The misfits are those of the mode at t = 1. A larger sigma can gain at most the prior's, which bounds a second mode.
    """
    if not prior.any():
        return True
    if len(prior) < LEAST_COSTLY or spare < max(LEAST_SPARE, SPARE_PER_MISFIT * prior_misfit):
        return False
    diagonal = prior.diagonal()
    from_one = math.sqrt(2 / spare) + (data_misfit + diagonal.sum()) / spare  # the sd of t, and its shift
    rest = math.sqrt(max(float(np.vdot(prior, prior) - diagonal @ diagonal), 0))  # E's Frobenius norm
    return bool(diagonal.max() < WEAK_SHARE and rest * from_one < NEGLIGIBLE_CHANGE)


def _shares(
    axes: Array, prior: Array, prior_root: Array, data_root: Array, least_t: float
) -> tuple[Array, Array, Array]:
    """Turn axes that whiten the sum of two precisions until both are diagonal, and give the two shares along each.

    `prior` is the first on the given axes. This is the cosine-sine decomposition of the two roots. Even a tiny share
    counts, at a sigma where the other one has faded.
    """
    prior_shares, rotation = np.linalg.eigh(prior)
    axes, prior_shares = axes @ rotation, np.maximum(prior_shares, 0)
    data_shares = 1 - prior_shares
    by_prior = prior_shares > 0.5
    if data_shares[-1] < math.sqrt(RESOLVED):  # an ill-conditioned sum costs these some digits more
        data_shares[by_prior] = _resolve(axes, by_prior, data_root)
        prior_shares[by_prior] = 1 - data_shares[by_prior]
    if prior_shares[0] + least_t < RESOLVED * prior_shares[-1]:
        prior_shares[~by_prior] = _resolve(axes, ~by_prior, prior_root)
        data_shares[~by_prior] = 1 - prior_shares[~by_prior]
    data_shares[data_shares < NO_SHARE] = 0
    return axes, prior_shares, data_shares


def _resolve(axes: Array, chosen: Mask, root: Array) -> Array:
    """Turn the chosen axes in place, until root' root is diagonal on them, and return that diagonal."""
    block = root @ axes[:, chosen]
    _, lengths, rotation = np.linalg.svd(block, full_matrices=block.shape[0] < block.shape[1])
    axes[:, chosen] = axes[:, chosen] @ rotation.T
    return np.pad(lengths**2, (0, block.shape[1] - len(lengths)))
