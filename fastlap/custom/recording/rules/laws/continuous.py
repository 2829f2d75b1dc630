"""The continuous distributions, in SciPy's standard forms.

A log density is given as two terms, of which the second does not depend on z. That one is computed in the shape of the
parameters alone, and a sum over the data takes it out.
"""

import math
from collections.abc import Sequence
from math import inf, pi
from typing import ClassVar

from fastlap.custom.recording.rules import formulas as f
from fastlap.custom.recording.rules.formulas import (
    LOG_2,
    LOG_PI,
    LOG_ROOT_2PI,
    Operand,
    divide,
    exp,
    expm1,
    gammaln,
    log,
    log1p,
    log_ndtr,
    log_power,
    scaled_square,
    square,
    where,
)
from fastlap.custom.recording.rules.laws.law import (
    Continuous,
    Tail,
    finite,
    nan_with,
    nonnegative,
    positive,
    standardised,
    valid_if,
)

Pair = tuple[Operand, Operand]
HALF_LINE = (0.0, inf)

# With more degrees of freedom than this, Student's t is the normal distribution to rounding.
NORMAL_DF = 1e30


class Normal(Continuous, name="norm"):
    def log_density(self, x: Operand, shapes: Sequence[Operand], loc: Operand, scale: Operand) -> Operand:
        """Single numbers take fewer steps, since loops over the data and most priors come this way."""
        if f.is_array(x) or f.is_array(loc) or f.is_array(scale):
            return super().log_density(x, shapes, loc, scale)
        return f.compute("log_normal_density", standardised(x, loc, scale), log(scale))

    def logpdf(self, z: Operand) -> Pair:
        return scaled_square(z, -0.5), -LOG_ROOT_2PI

    def tail(self, tail: Tail, z: Operand) -> Operand:
        return tail.symmetric("ndtr", z)

    def ppf(self, q: Operand) -> Operand:
        return f.special("Ndtri", q)

    def moments(self) -> Pair:
        return 0.0, 1.0


class HalfNormal(Continuous, name="halfnorm"):
    ends = HALF_LINE

    def logpdf(self, z: Operand) -> Pair:
        return scaled_square(z, -0.5), LOG_2 - LOG_ROOT_2PI

    def tail(self, tail: Tail, z: Operand) -> Operand:
        cdf = f.erf(z / math.sqrt(2))
        if tail.upper and tail.log:
            return where(cdf < 0.5, log1p(-cdf), LOG_2 + log_ndtr(-z))
        return tail.from_both(cdf, f.erfc(z / math.sqrt(2)))

    def ppf(self, q: Operand) -> Operand:
        return math.sqrt(2) * f.special("Erfinv", q)

    def moments(self) -> Pair:
        return math.sqrt(2 / pi), 1 - 2 / pi


def _log_normal_mass(a: Operand, b: Operand) -> Operand:
    """log(ndtr(b) - ndtr(a)). The interval is reflected to lie mostly below zero, where log_ndtr does not cancel."""
    for end, infinite, other in ((a, -inf, b), (b, inf, -a)):
        if type(end) is float and end == infinite:
            return log_ndtr(other)
    log_high = log_ndtr(f.minimum(b, -a))
    return log_high + f.log1mexp(log_ndtr(f.minimum(a, -b)) - log_high)


class TruncatedNormal(Continuous, name="truncnorm"):
    shapes: ClassVar = {"a": finite, "b": finite}

    def checked(self, shapes: Sequence[Operand]) -> list[Operand]:
        a, b = shapes
        return [a, valid_if(a < b, b)] if type(b) is not float else [valid_if(a < b, a), b]

    def support(self, shapes: Sequence[Operand]) -> Pair:
        return shapes[0], shapes[1]

    def logpdf(self, z: Operand, a: Operand, b: Operand) -> Pair:
        return scaled_square(z, -0.5), -LOG_ROOT_2PI - _log_normal_mass(a, b)

    def tail(self, tail: Tail, z: Operand, a: Operand, b: Operand) -> Operand:
        below, above = where(z == a, -inf, _log_normal_mass(a, z)), where(z == b, -inf, _log_normal_mass(z, b))
        return tail.from_both_logs(below - _log_normal_mass(a, b), above - _log_normal_mass(a, b))


