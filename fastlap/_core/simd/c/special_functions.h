/* The gamma and error functions and their kin, and the sine and cosine, in the words that formulas.h lists.
 *
 * Each ratio of polynomials is a least-squares fit of the relative error at Chebyshev nodes, which is below 1e-16 there.
 * Its coefficients are all positive, so Horner's rule loses nothing to cancellation.
 */
#define PI 3.141592653589793
#define LOG_ROOT_TWO_PI 0.9189385332046728
#define ROOT_HALF 0.7071067811865476
#define TWO_OVER_ROOT_PI 1.1283791670955126

/* c[0] + c[1] x + ..., for an array c. */
#define POLYNOMIAL(c, x) horner(c, sizeof c / sizeof *c, x)

FORMULA number horner(const double *c, int count, number x) {
    number sum = NUMBER(c[count - 1]);
    _Pragma("GCC unroll 16") for (int k = count - 2; k >= 0; k--) sum = sum * x + c[k];
    return sum;
}

/* ---- The Box-Cox transformation of a log, and its inverse ---- */

/* Below this |c x|, a slope in c is its Taylor series, to 2e-14. Above, its closed form loses no more to cancellation. */
#define BOX_COX_SERIES_BELOW 0.01

/* (exp(c x) - 1) / c, which is x at c = 0. */
FORMULA number scaled_expm1(number c, number x) { return IF(c == 0.0, x, EXPM1(c * x) / c); }

FORMULA number scaled_expm1_slope(number c, number x, number y) {
    static const double series[] = {1. / 2, 1. / 3, 1. / 8, 1. / 30, 1. / 144, 1. / 840, 1. / 5760};
    return IF(ABS(c * x) < BOX_COX_SERIES_BELOW, x * x * POLYNOMIAL(series, c * x), (chain(x, EXP(c * x)) - y) / c);
}

/* log(1 + c x) / c, which is x at c = 0. It stays infinite past c x = -1, where a distribution's support ends. */
FORMULA number scaled_log1p(number c, number x) { return IF(c == 0.0, x, LOG1P(IF(c * x < -1.0, -ONE, c * x)) / c); }

FORMULA number scaled_log1p_slope(number c, number x, number y) {
    static const double series[] = {-1. / 2, 2. / 3, -3. / 4, 4. / 5, -5. / 6, 6. / 7, -7. / 8};
    return IF(ABS(c * x) < BOX_COX_SERIES_BELOW, x * x * POLYNOMIAL(series, c * x), (x / (1 + c * x) - y) / c);
}

/* ---- The gamma function ---- */

/* From here on, the first term that the two asymptotic series leave out is below 3e-16. */
#define STIRLING_FROM 9.0

/* log Gamma(x) - (x - 1/2) log x + x - log(2 pi) / 2, from 1 / x (DLMF 5.11.1). */
FORMULA number stirling_remainder(number inverse) {
    static const double c[] = {1. / 12, -1. / 360, 1. / 1260, -1. / 1680, 1. / 1188, -691. / 360360, 1. / 156};
    return inverse * POLYNOMIAL(c, inverse * inverse);
}

/* digamma(x) - log x, from 1 / x (DLMF 5.11.2). */
FORMULA number digamma_remainder(number inverse) {
    static const double c[] = {1. / 12, -1. / 120, 1. / 252, -1. / 240, 1. / 132, -691. / 32760, 1. / 12};
    return -inverse * (0.5 + inverse * POLYNOMIAL(c, inverse * inverse));
}

/* log |Gamma(a)|. The fit is of log Gamma(1 + u) / (u (u - 1)) on [0, 8], which keeps the zeros exact. */
FORMULA number log_gamma(number a) {
    static const double p[] = {0.5772156649015329, 1.753818866479529, 2.0911333116748883, 1.2490935281449123,
                               0.3971661360832113, 0.06637939847187765, 0.005437000878288121, 0.00018778687357998012,
                               1.944294026367154e-06, 1.1531226366087152e-09};
    static const double q[] = {1.0, 3.4632986534471737, 4.825021130788509, 3.4809655119921916, 1.3988739062960938,
                               0.3150386680983105, 0.03824894517163003, 0.002292202030558686, 5.706874367207364e-05,
                               3.9592180541283004e-07};
    number u = IF(a < 1.0, a, a - 1), y = u * (u - 1) * POLYNOMIAL(p, u) / POLYNOMIAL(q, u);
    if (ANY((a < 1.0) | (a >= STIRLING_FROM))) {
        number logged = LOG(a);
        y = IF(a < 1.0, y - logged, y);
        y = IF(a >= STIRLING_FROM, (a - 0.5) * (logged - 1) + (LOG_ROOT_TWO_PI - 0.5) + stirling_remainder(1 / a), y);
    }
    return ANY(a < 0.0) ? IF(a < 0.0, EACH_ONE(lgamma, a), y) : y;
}

