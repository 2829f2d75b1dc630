"""Laplace's Gaussian beside others: any that is given, the Bernstein-von Mises limit, and the next order."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastlap._util import checks
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array
from fastlap.engine.cumulants.rows import HasCumulants
from fastlap.engine.laplace.approximation import verified_laplace
from fastlap.engine.model.protocols import usable_threads
from fastlap.engine.results.laplace import Laplace, require_laplace, require_same_function
from fastlap.engine.results.next_order import NextOrder
from fastlap.errors import InferenceError
from fastlap.priors import Flat
from fastlap.theory import parts
from fastlap.theory.ellipsoids import Ellipsoid, Norm, ellipsoid, norm_matrix, whitening_matrix

ROUNDING = 1e-9  # three equal variances meet Theorem 3.5's condition with equality, and rounding must not fail them


class Inexact(NamedTuple):
    """Another Gaussian in place of Laplace's, and how far apart they are, as `inexact` finds it.

    Attributes
    ----------
    center : ndarray of shape (dim,)
        Its mean.
    root : ndarray of shape (dim, dim)
        A square root of its covariance.
    Q : ndarray of shape (rows, dim)
        The matrix of the norm in which they are compared.
    distance : float
        d of (3.12). Beyond Laplace's own error, the sets |Q (v - center)| <= t err by at most an unknown constant
        times this.
    distance_applies : bool
        Whether both Gaussians are spread over enough directions in that norm, as Theorem 3.5 needs.
    tv_bound : float
        A bound on the total variation distance between the two, by Pinsker's inequality. Add it to a bound from
        `fl.accuracy` for the distance from the posterior.
    """

    center: Array
    root: Array
    Q: Array
    distance: float
    distance_applies: bool
    tv_bound: float

    @property
    @serial_blas
    def cov(self) -> Array:
        """The covariance of this Gaussian.

        Returns
        -------
        ndarray of shape (dim, dim)
            root @ root.T.
        """
        return self.root @ self.root.T

    @serial_blas
    def ellipsoid(self, level: float) -> Ellipsoid:
        """Find a credible set of this Gaussian.

        Parameters
        ----------
        level : float
            The probability that the set is to hold, between 0 and 1.

        Returns
        -------
        Ellipsoid
            The set about `center`, in the norm of `Q`.

        Examples
        --------
        >>> lap = fl.laplace(fl.GLM([[1]], [100], family="poisson", prior=fl.priors.Flat()))
        >>> round(fl.theory.inexact(lap, lap.mode, cov=4, Q=1).ellipsoid(0.95).radius, 2)
        3.92
        """
        return ellipsoid(self.center, self.root, self.Q, level)


class BernsteinVonMises(NamedTuple):
    """How far the prior is from washing out, as `bvm` finds it. Remark 3.1 needs the first two to be well below one.

    Attributes
    ----------
    light_penalty : float
        sqrt(dim) |F_G^-1/2 G^2 F_G^-1/2|, which measures the prior's share of the curvature.
    light_bias : float
        |G (m - prior mean)|^2 / sqrt(dim), which measures the prior's pull. The mode stands in for the truth.
    limit : Inexact or None
        The Gaussian of the likelihood alone, compared with Laplace's. It is None if the likelihood has no maximum.
    """

    light_penalty: float
    light_bias: float
    limit: Inexact | None


@serial_blas
def inexact(lap: Laplace, center: ArrayLike, cov: ArrayLike, Q: Norm = None) -> Inexact:
    """Compare another Gaussian, such as that of an MCMC run's moments, with Laplace's (Theorem 3.5).

    Parameters
    ----------
    lap : Laplace
        The result of `fl.laplace(model)`, or a fit's `laplace`.
    center : array_like of shape (dim,)
        The other Gaussian's mean, on the unconstrained scale.
    cov : array_like of shape (dim, dim)
        Its covariance, which must be positive definite.
    Q : array_like of shape (rows, dim) or "information", optional
        The matrix of the norm, as for `credible_ellipsoid`.

    Returns
    -------
    Inexact
        The other Gaussian, with the paper's distance and a bound on the total variation.

    Examples
    --------
    >>> lap = fl.laplace(fl.GLM([[1]], [100], family="poisson", prior=fl.priors.Flat()))
    >>> round(fl.theory.inexact(lap, lap.mode + lap.sd / 10, lap.cov).tv_bound, 3)
    0.05
    """
    require_laplace(lap)
    dim = lap.coordinates.dim
    point = checks.finite_array("center", center, (dim,)).copy()
    matrix = checks.shaped("cov", np.atleast_2d(checks.finite_array("cov", cov)), (dim, dim))
    return _compared(lap, point, checks.cholesky("cov", matrix), Q)


def _compared(lap: Laplace, center: Array, root: Array, Q: Norm) -> Inexact:
    norm = norm_matrix(lap, Q)
    own, other = _covariance_of(norm, lap.root), _covariance_of(norm, root)
    nuclear_norm = np.abs(np.linalg.eigvalsh(own - other)).sum()
    squared_shift = np.sum((norm @ (center - lap.mode)) ** 2)
    distance = float((nuclear_norm + squared_shift) * (1 / np.linalg.norm(own) + 1 / np.linalg.norm(other)))
    applies = _is_spread(own) and _is_spread(other)
    return Inexact(center, root, norm, distance, applies, _pinsker_bound(lap, center, root))


def _covariance_of(norm: Array, root: Array) -> Array:
    """The covariance of norm @ v, where v has the covariance root @ root.T."""
    product = norm @ root
    return product @ product.T


def _is_spread(cov: Array) -> bool:
    """Whether 3 |S|^2 <= |S|_Fr^2, which takes at least three directions of like variance."""
    return bool(3 * np.linalg.norm(cov, 2) ** 2 <= (1 + ROUNDING) * np.sum(cov**2))


def _pinsker_bound(lap: Laplace, center: Array, root: Array) -> float:
    """sqrt(KL / 2) between Laplace's Gaussian and another, in whichever direction the divergence is less."""
    whitening = whitening_matrix(lap)
    axes, sds, _ = np.linalg.svd(whitening @ root)
    shifts = whitening @ (center - lap.mode) @ axes
    divergence = min(_divergence_from_standard(shifts, sds), _divergence_from_standard(shifts / sds, 1 / sds))
    return min(math.sqrt(max(divergence, 0) / 2), 1.0)


