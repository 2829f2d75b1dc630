"""Holds a result that came from compiled code to the user's Python function."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from fastlap._core.optimise.newton import Optimum
from fastlap._util.types import Array
from fastlap.engine.model.contract import Model
from fastlap.engine.model.protocols import RunsUserCode
from fastlap.engine.model.with_hypers import ConditionalModel, joint_posterior
from fastlap.engine.results.draws import Draws
from fastlap.errors import InferenceError

Result = TypeVar("Result")


def verified(model: Model, run: Callable[[], Result], draws_of: Callable[[Result], Array]) -> Result:
    """Return `run()`, or run it again in Python if the model's compiled code differs from that at the result's draws.

    `draws_of` gives those on the user's scale. A refusal is verified too, at the points that it reached.
    """
    if not isinstance(model, RunsUserCode):
        return run()
    try:
        result = run()
    except InferenceError as error:
        if model.verify_at(_points_reached(model, error.partial)):
            raise
    else:
        if model.verify_at(draws_of(result)):
            return result
    return run()


def _points_reached(model: Model, partial: Any) -> Array:
    coordinates = (joint_posterior(model) if isinstance(model, ConditionalModel) else model).coordinates
    if isinstance(partial, Draws):
        return partial.pooled
    if isinstance(partial, Optimum) and not coordinates.hypers:
        return coordinates.bounds.constrain(partial.point[None].copy())
    if isinstance(partial, np.ndarray) and partial.shape[1] == coordinates.dim:
        return partial
    return np.empty((0, coordinates.dim))