/* For a >= 0. The fit is of digamma(1 + u) / (u - root) on [0, 8]. The root is in two parts. */
FORMULA number digamma_of_positive(number a) {
    static const double p[] = {1.2503801375034054, 2.060918582382401, 1.2579645026072006, 0.3643397821189569,
                               0.052861540575987596, 0.003704058761695284, 0.00010976472244690254,
                               9.823359938010892e-07, 4.550558765259727e-10};
    static const double q[] = {1.0, 2.331780436632407, 1.9981551313483352, 0.825428676119317, 0.1780179882890481,
                               0.020042627857284917, 0.0011038388169421624, 2.5379283178021097e-05,
                               1.6461088020090116e-07};
    const double root_high = 1.4616321449683622 - 1, root_low = 9.549995429965697e-17;
    number u = IF(a < 1.0, a, a - 1), y = ((u - root_high) - root_low) * POLYNOMIAL(p, u) / POLYNOMIAL(q, u);
    if (ANY(a < 1.0)) y = IF(a < 1.0, y - 1 / a, y);
    return ANY(a >= STIRLING_FROM) ? IF(a >= STIRLING_FROM, LOG(a) + digamma_remainder(1 / a), y) : y;
}

/* What the reflection formula takes from digamma(1 - x) to give digamma(x). */
static inline double pi_cotangent(double x) { return x == rint(x) ? NAN : PI / tan(PI * (x - rint(x))); }

FORMULA number digamma(number a) {
    number y = digamma_of_positive(IF(a < 0.0, 1 - a, a));
    return ANY(a < 0.0) ? IF(a < 0.0, y - EACH_ONE(pi_cotangent, a), y) : y;
}

/* The sum in `polygamma` takes a term for each unit below zero. It gives NaN rather than take more than this many. */
#define MAX_POLYGAMMA_TERMS 1e6

/* The derivative of digamma of a whole order n >= 1, which is (-1)^(n + 1) n! times the sum of (x + k)^-(n + 1).
 * The first terms are added one by one, and the rest by Euler and Maclaurin's formula (DLMF 5.15.8). */
static inline double polygamma(double n, double x) {
    static const double bernoulli[] = {1. / 6, -1. / 30, 1. / 42, -1. / 30, 5. / 66, -691. / 2730, 7. / 6};
    if (!(x - n > -MAX_POLYGAMMA_TERMS)) return NAN;
    double sum = 0;
    for (; x < 2 * (STIRLING_FROM + n); x++) sum += n == 1 ? 1 / (x * x) : pow(x, -n - 1);
    double term = pow(x, -n) / n;
    sum += term * (1 + 0.5 * n / x);
    for (int k = 2; k <= 14; k += 2) {
        term *= (n + k - 2) * (n + k - 1) / ((k - 1) * k * x * x);
        sum += bernoulli[k / 2 - 1] * term;
    }
    return (fmod(n, 2) == 1 ? sum : -sum) * tgamma(n + 1);
}

#define BOTH_LARGE(a, b) ((a >= STIRLING_FROM) & (a + b >= STIRLING_FROM))
#define EITHER_SMALL(a, b) ((a < STIRLING_FROM) | (a + b < STIRLING_FROM))

/* log |Gamma(a + b) / Gamma(a)|. Where both are large, Stirling's series cancel on paper, and not in rounding. */
FORMULA number log_poch(number a, number b) {
    number y = a + b;
    if (ANY(BOTH_LARGE(a, b)))
        y = (a - 0.5) * LOG1P(b / a) + b * (LOG(y) - 1) + (stirling_remainder(1 / y) - stirling_remainder(1 / a));
    return ANY(EITHER_SMALL(a, b)) ? IF(EITHER_SMALL(a, b), log_gamma(a + b) - log_gamma(a), y) : y;
}

/* digamma(a + b) - digamma(a), in the same way. */
FORMULA number log_poch_slope(number a, number b) {
    number y = a + b;
    if (ANY(BOTH_LARGE(a, b))) y = LOG1P(b / a) + (digamma_remainder(1 / y) - digamma_remainder(1 / a));
    return ANY(EITHER_SMALL(a, b)) ? IF(EITHER_SMALL(a, b), digamma(a + b) - digamma(a), y) : y;
}

/* ---- The error function and the normal distribution ---- */

/* Past this, erfcx(x) is 1 / (x sqrt(pi)) to rounding. */
#define ERFCX_IS_RECIPROCAL 1e8

/* erfcx(x) = exp(x^2) erfc(x) for x >= 0. One fit serves the whole half line. */
FORMULA number erfcx_of_positive(number x) {
    static const double p[] = {1.0, 2.4238723011747703, 2.902748544807135, 2.2255913164016774, 1.2000379291936203,
                               0.47371040574501205, 0.13855581699510838, 0.02971167220219517, 0.004492359491359861,
                               0.0004362608932471642, 2.0989029202307387e-05};
    static const double q[] = {1.0, 3.5522514682702853, 5.911035097887652, 6.095481486624197, 4.339208189592604,
                               2.2458689928024635, 0.8655744907809151, 0.24954644029224082, 0.053049193961786326,
                               0.00798110092293061, 0.0007732523002354174, 3.720208563639806e-05};
    return IF(x > ERFCX_IS_RECIPROCAL, NUMBER(TWO_OVER_ROOT_PI / 2), POLYNOMIAL(p, x)) /
           IF(x > ERFCX_IS_RECIPROCAL, x, POLYNOMIAL(q, x));
}

