"""A shorter way to a target at draws that mirror each other, which some models have."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from fastlap._util.types import Array
from fastlap.engine.importance.components import Component
from fastlap.engine.results.laplace import Laplace
from fastlap.engine.results.next_order import NextOrder


class MirroredTarget(ABC):
    """A target that shares work between the two draws of an antithetic pair.

    The model's internal scale must be the user's, and its density must be nowhere zero.
    """

    @abstractmethod
    def evaluate(self, centre: Array, offsets: Array, points: Array) -> tuple[Array, Array]:
        """The target's value at each row of `points`, and a by-product of each that `derived` can use again.

        The points are the centre plus and minus each column of `offsets`, which this may overwrite.
        """

    @abstractmethod
    def derived(self, points: Array, by_products: Array) -> Iterable[Array]:
        """The quantities of `Model.derived`, with the help of what `evaluate` has computed."""

    @abstractmethod
    def proposal(self, laplace: Laplace, terms: NextOrder | None) -> tuple[Component, int] | None:
        """A proposal about the only mode, and how many draws to begin with; or None for the usual one.

        `terms` are the next order's at that mode, if they have been found.
        """


class HasMirroredTarget(ABC):
    """A model that may have a `MirroredTarget`."""

    @abstractmethod
    def mirrored_target(self, threads: int) -> MirroredTarget | None:
        """That target, or None if this model's data or prior do not allow one."""
