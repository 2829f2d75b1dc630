/* Single passes over raw data, written so that only the speed of memory limits them. */

/* Values are fetched this far ahead, one page of 4 KiB, while updates to a table keep the loop busy. */
#define AHEAD 512

typedef double pair __attribute__((vector_size(16), aligned(8), may_alias));
typedef double quad __attribute__((vector_size(32), aligned(8), may_alias));
typedef int64_t pair_mask __attribute__((vector_size(16)));
typedef int ints __attribute__((vector_size(4 * WIDTH), aligned(4), may_alias));

KERNEL void extremes(const double *x, ptrdiff_t n, double *least, double *greatest) {
    vec lows[2] = {splat(INFINITY), splat(INFINITY)}, highs[2] = {splat(-INFINITY), splat(-INFINITY)};
    bits missing = {0};
    for (ptrdiff_t i = 0; i < n; i += 2 * WIDTH)
        UNROLLED for (int k = 0; k < 2; k++) {
            ptrdiff_t left = n - i - k * WIDTH;
            vec value = left >= WIDTH ? load(x + i + k * WIDTH) : load_part(x + n - (left > 0 ? left : 0), left, x[0]);
            lows[k] = least_of(value, lows[k]), highs[k] = greatest_of(value, highs[k]);
            missing |= (bits)(value != value);
        }
    lows[0] = least_of(lows[0], lows[1]), highs[0] = greatest_of(highs[0], highs[1]);
    *least = lows[0][0], *greatest = highs[0][0];
    for (int i = 1; i < WIDTH; i++) {
        *least = lows[0][i] < *least ? lows[0][i] : *least;
        *greatest = highs[0][i] > *greatest ? highs[0][i] : *greatest;
    }
    if (any(missing)) *least = *greatest = NAN;
}

KERNEL int are_counts(const double *x, ptrdiff_t n) {
    bits faulty = {0};
    for (ptrdiff_t i = 0; i < n; i += WIDTH) {
        vec value = n - i >= WIDTH ? load(x + i) : load_part(x + i, n - i, 0);
        /* Adding 2^52 rounds off any fraction, and from there on every double is whole. */
        bits whole = (bits)((value + 0x1p52) - 0x1p52 == value) | (bits)(value >= 0x1p52);
        faulty |= ~(whole & (bits)(value >= 0.0) & (bits)(value < (double)INFINITY));
    }
    return !any(faulty);
}

KERNEL void affine(const double *x, ptrdiff_t n, double centre, double scale, double shift, double *out) {
    for (ptrdiff_t i = 0; i < n; i++) out[i] = (x[i] - centre) * scale + shift;
}

INLINE ints bin_of(vec position, int bins) {
    return __builtin_convertvector(least_of(greatest_of(position, splat(0)), splat(bins - 1)), ints);
}

KERNEL void find_bins(const double *x, ptrdiff_t n, double origin, double scale, int bins, int *out) {
    ptrdiff_t i = 0;
    for (; i + WIDTH <= n; i += WIDTH) *(ints *)(out + i) = bin_of((load(x + i) - origin) * scale, bins);
    for (; i < n; i++) out[i] = bin_of(splat((x[i] - origin) * scale), bins)[0];
}

/* Values outside go to the spare bins in turn, since updates of one bin must wait for each other. */
INLINE ints bin_within(vec x, double low, double high, double scale, int bins, ptrdiff_t i) {
    static const double turns[LANES] = {0, 1, 2, 3, 4, 5, 6, 7};
    vec position = least_of((x - low) * scale, splat(bins - 1));
    vec spare = load(turns + (i & (LANES - 1))) + (double)bins;
    return __builtin_convertvector(WHERE(x < low, spare, WHERE(x > high, spare, position)), ints);
}

KERNEL void find_bins_within(const double *x, ptrdiff_t n, double low, double high, int bins, int *out) {
    double scale = bins / (high - low);
    ptrdiff_t i = 0;
    for (; i + WIDTH <= n; i += WIDTH) *(ints *)(out + i) = bin_within(load(x + i), low, high, scale, bins, i);
    for (; i < n; i++) out[i] = bin_within(splat(x[i]), low, high, scale, bins, 0)[0];
}

/* It has no branch: a tenth of the values are a new extreme of their bin, and each would be mispredicted. The least
 * and the greatest are updated as one pair, whose second comparison is reversed by a change of sign. */
KERNEL void add_extents(const double *x, const double *weights, const int *bins, ptrdiff_t n, double *table) {
    const pair signs = {1, -1};
    _Pragma("GCC unroll 8") for (ptrdiff_t i = 0; i < n; i++) {
        __builtin_prefetch(x + i + AHEAD);
        double weight = weights ? weights[i] : 1, *count = table + 5 * (ptrdiff_t)bins[i];
        pair *ends = (pair *)(count + 1), *ties = (pair *)(count + 3), value = {x[i], x[i]}, both = {weight, weight};
        pair_mask reaches = value * signs <= *ends * signs, passes = value * signs < *ends * signs;
        *count += weight;
        *ties = (pair)((pair_mask)*ties & ~passes) + (pair)((pair_mask)both & reaches);
        *ends = (pair)(((pair_mask)value & passes) | ((pair_mask)*ends & ~passes));
    }
}

/* Values whose bins are found in one vector loop, before a scalar loop adds them up. Their buffers take 1.5 KiB. */
#define BATCH 128

