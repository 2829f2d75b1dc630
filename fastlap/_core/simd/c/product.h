/* The product of two matrices of any shape, with no padding and no packed copy. Factorisations are built from it. */
#if WIDTH > 2
#include <immintrin.h>
#endif

/* The first `count` lanes, from 1 to WIDTH. No memory beyond them is touched. */
INLINE vec load_first(const double *x, int count) {
#if WIDTH == 8
    return _mm512_maskz_loadu_pd((1 << count) - 1, x);
#elif WIDTH == 4
    return _mm256_maskload_pd(x, (__m256i)((vec){0, 1, 2, 3} < splat(count)));
#else
    return count == WIDTH ? load(x) : load_part(x, count, 0);
#endif
}

INLINE void store_first(double *x, int count, vec value) {
#if WIDTH == 8
    _mm512_mask_storeu_pd(x, (1 << count) - 1, value);
#else
    if (count == WIDTH) store(x, value);
    else store_part(x, count, value);
#endif
}

/* The arguments of add_product that all of its tiles share. */
typedef struct {
    ptrdiff_t k, a_row_step, a_column_step, b_stride, out_stride;
    double scale, keep;
} ProductShape;

/* A tile of `rows` by `vectors`, whose sums stay in registers. Its last vector has `lanes` lanes, or all if that is 0. */
INLINE void product_tile(int rows, int vectors, int lanes, ProductShape shape, const double *a, const double *b,
                         double *out) {
    vec sums[TILE_ROWS][6];
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int c = 0; c < vectors; c++) sums[r][c] = splat(0);
    for (ptrdiff_t term = 0; term < shape.k; term++, a += shape.a_column_step, b += shape.b_stride) {
        vec right[6]; /* these are held, and not the entries of A, which would take one register more than AVX2 has */
        UNROLLED for (int c = 0; c < vectors; c++)
            right[c] = lanes && c == vectors - 1 ? load_first(b + c * WIDTH, lanes) : load(b + c * WIDTH);
        UNROLLED for (int r = 0; r < rows; r++)
            UNROLLED for (int c = 0; c < vectors; c++) sums[r][c] += a[r * shape.a_row_step] * right[c];
    }
    /* All of the tile is read before any is written, since a load waits for a masked store that overlaps it. */
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int c = 0; c < vectors; c++) {
            const double *entry = out + r * shape.out_stride + c * WIDTH;
            sums[r][c] *= shape.scale;
            if (shape.keep != 0)
                sums[r][c] += shape.keep * (lanes && c == vectors - 1 ? load_first(entry, lanes) : load(entry));
        }
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int c = 0; c < vectors; c++) {
            double *entry = out + r * shape.out_stride + c * WIDTH;
            if (lanes && c == vectors - 1) store_first(entry, lanes, sums[r][c]);
            else store(entry, sums[r][c]);
        }
}

INLINE void product_rows(int rows, ptrdiff_t n, ProductShape shape, const double *a, const double *b, double *out) {
    /* A single row takes wider tiles, to have enough sums that do not wait for each other. */
    if (rows == 1)
        for (; n >= 6 * WIDTH; n -= 6 * WIDTH, b += 6 * WIDTH, out += 6 * WIDTH) product_tile(1, 6, 0, shape, a, b, out);
    for (; n >= 3 * WIDTH; n -= 3 * WIDTH, b += 3 * WIDTH, out += 3 * WIDTH) product_tile(rows, 3, 0, shape, a, b, out);
    if (n > 2 * WIDTH) product_tile(rows, 3, n - 2 * WIDTH, shape, a, b, out);
    else if (n > WIDTH) product_tile(rows, 2, n - WIDTH, shape, a, b, out);
    else if (n > 0) product_tile(rows, 1, n, shape, a, b, out);
}

/* Each height is a function of its own, so that a small product does not pay to set up the registers of a tall tile. */
#define PRODUCT_ROWS(name, rows)                                                                                 \
    KERNEL __attribute__((noinline)) void name(ptrdiff_t n, const ProductShape *shape, const double *a,          \
                                               const double *b, double *out) {                                   \
        product_rows(rows, n, *shape, a, b, out);                                                                \
    }
PRODUCT_ROWS(product_of_one_row, 1)
PRODUCT_ROWS(product_of_two_rows, 2)
PRODUCT_ROWS(product_of_three_rows, 3)
PRODUCT_ROWS(product_of_four_rows, 4)
PRODUCT_ROWS(product_of_most_rows, TILE_ROWS)

KERNEL void add_product(ptrdiff_t m, ptrdiff_t k, ptrdiff_t n, double scale, const double *a, ptrdiff_t a_row_step,
                        ptrdiff_t a_column_step, const double *b, ptrdiff_t b_stride, double keep, double *out,
                        ptrdiff_t out_stride) {
    ProductShape shape = {k, a_row_step, a_column_step, b_stride, out_stride, scale, keep};
    for (ptrdiff_t i = 0, rows; i < m; i += rows) {
        rows = m - i >= TILE_ROWS ? TILE_ROWS : smaller(m - i, 4);
        const double *left = a + i * a_row_step;
        double *result = out + i * out_stride;
        if (rows == 1) product_of_one_row(n, &shape, left, b, result);
        else if (rows == 2) product_of_two_rows(n, &shape, left, b, result);
        else if (rows == 3) product_of_three_rows(n, &shape, left, b, result);
        else if (rows == TILE_ROWS) product_of_most_rows(n, &shape, left, b, result);
        else product_of_four_rows(n, &shape, left, b, result);
    }
}
