"""Turns a result about a model's coordinates into one about its `Parameters`, with the names of their axes."""

from dataclasses import replace

import numpy as np

from fastlap._util.types import Array
from fastlap.engine.model.user_model import UserModel
from fastlap.engine.results.answers import Answer, Gaussian, Sampled, Weighted
from fastlap.engine.results.draws import Draws
from fastlap.engine.results.posterior import Posterior

GAUSSIAN_DRAWS = 16_000  # that stand for a Gaussian of the coordinates. They give a 2.5% quantile to 0.02 sd


def of_parameters(model: UserModel, posterior: Posterior, seed: int) -> Posterior:
    """Its `laplace` stays that of the coordinates."""
    if model.parameters is None and not model.axes:
        return posterior
    mode = None if posterior.mode is None else _at(model, posterior.mode[None])[0]
    answer = _mapped(model, posterior._answer, np.random.default_rng([seed, 2]))
    return Posterior(replace(posterior._data, names=model.names, answer=answer, mode=mode, axes=model.axes or {}))


def draws_of_parameters(model: UserModel, draws: Draws) -> Draws:
    if model.parameters is None and not model.axes:
        return draws
    values = _at(model, draws.pooled).reshape(*draws.values.shape[:2], -1)
    return replace(draws, values=values, names=model.names, axes=model.axes or {})


def _mapped(model: UserModel, answer: Answer, rng: np.random.Generator) -> Answer:
    if isinstance(answer, Sampled):
        return answer.with_draws(draws_of_parameters(model, answer.draws))
    if model.parameters is None:
        return answer
    if isinstance(answer, Weighted):
        return answer.with_draws(_at(model, answer.draws))
    assert isinstance(answer, Gaussian)
    draws, weights = _at(model, answer.sample(GAUSSIAN_DRAWS, rng)), np.full(GAUSSIAN_DRAWS, 1 / GAUSSIAN_DRAWS)
    return Weighted(draws, weights, 0.5, answer.log_evidence, None, answer.method)


def _at(model: UserModel, points: Array) -> Array:
    """Any Hypers stay last."""
    if model.parameters is None:
        return points
    own, hypers = np.hsplit(points, [model.coordinates.dim])
    return np.hstack([model.parameters.at(own), hypers])
