/* Trigonometric series on a Circle of angles, by FFT.
 *
 * exp(i j a[r][c]) = exp(i j a[0][c]) exp(2 pi i j r / rows), so each column is a transform of length `rows`
 * once the frequencies are shifted and folded modulo `rows`. Vectors run across the columns and need no
 * shuffles. One transform leaves its rows in bit-reversed order and the other takes them so; a sum over
 * nodes does not care, and nothing is permuted.
 */

typedef struct {
    vec re, im;
} Complex;

/* The twiddle, which is root number k, comes before the sum (in time) or after it (in frequency). */
INLINE void butterfly(int twiddle_first, const Circle *circle, ptrdiff_t k, Complex *a, Complex *b) {
    double c = circle->root_cos[k], s = circle->root_sin[k];
    Complex t = twiddle_first ? (Complex){c * b->re - s * b->im, c * b->im + s * b->re} : *b;
    Complex d = {a->re - t.re, a->im - t.im};
    *a = (Complex){a->re + t.re, a->im + t.im};
    *b = twiddle_first ? d : (Complex){c * d.re - s * d.im, c * d.im + s * d.re};
}

/* The radix-2 stage on rows `half` apart. If `count` is 4 and not 2, that on rows twice as far apart is done while they
 * are in registers, since it is the stores that limit a stage. */
INLINE void butterflies(int twiddle_first, int count, Circle circle, ptrdiff_t half, double *re, double *im) {
    ptrdiff_t gap = half * circle.columns, step = circle.rows / (2 * half);
    for (ptrdiff_t group = 0; group < circle.rows; group += count * half)
        for (ptrdiff_t r = 0; r < half; r++)
            for (ptrdiff_t i = (group + r) * circle.columns, end = i + circle.columns; i < end; i += WIDTH) {
                Complex x[4];
                UNROLLED for (int k = 0; k < count; k++)
                    x[k] = (Complex){load(re + i + k * gap), load(im + i + k * gap)};
                if (twiddle_first)
                    UNROLLED for (int k = 0; k < count; k += 2) butterfly(1, &circle, r * step, x + k, x + k + 1);
                UNROLLED for (int k = 0; k < count - 2; k++)
                    butterfly(twiddle_first, &circle, (r + k * half) * (step / 2), x + k, x + k + 2);
                if (!twiddle_first)
                    UNROLLED for (int k = 0; k < count; k += 2) butterfly(0, &circle, r * step, x + k, x + k + 1);
                UNROLLED for (int k = 0; k < count; k++)
                    store(re + i + k * gap, x[k].re), store(im + i + k * gap, x[k].im);
            }
}

KERNEL void series_values(const Circle *circle, const double *cosines, const double *sines, ptrdiff_t count,
                          double *values, double *work) {
    ptrdiff_t rows = circle->rows, columns = circle->columns;
    memset(values, 0, rows * columns * sizeof(double));
    memset(work, 0, rows * columns * sizeof(double));
    for (ptrdiff_t j = 1; j <= count; j++) {
        double *re = values + (j & (rows - 1)) * columns, *im = work + (j & (rows - 1)) * columns;
        for (ptrdiff_t i = 0; i < columns; i += WIDTH) {
            /* The series is the real part of the sum of (cosines[j] - i sines[j]) exp(i j a). */
            vec c = load(circle->shift_cos + j * columns + i), s = load(circle->shift_sin + j * columns + i);
            store(re + i, load(re + i) + cosines[j] * c + sines[j] * s);
            store(im + i, load(im + i) + cosines[j] * s - sines[j] * c);
        }
    }
    ptrdiff_t half = rows / 2;
    for (; half >= 2; half /= 4) butterflies(0, 4, *circle, half / 2, values, work);
    if (half) butterflies(0, 2, *circle, 1, values, work);
}

KERNEL void series_moments(const Circle *circle, double *mass, ptrdiff_t count, double *cosines, double *sines,
                           double *work) {
    ptrdiff_t rows = circle->rows, columns = circle->columns;
    memset(work, 0, rows * columns * sizeof(double));
    ptrdiff_t half = 1;
    for (; 2 * half < rows; half *= 4) butterflies(1, 4, *circle, half, mass, work);
    if (half < rows) butterflies(1, 2, *circle, half, mass, work);
    for (ptrdiff_t j = 0; j <= count; j++) {
        const double *re = mass + (j & (rows - 1)) * columns, *im = work + (j & (rows - 1)) * columns;
        vec cos_sum = {0}, sin_sum = {0};
        for (ptrdiff_t i = 0; i < columns; i += WIDTH) {
            vec c = load(circle->shift_cos + j * columns + i), s = load(circle->shift_sin + j * columns + i);
            cos_sum += load(re + i) * c - load(im + i) * s;
            sin_sum += load(re + i) * s + load(im + i) * c;
        }
        cosines[j] = sum_lanes(cos_sum);
        sines[j] = sum_lanes(sin_sum);
    }
}
