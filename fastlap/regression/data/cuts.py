"""What reading the data of an ordinal regression adds: a column for the first cut, and numbers for the categories."""

import itertools
import reprlib
from numbers import Real
from typing import Any

import numpy as np

from fastlap._util.sources import is_dask
from fastlap._util.types import Array
from fastlap.regression.data.layout import Layout
from fastlap.regression.data.outcomes import Categories, categories_of
from fastlap.regression.predictors import is_sparse


def with_cut_column(X: Any) -> Any:
    """X and then a column of minus ones, whose coefficient is the first cut. families/ordinal.py explains why."""
    column = np.full((X.shape[0], 1), -1.0)
    if not is_sparse(X):
        return np.hstack([X, column])
    from scipy import sparse

    return sparse.hstack([X, sparse.csr_array(column)], format="csr")


def require_no_constant(layout: Layout, names: list[str]) -> None:
    """The intercept's role goes to the first constant column, which must be the cut's."""
    if layout.intercept is not None and layout.intercept < len(names):
        raise ValueError(
            f"Column {names[layout.intercept]!r} of X is {layout.constant:g} in every row, and the cuts of an ordinal "
            "regression take the intercept's place. Drop that column."
        )


def ranks(name: str, y: Categories) -> tuple[Array, dict[float, Any]]:
    """A number for each row that puts the categories in order, and the category that each number stands for."""
    numbers = _numbers_for(name, y)
    return _looked_up(y.codes, numbers), dict(zip(numbers.tolist(), y.levels, strict=True))


def lazy_ranks(y: Any) -> tuple[Any, dict[float, Any] | None]:
    """The same for a response that goes with Dask's rows. Numbers are left as they are."""
    if not is_dask(y):
        found = categories_of(y)
        return (y, None) if found is None else ranks("y", found)
    dtype = getattr(y, "dtype", None)
    if dtype is None or not hasattr(dtype, "ordered"):
        return y, None
    y = y.cat.as_known()
    found = Categories(np.empty(0), y.cat.categories.tolist(), bool(dtype.ordered))
    numbers = _numbers_for("y", found)
    return y.cat.codes.map(dict(enumerate(numbers.tolist())), meta=(y.name, "f8")), ranks("y", found)[1]


def _numbers_for(name: str, y: Categories) -> Array:
    """Categories that are numbers stand for themselves, unless they were given another order. Others count from 0."""
    are_numbers = all(isinstance(level, Real) for level in y.levels)
    if are_numbers and (not y.ordered or all(low < high for low, high in itertools.pairwise(y.levels))):
        return np.array(y.levels, dtype=np.float64)
    if not y.ordered:
        raise ValueError(
            f"An ordinal response needs an order, and {name} has the unordered levels {reprlib.repr(y.levels)}. List "
            "them from the lowest, as in pd.Categorical(y, [...], ordered=True), or in a formula C(y, levels=[...])."
        )
    return np.arange(len(y.levels), dtype=np.float64)


def _looked_up(codes: Array, numbers: Array) -> Array:
    """A missing code gives NaN."""
    return np.append(numbers, np.nan)[np.where(np.isnan(codes), -1, codes).astype(np.intp)]
