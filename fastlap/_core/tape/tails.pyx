"""Distribution functions that have no closed form, with their derivatives in the shape parameters too."""

from libc.math cimport M_PI, NAN, cos, erfc, exp, fabs, floor, isfinite, isinf, lgamma, log, log1p, sin, sqrt

from fastlap._core.tape.special cimport Special
from fastlap._core.tape.ufunc cimport SpecialUfunc

cdef SpecialUfunc BETAINC = SpecialUfunc("betainc")
cdef SpecialUfunc BETAINCINV = SpecialUfunc("betaincinv")
cdef SpecialUfunc BETALN = SpecialUfunc("betaln")
cdef SpecialUfunc GAMMAINC = SpecialUfunc("gammainc")
cdef SpecialUfunc GAMMAINCC = SpecialUfunc("gammaincc")
cdef SpecialUfunc GAMMAINCINV = SpecialUfunc("gammaincinv")
cdef SpecialUfunc I0E = SpecialUfunc("i0e")
cdef SpecialUfunc OWENS_T = SpecialUfunc("owens_t")
cdef SpecialUfunc PSI = SpecialUfunc("psi")
cdef SpecialUfunc STDTR = SpecialUfunc("stdtr")
cdef SpecialUfunc STDTRIT = SpecialUfunc("stdtrit")
cdef SpecialUfunc XLOG1PY = SpecialUfunc("xlog1py")
cdef SpecialUfunc XLOGY = SpecialUfunc("xlogy")

# A series or a continued fraction ends at a term that changes it by this little, which is a few roundings.
cdef double TOLERANCE = 1e-15
# They take a multiple of the root of the shape in terms, so this many serve shapes up to about 1e9.
cdef int MAX_TERMS = 1_000_000


cdef class Distribution(Special):
    """One of the methods cdf, sf, logcdf, logsf and ppf of a distribution. The inputs are its shapes, and then x."""

    cdef bint upper, logarithm, inverse

    def __init__(self, str method, *input_sizes):
        super().__init__(*input_sizes)
        if method not in ("cdf", "sf", "logcdf", "logsf", "ppf"):
            raise ValueError(f"A distribution has no method {method}.")
        self.upper, self.logarithm, self.inverse = method.endswith("sf"), method.startswith("log"), method == "ppf"

    cdef double tail(self, const double* x, bint upper) noexcept nogil:
        """The sf if `upper`, and otherwise the cdf."""
        return NAN

    cdef double quantile(self, const double* x) noexcept nogil:
        return NAN

    cdef double cdf_slope(self, int k, const double* x) noexcept nogil:
        """The derivative of the cdf in x[k], to its own relative accuracy in both tails."""
        return NAN

    cdef double value(self, const double* x) noexcept nogil:
        if self.inverse:
            return self.quantile(x)
        cdef double probability = self.tail(x, self.upper)
        if not self.logarithm:
            return probability
        return log1p(-self.tail(x, not self.upper)) if probability > 0.5 else log(probability)

    cdef double slope(self, int k, const double* x, double y) noexcept nogil:
        cdef double[3] at_quantile
        cdef int last = self.arity - 1, j
        if self.inverse:  # by differentiating cdf(shapes, y) = x
            for j in range(last):
                at_quantile[j] = x[j]
            at_quantile[last] = y
            return (1 if k == last else -self.cdf_slope(k, at_quantile)) / self.cdf_slope(last, at_quantile)
        cdef double slope = 0 if isinf(x[last]) else self.cdf_slope(k, x)
        if self.logarithm and slope != 0:
            slope /= exp(y)
        return -slope if self.upper else slope


# Lentz's two ratios for the continued fraction f = b0 + a1 / (b1 + a2 / (b2 + ...)), the derivatives of their logs in
# a parameter, and that of log f.
ctypedef struct Fraction:
    double c, d, c_slope, d_slope, slope


cdef inline bint extend(Fraction* f, double a, double a_slope, double b, double b_slope) noexcept nogil:
    """Take in the next a and b, with their derivatives. True means that they changed nothing, or gave NaN."""
    cdef double c = b + a / f.c, d = 1 / (b + a * f.d)
    f.c_slope = (b_slope + (a_slope - a * f.c_slope) / f.c) / c
    f.d_slope = -(b_slope + (a_slope + a * f.d_slope) * f.d) * d
    f.c, f.d = c, d
    f.slope += f.c_slope + f.d_slope
    cdef double size = fabs(f.slope) + fabs(f.c_slope)
    return not (fabs(c * d - 1) > TOLERANCE or fabs(f.c_slope + f.d_slope) > TOLERANCE * size)


