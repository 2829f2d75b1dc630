"""What each kind of density provides: smooth in one column or several, mixed with point masses, or discrete.

A kind is a `Distribution`, which is one law, and an `Ensemble`, which is the fitted law with its posterior draws. Both
take arrays that are already checked. `Curve` and `Density` are the faces that they show to a user.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from fastlap._util.types import Array
from fastlap.bases.axes import Space
from fastlap.densities.results.estimates import Estimate, Modes
from fastlap.densities.results.plots import Style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Questions are answered from this many draws. The ends of a 95% interval then have a Monte Carlo error of 0.06 sd.
QUESTION_DRAWS = 2000
# Uniform variates start here and not at zero, whose quantile may be infinite. It is the step between their values.
LEAST_UNIFORM = 2**-53


class Distribution(ABC):
    """One probability distribution, on the support that `space` describes.

    Its methods work entry by entry, or with several columns row by row, and give NaN for NaN.
    """

    space: Space

    @abstractmethod
    def logpdf(self, x: Array) -> Array:
        """The log density of the continuous part. For discrete data, that of the probability per step."""

    @abstractmethod
    def pmf(self, x: Array) -> Array:
        """The probability of exactly x."""

    @abstractmethod
    def cdf(self, x: Array) -> Array:
        """The probability of a value up to and including x."""

    @abstractmethod
    def ppf(self, q: Array) -> Array:
        """The least x at which `cdf` reaches q."""

    def rvs(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        """Independent values, or rows."""
        return self.ppf(np.asarray(rng.uniform(LEAST_UNIFORM, 1, shape)))


class Ensemble(ABC):
    """A posterior over distributions, on the support that `space` describes.

    An array "by draw" has a first axis whose first entry is for the fitted distribution, and whose others are for
    posterior draws. They are the same draws every time.
    """

    space: Space

    @property
    @abstractmethod
    def fitted(self) -> Distribution:
        """The distribution at the posterior mode."""

    @abstractmethod
    def distributions(self) -> Iterator[Distribution]:
        """The fitted distribution, and then each draw."""

    @abstractmethod
    def band(self, x: Array, level: float, simultaneous: bool) -> Array:
        """The low and the high ends of a credible band for the density at x, along a new first axis."""

    @abstractmethod
    def quantiles(self, q: Array) -> Array:
        """The quantiles by draw, for one row of probabilities."""

    @abstractmethod
    def probability(self, ends: Array, level: float) -> Estimate:
        """The probability from ends[0] to ends[1], inclusive. In a column that has a period they are finite."""

    @abstractmethod
    def moments(self) -> dict[str, Array]:
        """Each moment by draw, under its name."""

    @abstractmethod
    def entropies(self) -> Array:
        """The entropy by draw."""

    @abstractmethod
    def modes(self, prominence: float, level: float) -> Modes:
        """The peaks that hold a probability of `prominence` above the pass to another."""

    @property
    @abstractmethod
    def nodes(self) -> Array:
        """The values or rows of x at which `expectations` needs a function."""

    @abstractmethod
    def expectations(self, values: Array) -> Array:
        """The mean by draw of each column of values, which have a row for each of the `nodes`."""

    @abstractmethod
    def log_likelihoods(self, x: Array, draws: Array) -> Array:
        """The log-likelihood of each observation, with a row for each of these draws of the posterior's coordinates."""

    @abstractmethod
    def plot(self, ax: "Axes | None", level: float, names: list[str], columns: list[int], style: Style) -> "Axes":
        """Draw the `columns` at these positions, which have these `names`. There are two, or the only one."""

    def modes_between(self, ends: tuple[float, float], prominence: float, level: float) -> Modes:
        """The `modes` between two values of one column. If the density rises at one, a mode is at the bound."""
        raise TypeError("Only a density of one column can be searched for modes in part of its range.")

    def atom_estimates(self, level: float) -> dict[float, Estimate]:
        """The probability of each value that has one of its own."""
        return {}

    def marginal(self, column: int) -> "Ensemble":
        """The posterior of the distribution of the column at this position."""
        return self


def one_column_only(method: str, columns: int) -> TypeError:
    """The error for a method that has no meaning in several columns."""
    return TypeError(f"{method} is for one column, and this density has {columns}. Use marginal(column).{method}.")
