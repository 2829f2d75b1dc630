"""The generalised linear model."""

import copy
import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastlap._core.optimise.newton import Optimum, Outcome, maximise
from fastlap._core.regression.likelihood import RegressionPrior
from fastlap._core.targets.hyper import EmbeddedPrior, Extended
from fastlap._core.targets.priors import GammaPrior
from fastlap._core.targets.target import Penalised, Target
from fastlap._core.targets.target import Prior as CompiledPrior
from fastlap._util import checks
from fastlap._util.lazy import cached_property
from fastlap._util.repeats import column_sum
from fastlap._util.threads import serial_blas, thread_count
from fastlap._util.types import Array
from fastlap._util.weights import WeightKind, copies_of, require_weight_kind
from fastlap.engine.cumulants.rows import CumulantRows, HasCumulants, SummedCumulants
from fastlap.engine.hyperparameters.miller import HasLatentGammas, LatentGammas
from fastlap.engine.hyperparameters.standardisation import HasOwnScale
from fastlap.engine.laplace.mode_search import HasOtherStarts
from fastlap.engine.model.contract import Model, Traits
from fastlap.engine.model.coordinates import Bounds, Coordinates, Shear
from fastlap.engine.model.protocols import HasSeparatePrior, ReadsOutsideData
from fastlap.engine.model.scaled_prior import plus_prior
from fastlap.engine.model.stand_in import HasStandIn, StandIn
from fastlap.engine.model.user_model import UserModel
from fastlap.engine.model.with_hypers import MAX_HYPERS, named_hypers
from fastlap.engine.results.answers import Answer
from fastlap.engine.results.export import Observed
from fastlap.engine.results.laplace import Laplace, laplace_at_optimum
from fastlap.engine.results.posterior import HasObservations, ReviewsPosterior
from fastlap.families import Family, as_family
from fastlap.priors import Flat, Hyper, Prior
from fastlap.priors.base import Form, Values
from fastlap.priors.gaussian import GaussianForm
from fastlap.regression.data.dask_rows import DaskRows
from fastlap.regression.data.design import Design
from fastlap.regression.data.reading import read
from fastlap.regression.data.rows import Rows
from fastlap.regression.default_prior.placement import DefaultPrior, place_default_prior
from fastlap.regression.model.approach import approach
from fastlap.regression.model.collapsed import CollapsedModel
from fastlap.regression.model.conflict import prior_conflict
from fastlap.regression.model.dispersion_range import least_sigma, upper_limit
from fastlap.regression.model.latents import latent_gammas
from fastlap.regression.model.log_radial import LogRadialModel
from fastlap.regression.model.pointwise import Pointwise
from fastlap.regression.model.sandwich import NormalLikelihood, require_no_hyper, sandwich


