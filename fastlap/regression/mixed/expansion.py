"""The quadratic that stands in for a mixed model's likelihood. _core/mixed/surrogate.pyx has its formula.

Each row's slope and curvature are averaged over a normal linear predictor. At a fixed point that is the Gaussian
variational approximation, which is centred far better than Laplace's where the groups are small. With sds of zero it is
Laplace's.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.polynomial import hermite_e

from fastlap._core.mixed.surrogate import Surrogate
from fastlap._core.mixed.transported import Transported
from fastlap._core.regression.likelihood import RegressionPrior
from fastlap._core.targets.target import Prior as CompiledPrior
from fastlap._util.lazy import cached_property
from fastlap._util.linalg import LOG_2PI
from fastlap._util.types import Array, Indices
from fastlap.families.parameter import prior_terms
from fastlap.regression.mixed.scales import Scales
from fastlap.regression.mixed.structure import Structure
from fastlap.regression.model.parts import Parts

AT_MEAN = np.array([[0.0], [1.0]])
AVERAGING = np.array(hermite_e.hermegauss(5), np.float64) / np.array([[1], [math.sqrt(2 * math.pi)]])
POWER_STEP = 0.1  # in the log dispersion, over which the growth of the rows' information is measured
LEAST_POWER = 1e-3  # a slower growth is taken for none


class Terms(NamedTuple):
    """The arrays and numbers of a `Surrogate`."""

    gram: Array
    linear: Array
    cross: Array
    origin: Array
    prior_linear: Array
    prior_precision: Array
    centre: Array
    centre_slopes: Array
    centre_curvatures: Array
    mean_slopes: Array
    mean_term: float
    constant: float
    power: float


class Point(NamedTuple):
    """A latent point with its linear predictors, their sds or None for zeros, and the family's unknown parameters."""

    latent: Array
    predictors: Array
    sds: Array | None
    unknown: Array


