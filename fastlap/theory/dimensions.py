"""Effective dimensions, and the radii that follow from them."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastlap._util import checks
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array
from fastlap.engine.accuracy.paper import radius
from fastlap.engine.results.laplace import Laplace, require_laplace
from fastlap.theory import parts

SINGULAR = 1e-9  # F is found as F_G less G^2, so a smaller share of F_G than this may be rounding


class Dimensions(NamedTuple):
    """The effective dimensions and sample size of a posterior, as `dimensions` finds them.

    Attributes
    ----------
    laplace : float
        p(m) = tr(F_G^-1 F) of (3.3): how many coordinates the data determine.
    noise : float
        p_G = tr(F_G^-1 V^2) of (2.2), where V^2 is the variance of the likelihood's gradient.
    noise_norm : float
        lambda_G, the largest eigenvalue behind that trace.
    sandwich : bool
        Whether V^2 was estimated from the observations. Otherwise it was taken to be F.
    sample_size : float
        n, the least eigenvalue of F_G (section 2.4). It depends on the coordinates' units.

    Examples
    --------
    >>> found = fl.theory.Dimensions(laplace=4, noise=5, noise_norm=2, sandwich=True, sample_size=1000)
    >>> found.estimation_ratio, found.concentration_ratio, found.approximation_ratio
    (0.005, 0.004, 0.064)
    """

    laplace: float
    noise: float
    noise_norm: float
    sandwich: bool
    sample_size: float

    @property
    def estimation_ratio(self) -> float:
        """The ratio that must be small for the mode to concentrate.

        Returns
        -------
        float
            p_G / n.
        """
        return self.noise / self.sample_size

    @property
    def concentration_ratio(self) -> float:
        """The ratio that must be small for the posterior to concentrate.

        Returns
        -------
        float
            p(m) / n.
        """
        return self.laplace / self.sample_size

    @property
    def approximation_ratio(self) -> float:
        """The ratio that the paper needs to be small for Laplace's approximation to be accurate.

        Returns
        -------
        float
            p(m)^3 / n.
        """
        return self.laplace**3 / self.sample_size


@serial_blas
def dimensions(lap: Laplace, scores: ArrayLike | None = None) -> Dimensions:
    """Find the effective dimensions and the effective sample size.

    Parameters
    ----------
    lap : Laplace
        The result of `fl.laplace(model)`, or a fit's `laplace`.
    scores : array_like of shape (observations, dim), optional
        The gradient of each observation's log-likelihood, up to a constant, from which to estimate V^2. For a
        log-density model that is `basis(x)`. Without them a GLM with no inferred dispersion uses its rows. Other models
        keep no observations, and take V^2 = F.

    Returns
    -------
    Dimensions
        The quantities of (2.2) and (3.3), and their ratios to the sample size.

    Examples
    --------
    The data give each of two means the precision 1, and so does the prior.

    >>> model = fl.GLM(np.eye(2), [1, 3], family=fl.families.Gaussian(1), prior=fl.priors.Normal(1), intercept=False)
    >>> found = fl.theory.dimensions(fl.laplace(model))
    >>> round(found.laplace, 2), round(found.sample_size, 2)
    (1.0, 2.0)
    """
    require_laplace(lap)
    sandwich = _whitened_score_variance(lap, scores)
    variance = parts.information(lap) if sandwich is None else sandwich
    return Dimensions(
        laplace=lap.effective_dimension,
        noise=float(np.trace(variance)),
        noise_norm=float(np.linalg.eigvalsh(variance)[-1]),
        sandwich=sandwich is not None,
        sample_size=1 / float(np.linalg.norm(lap.root, 2)) ** 2,
    )


def _whitened_score_variance(lap: Laplace, scores: ArrayLike | None) -> Array | None:
    """The estimate of V^2 from the user's scores or else from the model's own, if there are any."""
    if scores is not None:
        given = checks.finite_array("scores", scores)
        if given.ndim != 2 or given.shape[1] != lap.coordinates.dim or len(given) < 2:
            raise ValueError(f"scores must have shape (observations, {lap.coordinates.dim}), not {given.shape}.")
        centred = (given - given.mean(axis=0)) @ lap.root
        return centred.T @ centred
    variance = lap.model.score_variance(lap.centre) if isinstance(lap.model, parts.HasScoreVariance) else None
    return None if variance is None else parts.whitened(lap, variance)


def concentration_radius(lap: Laplace, x: float) -> float:
    """Find a radius about the mode that holds nearly all of the posterior, by Proposition 3.1.

    It needs omega <= 1/3, which `fl.accuracy` can certify.

    Parameters
    ----------
    lap : Laplace
        The result of `fl.laplace(model)`, or a fit's `laplace`.
    x : float
        The posterior probability that |F^1/2 (v - m)| passes the radius is at most exp(-x).

    Returns
    -------
    float
        (2 sqrt(p(m)) + sqrt(2 x)) / nu, with nu = 2/3.

    Examples
    --------
    >>> lap = fl.laplace(fl.GLM([[1]], [100], family="poisson", prior=fl.priors.Flat()))
    >>> round(fl.theory.concentration_radius(lap, x=2), 2)
    6.0
    """
    require_laplace(lap)
    return float(radius(max(lap.effective_dimension, 0), checks.between("x", x, 0)))


def estimation_radius(lap: Laplace, x: float, scores: ArrayLike | None = None) -> float:
    """Estimate the radius r_G of (2.2), within which the whitened noise in the gradient is assumed to lie.

    Parameters
    ----------
    lap : Laplace
        The result of `fl.laplace(model)`, or a fit's `laplace`.
    x : float
        The noise is assumed to pass the radius with probability at most 3 exp(-x).
    scores : array_like of shape (observations, dim), optional
        As for `dimensions`.

    Returns
    -------
    float
        sqrt(p_G) + sqrt(2 x lambda_G).

    Examples
    --------
    >>> lap = fl.laplace(fl.GLM([[1], [1]], [90, 110], family="poisson", prior=fl.priors.Flat()))
    >>> round(fl.theory.estimation_radius(lap, x=2), 2)
    3.0
    """
    found = dimensions(lap, scores)
    return math.sqrt(max(found.noise, 0)) + math.sqrt(2 * checks.between("x", x, 0) * max(found.noise_norm, 0))


@serial_blas
def contraction_radius(lap: Laplace, x: float, truth: ArrayLike | None = None) -> float:
    """Estimate a Euclidean radius about the truth that holds nearly all of the posterior, by (2.14) and (3.9).

    It is an estimate and not a bound, since the matrices are taken at the mode.

    Parameters
    ----------
    lap : Laplace
        The Laplace approximation of a model with a Gaussian prior.
    x : float
        The radius leaves out a probability of at most 2 exp(-x).
    truth : array_like of shape (dim,), optional
        The point at which to take the prior's bias. By default it is the mode.

    Returns
    -------
    float
        The sum of three terms: for the bias, for the noise in the mode, and for the posterior's spread about the mode.

    Examples
    --------
    >>> lap = fl.laplace(fl.GLM([[1], [1]], [90, 110], family="poisson", prior=fl.priors.Normal(10)))
    >>> round(fl.theory.contraction_radius(lap, x=2), 1)
    1.1
    """
    noise = estimation_radius(lap, x)
    sample_size = dimensions(lap).sample_size
    point = lap.centre if truth is None else parts.internal_point(lap, "truth", truth)
    _, prior_gradient, _ = parts.gaussian_prior(lap.model, "contraction_radius")(point)
    bias = lap.coordinates.shear.apply(lap.internal_precision.solve(prior_gradient))
    return 3 * float(np.linalg.norm(bias)) + 3 * noise / math.sqrt(sample_size) + _spread(lap, x, sample_size)


def _spread(lap: Laplace, x: float, sample_size: float) -> float:
    """The Euclidean radius about the mode that holds all but exp(-x) of the posterior.

    (3.9) divides by the least eigenvalue of F, which may be zero. So the prior is also counted in F, which makes p(m)
    the full dimension, and the lesser radius is taken.
    """
    with_prior = float(radius(lap.coordinates.dim, x)) / math.sqrt(sample_size)
    likelihood_shares, axes = np.linalg.eigh(parts.information(lap))
    if likelihood_shares[0] <= SINGULAR:
        return with_prior
    largest_sd = float(np.linalg.norm(lap.root @ (axes / np.sqrt(likelihood_shares)), 2))
    return min(with_prior, concentration_radius(lap, x) * largest_sd)