FORMULA number scaled_erfc(number a) {
    number y = erfcx_of_positive(ABS(a));
    return ANY(a < 0.0) ? IF(a < 0.0, 2 * EXP(a * a) - y, y) : y;
}

/* 2 a y - 2 / sqrt(pi) loses a factor 2 a^2 of its accuracy. From here on, its asymptotic series is the better. */
#define ERFCX_SLOPE_SERIES_FROM 100.0

FORMULA number scaled_erfc_slope(number a, number y) {
    static const double c[] = {-1, 3, -15, 105};
    number w = 0.5 / (a * a);
    return IF(a > ERFCX_SLOPE_SERIES_FROM, TWO_OVER_ROOT_PI * w * POLYNOMIAL(c, w), 2 * a * y - TWO_OVER_ROOT_PI);
}

FORMULA number complementary_erf(number a) {
    number tail = erfcx_of_positive(ABS(a)) * EXP(-a * a);
    return IF(a < 0.0, 2 - tail, tail);
}

/* Below 1/2, where 1 - erfc would cancel, it is Taylor's series. */
FORMULA number error_function(number a) {
    static const double c[] = {1,         -1. / 3,     1. / 10,     -1. / 42,      1. / 216,      -1. / 1320,
                               1. / 9360, -1. / 75600, 1. / 685440, -1. / 6894720, 1. / 76204800, -1. / 918086400};
    return IF(ABS(a) < 0.5, TWO_OVER_ROOT_PI * a * POLYNOMIAL(c, a * a), sign_of(a) * (1 - complementary_erf(ABS(a))));
}

/* exp(a^2 / 2) times the probability that a standard normal exceeds |a|. */
FORMULA number scaled_normal_tail(number a) { return 0.5 * erfcx_of_positive(ROOT_HALF * ABS(a)); }

FORMULA number normal_cdf(number a) {
    number tail = scaled_normal_tail(a) * EXP(-0.5 * a * a);
    return IF(a < 0.0, tail, 1 - tail);
}

/* One log serves both sides. */
FORMULA number log_normal_cdf(number a) {
    number scaled = scaled_normal_tail(a), tail = scaled * EXP(-0.5 * a * a), body = 1 - tail;
    return LOG(IF(a < 0.0, scaled, body)) + IF(a < 0.0, -0.5 * a * a, (1 - body) - tail);
}

/* Below this, a^2 / 2 and y cancel by more than two digits. */
#define FAR_NORMAL_TAIL -15.0

FORMULA number log_normal_cdf_slope(number a, number y) {
    number slope = EXP(-0.5 * a * a - y - LOG_ROOT_TWO_PI);
    if (!ANY(a < FAR_NORMAL_TAIL)) return slope;
    return IF(a < FAR_NORMAL_TAIL, (0.5 * ROOT_HALF * TWO_OVER_ROOT_PI) / scaled_normal_tail(a), slope);
}

/* ---- The sine and the cosine ---- */

/* Up to this angle, the number of quarter turns has 20 bits, and its products with the parts of pi / 2 are exact. */
#define MAX_REDUCED_ANGLE 1.6e6

/* The nearest whole number, for |x| below 2^51. */
FORMULA number rounded(number x) { return (x + 0x1.8p52) - 0x1.8p52; }

/* sin(a + quarter_turns pi / 2), by Taylor's series about the nearest multiple of pi / 2. */
FORMULA number turned_sine(number a, double quarter_turns) {
    static const double odd[] = {-1. / 6,        1. / 120,        -1. / 5040,          1. / 362880,
                                 -1. / 39916800, 1. / 6227020800, -1. / 1307674368000, 1. / 355687428096000};
    static const double even[] = {-1. / 2,       1. / 24,        -1. / 720,         1. / 40320,
                                  -1. / 3628800, 1. / 479001600, -1. / 87178291200, 1. / 20922789888000};
    number k = rounded(a * (2 / PI));
    number r = ((a - k * 0x1.921fb544p0) - k * 0x1.0b4611a6p-34) - k * 0x1.3198a2e037073p-69, square = r * r;
    number quadrant = (k + quarter_turns) - 4 * rounded(0.25 * (k + quarter_turns)); /* from -2 to 2 */
    number sine = r + r * square * POLYNOMIAL(odd, square), cosine = 1 + square * POLYNOMIAL(even, square);
    return IF(ABS(quadrant) == 1.0, quadrant * cosine, (1 - ABS(quadrant)) * sine);
}

FORMULA number sine(number a) {
    number y = turned_sine(a, 0);
    return ANY(ABS(a) > MAX_REDUCED_ANGLE) ? IF(ABS(a) > MAX_REDUCED_ANGLE, EACH_ONE(sin, a), y) : y;
}

FORMULA number cosine(number a) {
    number y = turned_sine(a, 1);
    return ANY(ABS(a) > MAX_REDUCED_ANGLE) ? IF(ABS(a) > MAX_REDUCED_ANGLE, EACH_ONE(cos, a), y) : y;
}
