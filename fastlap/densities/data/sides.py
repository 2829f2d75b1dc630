"""Checks the codes of `censored=`, and reads the exact, the left-censored or the right-censored rows apart."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fastlap._util import checks
from fastlap._util.censoring import NOT_A_CODE, are_not_codes, meaning_of_codes
from fastlap._util.columns import column, require_length
from fastlap._util.sources import Source, T, added
from fastlap._util.types import Array, Mask
from fastlap.densities.data.observations import BadEntries


class CodedRows:
    """A source of x and its weights, made from one that also has the codes. Given a `code`, it has only those rows."""

    def __init__(self, source: Source, code: int | None = None) -> None:
        self._source = source
        self._code = code

    def reduce(self, task: Callable[..., T], merge: Callable[[T, T], T]) -> T:
        return self._source.reduce(functools.partial(_on_rows, task, self._code), merge)

    def only(self, code: int) -> "CodedRows":
        return CodedRows(self._source, code)

    def present_codes(self) -> list[int]:
        """Those of the rows of positive weight, after checking them. Only bad codes cost a second pass."""
        counts = self._source.reduce(_count_codes, added)
        if counts[-1]:
            self.refuse("censored", _are_missing, "NaN, missing or infinite", "Remove or replace them.")
            self.refuse("censored", _are_bad, NOT_A_CODE, meaning_of_codes("x"))
        return [int(index) - 1 for index in np.flatnonzero(counts)]

    def refuse(self, name: str, is_bad: Callable[[Array, Array], Mask], fault: str, remedy: str) -> None:
        """Raise an error if is_bad(x, codes) at any row. It points to that entry of "x" or of "censored"."""
        self._source.reduce(functools.partial(_bad_rows, name, is_bad), operator.add).refuse(name, fault, remedy)


def codes_beside(censored: Any, x: Any) -> Any:
    """A code for each row of x, from one for all too."""
    codes = column("censored", censored if np.ndim(censored) else np.broadcast_to(censored, len(x)))
    require_length("censored", codes, "x", len(x))
    return codes


def _on_rows(task: Callable[..., T], code: int | None, x: Any, weights: Any, censored: Any) -> T:
    if code is None:
        return task(x, weights)
    rows = np.flatnonzero(codes_beside(censored, x) == code)
    return task(checks.numbers_in("x", x)[rows], None if weights is None else column("weights", weights)[rows])


def _count_codes(x: Any, weights: Any, censored: Any) -> Array:
    """How many rows have the codes -1, 0 and 1, and how many have anything else."""
    codes = codes_beside(censored, x)
    if weights is not None:
        codes = codes[column("weights", weights) > 0]
    counts = [np.count_nonzero(codes == code) for code in (-1, 0, 1)]
    return np.array([*counts, len(codes) - sum(counts)])


def _are_missing(_: Array, codes: Array) -> Mask:
    return ~np.isfinite(codes)


def _are_bad(_: Array, codes: Array) -> Mask:
    return are_not_codes(codes)


def _bad_rows(name: str, is_bad: Callable[[Array, Array], Mask], x: Any, weights: Any, censored: Any) -> BadEntries:
    values, codes = checks.floats("x", x).ravel(), checks.for_kernels(codes_beside(censored, x))
    bad = is_bad(values, codes)
    if weights is not None:
        bad = bad & (column("weights", weights) > 0)
    return BadEntries.among(values if name == "x" else codes, bad)
