/* The robit log-likelihood: binomial outcomes whose link is the cdf of Student's t, at any real df.
 *
 * For x >= 0 with density f, the tail Q is an incomplete beta function, and so has two continued fractions
 * K = 1 + c_1 w / (1 + c_2 w / ...) (DLMF 8.17.22). Far out, w = df / (df + x^2) and Q = x f / (df K). Near the centre,
 * w = x^2 / (df + x^2) and Q = 1/2 - x f / K. Each lane sets the other's w to zero, so one loop serves both.
 */

/* The most pairs of terms that fill_fractions takes, 26, rounded up to whole vectors. */
#define MAX_FRACTION_PAIRS 32
/* Past this x its square may overflow, and 1 + x^2 / df is x^2 / df to rounding. */
#define HUGE_X 1e100

/* c_k and its derivative in log df, for the odd k and then the even. */
typedef struct {
    double far[2][MAX_FRACTION_PAIRS], near[2][MAX_FRACTION_PAIRS];
    double far_slopes[2][MAX_FRACTION_PAIRS], near_slopes[2][MAX_FRACTION_PAIRS];
    int pairs;
} Fractions;

INLINE void fill_fractions(double df, Fractions *f) {
    /* Enough for 1e-13 where the fractions meet, which is where both are slowest. */
    f->pairs = df < 3 ? 9 : df < 8 ? 12 : df < 25 ? 17 : df < 80 ? 21 : 26;
    double a = df / 2;
    vec m = {0};
    UNROLLED for (int lane = 0; lane < WIDTH; lane++) m[lane] = lane;
    for (int i = 0; i < f->pairs; i += WIDTH, m += WIDTH) {
        vec first = 1 / (a + 2 * m), second = 1 / (a + 2 * m + 1), third = 1 / (a + 2 * m + 2);
        vec odd = -(a + m) * (a + m + 0.5) * first * second, even = -(m + 1) * (m + 0.5) * second * third;
        store(f->far[0] + i, odd), store(f->far[1] + i, even);
        store(f->far_slopes[0] + i, -a * first * second * (m * (a + m + 0.5) * first + (m + 0.5) * (a + m) * second));
        store(f->far_slopes[1] + i, -a * even * (second + third));
        odd = -(m + 0.5) / ((2 * m + 0.5) * (2 * m + 1.5)), even = (m + 1) / ((2 * m + 1.5) * (2 * m + 2.5));
        store(f->near[0] + i, odd * (a + m + 0.5)), store(f->near[1] + i, even * (a - m - 1));
        store(f->near_slopes[0] + i, odd * a), store(f->near_slopes[1] + i, even * a);
    }
}

#define VECTORS (LANES / WIDTH)
#define EACH(j) UNROLLED for (int j = 0; j < VECTORS; j++)

/* 1 / K and d log K / d log df, by the backward recurrence for K = p / q, which divides only at the end. */
INLINE void fractions(int with_df, const Fractions *f, const vec *far, const vec *near, const vec *log_slopes,
                      vec *inverse, vec *slope) {
    vec p[VECTORS], q[VECTORS], dp[VECTORS], dq[VECTORS];
    EACH(j) p[j] = q[j] = splat(1), dp[j] = dq[j] = splat(0);
    for (int i = f->pairs - 1; i >= 0; i--)
        UNROLLED for (int k = 1; k >= 0; k--)
            EACH(j) {
                vec term = f->far[k][i] * far[j] + f->near[k][i] * near[j], next = p[j] + term * q[j];
                if (with_df) {
                    vec change = f->far_slopes[k][i] * far[j] + f->near_slopes[k][i] * near[j] + term * log_slopes[j];
                    vec next_change = dp[j] + change * q[j] + term * dq[j];
                    dq[j] = dp[j], dp[j] = next_change;
                }
                q[j] = p[j], p[j] = next;
            }
    EACH(j) {
        vec scale = 1 / p[j];
        inverse[j] = q[j] * scale;
        slope[j] = with_df ? dp[j] * scale - dq[j] / q[j] : splat(0);
    }
}

/* Rows that pass through the stages together. Their intermediate arrays take 5.5 KiB, well within the L1 cache. */
#define CHUNK 64