cdef double gamma_shape_slope(double a, double x) noexcept nogil:
    """The derivative of gammainc(a, x) in a: by its series (DLMF 8.7.1), or by the upper tail's fraction (8.9.2)."""
    cdef double term = 1, total = 1, harmonic = 0, weighted = 0, start = x + 1 - a
    cdef Fraction fraction = Fraction(start, 0, -1 / start, 0, -1 / start)
    cdef int k
    for k in range(1, MAX_TERMS):
        if x < a + 1:
            term *= x / (a + k)
            harmonic += 1 / (a + k)
            total += term
            weighted += term * harmonic
            if not term * harmonic > 0.1 * TOLERANCE * weighted:
                return GAMMAINC.of(a, x) * (log(x) - PSI.of(a + 1) - weighted / total)
        elif extend(&fraction, k * (a - k), k, start + 2 * k, -1):
            return -GAMMAINCC.of(a, x) * (log(x) - PSI.of(a) - fraction.slope)
    return NAN


cdef class Gamma(Distribution):
    cdef double tail(self, const double* x, bint upper) noexcept nogil:
        return GAMMAINCC.of(x[0], x[1]) if upper else GAMMAINC.of(x[0], x[1])

    cdef double quantile(self, const double* x) noexcept nogil:
        return GAMMAINCINV.of(x[0], x[1])

    cdef double cdf_slope(self, int k, const double* x) noexcept nogil:
        if k == 1:
            return exp(XLOGY.of(x[0] - 1, x[1]) - x[1] - lgamma(x[0]))
        return gamma_shape_slope(x[0], x[1]) if x[1] != 0 else 0


cdef double beta_shape_slope(bint in_b, double a, double b, double x, double rest) noexcept nogil:
    """The derivative of betainc(a, b, x) in a or b, from its fraction (DLMF 8.17.22). `rest` is 1 - x."""
    if x == 0 or rest == 0:
        return 0
    if x > (a + 1) / (a + b + 2):  # the fraction of the upper tail is then the quicker
        return -lower_beta_shape_slope(not in_b, b, a, rest, x)
    return lower_beta_shape_slope(in_b, a, b, x, rest)


cdef double lower_beta_shape_slope(bint in_b, double a, double b, double x, double rest) noexcept nogil:
    cdef double outer = PSI.of(a + b) + (log(rest) - PSI.of(b) if in_b else log(x) - PSI.of(a + 1))
    cdef double odd, even, factor, log_slope
    cdef Fraction fraction = Fraction(1, 0, 0, 0, 0)
    cdef bint settled
    cdef int m
    for m in range(MAX_TERMS):
        odd = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
        log_slope = 1 / (a + b + m) + (0 if in_b else 1 / (a + m) - 1 / (a + 2 * m) - 1 / (a + 2 * m + 1))
        settled = extend(&fraction, odd, odd * log_slope, 1, 0)
        factor = (m + 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2))
        even = factor * (b - m - 1)
        log_slope = -1 / (a + 2 * m + 1) - 1 / (a + 2 * m + 2)
        if extend(&fraction, even, factor if in_b else even * log_slope, 1, 0) and settled:
            return BETAINC.of(a, b, x) * (outer - fraction.slope)
    return NAN


cdef class Beta(Distribution):
    cdef double tail(self, const double* x, bint upper) noexcept nogil:
        cdef double lower = BETAINC.of(x[0], x[1], x[2])
        if not upper:
            return lower
        return 1 - lower if lower < 0.5 else BETAINC.of(x[1], x[0], 1 - x[2])

    cdef double quantile(self, const double* x) noexcept nogil:
        return BETAINCINV.of(x[0], x[1], x[2])

    cdef double cdf_slope(self, int k, const double* x) noexcept nogil:
        if k == 2:
            return exp(XLOGY.of(x[0] - 1, x[2]) + XLOG1PY.of(x[1] - 1, -x[2]) - BETALN.of(x[0], x[1]))
        return beta_shape_slope(k == 1, x[0], x[1], x[2], 1 - x[2])


