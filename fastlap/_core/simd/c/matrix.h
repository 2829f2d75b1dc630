/* Dense products. At the sizes that samplers use, a BLAS call costs more than its arithmetic,
 * and BLAS has no weighted, centred Gram matrix that reads its input once.
 *
 * The `count` arguments of the inlined helpers are constants at each call, so their sums stay in registers.
 * A loop keeps two or four separate sums, so that each addition need not wait for the one before.
 */

KERNEL double sum(const double *x, ptrdiff_t n) {
    vec even = {0}, odd = {0};
    ptrdiff_t i = 0;
    for (; i + 2 * WIDTH <= n; i += 2 * WIDTH) even += load(x + i), odd += load(x + i + WIDTH);
    double rest = 0;
    for (; i < n; i++) rest += x[i];
    return sum_lanes(even + odd) + rest;
}

KERNEL double dot(const double *x, const double *y, ptrdiff_t n) {
    vec sums[4] = {{0}};
    ptrdiff_t i = 0;
    for (; i + 4 * WIDTH <= n; i += 4 * WIDTH)
        UNROLLED for (int k = 0; k < 4; k++) sums[k] += load(x + i + k * WIDTH) * load(y + i + k * WIDTH);
    for (; i + WIDTH <= n; i += WIDTH) sums[0] += load(x + i) * load(y + i);
    double rest = 0;
    for (; i < n; i++) rest += x[i] * y[i];
    return sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3])) + rest;
}

INLINE void dot_some_rows(int count, const double *a, ptrdiff_t stride, ptrdiff_t p, const double *v, vec v_tail,
                          double *out) {
    vec sums[4] = {{0}};
    ptrdiff_t j = 0;
    for (; j + WIDTH <= p; j += WIDTH)
        UNROLLED for (int i = 0; i < count; i++) sums[i] += load(a + i * stride + j) * load(v + j);
    if (j < p)
        UNROLLED for (int i = 0; i < count; i++) sums[i] += load(a + i * stride + p - WIDTH) * v_tail;
    UNROLLED for (int i = 0; i < count; i++) out[i] = sum_lanes(sums[i]);
}

KERNEL void dot_rows(const double *a, ptrdiff_t stride, ptrdiff_t n, ptrdiff_t p, const double *v, double *out) {
    if (p < WIDTH) {
        for (ptrdiff_t i = 0; i < n; i++) out[i] = dot(a + i * stride, v, p);
        return;
    }
    /* A row's last vector overlaps the one before it; zeros in v_tail drop what was counted there. */
    vec v_tail = {0};
    for (ptrdiff_t j = p - p % WIDTH; j < p; j++) v_tail[j - (p - WIDTH)] = v[j];
    /* From the last row up: after a product in the other direction, those are the ones still in the cache. */
    for (; n >= 4; n -= 4) dot_some_rows(4, a + (n - 4) * stride, stride, p, v, v_tail, out + n - 4);
    for (; n > 0; n--) dot_some_rows(1, a + (n - 1) * stride, stride, p, v, v_tail, out + n - 1);
}

INLINE void combine_some_columns(int count, const double *a, ptrdiff_t stride, ptrdiff_t n, const double *w,
                                 double *out) {
    vec even[4] = {{0}}, odd[4] = {{0}};
    ptrdiff_t i = 0;
    for (; i + 2 <= n; i += 2)
        UNROLLED for (int k = 0; k < count; k++) {
            even[k] += w[i] * load(a + i * stride + k * WIDTH);
            odd[k] += w[i + 1] * load(a + (i + 1) * stride + k * WIDTH);
        }
    if (i < n)
        UNROLLED for (int k = 0; k < count; k++) even[k] += w[i] * load(a + i * stride + k * WIDTH);
    UNROLLED for (int k = 0; k < count; k++) store(out + k * WIDTH, load(out + k * WIDTH) + (even[k] + odd[k]));
}

INLINE void add_combination(const double *a, ptrdiff_t stride, ptrdiff_t n, ptrdiff_t p, const double *w, double *out) {
    ptrdiff_t j = 0;
    for (; j + 4 * WIDTH <= p; j += 4 * WIDTH) combine_some_columns(4, a + j, stride, n, w, out + j);
    for (; j + WIDTH <= p; j += WIDTH) combine_some_columns(1, a + j, stride, n, w, out + j);
    if (j < p && p >= WIDTH) {
        double overlapping[WIDTH] = {0};
        combine_some_columns(1, a + p - WIDTH, stride, n, w, overlapping);
        for (; j < p; j++) out[j] += overlapping[j - (p - WIDTH)];
    }
    for (; j < p; j++) {
        double sum = 0;
        for (ptrdiff_t i = 0; i < n; i++) sum += w[i] * a[i * stride + j];
        out[j] += sum;
    }
}

