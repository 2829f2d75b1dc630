"""What a prior must provide, and the unknown hyperparameter that may stand in one and have a prior of its own."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from fastlap._core.targets import target
from fastlap._core.targets.priors import GammaPrior, GaussianPrior
from fastlap._util import checks
from fastlap._util.types import Array, Indices
from fastlap.bases import Basis

LARGEST_HYPER = 1e150  # so that its square is finite
NARROWEST_RANGE = 1e-9  # relative to its ends, so that a grid across it has distinct nodes

BULK_SDS = 2  # how far from its mean the bulk of a Gaussian reaches


class ScaledPart(NamedTuple):
    """The part of a Gaussian prior whose precision is that of `form` times `hyper` to this `power`."""

    hyper: "Hyper"
    power: int
    rank: int
    form: "Form"


class StudentTerms(NamedTuple):
    """Independent t densities on these `coefficients`, with an entry for each."""

    coefficients: Indices
    dfs: Array
    means: Array
    scales: Array


class Form(ABC):
    """A prior on a known number of coefficients. Its log density is `log_constant` plus the compiled term."""

    log_constant: float
    mean: Array

    @property
    def radial_exponent(self) -> float | None:
        """The c of a log density -c log(1 + q), for a quadratic q. None if it is not of that form."""
        return None

    @property
    @abstractmethod
    def proper(self) -> bool:
        """Whether it integrates to one."""

    @abstractmethod
    def compile(self) -> target.Prior:
        """The log density less `log_constant`."""

    @abstractmethod
    def log_mass(self, lows: Array, highs: Array) -> float | None:
        """The log probability of a box, or None if the coefficients are not independent."""

    def student_terms(self) -> StudentTerms | None:
        """The t densities, perhaps none, that leave a quadratic when their logs are taken out. None if none do."""
        return None

    def convexity(self, mean: Array, cov: Array) -> float:
        """A bound on the log density's second derivative along one sd of this Gaussian, in its bulk and inwards."""
        terms = self.student_terms()
        if terms is None:
            return math.inf
        # A t's is negative within scale sqrt(df) of its centre, and beyond that at most (df + 1) / (8 df scale^2).
        reach = np.abs(mean[terms.coefficients] - terms.means) + BULK_SDS * np.sqrt(cov.diagonal()[terms.coefficients])
        is_far = ~(reach < terms.scales * np.sqrt(terms.dfs))
        far, roots = terms.coefficients[is_far], (np.sqrt((1 + 1 / terms.dfs) / 8) / terms.scales)[is_far]
        return float(np.linalg.eigvalsh(cov[np.ix_(far, far)] * np.outer(roots, roots)).max(initial=0))

    def split_by_hyper(self) -> tuple[list[ScaledPart], "Form"]:
        """The parts that Hypers scale, and the rest. Their compiled terms add up to this one's."""
        return [], self


class Prior(ABC):
    """The base class of priors. A prior does not know how many coefficients it is for until a model uses it.

    A subclass defines `form`. If a parameter may be a `Hyper`, it defines `hypers` and `at` too.
    """

    @property
    def hypers(self) -> dict["Hyper", str]:
        """Its unknown parameters. The default has none.

        Returns
        -------
        dict
            The name of each `Hyper`. In `form` each has the value one.
        """
        return {}

    def at(self, values: "Values") -> "Prior":
        """Fix its Hypers. A prior that has `hypers` must override this.

        Parameters
        ----------
        values : mapping from Hyper to float
            A number for each of them, and perhaps for others.

        Returns
        -------
        Prior
            The same prior with those numbers in their places.
        """
        return self

    def at_middle(self) -> "Prior":
        """This prior with each Hyper at the middle of its range."""
        return self.at({hyper: hyper.middle for hyper in self.hypers}) if self.hypers else self

    def in_words(self) -> str:
        """Describe the prior for a printout. The default is its `repr`.

        Returns
        -------
        str
            A phrase that can follow "Prior:".
        """
        return repr(self)

    def restrict(self, basis: Basis) -> Basis:
        """Drop any functions of a basis whose coefficients the prior holds at zero.

        Parameters
        ----------
        basis : Basis
            That of a log-density model.

        Returns
        -------
        Basis
            The functions that remain, which by default are all of them.
        """
        return basis

    @abstractmethod
    def form(self, names: list[str], basis: Basis | None = None) -> Form:
        """Build the prior on a known set of coefficients.

        Parameters
        ----------
        names : list of str
            The name of each coefficient.
        basis : Basis, optional
            Their functions, if the model is a log density.

        Returns
        -------
        Form
            The compiled log density, with its constant and its mean.

        Raises
        ------
        ValueError
            If the prior does not suit these coefficients.
        """

    def form_above(self, names: list[str], lows: Array) -> Form:
        """Build the prior on coordinates that may be bounded below.

        The default is `form`. Override it if the prior needs a bound, as `Gamma` does.

        Parameters
        ----------
        names : list of str
            The name of each coefficient.
        lows : ndarray of shape (len(names),)
            The lower bound of each, or minus infinity.

        Returns
        -------
        Form
            As from `form`.
        """
        return self.form(names)

    def _require_basis(self, basis: Basis | None) -> Basis:
        if basis is None:
            raise ValueError(f"{self} is a prior on a basis, which this model has not. Use Normal, StudentT or Flat.")
        return basis