class LogNormal(Continuous, name="lognorm"):
    shapes, ends, is_open = {"s": positive}, HALF_LINE, True

    def logpdf(self, z: Operand, s: Operand) -> Pair:
        log_z = log(z)
        return square(log_z) * divide(-0.5, square(s)) - log_z, -LOG_ROOT_2PI - log(s)

    def tail(self, tail: Tail, z: Operand, s: Operand) -> Operand:
        return tail.symmetric("ndtr", divide(log(z), s))

    def ppf(self, q: Operand, s: Operand) -> Operand:
        return exp(s * f.special("Ndtri", q))

    def moments(self, s: Operand) -> Pair:
        return exp(0.5 * square(s)), exp(square(s)) * expm1(square(s))


class SkewNormal(Continuous, name="skewnorm"):
    shapes: ClassVar = {"a": finite}

    def logpdf(self, z: Operand, a: Operand) -> Pair:
        return log_ndtr(f.weighted(a, z)) + scaled_square(z, -0.5), LOG_2 - LOG_ROOT_2PI

    def tail(self, tail: Tail, z: Operand, a: Operand) -> Operand:
        return tail.compiled("SkewNormal", a, z)


class ExponentiallyModifiedNormal(Continuous, name="exponnorm"):
    shapes: ClassVar = {"K": positive}

    def logpdf(self, z: Operand, K: Operand) -> Pair:
        rate = divide(1.0, K)
        return log_ndtr(z - rate) - rate * z, 0.5 * square(rate) - log(K)

    def tail(self, tail: Tail, z: Operand, K: Operand) -> Operand:
        """The cdf is ndtr(z) less K times the density."""
        log_excess = where(f.absolute(z) == inf, -inf, sum(self.logpdf(z, K)) + log(K))
        logcdf = where(z == -inf, -inf, log_ndtr(z) + f.log1mexp(f.minimum(log_excess - log_ndtr(z), 0.0)))
        return tail.from_both_logs(logcdf, f.logaddexp(log_ndtr(-z), log_excess))


class InverseGaussian(Continuous, name="invgauss"):
    shapes, ends, is_open = {"mu": positive}, HALF_LINE, True

    def logpdf(self, z: Operand, mu: Operand) -> Pair:
        return -0.5 * divide(square(divide(z, mu) - 1), z) - 1.5 * log(z), -LOG_ROOT_2PI

    def tail(self, tail: Tail, z: Operand, mu: Operand) -> Operand:
        rising, falling = divide(f.sqrt(z), mu), divide(1.0, f.sqrt(z))
        log_excess, log_upper = divide(2.0, mu) + log_ndtr(-rising - falling), log_ndtr(falling - rising)
        logsf = where(z == inf, -inf, log_upper + f.log1mexp(f.minimum(log_excess - log_upper, 0.0)))
        return tail.from_both_logs(f.logaddexp(log_ndtr(rising - falling), log_excess), logsf)

    def moments(self, mu: Operand) -> Pair:
        return mu, mu * square(mu)


class StudentT(Continuous, name="t"):
    shapes: ClassVar = {"df": positive}

    def logpdf(self, z: Operand, df: Operand) -> Pair:
        df = f.minimum(df, NORMAL_DF)
        constant = f.log_poch(0.5 * df, 0.5) - 0.5 * log(pi * df)
        return -0.5 * (df + 1) * log1p(scaled_square(z, divide(1.0, df))), constant

    def tail(self, tail: Tail, z: Operand, df: Operand) -> Operand:
        return tail.compiled("StudentT", df, z)

    def ppf(self, q: Operand, df: Operand) -> Operand:
        return where(q == 0, nan_with([df], -inf), f.distribution("StudentT", "ppf", df, q))


