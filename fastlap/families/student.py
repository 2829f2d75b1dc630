"""The linear model with heavy-tailed noise."""

import math
from typing import Any, Self

import numpy as np

from fastlap._core.regression import student as compiled
from fastlap._core.regression.families import Family as CompiledFamily
from fastlap._util import checks
from fastlap._util.record import Record
from fastlap._util.repeats import column_sum
from fastlap._util.types import Array
from fastlap.families.base import Family, NullFit, Response, known_or_none
from fastlap.families.parameter import Parameter, ParameterPrior
from fastlap.priors.base import Hyper

# The Gamma(2, rate) prior of Juarez and Steel (2010), on df = 1 + e^v. Cut off at 1, it lets y have a mean.
DF_RATE = 0.1
DF_PRIOR = ParameterPrior(
    a=1,
    b=DF_RATE,
    c=-1,
    log_constant=math.log(DF_RATE**2 / (1 + DF_RATE)),
    note=f"Prior on df: gamma with shape 2 and rate {DF_RATE}, above 1",
)
FIRST_DF = 3.0  # where the search starts, which is low so that outliers have no pull there
SDS_PER_MAD = 1.4826  # a normal's sd over its median absolute deviation
SUMMARY_ROWS = 1024  # quantiles that stand for a longer block, which place its median within a thousandth of an sd


class StudentT(Family):
    """A robust linear model, y = eta + sigma * t, where t has Student's law. Its name is "student_t".

    Parameters
    ----------
    df : float, optional
        The degrees of freedom. By default they are inferred, under a Gamma(2, 0.1) prior that is cut off below 1.
    sigma : float or Hyper, optional
        The scale of the noise. By default it is inferred, under an exponential prior whose mean is a robust sd of y.

    Examples
    --------
    One response in twenty is wild, and the line is found all the same.

    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=1000)
    >>> y = np.where(np.arange(1000) % 20, 1 + 2 * x + rng.normal(size=1000), 1e4)
    >>> fit = fl.glm(x, y, family=fl.families.StudentT(df=4), rng=0)
    >>> fit.names, fit.mean.round()
    (['Intercept', 'x[0]', 'sigma'], array([1., 2., 1.]))
    """

    name = "student_t"
    link = "identity"
    dispersion_name = "sigma"
    nanoseconds_per_row = 4.0

    def __init__(self, df: float | None = None, sigma: float | Hyper | None = None) -> None:
        if isinstance(df, Hyper):
            raise TypeError(f"df must be a number, not {df}. Leave it out to have it inferred.")
        self.df = None if df is None else checks.between("df", df, 0, checks.LARGEST)
        self._least_df = 1.0 if df is None else 0.0
        self._set_dispersion(sigma)

    @property
    def other_parameters(self) -> list[Parameter]:
        return [Parameter("df", self.df, low=self._least_df, prior=DF_PRIOR)]

    @property
    def heaviest_tail(self) -> float:
        return self.df or self._least_df

    def compile(self, response: Response) -> CompiledFamily:
        return compiled.StudentT(self._least_df)

    def compile_information(self, response: Response) -> CompiledFamily:
        return compiled.StudentT(self._least_df, reweighted=True)

    def columns(self, response: Response) -> list[Array]:
        return [response.weights, response.y]

    def log_constants(self, response: Response, dispersion: Any) -> Any:
        return 0

    def null_fit(self, response: Response, has_intercept: bool) -> NullFit:
        """By the median and the median absolute deviation, which outliers cannot move far."""
        y, weights = response.y - response.offset, response.weights
        level = _median(y, weights) if has_intercept else 0.0
        deviations = np.abs(y - level)
        spread = SDS_PER_MAD * _median(deviations, weights)
        if not spread:
            spread = self._spread_beside_ties(deviations, weights, level)
        spread = max(spread, self.dispersion or 0)
        if spread < 1 / checks.LARGEST:
            raise ValueError(f"y has a spread below {1 / checks.LARGEST:g}, too small to work with. Change its units.")
        df = math.log((self.df or FIRST_DF) - self._least_df)
        return NullFit(level, unit=spread, dispersion=spread, dispersion_mean=spread, others=(df,))

    def _spread_beside_ties(self, deviations: Array, weights: Array, level: float) -> float:
        """As sigma falls, each tie's likelihood grows as 1 / sigma, and each other row's falls only as sigma^df."""
        apart = deviations > 0
        others = float(weights[apart].sum())
        if not self.dispersion and column_sum(weights) - others >= self.heaviest_tail * others:
            raise ValueError(
                f"y is {level:g} in {1 - others / column_sum(weights):.0%} of the rows. A t can then take the rest as "
                "outliers, with a sigma of zero. Give a larger df or a sigma, as in StudentT(sigma=...)."
            )
        return _median(deviations[apart], weights[apart]) if others else 0.0

    def summarise(self, response: Response) -> Response:
        """Evenly spaced quantiles, since no few sums give a median."""
        y: Array = response.y - response.offset
        weights = response.weights
        if len(y) > SUMMARY_ROWS:
            y = _quantiles(y, weights, (np.arange(SUMMARY_ROWS) + 0.5) / SUMMARY_ROWS)
            weights = np.full(SUMMARY_ROWS, column_sum(weights) / SUMMARY_ROWS)
        return Response(y, np.ones(len(y)), weights, np.zeros(len(y)))

    def mean(self, eta: Array) -> Array:
        """It is the median too, and only that if df is 1 or less."""
        return eta

    def normal_mean(self, centres: Array, sds: Array) -> Array:
        return centres

    def simulate(self, rng: np.random.Generator, means: Array, trials: Array, dispersion: Any) -> Any:
        return means + dispersion * rng.standard_t(self.other_values[0], means.shape)

    def cdf(self, y: Array, eta: Array, trials: Array, parameters: Array, upper: bool = False) -> Array:
        from scipy.special import stdtr

        df, sigma = self._least_df + np.exp(parameters[0]), np.exp(parameters[1])
        return stdtr(df, (eta - y if upper else y - eta) / sigma)

    @classmethod
    def from_parameters(cls, parameters: Record) -> Self:
        return cls(known_or_none(parameters, "df"), known_or_none(parameters, "sigma"))


def _median(values: Array, weights: Array) -> float:
    """The lower one, which is the same for a row of weight 3 as for three rows."""
    if weights.strides == (0,):  # equal weights need no sort
        middle = (len(values) - 1) // 2
        return float(np.partition(values, middle)[middle])
    return float(_quantiles(values, weights, np.array([0.5]))[0])


def _quantiles(values: Array, weights: Array, shares: Array) -> Array:
    order = np.argsort(values)
    totals = np.cumsum(weights[order])
    return values[order[np.searchsorted(totals, shares * totals[-1])]]
