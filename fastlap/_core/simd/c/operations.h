/* The elementwise operations of a recorded function. Each is declared here once, with its derivatives.
 *
 *     UNARY(name, y, dy/da)        BINARY(name, y, dy/da, dy/db)
 *
 * The arguments are a and b, and a derivative may also use the value y. This list is included wherever a switch or a
 * table over all of them is needed, both for vectors and for single numbers; formulas.h has the words that it may use.
 * A name is NumPy's or SciPy's where they have the function. A truth value is 0 or 1.
 */
BINARY(add, a + b, ONE, ONE)
BINARY(subtract, a - b, ONE, -ONE)
BINARY(multiply, a * b, b, a)
BINARY(divide, a / b, 1 / b, -y / b)
BINARY(power, power(a, b), power_slope(a, b, y), IF(a > 0.0, y * LOG(a), ZERO))
BINARY(maximum, IF((a >= b) | (a != a), a, b), TRUTH(a >= b), TRUTH(a < b))
BINARY(minimum, IF((a <= b) | (a != a), a, b), TRUTH(a <= b), TRUTH(a > b))
BINARY(logaddexp, log_add_exp(a, b), EXP(a - y), EXP(b - y))
BINARY(arctan2, EACH_PAIR(atan2, a, b), b / (a * a + b * b), -a / (a * a + b * b))
BINARY(hypot, EACH_PAIR(hypot, a, b), IF(y > 0.0, a / y, ZERO), IF(y > 0.0, b / y, ZERO))
BINARY(fmod, EACH_PAIR(fmod, a, b), ONE, (y - a) / b)

/* The two halves of `where`. Unlike a product with the condition a, they drop a b that is infinite or NaN. */
BINARY(keep_if, IF(a != 0.0, b, ZERO), ZERO, TRUTH(a != 0.0))
BINARY(keep_unless, IF(a != 0.0, ZERO, b), ZERO, TRUTH(a == 0.0))

BINARY(less, TRUTH(a < b), ZERO, ZERO)
BINARY(less_equal, TRUTH(a <= b), ZERO, ZERO)
BINARY(equal, TRUTH(a == b), ZERO, ZERO)
BINARY(not_equal, TRUTH(a != b), ZERO, ZERO)
BINARY(logical_and, TRUTH((a != 0.0) & (b != 0.0)), ZERO, ZERO)
BINARY(logical_or, TRUTH((a != 0.0) | (b != 0.0)), ZERO, ZERO)
UNARY(isfinite, TRUTH(ABS(a) < (double)INFINITY), ZERO)
UNARY(sign, sign_of(a), ZERO)
UNARY(floor, EACH_ONE(floor, a), ZERO)
UNARY(rint, EACH_ONE(rint, a), ZERO)
UNARY(trunc, EACH_ONE(trunc, a), ZERO)

UNARY(negative, -a, -ONE)
UNARY(square, a * a, 2 * a)
UNARY(absolute, ABS(a), sign_of(a))
/* A root is exactly zero only where it stays so, as on the diagonal of a matrix of distances. */
UNARY(sqrt, SQRT(a), IF(y > 0.0, 0.5 / y, ZERO))
UNARY(cbrt, EACH_ONE(cbrt, a), IF(a != 0.0, y / (3 * a), ZERO))
UNARY(exp, EXP(a), y)
UNARY(expm1, EXPM1(a), EXP(a))
UNARY(log, LOG(a), 1 / a)
UNARY(log1p, LOG1P(a), 1 / (1 + a))
UNARY(softplus, softplus(a), expit(a))
UNARY(expit, expit(a), expit_slope(a))
UNARY(log_expit, -softplus(-a), expit(-a))

UNARY(sin, sine(a), cosine(a))
UNARY(cos, cosine(a), -sine(a))
UNARY(tan, EACH_ONE(tan, a), 1 + y * y)
UNARY(arcsin, EACH_ONE(asin, a), 1 / SQRT((1 - a) * (1 + a)))
UNARY(arccos, EACH_ONE(acos, a), -1 / SQRT((1 - a) * (1 + a)))
UNARY(arctan, EACH_ONE(atan, a), 1 / (1 + a * a))
UNARY(sinh, hyperbolic_sine(a), hyperbolic_cosine(a))
UNARY(cosh, hyperbolic_cosine(a), hyperbolic_sine(a))
UNARY(tanh, hyperbolic_tangent(a), 4 * expit_slope(2 * a))
UNARY(arcsinh, EACH_ONE(asinh, a), 1 / SQRT(1 + a * a))
UNARY(arccosh, EACH_ONE(acosh, a), 1 / SQRT((a - 1) * (a + 1)))
UNARY(arctanh, 0.5 * (LOG1P(a) - LOG1P(-a)), 1 / ((1 - a) * (1 + a)))

UNARY(gamma, EACH_ONE(tgamma, a), y * digamma(a))
UNARY(gammaln, log_gamma(a), digamma(a))
UNARY(digamma, digamma(a), EACH_PAIR(polygamma, ONE, a))
BINARY(polygamma, EACH_PAIR(polygamma, a, b), ZERO, EACH_PAIR(polygamma, a + 1, b))
BINARY(log_poch, log_poch(a, b), log_poch_slope(a, b), digamma(a + b))
UNARY(erf, error_function(a), TWO_OVER_ROOT_PI * EXP(-a * a))
UNARY(erfc, complementary_erf(a), -TWO_OVER_ROOT_PI * EXP(-a * a))
UNARY(erfcx, scaled_erfc(a), scaled_erfc_slope(a, y))
UNARY(ndtr, normal_cdf(a), EXP(-0.5 * a * a - LOG_ROOT_TWO_PI))
UNARY(log_ndtr, log_normal_cdf(a), log_normal_cdf_slope(a, y))
BINARY(log_normal_density, -0.5 * a * a - b - LOG_ROOT_TWO_PI, -a, -ONE) /* of z, and the log of the scale */
BINARY(log_bernoulli, log_bernoulli(a, b), ZERO, 1 / (b - (1 - a)))
UNARY(log1mexp, log1mexp(a), 1 / -EXPM1(ABS(a)))
BINARY(scaled_expm1, scaled_expm1(a, b), scaled_expm1_slope(a, b, y), EXP(a * b))
BINARY(scaled_log1p, scaled_log1p(a, b), scaled_log1p_slope(a, b, y), 1 / (1 + a * b))
BINARY(weighted, weighted(a, b, b), b, a)
BINARY(xlogy, weighted(a, LOG(b), b), LOG(b), chain(a, 1 / b))
BINARY(xlog1py, weighted(a, LOG1P(b), b), LOG1P(b), chain(a, 1 / (1 + b)))

/* The checks of a distribution's parameters, and of its support. */
UNARY(checked_positive, IF(a > 0.0, a, NUMBER(NAN)), ONE)
BINARY(nan_unless, IF(a != 0.0, b, NUMBER(NAN)), ZERO, ONE)
BINARY(nan_if_nan, IF(a == a, b, a), ZERO, ONE)
BINARY(impossible_if_negative, IF(a >= 0.0, b, IF(a == a, NUMBER(-INFINITY), a)), ZERO, TRUTH(a >= 0.0))
BINARY(impossible_unless_positive, IF(a > 0.0, b, IF(a == a, NUMBER(-INFINITY), a)), ZERO, TRUTH(a > 0.0))
