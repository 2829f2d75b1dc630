"""How a record names its numbers.

A cell is a float64 that holds either a constant, as itself, or a variable: a NaN whose spare bits give the step that
computes it and its position in that step's output. An array of cells is an ordinary NumPy array. So NumPy itself does
all slicing, stacking, broadcasting and assignment while a function is recorded, and those leave no step to replay.

A single cell travels as a Python float if it is a constant, and as the int of its bits if it is a variable.
"""

cimport numpy as cnp
from libc.stdint cimport int64_t
from libc.string cimport memcpy

import numpy as np

cnp.import_array()

MAX_STEPS = 1 << STEP_BITS
MAX_SIZE = 1 << POSITION_BITS


cdef const int64_t[::1] bits_of(cells):
    return cells.ravel(order="K").view(np.int64)


def variables(Py_ssize_t step, Py_ssize_t size):
    """The cells of a step's whole output."""
    cdef cnp.npy_intp length = size
    cdef cnp.ndarray cells = cnp.PyArray_EMPTY(1, &length, cnp.NPY_FLOAT64, 0)
    cdef int64_t* bits = <int64_t*>cnp.PyArray_DATA(cells)
    cdef Py_ssize_t i
    for i in range(size):
        bits[i] = first_cell(step) + i
    return cells


def variable(Py_ssize_t step):
    """The first cell of a step's output."""
    return first_cell(step)


def step_of(int64_t cell):
    """The step that computes a variable."""
    return step_in(cell)


def single(double entry):
    """An entry of an array of cells, as a single cell."""
    cdef int64_t bits
    memcpy(&bits, &entry, sizeof(double))
    if is_variable(bits):
        return bits
    return entry


def entry(cell):
    """A single cell, as an entry for an array of cells."""
    if not isinstance(cell, int):
        return cell
    cdef int64_t bits = cell
    cdef double value
    memcpy(&value, &bits, sizeof(double))
    return value


def has_variable(cnp.ndarray cells):
    """Whether any entry is a variable. An array of another dtype holds constants only."""
    if cnp.PyArray_TYPE(cells) != cnp.NPY_FLOAT64 or not cnp.PyArray_ISNOTSWAPPED(cells):
        return False
    if not cnp.PyArray_ISONESEGMENT(cells) or not cnp.PyArray_ISALIGNED(cells):
        cells = cells.copy(order="K")
    cdef const int64_t* bits = <const int64_t*>cnp.PyArray_DATA(cells)
    cdef Py_ssize_t i
    for i in range(cnp.PyArray_SIZE(cells)):
        if is_variable(bits[i]):
            return True
    return False


def variable_mask(cells):
    """Which entries are variables."""
    return cells.view(np.int64) >> (<int>POSITION_BITS + <int>STEP_BITS) == <int>TAG


def steps_read(inputs):
    """The steps that compute any variable among these single cells and arrays of cells, each once."""
    cdef const int64_t[::1] bits
    cdef Py_ssize_t i, last
    found = {}
    for cells in inputs:
        if isinstance(cells, int):
            found[step_in(cells)] = None
        elif not isinstance(cells, float):
            bits, last = bits_of(cells), -1
            for i in range(bits.shape[0]):
                if is_variable(bits[i]) and step_in(bits[i]) != last:
                    last = step_in(bits[i])
                    found[last] = None
    return tuple(found)


def is_run(cells):
    """Whether these flat cells are variables that follow each other in the output of one step."""
    cdef const int64_t[::1] bits = bits_of(cells)
    cdef Py_ssize_t i
    for i in range(1, bits.shape[0]):
        if bits[i] != bits[0] + i:
            return False
    return bits.shape[0] > 0 and is_variable(bits[0])


def resolved(cells, list outputs):
    """The numbers that a single cell or a flat array of them stands for, given the output of each step."""
    if isinstance(cells, float):
        return cells
    if isinstance(cells, int):
        output = outputs[step_in(cells)]
        return output if isinstance(output, float) else float(output[position_in(cells)])
    result = np.array(cells)
    cdef const int64_t[::1] bits = bits_of(cells)
    cdef double[::1] numbers = result
    cdef const double[::1] source = None
    cdef Py_ssize_t i, last = -1
    for i in range(bits.shape[0]):
        if is_variable(bits[i]):
            output = outputs[step_in(bits[i])]
            if isinstance(output, float):
                numbers[i] = output
                continue
            if step_in(bits[i]) != last:
                source, last = output, step_in(bits[i])
            numbers[i] = source[position_in(bits[i])]
    return result


def entries(cells):
    """A sequence of single cells, as a flat array of cells."""
    return np.array([entry(cell) for cell in cells], dtype=np.float64)


def steps_read_across(cells, Py_ssize_t columns):
    """The steps from whose output some of these flat cells come out of another column, if all have so many columns."""
    cdef const int64_t[::1] bits = bits_of(cells)
    cdef Py_ssize_t i, last = -1
    found = set()
    for i in range(bits.shape[0]):
        if is_variable(bits[i]) and step_in(bits[i]) != last and position_in(bits[i]) != i:
            if (position_in(bits[i]) - i) % columns:
                last = step_in(bits[i])
                found.add(last)
    return found


def block_of(cells, Py_ssize_t columns, Py_ssize_t first, Py_ssize_t last, const unsigned char[::1] is_narrowed):
    """The columns from `first` up to `last` of a flat matrix of cells.

    The steps that are marked compute only those columns. So their variables move to their places in that block.
    """
    block = cells.reshape(-1, columns)[:, first:last].flatten()
    cdef int64_t[::1] bits = block.view(np.int64)
    cdef Py_ssize_t i, row
    for i in range(bits.shape[0]):
        if is_variable(bits[i]) and is_narrowed[step_in(bits[i])]:
            row = position_in(bits[i]) // columns if position_in(bits[i]) >= columns else 0
            bits[i] -= row * (columns - (last - first)) + first
    return block
