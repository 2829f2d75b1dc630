"""Ordered categories, by the cumulative link model.

The cuts take the intercept's place, and the first of them does its work: it is the coefficient of a last column of
minus ones, which regression/data/cuts.py adds. So columns are centred, recoded and given their default prior as in any
other regression. Here eta is that of all the columns, which is x . slopes - cut[0], and the family's parameters are
the other cuts less the first. A shear takes those to the cuts as they are reported.
"""

import copy
import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from fastlap._core.regression import ordinal as compiled
from fastlap._core.regression.families import Family as CompiledFamily
from fastlap._util.labels import NotStorable, label_to_record, labels_from_record
from fastlap._util.record import Fields, Record
from fastlap._util.repeats import column_sum, weighted_sum
from fastlap._util.types import Array, Indices
from fastlap.families.base import Family, NullFit, Response
from fastlap.families.binary import BinaryFamily, Binomial
from fastlap.families.parameter import Parameter, ParameterPrior

FIRST_CUT = "cut[0]"
# The sd of the first cut's normal prior at the columns' means, which is only there to be proper. It is also the mean of
# each gap's exponential prior, until a fit has given an estimate of that gap.
CUT_SCALE = 100.0
MOST_SHOWN = 12  # categories in a printout


class Ordinal(Family):
    """Ordered categories, with P(y <= k) = expit(cut[k] - eta), as in R's `polr`. Its name is "ordinal".

    y holds numbers, of which only the order matters, or is an ordered categorical. The categories are those that occur.
    The cuts take the intercept's place, and come after the coefficients.

    Parameters
    ----------
    link : {"logit", "probit", "cloglog"}, default "logit"
        The function of P(y <= k) that cut[k] - eta is. They are `polr`'s methods "logistic", "probit" and "cloglog".

    Attributes
    ----------
    categories : list
        In the family of a model, its categories in order.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=5000)
    >>> y = np.digitize(x + rng.logistic(size=5000), [-1, 2])
    >>> fit = fl.glm(x, y, family=fl.families.Ordinal(), rng=0)
    >>> fit.names, fit.mean.round()
    (['x[0]', 'cut[0]', 'cut[1]'], array([ 1., -1.,  2.]))
    >>> fit.predict([0.0]).round(1)
    array([[0.3, 0.6, 0.1]])
    """

    name = "ordinal"
    link: str = "logit"
    links = ("logit", "probit", "cloglog")
    has_cuts = True
    mean_depends_on_others = True
    discrete = True
    log_concave = True
    jointly_log_concave = True  # by Pratt (1981)
    separable = True
    nanoseconds_per_row = 8.0

    def __init__(self, *, link: str = "logit") -> None:
        self._set_link(link)
        self.categories: list[Any] = []
        self._values: Array = np.empty(0)  # the y of each category
        self._cuts: list[Parameter] = []

    @property
    def _binary(self) -> BinaryFamily:
        """The family whose probability of a success is the link's distribution function."""
        return Binomial(link=self.link)

    def for_response(self, response: Response, labels: Mapping[float, Any] | None = None) -> Self:
        values = np.unique(response.y)
        if len(values) < 2:
            only = labels[values[0]] if labels else f"{values[0]:g}"
            raise ValueError(f"y is {only} in every row, and an ordinal response needs two classes or more.")
        if len(values) > compiled.MOST_CATEGORIES:
            raise ValueError(
                f"y has {len(values)} distinct values, past the limit of {compiled.MOST_CATEGORIES} categories. "
                "Group them, or use a family for numbers."
            )
        if labels:
            return self._with_categories(values, [labels[value] for value in values.tolist()])
        return self._with_categories(values, [int(value) if value.is_integer() else value for value in values.tolist()])

    def _with_categories(self, values: Array, categories: list[Any]) -> Self:
        family = copy.copy(self)
        family._values, family.categories = values, categories
        family._cuts = _cuts_with_mean_gaps(np.full(len(values) - 2, CUT_SCALE))
        return family

    def with_estimates(self, others: Array) -> Self:
        """Each gap's prior takes its estimate as its mean, and is then worth one more row that agrees with the rest.

        With m rows in a category, the likelihood of its gap g is about g^m exp(-m g / estimate). A flat prior would
        give a mean of 1 + 1 / m times the estimate. Many small categories would so stretch the scale, slopes and all.
        """
        family = copy.copy(self)
        family._cuts = _cuts_with_mean_gaps(np.diff(others, prepend=0))
        return family

    @property
    def other_parameters(self) -> list[Parameter]:
        return self._cuts

    def parameters_in(self, draws: Array, coefficients: int) -> Array:
        return super().parameters_in(draws, coefficients) - draws[:, coefficients - 1, None]

    def at_draws(self, draws: Array, coefficients: int) -> Self:
        """Laplace's Gaussian can put close cuts out of order, and they then count as equal."""
        family = copy.copy(self)
        gaps = np.column_stack([np.zeros(len(draws)), self.parameters_in(draws, coefficients)])
        family._drawn_values = list(np.maximum.accumulate(gaps, axis=1).T[1:])
        return family

    def notes(self) -> list[str]:
        shown = [str(category) for category in self.categories]
        if len(shown) > MOST_SHOWN:
            shown[MOST_SHOWN - 2 : -1] = ["..."]
        of_gaps = ", and each gap is exponential with its estimate as the mean" if self._cuts else ""
        return [f"Categories that occur: {' < '.join(shown)}", f"Prior on the cuts: the first is all but flat{of_gaps}"]

    # The likelihood.

    def _positions(self, y: Array) -> Indices:
        return np.searchsorted(self._values, y)

    def compile(self, response: Response) -> CompiledFamily:
        return compiled.Ordinal(self._binary.compile(), len(self._values))

    def columns(self, response: Response) -> list[Array]:
        is_inner = (response.y > self._values[0]) & (response.y < self._values[-1])
        return [response.weights, self._positions(response.y).astype(np.float64), is_inner.astype(np.float64)]

    def log_constants(self, response: Response, dispersion: Any) -> Any:
        return 0

    def null_fit(self, response: Response, has_intercept: bool) -> NullFit:
        """Half an observation more in each category keeps the cuts apart, however small a weight is."""
        totals = np.cumsum(np.bincount(self._positions(response.y), response.weights) + 0.5)
        cuts = np.array([self._binary.quantile(share) for share in (totals[:-1] / totals[-1]).tolist()])
        mean_offset = weighted_sum(response.weights, response.offset) / column_sum(response.weights)
        unit = self._binary.null_fit(response, has_intercept=False).unit
        return NullFit(-cuts[0] - mean_offset, unit, others=tuple((cuts[1:] - cuts[0]).tolist()))

    def summarise(self, response: Response) -> Response:
        """A row for each category, with its weight and its mean offset."""
        values, positions = np.unique(response.y, return_inverse=True)
        weights = np.bincount(positions, response.weights).astype(np.float64)
        offsets = np.bincount(positions, response.weights * response.offset) / weights
        return Response(values, np.ones(len(values)), weights, offsets)

    # Predictions.

    def _at_most(self, eta: Array) -> list[Array]:
        """P(y <= k) for every category but the last."""
        return [self._binary.mean(cut - eta) for cut in [0.0, *self.other_values]]

    def probabilities(self, eta: Array) -> Array:
        """Evaluate the probability of each category.

        Parameters
        ----------
        eta : ndarray
            Linear predictors less the first cut, with any draws along the last axis.

        Returns
        -------
        ndarray of shape (categories, *eta.shape)
            They add up to one along the first axis.
        """
        ends: list[Any] = [0.0, *self._at_most(eta), 1.0]
        result = np.empty((len(ends) - 1, *np.shape(ends[1])))
        for k in range(len(result)):
            np.subtract(ends[k + 1], ends[k], out=result[k, ...])
        return result

    def mean(self, eta: Array) -> Array:
        """That of the numbers that stand for the categories."""
        return self._values[-1] - np.tensordot(np.diff(self._values), self._at_most(eta), 1)

    def normal_mean(self, centres: Array, sds: Array) -> Array:
        at_most = [self._binary.normal_mean(cut - centres, sds) for cut in [0.0, *self.other_values]]
        return self._values[-1] - np.diff(self._values) @ at_most

    def mean_shifts(self, parameters: Array) -> Array:
        """P(y > k) is the binary family's mean at eta less the k-th cut, of which the first is in eta already."""
        return np.hstack([np.zeros((len(parameters), 1)), -parameters])

    def shifted_normal_mean(self, centres: Array, sds: Array) -> Array:
        at_most = self._binary.normal_mean(-centres.ravel(), sds.ravel()).reshape(centres.shape)
        return np.maximum(np.diff(at_most, axis=0, prepend=0.0, append=1.0), 0).T

    def simulate_at(self, rng: np.random.Generator, eta: Array, trials: Array, dispersions: Array) -> Array:
        uniforms = rng.random(eta.shape)
        return self._values[sum(uniforms >= at_most for at_most in self._at_most(eta))]

    def cdf(self, y: Array, eta: Array, trials: Array, parameters: Array, upper: bool = False) -> Array:
        reached = np.searchsorted(self._values, y, side="right")
        cuts = np.concatenate([[0, 0], parameters, [0]])[reached]
        # A success of the binary family is y <= k, so its own distribution function at zero is P(y > k).
        inner = self._binary.cdf(np.zeros(len(y)), cuts - eta, np.ones(len(y)), np.empty(0), upper=not upper)
        return np.where(reached == 0, float(upper), np.where(reached == len(self._values), float(not upper), inner))

    # Saving.

    def to_record(self) -> Fields:
        try:
            categories = [label_to_record(category) for category in self.categories]
        except NotStorable as error:
            raise ValueError(f"A category of y cannot be saved: {error}. Rename the categories as text.") from None
        return super().to_record() | {"parameters": {"categories": categories, "values": self._values.tolist()}}

    @classmethod
    def from_parameters(cls, parameters: Record) -> Self:
        categories = labels_from_record(parameters, "categories", compiled.MOST_CATEGORIES)
        parameters.require(len(categories) > 1, "categories", "must be two or more")
        entries = parameters.scalars("values", len(categories))
        parameters.require(all(isinstance(entry, int | float) for entry in entries), "values", "must be numbers")
        values = np.array(entries, dtype=np.float64)
        parameters.require(
            np.isfinite(values).all() and np.all(np.diff(values) > 0), "values", "must be finite and rise"
        )
        return cls()._with_categories(values, categories)

    def __repr__(self) -> str:
        return "Ordinal()" if self.link == Ordinal.link else f"Ordinal(link={self.link!r})"


def _cuts_with_mean_gaps(means: Array) -> list[Parameter]:
    """The cuts after the first, with exponential gaps. Each cut ends one gap, and starts the next."""
    slopes = np.diff(1 / means, append=0)
    return [
        Parameter(f"cut[{k}]", prior=ParameterPrior(a=slope, log_constant=-math.log(mean)))
        for k, (slope, mean) in enumerate(zip(slopes.tolist(), means.tolist(), strict=True), 1)
    ]
