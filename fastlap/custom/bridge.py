"""Compiles a user's functions with Numba into the C functions that _core/targets/foreign.pyx calls.

`args` travel as a table of addresses and shapes, so new data of the same types never compile anything.
"""

import functools
import itertools
import re
import warnings
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic, overload
from numba.np.arrayobj import populate_array

from fastlap._core.targets.foreign import Compiled
from fastlap._util.lock import exclusive
from fastlap._util.types import Array
from fastlap.custom.arguments import Slot
from fastlap.custom.snapshot import NotCompiled, Snapshot, unsuitable_argument

SIGNATURE = types.intc(
    types.CPointer(types.float64), types.intp, types.CPointer(types.float64), types.CPointer(types.intp)
)

BOTH = -1  # stands for the order of a function that returns its value and gradient together

CACHED_FUNCTIONS = 64  # compiled code is kept for this many, which is ample for work at a prompt
LONGEST_REASON = 200  # characters of Numba's error that go into a printout


class Translation(NamedTuple):
    """Compiled functions with their args.

    `target(python, on_exception)` makes a target of them, in which each of `python` runs where its compiled form fails.
    `as_written` has the functions that they should equal, and `version` changes when their globals do.
    """

    target: Callable[[list[Callable[[Array], Any]], Any], Compiled]
    as_written: list[Any]
    version: int


def translate(functions: list[Any], together: bool, args: tuple[Any, ...], dim: int, size: int) -> Translation:
    """Compile a log density and its derivatives. With `together`, the log density returns its gradient too.

    Of the `dim` coordinates, the first `size` are v, and then there is one for each Slot's index.
    """
    leaves: list[Any] = []
    kind = _describe(args, leaves)
    entries, as_written, keys = [], [], []
    for order, function in enumerate(functions):
        snapshot, gives_both = Snapshot(function), together and order < 2
        with exclusive():
            found = _entry(_Request(snapshot.key, BOTH if gives_both else order, kind, snapshot))
        if isinstance(found, str):
            raise NotCompiled(found)
        entries.append(found[0])
        as_written.append(found[1] if snapshot.has_jitted else function)
        keys.append(snapshot.key)
    arrays = [np.asarray(leaf) for leaf in leaves]
    table = [0]  # a spare first word, so that the table has an address even with no args
    slots = []  # for each Hyper, its word in the table and its coordinate
    for leaf, array in zip(leaves, arrays, strict=True):
        if isinstance(leaf, Slot):
            slots.append((len(table), size + leaf.index))
        table += [array.ctypes.data, *array.shape, *array.strides]
    addresses, patches = [entry.address for entry in entries], np.array(slots, np.intp).reshape(-1, 2)
    words, owners = np.array(table, np.intp), (entries, arrays)

    def target(python: list[Callable[[Array], Any]], on_exception: Any) -> Compiled:
        return Compiled(
            dim, python, addresses, words, owners, size, patches, together=together, on_exception=on_exception
        )

    return Translation(target, as_written, hash(tuple(keys)))


@dataclass(frozen=True)
class _Request:
    """What to compile. Requests are equal if the same code would serve them."""

    key: Hashable
    order: int
    args: Any
    snapshot: Snapshot = field(compare=False)


@functools.lru_cache(maxsize=CACHED_FUNCTIONS)
def _entry(request: _Request) -> Any:
    """The C function and the snapshot as it was written, or why there is no C function."""
    unpack, order = _unpacker(request.args), request.order
    function, as_written = request.snapshot.compile(), request.snapshot.as_written()  # Numba compiles them on first use

    def for_one(v: Any, dim: int, out: Any, table: Any) -> int:
        return _store(function(numba.carray(v, dim), *unpack(table)), numba.carray(out, dim**order))

    def for_both(v: Any, dim: int, out: Any, table: Any) -> int:
        value, gradient = function(numba.carray(v, dim), *unpack(table))
        both = numba.carray(out, 1 + dim)
        return _store(value, both[:1]) and _store(gradient, both[1:])

    call = numba.njit(for_both if order == BOTH else for_one)

    def entry(v: Any, dim: int, out: Any, table: Any) -> int:
        try:
            return call(v, dim, out, table)
        except Exception:
            return 0

    try:
        with warnings.catch_warnings(action="ignore", category=numba.NumbaWarning):
            function.compile((types.float64[::1], *request.args))
            return numba.cfunc(SIGNATURE)(entry), as_written
    except Exception as error:  # Numba fails in many ways, and each means the same here
        return _first_reason(error)[:LONGEST_REASON]


def _first_reason(error: Exception) -> str:
    """The first line of Numba's message that says something, without its colours."""
    lines = (line.strip() for line in re.sub(r"\x1b\[[\d;]*m", "", str(error)).splitlines())
    return next((line for line in lines if line and not line.startswith("Failed in")), repr(error))


def _describe(value: Any, leaves: list[Any]) -> Any:
    """The Numba type of an argument. Its arrays and numbers are appended in order."""
    if isinstance(value, tuple):
        return types.BaseTuple.from_types([_describe(part, leaves) for part in value], type(value))
    if value is None:
        return types.none
    if type(value) is np.ndarray or isinstance(value, int | float | np.generic):
        leaves.append(value)
        if np.asarray(value).dtype.kind in "biuf":
            dtype = numba.from_dtype(np.asarray(value).dtype)
            # Read-only, since chains on other threads share them.
            return types.Array(dtype, value.ndim, "C", readonly=True) if type(value) is np.ndarray else dtype
    raise unsuitable_argument(value)


def _unpacker(args: Any) -> Any:
    """A compiled function that reads the table back into a tuple of this type."""

    def load(context: Any, builder: Any, kind: Any, words: Iterator[Any]) -> Any:
        if isinstance(kind, types.BaseTuple):
            return context.make_tuple(builder, kind, [load(context, builder, part, words) for part in kind])
        if kind == types.none:
            return context.get_dummy_value()
        element = kind.dtype if isinstance(kind, types.Array) else kind
        data = builder.inttoptr(next(words), context.get_data_type(element).as_pointer())
        if kind is element:
            return context.unpack_value(builder, element, data)
        shape, strides = ([next(words) for _ in range(kind.ndim)] for _ in range(2))
        array = context.make_array(kind)(context, builder)
        populate_array(
            array, data, shape, strides, context.get_abi_sizeof(context.get_data_type(element)), meminfo=None
        )
        return array._getvalue()  # the only way to a struct's value; tests/custom/test_bridge.py pins it

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = (
            builder.load(builder.gep(values[0], [context.get_constant(types.intp, i)])) for i in itertools.count(1)
        )
        return load(context, builder, args, words)

    return intrinsic(lambda typing_context, table: (args(table), generate))


def _store(result: Any, out: Array) -> int:
    """Copies a number, a sequence or an array into `out`, and returns whether its size was right."""
    raise NotImplementedError("only compiled code calls this")


@overload(_store)
def _store_for(result: Any, out: Any) -> Any:
    def number(result: Any, out: Any) -> Any:
        out[0] = result
        return out.size == 1

    def several(result: Any, out: Any) -> Any:
        values = np.asarray(result)
        if values.size == out.size:
            for i, value in enumerate(values.flat):
                out[i] = value
        return values.size == out.size

    return number if isinstance(result, types.Number) else several
