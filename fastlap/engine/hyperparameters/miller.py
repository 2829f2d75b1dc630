"""IWMDE for the shape a of latent Gamma(a, rate a) variables, by the gamma approximation of Miller (2019).

Given N of them, log u(a) = N (a log a - lgamma(a) - a) - a T, where T sums lambda - log lambda - 1.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastlap._util.types import Array
from fastlap.engine.hyperparameters.reweighting import Reweighted
from fastlap.engine.hyperparameters.standardised_posterior import Working
from fastlap.engine.model.with_hypers import WithHypers

MAX_LATENTS = 200  # beyond which they hold the shape so tightly that it is better to do without them
BLOCK_ENTRIES = 2**18
ROUNDS = 12


class LatentGammas(NamedTuple):
    """This `number` of latent variables, whose shape is `ratio` times a model's only Hyper.

    `sums(points, shapes, rng)` draws them given the data at each row of coordinates, on the user's scale, and gives T.
    """

    number: float
    ratio: float
    sums: Callable[[Array, Array, np.random.Generator], Array]


class HasLatentGammas(ABC):
    @abstractmethod
    def latent_gammas(self) -> LatentGammas | None:
        """None unless the model's only Hyper sets the shape of such variables."""


def few_latent_gammas(model: WithHypers) -> LatentGammas | None:
    found = model.conditional.latent_gammas() if isinstance(model.conditional, HasLatentGammas) else None
    return found if found and 2 <= found.number <= MAX_LATENTS else None


class Latent(Reweighted):
    def __init__(self, latents: LatentGammas, working: Working, draws: Array, rng: np.random.Generator) -> None:
        from scipy.special import gammainc, gammaln, polygamma, psi

        guide = working.guide
        z, t = working.split(draws)
        self._points = guide.place(z, t)[0]
        guide.fixed.to_user_scale(self._points)
        self._ratio = latents.ratio
        self._count = n = latents.number
        shapes, blocks = self._ratio * np.exp(t[:, 0]), 1 + int(n * len(draws)) // BLOCK_ENTRIES
        parts = zip(np.array_split(self._points, blocks), np.array_split(shapes, blocks), strict=True)
        self._sums = sums = np.concatenate([latents.sums(*part, rng) for part in parts])

        # Gamma(order, rate) matches two derivatives at its own mean. The working prior is 1 / a.
        order, rate, ends = np.full(len(sums), n / 2), sums, self._ratio * np.exp([guide.box.lows, guide.box.highs])
        for _ in range(ROUNDS):
            a = np.clip(order / rate, *ends)
            order = n * a * (a * polygamma(1, a) - 1)
            rate = np.maximum(sums + order / a - n * (np.log(a) - psi(a)), 1e-3 * order / a)
        mass = np.diff(gammainc(order, rate * ends), axis=0)[0]
        log_w = order * np.log(rate * shapes) - rate * shapes - gammaln(order) - np.log(np.maximum(mass, 1e-300))
        self._log_constants = log_w - self._log_u(shapes)

    def log_weights(self, t: Array) -> Array:
        return self._log_constants + self._log_u(self._ratio * np.exp(t))

    def points(self, t: Array) -> Array:
        return self._points.copy()

    def _log_u(self, a: Array) -> Array:
        from scipy.special import gammaln

        return self._count * (a * np.log(a) - gammaln(a) - a) - a * self._sums
