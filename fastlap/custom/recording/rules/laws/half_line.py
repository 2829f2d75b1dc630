"""The continuous distributions on a half line, in SciPy's standard forms."""

import math
from math import inf, pi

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
    HALF_LINE,
    Continuous,
    Pair,
    Tail,
    finite,
    nonnegative,
    positive,
)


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


class FoldedNormal(Continuous, name="foldnorm"):
    shapes, ends = {"c": nonnegative}, HALF_LINE

    def logpdf(self, z: Operand, c: Operand) -> Pair:
        return f.softplus(-2 * c * z) - 0.5 * square(z - c), -LOG_ROOT_2PI

    def tail(self, tail: Tail, z: Operand, c: Operand) -> Operand:
        return tail.from_both_logs(f.log_normal_mass(-z - c, z - c), f.logaddexp(log_ndtr(c - z), log_ndtr(-z - c)))


class HalfCauchy(Continuous, name="halfcauchy"):
    ends = HALF_LINE

    def logpdf(self, z: Operand) -> Pair:
        return -log1p(square(z)), LOG_2 - LOG_PI

    def tail(self, tail: Tail, z: Operand) -> Operand:
        return tail.from_both(2 / pi * f.arctan2(z, 1.0), 2 / pi * f.arctan2(1.0, z))

    def ppf(self, q: Operand) -> Operand:
        return where(q < 0.5, f.tan(0.5 * pi * q), divide(1.0, f.tan(0.5 * pi * (1 - q))))


class HalfLogistic(Continuous, name="halflogistic"):
    ends = HALF_LINE

    def logpdf(self, z: Operand) -> Pair:
        return 2 * f.log_expit(z) - z, LOG_2

    def tail(self, tail: Tail, z: Operand) -> Operand:
        return tail.from_both_logs(log(f.compute("tanh", 0.5 * z)), LOG_2 + f.log_expit(-z))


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


class Chi(Continuous, name="chi"):
    shapes, ends = {"df": positive}, HALF_LINE

    def logpdf(self, z: Operand, df: Operand) -> Pair:
        return log_power(z, df - 1) + scaled_square(z, -0.5), (1 - 0.5 * df) * LOG_2 - gammaln(0.5 * df)

    def tail(self, tail: Tail, z: Operand, df: Operand) -> Operand:
        return tail.compiled("Gamma", 0.5 * df, 0.5 * square(z))


class Rayleigh(Continuous, name="rayleigh"):
    ends, is_open = HALF_LINE, True

    def logpdf(self, z: Operand) -> Pair:
        return log(z) + scaled_square(z, -0.5), 0.0

    def tail(self, tail: Tail, z: Operand) -> Operand:
        return tail.from_logsf(-0.5 * square(z))

    def ppf(self, q: Operand) -> Operand:
        return f.sqrt(-2 * f.log1m(q))


class Maxwell(Continuous, name="maxwell"):
    ends = HALF_LINE

    def logpdf(self, z: Operand) -> Pair:
        return 2 * log(z) + scaled_square(z, -0.5), LOG_2 - LOG_ROOT_2PI

    def tail(self, tail: Tail, z: Operand) -> Operand:
        return tail.compiled("Gamma", 1.5, 0.5 * square(z))


class Nakagami(Continuous, name="nakagami"):
    shapes, ends = {"nu": positive}, HALF_LINE

    def logpdf(self, z: Operand, nu: Operand) -> Pair:
        return log_power(z, 2 * nu - 1) + scaled_square(z, -nu), LOG_2 + nu * log(nu) - gammaln(nu)

    def tail(self, tail: Tail, z: Operand, nu: Operand) -> Operand:
        return tail.compiled("Gamma", nu, nu * square(z))


class Rice(Continuous, name="rice"):
    shapes, ends = {"b": nonnegative}, HALF_LINE

    def logpdf(self, z: Operand, b: Operand) -> Pair:
        return log(z * f.special("Ive", 0.0, z * b)) - 0.5 * square(z - b), 0.0


def _beta_prime_tail(tail: Tail, z: Operand, a: Operand, b: Operand) -> Operand:
    """From the beta distribution of z / (1 + z) or of 1 / (1 + z), whichever is the smaller."""
    below, above = (
        tail.compiled("Beta", a, b, divide(z, 1 + z)),
        tail.opposite.compiled("Beta", b, a, divide(1.0, 1 + z)),
    )
    return where(z < 1, below, above)


class BetaPrime(Continuous, name="betaprime"):
    shapes, ends, is_open = {"a": positive, "b": positive}, HALF_LINE, True

    def logpdf(self, z: Operand, a: Operand, b: Operand) -> Pair:
        return log_power(z, a - 1) - (a + b) * log1p(z), -f.betaln(a, b)

    def tail(self, tail: Tail, z: Operand, a: Operand, b: Operand) -> Operand:
        return _beta_prime_tail(tail, z, a, b)


