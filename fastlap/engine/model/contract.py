"""What the algorithms may ask of any model.

What only some models offer is a small abstract class beside the algorithm that uses it. docs/architecture.md lists
those.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fastlap._core.targets.differences import Differenced
from fastlap._core.targets.target import Target
from fastlap._util.types import Array
from fastlap.engine.model.coordinates import Coordinates


@dataclass(frozen=True)
class Traits:
    """What is known of a posterior before it is explored. The defaults claim nothing, which is safe but slow.

    Attributes
    ----------
    proper
        The prior is normalised and the target keeps every constant, so there is an evidence.
    known_shape
        The log density is smooth and finite, and its form is known. It has none of the kinks, spikes, shoulders or
        symmetries that an arbitrary function can have, and does not diverge at a bound.
    curved_ridge
        Although its shape is known, it may lie along a thin and curved ridge.
    exact_derivatives
        The target has a Hessian that is cheap and accurate in every direction.
    log_concave
        So the posterior has one mode.
    modes_are_near
        No other mode lies far out along an axis, as one can under heavy tails.
    funnel_free
        The posterior has a mode if it is proper, and a divergent move only means a steep wall.
    linear_noise
        The data enter the log-likelihood through a linear term alone.
    relative_error
        Of the target's values, from rounding.
    nanoseconds
        About how long one value of the target takes, or zero if that is not known.
    hmc_slowdown
        How many times slower than usual split HMC may mix here, and still be cheaper than NUTS.
    stiff
        Its tails need far shorter steps than its bulk, so that only NUTS with divided steps crosses them.
    independent_coordinates
        How many of the last coordinates are so nearly independent of the rest that chains also try fresh values.
    remote
        Each evaluation is a round trip to other machines.
    one_thread
        No two evaluations can run at once.
    """

    proper: bool = False
    known_shape: bool = False
    curved_ridge: bool = False
    exact_derivatives: bool = False
    log_concave: bool = False
    modes_are_near: bool = False
    funnel_free: bool = False
    linear_noise: bool = False
    relative_error: float = float(np.finfo(np.float64).eps)
    nanoseconds: float = 0.0
    hmc_slowdown: float = 1.0
    stiff: bool = False
    independent_coordinates: int = 0
    remote: bool = False
    one_thread: bool = False


class Model(ABC):
    """A log posterior on R^dim. coordinates.py explains the internal, unconstrained and user's scales."""

    coordinates: Coordinates
    traits: Traits

    @abstractmethod
    def target(self, threads: int = 1) -> Target:
        """The compiled log posterior on the internal scale, with whatever derivatives the model has."""

    @abstractmethod
    def start(self, threads: int = 1) -> Array:
        """Where to begin the search for the mode, on the internal scale."""

    @property
    @abstractmethod
    def log_constant(self) -> float:
        """The log posterior minus the target's value. It is kept apart so that it costs the target no precision."""

    def to_user_scale(self, points: Array) -> None:
        """Move rows of internal coordinates to the user's scale, in place."""
        self.coordinates.to_user_scale(points)

    def parameters_at(self, points: Array) -> Array:
        """The same rows on the user's scale, as a new array, even if this model keeps its draws on another."""
        parameters = np.array(points, order="C")
        self.to_user_scale(parameters)
        return parameters

    def derived(self, points: Array) -> Iterable[Array]:
        """Further quantities that `fit` must get as right as the coordinates, at these draws on the user's scale.

        Each matrix has a row for each quantity and a column for each draw.
        """
        return ()

    def notes(self) -> list[str]:
        """Lines for a printout."""
        return []


def smooth_target(model: Model, threads: int = 1) -> Target:
    """The model's target with a gradient and a Hessian, by differences if need be."""
    target = model.target(threads)
    return target if target.order == 2 else Differenced(target, model.traits.relative_error)


def undifferenced(smooth: Target) -> Target:
    """The target behind a `smooth_target`, with only the derivatives that it has of its own."""
    return smooth.inner if isinstance(smooth, Differenced) else smooth
