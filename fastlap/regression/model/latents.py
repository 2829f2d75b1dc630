"""The gamma variables that are latent in some families, for Miller's approximation.

A robit's noise has such precisions, with shape df / 2, and a negative binomial has such rates, with its own shape.
"""

from functools import partial

import numpy as np

from fastlap._util.types import Array
from fastlap.engine.hyperparameters.miller import LatentGammas
from fastlap.engine.model.coordinates import Shear
from fastlap.families import Family, NegativeBinomial, Robit
from fastlap.regression.data.rows import Rows


def latent_gammas(rows: Rows, family: Family, shear: Shear) -> LatentGammas | None:
    weights, trials = rows.response.weights, rows.response.trials
    if not isinstance(family, Robit | NegativeBinomial) or (weights % 1).any():
        return None
    ratio = 0.5 if isinstance(family, Robit) else 1.0
    return LatentGammas(float(weights @ trials), ratio, partial(_latent_sums, rows, family, shear))


def _latent_sums(
    rows: Rows, family: Family, shear: Shear, points: Array, shapes: Array, rng: np.random.Generator
) -> Array:
    """T for each draw, from latents drawn given the data."""
    response, copies = rows.response, rows.response.weights.astype(np.intp)
    matrix = rows.matrix
    eta = shear.undo(points) @ matrix.read(0, matrix.blocks) + response.offset
    if isinstance(family, Robit):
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
