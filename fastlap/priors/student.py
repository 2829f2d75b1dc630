"""Student-t priors."""

import functools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fastlap._core.targets.priors import IndependentT, MultivariateT
from fastlap._core.util.special import log_gamma_difference
from fastlap._util import checks
from fastlap._util.types import Array
from fastlap.bases import Basis
from fastlap.priors.base import Form, Prior, StudentTerms
from fastlap.priors.gaussian_form import GaussianForm
from fastlap.priors.parameters import describe, in_words, log_interval_mass, parameter, require_size, scale_parameter


class StudentT(Prior):
    """Student-t priors: independent ones given `scale`, or a multivariate t given `scatter`.

    Parameters
    ----------
    df : float
        The degrees of freedom. 1 gives the Cauchy.
    scale : float or array_like, optional
        One for all coefficients, or one for each.
    scatter : array_like of shape (p, p), optional
        A positive definite matrix. The covariance, where there is one, is this times df / (df - 2).
    mean : float or array_like
        The centre of the prior.

    Examples
    --------
    >>> fl.priors.StudentT(3, 2.5)
    StudentT(df=3, scale=2.5, mean=0)
    """

    def __init__(
        self, df: float, scale: ArrayLike | None = None, *, scatter: ArrayLike | None = None, mean: ArrayLike = 0
    ) -> None:
        if (scale is None) == (scatter is None):
            raise ValueError(
                "StudentT takes either scale or scatter, as in StudentT(3, 2.5); give exactly one of them."
            )
        self.df, self.mean = checks.between("df", df, 0), parameter("mean", mean, max_rank=1)
        self.scale = None if scale is None else scale_parameter(scale)
        self.scatter = None if scatter is None else parameter("scatter", scatter, max_rank=2)
        if self.scatter is not None:
            self._factor = checks.cholesky("scatter", self.scatter)

    def form(self, names: list[str], basis: Basis | None = None) -> Form:
        require_size(names, scale=self.scale, scatter=self.scatter, mean=self.mean)
        zeros = np.zeros(len(names))
        if self.scale is not None:
            return _Independent(self.df, zeros + self.mean, zeros + self.scale)
        return _Multivariate(self.df, zeros + self.mean, self._factor)

    def in_words(self) -> str:
        given = self.scatter if self.scale is None else self.scale
        assert given is not None
        spread = in_words("scatter" if self.scale is None else "scale", given)
        return f"Student's t with {self.df:g} degrees of freedom, {in_words('centre', self.mean)} and {spread}"

    def __repr__(self) -> str:
        return f"StudentT(df={self.df:g}, {describe(scale=self.scale, scatter=self.scatter, mean=self.mean)})"


def _log_constant(df: float, dim: int) -> float:
    return log_gamma_difference(df / 2, dim / 2) - dim / 2 * math.log(df * math.pi)


@dataclass(eq=False)
class _Independent(Form):
    df: float
    mean: Array
    scales: Array
    proper = True

    def __post_init__(self) -> None:
        self.log_constant = len(self.mean) * _log_constant(self.df, 1) - float(np.log(self.scales).sum())

    def compile(self) -> IndependentT:
        return IndependentT(self.df, self.mean, self.scales)

    def student_terms(self) -> StudentTerms:
        return StudentTerms(np.arange(len(self.mean)), np.full(len(self.mean), self.df), self.mean, self.scales)

    def log_mass(self, lows: Array, highs: Array) -> float:
        from scipy.special import stdtr

        cdf = functools.partial(stdtr, self.df)
        return log_interval_mass(cdf, (lows - self.mean) / self.scales, (highs - self.mean) / self.scales)


@dataclass(eq=False)
class _Multivariate(Form):
    df: float
    mean: Array
    factor: Array
    proper = True

    def __post_init__(self) -> None:
        self.log_constant = _log_constant(self.df, len(self.mean)) - float(np.log(np.diagonal(self.factor)).sum())

    @property
    def radial_exponent(self) -> float:
        return (self.df + len(self.mean)) / 2

    def convexity(self, mean: Array, cov: Array) -> float:
        whitening = np.linalg.inv(self.factor)
        return self.radial_exponent / (4 * self.df) * float(np.vdot(whitening @ cov, whitening))

    def compile(self) -> MultivariateT:
        quadratic = GaussianForm(self.mean, 0 * self.mean, 0, np.linalg.inv(self.factor), len(self.mean), 0)
        return MultivariateT(self.df, quadratic.compile())

    def log_mass(self, lows: Array, highs: Array) -> None:
        return None
