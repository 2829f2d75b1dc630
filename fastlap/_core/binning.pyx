"""Single passes over a chunk of data. Each adds to its output, so chunks merge by calling it again."""


cdef const double* pointer_to(const double[::1] weights):
    if weights is None:
        return NULL
    return &weights[0]


cdef inline void add_powers(const double* u, const double* weights, Py_ssize_t n, double* moments, Py_ssize_t bins,
                            int count) noexcept nogil:
    cdef Py_ssize_t i, index
    cdef double position, t, square, even, odd
    cdef int power
    for i in range(n):
        position = u[i] * bins
        index = min(max(<Py_ssize_t>position, 0), bins - 1)
        t = 2 * (position - index) - 1
        square = t * t
        even = weights[i] if weights else 1
        odd = even * t
        for power in range(0, count, 2):
            moments[index * count + power] += even
            moments[index * count + power + 1] += odd
            even *= square
            odd *= square


def add_moments(const double[::1] u, const double[::1] weights, double[:, ::1] moments):
    """moments[b, k] += sum of weight t^k over the u in bin b of [0, 1], where t runs from -1 to 1 across a bin.

    There are 4 or 8 moments. `weights` may be None.
    """
    cdef const double* w = pointer_to(weights)
    if moments.shape[1] not in (4, 8):
        raise ValueError(f"moments needs 4 or 8 columns, not {moments.shape[1]}.")
    with nogil:
        if moments.shape[1] == 4:
            add_powers(&u[0], w, u.shape[0], &moments[0, 0], moments.shape[0], 4)
        else:
            add_powers(&u[0], w, u.shape[0], &moments[0, 0], moments.shape[0], 8)


def add_extents(const double[::1] x, const double[::1] weights, double low, double high, double[:, ::1] table):
    """Keep (weight, least, greatest) of the x in each of len(table) equal bins of [low, high]; skip the others."""
    cdef const double* w = pointer_to(weights)
    cdef Py_ssize_t i, bins = table.shape[0]
    cdef double value, scale = bins / (high - low)
    cdef double* entry
    with nogil:
        for i in range(x.shape[0]):
            value = x[i]
            if low <= value <= high:
                entry = &table[min(max(<Py_ssize_t>((value - low) * scale), 0), bins - 1), 0]
                entry[0] += w[i] if w else 1
                entry[1] = min(entry[1], value)
                entry[2] = max(entry[2], value)