class GLM(
    UserModel,
    HasSeparatePrior,
    HasCumulants,
    HasOtherStarts,
    HasStandIn,
    HasOwnScale,
    HasLatentGammas,
    HasObservations,
    ReviewsPosterior,
    ReadsOutsideData,
):
    """A generalised linear model: y depends on eta = X @ coefficients + offset through a family.

    Parameters
    ----------
    X, y
        A matrix or frame of predictors and the response, or a formula and a frame. The model keeps one copy of X. A
        sparse X stays sparse, a large float64 memmap is read where it lies, and Dask's data stay on the workers.
    family
        A name such as "binomial", or one of `fl.families`. A dispersion that it leaves open is the last coordinate.
    prior
        On the coefficients, intercept included. The default is a normal prior that yields to the data, and does not
        depend on how the columns are coded. Placing it takes a fit, which happens here.
    offset, weights, trials
        Numbers, vectors or the names of columns.
    weight_kind
        "counts" if a weight of 3 is three copies of the row, or "sampling" if weights are inverse chances of being
        sampled, on any scale. None means counts, but refuses fractional weights whose mean is far from 1.
    intercept
        Put a column of ones first, unless X has a constant column.
    threads
        The most to use while the model is built.
    """

    prior: Prior
    _default: DefaultPrior | None = None  # the prior, if it is this model's own default
    _sandwich: NormalLikelihood | None = None  # which stands in for the rows' likelihood under sampling weights
    _dispersion_mean: float | None = None  # of the exponential prior, where a Hyper stands for an inferred dispersion

    @serial_blas
    def __init__(
        self,
        X: Any,
        y: Any,
        *,
        family: Family | str,
        prior: Prior | None = None,
        offset: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        weight_kind: WeightKind | None = None,
        trials: ArrayLike | None = None,
        intercept: bool = True,
        threads: int | None = None,
    ) -> None:
        self.family, self.has_offset, self.weight_kind = as_family(family), offset is not None, weight_kind
        require_weight_kind(weight_kind, weights is not None)
        if prior is not None:
            checks.instance("prior", prior, Prior, "fl.priors.Normal(2.5)")
        given = {"offset": offset, "weights": weights, "trials": trials}
        self.column_names = {name: value for name, value in given.items() if isinstance(value, str)}
        threads = thread_count(threads)
        self.predictors, self._given_rows, self.layout = read(X, y, given, weight_kind, self.family, intercept, threads)
        self.response = self._given_rows.response
        self.n = column_sum(self.response.weights)
        self._null_fit = self.family.null_fit(self.response, has_intercept=self.layout.intercept is not None)
        if prior is None:
            prior = self._place_default_prior(threads)
        else:
            self._design = Design.of(self._given_rows, Shear(), self.family, self.layout, self._null_fit, threads)
        self._set_coordinates(prior)
        if self.infers_dispersion and self.family.dispersion_levels_off:
            self._limit_dispersion_prior(threads)
        if weight_kind == "sampling":
            self._use_sandwich(threads)
        if self.rows.remote and not self.traits.remote:
            _ = self._likelihood_constant  # the last need of the workers

    @property
    def rows(self) -> Rows | DaskRows:
        """On the internal scale."""
        return self._design.rows

    @property
    def has_default_prior(self) -> bool:
        return self._default is not None

    def default_fit(self, threads: int) -> tuple[Self, Optimum]:
        """This model under the default prior, with any Hyper of the family's at its middle, and its mode."""
        model = copy.copy(self)
        model.family, model._dispersion_mean = self._fixed_family, None
        model._set_coordinates(self._default or model._place_default_prior(threads))
        return model, maximise(model.target(threads), model.start(threads))

    def _limit_dispersion_prior(self, threads: int) -> None:
        reference, optimum = self.default_fit(threads)
        precision = reference.prior_precision(optimum.point)[:-1, :-1]
        limit = upper_limit(reference._likelihood(threads), precision, optimum.point, self._null_fit.dispersion_mean)
        self._null_fit = self._null_fit._replace(dispersion=math.exp(optimum.point[-1]), dispersion_mean=limit)

    def _use_sandwich(self, threads: int) -> None:
        require_no_hyper(self.family)
        reference, optimum = self.default_fit(threads)
        assert reference._default
        rows, likelihood, prior = reference.rows, reference._likelihood(threads), reference._default
        normal = sandwich(rows, self.family, likelihood, optimum, prior, reference._null_fit.unit, threads)
        self._sandwich = normal.through(reference._design.recoding)
        self._set_coordinates(self.prior)

    def _place_default_prior(self, threads: int) -> DefaultPrior:
        self._default, self._design, self._null_fit = place_default_prior(
            self._given_rows, self.family, self.layout, self._null_fit, threads
        )
        return self._default

    @property
    def owns_data(self) -> bool:
        return not self.rows.remote and self._given_rows.checksum is None

    def require_unchanged(self) -> None:
        if self.rows.checksum:
            self.rows.checksum.require_unchanged()

    def local_rows(self, purpose: str) -> Rows:
        if not isinstance(self.rows, Rows):
            raise ValueError(f"{purpose} needs every row, and X is on Dask's workers. Fit X.compute() instead.")
        return self.rows

    def _set_coordinates(self, prior: Prior) -> None:
        layout, family = self.layout, self.family
        coefficients = ["Intercept"] * layout.added + self.predictors.names
        self.infers_dispersion = bool(family.dispersion_name and not (family.dispersion or family.hyper))
        self.prior = prior
        self.hypers = named_hypers({family.hyper: str(family.dispersion_name)} if family.hyper else {}, prior.hypers)
        self._fixed_family = family.with_dispersion(family.hyper.middle) if family.hyper else family
        self._form = self._default.internal if self._default else prior.at_middle().form(coefficients)

        names = [*coefficients, str(family.dispersion_name)] if self.infers_dispersion else coefficients
        units, bounds = np.ones(len(names)), Bounds.none(len(names))
        np.copyto(units[: layout.p], layout.sizes, where=layout.sizes > 0)
        if self.infers_dispersion:
            bounds = Bounds(np.append(bounds.lows[:-1], 0), bounds.highs)
        self.coordinates = Coordinates(names, self._design.recoding.followed_by(layout.shear), bounds, units)

        gaussian_prior, read = isinstance(self._form, GaussianForm), self._design.summary
        concave = bool(self._sandwich) or (family.log_concave and not self.infers_dispersion)
        canonical = family.canonical_link
        self.traits = Traits(
            proper=self._form.proper and not self._sandwich,  # a sandwich gives the data no probability
            known_shape=True,
            exact_derivatives=True,
            log_concave=concave and gaussian_prior,
            modes_are_near=gaussian_prior,
            funnel_free=concave and gaussian_prior,
            linear_noise=canonical and not (self.infers_dispersion or self._sandwich),
            nanoseconds=(len(names) if self._sandwich else read.n) * (family.nanoseconds_per_row + layout.p / 30),
            remote=read.remote and not self._sandwich,
        )

    def target(self, threads: int = 1) -> Target:
        return Penalised(self._likelihood(threads), self.log_prior())

    def log_joint(self, threads: int = 1) -> Target:
        if self.family.hyper:
            free = self._design.summary.likelihood(self.family, None, threads)
            joint: Target = Extended(free, self.dim, logged=True)
        else:
            joint = Extended(self._likelihood(threads), self.dim)
        if self._dispersion_mean:  # times the Hyper's log-uniform prior, this is exponential
            joint = Penalised(
                joint, EmbeddedPrior(GammaPrior(2, 1 / self._dispersion_mean, 1), self.dim, self.layout.p)
            )
        return plus_prior(joint, list(self.hypers), self._joint_form, self.log_prior, self._coefficient_prior)

    @property
    def _joint_form(self) -> Form:
        return self._default.internal if self._default else self.prior.form(self.names[: self.layout.p])

    @property
    def log_joint_constant(self) -> float:
        constant = self.rows.log_constant(self.family) + self._joint_form.log_constant + self._dispersion_constant
        if self._dispersion_mean and self.family.hyper:
            constant -= math.log(self._dispersion_mean) + self.family.hyper.log_constant
        return constant

    def start(self, threads: int = 1) -> Array:
        point = self._origin()
        if self._default:
            point[: self.layout.p] = self._default.start
        if self._default or self._sandwich:
            return point
        return approach(
            lambda every: Penalised(self._likelihood(threads, every), self.log_prior()),
            point,
            self._design.summary.n,
            self.traits.log_concave and self.traits.proper,
        )

    def _likelihood(self, threads: int, every: int = 1) -> Target:
        if self._sandwich:
            return self._sandwich.through(self._design.recoding.inverse).target()
        log_dispersion = None if self.infers_dispersion else math.log(self._fixed_family.dispersion or 1)
        return self._design.summary.likelihood(self._fixed_family, log_dispersion, threads, every)

    def given(self, values: Values) -> Self:
        family = self.family.with_dispersion(values[self.family.hyper]) if self.family.hyper else self.family
        return self._with(family, self.prior.at(values), self._dispersion_mean)

    def _with(self, family: Family, prior: Prior, dispersion_mean: float | None) -> Self:
        """Another model of the same rows."""
        model = copy.copy(self)
        vars(model).pop("_likelihood_constant", None)
        model.family, model._dispersion_mean = family, dispersion_mean
        model._set_coordinates(prior)
        return model

    def prior_precision(self, point: Array) -> Array:
        return self.log_prior().precision(point)

    def gaussian_prior(self) -> CompiledPrior | None:
        return self.log_prior() if isinstance(self._form, GaussianForm) and not self.infers_dispersion else None

    def with_prior(self, prior: Prior) -> Self:
        model = copy.copy(self)
        model._default = None
        if self.rows is not self._given_rows:
            model._design = Design.of(self._given_rows, Shear(), self.family, self.layout, self._null_fit, 1)
        model._set_coordinates(prior)
        return model

    def cumulants(self, point: Array) -> CumulantRows | SummedCumulants | None:
        if not self.family.cumulant_function or not isinstance(self._form, GaussianForm) or self._sandwich:
            return None
        return self.rows.cumulants(point, self.family.cumulant_function())

    def score_variance(self, point: Array) -> Array | None:
        return None if self.infers_dispersion or self._sandwich else self.rows.score_variance(self.family, point)

    def other_starts(self, threads: int = 1) -> list[Array]:
        """Where the prior and the data conflict, each has a mode: the prior's may blame the misfit on the noise."""
        if self._default:
            return []
        by_prior, flat = self._origin(), self.with_prior(Flat())
        by_prior[: self.layout.p] = self._form.mean
        by_prior[self.layout.intercept or 0] -= self._form.mean @ self._prior_shear()
        by_data = maximise(flat.target(threads), flat.start(threads), tolerance=0.01, max_iterations=20).point
        noisier = [
            by_prior + np.eye(1, len(by_prior), self.layout.p)[0] * step for step in (3, 8) if self.infers_dispersion
        ]
        return [by_prior, by_data, *noisier]

    @property
    def log_constant(self) -> float:
        return self._likelihood_constant + self._form.log_constant

    @cached_property
    def _likelihood_constant(self) -> float:
        return self.rows.log_constant(self._fixed_family) + self._dispersion_constant

    @property
    def _dispersion_constant(self) -> float:
        return -math.log(self._null_fit.dispersion_mean) if self.infers_dispersion else 0

    def stand_in(self, fixed: Model) -> StandIn | None:
        if self._sandwich:
            return None
        if self.family.separable and not self.traits.log_concave:
            return LogRadialModel.around(self, fixed)
        if self._has_funnel and isinstance(self._form, GaussianForm) and self.traits.proper and not self.hypers:
            rows, sigma_mean = self.local_rows("Sampling"), self._null_fit.dispersion_mean
            return CollapsedModel(self, rows, self.layout, self._form, self._prior_shear(), sigma_mean)
        return None

    def latent_gammas(self) -> LatentGammas | None:
        if self.prior.hypers or not isinstance(self.rows, Rows):
            return None
        return latent_gammas(self.rows, self.family, self.coordinates.shear)

    def remarks(self, laplace: Laplace | None, answer: Answer) -> list[str]:
        if self._default:
            return []
        return prior_conflict(self.names, self.layout, self.log_prior(), laplace, answer, self._fit_by_data_alone)

    def _fit_by_data_alone(self) -> tuple[Laplace, Array] | None:
        """The Laplace fit under the default prior, and that prior's precision."""
        reference, optimum = self.default_fit(1)
        if optimum.outcome != Outcome.CONVERGED:
            return None
        return laplace_at_optimum(reference, optimum), reference.prior_precision(optimum.point)

    def pointwise(self) -> Pointwise:
        self.require_unchanged()
        coordinates = self.coordinates.followed_by(self.hypers)
        return Pointwise(self.local_rows("log_likelihood"), self.family, coordinates, self.weight_kind)

    def observation_count(self) -> int | None:
        return None if self.rows.remote else int(copies_of(self.response.weights, self.weight_kind).sum())

    def observations(self, draws: Array) -> Observed:
        return self.pointwise().observations(draws)

    def with_scale_as_hyper(self) -> Self | None:
        small = self.infers_dispersion and self.rows.n <= 5000 and self.layout.p <= 300
        if not (small or self._has_funnel) or len(self.hypers) == MAX_HYPERS or self._sandwich:
            return None
        family, mean = copy.copy(self.family), self._null_fit.dispersion_mean
        family.hyper = Hyper(self._least_dispersion(), 30 * mean)  # next to none of the posterior is outside
        return self._with(family, self.prior, mean)

    def _least_dispersion(self) -> float:
        mean, spare = self._null_fit.dispersion_mean, self.n - self.layout.p
        if not self.family.least_squares or spare < 3:
            return 1e-4 * (mean if self.family.least_squares else min(mean, 1))
        squares = self._design.summary.likelihood(self.family, 0.0, 1)
        return least_sigma(squares, self._origin()[: self.layout.p], self.n, mean)

    @property
    def _has_funnel(self) -> bool:
        few = self.rows.n < 2 * self.layout.p + 10 and not self.rows.remote
        return self.family.least_squares and self.infers_dispersion and few

    def derived(self, points: Array) -> Iterator[Array]:
        """The linear predictor at some rows, since predictions are read from it."""
        rows = self.layout.sample[:: 1 + len(self.layout.sample) // 12]
        yield rows[np.count_nonzero(rows, axis=1) > 1] @ points[:, : self.layout.p].T

    def notes(self) -> list[str]:
        lines = [f"Family: {self.family}, on {self.n:.10g} observations", *super().notes()]
        if self._sandwich:
            lines[0] += " with sampling weights. The likelihood is normal, with the sandwich covariance"
        elif self.n != self.rows.n:
            lines[0] += f", as the weights of {self.rows.n} rows are read as counts"
        if self.infers_dispersion:
            lines.append(
                f"Prior on {self.names[self.layout.p]}: exponential with mean {self._null_fit.dispersion_mean:.4g}"
            )
        return lines

    def _origin(self) -> Array:
        """What the response alone suggests."""
        point = np.zeros(self.coordinates.dim)
        point[: self.layout.p] = self.layout.intercept_only(self._null_fit.level)
        if self.infers_dispersion:
            point[self.layout.p] = math.log(self._null_fit.dispersion)
        return point

    def log_prior(self, form: Form | None = None) -> RegressionPrior:
        """Compiled, on the internal scale and less its constant."""
        mean = self._null_fit.dispersion_mean if self.infers_dispersion else None
        return RegressionPrior((form or self._form).compile(), self.layout.intercept or 0, self._prior_shear(), mean)

    def _coefficient_prior(self, form: Form) -> RegressionPrior:
        """The same without the dispersion's."""
        return RegressionPrior(form.compile(), self.layout.intercept or 0, self._prior_shear(), None)

    def _prior_shear(self) -> Array:
        """What takes the internal intercept to the one that the prior is on."""
        return np.zeros(self.layout.p) if self._default else self.layout.shifts / -self.layout.constant

    def __repr__(self) -> str:
        return f"GLM(n={self.n:.10g}, dim={self.dim}, family={self.family})"
