"""What `fit` returns."""

from typing import TYPE_CHECKING

from fastlap import _checks
from fastlap._threads import serial_blas
from fastlap._types import Array, Seed
from fastlap.models.base import Model
from fastlap.results import plots
from fastlap.results.answers import Answer, Sampled
from fastlap.results.laplace import Laplace
from fastlap.results.table import Summary, table

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Posterior:
    """A posterior distribution. `check` says in a sentence how it was found and checked.

    `method` is "skew_laplace", "checked_laplace", "importance" or "mcmc", or "laplace" if it is unchecked. `draws`
    holds the chains and their diagnostics after MCMC, and is otherwise None. `laplace` is on the unconstrained scale
    and all else on the user's; it and `mode` are None if there is no mode.
    """

    def __init__(self, model: Model, laplace: Laplace | None, answer: Answer, check: str) -> None:
        self.model, self.laplace, self._answer, self.check = model, laplace, answer, check
        self.names, self._notes, self.method = model.names, model.notes(), answer.method
        self.mode = None if laplace is None else model.bounds.constrain(laplace.mode.copy())
        self.draws = answer.draws if isinstance(answer, Sampled) else None

    @property
    @serial_blas
    def mean(self) -> Array:
        return self._answer.mean.copy()

    @property
    @serial_blas
    def sd(self) -> Array:
        return self._answer.sd.copy()

    @property
    @serial_blas
    def cov(self) -> Array:
        return self._answer.cov.copy()

    @property
    def log_evidence(self) -> float | None:
        """The log marginal likelihood by the method that answered. None after MCMC, or under an improper prior."""
        return self._answer.log_evidence

    def interval(self, level: float = 0.95) -> Array:
        """Equal-tailed credible intervals, of shape (dim, 2)."""
        return self._answer.interval((1 - _checks.between("level", level, 0, 1)) / 2)

    @serial_blas
    def sample(self, size: int, rng: Seed = None) -> Array:
        """Draws of shape (size, dim). After importance sampling or MCMC they are picked from those that were made."""
        size = _checks.count("size", size, 0)
        _checks.result_shape(f"size={size}", size, len(self.names))
        return self._answer.sample(size, _checks.generator(rng))

    def summary(self) -> Summary:
        low, high = self.interval().T
        columns = {"mean": (self.mean, ".4g"), "sd": (self.sd, ".3g"), "2.5%": (low, ".4g"), "97.5%": (high, ".4g")}
        return Summary("\n".join([table(self.names, columns), *self._notes, self.check]))

    def plot(self, ax: "Axes | None" = None, *, level: float = 0.95) -> "Axes":
        """Each coefficient's mean and interval. Needs matplotlib."""
        return plots.intervals(ax, self.names, self.mean, self.interval(level), level)

    def __repr__(self) -> str:
        return str(self.summary())