class Cauchy(Continuous, name="cauchy"):
    def logpdf(self, z: Operand) -> Pair:
        return -log1p(square(z)), -LOG_PI

    def tail(self, tail: Tail, z: Operand) -> Operand:
        return tail.from_both(f.arctan2(1.0, -z) / pi, f.arctan2(1.0, z) / pi)

    def ppf(self, q: Operand) -> Operand:
        return where(q < 0.5, divide(-1.0, f.tan(pi * q)), divide(1.0, f.tan(pi * (1 - q))))


class HalfCauchy(Continuous, name="halfcauchy"):
    ends = HALF_LINE

    def logpdf(self, z: Operand) -> Pair:
        return -log1p(square(z)), LOG_2 - LOG_PI

    def tail(self, tail: Tail, z: Operand) -> Operand:
        return tail.from_both(2 / pi * f.arctan2(z, 1.0), 2 / pi * f.arctan2(1.0, z))

    def ppf(self, q: Operand) -> Operand:
        return where(q < 0.5, f.tan(0.5 * pi * q), divide(1.0, f.tan(0.5 * pi * (1 - q))))


class Laplace(Continuous, name="laplace"):
    def logpdf(self, z: Operand) -> Pair:
        return -f.absolute(z), -LOG_2

    def tail(self, tail: Tail, z: Operand) -> Operand:
        return where(z < 0, tail.from_logcdf(z - LOG_2), tail.from_logsf(-z - LOG_2))

    def ppf(self, q: Operand) -> Operand:
        return where(q < 0.5, log(2 * q), -log(2 * (1 - q)))

    def moments(self) -> Pair:
        return 0.0, 2.0


class Logistic(Continuous, name="logistic"):
    def logpdf(self, z: Operand) -> Pair:
        size = f.absolute(z)
        return 2 * f.log_expit(size) - size, 0.0

    def tail(self, tail: Tail, z: Operand) -> Operand:
        return tail.symmetric("expit", z)

    def ppf(self, q: Operand) -> Operand:
        return log(q) - f.log1m(q)

    def moments(self) -> Pair:
        return 0.0, pi**2 / 3


class Exponential(Continuous, name="expon"):
    ends = HALF_LINE

    def logpdf(self, z: Operand) -> Pair:
        return -z, 0.0

    def tail(self, tail: Tail, z: Operand) -> Operand:
        return tail.from_logsf(-z)

    def ppf(self, q: Operand) -> Operand:
        return -f.log1m(q)

    def moments(self) -> Pair:
        return 1.0, 1.0


class Gamma(Continuous, name="gamma"):
    shapes, ends = {"a": positive}, HALF_LINE

    def logpdf(self, z: Operand, a: Operand) -> Pair:
        return log_power(z, a - 1) - z, -gammaln(a)

    def tail(self, tail: Tail, z: Operand, a: Operand) -> Operand:
        return tail.compiled("Gamma", a, z)

    def ppf(self, q: Operand, a: Operand) -> Operand:
        return f.distribution("Gamma", "ppf", a, q)

    def moments(self, a: Operand) -> Pair:
        return a, a


class ChiSquared(Continuous, name="chi2"):
    shapes, ends = {"df": positive}, HALF_LINE

    def logpdf(self, z: Operand, df: Operand) -> Pair:
        return log_power(z, 0.5 * df - 1) - 0.5 * z, -gammaln(0.5 * df) - 0.5 * LOG_2 * df

    def tail(self, tail: Tail, z: Operand, df: Operand) -> Operand:
        return tail.compiled("Gamma", 0.5 * df, 0.5 * z)

    def ppf(self, q: Operand, df: Operand) -> Operand:
        return 2 * f.distribution("Gamma", "ppf", 0.5 * df, q)

    def moments(self, df: Operand) -> Pair:
        return df, 2 * df


