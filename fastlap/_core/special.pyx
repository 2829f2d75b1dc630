"""Differences of log-gamma functions, and the tail of Student's t."""

from libc.math cimport M_PI, exp, fabs, log, log1p

# B_2k / (2k (2k - 1)). With these terms, Stirling's series is good to 1e-16 from STIRLING_FROM on.
cdef double[6] STIRLING = [1.0 / 12, -1.0 / 360, 1.0 / 1260, -1.0 / 1680, 1.0 / 1188, -691.0 / 360360]
cdef double STIRLING_FROM = 12


cdef inline void add_stirling_terms(double x, double sign, double* out) noexcept nogil:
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
    while a < STIRLING_FROM:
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
    cdef double[3] out
    log_gamma_ratio(a, b, out)
    return out[0]


cdef double log_t_constant(double df) noexcept nogil:
    """The log of the t density at zero."""
    cdef double[3] ratio
    log_gamma_ratio(df / 2, 0.5, ratio)
    return ratio[0] - 0.5 * log(df * M_PI)


cdef double beta_fraction(double a, double b, double x) noexcept nogil:
    """I_x(a, b) a B(a, b) / (x^a (1 - x)^b), by Lentz's method on the continued fraction of DLMF 8.17.22."""
    cdef double upper = 1, lower = 1 / (1 - (a + b) * x / (a + 1)), result = lower, term
    cdef int m, half
    for m in range(1, 10000):
        for half in range(2):
            term = -(a + m) * (a + b + m) / (a + 2 * m + 1) if half else m * (b - m) / (a + 2 * m - 1)
            term *= x / (a + 2 * m)
            lower, upper = 1 / (1 + term * lower), 1 + term / upper
            result *= lower * upper
        if not fabs(lower * upper - 1) > 4e-16:
            break
    return result


cdef double log_t_tail(double x, double df, double log_constant, double* hazard) noexcept nogil:
    """log P(T > x) for x >= 0, which is I_v(df / 2, 1 / 2) / 2 at v = df / (df + x^2); and density / P(T > x)."""
    cdef double ratio = x * x / df, log_spread = log1p(ratio) if ratio < 1e300 else 2 * log(x) - log(df)
    cdef double log_density = log_constant - (df + 1) / 2 * log_spread
    # Each fraction converges quickly on its own side of this point.
    if x * x * (df + 2) > 3 * df:
        hazard[0] = df / (x * beta_fraction(df / 2, 0.5, 1 / (1 + ratio)))
        return log_density - log(hazard[0])
    cdef double density = exp(log_density), tail = 0.5 - x * density * beta_fraction(0.5, df / 2, ratio / (1 + ratio))
    hazard[0] = density / tail
    return log(tail)
