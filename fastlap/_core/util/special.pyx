"""Differences of log-gamma functions."""

from libc.math cimport log, log1p

# B_2k / (2k (2k - 1)). With these terms, Stirling's series is good to 1e-16 from STIRLING_FROM on.
cdef double[6] STIRLING = [1.0 / 12, -1.0 / 360, 1.0 / 1260, -1.0 / 1680, 1.0 / 1188, -691.0 / 360360]
cdef double STIRLING_FROM = 12


cdef inline void add_stirling_terms(double x, double sign, double* out) noexcept nogil:
    """Add `sign` times the tail of Stirling's series at x to out[0], and its two derivatives to out[1] and out[2]."""
    cdef double inverse = 1 / x, power = sign * inverse
    cdef int k
    for k in range(6):
        out[0] += STIRLING[k] * power
        out[1] -= STIRLING[k] * power * inverse * (2 * k + 1)
        out[2] += STIRLING[k] * power * inverse * inverse * (2 * k + 1) * (2 * k + 2)
        power *= inverse * inverse


cdef void log_gamma_ratio(double a, double b, double* out) noexcept nogil:
    """out[0] = log Gamma(a + b) - log Gamma(a), for a > 0 and b > -1; out[1] and out[2] are derivatives in a."""
    cdef double product = 1
    out[1] = out[2] = 0
    while a < STIRLING_FROM:  # by Gamma(a + 1) = a Gamma(a)
        product *= a / (a + b)
        out[1] += b / (a * (a + b))
        out[2] -= b * (2 * a + b) / (a * (a + b)) ** 2
        a += 1
    cdef double end = a + b, growth = log1p(b / a)
    out[0] = (log(product) if product != 1 else 0) + (a - 0.5) * growth + b * (log(end) - 1)
    out[1] += growth + b / (2 * a * end)
    out[2] -= b / (a * end) + b * (a + end) / (2 * (a * end) ** 2)
    add_stirling_terms(end, 1, out)
    add_stirling_terms(a, -1, out)


def log_gamma_difference(double a, double b):
    """log Gamma(a + b) - log Gamma(a), accurate even where a is far larger than b."""
    cdef double[3] out
    log_gamma_ratio(a, b, out)
    return out[0]