/* Memory is read fastest as a few long streams. So long rows are taken STREAMS at a time and far apart, each starting
 * where one of the last group's ended. Short rows need larger groups, to be worth a visit to `out`. */
KERNEL void combine_rows(const double *a, ptrdiff_t stride, ptrdiff_t n, ptrdiff_t p, const double *w, double *out) {
    enum {
        LONG_ROW = 128,  /* entries, or 1 KiB, from which a row counts as a stream of its own */
        STREAMS = 8,     /* long rows in a group: more visit `out` less often, but give the prefetcher more to follow */
        SHORT_ROWS = 32, /* short rows in a group, which is then at most 32 KiB and stays in the L1 cache */
    };
    memset(out, 0, p * sizeof(double));
    if (p < LONG_ROW) {
        for (ptrdiff_t first = 0; first < n; first += SHORT_ROWS)
            add_combination(a + first * stride, stride, smaller(SHORT_ROWS, n - first), p, w + first, out);
        return;
    }
    ptrdiff_t groups = (n + STREAMS - 1) / STREAMS;
    for (ptrdiff_t first = 0; first < groups; first++) {
        double weights[STREAMS];
        ptrdiff_t rows = 0;
        for (ptrdiff_t i = first; i < n; i += groups) weights[rows++] = w[i];
        add_combination(a + first * stride, groups * stride, rows, p, weights, out);
    }
}

KERNEL void add_scaled(const double *x, double scale, const double *y, ptrdiff_t n, double *out) {
    for (ptrdiff_t i = 0; i < n; i += WIDTH) store(out + i, load(x + i) + scale * load(y + i));
}

INLINE void mix_some_rows(ptrdiff_t count, const double *const *rows, const double *weights, ptrdiff_t n, double *out) {
    for (ptrdiff_t i = 0; i < n; i += LANES) {
        vec sums[LANES / WIDTH] = {{0}};
        for (ptrdiff_t r = 0; r < count; r++)
            EACH_VECTOR(lane) sums[lane / WIDTH] += weights[r] * load(rows[r] + i + lane);
        EACH_VECTOR(lane) store(out + i + lane, sums[lane / WIDTH]);
    }
}

/* Up to six rows and their weights stay in registers; the spare ones repeat the first, at weight zero. */
KERNEL void mix_rows(const double *const *rows, const double *weights, ptrdiff_t count, ptrdiff_t n, double *out) {
    const double *few[6];
    double scales[6];
    UNROLLED for (int r = 0; r < 6; r++) few[r] = rows[r < count ? r : 0], scales[r] = r < count ? weights[r] : 0;
    if (count <= 4) mix_some_rows(4, few, scales, n, out);
    else if (count <= 6) mix_some_rows(6, few, scales, n, out);
    else mix_some_rows(count, rows, weights, n, out);
}

KERNEL void add_three(const double *x, const double *y, double scale, const double *z, ptrdiff_t n, double *out) {
    ptrdiff_t i = 0;
    for (; i + WIDTH <= n; i += WIDTH) store(out + i, (load(x + i) + load(y + i)) + scale * load(z + i));
    if (i < n) {
        vec sum = load_part(x + i, n - i, 0) + load_part(y + i, n - i, 0);
        store_part(out + i, n - i, sum + scale * load_part(z + i, n - i, 0));
    }
}

/* A tile of the Gram matrix is TILE_ROWS by three vectors: 24 of AVX-512's 32 registers, 12 of AVX2's 16. */
#define TILE_ROWS (WIDTH == 8 ? 8 : 4)

/* Packed rows are stored as panels of LANES columns and `depth` rows; this is where column j of row 0 lies. */
INLINE size_t packed_column(size_t j, size_t depth) { return j / LANES * LANES * depth + j % LANES; }