def _divergence_from_standard(means: Array, sds: Array) -> float:
    """The Kullback-Leibler divergence of independent normals from standard ones."""
    return float(np.sum(sds**2 - 1 - 2 * np.log(sds) + means**2) / 2)


@serial_blas
def bvm(lap: Laplace) -> BernsteinVonMises:
    """Measure how near a posterior is to its Bernstein-von Mises limit, which has no prior (Theorem 3.7).

    Parameters
    ----------
    lap : Laplace
        The Laplace approximation of a model with a Gaussian prior.

    Returns
    -------
    BernsteinVonMises
        The theorem's two conditions, and the comparison with the limit.

    Examples
    --------
    >>> lap = fl.laplace(fl.GLM([[1]], [100], family="poisson", prior=fl.priors.Normal(10)))
    >>> found = fl.theory.bvm(lap)
    >>> round(found.light_penalty, 4), round(found.limit.tv_bound, 3)
    (0.0001, 0.002)
    """
    require_laplace(lap)
    require_same_function(lap)
    log_prior, _, prior_hessian = parts.gaussian_prior(lap.model, "bvm")(lap.centre)
    try:
        flat = verified_laplace(parts.with_separate_prior(lap.model).with_prior(Flat()))
        limit = _compared(lap, flat.mode, flat.root, None)
    except InferenceError:
        limit = None
    largest_prior_share = float(np.linalg.eigvalsh(parts.whitened(lap, -prior_hessian))[-1])
    root_dim = math.sqrt(lap.coordinates.dim)
    return BernsteinVonMises(root_dim * largest_prior_share, -2 * log_prior / root_dim, limit)


@serial_blas
def next_order(lap: Laplace, *, threads: int | None = None) -> NextOrder:
    """Correct Laplace's approximation by the third and fourth derivatives, whether or not `fl.fit` would trust that.

    Parameters
    ----------
    lap : Laplace
        The Laplace approximation of a regression with a normal or t prior, or of a log density with a normal one.
    threads : int, optional
        How many threads to use. The result does not depend on it.

    Returns
    -------
    NextOrder
        It has the corrected `mean`, `skewness`, `interval(level)` and `log_evidence`.

    Raises
    ------
    ValueError
        If the model's higher derivatives are not known.

    Examples
    --------
    Given a count of 100, the log of a Poisson rate has the mean digamma(100), which is 0.005 below its mode.

    >>> lap = fl.laplace(fl.GLM([[1]], [100], family="poisson", prior=fl.priors.Flat()))
    >>> (fl.theory.next_order(lap).mean - lap.mode).round(4)
    array([-0.005])
    """
    require_laplace(lap)
    rows = lap.model.cumulants(lap.centre) if isinstance(lap.model, HasCumulants) else None
    if rows is None:
        raise ValueError(
            "next_order needs a regression with a normal or t prior, or a log density (of data that are not rounded) "
            f"with a normal one, which {lap.model} is not. Use fl.fit."
        )
    return NextOrder(lap, rows, usable_threads(lap.model, threads))
