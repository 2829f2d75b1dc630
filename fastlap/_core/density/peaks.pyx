"""The modes of a density on a grid, judged by the probability that they hold above the pass between them.

A level is lowered from the highest cell to the lowest. The cells above it form hills, which are kept as disjoint sets,
and which merge as the level reaches the passes between them.
"""

import numpy as np


cdef struct Hill:
    # A connected set of the cells above the current level. `summit` is its highest cell, unless it has modes already.
    Py_ssize_t parent, summit
    double mass, volume
    bint has_modes


cdef inline Py_ssize_t root(Hill* hills, Py_ssize_t cell) noexcept nogil:
    """The cell that stands for this one's hill. The path to it is halved on the way."""
    while hills[cell].parent != cell:
        hills[cell].parent = hills[hills[cell].parent].parent
        cell = hills[cell].parent
    return cell


cdef void merge(Hill* hills, Py_ssize_t a, Py_ssize_t b, const double* heights, double level, double least,
                unsigned char* modes) noexcept nogil:
    """Two hills meet at this level. They are separate modes if each holds `least` above it."""
    cdef Hill* first = &hills[a]
    cdef Hill* second = &hills[b]
    cdef bint first_large = first.mass - level * first.volume >= least
    cdef bint second_large = second.mass - level * second.volume >= least
    if first_large and second_large:
        if not first.has_modes:
            modes[first.summit] = True
        if not second.has_modes:
            modes[second.summit] = True
        first.has_modes = True
    elif second_large or (not first_large and heights[second.summit] > heights[first.summit]):
        first.summit = second.summit
        first.has_modes = second.has_modes
    first.mass += second.mass
    first.volume += second.volume
    second.parent = a


cdef Py_ssize_t only_summit(const double* heights, const Py_ssize_t[:, ::1] neighbours) noexcept nogil:
    """The one cell with some density that has no higher neighbour, or -1 if there are more. It spares most a sort."""
    cdef Py_ssize_t cell, k, summit = -1
    cdef bint is_summit
    for cell in range(neighbours.shape[0]):
        is_summit = heights[cell] > 0
        for k in range(neighbours.shape[1]):
            is_summit &= heights[neighbours[cell, k]] <= heights[cell]
        if is_summit:
            if summit >= 0:
                return -1
            summit = cell
    return summit


def find_modes(const double[:, ::1] heights, const double[::1] volumes, const Py_ssize_t[:, ::1] neighbours,
               double least):
    """Whether each cell is a mode, for each row of densities.

    `neighbours` lists the cells that touch each cell, and a mode must hold the probability `least` above its pass.
    """
    cdef Py_ssize_t row, i, j, k, cell, other, cells = heights.shape[1]
    if not (volumes.shape[0] == neighbours.shape[0] == cells > np.max(neighbours) and np.min(neighbours) >= 0):
        raise ValueError(f"volumes and neighbours must be for {cells} cells.")
    cdef unsigned char[::1] memory = np.empty(cells * sizeof(Hill), np.uint8)
    cdef Hill* hills = <Hill*>&memory[0]
    result = np.zeros((heights.shape[0], cells), np.uint8)
    cdef unsigned char[:, ::1] modes = result
    for row in range(heights.shape[0]):
        cell = only_summit(&heights[row, 0], neighbours)
        if cell >= 0:
            modes[row, cell] = True
    cdef const Py_ssize_t[::1] others = np.flatnonzero(~result.any(axis=1))
    cdef const Py_ssize_t[:, ::1] order = np.argsort(np.asarray(heights)[others], axis=1)
    with nogil:
        for j in range(others.shape[0]):
            row = others[j]
            for cell in range(cells):
                hills[cell].parent = -1  # not yet above the level
            for i in range(cells - 1, -1, -1):
                cell = order[j, i]
                hills[cell] = Hill(cell, cell, heights[row, cell] * volumes[cell], volumes[cell], False)
                for k in range(neighbours.shape[1]):
                    other = neighbours[cell, k]
                    if hills[other].parent >= 0 and root(hills, other) != root(hills, cell):
                        merge(hills, root(hills, other), root(hills, cell), &heights[row, 0], heights[row, cell], least,
                              &modes[row, 0])
            cell = root(hills, 0)
            if not hills[cell].has_modes:  # no two large hills met, so the highest cell is the one mode
                modes[row, hills[cell].summit] = True
    return result.view(bool)
