"""Finds the rows of a regression that have a missing value, for missing="drop"."""

from typing import Any, Literal, TypeAlias

import numpy as np

from fastlap._util.types import Mask
from fastlap.regression.predictors import is_sparse, per_row
from fastlap.regression.vectors import Vectors

Missing: TypeAlias = Literal["raise", "drop"]
SCANNED_ENTRIES = 2**20  # of X at a time, so that a memmap is never held in memory. It is not critical


def incomplete_rows(n: int, X: Any = None, **columns: Any) -> Mask:
    """Which of n rows have a NaN in the matrix X, or in any of these numbers or vectors."""
    incomplete = np.zeros(n, bool)
    for name, values in columns.items():
        if values is not None:
            incomplete |= np.isnan(per_row(name, values, n, 0))
    if is_sparse(X):
        incomplete[np.searchsorted(X.indptr, np.flatnonzero(np.isnan(X.data)), side="right") - 1] = True
    elif isinstance(X, Vectors):
        for column in X.columns:
            incomplete |= np.isnan(column)
    elif X is not None and X.dtype.kind == "f":
        step = 1 + SCANNED_ENTRIES // max(X.shape[1], 1)
        for start in range(0, n, step):
            incomplete[start : start + step] |= np.isnan(X[start : start + step]).any(axis=1)
    return incomplete


def weighted_rows(n: int, weights: Any) -> Mask:
    """The rows whose weight is not zero. The others are removed whatever they hold, and never count as dropped."""
    return np.ones(n, bool) if weights is None else per_row("weights", weights, n, 1) != 0


def describe_dropped(dropped: int, remaining: int) -> str:
    """The line that a printout has for the rows that were dropped."""
    return f"Dropped {dropped} {'row' if dropped == 1 else 'rows'} with missing values, of {dropped + remaining}"