/* Each stage is a short loop over a chunk of rows. Fused, they would make one chain too long for the CPU to overlap. */
INLINE vec robit_chunk(int with_df, const StudentT *t, const Fractions *f, const double *eta, const double *successes,
                       const double *failures, int count, double *value, double *slope, double *curvature) {
    const double df = t->df, inverse_df = 1 / df, meeting = sqrt(9 * df / (df + 8)), root_df = sqrt(df);
    vec x[CHUNK / WIDTH], outer[CHUNK / WIDTH], inner[CHUNK / WIDTH], log_spread[CHUNK / WIDTH];
    vec inverse[CHUNK / WIDTH], fraction_slope[CHUNK / WIDTH], tail[CHUNK / WIDTH], hazard[CHUNK / WIDTH];
    vec rest[CHUNK / WIDTH], along[CHUNK / WIDTH], against[CHUNK / WIDTH], df_slopes = {0}, mixed = {0};

    /* x is |eta|. `along` counts the outcomes that eta favours, and `against` the others.
     * With spread = 1 + x^2 / df: outer = 1 / spread, and inner = 1 - outer. */
    for (int k = 0; k < count; k++) {
        vec signed_x = load(eta + k * WIDTH), yes = load(successes + k * WIDTH), no = load(failures + k * WIDTH);
        bits positive = (bits)(signed_x > 0.0);
        along[k] = blend(positive, yes, no), against[k] = blend(positive, no, yes), mixed += yes * no;
        x[k] = blend(positive, signed_x, -signed_x);
        bits huge = (bits)(x[k] > HUGE_X);
        vec ratio = blend(huge, splat(HUGE_X * HUGE_X), x[k] * x[k] * inverse_df), spread = 1 + ratio;
        outer[k] = 1 / spread, inner[k] = ratio * outer[k];
        vec logged = log_of_normal(blend(huge, x[k], spread), (ratio - (spread - 1)) * outer[k], splat(0));
        log_spread[k] = blend(huge, 2 * logged - t->log_df, logged);
    }
    /* The continued fraction: the far one past x = meeting, and the near one before it. */
    for (int k = 0; k < count; k += VECTORS) {
        vec far[VECTORS], near[VECTORS], log_slopes[VECTORS];
        EACH(j) {
            bits is_far = (bits)(x[k + j] > meeting);
            far[j] = blend(is_far, outer[k + j], splat(0)), near[j] = blend(is_far, splat(0), inner[k + j]);
            log_slopes[j] = blend(is_far, inner[k + j], -outer[k + j]);
        }
        fractions(with_df, f, far, near, log_slopes, inverse + k, fraction_slope + k);
    }
    for (int k = 0; k < count; k++) tail[k] = vec_exp(-df / 2 * log_spread[k]);
    /* The tail Q and the hazard f / Q.
     * log Q is log(rest), less df / 2 log(spread) far out, where Q itself may underflow. */
    for (int k = 0; k < count; k++) {
        bits is_far = (bits)(x[k] > meeting);
        vec root = vec_sqrt(outer[k]), reach = x[k] * inverse[k];
        vec scale = t->constant * WHERE(x[k] > HUGE_X, splat(root_df), x[k] * root) * inverse[k];
        rest[k] = blend(is_far, scale * inverse_df, 0.5 - scale * tail[k]);
        hazard[k] = blend(is_far, splat(df), t->constant * root * tail[k]) / blend(is_far, reach, rest[k]);
        tail[k] = blend(is_far, rest[k] * tail[k], rest[k]);
    }
    /* The values. Unless some row has both outcomes, each needs only one of log Q and log(1 - Q). */
    int both = sum_lanes(mixed) != 0;
    for (int k = 0; k < count; k++) {
        bits wants_tail = (bits)(against[k] != 0.0);
        vec body = 1 - tail[k], lost = ((1 - body) - tail[k]) * (1 + tail[k]);
        vec logged = log_of_normal(blend(wants_tail, rest[k], body), blend(wants_tail, splat(0), lost), splat(0));
        vec sum = blend(wants_tail, against[k], along[k]) * logged;
        if (both) sum += blend(wants_tail, along[k], splat(0)) * log_of_normal(body, lost, splat(0));
        sum -= against[k] * WHERE(x[k] > meeting, df / 2 * log_spread[k], splat(0));
        store(value + k * WIDTH, sum + 0 * x[k]); /* which keeps a NaN */
    }
    /* Their derivatives in eta, and in log df. */
    for (int k = 0; k < count; k++) {
        vec odds = tail[k] / (1 - tail[k]), body_slope = hazard[k] * odds;
        vec outward = along[k] * body_slope - against[k] * hazard[k];
        vec decay = (df + 1) * inverse_df * WHERE(x[k] > HUGE_X, hazard[k], x[k] * outer[k]); /* -f' / f */
        store(slope + k * WIDTH, WHERE(load(eta + k * WIDTH) > 0.0, outward, -outward));
        store(curvature + k * WIDTH,
              -along[k] * body_slope * (body_slope + decay) - against[k] * hazard[k] * (hazard[k] - decay));
        if (with_df) {
            vec change = t->constant_slope + ((df + 1) * inner[k] - df * log_spread[k]) / 2 - fraction_slope[k];
            vec of_log_tail = WHERE(x[k] > meeting, change - 1, -x[k] * inverse[k] * hazard[k] * change);
            df_slopes += (against[k] - along[k] * odds) * of_log_tail;
        }
    }
    return df_slopes;
}

KERNEL void robit(const StudentT *t, const double *eta, const double *successes, const double *failures, ptrdiff_t n,
                  double *value, double *slope, double *curvature, double *df_slope) {
    Fractions f;
    fill_fractions(t->df, &f);
    vec sums = {0};
    for (ptrdiff_t i = 0; i < n; i += CHUNK) {
        int count = smaller(CHUNK, n - i) / WIDTH;
        const double *x = eta + i, *yes = successes + i, *no = failures + i;
        if (df_slope)
            sums += robit_chunk(1, t, &f, x, yes, no, count, value + i, slope + i, curvature + i);
        else
            robit_chunk(0, t, &f, x, yes, no, count, value + i, slope + i, curvature + i);
    }
    if (df_slope) *df_slope = sum_lanes(sums);
}
