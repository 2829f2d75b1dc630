"""A model's posterior in other coordinates, which suit a sampler better."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

from fastlap._util.types import Array, Mask
from fastlap.engine.model.contract import Model, Traits
from fastlap.engine.model.coordinates import Coordinates


class StandIn(Model):
    """A subclass's `to_user_scale` makes its draws those of the `original`."""

    def __init__(self, original: Model, traits: Traits) -> None:
        self.original, self.traits = original, traits
        self.coordinates = Coordinates.plain(original.coordinates.names)

    def derived(self, points: Array) -> Iterable[Array]:
        return self.original.derived(points)

    def notes(self) -> list[str]:
        return self.original.notes()


class TiltedDraws(NamedTuple):
    """Draws of a `Tilted` model on the user's scale, with the log of its factor at each.

    `far_tails` has, for each coordinate that may have no variance, the rows that lie far out in its tail.
    """

    points: Array
    log_tilts: Array
    far_tails: dict[str, Mask]


class Tilted(StandIn):
    """Its target is the posterior times a factor that favours some far tail, so its draws need weights."""

    @abstractmethod
    def log_tilts(self, points: Array) -> Array:
        """The log of that factor, at rows on the internal scale."""

    @abstractmethod
    def described(self, points: Array) -> TiltedDraws:
        """All that weighing these rows takes, from one pass through the maps to the user's scale."""


class HasStandIn(ABC):
    """A model that knows better coordinates for some of its posteriors."""

    @abstractmethod
    def stand_in(self, fixed: Model) -> StandIn | None:
        """None if its own will do. `fixed` is this model with any Hypers at typical values, to judge that by.

        The stand-in for a model that has Hypers is a `ConditionalModel` with the same Hypers.
        """


def for_sampling(model: Model, fixed: Model | None = None) -> Model:
    """The same posterior in the coordinates that suit a sampler best."""
    stand_in = model.stand_in(fixed or model) if isinstance(model, HasStandIn) else None
    return stand_in or model
