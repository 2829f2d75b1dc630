# The contract of a one-step method for dy/dt = f(t, y). ode.pyx drives it.

from libc.math cimport fabs

from fastlap._core.tape.inner cimport InnerFunction

# What a method needs of one solve. A point is a time and then a state.
ctypedef struct Solve:
    const double* rtol       # for each entry of the state
    const double* atol
    double* slope            # f at the start of the next step
    double* frame            # of f
    double* work             # the method's own work_size doubles, on a cache line
    bint was_rejected        # whether the step now tried follows a rejected one

# A step, as it is kept for the gradient. Its `points` follow it in memory, and the first of them is its start.
ctypedef struct Step:
    double h
    Py_ssize_t first_output, end_output  # the outputs that it gave
    Py_ssize_t is_implicit


cdef class Stepper:
    # Threads share it. A step has point_count points, of which the one at `last_point` is its end.
    cdef InnerFunction function
    cdef Py_ssize_t point_count, last_point, work_size
    cdef int error_order  # the error estimate shrinks as h to one more than this
    cdef double nanoseconds  # for a step

    # Fills in the points from the first, and returns the error over its tolerance. That is NaN or infinite on failure.
    cdef double attempt(self, Step* step, Solve* solve) noexcept nogil

    # Writes the step's outputs, which are rows of `states` at their `times`, and sets the slope for the next step.
    cdef void accept(self, Step* step, const double* times, double* states, Solve* solve) noexcept nogil

    # Turns `to_state` from the adjoints of the step's end into those of its start, with what its outputs add. Those
    # of the parameters gather in the frame.
    cdef void pull_back(self, Step* step, const double* times, const double* to_states, double* to_state,
                        Solve* solve) noexcept nogil


cdef inline double* points_of(Step* step) noexcept nogil:
    return <double*>(step + 1)


cdef inline double tolerance_of(const Solve* solve, Py_ssize_t i, double old, double new) noexcept nogil:
    """The error that is allowed in entry i of the state, over a step from `old` to `new`."""
    return solve.atol[i] + solve.rtol[i] * max(fabs(old), fabs(new))