class FisherF(Continuous, name="f"):
    shapes, ends = {"dfn": positive, "dfd": positive}, HALF_LINE

    def logpdf(self, z: Operand, dfn: Operand, dfd: Operand) -> Pair:
        a, b = 0.5 * dfn, 0.5 * dfd
        return log_power(z, a - 1) - (a + b) * log1p(z * (a / b)), a * log(a / b) - f.betaln(a, b)

    def tail(self, tail: Tail, z: Operand, dfn: Operand, dfd: Operand) -> Operand:
        return _beta_prime_tail(tail, z * (dfn / dfd), 0.5 * dfn, 0.5 * dfd)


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


class Frechet(Continuous, name="invweibull"):
    shapes, ends, is_open = {"c": positive}, HALF_LINE, True

    def logpdf(self, z: Operand, c: Operand) -> Pair:
        log_z = log(z)
        return -(c + 1) * log_z - exp(-c * log_z), log(c)

    def tail(self, tail: Tail, z: Operand, c: Operand) -> Operand:
        return tail.from_logcdf(-exp(-c * log(z)))


class Gompertz(Continuous, name="gompertz"):
    shapes, ends = {"c": positive}, HALF_LINE

    def logpdf(self, z: Operand, c: Operand) -> Pair:
        return z - c * expm1(z), log(c)

    def tail(self, tail: Tail, z: Operand, c: Operand) -> Operand:
        return tail.from_logsf(-c * expm1(z))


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


class GeneralisedPareto(Continuous, name="genpareto"):
    """log(1 + c z) / c has an exponential distribution."""

    shapes, ends = {"c": finite}, HALF_LINE

    def logpdf(self, z: Operand, c: Operand) -> Pair:
        return f.compute("impossible_if_negative", 1 + f.weighted(c, z), f.weighted(-1 - c, f.scaled_log1p(c, z))), 0.0

    def tail(self, tail: Tail, z: Operand, c: Operand) -> Operand:
        return tail.from_logsf(-f.scaled_log1p(c, z))

    def ppf(self, q: Operand, c: Operand) -> Operand:
        return f.scaled_expm1(c, -f.log1m(q))


class LogLogistic(Continuous, name="fisk"):
    shapes, ends = {"c": positive}, HALF_LINE

    def logpdf(self, z: Operand, c: Operand) -> Pair:
        log_z = log(z)
        return log_power(z, c - 1, log_z) - 2 * f.softplus(c * log_z), log(c)

    def tail(self, tail: Tail, z: Operand, c: Operand) -> Operand:
        return tail.symmetric("expit", c * log(z))

    def ppf(self, q: Operand, c: Operand) -> Operand:
        return exp(divide(log(q) - f.log1m(q), c))


class Burr(Continuous, name="burr12"):
    shapes, ends = {"c": positive, "d": positive}, HALF_LINE

    def logpdf(self, z: Operand, c: Operand, d: Operand) -> Pair:
        log_z = log(z)
        return log_power(z, c - 1, log_z) - (d + 1) * f.softplus(c * log_z), log(c * d)

    def tail(self, tail: Tail, z: Operand, c: Operand, d: Operand) -> Operand:
        return tail.from_logsf(-d * f.softplus(c * log(z)))


class Wald(Continuous, name="wald"):
    ends, is_open = HALF_LINE, True

    def logpdf(self, z: Operand) -> Pair:
        return InverseGaussian().logpdf(z, 1.0)

    def tail(self, tail: Tail, z: Operand) -> Operand:
        return InverseGaussian().tail(tail, z, 1.0)


class Levy(Continuous, name="levy"):
    ends, is_open = HALF_LINE, True

    def logpdf(self, z: Operand) -> Pair:
        return divide(-0.5, z) - 1.5 * log(z), -LOG_ROOT_2PI

    def tail(self, tail: Tail, z: Operand) -> Operand:
        return HalfNormal().tail(tail.opposite, divide(1.0, f.sqrt(z)))


class BirnbaumSaunders(Continuous, name="fatiguelife"):
    shapes, ends, is_open = {"c": positive}, HALF_LINE, True

    def logpdf(self, z: Operand, c: Operand) -> Pair:
        value = log1p(z) - 1.5 * log(z) - 0.5 * divide(square(divide(z - 1, c)), z)
        return value, -LOG_ROOT_2PI - LOG_2 - log(c)

    def tail(self, tail: Tail, z: Operand, c: Operand) -> Operand:
        return tail.symmetric("ndtr", divide(f.sqrt(z) - divide(1.0, f.sqrt(z)), c))