/* For 1 + |t| = 2^k (1 + f) with f in [0, 1), it is k + f with the sign of t. */
INLINE vec vec_octaves(vec t) {
    bits sign = (bits)t & (bits)splat(-0.0), size = (bits)(1 + (vec)((bits)t ^ sign));
    vec k_less_one = (vec)((size >> 52) | (bits)splat(0x1p52)) - (0x1p52 + 1024);
    return (vec)((bits)(k_less_one + (vec)((size & 0x000fffffffffffff) | (bits)splat(1))) | sign);
}

/* out = f((x - centre) scale), up to a whole vector. The root of an asinh and its log get a loop each, as together
 * they are too long a chain for the processor to overlap. */
INLINE void apply_curve(const double *x, ptrdiff_t n, Map map, double *out) {
    for (ptrdiff_t i = 0; i < n; i += WIDTH) {
        vec t = ((n - i >= WIDTH ? load(x + i) : load_part(x + i, n - i, map.centre)) - map.centre) * map.scale;
        store(out + i, map.curve == ASINH ? half_exp_asinh(t) : map.curve == OCTAVES ? vec_octaves(t) : t);
    }
    if (map.curve == ASINH)
        for (ptrdiff_t i = 0; i < n; i += WIDTH) store(out + i, signed_log_of_twice(load(out + i)));
}

/* moments[k] += weight offset^k, for k < count. */
INLINE void add_power(int count, double offset, double weight, double *moments) {
    quad t = {offset, offset, offset, offset}, square = t * t, *row = (quad *)moments;
    quad powers = (t * (quad){0, 1, 0, 1} + (quad){1, 0, 1, 0}) * (square * (quad){0, 0, 1, 1} + (quad){1, 1, 0, 0});
    row[0] += powers * weight;
    if (count == 8) row[1] += powers * weight * (square * square);
}

INLINE void add_some_powers(int count, const double *x, const double *weights, ptrdiff_t n, Map map, int bins,
                            double *moments) {
    int places[BATCH];
    double offsets[BATCH];
    for (ptrdiff_t first = 0; first < n; first += BATCH) {
        ptrdiff_t size = smaller(BATCH, n - first), i;
        apply_curve(x + first, size, map, offsets);
        for (i = 0; i < size; i += WIDTH) {
            vec position = (load(offsets + i) * map.slope + map.shift) * (double)bins;
            ints bin = bin_of(position, bins);
            *(ints *)(places + i) = bin * count;
            store(offsets + i, 2 * (position - __builtin_convertvector(bin, vec)) - 1);
        }
        for (i = 0; i + LANES <= size; i += LANES) {
            __builtin_prefetch(x + first + i + AHEAD);
            UNROLLED for (int k = 0; k < LANES; k++)
                add_power(count, offsets[i + k], weights ? weights[first + i + k] : 1, moments + places[i + k]);
        }
        for (; i < size; i++) add_power(count, offsets[i], weights ? weights[first + i] : 1, moments + places[i]);
    }
}

/* The commonest case gets a loop of its own, with its constants known. */
KERNEL void add_powers(const double *x, const double *weights, ptrdiff_t n, Map map, int bins, int count,
                       double *moments) {
    if (count == 4 && !weights) add_some_powers(4, x, NULL, n, map, bins, moments);
    else add_some_powers(count, x, weights, n, map, bins, moments);
}

KERNEL void transpose(const char *source, ptrdiff_t row_step, ptrdiff_t column_step, ptrdiff_t n, ptrdiff_t p,
                      const double *shift, double *out, ptrdiff_t stride) {
    ptrdiff_t first = 0;
    if (row_step == sizeof(double) || row_step == 0) { /* each column is contiguous, as in a frame, or is one number */
        first = n - n % LANES;
        for (ptrdiff_t j = 0; j < p; j++) {
            const double *column = (const double *)(source + j * column_step);
            for (ptrdiff_t i = 0; i < first; i += WIDTH) {
                __builtin_prefetch(source + (j + 1) * column_step + i * row_step);
                store(out + j * stride + i, (row_step ? load(column + i) : splat(*column)) - shift[j]);
            }
        }
    }
    for (; first + LANES <= n; first += LANES) /* a cache line of each column at a time */
        for (ptrdiff_t j = 0; j < p; j++) {
            const char *entry = source + first * row_step + j * column_step;
            __builtin_prefetch(entry + 3 * LANES * row_step + 7 * j * column_step); /* in C order, every line in turn */
            EACH_VECTOR(lane) {
                vec values;
                UNROLLED for (int i = 0; i < WIDTH; i++) values[i] = *(const double *)(entry + (lane + i) * row_step);
                store(out + j * stride + first + lane, values - shift[j]);
            }
        }
    for (ptrdiff_t j = 0; j < p; j++)
        for (ptrdiff_t i = first; i < padded(n); i++)
            out[j * stride + i] = i < n ? *(const double *)(source + i * row_step + j * column_step) - shift[j] : 0;
}

KERNEL void weighted_sums(const double *x, const double *weights, ptrdiff_t n, double *out) {
    vec sums[LANES / WIDTH] = {{0}}, squares[LANES / WIDTH] = {{0}};
    for (ptrdiff_t i = 0; i < n; i += LANES)
        EACH_VECTOR(lane) {
            vec value = load(x + i + lane), term = load(weights + i + lane) * value;
            sums[lane / WIDTH] += term, squares[lane / WIDTH] += term * value;
        }
    UNROLLED for (int k = 1; k < LANES / WIDTH; k++) sums[0] += sums[k], squares[0] += squares[k];
    out[0] = sum_lanes(sums[0]), out[1] = sum_lanes(squares[0]);
}