class Hyper:
    """An unknown number in a range, to put where a known one would go.

    It may be a family's parameter, a Gaussian prior's scale, `w` or `weight`, or one of a `Custom` model's `args`. One
    object in several places is one unknown. `fit` and `sample` integrate over it, and `empirical_bayes` chooses it.

    Parameters
    ----------
    low, high : float
        The ends of the range.
    prior : Prior, optional
        Its prior, which is cut off at the range. The default is uniform in its log, or in itself if ``low <= 0``.
        `empirical_bayes` does not depend on the prior.
    name : str, optional
        For printouts. The default comes from the place where it stands.

    Examples
    --------
    >>> prior = fl.priors.Normal(fl.Hyper(0.01, 10, name="tau"))
    >>> fl.GLM([[0.0], [1.0], [2.0]], [1, 0, 4], family="poisson", prior=prior).names[-1]
    'tau'
    """

    def __init__(self, low: float, high: float, prior: Prior | None = None, *, name: str | None = None) -> None:
        self.low = checks.between("low", low, -LARGEST_HYPER, LARGEST_HYPER)
        self.high = checks.between("high", high, -LARGEST_HYPER, LARGEST_HYPER)
        if not self.high - self.low > NARROWEST_RANGE * abs(self.low):
            raise ValueError(f"high={high!r} must be above low={low!r}. For a known value, pass the number itself.")
        self.prior = prior
        self.name = None if name is None else str(name)
        self.logged = self.low > 0  # whether work is done on the scale of its log
        self.middle = math.sqrt(self.low * self.high) if self.logged else (self.low + self.high) / 2
        self._form: Form | None = None
        self.log_constant = -math.log(math.log(self.high / self.low) if self.logged else self.high - self.low)
        if prior is not None:
            self._set_prior(prior)

    def _set_prior(self, prior: Prior) -> None:
        checks.instance("prior", prior, Prior, "fl.priors.Gamma(2, 0.1)")
        if prior.hypers:
            raise ValueError(f"A Hyper's prior must be fully known, which {prior} is not. Give it numbers.")
        lows, highs = np.array([self.low]), np.array([self.high])
        self._form = form = prior.form_above(["the Hyper"], lows)
        log_mass = form.log_mass(lows, highs) if form.proper else math.log(self.high - self.low)
        if log_mass is None or not math.isfinite(log_mass):
            raise ValueError(f"prior={prior} has no mass that can be computed on [{self.low:g}, {self.high:g}].")
        self.log_constant = form.log_constant - log_mass

    def compile(self) -> target.Prior:
        """The log prior, less `log_constant`."""
        if self._form is not None:
            return self._form.compile()
        if self.logged:
            return GammaPrior(0, 0, 1)  # the density 1 / h
        return GaussianPrior(np.zeros(1), np.zeros(1), 0, np.empty((0, 1)), None)  # flat, as it has no precision

    def in_words(self) -> str:
        """Describe it for a printout.

        Returns
        -------
        str
            A phrase that can stand in place of a number.
        """
        prior = "" if self.prior is None else f"; its own prior is {self.prior.in_words()}"
        return f"unknown ({self.low:g} to {self.high:g}{prior})"

    def __format__(self, _: str) -> str:
        """Ignore the format, so that one f-string serves a parameter that is a number or a Hyper."""
        return repr(self)

    def __repr__(self) -> str:
        prior = "" if self.prior is None else f", {self.prior}"
        return f"Hyper({self.low:g}, {self.high:g}{prior})"


Values: TypeAlias = Mapping[Hyper, float]
