"""Records both arms of a branch on a parameter, and selects between their results as `np.where` does.

A branch for each observation would otherwise make a new path at nearly every point. `rewriting` makes the calls.
"""

import contextlib
import dis
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from fastlap._core.tape.cells import step_of
from fastlap.custom.recording.arithmetic import apply
from fastlap.custom.recording.linear_algebra.unrecorded import Unrecorded
from fastlap.custom.recording.tape import SCALAR_OPERATIONS, Unsupported, current
from fastlap.custom.recording.traced import TracedScalar, call

_UNSET = Unrecorded("it reads a name that only one arm of a branch has set.")
_NUMBERS = (TracedScalar, float, int, np.floating, np.integer, np.bool_)

# By these a function can change what its caller sees.
_WRITING_INSTRUCTIONS = frozenset(["STORE_SUBSCR", "STORE_SLICE", "STORE_ATTR", "STORE_GLOBAL", "DELETE_SUBSCR"])
_WRITING_NAMES = frozenset(
    ["append", "extend", "insert", "pop", "popleft", "remove", "update", "setdefault", "fill", "put", "at", "next"]
)


class Forks:
    """The forks of one recording. `open` has those that the running line is inside, and whose test is a variable."""

    def __init__(self) -> None:
        self.open: list[Fork] = []

    def fork(self, test: Any) -> "Fork":
        return Fork(test, self.open)

    def choose(self, test: Any, first: Callable[[], Any], second: Callable[[], Any]) -> Any:
        """`first() if test else second()`."""
        with self.fork(test) as fork:
            if not fork.is_open:
                return first() if fork.condition else second()
            yes = first()
            fork.turn({})
            return _selected(fork.condition, yes, second(), None)

    @contextlib.contextmanager
    def storing(self, container: Any, key: Any) -> Iterator[None]:
        """An entry that is assigned in here keeps its old value wherever Python would not have come."""
        old = self.for_number(container[key], container[key]) if self.open else None
        yield
        for fork in reversed(self.open):
            yes, no = (container[key], old) if fork.is_in_first else (old, container[key])
            container[key] = _selected(fork.condition, yes, no, old)

    def for_number(self, changed: Any, value: Any) -> Any:
        """The value in a statement such as `changed += value`, which would write into an array or a list."""
        if self.open and not isinstance(changed, _NUMBERS):
            raise Unsupported("an arm of a branch changes an array.")
        return value

    def harmless(self, function: Any) -> Any:
        """A function that an arm calls. Any effect that this misses makes the record differ from Python."""
        inner = getattr(function, "__func__", function)
        is_users = type(inner) is types.FunctionType and not str(inner.__module__).startswith("fastlap.")
        if self.open and (_may_write(inner.__code__) if is_users else getattr(inner, "__name__", "") in _WRITING_NAMES):
            raise Unsupported("an arm of a branch calls a function that has side effects.")
        return function


class Fork:
    """One `if`. It `is_open` if its test is a variable, and then both arms run, each from the same values of names."""

    def __init__(self, test: Any, open_forks: list["Fork"]) -> None:
        self.is_open, self.is_in_first = type(test) is TracedScalar, True
        self.condition: Any = (test if test.boolean else test != 0) if self.is_open else bool(test)
        self._open_forks, self._first_fault = open_forks, len(current().faults or [])
        self._before: dict[str, Any] = {}

    def __enter__(self) -> Self:
        if self.is_open:
            self._open_forks.append(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self.is_open:
            self._open_forks.pop()
            if isinstance(error, Exception):  # which the function must not catch, since Python may never raise it
                raise Unsupported("an arm of a branch raises an exception.") from error
            self._end_arm()

    def enters_first(self, scope: dict[str, Any], names: tuple[str, ...]) -> bool:
        self._before = {name: scope.get(name, _UNSET) for name in names}
        return self.is_open or self.condition

    def enters_second(self) -> bool:
        return self.is_open or not self.condition

    def turn(self, scope: dict[str, Any]) -> list[Any]:
        """End the first arm, and give the values with which the second begins."""
        self._end_arm()
        self.is_in_first, self._after_first = False, {name: scope.get(name, _UNSET) for name in self._before}
        return list(self._before.values())

    def join(self, scope: dict[str, Any]) -> list[Any]:
        """The values with which the function goes on."""
        return [
            _selected(self.condition, self._after_first[name], scope[name], old) for name, old in self._before.items()
        ]

    def _end_arm(self) -> None:
        """A library's check in an arm, such as that of `math.log`, counts only where that arm is taken."""
        faults, keep = current().faults or [], "keep_if" if self.is_in_first else "keep_unless"
        faults[self._first_fault :] = [apply(keep, self.condition.cell, one) for one in faults[self._first_fault :]]
        self._first_fault = len(faults)


def _selected(condition: TracedScalar, yes: Any, no: Any, old: Any) -> Any:
    """`yes if condition else no`. If both add to the `old` value, the terms are selected, so that a sum stays one."""
    if yes is no:
        return yes
    if yes is _UNSET or no is _UNSET:
        return _UNSET
    if type(yes) is type(no) is tuple and len(yes) == len(no):
        return tuple(_selected(condition, *pair, None) for pair in zip(yes, no, strict=True))
    if not (isinstance(yes, _NUMBERS) and isinstance(no, _NUMBERS)):
        raise Unsupported("the arms of a branch give something other than numbers.")
    terms = _term(yes, old), _term(no, old)
    if terms[0] is None or terms[1] is None:
        return call(np.where, condition, yes, no)
    return old + call(np.where, condition, *terms)


def _term(total: Any, old: Any) -> Any:
    """What was added to the variable `old` to make the total, if it was made in that way."""
    if not (type(total) is type(old) is TracedScalar) or old.boolean:
        return None
    if total.cell == old.cell:
        return 0.0
    tape, step = current(), step_of(total.cell)
    operation = tape.operations[step]
    if operation not in (SCALAR_OPERATIONS["add"], SCALAR_OPERATIONS["subtract"]) or tape.inputs[step][0] != old.cell:
        return None
    cell = tape.inputs[step][1]
    term: Any = TracedScalar(cell) if type(cell) is int else cell
    return term if operation is SCALAR_OPERATIONS["add"] else -term


@functools.lru_cache(maxsize=256)
def _may_write(code: types.CodeType) -> bool:
    return not _WRITING_NAMES.isdisjoint(code.co_names) or any(
        one.opname in _WRITING_INSTRUCTIONS or (one.opname == "STORE_DEREF" and one.argval in code.co_freevars)
        for one in dis.get_instructions(code)
    )
