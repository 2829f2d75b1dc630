/* Standard normals by the Box-Muller transform. With no branch to mispredict, it beats a ziggurat. */

KERNEL void normals(double *x, ptrdiff_t n) {
    for (ptrdiff_t i = 0; i < n; i += 2 * LANES)
        EACH_VECTOR(lane) {
            vec radius = vec_sqrt(-2 * vec_log(1 - load(x + i + lane)));
            /* Half the angle, within +-pi/2, where these Taylor series are exact to rounding. */
            vec half = 3.14159265358979323846 * (load(x + i + LANES + lane) - 0.5), square = half * half;
            vec sine = splat(1), cosine = splat(1);
            UNROLLED for (int k = 22; k > 0; k -= 2) {
                sine = 1 - square * (1.0 / (k * (k + 1))) * sine;
                cosine = 1 - square * (1.0 / (k * (k - 1))) * cosine;
            }
            sine *= half;
            store(x + i + lane, radius * (cosine * cosine - sine * sine));
            store(x + i + LANES + lane, radius * 2 * sine * cosine);
        }
}
