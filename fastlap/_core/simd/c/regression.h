/* The loops of a generalised linear model, on one block of its rows. n is a multiple of LANES. */

KERNEL void logistic(const double *eta, const double *successes, const double *failures, ptrdiff_t n, double *value,
                     double *slope, double *curvature) {
    for (ptrdiff_t i = 0; i < n; i += WIDTH) {
        vec x = load(eta + i), yes = load(successes + i), no = load(failures + i);
        bits positive = (bits)(x > 0.0);
        vec size = blend(positive, x, -x), odds = vec_exp(-size);
        /* `against` counts the outcomes that eta makes less likely. */
        vec against = blend(positive, no, yes), with = blend(positive, yes, no);
        vec likely = 1 / (1 + odds), unlikely = odds * likely, outward = with * unlikely - against * likely;
        store(value + i, -(yes + no) * log1p_of_fraction(odds) - against * size);
        store(slope + i, blend(positive, outward, -outward));
        store(curvature + i, -(yes + no) * likely * unlikely);
    }
}

/* Clenshaw's recurrence, on a few vectors at a time to hide its latency. */
KERNEL void chebyshev(const double *coefficients, ptrdiff_t count, const double *x, ptrdiff_t n, double *out) {
    for (ptrdiff_t i = 0; i < n; i += LANES) {
        vec t[LANES / WIDTH], last[LANES / WIDTH] = {{0}}, before[LANES / WIDTH] = {{0}};
        EACH_VECTOR(lane) t[lane / WIDTH] = load(x + i + lane);
        for (ptrdiff_t k = count - 1; k > 0; k--)
            UNROLLED for (int j = 0; j < LANES / WIDTH; j++) {
                vec next = 2 * t[j] * last[j] + (coefficients[k] - before[j]);
                before[j] = last[j], last[j] = next;
            }
        UNROLLED for (int j = 0; j < LANES / WIDTH; j++)
            store(out + i + j * WIDTH, t[j] * last[j] + (coefficients[0] - before[j]));
    }
}

/* Two rows at a time and in the order of their addresses, while those a few further on are fetched. Out of main
 * memory that makes a gradient a tenth faster than combine_rows does, and out of the cache a little slower. */
KERNEL void combine_streamed_rows(const double *a, ptrdiff_t stride, ptrdiff_t p, ptrdiff_t n, const double *w,
                                  double *out) {
    enum { ROWS_AHEAD = 4 };
    double first = p % 2 ? w[0] : 0;
    for (ptrdiff_t i = 0; i < n; i += WIDTH) store(out + i, p % 2 ? first * load(a + i) : splat(0));
    for (ptrdiff_t j = p % 2; j < p; j += 2) {
        const double *row = a + j * stride;
        double left = w[j], right = w[j + 1];
        uintptr_t ahead = (uintptr_t)row + ROWS_AHEAD * stride * sizeof(double);
        for (ptrdiff_t i = 0; i < n; i += LANES) {
            UNROLLED for (int k = 0; k < 2; k++)
                __builtin_prefetch((const void *)(ahead + (2 * i + k * LANES) * sizeof(double)));
            EACH_VECTOR(lane) {
                vec sum = load(out + i + lane) + left * load(row + i + lane);
                store(out + i + lane, sum + right * load(row + stride + i + lane));
            }
        }
    }
}

/* A tile of PAIR_ROWS by PAIR_COLUMNS dot products fills the registers. */
#define PAIR_ROWS (WIDTH == 8 ? 6 : 4)
#define PAIR_COLUMNS (WIDTH == 8 ? 4 : 3)

/* The arithmetic of a block takes about as long as reading it did, so meanwhile the tiles fetch the next block, at this
 * many cache lines for each line of their own. That makes a Hessian of 20 columns a quarter faster. */
#define LINES_AHEAD 2

/* The part of the memory after a block that is still to be fetched. */
typedef struct {
    uintptr_t next, end;
} Ahead;

/* out[c] += the sum of the lanes of sums[c], for c < PAIR_COLUMNS. Wide vectors share their shuffles in pairs. */
INLINE void add_lane_sums(const vec *sums, double *out) {
#if WIDTH == 8
    vec left = _mm512_unpacklo_pd(sums[0], sums[1]) + _mm512_unpackhi_pd(sums[0], sums[1]);
    vec right = _mm512_unpacklo_pd(sums[2], sums[3]) + _mm512_unpackhi_pd(sums[2], sums[3]);
    vec both = _mm512_shuffle_f64x2(left, right, 0x44) + _mm512_shuffle_f64x2(left, right, 0xEE);
    both = _mm512_shuffle_f64x2(both, both, 0xD8);
    *(quad *)out += _mm512_castpd512_pd256(both) + _mm512_extractf64x4_pd(both, 1);
#else
    UNROLLED for (int c = 0; c < PAIR_COLUMNS; c++) out[c] += sum_lanes(sums[c]);
#endif
}