class InverseGamma(Continuous, name="invgamma"):
    shapes, ends, is_open = {"a": positive}, HALF_LINE, True

    def logpdf(self, z: Operand, a: Operand) -> Pair:
        return -(a + 1) * log(z) - f.reciprocal(z), -gammaln(a)

    def tail(self, tail: Tail, z: Operand, a: Operand) -> Operand:
        return tail.opposite.compiled("Gamma", a, f.reciprocal(z))


class Beta(Continuous, name="beta"):
    shapes, ends = {"a": positive, "b": positive}, (0.0, 1.0)

    def logpdf(self, z: Operand, a: Operand, b: Operand) -> Pair:
        return log_power(z, a - 1) + f.weighted(b - 1, f.log1m(z)), -f.betaln(a, b)

    def tail(self, tail: Tail, z: Operand, a: Operand, b: Operand) -> Operand:
        return tail.compiled("Beta", a, b, z)

    def ppf(self, q: Operand, a: Operand, b: Operand) -> Operand:
        return f.distribution("Beta", "ppf", a, b, q)

    def moments(self, a: Operand, b: Operand) -> Pair:
        return a / (a + b), a * b / (square(a + b) * (a + b + 1))


class Uniform(Continuous, name="uniform"):
    ends = (0.0, 1.0)

    def logpdf(self, z: Operand) -> Pair:
        return 0.0, 0.0

    def tail(self, tail: Tail, z: Operand) -> Operand:
        return tail.from_both(z, 1 - z)

    def ppf(self, q: Operand) -> Operand:
        return q

    def moments(self) -> Pair:
        return 0.5, 1 / 12


class LogUniform(Continuous, name="loguniform"):
    shapes: ClassVar = {"a": positive, "b": positive}

    def checked(self, shapes: Sequence[Operand]) -> list[Operand]:
        a, b = shapes
        return [positive(a), valid_if(a < b, b)]

    def support(self, shapes: Sequence[Operand]) -> Pair:
        return shapes[0], shapes[1]

    def logpdf(self, z: Operand, a: Operand, b: Operand) -> Pair:
        return -log(z), -log(log(b) - log(a))

    def tail(self, tail: Tail, z: Operand, a: Operand, b: Operand) -> Operand:
        width = log(b) - log(a)
        return tail.from_both(divide(log(divide(z, a)), width), divide(log(divide(b, z)), width))

    def ppf(self, q: Operand, a: Operand, b: Operand) -> Operand:
        return exp(log(a) + q * (log(b) - log(a)))


class Reciprocal(LogUniform, name="reciprocal"):
    pass


class Weibull(Continuous, name="weibull_min"):
    shapes, ends = {"c": positive}, HALF_LINE

    def logpdf(self, z: Operand, c: Operand) -> Pair:
        log_z = log(z)
        return log_power(z, c - 1, log_z) - exp(c * log_z), log(c)

    def tail(self, tail: Tail, z: Operand, c: Operand) -> Operand:
        return tail.from_logsf(-exp(c * log(z)))

    def ppf(self, q: Operand, c: Operand) -> Operand:
        return exp(divide(log(-f.log1m(q)), c))

    def moments(self, c: Operand) -> Pair:
        mean = exp(gammaln(1 + 1 / c))
        return mean, exp(gammaln(1 + 2 / c)) - square(mean)


class Rayleigh(Continuous, name="rayleigh"):
    ends, is_open = HALF_LINE, True

    def logpdf(self, z: Operand) -> Pair:
        return log(z) + scaled_square(z, -0.5), 0.0

    def tail(self, tail: Tail, z: Operand) -> Operand:
        return tail.from_logsf(-0.5 * square(z))

    def ppf(self, q: Operand) -> Operand:
        return f.sqrt(-2 * f.log1m(q))


class Gumbel(Continuous, name="gumbel_r"):
    def logpdf(self, z: Operand) -> Pair:
        return -z - exp(-z), 0.0

    def tail(self, tail: Tail, z: Operand) -> Operand:
        return tail.from_logcdf(-exp(-z))

    def ppf(self, q: Operand) -> Operand:
        return -log(-log(q))