cdef class StudentT(Distribution):
    cdef double tail(self, const double* x, bint upper) noexcept nogil:
        return STDTR.of(x[0], -x[1] if upper else x[1])

    cdef double quantile(self, const double* x) noexcept nogil:
        return STDTRIT.of(x[0], x[1])

    cdef double cdf_slope(self, int k, const double* x) noexcept nogil:
        cdef double df = x[0], t = x[1], spread = df + t * t
        if isinf(df):
            return k * exp(-0.5 * t * t) / sqrt(2 * M_PI)
        cdef double density = exp(-0.5 * (df + 1) * log1p(t * t / df) - BETALN.of(0.5 * df, 0.5)) / sqrt(df)
        if k == 1:
            return density
        # The probability beyond |t| is betainc(df / 2, 1 / 2, df / (df + t^2)) / 2.
        cdef double of_tail = 0.25 * beta_shape_slope(False, 0.5 * df, 0.5, df / spread, t * t / spread)
        return (of_tail if t < 0 else -of_tail) - 0.5 * density * t / df


cdef double skew_normal_cdf(double a, double z) noexcept nogil:
    """ndtr(z) - 2 owens_t(z, a), unless that cancels.

    In the thin tail it is the integral of exp(-z^2 (1 + t^2) / 2) / (pi (1 + t^2)) over t > a. That is taken in
    u = z^2 (t^2 - a^2) / 2, by the trapezoid rule in s, where u = exp(s - exp(-s)) and the ends are below 1e-20.
    """
    if not (a > 0 and a * z < -2):
        return 0.5 * erfc(-z / sqrt(2)) - 2 * OWENS_T.of(z, a)
    cdef double step = 0.2, total = 0, s, u, t_squared
    cdef int k
    for k in range(-20, 21):
        s = k * step
        u = exp(s - exp(-s))
        t_squared = a * a + 2 * u / (z * z)
        total += exp(-u) * u * (1 + exp(-s)) / (sqrt(t_squared) * (1 + t_squared))
    return step * total * exp(-0.5 * z * z * (1 + a * a)) / (M_PI * z * z)


cdef class SkewNormal(Distribution):
    cdef double tail(self, const double* x, bint upper) noexcept nogil:
        return skew_normal_cdf(-x[0], -x[1]) if upper else skew_normal_cdf(x[0], x[1])

    cdef double cdf_slope(self, int k, const double* x) noexcept nogil:
        cdef double a = x[0], z = x[1]
        if k == 1:
            return exp(-0.5 * z * z) * erfc(-a * z / sqrt(2)) / sqrt(2 * M_PI)
        return -exp(-0.5 * z * z * (1 + a * a)) / (M_PI * (1 + a * a))


cdef double von_mises_series(double kappa, double z, bint slope) noexcept nogil:
    """The sum of sin(j z) I_j(kappa) / (pi j I_0(kappa)) over j > 0, or its `slope` in kappa.

    It is nested in the ratios I_j / I_(j - 1), whose recurrence is stable downwards. The terms fall about as
    exp(-j^2 / (2 kappa)), so those left out are below 1e-17.
    """
    cdef double count = floor(25 + 9 * sqrt(kappa)), ratio = 0, ratio_slope = 0, total = 0, total_slope = 0, divisor
    cdef int j
    if not count < MAX_TERMS:
        return NAN
    for j in range(<int>count, 0, -1):
        divisor = 2 * j + kappa * ratio
        ratio, ratio_slope = kappa / divisor, (2 * j - kappa * kappa * ratio_slope) / (divisor * divisor)
        total += sin(j * z) / j
        total, total_slope = ratio * total, ratio_slope * total + ratio * total_slope
    return (total_slope if slope else total) / M_PI


cdef class VonMises(Distribution):
    """As in SciPy, the cdf goes on rising by one with each turn, and its accuracy is absolute."""

    cdef double tail(self, const double* x, bint upper) noexcept nogil:
        cdef double z = -x[1] if upper else x[1]
        if not isfinite(z):
            return z if z != z else z > 0
        return 0.5 + z / (2 * M_PI) + von_mises_series(x[0], z, False)

    cdef double cdf_slope(self, int k, const double* x) noexcept nogil:
        if k == 1:
            return exp(x[0] * (cos(x[1]) - 1)) / (2 * M_PI * I0E.of(x[0]))
        return von_mises_series(x[0], x[1], True)
