/* Sums over importance draws, which come in antithetic pairs that lie side by side. */

KERNEL double centred_squares(const double *x, const double *weights, ptrdiff_t n, double centre) {
    vec sums[2] = {{0}};
    ptrdiff_t i = 0;
    for (; i + 2 * WIDTH <= n; i += 2 * WIDTH)
        UNROLLED for (int k = 0; k < 2; k++) {
            vec gap = load(x + i + k * WIDTH) - centre;
            sums[k] += load(weights + i + k * WIDTH) * (gap * gap);
        }
    double rest = 0;
    for (; i < n; i++) rest += weights[i] * ((x[i] - centre) * (x[i] - centre));
    return sum_lanes(sums[0] + sums[1]) + rest;
}

/* Each lane times the sum of its pair. Over a pair, that adds up to the square of the pair's sum. */
INLINE vec times_pair_sum(vec x) {
    vec mirrored;
    UNROLLED for (int i = 0; i < WIDTH; i++) mirrored[i] = x[i ^ 1];
    return x * (x + mirrored);
}

KERNEL void paired_variances(const Quantity *quantity, const double *x, const double *weights, ptrdiff_t n,
                             double *farthest, double *out) {
    const Quantity q = *quantity;
    vec sums[4] = {{0}};
    for (ptrdiff_t i = 0; i < n; i += WIDTH) {
        int whole = n - i >= WIDTH;
        vec value = whole ? load(x + i) : load_part(x + i, n - i, q.mean), z = (value - q.mean) * q.inverse_sd;
        vec w = whole ? load(weights + i) : load_part(weights + i, n - i, 0), square = z * z;
        sums[0] += times_pair_sum(w * z);
        sums[1] += times_pair_sum(w * (square - 1));
        sums[2] += times_pair_sum(WHERE(value <= q.low, w, splat(0)) - q.tail * w);
        sums[3] += times_pair_sum(WHERE(value > q.high, w, splat(0)) - q.tail * w);
        if (whole) store(farthest + i, greatest_of(load(farthest + i), square));
        else store_part(farthest + i, n - i, greatest_of(load_part(farthest + i, n - i, 0), square));
    }
    for (int k = 0; k < 4; k++) out[k] = sum_lanes(sums[k]);
    out[1] /= 4; /* the relative error of an sd is half that of a variance */
}
