"""The continuous distributions on the whole line, in SciPy's standard forms."""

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
    gammaln,
    log,
    log1p,
    log_ndtr,
    scaled_square,
    square,
    where,
)
from fastlap.custom.recording.rules.laws.law import (
    Continuous,
    Pair,
    Tail,
    finite,
    nan_with,
    nonnegative,
    positive,
    standardised,
)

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


class GeneralisedNormal(Continuous, name="gennorm"):
    shapes: ClassVar = {"beta": positive}

    def logpdf(self, z: Operand, beta: Operand) -> Pair:
        return -exp(beta * log(f.absolute(z))), log(0.5 * beta) - gammaln(1 / beta)

    def tail(self, tail: Tail, z: Operand, beta: Operand) -> Operand:
        beyond = f.distribution("Gamma", "logsf", 1 / beta, exp(beta * log(f.absolute(z)))) - LOG_2
        return where(z < 0, tail.from_logcdf(beyond), tail.from_logsf(beyond))


class JohnsonSU(Continuous, name="johnsonsu"):
    shapes: ClassVar = {"a": finite, "b": positive}

    def logpdf(self, z: Operand, a: Operand, b: Operand) -> Pair:
        return -0.5 * (square(a + b * f.compute("arcsinh", z)) + log1p(square(z))), log(b) - LOG_ROOT_2PI

    def tail(self, tail: Tail, z: Operand, a: Operand, b: Operand) -> Operand:
        return tail.symmetric("ndtr", a + b * f.compute("arcsinh", z))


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


class Laplace(Continuous, name="laplace"):
    def logpdf(self, z: Operand) -> Pair:
        return -f.absolute(z), -LOG_2

    def tail(self, tail: Tail, z: Operand) -> Operand:
        return where(z < 0, tail.from_logcdf(z - LOG_2), tail.from_logsf(-z - LOG_2))

    def ppf(self, q: Operand) -> Operand:
        return where(q < 0.5, log(2 * q), -log(2 * (1 - q)))

    def moments(self) -> Pair:
        return 0.0, 2.0


class AsymmetricLaplace(Continuous, name="laplace_asymmetric"):
    shapes: ClassVar = {"kappa": positive}

    def logpdf(self, z: Operand, kappa: Operand) -> Pair:
        return f.minimum(divide(z, kappa), -kappa * z), -log(kappa + 1 / kappa)

    def tail(self, tail: Tail, z: Operand, kappa: Operand) -> Operand:
        below, above = divide(z, kappa) - log1p(1 / square(kappa)), -kappa * z - log1p(square(kappa))
        return where(z < 0, tail.from_logcdf(below), tail.from_logsf(above))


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


class VonMises(Continuous, name="vonmises"):
    shapes: ClassVar = {"kappa": nonnegative}

    def logpdf(self, z: Operand, kappa: Operand) -> Pair:
        """cos(z) - 1 is written as -2 sin(z / 2)^2, which does not cancel."""
        return -2 * kappa * square(f.sin(0.5 * z)), -log(2 * pi * f.special("Ive", 0.0, kappa))

    def tail(self, tail: Tail, z: Operand, kappa: Operand) -> Operand:
        return tail.compiled("VonMises", kappa, z)
