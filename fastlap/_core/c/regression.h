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

/* A tile of PAIR_ROWS by PAIR_COLUMNS dot products fills the registers. */
#define PAIR_ROWS (WIDTH == 8 ? 6 : 4)
#define PAIR_COLUMNS (WIDTH == 8 ? 4 : 3)

KERNEL void add_pair_products(const double *a, ptrdiff_t stride, ptrdiff_t p, ptrdiff_t n, const double *w, double *out,
                              ptrdiff_t out_stride, double *work) {
    for (ptrdiff_t j = 0; j < p; j += PAIR_ROWS) {
        /* Past the last row a tile repeats it, and those results are dropped. */
        for (int r = 0; r < PAIR_ROWS; r++) {
            const double *row = a + smaller(j + r, p - 1) * stride;
            for (ptrdiff_t i = 0; i < n; i += WIDTH) store(work + i * PAIR_ROWS + r * WIDTH, load(w + i) * load(row + i));
        }
        for (ptrdiff_t k = 0; k < smaller(j + PAIR_ROWS, p); k += PAIR_COLUMNS) {
            vec tile[PAIR_ROWS][PAIR_COLUMNS] = {{{0}}};
            const double *others[PAIR_COLUMNS];
            UNROLLED for (int c = 0; c < PAIR_COLUMNS; c++) others[c] = a + smaller(k + c, p - 1) * stride;
            for (ptrdiff_t i = 0; i < n; i += WIDTH)
                UNROLLED for (int r = 0; r < PAIR_ROWS; r++)
                    UNROLLED for (int c = 0; c < PAIR_COLUMNS; c++)
                        tile[r][c] += load(work + i * PAIR_ROWS + r * WIDTH) * load(others[c] + i);
            UNROLLED for (int r = 0; r < PAIR_ROWS; r++)
                UNROLLED for (int c = 0; c < PAIR_COLUMNS; c++)
                    if (j + r < p && k + c <= j + r) out[(j + r) * out_stride + k + c] += sum_lanes(tile[r][c]);
        }
    }
}
