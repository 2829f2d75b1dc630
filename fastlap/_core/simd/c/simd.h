/* The vector kernels, as one table of function pointers per instruction set.
 *
 * table.h builds the table from GCC/Clang vector types. baseline.c, avx2.c and avx512.c each
 * include it with their own vector width and target attribute, so no compiler flag ties the
 * build to the CPU that made it. Matrices are row-major. No kernel allocates, and no result
 * depends on how its arrays are aligned.
 */
#ifndef FASTLAP_SIMD_H
#define FASTLAP_SIMD_H

#include <stddef.h>

#define LANES 8 /* doubles in the widest vector; padded layouts use it on every path */

/* Quadrature nodes in blocks of LANES. Only `width` adjacent basis functions are nonzero in a block. */
typedef struct {
    const double *values;     /* [blocks][width][LANES] */
    const ptrdiff_t *offsets; /* the first nonzero function of each block */
    ptrdiff_t width;
} Band;

/* Equally spaced angles a[r][c] = a[0][c] + 2 pi r / rows. */
typedef struct {
    ptrdiff_t rows;                      /* a power of two */
    ptrdiff_t columns;                   /* a multiple of LANES */
    const double *shift_cos, *shift_sin; /* [frequency j][columns]: exp(i j a[0][c]) */
    const double *root_cos, *root_sin;   /* [rows / 2]: exp(2 pi i r / rows) */
} Circle;

/* Student's t law. `constant` is its density at zero, and `constant_slope` the derivative of its log in log df. */
typedef struct {
    double df, log_df, constant, constant_slope;
} StudentT;

/* The map from x to f((x - centre) scale) slope + shift. Its `curve` f is the identity, asinh, or the odd function that
 * equals log2(1 + t) at its whole values and is straight between them. */
enum { STRAIGHT, ASINH, OCTAVES };
typedef struct {
    double centre, scale, slope, shift;
    int curve;
} Map;

/* A summary of one quantity's weighted draws. `low` and `high` are its quantiles at `tail` and 1 - `tail`. */
typedef struct {
    double mean, inverse_sd, tail, low, high;
} Quantity;

