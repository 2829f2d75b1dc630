cdef inline Py_ssize_t last_at_or_below(double value, const double* starts, Py_ssize_t count) noexcept nogil:
    """Of ascending starts, or else the first. It has no branch to mispredict."""
    cdef Py_ssize_t half, first = 0
    while count > 1:
        half = count >> 1
        first += half if starts[first + half] <= value else 0
        count -= half
    return first
