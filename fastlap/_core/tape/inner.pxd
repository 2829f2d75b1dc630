# A function that a solver calls many times within one step of a record: a right-hand side, or an integrand.
#
# It takes a point, which is a time and then `state_size` numbers, and parameters, which are fixed for a whole solve.
# Threads share it, and each brings a frame of frame_size doubles that starts on a cache line. The frame begins with the
# point, which the solver writes there itself.

# The outcome of a call or of a solve. inner.pyx explains each.
cdef enum:
    DONE = 0
    GAVE_UP = 1
    RAISED = 2
    UNRECORDED = 3

cdef enum:
    MAX_TIMES = 24  # in one call of evaluate_many(), which is a whole number of vectors


cdef class InnerFunction:
    cdef readonly Py_ssize_t state_size, parameter_count, output_size, frame_size
    cdef readonly double nanoseconds
    # Addresses in the frame. At `trouble` are the worst outcome so far, and then the first point at which it arose.
    cdef Py_ssize_t adjoints, trouble

    # Prepares a frame for these parameters, and sets their adjoints to zero.
    cdef void begin(self, const double* parameters, double* frame) noexcept nogil

    # Overwrites `out` with the value at the frame's point. It is NaN if the function raised or was not recorded there.
    cdef void evaluate(self, double* out, double* frame) noexcept nogil

    # The same at several times, for a function with one output and no state.
    cdef void evaluate_many(self, const double* times, Py_ssize_t count, double* out, double* frame) noexcept nogil

    # For these adjoints of the output at `point`, overwrites those of the point, and adds to those of the parameters.
    cdef void pull_back(self, const double* point, const double* to_output, double* to_point,
                        double* frame) noexcept nogil

    # Adds `factor` times the adjoints that the parameters have gathered since begin() to `out`.
    cdef void add_parameter_adjoints(self, double factor, double* out, const double* frame) noexcept nogil

    cdef void note_trouble(self, double outcome, double* frame) noexcept nogil


cdef inline void copy_few(const double* source, Py_ssize_t count, double* out) noexcept nogil:
    """Copy one by one. A vector load of numbers that have just been stored singly would stall."""
    cdef const volatile double* single = source
    cdef Py_ssize_t i
    for i in range(count):
        out[i] = single[i]