/* Adds one tile of dot products, whose corner is `above` columns right of the diagonal. It keeps to the triangle. */
INLINE void add_pair_tile(int rows, int count, const double *scaled, const double *a, ptrdiff_t stride, ptrdiff_t n,
                          double *out, ptrdiff_t out_stride, ptrdiff_t above, Ahead *ahead) {
    vec tile[PAIR_ROWS][PAIR_COLUMNS] = {{{0}}};
    uintptr_t fetched = ahead->next < ahead->end ? ahead->next : (uintptr_t)scaled;
    ahead->next += LINES_AHEAD * n * sizeof(double);
    for (ptrdiff_t i = 0; i < n; i += WIDTH) {
        UNROLLED for (int k = 0; k < LINES_AHEAD * WIDTH; k += LANES)
            __builtin_prefetch((const void *)(fetched + (LINES_AHEAD * i + k) * sizeof(double)), 0, 2);
        UNROLLED for (int r = 0; r < rows; r++)
            UNROLLED for (int c = 0; c < count; c++)
                tile[r][c] += load(scaled + i * rows + r * WIDTH) * load(a + c * stride + i);
    }
    UNROLLED for (int r = 0; r < rows; r++) {
        if (count == PAIR_COLUMNS && count - 1 + above <= r) add_lane_sums(tile[r], out + r * out_stride);
        else UNROLLED for (int c = 0; c < count; c++)
            if (c + above <= r) out[r * out_stride + c] += sum_lanes(tile[r][c]);
    }
}

/* Adds `rows` rows of the triangle, from row j on. */
INLINE void add_pair_strip(int rows, ptrdiff_t j, const double *a, ptrdiff_t stride, ptrdiff_t n, const double *w,
                           double *out, ptrdiff_t out_stride, double *work, Ahead *ahead) {
    for (ptrdiff_t i = 0; i < n; i += WIDTH)
        UNROLLED for (int r = 0; r < rows; r++)
            store(work + i * rows + r * WIDTH, load(w + i) * load(a + (j + r) * stride + i));
    ptrdiff_t k = 0;
    out += j * out_stride;
    for (; k + PAIR_COLUMNS <= j + rows; k += PAIR_COLUMNS)
        add_pair_tile(rows, PAIR_COLUMNS, work, a + k * stride, stride, n, out + k, out_stride, k - j, ahead);
    for (; k + 2 <= j + rows; k += 2)
        add_pair_tile(rows, 2, work, a + k * stride, stride, n, out + k, out_stride, k - j, ahead);
    if (k < j + rows) add_pair_tile(rows, 1, work, a + k * stride, stride, n, out + k, out_stride, k - j, ahead);
}

/* The rows that do not fill a whole strip go first, where the triangle is narrow. */
KERNEL void add_pair_products(const double *a, ptrdiff_t stride, ptrdiff_t p, ptrdiff_t n, const double *w, double *out,
                              ptrdiff_t out_stride, double *work) {
    enum { OTHER_COLUMNS = 3 }; /* that most blocks have after their predictors */
    uintptr_t size = (p + OTHER_COLUMNS) * stride * sizeof(double);
    Ahead ahead = {(uintptr_t)a + size, (uintptr_t)a + 2 * size};
    ptrdiff_t j = p % 2;
    if (j) add_pair_strip(1, 0, a, stride, n, w, out, out_stride, work, &ahead);
    for (; (p - j) % PAIR_ROWS; j += 2) add_pair_strip(2, j, a, stride, n, w, out, out_stride, work, &ahead);
    for (; j < p; j += PAIR_ROWS) add_pair_strip(PAIR_ROWS, j, a, stride, n, w, out, out_stride, work, &ahead);
}

INLINE void multiply_tile(int rows, int count, const double *matrix, ptrdiff_t p, const double *a, ptrdiff_t stride,
                          double *out) {
    vec tile[PAIR_ROWS][PAIR_COLUMNS] = {{{0}}};
    for (ptrdiff_t j = 0; j < p; j++)
        UNROLLED for (int r = 0; r < rows; r++)
            UNROLLED for (int c = 0; c < count; c++) tile[r][c] += matrix[r * p + j] * load(a + j * stride + c * WIDTH);
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int c = 0; c < count; c++) store(out + r * stride + c * WIDTH, tile[r][c]);
}

