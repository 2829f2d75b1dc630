# Special functions in forms that keep their accuracy where the textbook ones cancel or underflow.

cdef void log_gamma_ratio(double a, double b, double* out) noexcept nogil
cdef double log_t_constant(double df) noexcept nogil
cdef double log_t_tail(double x, double df, double log_constant, double* hazard) noexcept nogil
