# Special functions in forms that keep their accuracy where the textbook ones cancel or underflow.

cdef void log_gamma_ratio(double a, double b, double* out) noexcept nogil