KERNEL void pack_rows(const double *a, ptrdiff_t stride, ptrdiff_t rows, ptrdiff_t p, const double *scales,
                      const double *centre, double *packed, ptrdiff_t depth) {
    ptrdiff_t whole = p - p % WIDTH;
    for (ptrdiff_t j = 0; j < whole; j += WIDTH) {
        vec shift = centre ? load(centre + j) : splat(0);
        double *column = packed + packed_column(j, depth);
        for (ptrdiff_t i = 0; i < rows; i++) store(column + i * LANES, scales[i] * (load(a + i * stride + j) - shift));
    }
    if (whole < p) {
        vec shift = centre ? load_part(centre + whole, p - whole, 0) : splat(0);
        double *column = packed + packed_column(whole, depth);
        for (ptrdiff_t i = 0; i < rows; i++)
            store(column + i * LANES, scales[i] * (load_part(a + i * stride + whole, p - whole, 0) - shift));
    }
}

/* Adds the packed rows' products to the tile of `sums` at (i, j), which is TILE_ROWS by `count` vectors. */
INLINE void gram_tile(int count, const double *lefts, const double *rights, size_t depth, ptrdiff_t rows, ptrdiff_t i,
                      ptrdiff_t j, double *sums, ptrdiff_t size) {
    vec tile[TILE_ROWS][3] = {{{0}}};
    const double *left = lefts + packed_column(i, depth), *right[3];
    UNROLLED for (int c = 0; c < count; c++) right[c] = rights + packed_column(j + c * WIDTH, depth);
    for (ptrdiff_t k = 0; k < rows * LANES; k += LANES)
        UNROLLED for (int r = 0; r < TILE_ROWS; r++)
            UNROLLED for (int c = 0; c < count; c++) tile[r][c] += left[k + r] * load(right[c] + k);
    UNROLLED for (int r = 0; r < TILE_ROWS; r++)
        UNROLLED for (int c = 0; c < count; c++) {
            double *entry = sums + (i + r) * size + j + c * WIDTH;
            store(entry, load(entry) + tile[r][c]);
        }
}

KERNEL void add_packed_products(const double *lefts, const double *rights, ptrdiff_t depth, ptrdiff_t rows, ptrdiff_t m,
                                int is_triangle, double *sums, ptrdiff_t size) {
    for (ptrdiff_t j = 0; j < (is_triangle ? m : size); j += 3 * WIDTH)
        for (ptrdiff_t i = is_triangle ? j - j % TILE_ROWS : 0; i < m; i += TILE_ROWS) {
            ptrdiff_t vectors = ((is_triangle ? i + TILE_ROWS : size) - j) / WIDTH;
            if (vectors >= 3) gram_tile(3, lefts, rights, depth, rows, i, j, sums, size);
            else if (vectors == 2) gram_tile(2, lefts, rights, depth, rows, i, j, sums, size);
            else gram_tile(1, lefts, rights, depth, rows, i, j, sums, size);
        }
}

KERNEL void gram(const double *a, ptrdiff_t stride, ptrdiff_t n, ptrdiff_t p, const double *w, const double *centre,
                 double *out, double *work) {
    ptrdiff_t size = padded(p), depth = gram_depth(p);
    double *sums = work, *lefts = sums + size * size, *spare = lefts + size * depth, scales[MAX_GRAM_DEPTH];
    memset(work, 0, size * size * sizeof(double));
    for (ptrdiff_t j = p - p % LANES; j < size; j += LANES) {
        memset(lefts + j * depth, 0, LANES * depth * sizeof(double));
        memset(spare + j * depth, 0, LANES * depth * sizeof(double));
    }
    for (ptrdiff_t first = 0; first < n; first += depth) {
        ptrdiff_t rows = smaller(depth, n - first);
        /* Both factors take the root of the weight, so one packed copy serves unless a weight is negative. */
        int64_t negatives = 0;
        for (ptrdiff_t i = 0; i < rows; i++) {
            scales[i] = sqrt(fabs(w[first + i]));
            negatives += w[first + i] < 0;
        }
        pack_rows(a + first * stride, stride, rows, p, scales, centre, lefts, depth);
        double *rights = negatives ? spare : lefts;
        if (negatives) {
            for (ptrdiff_t i = 0; i < rows; i++) scales[i] = copysign(scales[i], w[first + i]);
            pack_rows(a + first * stride, stride, rows, p, scales, centre, rights, depth);
        }
        add_packed_products(lefts, rights, depth, rows, p, 1, sums, size);
    }
    /* The lower triangle is copied to both sides of `out`, a cache line of columns at a time. */
    for (ptrdiff_t first = 0; first < p; first += LANES)
        for (ptrdiff_t i = first; i < p; i++)
            for (ptrdiff_t j = first; j < smaller(first + LANES, i + 1); j++)
                out[i * p + j] = out[j * p + i] = sums[i * size + j];
}
