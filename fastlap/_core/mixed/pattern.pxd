cdef class Pattern:
    cdef readonly Py_ssize_t size, sparse, tail, border
    cdef readonly Py_ssize_t entries, work_size
    cdef readonly double multiplications  # in one factorisation, where a scattered one counts as several
    cdef Py_ssize_t stride, border_at, tail_at
    cdef const Py_ssize_t[::1] starts
    cdef const int[::1] indices
    cdef tuple arguments

    # Where the entry in this column and row is stored. The row is not before the column, and is in the pattern.
    cdef inline Py_ssize_t position(self, Py_ssize_t column, Py_ssize_t row) noexcept nogil:
        if column >= self.sparse:
            return self.tail_at + (column - self.sparse) * self.tail + row - self.sparse
        if row >= self.size - self.border:
            return self.border_at + (row - self.size + self.border) * self.stride + column
        cdef Py_ssize_t low = self.starts[column], count = self.starts[column + 1] - low
        while count > 1:
            if self.indices[low + count // 2] <= row:
                low += count // 2
            count -= count // 2
        return low

    # That of a diagonal entry. The entries below it in the same level follow it.
    cdef inline Py_ssize_t diagonal(self, Py_ssize_t column) noexcept nogil:
        if column < self.sparse:
            return self.starts[column]
        return self.tail_at + (column - self.sparse) * (self.tail + 1)

    # Overwrites a matrix with its lower Cholesky factor L. False unless it is positive definite.
    cdef bint factorise(self, double* matrix, double* work) noexcept nogil

    # log det L
    cdef double log_determinant(self, const double* factor, double* work) noexcept nogil

    # x = L^-1 x
    cdef void forward(self, const double* factor, double* x) noexcept nogil

    # x = L^-T x, but only its entries from `first` on, which depend on no earlier one.
    cdef void backward(self, const double* factor, double* x, Py_ssize_t first) noexcept nogil

    # The derivative S, in the matrix L L', of  g' L^-T z + c log det L.  Here u = L^-1 g and e = L^-T z. S is
    # symmetric, and is found on the pattern alone. If z is NULL and c is 2, it is the matrix's inverse there.
    cdef void derivative(self, const double* factor, const double* z, const double* e, const double* u, double c,
                         double* out, double* work) noexcept nogil

    cdef void update_from(self, double* matrix, Py_ssize_t column, const double* border) noexcept nogil
    cdef void derivative_of_tail(self, const double* factor, const double* z, const double* u, double c,
                                 double* out) noexcept nogil
