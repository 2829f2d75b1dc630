"""A shorter way to a target at draws that mirror each other, which some models have."""

from abc import ABC, abstractmethod

from fastlap._util.types import Array
from fastlap.engine.importance.components import Component
from fastlap.engine.results.next_order import NextOrder


class MirroredTarget(ABC):
    """For a model whose internal scale is the user's, and whose density is nowhere zero."""

    @abstractmethod
    def evaluate(self, centre: Array, offsets: Array, points: Array) -> tuple[Array, Array]:
        """The target's value at each row of `points`, and a by-product of each that `derived` can use again.

        The points are the centre plus and minus each column of `offsets`, which this may overwrite.
        """

    @abstractmethod
    def derived(self, points: Array, by_products: Array) -> list[Array]:
        """The same as `Model.derived`."""

    @abstractmethod
    def proposal(self, terms: NextOrder) -> tuple[Component, int] | None:
        """A proposal that the higher derivatives aim, and how many draws to begin with; or None for the usual one."""


class HasMirroredTarget(ABC):
    @abstractmethod
    def mirrored_target(self, threads: int) -> MirroredTarget | None:
        """None if this model has no such way after all."""
