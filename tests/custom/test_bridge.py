"""The bridge builds Numba's arrays by hand, through names that Numba may change. A release that did would leave every
function uncompiled, and slow, in silence.
"""

import numba
import numpy as np

from fastlap.custom.bridge import _describe, _unpacker


def test_a_table_of_addresses_is_read_back_as_the_arrays():
    matrix, counts = np.arange(6.0).reshape(2, 3), np.array([4, 5])
    unpack = _unpacker(_describe((matrix, (counts, None)), []))
    words = [word for array in (matrix, counts) for word in (array.ctypes.data, *array.shape, *array.strides)]
    table = np.array([0, *words], np.intp)

    @numba.cfunc("float64(CPointer(intp))")
    def read(table):
        matrix, (counts, _) = unpack(table)
        return matrix[1, 2] + 10 * counts[1] + 100 * matrix.shape[1]

    assert read.ctypes(table.ctypes.data_as(read.ctypes.argtypes[0])) == 5 + 50 + 300
