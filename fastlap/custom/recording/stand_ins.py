"""A copy of a user's function, and of all that it reaches, in which libraries and data are recorded too.

Nothing in the process is patched, and nothing of the user's is written to.
"""

import builtins
import functools
import sys
import types
from typing import Any

import numpy as np

from fastlap.custom.recording.traced import LibraryObject, TracedArray, of_library


class StandIns:
    """Makes the stand-ins for one recording. Each object gets one, however often it is reached."""

    def __init__(self) -> None:
        self._made: dict[int, Any] = {}

    def of(self, value: Any) -> Any:
        if id(value) not in self._made:
            self._made[id(value)] = value, self._new(value)
        return self._made[id(value)][1]

    def _new(self, value: Any) -> Any:
        if type(value) is np.ndarray and value.dtype.kind in "biuf":
            return TracedArray(value.copy())
        if type(value) in (tuple, list):
            return type(value)(map(self.of, value))
        if type(value) is dict:
            return {key: self.of(part) for key, part in value.items()}
        if of_library(value):
            return LibraryObject(value)
        return self._function(value) if isinstance(value, types.FunctionType) else value

    def _function(self, function: types.FunctionType) -> types.FunctionType:
        namespace = {"__builtins__": vars(builtins) | {"float": LibraryObject(float)}}
        cells = tuple(types.CellType() for _ in function.__closure__ or ())
        copy = types.FunctionType(function.__code__, namespace, None, self.of(function.__defaults__), cells)
        self._made[id(function)] = function, copy
        for name in _names_in(function.__code__) & function.__globals__.keys():
            namespace[name] = self.of(function.__globals__[name])
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            cell.cell_contents = self.of(original.cell_contents)
        return copy


@functools.cache
def _names_in(code: types.CodeType) -> frozenset[str]:
    nested = [_names_in(constant) for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return frozenset(code.co_names).union(*nested)


def in_library(filename: str) -> bool:
    folders = (
        "site-packages",
        "dist-packages",
        sys.base_prefix,
        __file__.removesuffix("custom/recording/stand_ins.py"),
    )
    return any(folder in filename for folder in folders)
