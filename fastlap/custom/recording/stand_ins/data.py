"""The stand-ins for a user's arrays."""

import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastlap._core.tape.cells import has_variable, variable_mask
from fastlap.custom.recording.traced import wrapped

# Memory up to this size is copied at once, which takes some microseconds. A larger array is rarely written to.
MAX_COPIED_BYTES = 1 << 18


class Data:
    """Small arrays are copied. Large ones are lent read-only, unless `copy_all` is set.

    Arrays that are views of one another stay so.
    """

    def __init__(self, copy_all: bool) -> None:
        self._copy_all = copy_all
        self._copies: weakref.WeakValueDictionary[int, NDArray[Any]] = weakref.WeakValueDictionary()
        self.has_lent = False

    def of(self, array: NDArray[Any]) -> Any:
        owner = array
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        is_large = owner.nbytes > MAX_COPIED_BYTES
        if is_large and not self._copy_all and not _looks_like_cells(array):
            self.has_lent = True
            view = array.view()
            view.flags.writeable = False
            return wrapped(view)
        if isinstance(owner, np.memmap) or not (owner.flags.forc and array.size):
            return wrapped(_clean_copy(array))
        copy = self._copies.get(id(owner))
        if copy is None:
            copy = self._copies[id(owner)] = _clean_copy(owner)
        if array is owner:
            return wrapped(copy)
        offset = array.ctypes.data - owner.ctypes.data
        return wrapped(np.ndarray.__new__(type(array), array.shape, array.dtype, copy, offset, array.strides))


def _looks_like_cells(array: NDArray[Any]) -> bool:
    """Unwritten memory may hold the cells of an earlier recording, and a NaN in data may have the same bits."""
    return not isinstance(array, np.memmap) and has_variable(array)


def _clean_copy(array: NDArray[Any]) -> NDArray[Any]:
    copy = np.array(array, order="K", subok=not isinstance(array, np.memmap))
    if has_variable(copy):
        copy[variable_mask(copy)] = np.nan
    return copy
