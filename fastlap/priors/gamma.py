"""A gamma prior, for positive quantities."""

import math
from dataclasses import dataclass

import numpy as np

from fastlap._core.targets.priors import GammaPrior
from fastlap._util import checks
from fastlap._util.types import Array
from fastlap.bases import Basis
from fastlap.priors.base import Form, Prior


class Gamma(Prior):
    """Independent gamma priors, for a `Hyper` or for a `Custom` model that is bounded below by zero.

    Parameters
    ----------
    shape, rate : float
        Both are positive. The mean is shape / rate.

    Examples
    --------
    >>> fl.Hyper(0.01, 100, fl.priors.Gamma(2, 0.1))
    Hyper(0.01, 100, Gamma(shape=2, rate=0.1))
    """

    def __init__(self, shape: float, rate: float) -> None:
        self.shape, self.rate = checks.between("shape", shape, 0), checks.between("rate", rate, 0)

    def form(self, names: list[str], basis: Basis | None = None) -> Form:
        return self.form_above(names, np.full(len(names), -np.inf))

    def form_above(self, names: list[str], lows: Array) -> Form:
        if lows.min() < 0:
            raise ValueError(
                f"prior={self} is for positive quantities, but {names[lows.argmin()]} may be negative. "
                "Bound it below by zero, or use Normal or StudentT."
            )
        return _Gammas(self.shape, self.rate, np.full(len(names), self.shape / self.rate))

    def in_words(self) -> str:
        return f"gamma with shape {self.shape:g} and rate {self.rate:g}"

    def __repr__(self) -> str:
        return f"Gamma(shape={self.shape:g}, rate={self.rate:g})"


@dataclass(eq=False)
class _Gammas(Form):
    shape: float
    rate: float
    mean: Array
    proper = True

    def __post_init__(self) -> None:
        self.log_constant = len(self.mean) * (self.shape * math.log(self.rate) - math.lgamma(self.shape))

    def compile(self) -> GammaPrior:
        return GammaPrior(self.shape, self.rate, len(self.mean))

    @np.errstate(divide="ignore")
    def log_mass(self, lows: Array, highs: Array) -> float:
        from scipy.special import gammainc, gammaincc

        ends = self.rate * np.array([lows, highs])
        masses = np.where(lows > self.mean, -gammaincc(self.shape, ends), gammainc(self.shape, ends))
        return float(np.log(masses[1] - masses[0]).sum())
