/* Trigonometric series on a Circle of angles, by FFT.
 *
 * exp(i j a[r][c]) = exp(i j a[0][c]) exp(2 pi i j r / rows), so each column is a transform of length `rows`
 * once the frequencies are shifted and folded modulo `rows`. Vectors run across the columns and need no
 * shuffles. One transform leaves its rows in bit-reversed order and the other takes them so; a sum over
 * nodes does not care, and nothing is permuted.
 */

/* One radix-2 stage on rows `half` apart: the twiddle comes before the sum (in time) or after it (in frequency). */
INLINE void butterflies(int twiddle_first, const Circle *circle, ptrdiff_t half, double *re, double *im) {
    ptrdiff_t rows = circle->rows, columns = circle->columns, gap = half * columns, root_step = rows / (2 * half);
    const double *root_cos = circle->root_cos, *root_sin = circle->root_sin;
    for (ptrdiff_t group = 0; group < rows; group += 2 * half)
        for (ptrdiff_t r = 0; r < half; r++) {
            double c = root_cos[r * root_step], s = root_sin[r * root_step];
            for (ptrdiff_t i = (group + r) * columns, end = i + columns; i < end; i += WIDTH) {
                vec a_re = load(re + i), a_im = load(im + i), b_re = load(re + i + gap), b_im = load(im + i + gap);
                if (twiddle_first) {
                    vec t_re = c * b_re - s * b_im, t_im = c * b_im + s * b_re;
                    store(re + i, a_re + t_re), store(im + i, a_im + t_im);
                    store(re + i + gap, a_re - t_re), store(im + i + gap, a_im - t_im);
                } else {
                    vec d_re = a_re - b_re, d_im = a_im - b_im;
                    store(re + i, a_re + b_re), store(im + i, a_im + b_im);
                    store(re + i + gap, c * d_re - s * d_im), store(im + i + gap, c * d_im + s * d_re);
                }
            }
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
    for (ptrdiff_t half = rows / 2; half >= 1; half /= 2) butterflies(0, circle, half, values, work);
}

KERNEL void series_moments(const Circle *circle, double *mass, ptrdiff_t count, double *cosines, double *sines,
                           double *work) {
    ptrdiff_t rows = circle->rows, columns = circle->columns;
    memset(work, 0, rows * columns * sizeof(double));
    for (ptrdiff_t half = 1; half < rows; half *= 2) butterflies(1, circle, half, mass, work);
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
