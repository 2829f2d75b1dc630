/* The longer formulas of operations.h, written once for vectors and for single numbers.
 *
 * The including file defines the type `number`, FORMULA to mark a function, and these words:
 *     NUMBER(x)                    a constant as a `number`
 *     IF(condition, yes, no)       conditions are joined by & and |
 *     ANY(condition)               whether it holds in any lane
 *     EACH_ONE(f, a), EACH_PAIR(f, a, b)    a function of the C library, lane by lane
 *     ABS, SQRT, EXP, EXPM1, LOG, LOG1P, and LOG1P_OF_FRACTION for arguments in [0, 1]
 */
#define ZERO NUMBER(0)
#define ONE NUMBER(1)
#define TRUTH(condition) IF(condition, ONE, ZERO)

enum {
#define UNARY(name, ...) OPERATION_##name,
#define BINARY UNARY
#include "operations.h"
#undef UNARY
#undef BINARY
    OPERATION_COUNT
};

/* The chain rule's product. Zero times anything is zero, so a branch that `where` drops cannot spoil a gradient. */
FORMULA number chain(number adjoint, number slope) { return IF((adjoint != 0.0) & (slope != 0.0), adjoint * slope, ZERO); }

FORMULA number sign_of(number a) { return IF(a > 0.0, ONE, IF(a < 0.0, -ONE, a)); }

FORMULA number power(number a, number b) {
    number y = EXP(b * LOG(a));
    /* That is wrong only where it is not finite: for a negative base, -0 included, and for the likes of 0^0. */
    return ANY(y - y != 0.0) ? IF(y - y != 0.0, EACH_PAIR(pow, a, b), y) : y;
}

/* At a base of zero the slope is taken as zero, as for a root, unless the power is the first. */
FORMULA number power_slope(number a, number b, number y) { return IF(a != 0.0, b * y / a, TRUTH(b == 1.0)); }

FORMULA number log_add_exp(number a, number b) {
    number gap = IF(a == b, ZERO, ABS(a - b)); /* two equal infinities differ by NaN */
    return IF(a > b, a, b) + LOG1P_OF_FRACTION(EXP(-gap));
}

/* log(1 + exp(a)) */
FORMULA number softplus(number a) { return IF(a > 0.0, a, ZERO) + LOG1P_OF_FRACTION(EXP(-ABS(a))); }

/* These take the same exponential as softplus, which the compiler then computes once. */
FORMULA number expit(number a) { return IF(a > 0.0, ONE, EXP(-ABS(a))) / (1 + EXP(-ABS(a))); }
FORMULA number expit_slope(number a) { return EXP(-ABS(a)) / ((1 + EXP(-ABS(a))) * (1 + EXP(-ABS(a)))); }

/* These two work from half the argument, since exp(a) overflows a little before they do. */
FORMULA number hyperbolic_sine(number a) {
    number rise = EXPM1(0.5 * a), fall = EXPM1(-0.5 * a);
    return 0.5 * (rise - fall) * (2 + rise + fall);
}

FORMULA number hyperbolic_cosine(number a) {
    number root = EXP(0.5 * ABS(a));
    return 0.5 * root * root + 0.5 / (root * root);
}

FORMULA number hyperbolic_tangent(number a) {
    number fall = EXPM1(-2 * ABS(a));
    return IF(a < 0.0, fall, -fall) / (2 + fall);
}

/* The log probability of the outcome k, 0 or 1, if that of 1 is p. The last term is what rounding took from 1 - p. */
FORMULA number log_bernoulli(number k, number p) {
    number chance = IF(k != 0.0, p, 1 - p);
    return IF((p >= 0.0) & (p <= 1.0), LOG(chance) + IF(k != 0.0, ZERO, (1 - chance) - p), NUMBER(NAN));
}

/* log(1 - exp(a)), in the same way. */
FORMULA number log1mexp(number a) {
    number small = EXP(a), rest = -EXPM1(a);
    return LOG(IF(small < 0.5, 1 - small, rest)) + IF(small < 0.5, (1 - (1 - small)) - small, ZERO);
}

/* The product of xlogy: a weight of zero drops any value, unless the value's argument is NaN. */
FORMULA number weighted(number weight, number value, number argument) {
    return IF((weight == 0.0) & (argument == argument), ZERO, weight * value);
}

#include "special_functions.h"
