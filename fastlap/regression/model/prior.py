"""A prior on a regression's coefficients, taken to the internal scale."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fastlap._core.regression.likelihood import RegressionPrior
from fastlap._util.linalg import unit_rows
from fastlap._util.types import Array, Indices
from fastlap.families.ordinal import CUT_SCALE
from fastlap.families.parameter import ParameterPrior, prior_terms
from fastlap.priors import Prior
from fastlap.priors.base import Form, Values
from fastlap.priors.by_name import ByName, Marginal, Named
from fastlap.priors.gaussian_form import GaussianForm
from fastlap.regression.data.reading import RegressionData
from fastlap.regression.default_prior.placement import DefaultPrior


@dataclass(frozen=True)
class CoefficientPrior:
    """`public` is the prior as the user knows it, and `form` is its density, with any Hypers at their middles.

    The form's coordinates are the internal ones v, except that the `intercept` has `intercept_shear` . v added to it.
    `default` is the prior again if it is the model's own default, which was placed on the internal scale.
    """

    public: Prior
    form: Form
    intercept: int
    intercept_shear: Array
    default: DefaultPrior | None = None

    @classmethod
    def on_named_coefficients(cls, prior: Prior, data: RegressionData) -> Self:
        """A given prior, which is on the coefficients of the columns before they were centred."""
        layout, form = data.layout, _form_on(prior.at_middle(), data)
        return cls(prior, form, layout.intercept or 0, layout.shifts / -layout.constant)

    @classmethod
    def from_default(cls, default: DefaultPrior, data: RegressionData) -> Self:
        """The default prior that was placed for these data."""
        return cls(default, default.internal, data.layout.intercept or 0, np.zeros(data.layout.p), default)

    @property
    def is_gaussian(self) -> bool:
        """Whether its log is quadratic, as a flat prior's is too."""
        return isinstance(self.form, GaussianForm)

    def given(self, values: Values, data: RegressionData) -> Self:
        """The prior with these numbers in place of its Hypers."""
        return self.on_named_coefficients(self.public.at(values), data) if self.public.hypers else self

    def joint_form(self, data: RegressionData) -> Form:
        """The form in which the Hypers still stand."""
        return _form_on(self.public, data) if self.public.hypers else self.form

    def compile(self, form: Form, of_parameters: Sequence[ParameterPrior] = ()) -> RegressionPrior:
        """The log density of its form or a part of that, less the constant, on the internal scale.

        It has one more coordinate for each of the priors `of_parameters`.
        """
        return RegressionPrior(form.compile(), self.intercept, self.intercept_shear, prior_terms(of_parameters))

    def coefficient_rows(self, indices: Indices) -> Array:
        """These coordinates of the form, as linear functions of the internal ones."""
        rows = unit_rows(indices, len(self.intercept_shear))
        rows[indices == self.intercept] += self.intercept_shear
        return rows

    def to_internal(self, coefficients: Array) -> Array:
        """From the form's coordinates, along the last axis."""
        internal = coefficients.copy()
        internal[..., self.intercept] -= coefficients @ self.intercept_shear
        return internal


def _form_on(prior: Prior, data: RegressionData) -> Form:
    """A given prior leaves out any first cut, which is normal about the mean linear predictor. A default has it."""
    if not data.family.has_cuts or isinstance(prior, DefaultPrior | ByName):
        return prior.form(data.coefficient_names)
    response, slopes = data.rows.response, np.arange(data.layout.p - 1)
    mean = np.append(np.zeros(len(slopes)), np.average(response.offset, weights=response.weights))
    if not len(slopes):
        return GaussianForm.diagonal(np.array([1 / CUT_SCALE]), mean)
    cut = Marginal(mean, slopes, np.array([len(slopes)]), -data.layout.means[None, :-1], np.array([[1 / CUT_SCALE]]))
    return ByName([Named("slopes", slopes, prior)], cut, "").form(data.coefficient_names)
