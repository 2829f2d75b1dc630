"""The log-density model of Spokoiny (2023), section 4."""

import copy
import math
from collections.abc import Iterator
from typing import Self, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from fastlap._core.optimise.newton import Outcome
from fastlap._core.targets.hyper import Extended
from fastlap._core.targets.target import Penalised, Target
from fastlap._core.targets.target import Prior as CompiledPrior
from fastlap._util import checks
from fastlap._util.lazy import cached_property
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array
from fastlap._util.weights import WeightKind
from fastlap.bases import Basis
from fastlap.bases.base import MAX_TABLE_ENTRIES
from fastlap.densities.data.observations import Sample
from fastlap.densities.data.placement import Rounding
from fastlap.densities.data.reading import read_sample
from fastlap.densities.model.likelihoods import Likelihood
from fastlap.densities.model.mirrored import MirroredLogDensity, probed_curves
from fastlap.densities.model.refinement import mode_with_refinement, refined_at
from fastlap.densities.model.sandwich import with_sandwich_covariance
from fastlap.engine.cumulants.rows import CumulantRows, HasCumulants
from fastlap.engine.importance.mirrored import HasMirroredTarget
from fastlap.engine.model.contract import Traits
from fastlap.engine.model.coordinates import Coordinates
from fastlap.engine.model.protocols import HasSeparatePrior, Refinable
from fastlap.engine.model.scaled_prior import plus_prior
from fastlap.engine.model.user_model import UserModel
from fastlap.engine.model.with_hypers import named_hypers
from fastlap.errors import InferenceError
from fastlap.priors.base import Form, Prior, Values
from fastlap.priors.gaussian import Averaged
from fastlap.priors.gaussian_form import GaussianForm

# Most of a cube is empty, and its walls slow NUTS as much as they do split HMC.
JOINT_HMC_SLOWDOWN = 3.0
# The skew correction is trusted up to this fourth-order size. It is lower than for other models, since the bands come
# from draws, whose noise takes up part of the tolerance.
MAX_FOURTH_ORDER = 0.1
# That correction needs the table of the basis at the nodes. A Tensor has none otherwise, and past this size the table
# would cost more than sampling does. The empty corners of so large a grid make the correction fail anyway.
MAX_TENSOR_TABLE_ENTRIES = MAX_TABLE_ENTRIES // 32


