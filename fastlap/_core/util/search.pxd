cdef inline Py_ssize_t last_at_or_below(double value, const double* starts, Py_ssize_t count) noexcept nogil:
    """The index of the last of the ascending starts that is at most `value`, or 0. A bisection without branches."""
    cdef Py_ssize_t half, first = 0
    while count > 1:
        half = count >> 1
        first += half if starts[first + half] <= value else 0
        count -= half
    return first
