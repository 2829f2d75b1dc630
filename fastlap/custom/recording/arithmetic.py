"""Elementwise operations on cells, by their names in _core/simd/c/operations.h, each in its cheapest form."""

import math
from typing import overload

import numpy as np

from fastlap._core.tape.cells import entry, has_variable, single, steps_read
from fastlap._core.tape.elementwise import Elementwise
from fastlap._core.tape.positions import ArgSort, SearchSorted
from fastlap._util.types import Array
from fastlap.custom.recording.tape import SCALAR_OPERATIONS, Cell, Cells, current

# An array of up to this many entries is recorded entry by entry, which costs less to replay than a kernel's call.
FEW_ENTRIES = 4
# A whole power up to this size is made of products, which are several times cheaper than a log and an exp.
MAX_MULTIPLIED_POWER = 8
# How many steps back to look for what a number was made of. The search is made for every quotient, so it is short.
MAX_ANCESTRY = 6

# The constant which, as the second argument, leaves the first as it is.
_NEUTRAL = {"add": 0.0, "subtract": 0.0, "multiply": 1.0, "divide": 1.0}


def broadcast(name: str, *arrays: Array) -> Array:
    """Apply an operation to float64 arrays of cells, with NumPy's broadcasting."""
    joint = np.broadcast(*arrays)
    shape = joint.shape
    if joint.size <= FEW_ENTRIES:
        entries = [entry(apply(name, *map(single, cells))) for cells in joint]
        return np.array(entries, dtype=np.float64).reshape(shape)
    # The longest axis runs fastest, so that a broadcast along it or across it is a few long runs.
    axes = sorted(range(len(shape)), key=shape.__getitem__)
    flat = apply(name, *[_flat(cells, shape, axes) for cells in arrays])
    assert isinstance(flat, np.ndarray)
    if len(shape) == 1:
        return flat.copy()
    result = np.empty(shape)
    result.transpose(axes)[...] = flat.reshape([shape[axis] for axis in axes])
    return result


def _flat(cells: Array, shape: tuple[int, ...], axes: list[int]) -> Cells:
    if cells.size == 1:
        return single(cells.item())
    return (cells if cells.shape == shape else np.broadcast_to(cells, shape)).transpose(axes).flatten()


@overload
def apply(name: str, a: Cell, b: Cell | None = None) -> Cell: ...
@overload
def apply(name: str, a: Cells, b: Cells | None = None) -> Cells: ...
def apply(name: str, a: Cells, b: Cells | None = None) -> Cells:
    """Apply an operation to single cells, or to flat arrays of one size. It may return one of them."""
    if type(a) is int and (b is None or type(b) is int):  # a Python loop comes this way for most of its steps
        return current().add_scalar(name, a) if b is None else current().add_scalar(name, a, b)
    if b is None:
        return _step(name, a)
    if type(a) is float and name in _COMMUTATIVE:
        a, b = b, a
    if type(b) is float:
        if b == _NEUTRAL.get(name):
            return a
        if name == "power":
            return _constant_power(a, b)
        if name == "logaddexp" and b == 0:
            return _step("softplus", a)
        if type(a) is int:
            return current().add_scalar(name, a, b)
    if isinstance(a, np.ndarray):
        is_reciprocal_cheaper = name == "divide" and not (isinstance(b, np.ndarray) and has_variable(b))
        if is_reciprocal_cheaper and not _takes_few_values(steps_read([a])):
            return _step("multiply", a, 1 / b if isinstance(b, np.ndarray) else _step("divide", 1.0, b))
    elif name == "power" and type(a) is float and 0 < a < math.inf and a != 1:
        return _step("exp", apply("multiply", b, math.log(a)))
    return _step(name, a, b)


_COMMUTATIVE = frozenset(["add", "multiply", "logaddexp"])
_WHOLE = frozenset(["floor", "rint", "trunc", "sign", "less", "less_equal", "equal", "not_equal"])


def _takes_few_values(steps: tuple[int, ...], depth: int = MAX_ANCESTRY) -> bool:
    """Whether these steps depend on the parameters only through whole numbers.

    A quotient of those must round as Python's does, since 49 * (1 / 49) is below one wherever such a number is 49.
    """
    tape = current()
    for step in steps:
        operation = tape.operations[step]
        if isinstance(operation, SearchSorted | ArgSort) or getattr(operation, "name", None) in _WHOLE:
            continue
        if not (depth and tape.reads[step] and _takes_few_values(tape.reads[step], depth - 1)):
            return False
    return bool(steps)


def _constant_power(base: Cells, exponent: float) -> Cells:
    if exponent == 1:
        return base
    if exponent == 0.5:
        return _step("sqrt", base)
    if exponent == 0 or abs(exponent) > MAX_MULTIPLIED_POWER or (2 * exponent) % 1 != 0:
        return _step("power", base, exponent)
    if exponent < 0:
        return _step("divide", 1.0, _constant_power(base, -exponent))
    if exponent % 2 == 0:
        return _step("square", _constant_power(base, exponent / 2))
    return _step("multiply", base, _constant_power(base, exponent - 1))


def _step(name: str, a: Cells, b: Cells | None = None) -> Cells:
    """Record one step, or compute it now if its inputs are constants."""
    inputs = (a,) if b is None else (a, b)
    if not (isinstance(a, np.ndarray) or isinstance(b, np.ndarray)):
        numbers: tuple[Cell, ...] = inputs  # type: ignore[assignment]
        if type(a) is int or type(b) is int:
            return current().add_scalar(name, *numbers)
        return SCALAR_OPERATIONS[name].of_numbers(*numbers)
    operation = Elementwise(name, *[len(cells) if isinstance(cells, np.ndarray) else 1 for cells in inputs])
    return current().add(operation, *inputs)
