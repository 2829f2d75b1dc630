"""The generalised linear model, as the user and the engine see it. parts.py has what it is made of."""

import functools
import pkgutil
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastlap._core.targets.target import Prior as CompiledPrior
from fastlap._core.targets.target import Target
from fastlap._util import checks
from fastlap._util.threads import serial_blas, thread_count
from fastlap._util.types import Array
from fastlap._util.weights import WeightKind, copies_of, require_weight_kind
from fastlap.engine.cumulants.radial import RadialTerm
from fastlap.engine.cumulants.rows import CumulantRows, HasCumulants, SummedCumulants
from fastlap.engine.exact import ConditionallyNormal, HasExactPosterior
from fastlap.engine.hyperparameters.miller import HasLatentGammas, LatentGammas
from fastlap.engine.hyperparameters.standardisation import HasOwnScale
from fastlap.engine.laplace.local_gaussian import LocalGaussian
from fastlap.engine.laplace.mode_search import HasOtherStarts, Sources
from fastlap.engine.model.contract import Model
from fastlap.engine.model.protocols import ExplainsRefusals, HasSeparatePrior, ReadsOutsideData
from fastlap.engine.model.stand_in import HasStandIn, StandIn
from fastlap.engine.model.user_model import UserModel
from fastlap.engine.model.with_hypers import MAX_HYPERS, named_hypers
from fastlap.engine.propagation.sites import Factor, HasSites
from fastlap.engine.results.answers import Answer
from fastlap.engine.results.export import Observed
from fastlap.engine.results.laplace import Laplace
from fastlap.engine.results.posterior import HasObservations, ReviewsPosterior
from fastlap.families import Family, as_family
from fastlap.priors import Prior
from fastlap.priors.base import Values
from fastlap.regression.data.censoring import describe_censoring
from fastlap.regression.data.missing import Missing
from fastlap.regression.data.reading import RegressionData, is_mixed_formula, read, response_or_frame
from fastlap.regression.data.rows import Rows
from fastlap.regression.model import exact, funnel, higher_derivatives
from fastlap.regression.model.collapsed import CollapsedModel
from fastlap.regression.model.conflict import prior_conflict
from fastlap.regression.model.few_events import too_few_events
from fastlap.regression.model.latents import latent_gammas
from fastlap.regression.model.log_radial import LogRadialModel
from fastlap.regression.model.named_priors import GivenPrior
from fastlap.regression.model.other_modes import other_starts, sources_of_modes
from fastlap.regression.model.parts import Parts, assemble
from fastlap.regression.model.pointwise import Pointwise
from fastlap.regression.model.reweighting import with_less_weight

# `fit` checks the linear predictor at no more than this many rows. Each costs as much to check as a coefficient, and
# the rows are much alike. It is not critical.
CHECKED_ROWS = 12


