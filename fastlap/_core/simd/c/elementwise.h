/* The operations of operations.h on arrays, forwards and backwards. */

INLINE vec vec_abs(vec x) { return (vec)((bits)x & ~(bits)splat(-0.0)); }

INLINE vec vec_expm1(vec x) {
    Taylor t = exp_series(x, splat(0));
    return WHERE(vec_abs(x) < 0.35, t.r + t.r * t.r * (t.even + t.r * t.odd), vec_exp(x) - 1);
}

INLINE vec each_one(double (*function)(double), vec a) {
    UNROLLED for (int i = 0; i < WIDTH; i++) a[i] = function(a[i]);
    return a;
}

INLINE vec each_pair(double (*function)(double, double), vec a, vec b) {
    for (int i = 0; i < WIDTH; i++) a[i] = function(a[i], b[i]);
    return a;
}

typedef vec number;
#define FORMULA INLINE
#define NUMBER splat
#define IF WHERE
#define ANY(condition) any((bits)(condition))
#define EACH_ONE each_one
#define EACH_PAIR each_pair
#define ABS vec_abs
#define SQRT vec_sqrt
#define EXP vec_exp
#define EXPM1 vec_expm1
#define LOG vec_log
#define LOG1P vec_log1p
#define LOG1P_OF_FRACTION log1p_of_fraction
#include "formulas.h"

KERNEL void unary(int code, const double *x, ptrdiff_t n, double *out, double *slopes) {
    switch (code) {
#define BINARY(...)
#define UNARY(name, value, slope)                                       \
    case OPERATION_##name:                                              \
        for (ptrdiff_t i = 0; i < n; i += WIDTH) {                      \
            vec a = load(x + i), y = value;                             \
            store(out + i, y);                                          \
            if (slopes) store(slopes + i, slope);                       \
        }                                                               \
        break;
#include "operations.h"
#undef UNARY
#undef BINARY
    }
}

KERNEL void unary_adjoints(const double *slopes, ptrdiff_t n, const double *adjoints, double *out) {
    for (ptrdiff_t i = 0; i < n; i += WIDTH) store(out + i, load(out + i) + chain(load(adjoints + i), load(slopes + i)));
}

/* Runs the statements that follow on each vector of the arguments, which they see as a and b. */
#define FOR_EACH_PAIR(...)                                                                \
    for (ptrdiff_t i = 0; i < n; i += WIDTH) {                                            \
        __attribute__((unused)) vec a = repeats & 1 ? first_repeated : load(first + i);   \
        __attribute__((unused)) vec b = repeats & 2 ? second_repeated : load(second + i); \
        __VA_ARGS__                                                                       \
    }

KERNEL void binary(int code, const double *first, const double *second, int repeats, ptrdiff_t n, double *out) {
    vec first_repeated = splat(*first), second_repeated = splat(*second);
    switch (code) {
#define UNARY(...)
#define BINARY(name, value, ...) \
    case OPERATION_##name: FOR_EACH_PAIR(store(out + i, value);) break;
#include "operations.h"
#undef UNARY
#undef BINARY
    }
}

/* Adds the adjoints times `slope` to those of one argument, or their sum if that argument is `repeated`. */
#define PULL_BACK(target, repeated, slope)                    \
    if (target) {                                             \
        vec total = {0};                                      \
        FOR_EACH_PAIR(                                        \
            __attribute__((unused)) vec y = load(values + i); \
            vec term = chain(load(adjoints + i), slope);      \
            if (repeated) total += term;                      \
            else store(target + i, load(target + i) + term);) \
        if (repeated) *target += sum_lanes(total);            \
    }

KERNEL void binary_adjoints(int code, const double *first, const double *second, int repeats, ptrdiff_t n,
                            const double *values, const double *adjoints, double *to_first, double *to_second) {
    vec first_repeated = splat(*first), second_repeated = splat(*second);
    switch (code) {
#define UNARY(...)
#define BINARY(name, value, by_first, by_second)     \
    case OPERATION_##name:                           \
        PULL_BACK(to_first, repeats & 1, by_first)   \
        PULL_BACK(to_second, repeats & 2, by_second) \
        break;
#include "operations.h"
#undef UNARY
#undef BINARY
    }
}

KERNEL void accumulate(double *out, double scale, const double *x, ptrdiff_t n) {
    ptrdiff_t i = 0;
    for (; i + WIDTH <= n; i += WIDTH) store(out + i, load(out + i) + scale * load(x + i));
    for (; i < n; i++) out[i] += scale * x[i];
}

KERNEL void add_to_each(double *out, double term, ptrdiff_t n) {
    ptrdiff_t i = 0;
    for (; i + WIDTH <= n; i += WIDTH) store(out + i, load(out + i) + term);
    for (; i < n; i++) out[i] += term;
}