INLINE void multiply_strip(int count, const double *matrix, ptrdiff_t m, ptrdiff_t p, const double *a, ptrdiff_t stride,
                           double *out) {
    ptrdiff_t k = 0;
    for (; k + PAIR_ROWS <= m; k += PAIR_ROWS)
        multiply_tile(PAIR_ROWS, count, matrix + k * p, p, a, stride, out + k * stride);
    for (; k + 2 <= m; k += 2) multiply_tile(2, count, matrix + k * p, p, a, stride, out + k * stride);
    if (k < m) multiply_tile(1, count, matrix + k * p, p, a, stride, out + k * stride);
}

KERNEL void multiply(const double *matrix, ptrdiff_t m, ptrdiff_t p, const double *a, ptrdiff_t stride, ptrdiff_t n,
                     double *out) {
    ptrdiff_t i = 0;
    for (; i + PAIR_COLUMNS * WIDTH <= n; i += PAIR_COLUMNS * WIDTH)
        multiply_strip(PAIR_COLUMNS, matrix, m, p, a + i, stride, out + i);
    for (; i < n; i += WIDTH) multiply_strip(1, matrix, m, p, a + i, stride, out + i);
}

KERNEL void add_entrywise(const double *x, const double *y, ptrdiff_t n, double *out) {
    for (ptrdiff_t i = 0; i < n; i += WIDTH) store(out + i, load(out + i) + load(x + i) * load(y + i));
}

KERNEL double sum_cubes(const double *w, const double *x, ptrdiff_t n) {
    vec sums = {0};
    for (ptrdiff_t i = 0; i < n; i += WIDTH) sums += (load(w + i) * load(x + i)) * (load(x + i) * load(x + i));
    return sum_lanes(sums);
}

/* If every row has one trial or none, the sum of trials * log1p(odds) is the log of a product, which costs less. */
INLINE bits are_not_single(vec trials) { return (bits)(trials * (trials - 1) != 0.0); }
INLINE int is_any_set(bits lanes) { return sum_lanes(blend(lanes, splat(1), splat(0))) > 0; }
INLINE vec with_single_trials(vec products, vec trials, vec odds) { return products + products * (trials * odds); }

/* The sum of logistic's values. */
KERNEL double logistic_sum(const double *eta, const double *successes, const double *failures, ptrdiff_t n) {
    bits not_single = {0};
    for (ptrdiff_t i = 0; i < n; i += WIDTH) not_single |= are_not_single(load(successes + i) + load(failures + i));
    int are_single = !is_any_set(not_single);
    vec sums = {0}, products = splat(1);
    for (ptrdiff_t i = 0; i < n; i += WIDTH) {
        vec x = load(eta + i), yes = load(successes + i), no = load(failures + i);
        bits positive = (bits)(x > 0.0);
        vec size = blend(positive, x, -x), odds = vec_exp_flushed(-size);
        sums += blend(positive, no, yes) * size;
        if (are_single) products = with_single_trials(products, yes + no, odds);
        else sums += (yes + no) * log1p_of_fraction(odds);
    }
    return -sum_lanes(sums + vec_log(products));
}

/* logistic's slopes, and the sum of its values. The exponentials get a loop of their own, as with the division after
 * them they are too long a chain for the processor to overlap. */
KERNEL double logistic_slopes(const double *eta, const double *successes, const double *failures, ptrdiff_t n,
                              double *slope) {
    for (ptrdiff_t i = 0; i < n; i += WIDTH) /* the odds, exp(-|eta|) */
        store(slope + i, vec_exp_flushed((vec)((bits)load(eta + i) | (bits)splat(-0.0))));
    vec sums = {0}, products = splat(1);
    bits not_single = {0};
    for (ptrdiff_t i = 0; i < n; i += WIDTH) {
        vec x = load(eta + i), yes = load(successes + i), no = load(failures + i), odds = load(slope + i);
        vec trials = yes + no, against = WHERE(x > 0.0, no, -yes); /* with the sign of eta */
        store(slope + i, WHERE(x > 0.0, trials * odds, -(trials * odds)) / (1 + odds) - against);
        sums += against * x;
        products = with_single_trials(products, trials, odds);
        not_single |= are_not_single(trials);
    }
    if (is_any_set(not_single)) return logistic_sum(eta, successes, failures, n);
    return -sum_lanes(sums + vec_log(products));
}
