/* The operations of operations.h on single numbers, and their names. */
#ifndef FASTLAP_SCALAR_H
#define FASTLAP_SCALAR_H

#include <math.h>

typedef double number;
#define FORMULA static inline
#define NUMBER(x) ((double)(x))
#define IF(condition, yes, no) ((condition) ? (yes) : (no))
#define ANY(condition) (condition)
#define EACH_ONE(function, a) function(a)
#define EACH_PAIR(function, a, b) function(a, b)
#define ABS fabs
#define SQRT sqrt
#define EXP exp
#define EXPM1 expm1
#define LOG log
#define LOG1P log1p
#define LOG1P_OF_FRACTION log1p_by_log

/* The C library's log is quicker than its log1p. The last term is what rounding took from 1 + x, times log's slope. */
static inline double log1p_by_log(double x) {
    double sum = 1 + x;
    return log(sum) + (x - (sum - 1)) / sum;
}

#include "formulas.h"

static const struct {
    const char *name;
    int arity;
} DECLARED[] = {
#define UNARY(name, ...) {#name, 1},
#define BINARY(name, ...) {#name, 2},
#include "operations.h"
#undef UNARY
#undef BINARY
};

static inline __attribute__((always_inline)) double scalar_value(int code, double a, double b) {
    switch (code) {
#define UNARY(name, value, ...) case OPERATION_##name: return value;
#define BINARY UNARY
#include "operations.h"
#undef UNARY
#undef BINARY
    }
    __builtin_unreachable();
}

typedef struct {
    double by_a, by_b;
} Slopes;

static inline __attribute__((always_inline)) Slopes scalar_slopes(int code, double a, double b, double y) {
    switch (code) {
#define UNARY(name, value, slope) case OPERATION_##name: return (Slopes){slope, 0};
#define BINARY(name, value, by_a, by_b) case OPERATION_##name: return (Slopes){by_a, by_b};
#include "operations.h"
#undef UNARY
#undef BINARY
    }
    __builtin_unreachable();
}

#endif
