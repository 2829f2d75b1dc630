"""A user's parameters, where they are not a model's coordinates one for one, as a simplex of K entries has K - 1.

The algorithms work on the coordinates, and hold the parameters to the promise as derived quantities. results/mapped.py
then turns their answer into one about the parameters.
"""

from abc import ABC, abstractmethod
from typing import Any, TypeAlias

import numpy as np

from fastlap._util.types import Array

# For some of the parameters, by name: the name of each axis, and its labels.
NamedAxes: TypeAlias = dict[str, list[tuple[str, list[Any]]]]

CONSTANT_WITHIN = 1e-12  # as a share of its size, the range of an entry such as the diagonal of a correlation matrix


class Parameters(ABC):
    """`names` has one for each entry of each parameter."""

    names: list[str]

    @abstractmethod
    def at(self, points: Array) -> Array:
        """A row of the parameters for each row of coordinates, which are on the user's scale."""

    @abstractmethod
    def coordinates_at(self, values: Array) -> Array:
        """The inverse of `at`."""

    def varying(self, points: Array) -> Array:
        """A row for each entry that is neither constant nor one of the coordinates, with a column for each point."""
        values = self.at(points)
        is_varying = np.ptp(values, axis=0) > CONSTANT_WITHIN * np.abs(values).max(axis=0)
        known = set(points.sum(axis=0).tolist())
        return values.T[is_varying & ~np.isin(values.sum(axis=0), list(known))]


def entry_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """In C order, as `named_draws` reads them."""
    return [f"{name}[{','.join(map(str, index))}]" for index in np.ndindex(shape)] if shape else [name]