typedef struct {
    const char *name;

    void (*exp)(const double *x, ptrdiff_t n, double *out);
    void (*log)(const double *x, ptrdiff_t n, double *out);
    void (*log1p)(const double *x, ptrdiff_t n, double *out);
    void (*asinh)(const double *x, ptrdiff_t n, double *out);
    /* log sqrt(1 + x^2) */
    void (*log_hypot)(const double *x, ptrdiff_t n, double *out);
    /* The sum of log_hypot((x - centre) scale). */
    double (*sum_log_hypot)(const double *x, ptrdiff_t n, double centre, double scale);
    /* Replaces x by exp(x + log_weights) / total and returns log(total). */
    double (*softmax)(double *x, const double *log_weights, ptrdiff_t n);

    double (*sum)(const double *x, ptrdiff_t n);
    double (*dot)(const double *x, const double *y, ptrdiff_t n);
    /* out = A v and out = A' w, for A of shape (n, p) with rows `stride` apart. */
    void (*dot_rows)(const double *a, ptrdiff_t stride, ptrdiff_t n, ptrdiff_t p, const double *v, double *out);
    void (*combine_rows)(const double *a, ptrdiff_t stride, ptrdiff_t n, ptrdiff_t p, const double *w, double *out);
    /* out = keep out + scale A B, for A of shape (m, k) in any layout and B of shape (k, n). If keep is zero, out is
     * not read. No entry of out is one of A or B. */
    void (*add_product)(ptrdiff_t m, ptrdiff_t k, ptrdiff_t n, double scale, const double *a, ptrdiff_t a_row_step,
                        ptrdiff_t a_column_step, const double *b, ptrdiff_t b_stride, double keep, double *out,
                        ptrdiff_t out_stride);
    /* out = x + y + scale z; out overlaps none of them. */
    void (*add_three)(const double *x, const double *y, double scale, const double *z, ptrdiff_t n, double *out);
    /* out = (A - centre)' diag(w) (A - centre), exactly symmetric. centre may be NULL. */
    void (*gram)(const double *a, ptrdiff_t stride, ptrdiff_t n, ptrdiff_t p, const double *w, const double *centre,
                 double *out, double *work);

    /* out[i] = the sum of x[i][0..LANES). */
    void (*lane_sums)(const double *x, ptrdiff_t n, double *out);
    /* out = Psi v */
    void (*band_apply)(const Band *band, ptrdiff_t blocks, const double *v, double *out);
    /* lanes[j][..] += the part of (Psi' w)[j] in blocks [first, last); lane_sums finishes it. */
    void (*band_adjoint)(const Band *band, ptrdiff_t first, ptrdiff_t last, const double *w, double *lanes);
    /* out += Psi' diag(w) Psi, of shape (p, p) */
    void (*band_gram)(const Band *band, ptrdiff_t blocks, const double *w, ptrdiff_t p, double *out);

    /* values = sum over j = 1..count of cosines[j] cos(j a) + sines[j] sin(j a), rows in bit-reversed order. */
    void (*series_values)(const Circle *circle, const double *cosines, const double *sines, ptrdiff_t count,
                          double *values, double *work);
    /* cosines[j] + i sines[j] = sum of mass exp(i j a), j = 0..count. mass is in that order, and is destroyed. */
    void (*series_moments)(const Circle *circle, double *mass, ptrdiff_t count, double *cosines, double *sines,
                           double *work);

    /* The least and the greatest x. Both are NaN if any x is. */
    void (*extremes)(const double *x, ptrdiff_t n, double *least, double *greatest);
    /* Whether every x is whole, finite and not negative. */
    int (*are_counts)(const double *x, ptrdiff_t n);
    /* out = (x - centre) scale + shift */
    void (*affine)(const double *x, ptrdiff_t n, double centre, double scale, double shift, double *out);
    /* out = (x - origin) scale, rounded down and held within [0, bins). NaN goes to bin 0. */
    void (*find_bins)(const double *x, ptrdiff_t n, double origin, double scale, int bins, int *out);
    /* out = which of the equal bins of [low, high] holds x. Any other x goes to one of LANES spare bins after those. */
    void (*find_bins_within)(const double *x, ptrdiff_t n, double low, double high, int bins, int *out);
    /* Updates table[bins[i]] with each x[i]. A bin's row has five entries: its total weight, its least and greatest x,
     * and the weight at each of those two. weights may be NULL. */
    void (*add_extents)(const double *x, const double *weights, const int *bins, ptrdiff_t n, double *table);
    /* moments[b][k] += weight t^k for k < count (4 or 8), where t runs from -1 to 1 as the map of x crosses bin b of
     * [0, 1]. weights may be NULL. */
    void (*add_powers)(const double *x, const double *weights, ptrdiff_t n, Map map, int bins, int count,
                       double *moments);
    /* out[j][i] = source[i][j] - shift[j], and zero up to padded(n). The steps are in bytes. */
    void (*transpose)(const char *source, ptrdiff_t row_step, ptrdiff_t column_step, ptrdiff_t n, ptrdiff_t p,
                      const double *shift, double *out, ptrdiff_t stride);

    /* The sum of weights (x - centre)^2. */
    double (*centred_squares)(const double *x, const double *weights, ptrdiff_t n, double centre);
    /* The Monte Carlo variances of the mean and the sd, in sds, and of the shares beyond `low` and `high`, for an even
     * n. `farthest` keeps each draw's greatest squared distance from the mean, in sds. */
    void (*paired_variances)(const Quantity *quantity, const double *x, const double *weights, ptrdiff_t n,
                             double *farthest, double *out);

    /* out += scale x, and out += term. */
    void (*accumulate)(double *out, double scale, const double *x, ptrdiff_t n);
    void (*add_to_each)(double *out, double term, ptrdiff_t n);

    /* The operations of operations.h. They read and write up to padded(n), and `adjoints` must be zero past n. */

    /* A slope shares most of its work with the value. So it is written at once, unless `slopes` is NULL. */
    void (*unary)(int code, const double *x, ptrdiff_t n, double *out, double *slopes);
    /* out += adjoints slopes */
    void (*unary_adjoints)(const double *slopes, ptrdiff_t n, const double *adjoints, double *out);
    /* Bits 0 and 1 of `repeats` mark the arguments that are one number for all entries. */
    void (*binary)(int code, const double *first, const double *second, int repeats, ptrdiff_t n, double *out);
    /* Adds to the arguments' adjoints, unless those are NULL. */
    void (*binary_adjoints)(int code, const double *first, const double *second, int repeats, ptrdiff_t n,
                            const double *values, const double *adjoints, double *to_first, double *to_second);

    /* In the rest, n is a multiple of LANES. */

    /* out = the sum of weights[r] rows[r]; out may be one of them. */
    void (*mix_rows)(const double *const *rows, const double *weights, ptrdiff_t count, ptrdiff_t n, double *out);
    /* out = the sums of weights x and of weights x^2 */
    void (*weighted_sums)(const double *x, const double *weights, ptrdiff_t n, double *out);
    /* Turns uniforms on [0, 1) into standard normals; n is a multiple of 2 LANES. */
    void (*normals)(double *x, ptrdiff_t n);
    /* out = x + scale y; out may be x or y. */
    void (*add_scaled)(const double *x, double scale, const double *y, ptrdiff_t n, double *out);
    /* value = successes log expit(eta) + failures log expit(-eta), and its two derivatives in eta. */
    void (*logistic)(const double *eta, const double *successes, const double *failures, ptrdiff_t n, double *value,
                     double *slope, double *curvature);
    /* out = sum over k < count of coefficients[k] T_k(x) */
    void (*chebyshev)(const double *coefficients, ptrdiff_t count, const double *x, ptrdiff_t n, double *out);
    /* The lower triangle of out += A diag(w) A', for A of shape (p, n). work has LANES n entries. */
    void (*add_pair_products)(const double *a, ptrdiff_t stride, ptrdiff_t p, ptrdiff_t n, const double *w, double *out,
                              ptrdiff_t out_stride, double *work);
    /* out = M A, for M of shape (m, p) and A of shape (p, n). The rows of A and of out are `stride` apart. */
    void (*multiply)(const double *matrix, ptrdiff_t m, ptrdiff_t p, const double *a, ptrdiff_t stride, ptrdiff_t n,
                     double *out);
    /* out += x y, entry by entry */
    void (*add_entrywise)(const double *x, const double *y, ptrdiff_t n, double *out);
    /* The sum of w x^3. */
    double (*sum_cubes)(const double *w, const double *x, ptrdiff_t n);
    /* The sum of logistic's values. n is at most 1000, lest a product of n factors up to 2 overflow. */
    double (*logistic_sum)(const double *eta, const double *successes, const double *failures, ptrdiff_t n);
    /* Returns that sum too, and writes the slopes. */
    double (*logistic_slopes)(const double *eta, const double *successes, const double *failures, ptrdiff_t n,
                              double *slope);
    /* As logistic, for a t link. Unless it is NULL, *df_slope is the sum of the values' derivatives in log df. */
    void (*robit)(const StudentT *t, const double *eta, const double *successes, const double *failures, ptrdiff_t n,
                  double *value, double *slope, double *curvature, double *df_slope);
    /* out[k] = sum of weights exp(Psi v_k) for LANES points, held as [function][k], at which Psi v is at most zero. */
    void (*band_exp_sums)(const Band *band, ptrdiff_t blocks, const double *weights, const double *points, double *out);
    /* The sums of masses exp(Psi v_k) and of masses exp(-Psi v_k), for such points with |Psi v| below 700. */
    void (*band_mirrored_sums)(const Band *band, ptrdiff_t blocks, const double *masses, const double *offsets,
                               double *ahead, double *behind);
    /* As combine_rows, for A of shape (p, n) whose rows all but follow each other in main memory. */
    void (*combine_streamed_rows)(const double *a, ptrdiff_t stride, ptrdiff_t p, ptrdiff_t n, const double *w,
                                  double *out);

    /* The steps of sums that several threads share. */

    /* Writes scales[i] (row i - centre) as panels of LANES columns and `depth` rows. centre may be NULL. */
    void (*pack_rows)(const double *a, ptrdiff_t stride, ptrdiff_t rows, ptrdiff_t p, const double *scales,
                      const double *centre, double *packed, ptrdiff_t depth);
    /* sums += L'R, for m packed columns of L and `size` of R, or at least its lower triangle. sums has padded(m) rows
     * of `size`, which is a multiple of LANES. */
    void (*add_packed_products)(const double *lefts, const double *rights, ptrdiff_t depth, ptrdiff_t rows, ptrdiff_t m,
                                int is_triangle, double *sums, ptrdiff_t size);
    /* One block of a running softmax down each of m columns, a multiple of LANES. It raises the finite `peaks` to the
     * greatest x + log_weights, and shrinks the rows of `sums` to match. It then replaces x by
     * exp(x + log_weights - peaks), and adds that to the first row of `sums`. */
    void (*exp_down_columns)(double *x, ptrdiff_t n, ptrdiff_t m, const double *log_weights, double *peaks,
                             double *sums, ptrdiff_t sum_rows);
} Kernels;

/* n, rounded up to a multiple of LANES. */
static inline ptrdiff_t padded(ptrdiff_t n) { return (n + LANES - 1) / LANES * LANES; }

/* gram packs a block of rows at a time, sized for the L1 cache. A narrow block fits it whole, at 42 KiB at most. */
#define NARROW_GRAM_COLUMNS 96
#define NARROW_GRAM_DEPTH 56
/* Of a wide block, three panels of LANES columns fit it, at 29 KiB. */
#define MAX_GRAM_DEPTH 152
static inline ptrdiff_t gram_depth(ptrdiff_t p) {
    return p <= NARROW_GRAM_COLUMNS ? NARROW_GRAM_DEPTH : MAX_GRAM_DEPTH;
}
static inline ptrdiff_t gram_work_size(ptrdiff_t p) { return padded(p) * (padded(p) + 2 * gram_depth(p)); }

#define MAX_PATHS 3 /* baseline, avx2 and avx512 */

/* Fills `tables` with the paths that this CPU can run, fastest last, and returns their number. */
int supported_kernels(const Kernels *tables[MAX_PATHS]);

#endif
