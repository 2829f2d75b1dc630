"""The rarer special functions. SciPy computes their values, entry by entry."""

from libc.math cimport M_2_SQRTPI, M_PI, NAN, erf, exp, expm1, fabs, floor, fmax, fmin, hypot, log, sinh, sqrt

from fastlap._core.tape.operation cimport Call, Operation
from fastlap._core.tape.ufunc cimport SpecialUfunc

cdef SpecialUfunc BETA = SpecialUfunc("beta")
cdef SpecialUfunc BINOM = SpecialUfunc("binom")
cdef SpecialUfunc ERFINV = SpecialUfunc("erfinv")
cdef SpecialUfunc EXP1 = SpecialUfunc("exp1")
cdef SpecialUfunc GAMMA = SpecialUfunc("gamma")
cdef SpecialUfunc I0E = SpecialUfunc("i0e")
cdef SpecialUfunc I1E = SpecialUfunc("i1e")
cdef SpecialUfunc IVE = SpecialUfunc("ive")
cdef SpecialUfunc J0 = SpecialUfunc("j0")
cdef SpecialUfunc J1 = SpecialUfunc("j1")
cdef SpecialUfunc JV = SpecialUfunc("jv")
cdef SpecialUfunc K0E = SpecialUfunc("k0e")
cdef SpecialUfunc K1E = SpecialUfunc("k1e")
cdef SpecialUfunc KVE = SpecialUfunc("kve")
cdef SpecialUfunc NDTRI = SpecialUfunc("ndtri")
cdef SpecialUfunc OWENS_T = SpecialUfunc("owens_t")
cdef SpecialUfunc POCH = SpecialUfunc("poch")
cdef SpecialUfunc PSI = SpecialUfunc("psi")
cdef SpecialUfunc RGAMMA = SpecialUfunc("rgamma")

# A series ends at a term that is this small beside its sum.
cdef double NEGLIGIBLE = 1e-17
# The series take a multiple of the root of their argument in terms, so this many serve arguments up to about 1e9.
cdef int MAX_TERMS = 1_000_000


cdef class Special(Operation):
    """A function on inputs of these sizes. An input of size one serves every entry."""

    def __init__(self, *input_sizes):
        self.size, self.input_sizes, self.arity = max(input_sizes), input_sizes, len(input_sizes)
        if self.arity > 3 or not {1, self.size}.issuperset(input_sizes):
            raise ValueError(f"{type(self).__name__} cannot take inputs of the sizes {input_sizes}.")
        for k in range(self.arity):
            self.strides[k] = input_sizes[k] > 1
        self.nanoseconds = 100.0 * self.size

    cdef double value(self, const double* x) noexcept nogil:
        return NAN

    cdef double slope(self, int k, const double* x, double y) noexcept nogil:
        return NAN

    cdef bint forward(self, Call* call) noexcept nogil:
        cdef double[3] x
        cdef Py_ssize_t i
        cdef int k
        for i in range(self.size):
            for k in range(self.arity):
                x[k] = call.x[k][i * self.strides[k]]
            call.y[i] = self.value(x)
        return True

    cdef void backward(self, Call* call) noexcept nogil:
        cdef double[3] x
        cdef double slope
        cdef Py_ssize_t i
        cdef int k
        for i in range(self.size):
            if call.dy[i] == 0:  # the slope may be infinite, in a branch that `where` drops
                continue
            for k in range(self.arity):
                x[k] = call.x[k][i * self.strides[k]]
            for k in range(self.arity):
                if call.dx[k]:
                    slope = self.slope(k, x, call.y[i])
                    call.dx[k][i * self.strides[k]] += call.dy[i] * slope if slope != 0 else 0


cdef inline double reciprocal_gamma_slope(double x) noexcept nogil:
    """The derivative of 1 / Gamma(x). At the pole -n of Gamma it is (-1)^n n!."""
    if x <= 0 and x == floor(x):
        return GAMMA.of(1 - x) * (1 if x / 2 == floor(x / 2) else -1)
    return -PSI.of(x) * RGAMMA.of(x)


cdef class Rgamma(Special):
    cdef double value(self, const double* x) noexcept nogil:
        return RGAMMA.of(x[0])

    cdef double slope(self, int k, const double* x, double y) noexcept nogil:
        return reciprocal_gamma_slope(x[0])


cdef class Poch(Special):
    """Gamma(z + m) / Gamma(z)."""

    cdef double value(self, const double* x) noexcept nogil:
        return POCH.of(x[0], x[1])

    cdef double slope(self, int k, const double* x, double y) noexcept nogil:
        return y * (PSI.of(x[0] + x[1]) - (PSI.of(x[0]) if k == 0 else 0))


cdef class Binom(Special):
    """Gamma(n + 1) / (Gamma(k + 1) Gamma(n - k + 1))."""

    cdef double value(self, const double* x) noexcept nogil:
        return BINOM.of(x[0], x[1])

    cdef double slope(self, int k, const double* x, double y) noexcept nogil:
        return (y if k == 0 else -y) * (PSI.of(x[k] + 1) - PSI.of(x[0] - x[1] + 1))


