"""What the posteriors over smooth densities of one column and of several have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from fastlap._util.lazy import cached_property
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array
from fastlap.bases import Basis
from fastlap.bases.rules import Rule
from fastlap.densities.results.contract import QUESTION_DRAWS, Distribution, Ensemble
from fastlap.densities.results.estimates import Modes
from fastlap.densities.results.smooth.bands import BandDraws, Bands
from fastlap.densities.results.smooth.distributions import SmoothDistribution, log_densities_of_x
from fastlap.densities.results.smooth.integrals import LogDensities
from fastlap.densities.results.smooth.peaks import smooth_modes
from fastlap.engine.results.answers import Weighted
from fastlap.engine.results.posterior import PosteriorData


class CoefficientDraws(ABC):
    """Posterior draws of a basis's coefficients. They are made only when a band or a question needs them."""

    is_marginal = False  # a marginal keeps the model's tails, so that its answers agree with the joint density's

    @abstractmethod
    def unweighted(self) -> Array:
        """A row for each draw."""

    def weighted(self) -> tuple[Array, Array | None, Array | None]:
        """The draws that suit a band best; their log partitions, if those are known; and their weights, if any."""
        return self.unweighted(), None, None


class AnswerDraws(CoefficientDraws):
    """The first `size` coordinates of a posterior. Any others are Hypers.

    `log_normalisers` are the log partitions of its importance draws, if it has those and they are known.
    """

    def __init__(self, posterior: PosteriorData, size: int, log_normalisers: Array | None) -> None:
        self._posterior = posterior
        self._size = size
        self._log_normalisers = log_normalisers

    def unweighted(self) -> Array:
        return np.ascontiguousarray(self._posterior.answer.points[:, : self._size])

    def weighted(self) -> tuple[Array, Array | None, Array | None]:
        """Importance draws keep their weights, as resampling would waste those that were aimed at the tails."""
        if isinstance(answer := self._posterior.answer, Weighted):
            return answer.draws[:, : self._size], self._log_normalisers, answer.weights
        return super().weighted()


class SmoothEnsemble(Ensemble):
    """Log densities that are sums of the functions in a `basis`, normalised by a quadrature `rule`.

    The fitted one has the coefficients `mode`. Nothing here needs the model or the data.
    """

    def __init__(self, basis: Basis, rule: Rule, mode: Array, draws: CoefficientDraws) -> None:
        self.basis = basis
        self.space = basis.axis
        self.rule = rule
        self.mode = mode
        self._draws = draws

    @abstractmethod
    def _distribution(self, v: Array, log_partition: float) -> SmoothDistribution:
        """The density with these coefficients."""

    @abstractmethod
    def _band_grid(self) -> Array:
        """The u at which a simultaneous band must hold the curves."""

    @abstractmethod
    def _mode_breaks(self) -> list[Array]:
        """The ends of the cells in which to look for modes, along each axis."""

    def log_partitions(self, coefficients: Array) -> Array:
        """The log of the normalising constant, for each row."""
        return self.basis.partition(self.rule).values(coefficients)

    @cached_property
    @serial_blas
    def mode_log_partition(self) -> float:
        return float(self.log_partitions(self.mode[None])[0])

    @cached_property
    @serial_blas
    def densities(self) -> LogDensities:
        """The fitted density, followed by the draws that answer questions."""
        draws = self._draws.unweighted()
        chosen = np.linspace(0, len(draws) - 1, min(len(draws), QUESTION_DRAWS)).astype(int)
        coefficients = np.vstack([self.mode, draws[chosen]])
        return LogDensities(self.basis, coefficients, self.log_partitions(coefficients))

    def distributions(self) -> Iterator[Distribution]:
        return map(self._distribution, self.densities.coefficients, self.densities.log_partitions)

    def band(self, x: Array, level: float, simultaneous: bool) -> Array:
        return self.band_from(self._bands, x, level, simultaneous)

    def band_draws(self) -> BandDraws:
        coefficients, log_partitions, weights = self._draws.weighted()
        if log_partitions is None:
            log_partitions = self.log_partitions(coefficients)
        return BandDraws(coefficients, log_partitions, weights)

    def bands_of(self, draws: BandDraws) -> Bands:
        return Bands(self.basis, self._band_grid(), draws)

    def band_from(self, bands: Bands, x: Array, level: float, simultaneous: bool) -> Array:
        """One of these bands for the log density of u, as a band for the density of x."""
        of_u = bands.simultaneous if simultaneous else bands.pointwise
        return np.exp(log_densities_of_x(self.space, x, lambda u: of_u(u, level), leading=(2,)))

    def modes(self, prominence: float, level: float) -> Modes:
        return smooth_modes(self.densities, self._mode_breaks(), prominence, level)

    def log_likelihoods(self, x: Array, draws: Array) -> Array:
        coefficients = np.ascontiguousarray(draws[:, : self.basis.size])
        table = self.basis.series(self.space.to_unit(x), np.ascontiguousarray(coefficients.T)).T
        table += self.space.log_slope(x)
        table -= self.log_partitions(coefficients)[:, None]
        return table

    @cached_property
    def _bands(self) -> Bands:
        return self.bands_of(self.band_draws())
