"""IWMDE for the shape a of latent Gamma(a, rate a) variables, by the gamma approximation of Miller (2019).

A robit's noise has such precisions, with a = df / 2, and a negative binomial has such rates, with a = shape. Given N
of them, log u(a) = N (a log a - lgamma(a) - a) - a T, where T sums lambda - log lambda - 1.
"""

import numpy as np

from fastlap._util.types import Array
from fastlap.engine.hyperparameters.curves import Reweighted
from fastlap.engine.hyperparameters.transported import Working
from fastlap.engine.model.contract import Model
from fastlap.families import NegativeBinomial, Robit
from fastlap.regression.model.glm import GLM

MAX_LATENTS = 200  # beyond which they hold the shape so tightly that it is better to do without them
BLOCK_ENTRIES = 2**18
ROUNDS = 12


def has_gamma_shape(model: Model) -> bool:
    if not isinstance(model, GLM) or not isinstance(model.family, Robit | NegativeBinomial) or model.prior.hypers:
        return False
    if model.rows.remote:
        return False
    weights, trials = model.response.weights, model.response.trials
    return not (weights % 1).any() and 2 <= float(weights @ trials) <= MAX_LATENTS


class Latent(Reweighted):
    def __init__(self, working: Working, draws: Array, rng: np.random.Generator) -> None:
        from scipy.special import gammainc, gammaln, polygamma, psi

        guide, model = working.guide, working.guide.model
        assert isinstance(model, GLM)
        z, t = working.split(draws)
        self._points = guide.place(z, t)[0]
        guide.fixed.to_user_scale(self._points)
        self._ratio = 0.5 if isinstance(model.family, Robit) else 1.0
        self._count = n = float(model.response.weights @ model.response.trials)
        shapes, blocks = self._ratio * np.exp(t[:, 0]), 1 + int(n * len(draws)) // BLOCK_ENTRIES
        internal = model.shear.undo(np.pad(self._points, [(0, 0), (0, 1)]))[:, :-1]
        parts = zip(np.array_split(internal, blocks), np.array_split(shapes, blocks), strict=True)
        self._sums = sums = np.concatenate([_latent_sums(model, *part, rng) for part in parts])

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


def _latent_sums(model: GLM, points: Array, shapes: Array, rng: np.random.Generator) -> Array:
    """T for each draw, from latents drawn given the data."""
    response, copies = model.response, model.response.weights.astype(np.intp)
    matrix = model.local_rows("Miller's approximation").matrix
    eta = points @ matrix.read(0, matrix.blocks) + response.offset
    if isinstance(model.family, Robit):
        outcomes = (copies * np.array([response.y, response.trials - response.y])).astype(np.intp)
        signed = np.repeat(np.hstack([eta, -eta]), outcomes.ravel(), axis=1)
        logs = _log_precisions(signed.ravel(), np.repeat(shapes, signed.shape[1]), rng).reshape(signed.shape)
    else:
        y, eta = np.repeat(response.y, copies), np.repeat(eta, copies, axis=1)
        logs = _log_gammas(shapes[:, None] + y, rng) - np.logaddexp(np.log(shapes)[:, None], eta)
    return (np.expm1(logs) - logs).sum(axis=1)


def _log_precisions(eta: Array, shapes: Array, rng: np.random.Generator) -> Array:
    """Of density Gamma(lambda; a, a) Phi(eta sqrt(lambda)), by rejection. Below zero the proposal has Phi's decay."""
    from scipy.special import erfcx, ndtr

    result, left = np.empty(len(eta)), np.arange(len(eta))
    while len(left):
        x, a = eta[left], shapes[left]
        logs = _log_gammas(a, rng) - np.log(a + np.minimum(x, 0) ** 2 / 2)
        scores = x * np.exp(logs / 2)
        result[left] = logs
        left = left[rng.random(len(left)) > np.where(x > 0, ndtr(scores), erfcx(np.abs(scores) / 2**0.5))]
    return result


def _log_gammas(shapes: Array, rng: np.random.Generator) -> Array:
    """Through a shape one higher, since at a small one the draws underflow."""
    return np.log(rng.standard_gamma(shapes + 1)) - rng.standard_exponential(shapes.shape) / shapes
