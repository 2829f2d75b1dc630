"""The Laplace approximation."""

import math
from typing import Self

import numpy as np

from fastlap._core.optimise.newton import Optimum
from fastlap._util import checks
from fastlap._util.lazy import cached_property
from fastlap._util.linalg import LOG_2PI, unit_rows
from fastlap._util.record import Fields, Record
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array, Seed
from fastlap.engine.model.contract import Model
from fastlap.engine.model.coordinates import Coordinates
from fastlap.engine.model.precision import DensePrecision, Precision
from fastlap.engine.model.protocols import HasSeparatePrior, RunsUserCode, require_unchanged, unprepared
from fastlap.engine.results import records
from fastlap.engine.results.absent import needs_model
from fastlap.engine.results.named import NamedCoordinates
from fastlap.engine.results.table import Summary
from fastlap.engine.results.tails import tail_scores
from fastlap.errors import InferenceError


class Laplace(NamedCoordinates):
    """The Gaussian N(mode, cov) that matches a posterior's mode and its curvature there.

    It comes from `fl.laplace(model)`, or is the `laplace` of a fit. It is on the model's unconstrained scale, where a
    bounded coordinate is replaced by its log or logit. Each matrix is formed only when it is first asked for.

    Attributes
    ----------
    names : list of str
        The name of each coordinate.
    mode : ndarray of shape (dim,)
        Where the log posterior is highest.
    centre : ndarray of shape (dim,)
        The mode on the model's internal scale, on which its predictors are centred. It is for algorithms.
    internal_precision : Precision
        The Gaussian's precision on that scale.
    value : float
        The model's target at `centre`, which is the log posterior less a constant. It is NaN after loading.

    Examples
    --------
    >>> model = fl.GLM([[0.0], [1.0], [2.0], [3.0]], [1, 3, 4, 9], family="poisson", prior=fl.priors.Flat())
    >>> lap = fl.laplace(model)
    >>> lap.mode.round(2), lap.sd.round(2)
    (array([0.21, 0.66]), array([0.62, 0.26]))
    """

    def __init__(
        self,
        coordinates: Coordinates,
        centre: Array,
        internal_precision: Precision,
        model: Model | None = None,
        value: float = math.nan,
    ) -> None:
        self.coordinates = coordinates
        self.names = coordinates.names
        self.centre = centre
        self.internal_precision = internal_precision
        self.value = value
        self.mode = coordinates.shear.apply(centre)
        self._model = model

    @property
    def model(self) -> Model:
        """The model whose posterior this approximates. A loaded result has none, and raises an error."""
        if self._model is None:
            raise needs_model("`model`")
        return self._model

    @cached_property
    def sd(self) -> Array:
        """The standard deviation of each coordinate, of shape (dim,)."""
        variances = self.internal_precision.variances()
        if moved := self.coordinates.shear.moved:
            variances[moved] = np.square(self.loadings(unit_rows(moved, len(variances)))).sum(axis=1)
        return np.sqrt(variances)

    @cached_property
    @serial_blas
    def root(self) -> Array:
        """A square root of the covariance, of shape (dim, dim): `cov` is `root @ root.T`."""
        return self.coordinates.shear.apply(self.internal_precision.dense_root().T).T

    @cached_property
    def factor(self) -> Array:
        """The lower triangular root of the covariance on the model's internal scale, of shape (dim, dim).

        N(`centre`, `factor @ factor.T`) is this Gaussian on that scale.
        """
        return self.internal_precision.dense_root().copy()

    @cached_property
    @serial_blas
    def cov(self) -> Array:
        """The covariance matrix, of shape (dim, dim)."""
        return self.root @ self.root.T

    @cached_property
    @serial_blas
    def precision(self) -> Array:
        """The inverse of `cov`, which is minus the Hessian of the log posterior at the mode."""
        return -self.coordinates.shear.of_derivative(self.internal_hessian)

    @property
    @serial_blas
    def internal_hessian(self) -> Array:
        """The Hessian of the log posterior on the internal scale, formed anew from `internal_precision`."""
        whitened_axes = self.internal_precision.whiten(np.eye(self.coordinates.dim))
        return -(whitened_axes @ whitened_axes.T)

    @cached_property
    @serial_blas
    def log_evidence(self) -> float | None:
        """Laplace's approximation of the log marginal likelihood, or None under an improper prior."""
        if not self.model.traits.proper:
            return None
        log_volume = (self.coordinates.dim * LOG_2PI - self.internal_precision.log_determinant) / 2
        return self.value + self.model.log_constant + log_volume

    @cached_property
    @serial_blas
    def effective_dimension(self) -> float:
        """How many coordinates the data determine: tr(F cov), where F is the likelihood's part of the precision.

        It is `dim` for a model that cannot tell its prior from its likelihood.
        """
        dim = self.coordinates.dim
        if not isinstance(self.model, HasSeparatePrior):
            return float(dim)
        # With G the prior's part of the precision, (F + G) cov is the identity. So tr(F cov) = dim - tr(G cov).
        prior_precision = self.model.prior_precision(self.centre)  # a dense matrix, so this work is dense by nature
        return dim - float(np.vdot(prior_precision, self.internal_precision.dense_covariance()))

    @serial_blas
    def sample(self, size: int, rng: Seed = None) -> Array:
        """Draw from the Gaussian.

        Parameters
        ----------
        size : int
            The number of draws.
        rng : int, numpy.random.Generator or None
            A seed or a generator. None gives fresh draws each time.

        Returns
        -------
        ndarray of shape (size, dim)
            Independent draws, on the unconstrained scale.
        """
        shape = checks.count("size", size, 0), self.coordinates.dim
        checks.result_shape(f"size={size}", *shape)
        return self.mode + self.unwhiten(checks.generator(rng).standard_normal(shape))

    @serial_blas
    def unwhiten(self, scores: Array) -> Array:
        """Turn standard normal scores into deviations from the mode, as `scores @ root.T` does.

        Parameters
        ----------
        scores : ndarray of shape (dim,) or (rows, dim)
            Points at which this Gaussian is the standard one.

        Returns
        -------
        ndarray
            The deviations, of the same shape.
        """
        deviations = self.internal_precision.unwhiten(scores)
        return self.coordinates.shear.apply(deviations) if self.coordinates.shear.moves else deviations

    @serial_blas
    def loadings(self, contrasts: Array) -> Array:
        """Write linear functions of the coordinates in terms of standard normal scores, as `contrasts @ root` does.

        Parameters
        ----------
        contrasts : ndarray of shape (rows, dim)
            The coefficients of each function.

        Returns
        -------
        ndarray of shape (rows, dim)
            The length of each row is the sd of that function.
        """
        shear = self.coordinates.shear
        internal = shear.inverse.of_rows(contrasts) if shear.moves else contrasts
        return self.internal_precision.whiten_gradients(internal)

    def _estimates(self, tail: float) -> tuple[Array, Array, Array]:
        return self.mode, self.sd, self.mode[:, None] + np.outer(self.sd, tail_scores(tail))

    def _random_rows(self, size: int, rng: np.random.Generator) -> Array:
        return self.sample(size, rng)

    def _to_record(self) -> Fields:
        return {
            **self._gaussian_fields(),
            "shear": records.shear_fields(self.coordinates.shear),
            "bounds": records.bounds_fields(self.coordinates.bounds),
            "log_evidence": self.log_evidence,
            "effective_dimension": self.effective_dimension,
        }

    def _gaussian_fields(self) -> Fields:
        return {"centre": self.centre, "precision": records.precision_fields(self.internal_precision)}

    @classmethod
    def _from_record(cls, record: Record, names: list[str]) -> Self:
        dim = len(names)
        shear = records.read_shear(record, dim)
        bounds = records.read_bounds(record, dim)
        laplace = cls._from_gaussian_fields(record, Coordinates(names, shear, bounds, np.ones(dim)))
        # These two come from the model, so they are filled in and never computed.
        laplace.log_evidence = records.read_log_evidence(record)
        laplace.effective_dimension = record.number("effective_dimension")
        return laplace

    @classmethod
    def _from_gaussian_fields(cls, record: Record, coordinates: Coordinates) -> Self:
        precision = records.read_precision(record.record("precision"), coordinates.dim)
        laplace = cls(coordinates, record.array("centre", (coordinates.dim,)), precision)
        record.require(np.isfinite(laplace.mode).all(), "centre", "must give a finite mode")
        record.require(
            np.all(np.isfinite(laplace.sd) & (laplace.sd > 0)), "precision", "must give finite, positive sds"
        )
        return laplace

    def _repr_html_(self) -> str:
        columns = {"mode": (self.mode, ".4g"), "sd": (self.sd, ".3g")}
        return Summary.of(self.names, columns, ["On the unconstrained scale."], repr(self))._repr_html_()

    def __repr__(self) -> str:
        evidence = "None" if self.log_evidence is None else f"{self.log_evidence:.6g}"
        dimensions = f"dim={len(self.mode)}, effective_dimension={self.effective_dimension:.3g}"
        return f"Laplace({dimensions}, log_evidence={evidence})"