@dataclass(frozen=True, eq=False)
class Problem:
    """A mixed model's posterior. The `parts` are those of its ordinary coefficients and its family."""

    parts: Parts
    structure: Structure
    scales: Scales

    @cached_property
    def parameters(self) -> Array:
        """The family's, with NaN for the unknown."""
        return self.parts.family.known_parameters

    @cached_property
    def unknown(self) -> Indices:
        return np.flatnonzero(np.isnan(self.parameters))

    @property
    def dim(self) -> int:
        """That of h."""
        return self.scales.dim + len(self.unknown)

    @property
    def is_exact(self) -> bool:
        """Whether any expansion is the likelihood and the prior themselves."""
        return self.parts.family.least_squares and self.parts.prior.is_gaussian

    @property
    def log_constant(self) -> float | None:
        """What makes the integral of a surrogate over h the evidence, or None under an improper prior."""
        if not self.parts.prior.form.proper:
            return None
        return self.parts.log_constant + self.scales.log_constant + self.structure.fixed * LOG_2PI / 2

    @cached_property
    def _priors(self) -> tuple[CompiledPrior, CompiledPrior]:
        """Those of the fixed coefficients and of h."""
        prior, terms = self.parts.prior, prior_terms([one.prior for one in self.parts.dispersion.coordinates])
        return prior.compile(prior.form), RegressionPrior(self.scales.compile(), 0, np.zeros(self.scales.dim), terms)

    def __reduce__(self) -> tuple[type, tuple[Parts, Structure, Scales]]:
        return Problem, (self.parts, self.structure, self.scales)

    def surrogate(self, terms: Terms) -> Surrogate:
        return Surrogate(self.structure.pattern, self.structure.covariances, self._priors[1], terms)

    def transported(self, surrogate: Surrogate) -> Transported:
        return Transported(self.structure.design, surrogate, self._priors[0], self.parameters)

    def log_prior(self, latent: Array) -> float:
        """That of the fixed coefficients."""
        return self._priors[0](latent[self.structure.effects :])[0]

    def on_user_scale(self, coefficients: Array, hs: Array) -> Array:
        """Rows of the coordinates that a fit names, from those of the internal coefficients and of h."""
        ordinary = np.hstack([coefficients, hs[:, self.scales.dim :]])
        self.parts.coordinates().to_user_scale(ordinary)
        return self.with_scales(ordinary, self.scales.on_user_scale(self.structure.covariances.roots(hs)))

    def with_scales(self, ordinary: Array, scales: Array) -> Array:
        """The scales come after the slopes, since a first cut is one of the family's parameters to the user."""
        slopes = self.structure.fixed - self.parts.family.has_cuts
        return np.concatenate([ordinary[..., :slopes], scales, ordinary[..., slopes:]], axis=-1)

    def derivatives(self, point: Point, order: int, threads: int) -> tuple[Array, Array]:
        """The rows' average slopes, curvatures and mixed derivatives, and the sums of `Design.expect`."""
        parameters = self.parameters.copy()
        parameters[self.unknown] = point.unknown
        sds, rule = (point.predictors, AT_MEAN) if point.sds is None else (point.sds, AVERAGING)
        return self.structure.expect(point.predictors, sds, rule, parameters, order, threads)

    def expand(self, point: Point, threads: int, found: tuple[Array, Array] | None = None) -> Terms:
        """The quadratic around a point. Its `derivatives` may have been `found` already, to the highest order."""
        structure, unknown, count = self.structure, self.unknown, len(self.parameters)
        rows, sums = found or self.derivatives(point, self.highest_order, threads)
        slopes, weights = rows[0], np.maximum(-rows[1], 0)
        value, gradient = sums[0], sums[1 + unknown]
        hessian = sums[1 + count :].reshape(count, count)[unknown][:, unknown]
        hessian += np.tril(hessian, -1).T - np.triu(hessian, 1)
        mixed, power = rows[2 + unknown], 0.0
        if self.parts.family.infers_dispersion:
            own = structure.design.dispersion_terms(point.unknown[-1])
            value, gradient[-1], hessian[-1, -1] = value + own[0], gradient[-1] + own[1], hessian[-1, -1] + own[2]
            power = self._power(point, weights, threads)
            mixed[-1] -= power * slopes

        origin, effects = point.latent[structure.effects :], point.latent.copy()
        effects[structure.effects :] = 0
        means = structure.predictors(effects, threads) - structure.offsets
        linear = structure.sums(np.vstack([slopes + weights * means, mixed]), threads)
        squares = weights @ (np.square(means) - (0 if point.sds is None else np.square(point.sds)))
        prior_value, prior_gradient, prior_hessian = self._priors[0](origin)
        return Terms(
            gram=structure.gram(weights, threads),
            linear=linear[0],
            cross=linear[1:],
            origin=origin,
            prior_linear=prior_gradient,
            prior_precision=-prior_hessian if self.parts.prior.is_gaussian else _positive_part(-prior_hessian),
            centre=point.unknown,
            centre_slopes=gradient,
            centre_curvatures=np.ascontiguousarray(hessian),
            mean_slopes=mixed @ means,
            mean_term=float(slopes @ means + squares / 2),
            constant=float(value + prior_value),
            power=power,
        )

    @property
    def highest_order(self) -> int:
        """Of the derivatives in the family's parameters that an expansion takes."""
        return 2 if len(self.unknown) else 0

    def _power(self, point: Point, weights: Array, threads: int) -> float:
        if self.parts.family.least_squares:
            return -2.0
        moved = point._replace(unknown=point.unknown + POWER_STEP * np.eye(len(self.unknown))[-1])
        with np.errstate(all="ignore"):
            power = np.log(np.maximum(-self.derivatives(moved, 0, threads)[0][1], 0).sum() / weights.sum()) / POWER_STEP
        return float(power) if LEAST_POWER < abs(power) < np.inf else 0.0


def _positive_part(matrix: Array) -> Array:
    """A symmetric matrix without its negative curvature, in whatever units its coordinates have."""
    sizes = np.sqrt(np.abs(matrix.diagonal()))
    scales = np.outer(sizes, sizes)
    values, vectors = np.linalg.eigh(np.divide(matrix, scales, out=np.zeros_like(matrix), where=scales > 0))
    return (vectors * np.maximum(values, 0)) @ vectors.T * scales
