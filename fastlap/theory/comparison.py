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
from fastlap.engine.results.laplace import Laplace, require_laplace
from fastlap.engine.results.next_order import NextOrder
from fastlap.errors import InferenceError
from fastlap.priors import Flat
from fastlap.theory import parts
from fastlap.theory.ellipsoids import Ellipsoid, Norm, ellipsoid, norm_matrix


class Inexact(NamedTuple):
    """N(center, cov) in place of Laplace's Gaussian."""

    center: Array
    root: Array  # cov is root @ root.T
    Q: Array
    # d of (3.12). Sets |Q (v - center)| <= t err by at most an unknown constant times this, beyond Laplace's own error.
    distance: float
    distance_applies: bool  # whether both Q cov Q' are spread over enough directions, as Theorem 3.5 needs
    tv_bound: float  # on the distance between the two Gaussians over all sets, by Pinsker; add it to `accuracy`'s

    @property
    @serial_blas
    def cov(self) -> Array:
        """Of this Gaussian."""
        return self.root @ self.root.T

    @serial_blas
    def ellipsoid(self, level: float) -> Ellipsoid:
        """The set about `center` that this Gaussian gives the probability `level`."""
        return ellipsoid(self.center, self.root, self.Q, level)


class BernsteinVonMises(NamedTuple):
    """How far the prior is from washing out. The first two must be well below one (Remark 3.1)."""

    light_penalty: float  # sqrt(dim) |F_G^-1/2 G^2 F_G^-1/2|
    light_bias: float  # |G (m - prior mean)|^2 / sqrt(dim), with the mode in place of the truth
    limit: Inexact | None  # the Gaussian of the likelihood alone, or None if that has no maximum


@serial_blas
def inexact(lap: Laplace, center: ArrayLike, cov: ArrayLike, Q: Norm = None) -> Inexact:
    """Compares N(center, cov), such as an MCMC run's moments, with Laplace's. `Q` is as for `credible_ellipsoid`."""
    require_laplace(lap)
    dim = lap.coordinates.dim
    point = checks.finite_array("center", center, (dim,)).copy()
    matrix = checks.shaped("cov", np.atleast_2d(checks.finite_array("cov", cov)), (dim, dim))
    return _compared(lap, point, checks.cholesky("cov", matrix), Q)


def _compared(lap: Laplace, point: Array, root: Array, Q: Norm) -> Inexact:
    norm, whitener = norm_matrix(lap, Q), norm_matrix(lap, None)
    first, second = ((norm @ factor) @ (norm @ factor).T for factor in (lap.root, root))
    gap = np.abs(np.linalg.eigvalsh(first - second)).sum() + np.sum((norm @ (point - lap.mode)) ** 2)
    distance = float(gap * (1 / np.linalg.norm(first) + 1 / np.linalg.norm(second)))
    applies = all(3 * np.linalg.norm(one, 2) ** 2 <= (1 + 1e-9) * np.sum(one**2) for one in (first, second))

    axes, sds, _ = np.linalg.svd(whitener @ root)
    shifts = whitener @ (point - lap.mode) @ axes
    divergences = [np.sum(s**2 - 1 - 2 * np.log(s) + d**2) / 2 for s, d in [(sds, shifts), (1 / sds, shifts / sds)]]
    return Inexact(point, root, norm, distance, applies, min(math.sqrt(max(min(divergences), 0) / 2), 1.0))


@serial_blas
def bvm(lap: Laplace) -> BernsteinVonMises:
    """The diagnostics of Theorem 3.7, for a model with a Gaussian prior."""
    require_laplace(lap)
    value, _, hessian = parts.gaussian_prior(lap.model, "bvm")(lap.centre)
    root = math.sqrt(lap.coordinates.dim)
    try:
        flat = verified_laplace(parts.with_separate_prior(lap.model).with_prior(Flat()))
        limit = _compared(lap, flat.mode, flat.root, None)
    except InferenceError:
        limit = None
    penalty = float(np.linalg.eigvalsh(parts.whitened(lap, -hessian))[-1])
    return BernsteinVonMises(root * penalty, -2 * value / root, limit)


@serial_blas
def next_order(lap: Laplace, *, threads: int | None = None) -> NextOrder:
    """The skew-corrected mean and intervals, and the next-order log evidence, whether or not `fit` would trust them."""
    require_laplace(lap)
    rows = lap.model.cumulants(lap.centre) if isinstance(lap.model, HasCumulants) else None
    if rows is None:
        raise ValueError(
            "next_order needs a Gaussian prior and a logistic, Poisson or log-density likelihood (of data that are not "
            f"rounded), which {lap.model} has not. Use fl.fit."
        )
    return NextOrder(lap, rows, usable_threads(lap.model, threads))
