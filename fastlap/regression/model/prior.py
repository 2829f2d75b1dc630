"""A prior on a regression's coefficients, taken to the internal scale."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from fastlap._core.regression.likelihood import RegressionPrior
from fastlap._core.regression.recoded_prior import RecodedPrior
from fastlap._core.targets.priors import PlusOnSome
from fastlap._core.targets.target import Prior as CompiledPrior
from fastlap._util.linalg import unit_rows
from fastlap._util.types import Array, Indices
from fastlap.engine.model.coordinates import Shear
from fastlap.families.ordinal import CUT_SCALE
from fastlap.families.parameter import ParameterPrior, prior_terms
from fastlap.priors import Prior
from fastlap.priors.base import Form, Values
from fastlap.priors.by_name import ByName, Marginal, Named, PartlyGaussian
from fastlap.priors.gaussian_form import GaussianForm
from fastlap.regression.data.reading import RegressionData
from fastlap.regression.default_prior.placement import DefaultPrior


@dataclass(frozen=True)
class CoefficientPrior:
    """`public` is the prior as the user knows it, and `form` is its density, with any Hypers at their middles.

    The `recoding` takes the internal coordinates to the coefficients v of the stored columns. The form's coordinates
    are those, except that the `intercept` has `intercept_shear` . v added to it.
    `default` is the prior again if it is the model's own default, which was placed on the internal scale.
    """

    public: Prior
    form: Form
    intercept: int
    intercept_shear: Array
    default: DefaultPrior | None = None
    recoding: Shear = field(default_factory=Shear)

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
        if not self.public.hypers:
            return self
        return self.on_named_coefficients(self.public.at(values), data).recoded(self.recoding)

    def recoded(self, recoding: Shear) -> Self:
        """The same given prior, for a design with this recoding."""
        return replace(self, recoding=recoding) if recoding.moves or self.recoding.moves else self

    def joint_form(self, data: RegressionData) -> Form:
        """The form in which the Hypers still stand."""
        return _form_on(self.public, data) if self.public.hypers else self.form

    def compile(self, form: Form, of_parameters: Sequence[ParameterPrior] = ()) -> RegressionPrior:
        """The log density of its form or a part of that, less the constant, on the internal scale.

        It has one more coordinate for each of the priors `of_parameters`.
        """
        terms = prior_terms(of_parameters)
        if self.recoding.moves or (_has_dense_root(form) and self.intercept_shear.any()):
            return RegressionPrior(self._on_recoded(form), self.intercept, np.zeros(len(form.mean)), terms)
        return RegressionPrior(form.compile(), self.intercept, self.intercept_shear, terms)

    def coefficient_rows(self, indices: Indices) -> Array:
        """These coordinates of the form, as linear functions of the internal ones."""
        return self._of_internal(unit_rows(indices, len(self.intercept_shear)))

    def internal_root(self) -> Array:
        """R, where R'R is its precision on the internal scale. Unless it is normal, that is only a rough guide."""
        root = _root_of(self.form)
        return root if self.default else self._of_internal(root)

    def to_internal(self, coefficients: Array) -> Array:
        """From the form's coordinates, along the last axis."""
        internal = coefficients.copy()
        internal[..., self.intercept] -= coefficients @ self.intercept_shear
        return self.recoding.undo(internal) if self.recoding.moves else internal

    def _of_internal(self, rows: Array) -> Array:
        """Linear functions of the form's coordinates, as functions of the internal ones."""
        return self.recoding.inverse.of_rows(rows + np.outer(rows[:, self.intercept], self.intercept_shear))

    def _on_recoded(self, form: Form) -> CompiledPrior:
        """Both maps are applied as one, since their large terms cancel. So do those of a dense root, if it has one."""
        if isinstance(form, GaussianForm) and _has_dense_root(form):
            return GaussianForm.dense(self._of_internal(form.root()), self.to_internal(form.mean)).compile()
        if isinstance(form, PartlyGaussian) and _has_dense_root(form):
            others = PartlyGaussian(GaussianForm.diagonal(np.zeros(len(form.mean)), form.mean), form.others)
            return PlusOnSome(self._on_recoded(form.gaussian), self._on_recoded(others), np.arange(len(form.mean)))
        identity = np.eye(len(form.mean))
        moves = (self._of_internal(identity) - identity).T
        sources = np.flatnonzero(moves.any(axis=1))
        return RecodedPrior(form.compile(), sources, np.ascontiguousarray(moves[sources]))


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


def _has_dense_root(form: Form) -> bool:
    normal = form.gaussian if isinstance(form, PartlyGaussian) else form
    return isinstance(normal, GaussianForm) and len(normal.rows) > 0


def _root_of(form: Form) -> Array:
    """The root of a normal's precision. Any other form has that of its curvature in each coordinate, at its centre."""
    if isinstance(form, GaussianForm):
        return form.root()
    if isinstance(form, PartlyGaussian):
        identity = np.eye(len(form.mean))
        return np.vstack([form.gaussian.root(), *(_root_of(other) @ identity[at] for at, other in form.others)])
    return np.diag(np.sqrt(np.abs(form.compile().precision(form.mean).diagonal())))