class LeftGumbel(Continuous, name="gumbel_l"):
    def logpdf(self, z: Operand) -> Pair:
        return z - exp(z), 0.0

    def tail(self, tail: Tail, z: Operand) -> Operand:
        return tail.from_logsf(-exp(z))

    def ppf(self, q: Operand) -> Operand:
        return log(-f.log1m(q))


class GeneralisedExtremeValue(Continuous, name="genextreme"):
    """log(1 - c z) / c has a left Gumbel distribution. SciPy's c is minus the usual shape."""

    shapes: ClassVar = {"c": finite}

    def logpdf(self, z: Operand, c: Operand) -> Pair:
        reduced = f.scaled_log1p(c, -z)
        value = f.weighted(1 - c, reduced) - exp(reduced)
        # The density is zero at the end of the support too, unless c is 1.
        return f.compute("impossible_unless_positive", 1 - f.weighted(c, z) + math.ulp(0) * (c == 1), value), 0.0

    def tail(self, tail: Tail, z: Operand, c: Operand) -> Operand:
        return tail.from_logcdf(-exp(f.scaled_log1p(c, -z)))

    def ppf(self, q: Operand, c: Operand) -> Operand:
        return -f.scaled_expm1(c, log(-log(q)))


class GeneralisedPareto(Continuous, name="genpareto"):
    """log(1 + c z) / c has an exponential distribution."""

    shapes, ends = {"c": finite}, HALF_LINE

    def logpdf(self, z: Operand, c: Operand) -> Pair:
        return f.compute("impossible_if_negative", 1 + f.weighted(c, z), f.weighted(-1 - c, f.scaled_log1p(c, z))), 0.0

    def tail(self, tail: Tail, z: Operand, c: Operand) -> Operand:
        return tail.from_logsf(-f.scaled_log1p(c, z))

    def ppf(self, q: Operand, c: Operand) -> Operand:
        return f.scaled_expm1(c, -f.log1m(q))


class Pareto(Continuous, name="pareto"):
    shapes, ends = {"b": positive}, (1.0, inf)

    def logpdf(self, z: Operand, b: Operand) -> Pair:
        return -(b + 1) * log(z), log(b)

    def tail(self, tail: Tail, z: Operand, b: Operand) -> Operand:
        return tail.from_logsf(-b * log(z))

    def ppf(self, q: Operand, b: Operand) -> Operand:
        return exp(divide(-f.log1m(q), b))


class Lomax(Continuous, name="lomax"):
    shapes, ends = {"c": positive}, HALF_LINE

    def logpdf(self, z: Operand, c: Operand) -> Pair:
        return -(c + 1) * log1p(z), log(c)

    def tail(self, tail: Tail, z: Operand, c: Operand) -> Operand:
        return tail.from_logsf(-c * log1p(z))

    def ppf(self, q: Operand, c: Operand) -> Operand:
        return expm1(divide(-f.log1m(q), c))


class LogLogistic(Continuous, name="fisk"):
    shapes, ends = {"c": positive}, HALF_LINE

    def logpdf(self, z: Operand, c: Operand) -> Pair:
        log_z = log(z)
        return log_power(z, c - 1, log_z) - 2 * f.softplus(c * log_z), log(c)

    def tail(self, tail: Tail, z: Operand, c: Operand) -> Operand:
        return tail.symmetric("expit", c * log(z))

    def ppf(self, q: Operand, c: Operand) -> Operand:
        return exp(divide(log(q) - f.log1m(q), c))


class VonMises(Continuous, name="vonmises"):
    shapes: ClassVar = {"kappa": nonnegative}

    def logpdf(self, z: Operand, kappa: Operand) -> Pair:
        """cos(z) - 1 is written as -2 sin(z / 2)^2, which does not cancel."""
        return -2 * kappa * square(f.sin(0.5 * z)), -log(2 * pi * f.special("Ive", 0.0, kappa))

    def tail(self, tail: Tail, z: Operand, kappa: Operand) -> Operand:
        return tail.compiled("VonMises", kappa, z)
