"""Elliptic credible sets."""

from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastlap._util import checks
from fastlap._util.linalg import clipped_power
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array, Mask, Seed
from fastlap.engine.fit import fit
from fastlap.engine.model.user_model import UserModel
from fastlap.engine.results.laplace import Laplace, require_laplace, require_same_function
from fastlap.theory import chi_square, parts

Norm: TypeAlias = ArrayLike | Literal["information"] | None

MEAN_DRAWS = 100_000  # their mean has an error of 0.003 sd, which adds little to that of the fit
LOWEST_LEVEL = 1e-20  # far below any use; the squared radius falls as the level squared, and must not underflow


class Ellipsoid(NamedTuple):
    """The set of points v with |Q (v - center)| <= radius.

    Attributes
    ----------
    center : ndarray of shape (dim,)
        On the model's unconstrained scale.
    Q : ndarray of shape (rows, dim)
        The matrix of the norm. If its rank is below dim, the set is a cylinder.
    radius : float
        The radius in that norm.
    level : float
        The probability that the Gaussian gives the set.
    """

    center: Array
    Q: Array
    radius: float
    level: float

    @serial_blas
    def contains(self, points: ArrayLike) -> Mask:
        """Tell which points lie in the set.

        Parameters
        ----------
        points : array_like of shape (..., dim)
            One point, or many along the last axis.

        Returns
        -------
        ndarray of bool, of shape (...)
            True for each point that is inside or on the edge.

        Examples
        --------
        >>> disc = fl.theory.Ellipsoid(center=np.zeros(2), Q=np.eye(2), radius=1.0, level=0.39)
        >>> disc.contains([[0.5, 0.5], [1, 1]]).tolist()
        [True, False]
        """
        given = checks.finite_array("points", points)
        checks.shaped("points", given, (*given.shape[:-1], len(self.center)))
        return np.linalg.norm((given - self.center) @ self.Q.T, axis=-1) <= self.radius


@serial_blas
def credible_ellipsoid(
    lap: Laplace, level: float, center: ArrayLike | Literal["mean"] | None = None, Q: Norm = None, *, rng: Seed = None
) -> Ellipsoid:
    """Find the set |Q (v - center)| <= radius that holds a given probability of N(center, lap.cov).

    Parameters
    ----------
    lap : Laplace
        The result of `fl.laplace(model)`, or a fit's `laplace`.
    level : float
        The probability, between 0 and 1.
    center : array_like of shape (dim,) or "mean", optional
        By default it is the mode. "mean" is the posterior mean by `fl.fit`, as in Theorem 3.10.
    Q : array_like of shape (rows, dim) or "information", optional
        The matrix of the norm. The default is a root of F_G, which gives the smallest set. "information" is one of F.
    rng : int or numpy.random.Generator, optional
        The seed of the fit that finds the mean.

    Returns
    -------
    Ellipsoid
        Its radius is exact for the Gaussian.

    Examples
    --------
    >>> model = fl.GLM(np.eye(2), [1, 3], family=fl.families.Gaussian(1), prior=fl.priors.Normal(1), intercept=False)
    >>> region = fl.theory.credible_ellipsoid(fl.laplace(model), 0.95)
    >>> round(region.radius**2, 2)  # the 95% point of chi-square with two degrees of freedom
    5.99
    >>> region.contains([[0, 0], [0, -1]]).tolist()
    [True, False]
    """
    require_laplace(lap)
    norm = norm_matrix(lap, Q)
    if center is None:
        center = lap.mode
    elif isinstance(center, str):
        checks.choice("center", center, ["mean"])
        center = _posterior_mean(lap, rng)
    return ellipsoid(checks.finite_array("center", center, lap.mode.shape).copy(), lap.root, norm, level)


def ellipsoid(center: Array, root: Array, norm: Array, level: float) -> Ellipsoid:
    """The set in this norm that holds `level` of the Gaussian with the covariance root @ root.T."""
    level = checks.between("level", level, LOWEST_LEVEL, 1)
    sds = np.linalg.svd(norm @ root, compute_uv=False)
    radius = float(sds[0]) * chi_square.quantile((sds / sds[0]) ** 2, level) ** 0.5
    return Ellipsoid(center, norm, radius, level)


def norm_matrix(lap: Laplace, Q: Norm) -> Array:
    """The matrix that a user's argument `Q` stands for."""
    if Q is None:
        matrix = whitening_matrix(lap)
    elif isinstance(Q, str):
        checks.choice("Q", Q, ["information"])
        matrix = clipped_power(parts.information(lap), 0.5) @ whitening_matrix(lap)
    else:
        matrix = np.atleast_2d(checks.finite_array("Q", Q)).copy()
    dim = lap.coordinates.dim
    if matrix.ndim != 2 or matrix.shape[1] != dim or not matrix.any():
        raise ValueError(f"Q must be a matrix with {dim} columns that is not all zeros; it has shape {matrix.shape}.")
    return matrix


def whitening_matrix(lap: Laplace) -> Array:
    """The inverse of `lap.root`, found on the internal scale, where it is well conditioned."""
    return lap.internal_precision.whiten(lap.coordinates.shear.undo(np.eye(lap.coordinates.dim))).T


def _posterior_mean(lap: Laplace, rng: Seed) -> Array:
    """The posterior mean on the unconstrained scale, which takes draws if there are bounds."""
    assert isinstance(lap.model, UserModel)
    require_same_function(lap)
    posterior = fit(lap.model, rng=rng)
    bounds, parameters = lap.coordinates.bounds, lap.model.parameters
    if not (len(bounds.bounded) or parameters):
        return posterior.mean
    draws = posterior._random_rows(MEAN_DRAWS, checks.generator(rng))
    return bounds.unconstrain("A draw", parameters.coordinates_at(draws) if parameters else draws).mean(axis=0)
