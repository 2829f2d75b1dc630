"""The multivariate normal, t, Wishart and inverse Wishart laws of scipy.stats."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special, stats

from fastlap._core.tape.cells import variable_mask
from fastlap._util.linalg import LOG_2PI
from fastlap.custom.recording.linear_algebra import covariance, systems
from fastlap.custom.recording.linear_algebra.covariance import Covariance
from fastlap.custom.recording.linear_algebra.layout import diagonal, diagonal_matrices
from fastlap.custom.recording.tape import Unsupported, current
from fastlap.custom.recording.traced import (
    TracedArray,
    array_or_number,
    as_array,
    call,
    cells_of,
    from_cells,
    method_rule,
    rule,
    varies,
)

# About what SciPy takes for a density of a small matrix, and for each n^3 of the eigenvectors of a large one.
SECONDS_PER_CALL = 5e-5
SECONDS_PER_CUBED_SIZE = 5e-10


class MultivariateLaw:
    """A frozen law whose parameters may be variables."""

    def logpdf(self, x: Any) -> Any:
        raise NotImplementedError

    def pdf(self, x: Any) -> Any:
        return np.exp(self.logpdf(x))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise Unsupported(f"{name} of a multivariate law cannot be recorded. Only logpdf and pdf can.")


class _Elliptical(MultivariateLaw):
    """A law whose density depends on the Mahalanobis distance from its centre."""

    def __init__(self, centre: Any, cov: Any, allow_singular: bool) -> None:
        if isinstance(cov, stats.Covariance):
            cov = _from_scipy(cov)
        if isinstance(cov, Covariance):
            self.dim, self._cov = cov.dim, cov
        else:
            cells = cells_of(1.0 if cov is None else cov)
            if centre is None:
                self.dim = len(cells) if cells.ndim > 1 else 1
            else:
                self.dim = cells_of(centre).size
            if centre is not None and self.dim > 1 and cells_of(centre).ndim != 1:
                raise ValueError(f"Array 'mean' must be a vector of length {self.dim}.")
            self._cov = covariance.from_array(cells, self.dim, allow_singular)
        self._centre = TracedArray(
            np.broadcast_to(cells_of(0.0 if centre is None else centre).ravel(), self.dim).copy()
        )
        current().python_seconds += SECONDS_PER_CALL + SECONDS_PER_CUBED_SIZE * self.dim**3

    def logpdf(self, x: Any) -> Any:
        points = cells_of(x)
        if points.ndim < 2:
            points = points.reshape(-1, 1) if self.dim == 1 else points.reshape(1, -1)
        missing = np.asarray((np.isnan(points) & ~variable_mask(points)).any(axis=-1))
        if missing.any():  # these must not reach the gradient, since the function may drop them
            complete = cells_of(self.logpdf(TracedArray(np.where(missing[..., None], 0.0, points))))
            return from_cells(np.where(missing.squeeze(), np.nan, complete))
        is_centred = points.shape[-1] == self.dim and (self._centre.cells == 0).all()
        deviations = TracedArray(points) if is_centred else TracedArray(points) - self._centre
        rows = deviations.reshape(-1, self.dim)
        result = self._of_rows(rows, np.sum(self._cov.whiten(rows) ** 2, axis=1))
        return result.reshape(points.shape[:-1]).squeeze()[()]

    def _of_rows(self, rows: Any, squared_distances: Any) -> Any:
        """The log density of each row of deviations from the centre."""
        raise NotImplementedError

    def _normal_log_density(self, squared_distances: Any) -> Any:
        return -0.5 * squared_distances - 0.5 * (self._cov.rank * LOG_2PI + self._cov.log_determinant)


def _from_scipy(cov: Any) -> Covariance:
    dim = cov.shape[-1]
    if cov.rank < dim:
        return covariance.from_array(np.asarray(cov.covariance, dtype=np.float64), dim, allow_singular=True)
    whitening = cov.whiten(np.eye(dim))
    return Covariance(dim, dim, float(cov.log_pdet), lambda rows: rows @ whitening)


class MultivariateNormal(_Elliptical):
    def __init__(self, mean: Any = None, cov: Any = 1, allow_singular: bool = False, seed: Any = None) -> None:
        super().__init__(mean, cov, allow_singular)
        self.mean = self._centre

    def _of_rows(self, rows: Any, squared_distances: Any) -> Any:
        cov, result = self._cov, self._normal_log_density(squared_distances)
        return result if cov.in_support is None else np.where(cov.in_support(rows), result, -np.inf)


class MultivariateT(_Elliptical):
    def __init__(
        self, loc: Any = None, shape: Any = 1, df: Any = 1, allow_singular: bool = False, seed: Any = None
    ) -> None:
        self.df = array_or_number(1 if df is None else df)
        if not self.df > 0:
            raise ValueError("'df' must be greater than zero.")
        super().__init__(loc, shape, allow_singular)

    def _of_rows(self, rows: Any, squared_distances: Any) -> Any:
        df, dim, log_determinant = self.df, self.dim, self._cov.log_determinant
        if not varies(df) and df == np.inf:
            return self._normal_log_density(squared_distances)
        gammas = call(special.gammaln, (df + dim) / 2) - call(special.gammaln, df / 2)
        log_constant = gammas - dim / 2 * np.log(df * math.pi) - log_determinant / 2
        return -(df + dim) / 2 * np.log1p(squared_distances / df) + log_constant


class Wishart(MultivariateLaw):
    def __init__(self, df: Any = None, scale: Any = None, seed: Any = None) -> None:
        cells = np.atleast_1d(cells_of(1.0 if scale is None else scale))
        cells = diagonal_matrices(cells) if cells.ndim == 1 else cells
        self.dim = len(cells)
        self.df = self.dim if df is None else array_or_number(df)
        if cells.shape != (self.dim, self.dim) or cells_of(self.df).ndim or self.df <= self.dim - 1:
            raise ValueError("The scale must be square, and the degrees of freedom a number above its size minus 1.")
        systems.check_finite(cells)
        self._factor = systems.cholesky(cells, lower=True)

    def logpdf(self, x: Any) -> Any:
        """Several matrices lie along the last axis of x."""
        matrices, dim = cells_of(x), self.dim
        current().python_seconds += SECONDS_PER_CALL
        if matrices.ndim < 2 and dim == 1:
            matrices = matrices.reshape(1, 1, -1)
        elif matrices.ndim < 2:
            matrices = diagonal_matrices(matrices if matrices.ndim else np.broadcast_to(matrices, dim))
        if matrices.ndim > 3 or matrices.shape[:2] != (dim, dim):
            raise ValueError(f"Quantiles have incompatible dimensions: should be {(dim, dim)}, got {matrices.shape}.")
        matrices = np.moveaxis(matrices, 2, 0) if matrices.ndim == 3 else matrices
        systems.check_finite(matrices)
        gammas = np.sum(call(special.gammaln, (self.df - as_array(np.arange(dim))) / 2))
        log_constant = -self.df * dim / 2 * math.log(2) - dim * (dim - 1) / 4 * math.log(math.pi) - gammas
        return as_array(self._log_kernel(matrices, systems.cholesky(matrices, lower=True)) + log_constant).squeeze()[()]

    def _log_kernel(self, matrices: Any, factors: Any) -> Any:
        trace = np.sum(TracedArray(diagonal(systems.solve_by_cholesky(self._factor, matrices))), -1)
        return (self.df - self.dim - 1) * _half_log_det(factors) - self.df * _half_log_det(self._factor) - trace / 2


class InverseWishart(Wishart):
    def _log_kernel(self, matrices: Any, factors: Any) -> Any:
        trace = np.sum(TracedArray(systems.solve_triangular(factors, self._factor, True, regular=True)) ** 2, (-2, -1))
        return self.df * _half_log_det(self._factor) - (self.df + self.dim + 1) * _half_log_det(factors) - trace / 2


def _half_log_det(factors: Any) -> Any:
    return np.sum(np.log(TracedArray(diagonal(factors))), -1)


@rule(stats.Covariance.from_cholesky)
def from_cholesky(cholesky: Any) -> Covariance:
    return covariance.from_cholesky(cells_of(cholesky).copy(order="K"))


@rule(stats.Covariance.from_diagonal)
def from_diagonal(diagonal: Any) -> Covariance:
    variances = as_array(diagonal).copy()
    if variances.ndim != 1 or np.any(variances <= 0):
        return covariance.from_array(cells_of(variances), len(variances), allow_singular=True)
    return covariance.from_variances(variances, len(variances))


@rule(stats.Covariance.from_precision)
def from_precision(precision: Any) -> Covariance:
    lower = systems.cholesky(cells_of(precision), lower=True)
    return Covariance(len(lower), len(lower), -2 * _half_log_det(lower), lambda rows: rows @ TracedArray(lower))


def _register(
    generator: Any,
    law: Callable[..., MultivariateLaw],
    unfrozen: Callable[..., MultivariateLaw],
    like: Callable[[Any], MultivariateLaw],
) -> None:
    """`law` takes the arguments of a frozen law, `unfrozen` those of a density, and `like` a frozen law of SciPy."""

    @method_rule(type(generator), "__call__")
    def freeze(real: Any, *args: Any, **kwargs: Any) -> Any:
        return law(*args, **kwargs)

    def density(name: str, real: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(unfrozen(*args, **kwargs), name)(x)

    def frozen_density(name: str, real: Any, x: Any) -> Any:
        return getattr(like(real), name)(x)

    for name in ("logpdf", "pdf"):
        method_rule(type(generator), name)(functools.partial(density, name))
        method_rule(type(generator()), name)(functools.partial(frozen_density, name))


_register(
    stats.multivariate_normal,
    MultivariateNormal,
    MultivariateNormal,
    lambda real: MultivariateNormal(real.mean, real.cov_object),
)
_register(
    stats.multivariate_t,
    MultivariateT,
    functools.partial(MultivariateT, allow_singular=True),
    lambda real: MultivariateT(real.loc, real.shape, real.df, allow_singular=True),
)
_register(stats.wishart, Wishart, Wishart, lambda real: Wishart(real.df, real.scale))
_register(stats.invwishart, InverseWishart, InverseWishart, lambda real: InverseWishart(real.df, real.scale))
