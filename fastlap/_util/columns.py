"""Checks on the columns of a data set, shared by the models that take one."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastlap._util import checks

# Beyond this, rounding error in the log-likelihood nears the differences that a sampler acts on.
MAX_TOTAL = 1e12
WHAT_WEIGHTS_ARE = "A weight is a count, or the inverse of a chance of being sampled."


def column(name: str, value: ArrayLike) -> NDArray[Any]:
    """A vector in its own dtype."""
    array = checks.numbers_in(name, value)
    if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
        raise ValueError(
            f"{name} must be one-dimensional, with shape (n,) or (n, 1), not {array.shape}. Pass one column at a time."
        )
    return array if array.ndim == 1 else array[:, 0]


def column_labels(data: Any) -> list[Any] | None:
    """Those of a pandas, polars or Dask frame, a pyarrow table or a record array. None for anything else."""
    kind = type(data)  # a pandas frame would offer its columns as attributes
    if hasattr(kind, "collect"):
        raise TypeError(f"The data are a {kind.__name__}, whose rows are not computed yet. Pass frame.collect().")
    if hasattr(kind, "read_all"):
        raise TypeError(f"The data are a {kind.__name__}, which can be read only once. Pass reader.read_all().")
    if hasattr(kind, "column_names"):
        return list(data.column_names)
    if isinstance(data, np.ndarray):
        return None if data.dtype.names is None else list(data.dtype.names)
    labels = getattr(data, "columns", None)
    if labels is not None and str(getattr(labels, "dtype", "")) == "str":  # which pandas iterates over very slowly
        return np.asarray(labels).tolist()
    return None if labels is None else list(labels)


def is_ordered_dictionary(dtype: Any) -> bool:
    """Whether this is the dtype of ordered categories in a pandas column that Arrow holds."""
    return bool(getattr(getattr(dtype, "pyarrow_dtype", None), "ordered", False))


def from_dictionary(series: Any) -> Any:
    """Such a column as pandas's own categorical, in the same order."""
    return series.array.__arrow_array__().to_pandas().set_axis(series.index)


def shared_index(**columns: Any) -> Any:
    """The pandas index of those that have one, or None. Rows pair by position, so their labels must agree."""
    indexes = {name: value.index for name, value in columns.items() if hasattr(getattr(value, "index", 0), "equals")}
    first = next(iter(indexes), "")
    for name, index in indexes.items():
        if not index.equals(indexes[first]):
            raise different_indexes(first, name)
    return indexes.get(first)


def different_indexes(first: str, name: str) -> ValueError:
    return ValueError(
        f"{first} and {name} have different pandas indexes. Align them, as with {name}.loc[{first}.index]."
    )


def require_length(name: str, array: NDArray[Any], owner: str, n: int) -> None:
    if len(array) != n:
        raise ValueError(f"{name} has {len(array)} entries, but {owner} has {n}. Give one for each row.")


def refuse_bad_weights(weights: NDArray[Any]) -> None:
    checks.refuse_non_finite("weights", weights)
    checks.refuse_entries("weights", weights, weights < 0, "negative", WHAT_WEIGHTS_ARE)


def require_total(total: float) -> float:
    if not 1 / checks.LARGEST < total <= MAX_TOTAL:
        raise ValueError(
            f"weights sum to {total:g}. They are counts of observations, so scale them to sum to the sample size: "
            f"above zero, and at most {MAX_TOTAL:g}."
        )
    return total
