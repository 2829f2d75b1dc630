"""What `fit` returns."""

import functools
from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np

from fastlap import _checks
from fastlap._threads import serial_blas
from fastlap._types import Array, Seed
from fastlap.results import plots
from fastlap.results.draws import Draws
from fastlap.results.laplace import Laplace
from fastlap.results.table import Summary, table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LAPLACE_POINTS = 4000


class Posterior:
    """A posterior distribution. `method` says what answered, "mcmc" or "laplace", and `check` how that was checked.

    `draws` holds the chains and their diagnostics, or is None if the answer is the Laplace approximation.
    """

    def __init__(self, laplace: Laplace, draws: Draws | None, check: str, seed: int) -> None:
        self.laplace, self.draws, self.check, self._seed = laplace, draws, check, seed
        self.model, self.names, self.mode = laplace.model, laplace.model.names, laplace.mode
        self.method = "laplace" if draws is None else "mcmc"

    @property
    def mean(self) -> Array:
        return self.mode if self.draws is None else self.draws.mean

    @property
    def sd(self) -> Array:
        return (self.draws or self.laplace).sd

    @functools.cached_property
    @serial_blas
    def cov(self) -> Array:
        return self.laplace.cov if self.draws is None else np.atleast_2d(np.cov(self.draws.pooled, rowvar=False))

    def interval(self, level: float = 0.95) -> Array:
        """Equal-tailed credible intervals, of shape (dim, 2)."""
        tail = (1 - _checks.between("level", level, 0, 1)) / 2
        if self.draws is None:
            return self.mode[:, None] + np.outer(self.sd, [1, -1]) * NormalDist().inv_cdf(tail)
        return np.array([np.quantile(column, [tail, 1 - tail]) for column in self.draws.pooled.T])

    def sample(self, size: int, rng: Seed = None) -> Array:
        """Draws of shape (size, dim). After MCMC they are picked from `draws`, and repeat only once those run out."""
        if self.draws is None:
            return self.laplace.sample(size, rng)
        order = _checks.generator(rng).permutation(len(self.draws.pooled))
        return self.draws.pooled[np.resize(order, _checks.count("size", size, 0))]

    def summary(self) -> Summary:
        low, high = self.interval().T
        columns = {"mean": (self.mean, ".4g"), "sd": (self.sd, ".3g"), "2.5%": (low, ".4g"), "97.5%": (high, ".4g")}
        return Summary(f"{table(self.names, columns)}\nPrior: {self.model.prior}\n{self.check}")

    def plot(self, ax: "Axes | None" = None, *, level: float = 0.95) -> "Axes":
        """Each coefficient's mean and interval. Needs matplotlib."""
        return plots.intervals(ax, self.names, self.mean, self.interval(level), level)

    def __repr__(self) -> str:
        return str(self.summary())

    @functools.cached_property
    def _points(self) -> Array:
        """The draws behind whatever has no closed form; the same ones every time."""
        return self.laplace.sample(LAPLACE_POINTS, self._seed) if self.draws is None else self.draws.pooled
