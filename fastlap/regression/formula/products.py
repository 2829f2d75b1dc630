"""Multiplies the coded factors of each block, row by row, into the columns of a design."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastlap.regression.formula.coding import Coding

# A design is sparse if it has this many columns, and a row has entries in at most this share of them. At both limits
# a Laplace fit of 3000 rows takes as long either way, and one of 50,000 rows is faster if sparse.
SPARSE_FROM_COLUMNS = 50
SPARSE_UP_TO_SHARE = 0.2


class Coded(NamedTuple):
    """A factor as it stands in one block, with the `values` that its coding has read."""

    coding: Coding
    reduced: bool
    values: Any


def is_worth_sparse(blocks: list[list[Coded]], columns: int) -> bool:
    if columns < SPARSE_FROM_COLUMNS:
        return False
    entries = sum(math.prod(factor.coding.entries(factor.reduced) for factor in block) for block in blocks)
    return entries <= SPARSE_UP_TO_SHARE * columns


def dense_columns(blocks: list[list[Coded]]) -> Iterator[Any]:
    """Each column as a vector, but the intercept as the number 1. A column of the data is not copied."""
    for block in blocks:
        for parts in first_fastest([coding.columns(values, reduced) for coding, reduced, values in block]):
            yield functools.reduce(np.multiply, parts) if parts else 1


def sparse_matrix(blocks: list[list[Coded]], rows: int) -> Any:
    """The same columns as compressed rows, in time and memory that grow only as their entries do."""
    from scipy import sparse

    ones = sparse.csr_array(np.ones((rows, 1)))
    products = []
    for block in blocks:
        factors = [coding.sparse_rows(values, reduced) for coding, reduced, values in block]
        products.append(functools.reduce(_row_products, factors) if factors else ones)
    return sparse.hstack(products, format="csr")


def first_fastest(factors: list[Any]) -> Iterator[tuple[Any, ...]]:
    """Every choice of one column from each factor, in R's order."""
    return (choice[::-1] for choice in itertools.product(*reversed(factors)))


def _row_products(fast: Any, slow: Any) -> Any:
    """Each row's Kronecker product, in which column i of `fast` and j of `slow` give column i + j * width of `fast`."""
    (rows, width), slow_width = fast.shape, slow.shape[1]
    copies = fast[np.repeat(np.arange(rows), np.diff(slow.indptr))]  # a row of `fast` for each entry of `slow`
    counts = np.diff(copies.indptr)
    values = copies.data * np.repeat(slow.data, counts)
    indices = copies.indices + width * np.repeat(slow.indices, counts)
    return type(fast)((values, indices, copies.indptr[slow.indptr]), (rows, width * slow_width))