class GLM(
    UserModel,
    HasSeparatePrior,
    ReadsOutsideData,
    HasCumulants,
    HasSites,
    HasExactPosterior,
    HasOtherStarts,
    HasStandIn,
    HasOwnScale,
    HasLatentGammas,
    HasObservations,
    ReviewsPosterior,
    ExplainsRefusals,
):
    """A generalised linear model, in which y depends on eta = X @ coefficients + offset through a family.

    `fl.glm` builds and fits one in a single call. Build it yourself to pass it to `fit`, `laplace`, `sample` or
    `empirical_bayes`, or to evaluate its log posterior.

    Parameters
    ----------
    X : array_like of shape (n, p), frame, sparse matrix, Dask collection or str
        The predictors, or a formula. The model keeps one copy of X. A sparse X stays sparse, a large float64 memmap is
        read where it lies, and Dask's data stay on the workers.
    y : array_like of shape (n,), or frame
        The response. For a binary family it may be text, booleans or categories of two levels, of which the second
        is the event. After a formula, this place may hold `data` instead.
    data : frame or dict of columns, optional
        Where a formula finds its columns.
    family : str or Family, default "gaussian"
        A name such as "binomial", or one of `fl.families`. A dispersion that it leaves open is the last coordinate.
    link : str, optional
        Another link than the family's usual one, such as "cloglog" for "binomial". Each family lists its own.
    prior : Prior or dict, optional
        The prior on the coefficients, intercept included. The default is a normal prior that yields to the data, and
        does not depend on how the columns are coded. Placing it takes a fit, which happens here. A dict gives priors to
        some coefficients or terms by name, and leaves the rest at the default.
    scale_prior : Prior or dict, optional
        For a formula with terms such as (1 | g) or s(x), the prior on each of their sds, such as
        `fl.priors.Gamma(1, 0.5)`, or a dict of them by name. The default is scaled to the data.
    offset : float, array_like of shape (n,) or str, optional
        What is added to the linear predictor, or the name of its column.
    weights : float, array_like of shape (n,) or str, optional
        The weight of each row, or the name of their column. A weight of zero removes the row.
    weight_kind : {"counts", "sampling"}, optional
        "counts" if a weight of 3 is three copies of the row, or "sampling" if weights are inverse chances of being
        sampled, on any scale. None means counts, but refuses fractional weights whose mean is far from 1.
    trials : int, array_like of shape (n,) or str, optional
        For a binary family, the number of trials in each row, or the name of their column. y then has the numbers of
        successes, or their proportions.
    censored : array_like of shape (n,) or str, optional
        For "weibull", "lognormal" and "gaussian": 0 or False where y is exact, 1 or True where the truth is above y,
        and -1 where it is below; or the name of such a column. This is the opposite of an event indicator.
    missing : {"raise", "drop"}, default "raise"
        What to do with a row that has a missing value in a column that the model uses. The printout counts any that
        are dropped.
    intercept : bool, default True
        Put a column of ones first, unless X has a constant column.
    threads : int, optional
        The most threads to use while the model is built. By default it uses every core.

    Attributes
    ----------
    family : Family
        The family, as an object even if it was given by name.
    prior : Prior
        The prior on the coefficients. A default one can be passed to another model of the same columns.
    n : float
        The number of observations, which is the sum of the weights. Sampling weights are scaled to a mean of 1.
    response : named tuple
        `y`, `trials`, `weights`, `offset` and `censored` at the rows of positive weight. On Dask it is only a summary.

    Raises
    ------
    ValueError
        If the data have a value that is missing or infinite, or that the family cannot produce.

    Examples
    --------
    At zero each of three outcomes has a probability of one half, and a flat prior adds nothing.

    >>> model = fl.GLM([-1, 0, 2], [0, 1, 1], family="binomial", prior=fl.priors.Flat())
    >>> model.names
    ['Intercept', 'x[0]']
    >>> float(np.exp(model.logp([0, 0])).round(3))
    0.125
    """

    prior: Prior

    @serial_blas
    def __init__(
        self,
        X: Any,
        y: Any = None,
        *,
        data: Any = None,
        family: Family | str = "gaussian",
        link: str | None = None,
        prior: GivenPrior = None,
        scale_prior: GivenPrior = None,
        offset: ArrayLike | None = None,
        weights: ArrayLike | None = None,
        weight_kind: WeightKind | None = None,
        trials: ArrayLike | None = None,
        censored: ArrayLike | None = None,
        missing: Missing = "raise",
        intercept: bool = True,
        threads: int | None = None,
    ) -> None:
        if scale_prior is not None:
            raise ValueError(
                f"scale_prior={scale_prior!r} is for the sds of terms such as (1 | g) and s(x), and this model has "
                "none. Leave it out, or add such a term to a formula."
            )
        threads = thread_count(threads)
        by_row = {"offset": offset, "weights": weights, "trials": trials, "censored": censored}
        data = read_arguments(X, y, data, family, link, prior, by_row, weight_kind, missing, intercept, threads)
        self._compose(assemble(data, data.family, prior, threads))

    @functools.wraps(__init__, assigned=())  # type: ignore[misc]  # which keeps the signature for help()
    def __new__(cls, X: Any = None, *arguments: Any, **options: Any) -> Any:
        if is_mixed_formula(X):  # that model is built on this one, and so cannot be imported here
            return pkgutil.resolve_name("fastlap.regression.mixed.model:MixedGLM")(X, *arguments, **options)
        return super().__new__(cls)

    @classmethod
    def _from_parts(cls, parts: Parts) -> Self:
        """A variant of a model, whose data have been read already."""
        model = cls.__new__(cls)
        model._compose(parts)
        return model

    def _compose(self, parts: Parts) -> None:
        self.parts = parts
        self.family = parts.family
        self.prior = parts.prior.public
        self.hypers = named_hypers(parts.dispersion.hypers, self.prior.hypers)
        self.coordinates = parts.coordinates()
        self.traits = parts.traits()
        self.n = parts.data.n
        self.response = parts.data.rows.response
        # What a result needs in order to predict.
        self.predictors = parts.data.predictors
        self.layout = parts.data.layout
        self.has_offset = parts.data.has_offset
        self.column_names = parts.data.column_names

    # The posterior.

    def target(self, threads: int = 1) -> Target:
        return self.parts.target(threads)

    def start(self, threads: int = 1) -> Array:
        return self.parts.start(threads)

    @property
    def log_constant(self) -> float:
        return self.parts.log_constant

    def derived(self, points: Array) -> Iterator[Array]:
        """The linear predictor at some rows, since predictions are read from it."""
        sample = self.layout.sample
        rows = sample[:: 1 + len(sample) // CHECKED_ROWS]
        is_combination = np.count_nonzero(rows, axis=1) > 1  # any other row repeats a coefficient
        yield rows[is_combination] @ points[:, : self.layout.p].T

    @property
    def is_normal(self) -> bool:
        return exact.is_normal(self.parts)

    def conditionally_normal(self, threads: int) -> ConditionallyNormal | None:
        return exact.conditionally_normal(self.parts, threads)

    def other_starts(self, threads: int = 1) -> list[Array]:
        return other_starts(self.parts, threads)

    def sources_of_modes(self, first: LocalGaussian) -> Sources:
        return sources_of_modes(self.parts, first)

    def stand_in(self, fixed: Model) -> StandIn | None:
        parts = self.parts
        if not parts.likelihood.is_probability:
            return None
        if self.family.separable and not self.traits.log_concave:
            return LogRadialModel.if_cone(self, fixed)
        if funnel.has_deep_funnel(parts) and parts.prior.is_gaussian and self.traits.proper and not self.hypers:
            return CollapsedModel.if_resolved(self, parts)
        return None

    # Its higher derivatives.

    def cumulants(self, point: Array) -> CumulantRows | SummedCumulants | None:
        return higher_derivatives.cumulants(self.parts, point)

    def radial_term(self, point: Array) -> RadialTerm | None:
        return higher_derivatives.radial_term(self.parts, point)

    def factors(self) -> list[Factor]:
        return higher_derivatives.factors(self.parts)

    # Its Hypers.

    def given(self, values: Values) -> Self:
        return self._from_parts(self.parts.given(values))

    def log_joint(self, threads: int = 1) -> Target:
        return self.parts.log_joint(list(self.hypers), threads)

    @property
    def log_joint_constant(self) -> float:
        return self.parts.log_joint_constant

    def with_scale_as_hyper(self) -> Self | None:
        parts = funnel.with_dispersion_as_hyper(self.parts) if len(self.hypers) < MAX_HYPERS else None
        return None if parts is None else self._from_parts(parts)

    def latent_gammas(self) -> LatentGammas | None:
        rows = self.parts.likelihood.design.rows
        if self.prior.hypers or not isinstance(rows, Rows):
            return None
        return latent_gammas(rows, self.family, self.coordinates.shear)

    # Its prior and its likelihood, apart.

    def with_prior(self, prior: Prior) -> Self:
        return self._from_parts(self.parts.with_prior(prior))

    def prior_precision(self, point: Array) -> Array:
        return self.parts.log_prior().precision(point)

    def gaussian_prior(self) -> CompiledPrior | None:
        return self.parts.log_prior() if self.parts.prior.is_gaussian and not self.parts.dispersion.names else None

    def score_variance(self, point: Array) -> Array | None:
        """Estimate the variance of the likelihood's gradient from the rows, for `fl.theory`.

        Parameters
        ----------
        point : ndarray of shape (dim,)
            Coefficients on the internal scale.

        Returns
        -------
        ndarray of shape (dim, dim) or None
            The sum of s s' over the scores s of the observations. It is None if the dispersion is inferred, or if the
            likelihood is not a plain product over the rows.
        """
        return self.parts.likelihood.score_variance(point)

    # Its rows.

    @property
    def owns_data(self) -> bool:
        rows = self.parts.data.rows
        return not rows.remote and rows.checksum is None

    def require_unchanged(self) -> None:
        if checksum := self.parts.data.rows.checksum:
            checksum.require_unchanged()

    def pointwise(self) -> Pointwise:
        """The log-likelihood, row by row."""
        self.require_unchanged()
        coordinates = self.coordinates.followed_by(self.hypers)
        return Pointwise(self._local_rows("log_likelihood"), self.family, coordinates, self.parts.data.weight_kind)

    def with_less_weight(self, row: int, amount: float) -> Self:
        """The same model and priors, with this much taken from the weight of one of the rows in `response`."""
        return self._from_parts(with_less_weight(self.parts, row, amount))

    def observation_count(self) -> int | None:
        data = self.parts.data
        return None if data.rows.remote else int(copies_of(self.response.weights, data.weight_kind).sum())

    def observations(self, draws: Array) -> Observed:
        return self.pointwise().observations(draws)

    def _local_rows(self, purpose: str) -> Rows:
        """The rows on the internal scale, for work that cannot be done on Dask."""
        rows = self.parts.likelihood.design.rows
        if not isinstance(rows, Rows):
            raise ValueError(f"{purpose} needs every row, and X is on Dask's workers. Fit X.compute() instead.")
        return rows

    # Its printout.

    def notes(self) -> list[str]:
        censoring = [describe_censoring(self.response)] if self.family.is_censored else []
        parts = self.parts
        return [
            parts.likelihood.describe(self.n),
            *parts.data.notes,
            *censoring,
            *super().notes(),
            *parts.dispersion.notes(),
        ]

    def remarks(self, laplace: Laplace | None, answer: Answer) -> list[str]:
        return prior_conflict(self.parts, self.names, laplace, answer)

    def cause_of_refusal(self) -> str | None:
        return too_few_events(self.parts, self.family, self.layout.p, self.traits.proper)

    def __repr__(self) -> str:
        return f"GLM(n={self.n:.10g}, dim={self.dim}, family={self.family})"


def read_arguments(
    X: Any,
    y: Any,
    data: Any,
    family: Family | str,
    link: str | None,
    prior: GivenPrior,
    by_row: dict[str, Any],
    weight_kind: WeightKind | None,
    missing: Missing,
    intercept: bool,
    threads: int,
) -> RegressionData:
    """Check the arguments of a `GLM`, and read its data."""
    family = as_family(family, link).with_censoring(by_row["censored"] is not None)
    require_weight_kind(weight_kind, by_row["weights"] is not None)
    if prior is not None and not isinstance(prior, Mapping):
        checks.instance("prior", prior, Prior, "fl.priors.Normal(2.5), or a dict of priors by name")
    return read(X, response_or_frame(X, y, data), by_row, weight_kind, missing, family, intercept, threads)