class LogDensity(UserModel, HasSeparatePrior, HasCumulants, HasMirroredTarget, Refinable):
    """Independent observations from the density exp(basis(x) @ v - phi(v)), relative to the uniform on the bounds.

    Only sufficient statistics are kept. On first use, the quadrature behind phi is refined until a finer rule
    would not move the mode.

    Parameters
    ----------
    x : array_like
        The observations, with a column for each axis of the basis.
    basis : Basis
        The functions that the log density is made of.
    prior : Prior
        On their coefficients v.
    weights : array_like, optional
        One for each row.
    weight_kind : {None, "counts", "sampling"}
        As in `density`. Sampling weights give the posterior the sandwich covariance, and need a normal or flat prior
        without a `Hyper`.
    resolution : float, optional
        Each x then stands for the interval of this width around it. It is for one column.

    Attributes
    ----------
    basis : Basis
        As it was given, less any functions that the prior truncates.
    prior : Prior
        As it was given. With sampling weights, the normal prior that takes its place.
    n : float
        The number of observations by their weights. With sampling weights, the number that the likelihood is worth.
    resolution : float or None
        As it was given.

    See Also
    --------
    density : Chooses the basis and the prior, and gives the density itself with its bands.

    Examples
    --------
    >>> x = np.random.default_rng(0).beta(2, 5, size=500)
    >>> model = fl.LogDensity(x, basis=fl.bases.Cosine(3, (0, 1)), prior=fl.priors.Sobolev(2, 1))
    >>> model.names
    ['cosine[1]', 'cosine[2]', 'cosine[3]']
    >>> model.grad(fl.laplace(model).mode).round(3) + 0.0
    array([0., 0., 0.])
    """

    prior: Prior
    max_fourth_order = MAX_FOURTH_ORDER

    @serial_blas
    def __init__(
        self,
        x: ArrayLike,
        *,
        basis: Basis,
        prior: Prior,
        weights: ArrayLike | None = None,
        weight_kind: WeightKind | None = None,
        resolution: float | None = None,
    ) -> None:
        checks.instance("basis", basis, Basis, "fl.bases.Cosine(32, (0, 1))")
        checks.instance("prior", prior, Prior, "fl.priors.Sobolev(2, 10)")
        resolution = None if resolution is None else checks.between("resolution", resolution, 0)
        if resolution and basis.axis.dimensions > 1:
            raise ValueError(f"resolution={resolution:g} is for one column here. Leave it out, or use fl.density.")
        sample = read_sample(x, weights, basis, weight_kind=weight_kind)
        likelihood = Likelihood.of(sample, prior.restrict(basis), Rounding(resolution))
        if weight_kind == "sampling":
            unadjusted = self.from_likelihood(likelihood, prior)
            self._assemble(*unadjusted._sandwich_parts(sample))
        else:
            self._assemble(likelihood, prior)

    @classmethod
    def from_likelihood(
        cls, likelihood: Likelihood, prior: Prior, guess: Array | None = None, total_slopes: Array | None = None
    ) -> Self:
        """The model of summarised data, on a basis that the prior has already restricted. `guess` is near the mode.

        `total_slopes` come with sampling weights: see `with_sandwich_covariance`.
        """
        model = cls.__new__(cls)
        model._assemble(likelihood, prior, guess, total_slopes)
        return model

    def for_sampling_weights(self, sample: Sample) -> Self:
        """The model with the same mode and the sandwich covariance. `sample` is what this one was built from."""
        return self.from_likelihood(*self._sandwich_parts(sample))

    def _sandwich_parts(self, sample: Sample) -> tuple[Likelihood, Prior, Array, Array]:
        """The arguments of `from_likelihood` for the model with the sandwich covariance."""
        if self.hypers or not isinstance(self._form, GaussianForm):
            raise ValueError(
                f"weight_kind='sampling' needs a normal or flat prior without a Hyper, not {self.prior}. "
                "Give such a prior, or let fl.density choose the smoothness."
            )
        likelihood, optimum = mode_with_refinement(self.likelihood, self._form.compile(), self.start())
        if optimum.outcome != Outcome.CONVERGED:
            raise InferenceError(f"The weighted data have no posterior mode under {self.prior}. Use a stronger prior.")
        likelihood, form, slopes = with_sandwich_covariance(likelihood, self._form, optimum.point, sample)
        prior = Averaged(form, f"{self.prior}, adjusted for sampling weights")
        return likelihood, prior, optimum.point, slopes

    def _assemble(
        self, likelihood: Likelihood, prior: Prior, guess: Array | None = None, total_slopes: Array | None = None
    ) -> None:
        """Set every attribute. Both ways to build a model end here."""
        self._unchecked = likelihood  # on a rule that may still be too coarse
        self._guess = guess
        self.prior = prior
        self.total_slopes = total_slopes
        self.basis = likelihood.basis
        self.n = likelihood.total
        self.resolution = likelihood.placement.resolution
        self.coordinates = Coordinates.plain(self.basis.names)
        self.hypers = named_hypers(prior.hypers)
        self._form = identified_form(likelihood, prior.at_middle())
        gaussian_prior = isinstance(self._form, GaussianForm)
        exact_data = not likelihood.cells
        self.traits = Traits(
            proper=self._form.proper and total_slopes is None,  # a pseudo-likelihood gives no evidence
            known_shape=True,
            exact_derivatives=True,
            log_concave=exact_data and gaussian_prior,
            modes_are_near=gaussian_prior,
            funnel_free=True,
            linear_noise=exact_data,
            hmc_slowdown=1.0 if self.basis.axis.dimensions == 1 else JOINT_HMC_SLOWDOWN,
        )

    @cached_property
    @serial_blas
    def _likelihood_and_mode(self) -> tuple[Likelihood, Array]:
        """The likelihood on a rule that is accurate at the mode, and that mode, or zeros if none was found."""
        origin = np.zeros(self.basis.size)
        start = origin if self._guess is None else self._guess
        likelihood, optimum = mode_with_refinement(self._unchecked, self._form.compile(), start)
        return likelihood, optimum.point if optimum.outcome == Outcome.CONVERGED else origin

    @property
    def likelihood(self) -> Likelihood:
        """The likelihood, on a rule that is accurate at the mode."""
        return self._likelihood_and_mode[0]

    @property
    def log_constant(self) -> float:
        return self._unchecked.log_constant + self._form.log_constant

    def start(self, threads: int = 1) -> Array:
        return self._likelihood_and_mode[1]

    def target(self, threads: int = 1) -> Target:
        return Penalised(self.likelihood.target, self._form.compile())

    def log_joint(self, threads: int = 1) -> Target:
        form = identified_form(self._unchecked, self.prior)
        return plus_prior(Extended(self.likelihood.target, self.dim), list(self.hypers), form)

    @property
    def log_joint_constant(self) -> float:
        return self._unchecked.log_constant + identified_form(self._unchecked, self.prior).log_constant

    def given(self, values: Values) -> Self:
        return self.from_likelihood(self._unchecked, self.prior.at(values))

    def prior_precision(self, point: Array) -> Array:
        return self._form.compile().precision(point)

    def gaussian_prior(self) -> CompiledPrior | None:
        return self.prior.form(self.names, self.basis).compile() if isinstance(self._form, GaussianForm) else None

    def with_prior(self, prior: Prior) -> Self:
        if self.total_slopes is not None:
            raise ValueError("With sampling weights, another prior needs the data again. Build a new LogDensity.")
        if prior.restrict(self.basis).size != self.basis.size:
            raise ValueError(f"{prior} changes the basis, so it needs the data again. Build a new LogDensity.")
        return self.from_likelihood(self._unchecked, prior)

    def cumulants(self, point: Array) -> CumulantRows | None:
        rule = self.likelihood.rule
        most_entries = MAX_TABLE_ENTRIES if self.basis.tabulated else MAX_TENSOR_TABLE_ENTRIES
        if not self.traits.log_concave or rule.size * self.basis.size > most_entries:
            return None
        return self.likelihood.rows_if_exact(point)

    def identified(self, point: Array) -> Array:
        """Remove the level of the coefficients if neither the data nor the prior determine it, for `fl.theory`.

        Parameters
        ----------
        point : ndarray of shape (dim,)
            Coefficients of the basis.

        Returns
        -------
        ndarray of shape (dim,)
            Coefficients of the same density, at which the data's mean of basis(x) @ v is zero, as the posterior holds
            it. If the level is determined, they are `point` itself.
        """
        level = self.basis.level
        if level is None or not _needs_pin(self.prior.form(self.names, self.basis), self.basis):
            return point
        return point - self._unchecked.basis_sums @ point / self.n * level

    def refined(self, points: Array) -> Self:
        likelihood = refined_at(self.likelihood, self._coefficients(points))
        if likelihood is self.likelihood:
            return self
        model = copy.copy(self)
        model._likelihood_and_mode = (likelihood, self.start())
        return model

    def _coefficients(self, points: Array) -> Array:
        """These rows of coordinates, without any Hypers."""
        return np.ascontiguousarray(points[:, : self.basis.size])

    def derived(self, points: Array) -> Iterator[Array]:
        """The log density across the support, since bands are read from it."""
        points = self._coefficients(points)
        return probed_curves(self.likelihood, points, self.likelihood.partition.values(points))

    def mirrored_target(self, threads: int) -> MirroredLogDensity | None:
        if isinstance(self._form, GaussianForm):
            return MirroredLogDensity(self.likelihood, self._form, threads)
        return None

    def __repr__(self) -> str:
        return f"LogDensity(n={self.n:.10g}, basis={self.basis}, prior={self.prior})"


def identified_form(likelihood: Likelihood, prior: Prior) -> Form:
    """The prior, with the level of the coefficients pinned if neither it nor the data say anything about that.

    The pin holds the data's mean of basis(x) @ v at 0 +- n^-1/2. It is independent of the density and integrates to
    one, so it changes no band and no evidence, and it is as stiff as the likelihood, which suits a Cholesky factor.
    """
    form = prior.form(likelihood.basis.names, likelihood.basis)
    if _needs_pin(form, likelihood.basis):
        return form.with_rows(pin(likelihood), np.array([likelihood.basis.level]))
    return form


def pin(likelihood: Likelihood) -> Array:
    """The row that `identified_form` adds to the root of the prior's precision."""
    return likelihood.basis_sums[None] / math.sqrt(likelihood.total)


def _needs_pin(form: Form, basis: Basis) -> TypeGuard[GaussianForm]:
    return basis.level is not None and isinstance(form, GaussianForm) and form.ignores(basis.level)
