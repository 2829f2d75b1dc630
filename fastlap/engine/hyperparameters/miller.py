"""IWMDE for the shape a of latent Gamma(a, rate a) variables, by the gamma approximation of Miller (2019).

Given N of them, log u(a) = N (a log a - lgamma(a) - a) - a T, where T sums lambda - log lambda - 1.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlap._util.types import Array
from fastlap.engine.hyperparameters.reweighting import ReweightedDraws
from fastlap.engine.hyperparameters.standardised_posterior import WorkingPosterior
from fastlap.engine.model.with_hypers import WithHypers

FEWEST_LATENTS = 2  # w has a shape of about N / 2, and below one it has a pole at zero
MAX_LATENTS = 200  # beyond which they hold the shape so tightly that it is better to do without them
BLOCK_ENTRIES = 2**18  # latent variables that are drawn at a time: 2 MB
ROUNDS = 12  # of Miller's iteration, which settles in a few; one that has not only adds variance
LARGEST_MEAN_GROWTH = 1e3  # of w's mean in one round, which keeps its rate positive
LEAST_MASS = 1e-300  # of w within the range, which keeps its log finite


class LatentGammas(NamedTuple):
    """This `number` of latent variables, whose shape is `ratio` times a model's only Hyper.

    `sums(points, shapes, rng)` draws them given the data at each row of coordinates, on the user's scale, and gives T.
    """

    number: float
    ratio: float
    sums: Callable[[Array, Array, np.random.Generator], Array]


class HasLatentGammas(ABC):
    """A model that may be a mixture over gamma variables."""

    @abstractmethod
    def latent_gammas(self) -> LatentGammas | None:
        """None unless the model's only Hyper sets the shape of such variables."""


def usable_latent_gammas(model: WithHypers) -> LatentGammas | None:
    """The model's latent variables, if it has them in a number that suits this method."""
    found = model.conditional.latent_gammas() if isinstance(model.conditional, HasLatentGammas) else None
    return found if found is not None and FEWEST_LATENTS <= found.number <= MAX_LATENTS else None


class LatentGammaDraws(ReweightedDraws):
    """Draws of the coordinates and of T. Given T, the coordinates say nothing more of h, so they do not move."""

    def __init__(
        self,
        latents: LatentGammas,
        working: WorkingPosterior,
        draws: Array,
        effective_draws: float,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(effective_draws)
        self._ratio = latents.ratio
        self._number = latents.number
        standardisation = working.standardisation
        z, t = working.z_and_t(draws)
        self._points = standardisation.unstandardise(z, t)[0]
        standardisation.fixed.to_user_scale(self._points)

        shapes = self._shape(t[:, 0])
        blocks = 1 + int(latents.number * len(draws)) // BLOCK_ENTRIES
        parts = zip(np.array_split(self._points, blocks), np.array_split(shapes, blocks), strict=True)
        self._sums = np.concatenate([latents.sums(points, their_shapes, rng) for points, their_shapes in parts])
        ends = self._shape(np.array([standardisation.ranges.lows, standardisation.ranges.highs]))
        self._log_constants = self._log_w(shapes, ends) - self._log_u(shapes)

    def log_weights(self, t: Array) -> Array:
        return self._log_constants + self._log_u(self._shape(t))

    def points(self, t: Array) -> Array:
        return self._points.copy()

    def _shape(self, t: Array) -> Array:
        return self._ratio * np.exp(t)

    def _log_u(self, a: Array) -> Array:
        from scipy.special import gammaln

        return self._number * (a * np.log(a) - gammaln(a) - a) - a * self._sums

    def _log_w(self, shapes: Array, ends: Array) -> Array:
        """The log density of each draw's log a, under its gamma approximation cut off at the `ends` of the range."""
        from scipy.special import gammainc, gammaln, polygamma, psi

        # Gamma(order, rate) matches two derivatives of the conditional at its own mean. The working prior is 1 / a.
        n, sums = self._number, self._sums
        order, rate = np.full(len(sums), n / 2), sums
        for _ in range(ROUNDS):
            a = np.clip(order / rate, *ends)
            order = n * a * (a * polygamma(1, a) - 1)
            least_rate = (1 / LARGEST_MEAN_GROWTH) * order / a
            rate = np.maximum(sums + order / a - n * (np.log(a) - psi(a)), least_rate)
        below_low, below_high = gammainc(order, rate * ends)
        log_mass = np.log(np.maximum(below_high - below_low, LEAST_MASS))
        return order * np.log(rate * shapes) - rate * shapes - gammaln(order) - log_mass
