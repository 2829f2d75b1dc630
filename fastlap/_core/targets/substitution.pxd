from fastlap._core.targets.target cimport Target


cdef class Substitution(Target):
    # The inner target at some function of v, plus a log weight.
    cdef readonly Target inner

    # Writes the inner target's point, and returns the log weight. `work` is as for evaluate().
    cdef double move(self, const double* v, double* point, double* work) noexcept nogil
