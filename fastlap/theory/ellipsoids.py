"""Elliptic credible sets."""

from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular

from fastlap._util import checks
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array, Mask, Seed
from fastlap.engine.fit import fit
from fastlap.engine.model.user_model import UserModel
from fastlap.engine.results.laplace import Laplace, require_laplace
from fastlap.theory import chi_square, parts

Norm: TypeAlias = ArrayLike | Literal["information"] | None
MEAN_DRAWS = 100_000


class Ellipsoid(NamedTuple):
    """The set |Q (v - center)| <= radius."""

    center: Array
    Q: Array
    radius: float
    level: float

    @serial_blas
    def contains(self, points: ArrayLike) -> Mask:
        """For a point, or for each along the last axis of an array."""
        given = checks.finite_array("points", points)
        checks.shaped("points", given, (*given.shape[:-1], len(self.center)))
        return np.linalg.norm((given - self.center) @ self.Q.T, axis=-1) <= self.radius


@serial_blas
def credible_ellipsoid(
    lap: Laplace, level: float, center: ArrayLike | Literal["mean"] | None = None, Q: Norm = None, *, rng: Seed = None
) -> Ellipsoid:
    """The set |Q (v - center)| <= radius that holds `level` of N(center, lap.cov), with an exact radius.

    `center` is the mode by default. "mean" is the posterior mean by `fl.fit` with this `rng` (Theorem 3.10). `Q` is
    any matrix with dim columns. The default is a root of F_G, which gives the smallest set; "information" is one of F.
    """
    require_laplace(lap)
    norm = norm_matrix(lap, Q)
    if isinstance(center, str):
        checks.choice("center", center, ["mean"])
        center = _posterior_mean(lap, rng)
    point = checks.finite_array("center", lap.mode if center is None else center, lap.mode.shape)
    return ellipsoid(point.copy(), lap.root, norm, level)


def ellipsoid(center: Array, root: Array, norm: Array, level: float) -> Ellipsoid:
    """For the Gaussian with covariance root @ root.T."""
    level, sds = checks.between("level", level, 1e-20, 1), np.linalg.svd(norm @ root, compute_uv=False)
    return Ellipsoid(center, norm, float(sds[0]) * chi_square.quantile((sds / sds[0]) ** 2, level) ** 0.5, level)


def norm_matrix(lap: Laplace, Q: Norm) -> Array:
    dim = lap.coordinates.dim
    if Q is None or isinstance(Q, str):
        matrix = solve_triangular(lap.factor, lap.coordinates.shear.undo(np.eye(dim)).T, lower=True)
        if Q is not None:
            checks.choice("Q", Q, ["information"])
            matrix = parts.symmetric_power(parts.information(lap), 0.5) @ matrix
    else:
        matrix = np.atleast_2d(checks.finite_array("Q", Q)).copy()
    if matrix.ndim != 2 or matrix.shape[1] != dim or not matrix.any():
        raise ValueError(f"Q must be a matrix with {dim} columns that is not all zeros; it has shape {matrix.shape}.")
    return matrix


def _posterior_mean(lap: Laplace, rng: Seed) -> Array:
    assert isinstance(lap.model, UserModel)
    posterior, bounds = fit(lap.model, rng=rng), lap.coordinates.bounds
    if not len(bounds.bounded):
        return posterior.mean
    return bounds.unconstrain("A draw", posterior.sample(MEAN_DRAWS, rng)).mean(axis=0)
