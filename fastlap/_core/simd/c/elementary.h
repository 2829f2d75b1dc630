/* Branch-free exp, log and log1p, good to 2 ulp, and what is built on them. */

/* log 2 in two parts. The first has 32 significant bits, so its product with an exponent is exact. */
#define LN2_HIGH 0x1.62e42feep-1
#define LN2_LOW 0x1.a39ef35793c76p-33
#define LOG2_E 0x1.71547652b82fep0
/* Adding this rounds to an integer, which then stands in the low bits of the sum. */
#define ROUNDER 0x1.8p52

INLINE vec nearest_integer(vec x) { return (x + ROUNDER) - ROUNDER; }
INLINE vec power_of_two(vec k) { return (vec)((bits)(k + (ROUNDER + 1023)) << 52); }

/* With r = x - k log 2 for the nearest k, exp(r) = 1 + r + r^2 (even + r odd). Taylor's next term is below 5e-18. */
typedef struct {
    vec r, even, odd;
} Taylor;

INLINE Taylor exp_series(vec x, vec k) {
    vec r = (x - k * LN2_HIGH) - k * LN2_LOW, r2 = r * r;
    vec even = splat(1.0 / 479001600), odd = splat(1.0 / 6227020800);
    even = even * r2 + 1.0 / 3628800, odd = odd * r2 + 1.0 / 39916800;
    even = even * r2 + 1.0 / 40320, odd = odd * r2 + 1.0 / 362880;
    even = even * r2 + 1.0 / 720, odd = odd * r2 + 1.0 / 5040;
    even = even * r2 + 1.0 / 24, odd = odd * r2 + 1.0 / 120;
    return (Taylor){r, even * r2 + 1.0 / 2, odd * r2 + 1.0 / 6};
}

INLINE vec exp_remainder(vec x, vec k) {
    Taylor t = exp_series(x, k);
    return 1 + (t.r + t.r * t.r * (t.even + t.r * t.odd));
}

INLINE vec vec_exp(vec x) {
    /* Past these limits the result is 0 or infinity already. NaN fails both tests and passes through. */
    x = WHERE(x < -746.0, splat(-746), x);
    x = WHERE(x > 710.0, splat(710), x);
    vec k = nearest_integer(x * LOG2_E), half = nearest_integer(k * 0.5);
    /* Two factors, since 2^k itself may be out of range when the result is not. */
    return exp_remainder(x, k) * power_of_two(half) * power_of_two(k - half);
}

/* For x <= 0. Results under 1e-282 become zero, so that later products meet no slow subnormals. */
INLINE vec vec_exp_flushed(vec x) {
    vec k = nearest_integer(x * LOG2_E);
    return WHERE(x < -650.0, splat(0), exp_remainder(x, k) * power_of_two(k));
}

/* 2 atanh(s) = s (2 + tail), with tail = 2 s^2/3 + 2 s^4/5 + ...; exact to rounding for |s| up to 0.18. */
INLINE vec atanh_tail(vec s) {
    vec s2 = s * s, s4 = s2 * s2, low = splat(2.0 / 19), high = splat(2.0 / 21); /* two chains, for half the latency */
    UNROLLED for (int power = 15; power >= 3; power -= 4) {
        low = low * s4 + 2.0 / power;
        high = high * s4 + 2.0 / (power + 2);
    }
    return s2 * (low + s2 * high);
}

/* log(1 + x) for x in [0, 1], with none of the special cases. Past sqrt(2) - 1 it is log 2 + log((1 + x) / 2). */
INLINE vec log1p_of_fraction(vec x) {
    bits high = (bits)(x > 0.4142);
    vec s = blend(high, x - 1, x) / blend(high, x + 3, x + 2);
    return s * (2 + atanh_tail(s)) + blend(high, splat(LN2_HIGH + LN2_LOW), splat(0));
}

