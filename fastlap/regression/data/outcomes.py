"""Brings a response to numbers from the other forms in which users hold it: levels, or proportions of trials."""

import reprlib
from typing import Any, NamedTuple

import numpy as np

from fastlap._util import checks
from fastlap._util.columns import from_dictionary, is_ordered_dictionary
from fastlap._util.lock import exclusive
from fastlap._util.types import Array, Mask

# A proportion times its trials is this near a whole number, relatively, if it was kept in single precision or better.
WHOLE_WITHIN = 1e-6


class Categories(NamedTuple):
    """A column of text, booleans or categories, as each row's position among the `levels`, or NaN if it is missing.

    The levels are in their declared order, or else sorted. `ordered` is whether that order was declared to be a rank.
    """

    codes: Array
    levels: list[Any]
    ordered: bool = False

    def present(self, used: Mask) -> list[Any]:
        """The levels that these rows have."""
        codes = self.codes[used & ~np.isnan(self.codes)].astype(np.intp)
        return [self.levels[code] for code in np.flatnonzero(np.bincount(codes)).tolist()]

    def positions_in(self, levels: list[Any]) -> Array:
        """Each row's position among these levels, or NaN if it has none of them."""
        positions = {level: position for position, level in enumerate(levels)}
        table = np.array([*(positions.get(level, np.nan) for level in self.levels), np.nan])
        return table[np.where(np.isnan(self.codes), -1, self.codes).astype(np.intp)]


def categories_of(values: Any) -> Categories | None:
    """None unless this is one column of text, booleans or categories, from any library."""
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in "iuf":
        return None
    with exclusive():
        if str(getattr(values, "type", "")).startswith("dictionary"):  # pyarrow's categories
            return categories_of(values.to_pandas())
        if is_ordered_dictionary(dtype):
            return categories_of(from_dictionary(values))
        if dtype is not None and hasattr(dtype, "ordered"):  # pandas's
            codes = getattr(values, "array", values).codes
            return Categories(np.where(codes < 0, np.nan, codes), dtype.categories.tolist(), bool(dtype.ordered))
        # NumPy would turn a NaN in a list of text into text.
        array = np.asarray(values, object if isinstance(values, list | tuple) else None)
    if array.dtype.kind not in "bOUST" or not array.ndim or array.shape[1:] not in ((), (1,)):
        return None
    if array.dtype.kind == "b":
        found: Categories | None = Categories(array.ravel().astype(np.float64), [False, True])
    else:
        found = _from_entries(array.ravel().tolist())
    if found and isinstance(values, np.ma.MaskedArray):
        found.codes[np.ma.getmaskarray(values).ravel()] = np.nan
    if found and str(dtype).startswith("Enum"):  # polars's ordered categories
        declared = values.dtype.categories.to_list()
        return Categories(found.positions_in(declared), declared, ordered=True)
    return found


def _from_entries(entries: list[Any]) -> Categories | None:
    """Text is sorted without regard to case, so that "Yes" comes after "no"."""
    types = set(map(type, entries))
    if not any(issubclass(one, str | bytes | bool | np.bool_) for one in types):
        return None
    distinct = dict.fromkeys(entries)
    levels = [entry for entry in distinct if not _is_null(entry)]
    if not any(isinstance(level, str | bytes) for level in levels) and not set(levels) <= {False, True}:
        return None
    levels.sort(key=lambda level: (str(level).casefold(), str(level)))
    positions = dict.fromkeys(distinct, np.nan) | {level: position for position, level in enumerate(levels)}
    codes = np.fromiter(map(positions.__getitem__, entries), np.float64, len(entries))
    return Categories(codes, [level.item() if isinstance(level, np.generic) else level for level in levels])


def _is_null(entry: Any) -> bool:
    return entry is None or type(entry).__name__ in ("NAType", "NaTType") or bool(entry != entry)


def two_levels(name: str, categories: Categories, used: Mask) -> list[Any]:
    """The two outcomes of a binary response in the rows that are `used`, with the event second."""
    levels = categories.levels if len(categories.levels) == 2 else categories.present(used)
    if set(levels) <= {0, 1}:  # whose event is 1 or True, in whatever order they were declared
        return [False, True] if any(isinstance(level, bool) for level in levels) else [0, 1]
    if len(levels) != 2:
        raise ValueError(
            f"A binary family needs a response of two levels, but {name} has {len(levels)}: {reprlib.repr(levels)}. "
            f"Say which is the event, as with {name} == {levels[-1]!r}."
        )
    return levels


def are_proportions(y: Array) -> bool:
    """Whether all lie from 0 to 1, and some strictly between. Any that are NaN are left for later checks."""
    return bool(np.any((y > 0) & (y < 1))) and not np.any((y < 0) | (y > 1))


def successes_of(proportions: Array, trials: Array) -> Array:
    """The numbers of successes that these proportions of the trials stand for."""
    products = proportions * trials
    successes = np.rint(products)
    checks.refuse_entries(
        "y",
        proportions,
        np.abs(products - successes) > WHOLE_WITHIN * np.maximum(successes, 1),
        "a proportion that no whole number of its trials gives",
        "If the proportions were rounded, pass the successes, np.round(y * trials), as y.",
    )
    return successes
