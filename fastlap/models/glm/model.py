"""The generalised linear model."""

import copy
import math
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastlap import _checks
from fastlap._core.hyper import Extended, Term
from fastlap._core.matrix import ROWS_PER_BLOCK
from fastlap._core.newton import maximise
from fastlap._core.priors import GammaPrior
from fastlap._core.regression import RegressionPrior
from fastlap._core.target import Penalised, Target
from fastlap._core.target import Prior as CompiledPrior
from fastlap._lazy import cached_property
from fastlap._repeats import column_sum
from fastlap._threads import serial_blas, thread_count
from fastlap._types import Array
from fastlap.families import Binomial, Family, Gaussian, Poisson, Robit, as_family
from fastlap.models.base import MAX_HYPERS, Model
from fastlap.models.cumulants import CumulantRows, SummedCumulants
from fastlap.models.glm.approach import approach
from fastlap.models.glm.compressed import compress
from fastlap.models.glm.cone import Cone
from fastlap.models.glm.decoupled import Decoupled
from fastlap.models.glm.default_prior import DefaultPrior, Pilot, is_wide, leverage_prior, ridge_prior
from fastlap.models.glm.merged import merge_repeats
from fastlap.models.glm.reading import read
from fastlap.models.glm.recoding import recode
from fastlap.models.glm.rows import Rows
from fastlap.models.glm.shards import Shards
from fastlap.models.scaled_prior import plus_prior
from fastlap.models.scales import Bounds, Shear
from fastlap.models.weights import WeightKind, require_weight_kind
from fastlap.priors import Flat, Hyper, Prior
from fastlap.priors.base import Form
from fastlap.priors.gaussian import GaussianForm
from fastlap.priors.hyper import Values


