"""NumPy's functions that only move numbers. They run as they are, on the cells."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastlap.custom.recording.tape import Unsupported
from fastlap.custom.recording.traced import RULES, TracedArray, cells_of, concrete, is_boolean, rule


def _of_one(function: Callable[..., Any], array: Any, *args: Any, **kwargs: Any) -> Any:
    result = function(cells_of(array), *map(concrete, args), **{key: concrete(one) for key, one in kwargs.items()})
    return TracedArray(result, is_boolean(array))


def _of_several(function: Callable[..., Any], arrays: Any, *args: Any, **kwargs: Any) -> Any:
    return TracedArray(function([cells_of(array) for array in arrays], *args, **kwargs), is_boolean(arrays))


function: Any
for function in (np.reshape, np.ravel, np.transpose, np.copy, np.squeeze, np.repeat, np.tile, np.diag, np.atleast_1d):
    RULES[function] = functools.partial(_of_one, function)
for function in (np.concatenate, np.stack, np.hstack, np.vstack, np.column_stack):
    RULES[function] = functools.partial(_of_several, function)


@rule(np.array)
def array(value: Any, dtype: Any = None, *, copy: bool | None = True) -> Any:
    if dtype is not None and np.dtype(dtype) != np.float64:
        raise Unsupported(f"it converts a parameter to {np.dtype(dtype)}. Keep it as float64.")
    return TracedArray(np.array(cells_of(value), copy=copy or None), dtype is None and is_boolean(value))


@rule(np.asarray)
def asarray(value: Any, dtype: Any = None) -> Any:
    return array(value, dtype, copy=None)


RULES[np.shape] = lambda value: cells_of(value).shape