/* log(x / 2^scale) + correction for a positive, finite and normal x. The correction comes before the last rounding. */
INLINE vec log_of_normal(vec x, vec correction, vec scale) {
    /* x = 2^k (1 + f) with 1 + f in [sqrt(1/2), sqrt(2)): the offset carries into the exponent at sqrt(2). */
    const uint64_t one = 0x3ff0000000000000, sqrt_half = 0x3fe6a09e667f3bcd, mantissa = 0x000fffffffffffff;
    bits shifted = (bits)x + (one - sqrt_half);
    vec k = (vec)((shifted >> 52) | (bits)splat(0x1p52)) - (scale + (0x1p52 + 1023));
    vec f = (vec)((shifted & mantissa) + sqrt_half) - 1;

    /* log(1 + f) = 2 atanh(s) = f - s (f - tail), with s = f / (2 + f). */
    vec s = f / (2 + f);
    return k * LN2_HIGH + (f - (s * (f - atanh_tail(s)) - (k * LN2_LOW + correction)));
}

/* log(x) + correction for any x: subnormal, zero, negative, infinite or NaN. */
INLINE vec log_plus(vec x, vec correction) {
    bits subnormal = (bits)(x < 0x1p-1022);
    vec result = log_of_normal(blend(subnormal, x * 0x1p54, x), correction, blend(subnormal, splat(54), splat(0)));
    result = WHERE(x < (double)INFINITY, result, x);
    result = WHERE(x == 0.0, splat(-INFINITY), result);
    return WHERE(x < 0.0, splat(NAN), result);
}

INLINE vec vec_log(vec x) { return log_plus(x, splat(0)); }

INLINE vec vec_log1p(vec x) {
    vec sum = 1 + x;
    /* The correction is what rounding took from 1 + x, times the slope of log there. */
    return WHERE(sum == 1.0, x, log_plus(sum, (x - (sum - 1)) / sum));
}

/* sqrt(1 + a^2) for a >= 0, with no overflow. Past 1e8, the 1 is lost in rounding. */
INLINE vec hypot_of_one(vec a) { return WHERE(a > 1e8, a, vec_sqrt(1 + a * a)); }

/* The two halves of asinh: exp(asinh |x|) / 2, and log(2 |y|), each with the sign of its argument. */
INLINE vec half_exp_asinh(vec x) {
    bits sign = (bits)x & (bits)splat(-0.0);
    vec a = (vec)((bits)x ^ sign);
    return (vec)((bits)(0.5 * a + 0.5 * hypot_of_one(a)) | sign);
}

INLINE vec signed_log_of_twice(vec y) {
    bits sign = (bits)y & (bits)splat(-0.0);
    vec a = (vec)((bits)y ^ sign);
    return (vec)((bits)WHERE(a < (double)INFINITY, log_of_normal(a, splat(0), splat(-1)), a) | sign);
}

/* Near zero, asinh and log_hypot are good to 1e-16 in absolute terms only. That is all that a map to [0, 1] keeps. */
INLINE vec vec_asinh(vec x) { return signed_log_of_twice(half_exp_asinh(x)); }

INLINE vec vec_log_hypot(vec x) { return vec_log(hypot_of_one(greatest_of(-x, x))); }

#define ARRAY_FUNCTION(name, function)                                              \
    KERNEL void name(const double *x, ptrdiff_t n, double *out) {                   \
        ptrdiff_t i = 0;                                                            \
        for (; i + WIDTH <= n; i += WIDTH) store(out + i, function(load(x + i)));   \
        if (i < n) store_part(out + i, n - i, function(load_part(x + i, n - i, 1))); \
    }

ARRAY_FUNCTION(exp_array, vec_exp)
ARRAY_FUNCTION(log_array, vec_log)
ARRAY_FUNCTION(log1p_array, vec_log1p)
ARRAY_FUNCTION(asinh_array, vec_asinh)
ARRAY_FUNCTION(log_hypot_array, vec_log_hypot)

