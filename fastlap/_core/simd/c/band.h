/* Products with a Band: a design matrix in which each node sees a few adjacent basis functions. */

KERNEL void lane_sums(const double *x, ptrdiff_t n, double *out) {
    for (ptrdiff_t i = 0; i < n; i++) {
        vec sum = {0};
        EACH_VECTOR(lane) sum += load(x + i * LANES + lane);
        out[i] = sum_lanes(sum);
    }
}

INLINE void apply_with_width(ptrdiff_t width, const Band *band, ptrdiff_t blocks, const double *v, double *out) {
    const ptrdiff_t *offsets = band->offsets;
    const double *values = band->values;
    for (ptrdiff_t b = 0; b < blocks; b++, values += width * LANES) {
        const double *coefficients = v + offsets[b];
        EACH_VECTOR(lane) {
            vec sum = {0};
            for (ptrdiff_t d = 0; d < width; d++) sum += coefficients[d] * load(values + d * LANES + lane);
            store(out + b * LANES + lane, sum);
        }
    }
}

INLINE void adjoint_with_width(ptrdiff_t width, const Band *band, ptrdiff_t first, ptrdiff_t last, const double *w,
                               double *lanes) {
    const ptrdiff_t *offsets = band->offsets;
    const double *values = band->values + first * width * LANES;
    for (ptrdiff_t b = first; b < last; b++, values += width * LANES) {
        double *sums = lanes + offsets[b] * LANES;
        EACH_VECTOR(lane) {
            vec weight = load(w + b * LANES + lane);
            for (ptrdiff_t d = lane; d < width * LANES; d += LANES)
                store(sums + d, load(sums + d) + weight * load(values + d));
        }
    }
}

/* Cubic splines, the default, get loops of a known length. */
KERNEL void band_apply(const Band *band, ptrdiff_t blocks, const double *v, double *out) {
    if (band->width == 4) apply_with_width(4, band, blocks, v, out);
    else apply_with_width(band->width, band, blocks, v, out);
}

KERNEL void band_adjoint(const Band *band, ptrdiff_t first, ptrdiff_t last, const double *w, double *lanes) {
    if (band->width == 4) adjoint_with_width(4, band, first, last, w, lanes);
    else adjoint_with_width(band->width, band, first, last, w, lanes);
}

KERNEL void band_gram(const Band *band, ptrdiff_t blocks, const double *w, ptrdiff_t p, double *out) {
    ptrdiff_t width = band->width;
    for (ptrdiff_t b = 0; b < blocks; b++) {
        const double *values = band->values + b * width * LANES;
        double *corner = out + band->offsets[b] * (p + 1);
        for (ptrdiff_t d = 0; d < width; d++)
            for (ptrdiff_t e = 0; e <= d; e++) {
                vec sum = {0};
                EACH_VECTOR(lane) {
                    vec weight = load(w + b * LANES + lane);
                    sum += weight * load(values + d * LANES + lane) * load(values + e * LANES + lane);
                }
                corner[e * p + d] = corner[d * p + e] += sum_lanes(sum);
            }
    }
}

/* The points run along the vectors, so every lane is busy and nothing is stored. */
KERNEL void band_exp_sums(const Band *band, ptrdiff_t blocks, const double *weights, const double *points,
                          double *out) {
    ptrdiff_t width = band->width;
    EACH_VECTOR(lane) {
        vec sums = {0};
        for (ptrdiff_t b = 0; b < blocks; b++) {
            const double *values = band->values + b * width * LANES, *coefficients = points + band->offsets[b] * LANES;
            vec heights[LANES] = {{0}};
            for (ptrdiff_t d = 0; d < width; d++)
                UNROLLED for (int i = 0; i < LANES; i++)
                    heights[i] += values[d * LANES + i] * load(coefficients + d * LANES + lane);
            UNROLLED for (int i = 0; i < LANES; i++) sums += weights[b * LANES + i] * vec_exp_flushed(heights[i]);
        }
        store(out + lane, sums);
    }
}

/* exp(r) and exp(-r) share the two halves of one series. */
KERNEL void band_mirrored_sums(const Band *band, ptrdiff_t blocks, const double *masses, const double *offsets,
                               double *ahead, double *behind) {
    ptrdiff_t width = band->width;
    EACH_VECTOR(lane) {
        vec plus = {0}, minus = {0};
        for (ptrdiff_t b = 0; b < blocks; b++) {
            const double *values = band->values + b * width * LANES, *moves = offsets + band->offsets[b] * LANES;
            vec heights[LANES] = {{0}};
            for (ptrdiff_t d = 0; d < width; d++)
                UNROLLED for (int i = 0; i < LANES; i++)
                    heights[i] += values[d * LANES + i] * load(moves + d * LANES + lane);
            UNROLLED for (int i = 0; i < LANES; i++) {
                vec rounded = heights[i] * LOG2_E + ROUNDER, mass = splat(masses[b * LANES + i]);
                Taylor t = exp_series(heights[i], rounded - ROUNDER);
                vec r2 = t.r * t.r, cosh = 1 + r2 * t.even, sinh_by_r = 1 + r2 * t.odd;
                bits exponent = (bits)rounded << 52; /* adding it to a double's bits multiplies by 2^k */
                plus += mass * (vec)((bits)(cosh + t.r * sinh_by_r) + exponent);
                minus += mass * (vec)((bits)(cosh - t.r * sinh_by_r) - exponent);
            }
        }
        store(ahead + lane, plus), store(behind + lane, minus);
    }
}