cdef class BetaFunction(Special):
    cdef double value(self, const double* x) noexcept nogil:
        return BETA.of(x[0], x[1])

    cdef double slope(self, int k, const double* x, double y) noexcept nogil:
        return y * (PSI.of(x[k]) - PSI.of(x[0] + x[1]))


cdef class Ndtri(Special):
    cdef double value(self, const double* x) noexcept nogil:
        return NDTRI.of(x[0])

    cdef double slope(self, int k, const double* x, double y) noexcept nogil:
        return sqrt(2 * M_PI) * exp(0.5 * y * y)


cdef class Erfinv(Special):
    cdef double value(self, const double* x) noexcept nogil:
        return ERFINV.of(x[0])

    cdef double slope(self, int k, const double* x, double y) noexcept nogil:
        return exp(y * y) / M_2_SQRTPI


cdef class Exp1(Special):
    cdef double value(self, const double* x) noexcept nogil:
        return EXP1.of(x[0])

    cdef double slope(self, int k, const double* x, double y) noexcept nogil:
        return -exp(-x[0]) / x[0]


cdef class OwensT(Special):
    cdef double value(self, const double* x) noexcept nogil:
        return OWENS_T.of(x[0], x[1])

    cdef double slope(self, int k, const double* x, double y) noexcept nogil:
        cdef double h = x[0], a = x[1]
        if k == 0:
            return -exp(-0.5 * h * h) * erf(a * h / sqrt(2)) / sqrt(8 * M_PI)
        return exp(-0.5 * h * h * (1 + a * a)) / (2 * M_PI * (1 + a * a))


cdef inline double bessel_j(double order, double x) noexcept nogil:
    return J0.of(x) if order == 0 else J1.of(x) if order == 1 else JV.of(order, x)


cdef class Jv(Special):
    """J_v(x), whose order v must be constant."""

    cdef double value(self, const double* x) noexcept nogil:
        return bessel_j(x[0], x[1])

    cdef double slope(self, int k, const double* x, double y) noexcept nogil:
        if k == 0:
            return NAN
        return -bessel_j(1, x[1]) if x[0] == 0 else 0.5 * (bessel_j(x[0] - 1, x[1]) - bessel_j(x[0] + 1, x[1]))


cdef inline double scaled_bessel_i(double order, double x) noexcept nogil:
    return I0E.of(x) if order == 0 else I1E.of(x) if fabs(order) == 1 else IVE.of(order, x)


cdef double log_bessel_i_order_slope(double order, double x) noexcept nogil:
    """The derivative of log I_v(x) in v, from the series of (x / 2)^(2 k + v) / (k! Gamma(k + v + 1)) over k.

    The terms lie about a peak with an sd below its root, so the sum starts ten of those before it.
    """
    cdef double peak = 0.5 * (hypot(order, x) - order), k = fmax(0, floor(peak - 10 * sqrt(peak) - 10))
    cdef double term = 1, total = 0, weighted = 0, digamma = PSI.of(k + order + 1)
    for _ in range(MAX_TERMS):
        total += term
        weighted += term * digamma
        k += 1
        term *= 0.25 * x * x / (k * (k + order))
        digamma += 1 / (k + order)
        if not fabs(term) > NEGLIGIBLE * fabs(total):
            return log(0.5 * x) - weighted / total
    return NAN


cdef class Ive(Special):
    """I_v(x) exp(-|x|)."""

    cdef double value(self, const double* x) noexcept nogil:
        return scaled_bessel_i(x[0], x[1])

    cdef double slope(self, int k, const double* x, double y) noexcept nogil:
        if k == 0:
            return y * log_bessel_i_order_slope(x[0], x[1]) if y != 0 else 0
        cdef double sign = <int>(x[1] > 0) - <int>(x[1] < 0)
        return 0.5 * (scaled_bessel_i(x[0] - 1, x[1]) + scaled_bessel_i(x[0] + 1, x[1])) - sign * y


cdef double scaled_bessel_k_order_slope(double order, double x) noexcept nogil:
    """The integral of t sinh(v t) exp(x - x cosh t) over t > 0 (from DLMF 10.32.9), by the trapezoid rule.

    That is exact to rounding with a step of half the width of the peak, and at most 0.2.
    """
    cdef double step = fmin(0.2, 0.5 / sqrt(hypot(order, x))), size = fabs(order), total = 0, t, term
    cdef int k
    for k in range(1, MAX_TERMS):
        t = k * step
        term = -0.5 * t * expm1(-2 * size * t) * exp(size * t - 2 * x * sinh(0.5 * t) ** 2)
        total += term
        if not term > NEGLIGIBLE * total:
            return step * (total if order > 0 else -total)
    return NAN


cdef class Kve(Special):
    """K_v(x) exp(x)."""

    cdef double value(self, const double* x) noexcept nogil:
        return K0E.of(x[1]) if x[0] == 0 else K1E.of(x[1]) if x[0] == 1 else KVE.of(x[0], x[1])

    cdef double slope(self, int k, const double* x, double y) noexcept nogil:
        if k == 0:
            return scaled_bessel_k_order_slope(x[0], x[1])
        return y * (1 - fabs(x[0]) / x[1]) - KVE.of(fabs(x[0]) - 1, x[1])