class GLM(Model):
    """y depends on eta = X @ coefficients + offset through a `family`. `X, y` may also be a formula and a frame.

    `weights` are counts. `intercept` puts a column of ones first, unless X has a constant column. `prior` covers the
    coefficients, and by default is scaled to the data. A dispersion that the family leaves open is the last coordinate.
    The model keeps one copy of X, which it makes on up to `threads` threads. A sparse X stays sparse, a large float64
    memmap is read where it lies, and a Dask array or frame stays on the workers.
    """

    prior: Prior
    _default: DefaultPrior | None = None  # the prior, if it is this model's own default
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
        self.family, self.has_offset = as_family(family), offset is not None
        require_weight_kind(weight_kind, weights is not None)
        if prior is not None:
            _checks.instance("prior", prior, Prior, "fl.priors.Normal(2.5)")
        given = {"offset": offset, "weights": weights, "trials": trials}
        self.column_names = {name: value for name, value in given.items() if isinstance(value, str)}
        threads = thread_count(threads)
        self.predictors, self._given_rows, self.layout = read(X, y, given, self.family, intercept, threads)
        self.response = self._given_rows.response
        self.n, self.borrowed = column_sum(self.response.weights), self._given_rows.loan is not None
        self._guess = self.family.guess(self.response, centred=self.layout.intercept is not None)
        if prior is None:
            prior = self._default = self._place_default_prior(threads)
        else:
            self._use_rows(self._given_rows, Shear(), threads)
        self._set_coordinates(prior)
        if self.rows.remote and not self.remote:
            _ = self._likelihood_constant  # the last need of the workers

    def _use_rows(self, rows: Rows | Shards, recoding: Shear, threads: int) -> None:
        """`recoding` takes the coefficients of these rows to those of the given ones."""
        self.rows, self._recoding, p = rows, recoding, self.layout.p
        self._read = rows  # what the target reads: the rows, or fewer that have the same likelihood
        if isinstance(self.family, Gaussian) and (rows.remote or rows.n > 8 * max(p + 1, ROWS_PER_BLOCK)):
            self._read = compress(rows, self._intercept_only(), self.n, threads)
        if isinstance(self.family, Robit):
            self._read = merge_repeats(rows, self.layout.spreads)
        self.cost, self.remote = self._read.n * (self.family.cost + p / 30), self._read.remote

    def _place_default_prior(self, threads: int) -> DefaultPrior:
        """It also chooses the rows, whose columns are recoded if they are nearly collinear."""
        layout, family, centre = self.layout, self.family, self._intercept_only()
        if is_wide(family, self.response, layout):
            self._use_rows(self._given_rows, Shear(), threads)
            return ridge_prior(Pilot(self.rows, self._read, family, self._guess, threads), layout, centre, layout.shear)
        recoded = recode(self._given_rows, family, layout, threads)
        if layout.intercept is None and (constant := recoded.constant()) is not None:  # as in y ~ 0 + group
            self._guess = family.guess(self.response, centred=True)
            centre = self._guess.level * constant
        self._use_rows(recoded.rows, recoded.shear, threads)
        pilot = Pilot(self.rows, self._read, family, self._guess, threads)
        return leverage_prior(pilot, recoded, layout, centre, recoded.shear.followed_by(layout.shear))

    def require_unchanged(self) -> None:
        if self.rows.loan:
            self.rows.loan.require_unchanged()

    def local_rows(self, purpose: str) -> Rows:
        if not isinstance(self.rows, Rows):
            raise ValueError(f"{purpose} needs every row, and X is on Dask's workers. Fit X.compute() instead.")
        return self.rows

    def _set_coordinates(self, prior: Prior) -> None:
        layout, family = self.layout, self.family
        coefficients = ["Intercept"] * layout.added + self.predictors.names
        self.infers_dispersion = bool(family.dispersion_name and not (family.dispersion or family.hyper))
        super().__init__(coefficients + [str(family.dispersion_name)] * self.infers_dispersion)
        self.prior = prior
        self._form = self._default.internal if self._default else prior.form(coefficients)
        self.proper = self._form.proper
        self.far_modes = not isinstance(self._form, GaussianForm)
        self.funnel_free = self.log_concave = family.log_concave and not (self.infers_dispersion or self.far_modes)
        self.linear_noise = type(family) in (Binomial, Poisson, Gaussian) and not self.infers_dispersion

        self.shear = self._recoding.followed_by(layout.shear)
        np.copyto(self.units[: layout.p], layout.sizes, where=layout.sizes > 0)
        if self.infers_dispersion:
            self.bounds = Bounds(np.append(self.bounds.lows[:-1], 0), self.bounds.highs)
        self._append_hypers({family.hyper: str(family.dispersion_name)} if family.hyper else {}, self.prior.hypers)

    def target(self, threads: int = 1) -> Target:
        return self._over_hypers(threads) if self.hypers else Penalised(self._likelihood(threads), self._prior())

    def log_joint(self, threads: int = 1) -> Target:
        likelihood: Target = Extended(self._likelihood(threads), self.dim, logged=self.family.hyper is not None)
        if self._dispersion_mean:  # times the Hyper's log-uniform prior, this is exponential
            likelihood = Penalised(
                likelihood, Term(GammaPrior(2, 1 / self._dispersion_mean, 1), self.dim, self.layout.p)
            )
        names = self.names[: self.layout.p]
        return plus_prior(likelihood, self.hypers, self.prior, self._form, lambda prior: prior.form(names), self._prior)

    def start(self, threads: int = 1) -> Array:
        if self.hypers:
            return self._start_over_hypers(threads)
        point = self._origin()
        if self._default:
            point[: self.layout.p] = self._default.start
            if self.family.dispersion_name is None:  # placing the prior has found this very mode
                return point
        return approach(
            lambda every: Penalised(self._likelihood(threads, every), self._prior()),
            point,
            self._read.n,
            self.log_concave and self.proper,
        )

    def _likelihood(self, threads: int, every: int = 1) -> Target:
        free = self.infers_dispersion or self.family.hyper
        return self._read.likelihood(
            self.family, None if free else math.log(self.family.dispersion or 1), threads, every
        )

    def _at(self, values: Values) -> Self:
        family = self.family.at(values[self.family.hyper]) if self.family.hyper else self.family
        return self._with(family, self.prior.at(values), self._dispersion_mean)

    def _with(self, family: Family, prior: Prior, dispersion_mean: float | None) -> Self:
        """Another model of the same rows."""
        model = copy.copy(self)
        vars(model).pop("_likelihood_constant", None)
        model.family, model._dispersion_mean = family, dispersion_mean
        model._set_coordinates(prior)
        return model

    def prior_precision(self, point: Array) -> Array:
        return self._prior().precision(point)

    def gaussian_prior(self) -> CompiledPrior | None:
        return None if self.far_modes or self.infers_dispersion else self._prior()

    def with_prior(self, prior: Prior) -> Self:
        model = copy.copy(self)
        model._default = None
        if self.rows is not self._given_rows:
            model._use_rows(self._given_rows, Shear(), 1)
        model._set_coordinates(prior)
        return model

    def cumulant_rows(self, point: Array) -> CumulantRows | None:
        found = self.higher_terms(point)
        return found if isinstance(found, CumulantRows) else None

    def higher_terms(self, point: Array) -> CumulantRows | SummedCumulants | None:
        if type(self.family) not in (Binomial, Poisson) or self.far_modes:
            return None
        return self.rows.cumulants(point, logistic=isinstance(self.family, Binomial))

    def score_variance(self, point: Array) -> Array | None:
        return None if self.infers_dispersion else self.rows.score_variance(self.family, point)

    def other_starts(self, threads: int = 1) -> list[Array]:
        """Where the prior and the data conflict, each has a mode: the prior's may blame the misfit on the noise."""
        if self._default:
            return []
        by_prior, flat = self._origin(), self.with_prior(Flat())
        by_prior[: self.layout.p] = self._form.mean
        by_prior[self.layout.intercept or 0] -= self._form.mean @ self._prior_shear()
        by_data = maximise(flat.target(threads), flat.start(threads), tolerance=0.01, max_iterations=20).point
        noisier = [by_prior + np.eye(1, self.dim, self.dim - 1)[0] * step for step in (3, 8) if self.infers_dispersion]
        return [by_prior, by_data, *noisier]

    @property
    def log_constant(self) -> float:
        return self._likelihood_constant + self._form.log_constant + self._hyperprior_constant

    @cached_property
    def _likelihood_constant(self) -> float:
        dispersion_prior = -math.log(self._guess.dispersion_mean) if self.infers_dispersion else 0
        if self._dispersion_mean and self.family.hyper:
            dispersion_prior = -math.log(self._dispersion_mean) - self.family.hyper.log_constant
        return self.rows.log_constant(self.family) + dispersion_prior

    def for_sampling(self, fixed: Model | None = None) -> Model:
        if isinstance(self.family, Binomial) and not self.log_concave:
            return Cone.around(self, fixed or self)
        if self._has_funnel and isinstance(self._form, GaussianForm) and self.proper and not self.hypers:
            return Decoupled(self, self._form, self._prior_shear(), self._guess.dispersion_mean)
        return self

    def with_dispersion_as_hyper(self) -> Model:
        small = self.infers_dispersion and self.rows.n <= 5000 and self.layout.p <= 300
        if not (small or self._has_funnel) or len(self.hypers) == MAX_HYPERS:
            return self
        family, mean = copy.copy(self.family), self._guess.dispersion_mean
        family.hyper = Hyper(self._least_dispersion(), 30 * mean)  # next to none of the posterior is outside
        return self._with(family, self.prior, mean)

    def _least_dispersion(self) -> float:
        mean, spare = self._guess.dispersion_mean, self.n - self.layout.p
        if not isinstance(self.family, Gaussian) or spare < 3:
            return 1e-4 * (mean if isinstance(self.family, Gaussian) else 1)
        squares = self._read.likelihood(self.family, 0.0, 1)
        value, gradient, hessian = squares(self._origin()[: self.layout.p], 2)
        sizes = np.sqrt(-np.diagonal(hessian)) + 1e-300
        explained = gradient / sizes @ np.linalg.lstsq(-hessian / sizes / sizes[:, None], gradient / sizes)[0]
        residual = math.sqrt(max(-2 * value * (1 - 1e-12) - explained, 0) / self.n)
        return max(min(residual / 30, 1e-2 * mean), 1e-12 * mean)

    @property
    def _has_funnel(self) -> bool:
        few = self.rows.n < 2 * self.layout.p + 10 and not self.rows.remote
        return isinstance(self.family, Gaussian) and self.infers_dispersion and few

    def derived(self, points: Array) -> Iterator[Array]:
        """The linear predictor at some rows, since predictions are read from it."""
        rows = self.layout.sample[:: 1 + len(self.layout.sample) // 12]
        yield rows[np.count_nonzero(rows, axis=1) > 1] @ points[:, : self.layout.p].T

    def notes(self) -> list[str]:
        lines = [f"Family: {self.family}, on {self.n:.10g} observations", *super().notes()]
        if self.infers_dispersion:
            lines.append(
                f"Prior on {self.names[self.layout.p]}: exponential with mean {self._guess.dispersion_mean:.4g}"
            )
        return lines

    def _origin(self) -> Array:
        """What the response alone suggests."""
        point = np.zeros(self.dim)
        point[: self.layout.p] = self._intercept_only()
        if self.infers_dispersion:
            point[self.layout.p] = math.log(self._guess.dispersion)
        return point

    def _intercept_only(self) -> Array:
        coefficients = np.zeros(self.layout.p)
        if self.layout.intercept is not None:
            coefficients[self.layout.intercept] = self._guess.level / self.layout.constant
        return coefficients

    def _prior(self, form: Form | None = None, with_dispersion: bool = True) -> RegressionPrior:
        mean = self._guess.dispersion_mean if self.infers_dispersion and with_dispersion else None
        return RegressionPrior((form or self._form).compile(), self.layout.intercept or 0, self._prior_shear(), mean)

    def _prior_shear(self) -> Array:
        """What takes the internal intercept to the one that the prior is on."""
        return np.zeros(self.layout.p) if self._default else self.layout.shifts / -self.layout.constant

    def __repr__(self) -> str:
        return f"GLM(n={self.n:.10g}, dim={self.dim}, family={self.family})"
