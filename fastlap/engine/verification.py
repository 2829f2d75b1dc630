"""Holds a result to the model that the user meant.

An algorithm runs on a compiled target, which can differ from that model in two ways. Code compiled from a user's
function may not do what the Python does, and a quadrature may be too coarse where the posterior turns out to lie. Both
can be judged only at the result's draws, so the algorithm runs first, and runs again if need be. The same goes
for an exception from the user's function, which matters only if it was raised where the posterior has mass.
"""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from fastlap._core.optimise.newton import Optimum
from fastlap._util.types import Array
from fastlap.engine.model.contract import Model
from fastlap.engine.model.coordinates import Coordinates
from fastlap.engine.model.protocols import (
    RunsUserCode,
    SomeModel,
    refined,
    usable_threads,
)
from fastlap.engine.model.with_hypers import ConditionalModel, joint_posterior
from fastlap.engine.progress import tell
from fastlap.engine.results.draws import Draws
from fastlap.errors import InferenceError

Result = TypeVar("Result")

CHECKED_DRAWS = 64  # at which an approximate target is checked; each costs a finer evaluation

_under_way: ContextVar[Model | None] = ContextVar("the model of the run that is being verified", default=None)


@dataclass(frozen=True)
class Attempt(Generic[SomeModel, Result]):
    """A result, the model that gave it, and draws on the user's scale at which that model must be accurate."""

    result: Result
    model: SomeModel
    draws: Array


def verified_and_refined(
    model: SomeModel,
    threads: int | None,
    run: Callable[[SomeModel, int], Attempt[SomeModel, Result]],
    draws_of: Callable[[Result], Array],
) -> Result:
    """The result of `run(model, thread count)`, on a model that is fine enough at its draws, and `verified`."""

    def run_until_fine_enough() -> Result:
        count, current = usable_threads(model, threads), model
        while True:  # this ends, as refining a model without limit is an error
            attempt = run(current, count)
            current = refined(attempt.model, _thinned(attempt.draws))
            if current is attempt.model:
                return attempt.result

    return verified(model, run_until_fine_enough, draws_of)


def _thinned(draws: Array) -> Array:
    """At most CHECKED_DRAWS of them, evenly spaced."""
    return draws if len(draws) <= CHECKED_DRAWS else np.ascontiguousarray(draws[:: 1 + len(draws) // CHECKED_DRAWS])


def verified(model: Model, run: Callable[[], Result], draws_of: Callable[[Result], Array]) -> Result:
    """Return `run()`, which runs again by slower means if the model's compiled code differs from the user's.

    The model must be `prepared`. `draws_of` gives the result's draws on the user's scale, at which the code is
    compared, and by which the user's exceptions are judged. A refusal is verified too, at the points that it reached.
    """
    token = _under_way.set(model)
    try:
        return _run_until_it_holds(model, run, draws_of) if isinstance(model, RunsUserCode) else run()
    finally:
        _under_way.reset(token)


def expect_posterior_at(model: Model, points: Callable[[], Array]) -> None:
    """Say partway through a run where the posterior surely has mass, so that a bug in a user's function ends it early.

    `points` gives rows on this model's internal scale. It is called only if the function has raised an exception.
    A model of only some of the coordinates says nothing of the whole.
    """
    whole = _under_way.get()
    if isinstance(whole, RunsUserCode) and model.coordinates.dim == _joint_coordinates(whole).dim:
        whole.expect_posterior_at(lambda: model.parameters_at(points()))


def _run_until_it_holds(model: RunsUserCode, run: Callable[[], Result], draws_of: Callable[[Result], Array]) -> Result:
    while True:  # this ends, as the last resort is the user's code itself
        try:
            result = run()
        except InferenceError as refusal:
            if _holds(model, _points_reached(model, refusal.partial), refusal):
                raise
        except Exception as error:
            if not model.recovers_from(error):
                raise
        else:
            if _holds(model, draws_of(result)):
                return result
        tell(model.obstacle)


def _holds(model: RunsUserCode, points: Array, refusal: InferenceError | None = None) -> bool:
    if not model.verify_at(points):
        return False
    model.judge_exceptions(points, refusal)
    return True


def _joint_coordinates(model: Model) -> Coordinates:
    return (joint_posterior(model) if isinstance(model, ConditionalModel) else model).coordinates


def _points_reached(model: RunsUserCode, partial: Any) -> Array:
    """The points, on the user's scale, in what a refusal had computed."""
    coordinates = _joint_coordinates(model)
    if isinstance(partial, Draws):
        return partial.pooled
    if isinstance(partial, Optimum) and not coordinates.hypers:
        return coordinates.bounds.constrain(partial.point[None].copy())
    if isinstance(partial, np.ndarray) and partial.shape[1] == coordinates.dim:
        return partial
    return np.empty((0, coordinates.dim))