/* One log serves the product of this many terms, unless it overflows. With 16, that takes |t| of about 1e9. */
#define TERMS_PER_LOG 16

KERNEL double sum_log_hypot(const double *x, ptrdiff_t n, double centre, double scale) {
    vec sums = {0};
    ptrdiff_t i = 0;
    for (; i + TERMS_PER_LOG * WIDTH <= n; i += TERMS_PER_LOG * WIDTH) {
        vec product = splat(1);
        UNROLLED for (int k = 0; k < TERMS_PER_LOG * WIDTH; k += WIDTH) {
            vec t = (load(x + i + k) - centre) * scale;
            product *= 1 + t * t;
        }
        if (!any(~(bits)(product < 1e300))) {
            sums += 0.5 * vec_log(product);
        } else {
            for (int k = 0; k < TERMS_PER_LOG * WIDTH; k += WIDTH)
                sums += vec_log_hypot((load(x + i + k) - centre) * scale);
        }
    }
    for (; i < n; i += WIDTH)
        sums += vec_log_hypot(((n - i >= WIDTH ? load(x + i) : load_part(x + i, n - i, centre)) - centre) * scale);
    return sum_lanes(sums);
}

/* Three passes: the greatest term, the exponentials relative to it, and their normalisation. */
KERNEL double softmax(double *x, const double *log_weights, ptrdiff_t n) {
    ptrdiff_t whole = n - n % WIDTH, rest = n - whole;
    vec last = load_part(x + whole, rest, 0) + load_part(log_weights + whole, rest, -INFINITY), peaks = last;
    ptrdiff_t done = 0;
    for (; done + 4 * WIDTH <= whole; done += 4 * WIDTH) { /* in a tree, as each choice must wait for the last */
        vec terms[4];
        UNROLLED for (int k = 0; k < 4; k++) {
            terms[k] = load(x + done + k * WIDTH) + load(log_weights + done + k * WIDTH);
            store(x + done + k * WIDTH, terms[k]);
        }
        peaks = greatest_of(greatest_of(greatest_of(terms[0], terms[1]), greatest_of(terms[2], terms[3])), peaks);
    }
    for (; done < whole; done += WIDTH) {
        vec term = load(x + done) + load(log_weights + done);
        store(x + done, term);
        peaks = greatest_of(term, peaks);
    }
    double peak = peaks[0];
    for (int i = 1; i < WIDTH; i++) peak = peaks[i] > peak ? peaks[i] : peak;

    vec totals = last = vec_exp_flushed(last - peak);
    for (ptrdiff_t i = 0; i < whole; i += WIDTH) {
        vec term = vec_exp_flushed(load(x + i) - peak);
        store(x + i, term);
        totals += term;
    }
    double total = sum_lanes(totals), scale = 1 / total;
    for (ptrdiff_t i = 0; i < whole; i += WIDTH) store(x + i, load(x + i) * scale);
    store_part(x + whole, rest, last * scale);
    return peak + log(total);
}

KERNEL void exp_down_columns(double *x, ptrdiff_t n, ptrdiff_t m, const double *log_weights, double *peaks,
                             double *sums, ptrdiff_t sum_rows) {
    for (ptrdiff_t k = 0; k < m; k += WIDTH) {
        vec before = load(peaks + k), peak = before, total = {0};
        for (ptrdiff_t i = 0; i < n; i++) peak = greatest_of(load(x + i * m + k) + log_weights[i], peak);
        if (any((bits)(peak > before))) {
            vec shrinkage = vec_exp_flushed(before - peak);
            for (ptrdiff_t i = 0; i < sum_rows; i++) store(sums + i * m + k, shrinkage * load(sums + i * m + k));
            store(peaks + k, peak);
        }
        for (ptrdiff_t i = 0; i < n; i++) {
            vec term = vec_exp_flushed((load(x + i * m + k) + log_weights[i]) - peak);
            store(x + i * m + k, term);
            total += term;
        }
        store(sums + k, load(sums + k) + total);
    }
}
