cdef enum:
    BLOCK_ROWS = 256  # 2 KB a column: long for vectors, yet a block of a hundred columns stays in cache
    STRIDE = 264  # between the columns of a block; a power of two would map them all to the same cache sets


cdef class Matrix:
    # The n rows of a design, read BLOCK_ROWS at a time: p predictors, then `others` columns, of which the first is
    # the offset. Within a block every column is contiguous, STRIDE from the next, and padded with zeros.
    #
    # Threads share a matrix. Each passes the same `work`, of work_size doubles, to every call for one block.
    cdef readonly Py_ssize_t n, p, others, blocks, work_size
    cdef readonly double entries  # the work of reading one row, counted in dense entries
    cdef const double[:, :, ::1] stored
    cdef tuple arguments  # of the constructor, for pickling; they also keep its arrays alive

    # Prepares a block for the calls below, and so must come first. It returns the block's other columns.
    cdef const double* open(self, Py_ssize_t block, double* work) noexcept nogil

    # The block's predictors as columns. A sparse matrix writes them out to give them.
    cdef const double* predictors(self, Py_ssize_t block, double* work) noexcept nogil

    # The number of its rows, padded.
    cdef Py_ssize_t length(self, Py_ssize_t block) noexcept nogil

    # out[k] = X coefficients[k], for `count` rows of p coefficients. The rows of out are STRIDE apart.
    cdef void times(self, Py_ssize_t block, const double* coefficients, Py_ssize_t count, double* out,
                    double* work) noexcept nogil

    # out += X' w
    cdef void add_sums(self, Py_ssize_t block, const double* w, double* out, double* work) noexcept nogil

    # The lower triangle of out += X' diag(w) X
    cdef void add_pairs(self, Py_ssize_t block, const double* w, double* out, Py_ssize_t out_stride,
                        double* work) noexcept nogil

    # out = the sums over j of X[:, j] * other[j], where other is laid out as the result of times().
    cdef void row_products(self, Py_ssize_t block, const double* other, double* out, double* work) noexcept nogil

    # out = x' S x for each row x, where `folded` is fold(S). `spare` has room for p rows, STRIDE apart.
    cdef void quadratic_forms(self, Py_ssize_t block, const double* folded, double* out, double* spare,
                              double* work) noexcept nogil
