"""Names for what a fit returns: an index for its rows, labels for effects, and the coefficients of a term."""

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from fastlap._util.types import Array

if TYPE_CHECKING:
    import pandas as pd

# What follows a factor's name in a coefficient's, such as "[T.b]" in "x:g[T.b]".
COLUMN_SUFFIX = re.compile(r"\[.*?\](?=:|\Z)")
FUNCTION_OF_ONE = re.compile(r"[\w.]+\(([^,()]+)(?:,.*?)?\)(?=:|\Z)")  # such as "C(g, Sum)" or "bs(x, df=4)"


def by_row(values: Array, index: Any, categories: Sequence[Any] = ()) -> Any:
    """A pandas series, or with categories a frame, if the rows have an index."""
    if index is None:
        return values
    import pandas as pd

    return pd.DataFrame(values, index, categories, copy=False) if categories else pd.Series(values, index, copy=False)


def table(names: Any, mean: Array, sd: Array, low: Array, high: Array) -> "pd.DataFrame":
    """A frame like that of `to_frame`."""
    import pandas as pd

    return pd.DataFrame({"mean": mean.ravel(), "sd": sd.ravel(), "low": low.ravel(), "high": high.ravel()}, names)


def of_categories(categories: Sequence[Any]) -> list[str]:
    return [f"P(y = {category})" for category in categories]


def of_effects(name: str, levels: list[Any] | None, categories: Sequence[Any]) -> list[str]:
    """A slope, or the step from 0 to 1, goes by the variable's own name."""
    names = [name] if levels is None or levels == [0, 1] else [f"{name}[{one} - {levels[0]}]" for one in levels[1:]]
    return [f"{one}: {label}" for one in names for label in of_categories(categories)] if categories else names


def positions_of(terms: str | Iterable[str] | None, names: list[str]) -> list[int]:
    """The coordinates that have these names or belong to these terms, or all of them."""
    if terms is None:
        return list(range(len(names)))
    stems = [COLUMN_SUFFIX.sub("", name) for name in names]
    bare = [FUNCTION_OF_ONE.sub(r"\1", stem) for stem in stems]
    positions: list[int] = []
    for term in terms if isinstance(terms, Iterable) and not isinstance(terms, str) else [terms]:
        spelling = next((one for one in (names, stems) if term in one), bare)
        found = [j for j, spelt in enumerate(spelling) if spelt == term]
        if not found:
            raise ValueError(
                f"terms has {term!r}, which is not in the model. Choose from {list(dict.fromkeys(stems))}."
            )
        positions += found
    if not positions:
        raise ValueError("terms is empty. Name at least one, or leave it out to show all.")
    return list(dict.fromkeys(positions))
