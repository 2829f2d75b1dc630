cdef inline void nonzero_splines(double u, const double* around, int degree, double* values) noexcept nogil:
    """The degree + 1 B-splines at u, which lies between the knots around[0] and around[1], by Cox and de Boor."""
    cdef int j, k
    cdef double carried, rising
    values[0] = 1
    for k in range(1, degree + 1):
        carried = 0
        for j in range(k):
            rising = values[j] * ((u - around[j + 1 - k]) / (around[j + 1] - around[j + 1 - k]))
            values[j] = values[j] - rising + carried
            carried = rising
        values[k] = carried
