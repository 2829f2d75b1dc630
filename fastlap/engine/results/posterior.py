"""What `fit` returns."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np

from fastlap._util import checks
from fastlap._util.lazy import cached_property
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array, Seed
from fastlap.engine.model.protocols import owns_data
from fastlap.engine.model.user_model import UserModel
from fastlap.engine.results import export, plots
from fastlap.engine.results.answers import Answer, Sampled
from fastlap.engine.results.laplace import Laplace
from fastlap.engine.results.table import Summarised, Summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CHAINS, EXPORTED_DRAWS = 4, 20_000
USUAL_LOG_LIKELIHOODS = 2**27  # 1 GiB


class ReviewsPosterior(ABC):
    """A model that may have something to say of its posterior, for the printout."""

    @abstractmethod
    def remarks(self, laplace: Laplace | None, answer: Answer) -> list[str]:
        """Lines of text. They are asked for only when they are needed, as they may take another fit."""


class HasObservations(ABC):
    """A model that keeps its observations, and can give the log-likelihood of each."""

    @abstractmethod
    def observation_count(self) -> int | None:
        """None if they are out of reach."""

    @abstractmethod
    def observations(self, draws: Array) -> export.Observed:
        """With their log-likelihoods at these rows of coordinates, on the user's scale."""


class Posterior(Summarised):
    """A posterior distribution. `check` says in a sentence how it was found and checked.

    `method` is "skew_laplace", "checked_laplace", "importance" or "mcmc", or "laplace" if it is unchecked. `draws`
    holds the chains and their diagnostics after MCMC, and is otherwise None. `laplace` is on the unconstrained scale
    and all else on the user's; it and `mode` are None if there is no mode.
    """

    def __init__(self, model: UserModel, laplace: Laplace | None, answer: Answer, check: str) -> None:
        self.model, self.laplace, self._answer, self.check = model, laplace, answer, check
        self.names, self._notes, self.method = model.names, model.notes(), answer.method
        self.mode = None if laplace is None else model.coordinates.bounds.constrain(laplace.mode.copy())
        self.draws = answer.draws if isinstance(answer, Sampled) else None
        if not owns_data(model):
            _ = self._remarks  # now, so that the printout outlasts the cluster or the file

    @cached_property
    @serial_blas
    def _remarks(self) -> list[str]:
        return self.model.remarks(self.laplace, self._answer) if isinstance(self.model, ReviewsPosterior) else []

    @property
    @serial_blas
    def mean(self) -> Array:
        """Of each coordinate."""
        return self._answer.mean.copy()

    @property
    @serial_blas
    def sd(self) -> Array:
        """Of each coordinate."""
        return self._answer.sd.copy()

    @property
    @serial_blas
    def cov(self) -> Array:
        """The covariance matrix."""
        return self._answer.cov.copy()

    @property
    def log_evidence(self) -> float | None:
        """The log marginal likelihood by the method that answered. None after MCMC, or under an improper prior."""
        return self._answer.log_evidence

    def interval(self, level: float = 0.95) -> Array:
        """Equal-tailed credible intervals, of shape (dim, 2)."""
        return self._answer.interval((1 - checks.between("level", level, 0, 1)) / 2)

    @serial_blas
    def sample(self, size: int, rng: Seed = None) -> Array:
        """Draws of shape (size, dim). After importance sampling or MCMC they are picked from those that were made,
        and repeat once those run out.
        """
        size = checks.count("size", size, 0)
        checks.result_shape(f"size={size}", size, len(self.names))
        return self._answer.sample(size, checks.generator(rng))

    def summary(self) -> Summary:
        """Each mean, sd and 95% interval, the prior, and how the answer was checked."""
        low, high = self.interval().T
        columns = {"mean": (self.mean, ".4g"), "sd": (self.sd, ".3g"), "2.5%": (low, ".4g"), "97.5%": (high, ".4g")}
        return Summary.of(self.names, columns, [*self._notes, *self._remarks, self.check])

    def plot(self, ax: "Axes | None" = None, *, level: float = 0.95) -> "Axes":
        """Each coefficient's mean and interval. Needs matplotlib."""
        return plots.intervals(ax, self.names, self.mean, self.interval(level), level)

    @serial_blas
    def to_arviz(self, *, log_likelihood: bool | None = None) -> Any:
        """The draws for ArviZ, as the variable `parameter` along `name`. Needs arviz.

        Chains come with their sampler's statistics; other answers give independent draws, as four chains. A GLM also
        gives the log-likelihood of each observation, with a row repeated as often as its count: by default if that is
        at most 2^27 values, and otherwise on request.
        """
        values, model, observed = self._chains(), self.model, None
        if log_likelihood and not isinstance(model, HasObservations):
            raise TypeError(
                f"log_likelihood=True is for a GLM, and a {type(model).__name__} has no rows. Leave it out."
            )
        if isinstance(model, HasObservations):
            count = model.observation_count()
            fits = count is not None and values[..., 0].size * count <= USUAL_LOG_LIKELIHOODS
            if log_likelihood or (log_likelihood is None and fits):
                observed = model.observations(values.reshape(-1, model.dim))
        return self._exported(values, observed)

    def _chains(self) -> Array:
        """The same every time. Draws that came in an order of their own are shuffled."""
        if self.draws:
            return self.draws.values
        points = self._answer.points
        size = min(len(points), EXPORTED_DRAWS) // CHAINS
        return points[np.random.default_rng(0).permutation(len(points))[: CHAINS * size]].reshape(CHAINS, size, -1)

    def _exported(self, values: Array, observed: export.Observed | None) -> Any:
        statistics = self.draws.statistics if self.draws else {}
        return export.to_arviz(values, self.names, statistics, observed, method=self.method, check=self.check)
