# The contract of one step of a recorded function. Each kind of step is a subclass, which declares its value and its
# derivative side by side.

cdef enum:
    MAX_INPUTS = 4

# All arrays are flat. The adjoint of a number is the derivative of the final result in it.
ctypedef struct Call:
    const double* x[MAX_INPUTS]  # the inputs, which may overlap each other; each can be read up to its padded size
    double* dx[MAX_INPUTS]       # their adjoints, or NULL for an input that is constant
    double* y                    # the output
    double* dy                   # its adjoints, which backward() may overwrite
    double* scratch              # scratch_size doubles on a cache line, kept from forward() to backward()
    bint differentiate           # whether backward() may follow this forward()


cdef class Operation:
    # Threads share an operation, so forward() and backward() only read it.
    cdef readonly tuple input_sizes
    cdef readonly Py_ssize_t size  # of the output
    cdef readonly Py_ssize_t scratch_size
    cdef readonly double nanoseconds  # about how long forward() takes

    # Overwrites y. Any input is legal: where there is no result, it is NaN. False means that the recorded path does not
    # hold at this point, so that another must be tried.
    cdef bint forward(self, Call* call) noexcept nogil

    # Adds to each dx that is not NULL.
    cdef void backward(self, Call* call) noexcept nogil