def precision_at_optimum(optimum: Optimum) -> Precision:
    """Minus the Hessian at the point where Newton's method converged."""
    try:
        return DensePrecision.from_hessian(optimum.hessian)
    except np.linalg.LinAlgError:
        raise InferenceError("The Hessian at the mode is singular to rounding. Use a stronger prior.") from None


def laplace_at_optimum(model: Model, optimum: Optimum, precision: Precision) -> Laplace:
    """The Gaussian of this precision, at the point where Newton's method converged."""
    laplace = Laplace(model.coordinates, optimum.point, precision, unprepared(model), optimum.value)
    if model.traits.remote:
        _ = laplace.log_evidence  # found now, so that it outlasts the cluster
    return laplace


def require_laplace(lap: object) -> None:
    """Raise an error unless this is a `Laplace` whose model and data are at hand, as they were when it was fitted."""
    if not isinstance(lap, Laplace):
        raise TypeError(
            f"lap must be the result of fl.laplace(model), or a fit's .laplace, not a {type(lap).__name__}."
        )
    if lap._model is None:
        raise needs_model("Examining lap")
    require_unchanged(lap.model)


def require_same_function(lap: Laplace) -> None:
    """Raise an error if a user's function has changed since the fit, as it does with the globals that it reads."""
    if isinstance(lap.model, RunsUserCode):
        lap.model.require_value(lap.centre, lap.value)
