"""What `fit` returns."""

import functools
from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np
from numpy.polynomial import hermite_e

from fastlap import _checks
from fastlap._threads import serial_blas
from fastlap._types import Array, Seed
from fastlap.models.base import Model
from fastlap.results import plots
from fastlap.results.draws import Draws
from fastlap.results.laplace import Laplace
from fastlap.results.table import Summary, table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LAPLACE_POINTS = 4000
HERMITE_TERMS = 60


class Posterior:
    """A posterior distribution. `method` says what answered, "mcmc" or "laplace", and `check` how that was checked.

    `draws` holds the chains and their diagnostics, or is None if the answer is the Laplace approximation. `laplace` is
    on the unconstrained scale and all else on the user's; it and `mode` are None if there is no mode.
    """

    def __init__(self, model: Model, laplace: Laplace | None, draws: Draws | None, check: str, seed: int) -> None:
        self.model, self.laplace, self.draws, self.check, self._seed = model, laplace, draws, check, seed
        self.names, self._notes = model.names, model.notes()
        self.mode = None if laplace is None else model.bounds.constrain(laplace.mode.copy())
        self.method = "laplace" if draws is None else "mcmc"

    @property
    def mean(self) -> Array:
        return self._gaussian_moments[0] if self.draws is None else self.draws.mean

    @property
    def sd(self) -> Array:
        return np.sqrt(np.diagonal(self.cov)) if self.draws is None else self.draws.sd

    @functools.cached_property
    @serial_blas
    def cov(self) -> Array:
        return self._gaussian_moments[1] if self.draws is None else np.atleast_2d(np.cov(self.draws.pooled.T))

    def interval(self, level: float = 0.95) -> Array:
        """Equal-tailed credible intervals, of shape (dim, 2)."""
        tail = (1 - _checks.between("level", level, 0, 1)) / 2
        if self.draws is None:
            return self._gaussian_at(np.array([1, -1]) * NormalDist().inv_cdf(tail)).T
        return np.array([np.quantile(column, [tail, 1 - tail]) for column in self.draws.pooled.T])

    def sample(self, size: int, rng: Seed = None) -> Array:
        """Draws of shape (size, dim). After MCMC they are picked from `draws`, and repeat only once those run out."""
        if self.draws is None:
            assert self.laplace is not None
            return self.model.bounds.constrain(self.laplace.sample(size, rng))
        order = _checks.generator(rng).permutation(len(self.draws.pooled))
        return self.draws.pooled[np.resize(order, _checks.count("size", size, 0))]

    def summary(self) -> Summary:
        low, high = self.interval().T
        columns = {"mean": (self.mean, ".4g"), "sd": (self.sd, ".3g"), "2.5%": (low, ".4g"), "97.5%": (high, ".4g")}
        return Summary("\n".join([table(self.names, columns), *self._notes, self.check]))

    def plot(self, ax: "Axes | None" = None, *, level: float = 0.95) -> "Axes":
        """Each coefficient's mean and interval. Needs matplotlib."""
        return plots.intervals(ax, self.names, self.mean, self.interval(level), level)

    def __repr__(self) -> str:
        return str(self.summary())

    @functools.cached_property
    def _points(self) -> Array:
        """The draws behind whatever has no closed form; the same ones every time."""
        return self.sample(LAPLACE_POINTS, self._seed) if self.draws is None else self.draws.pooled

    def _gaussian_at(self, scores: Array) -> Array:
        """Each coordinate at these numbers of Laplace's sds from the mode, on the user's scale: (scores, dim)."""
        assert self.laplace is not None
        return self.model.bounds.constrain(self.laplace.mode + np.outer(scores, self.laplace.sd))

    @functools.cached_property
    @serial_blas
    def _gaussian_moments(self) -> tuple[Array, Array]:
        """The mean and covariance of Laplace's Gaussian on the user's scale.

        By Mehler's formula, if coordinate i is sum_k a_ik h_k(z_i) in orthonormal Hermite polynomials, and z_i and z_j
        have correlation r, then their covariance is sum_k a_ik a_jk r^k over k >= 1.
        """
        assert self.laplace is not None
        if not len(self.model.bounds.bounded):
            return self.laplace.mode, self.laplace.cov
        scores, weights = hermite_e.hermegauss(HERMITE_TERMS)
        polynomials = hermite_e.hermevander(scores, HERMITE_TERMS - 1) * np.sqrt(weights)[:, None]
        polynomials /= np.linalg.norm(polynomials, axis=0)
        middle = self._gaussian_at(np.zeros(1))
        terms = (polynomials * polynomials[:, :1]).T @ (self._gaussian_at(scores) - middle)
        correlations = self.laplace.cov / np.outer(self.laplace.sd, self.laplace.sd)
        cov = np.zeros_like(correlations)
        for term in terms[:0:-1]:
            cov = (cov + np.outer(term, term)) * correlations
        return middle[0] + terms[0], cov
