/* A vector of WIDTH doubles, and the operations on it that C has no operator for. */
#include <math.h>
#include <stdint.h>
#include <string.h>

/* KERNEL marks an entry of the table, and INLINE a part of one. EACH_VECTOR loops over LANES doubles. */
#define KERNEL static TARGET
#define INLINE static inline __attribute__((always_inline)) TARGET
#define UNROLLED _Pragma("GCC unroll 16")
#define EACH_VECTOR(lane) UNROLLED for (int lane = 0; lane < LANES; lane += WIDTH)

typedef double vec __attribute__((vector_size(8 * WIDTH)));
typedef uint64_t bits __attribute__((vector_size(8 * WIDTH)));
typedef double unaligned_vec __attribute__((vector_size(8 * WIDTH), aligned(8), may_alias));

INLINE vec load(const double *x) { return *(const unaligned_vec *)x; }
INLINE void store(double *x, vec value) { *(unaligned_vec *)x = value; }
/* x in every lane. */
INLINE vec splat(double x) { return x - (vec){0}; }
INLINE ptrdiff_t smaller(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }

/* A choice lane by lane, as np.where makes it. */
INLINE vec blend(bits mask, vec yes, vec no) { return (vec)((mask & (bits)yes) | (~mask & (bits)no)); }
#define WHERE(condition, yes, no) blend((bits)(condition), yes, no)

/* Both give `other` where either is NaN. */
INLINE vec least_of(vec x, vec other) { return WHERE(x < other, x, other); }
INLINE vec greatest_of(vec x, vec other) { return WHERE(x > other, x, other); }

INLINE int any(bits mask) {
    uint64_t found = 0;
    UNROLLED for (int i = 0; i < WIDTH; i++) found |= mask[i];
    return found != 0;
}

/* The first n < WIDTH lanes from memory; the others are `fill`. */
INLINE vec load_part(const double *x, ptrdiff_t n, double fill) {
    vec value = splat(fill);
    UNROLLED for (int i = 0; i < WIDTH - 1; i++) if (i < n) value[i] = x[i];
    return value;
}

INLINE void store_part(double *x, ptrdiff_t n, vec value) {
    UNROLLED for (int i = 0; i < WIDTH - 1; i++) if (i < n) x[i] = value[i];
}

INLINE vec vec_sqrt(vec x) {
    UNROLLED for (int i = 0; i < WIDTH; i++) x[i] = sqrt(x[i]);
    return x;
}

/* The sum of the lanes, added by halves. */
INLINE double sum_lanes(vec x) {
#if WIDTH == 8
    typedef double half __attribute__((vector_size(32)));
    half y = (half){x[0], x[1], x[2], x[3]} + (half){x[4], x[5], x[6], x[7]};
#else
    vec y = x;
#endif
#if WIDTH >= 4
    typedef double pair __attribute__((vector_size(16)));
    pair z = (pair){y[0], y[1]} + (pair){y[2], y[3]};
#else
    vec z = y;
#endif
    return z[0] + z[1];
}
