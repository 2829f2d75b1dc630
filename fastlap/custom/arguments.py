"""A model's own copy of a user's `args`, in which a Slot stands for each Hyper."""

import inspect
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from fastlap.priors import Hyper


class Slot(float):
    """Hyperparameter number `index`. As a number it is the middle of its range."""

    index: int


def readings(args: Any, function: Any) -> list[tuple[Any, ...]]:
    """The tuples of arguments that a user's `args` may mean, the preferred one first.

    A tuple is unpacked, and anything else is the only argument. A list is unpacked too, as emcee does, if the function
    needs that. If the function's signature allows both, the list is first tried as the only argument.
    """
    if type(args) is tuple:
        return [args]
    if type(args) is not list:
        return [(args,)]
    both = [(args,), tuple(args)]
    return [reading for reading in both if _accepts(function, reading)] or [tuple(args)]


def _accepts(function: Any, args: tuple[Any, ...]) -> bool:
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # it has none to read
        return True
    try:
        signature.bind(None, *args)
    except TypeError:
        return False
    return True


def own_copy(args: tuple[Any, ...]) -> tuple[tuple[Any, ...], dict[Hyper, str]]:
    """A copy with a Slot for each Hyper, and those Hypers, each named for its place."""
    hypers: dict[Hyper, str] = {}

    def copied(value: Any, name: str) -> Any:
        if not isinstance(value, Hyper):
            return _widened(value, name)
        hypers.setdefault(value, name)
        slot = Slot(value.middle)
        slot.index = list(hypers).index(value)
        return slot

    return _each(copied, args, "args"), hypers


def filled(args: tuple[Any, ...], h: Sequence[float]) -> tuple[Any, ...]:
    """The args with these values in their Slots."""
    return _each(lambda value, _: float(h[value.index]) if isinstance(value, Slot) else value, args, "")


def _each(function: Callable[[Any, str], Any], value: Any, name: str) -> Any:
    """Apply the function to each entry of nested tuples, and to its name if they have one."""
    if not isinstance(value, tuple):
        return function(value, name)
    parts = [_each(function, part, f"{name}[{i}]" if name else "") for i, part in enumerate(value)]
    return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)


def _widened(value: Any, name: str) -> Any:
    """Arrays are copied, so that later edits leave the model alone, and widened, so that sums lose nothing."""
    if (type(value) in (np.ndarray, np.memmap) or isinstance(value, np.generic)) and value.dtype.kind in "biuf":
        widened: Any = np.array(value, dtype=_widest(value.dtype), order="C")
        return widened if widened.ndim else widened[()]
    if not isinstance(value, list | dict):
        return deepcopy(value) if hasattr(value, "to_numpy") else value
    if any(isinstance(entry, Hyper) for entry in (value.values() if isinstance(value, dict) else value)):
        raise TypeError(f"{name} is a {type(value).__name__} that holds a Hyper. Pass that by itself, or in a tuple.")
    return deepcopy(value)


def _widest(dtype: np.dtype[Any]) -> type:
    if dtype.kind == "b":
        return np.bool_
    if dtype.kind == "f":
        return np.float64
    return np.uint64 if dtype == np.uint64 else np.int64
