"""A result's coordinates by name: as a data frame, and as named parameters that may be arrays."""

import math
import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Container
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastlap._util import checks
from fastlap._util.threads import serial_blas
from fastlap._util.types import Array, Indices, Seed
from fastlap.engine.results.tails import tail_of

if TYPE_CHECKING:
    import pandas as pd

# An entry of an array, such as "L[0, 1]". A stem that has brackets itself, as in "a[1]:b[2]", is not an array's name.
_INDEX = r"(?:0|[1-9][0-9]{0,8})"
_ENTRY = re.compile(rf"(?P<stem>[^\[\]]+)\[(?P<index>{_INDEX}(?:, ?{_INDEX}){{0,15}})\]")
# So many draws are given without a word, since any checked answer has about that precision.
USUAL_DRAWS = 4000


class Parameter(NamedTuple):
    """`positions` has the parameter's shape, and holds the coordinate of each entry. Its names count from `origin`."""

    positions: Indices
    origin: int = 0


class NamedCoordinates(ABC):
    """A result whose coordinates have `names`."""

    names: list[str]

    @abstractmethod
    def _estimates(self, tail: float) -> tuple[Array, Array, Array]:
        """The means, the sds, and the intervals that leave this probability beyond each end."""

    @abstractmethod
    def _random_rows(self, size: int, rng: np.random.Generator) -> Array:
        """Draws of shape (size, dim)."""

    def _distinct_rows(self) -> float:
        """The number of distinct rows that `_random_rows` can give."""
        return math.inf

    def _rows_for_user(self, size: int, rng: Seed) -> Array:
        if size > USUAL_DRAWS and size > (distinct := self._distinct_rows()):
            warnings.warn(
                f"These {size} draws are picked from {distinct} distinct ones, and are no more precise than those. "
                f"For more, run fl.sample(model, draws={size // 4}).",
                stacklevel=4,
            )
        return self._random_rows(size, checks.generator(rng))

    @serial_blas
    def to_frame(self, level: float = 0.95) -> "pd.DataFrame":
        """Tabulate each coordinate's mean, sd and credible interval. This needs pandas.

        Parameters
        ----------
        level : float
            The probability of each equal-tailed interval.

        Returns
        -------
        pandas.DataFrame
            It is indexed by `names`, and has the columns `mean`, `sd`, `low` and `high`.

        Examples
        --------
        >>> post = fl.glm([[0.0], [1.0], [2.0], [3.0]], [1, 3, 4, 9], family="poisson", rng=0)
        >>> frame = post.to_frame(0.9)
        >>> list(frame.index), list(frame.columns)
        (['Intercept', 'x[0]'], ['mean', 'sd', 'low', 'high'])
        """
        tail = tail_of(level)
        try:
            import pandas as pd
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError("to_frame needs pandas. Run `pip install pandas`.", name=error.name) from error
        means, sds, ends = self._estimates(tail)
        return pd.DataFrame({"mean": means, "sd": sds, "low": ends[:, 0], "high": ends[:, 1]}, index=self.names)

    @serial_blas
    def named_draws(self, size: int = 4000, rng: Seed = None) -> dict[str, Array]:
        """Draw from the posterior, with an array for each named parameter.

        Names such as `theta[0]` and `theta[1]`, or `L[1,1]` to `L[3,3]`, make one parameter if they fill an array that
        counts from 0 or from 1. Any other name, such as `g[T.b]`, is a parameter of its own. After importance sampling
        or MCMC the draws are picked from those that were made, and repeat once they run out. Beyond 4000 draws, a
        warning then says how many are distinct.

        Parameters
        ----------
        size : int
            The number of draws.
        rng : int, numpy.random.Generator or None
            A seed or a generator. None gives fresh draws each time.

        Returns
        -------
        dict of str to ndarray
            Each array has the shape (size, *the parameter's shape). Row i of all of them is one joint draw.

        Examples
        --------
        >>> import pandas as pd
        >>> X = pd.DataFrame({"b[0]": [0, 1, 2, 3], "b[1]": [1, 0, 0, 1]})
        >>> post = fl.glm(X, [10, 30, 40, 90], family="poisson", rng=0)
        >>> {name: draws.shape for name, draws in post.named_draws(100, rng=0).items()}
        {'Intercept': (100,), 'b': (100, 2)}
        """
        size = checks.count("size", size, 0)
        checks.result_shape(f"size={size}", size, len(self.names))
        rows = self._rows_for_user(size, rng)
        return {name: rows.take(parameter.positions, axis=1) for name, parameter in parameters(self.names).items()}


def pick(points: Array, size: int, rng: np.random.Generator) -> Array:
    """Rows in random order, with none repeated until all have been used."""
    return points[np.resize(rng.permutation(len(points)), size)]


def distinct_count(points: Array) -> int:
    """Of rows that are draws, and so differ in every coordinate that is not constant, if they differ at all."""
    return len(np.unique(points[:, np.ptp(points, axis=0).argmax()]))


def parameters(names: list[str]) -> dict[str, Parameter]:
    """The parameters that these coordinates make, in the order of their first entries. Each coordinate is in one.

    An array whose stem is also a coordinate's name stays as separate entries. A repeated name gains underscores.
    """
    entries: dict[str, dict[int, tuple[int, ...]]] = {}  # for each stem, the index of each coordinate that has it
    for position, name in enumerate(names):
        if match := _ENTRY.fullmatch(name):
            entries.setdefault(match["stem"], {})[position] = tuple(map(int, match["index"].split(",")))

    taken = set(names)
    arrays: dict[int, tuple[str, Parameter]] = {}  # by the position of any of their entries
    for stem, indices in entries.items():
        if stem not in taken and (array := _filled_array(indices)) is not None:
            arrays |= dict.fromkeys(indices, (stem, array))
            taken.add(stem)

    found: dict[str, Parameter] = {}
    for position, name in enumerate(names):
        if position in arrays:
            stem, array = arrays[position]
            found[stem] = array
        else:
            key = unused_name(name, taken) if name in found else name
            found[key] = Parameter(np.array(position))
            taken.add(key)
    return found


def unused_name(name: str, taken: Container[str]) -> str:
    """The name, with as many underscores after it as make it new."""
    while name in taken:
        name += "_"
    return name


def _filled_array(indices: dict[int, tuple[int, ...]]) -> Parameter | None:
    """The array in which these coordinates have these indices, or None unless they fill it, each entry once."""
    if len(set(indices.values())) < len(indices) or len({len(index) for index in indices.values()}) > 1:
        return None
    table = np.array(list(indices.values()))
    origin = int(table.min())
    shape = (table.max(axis=0) + 1 - origin).tolist()
    if origin > 1 or math.prod(shape) != len(indices):
        return None
    positions = np.empty(shape, np.intp)
    positions[tuple((table - origin).T)] = list(indices)
    return Parameter(positions, origin)
