# The C kernels as Cython sees them. Their header, _core/simd/c/simd.h, documents each struct and each kernel.
cdef extern from "simd.h" nogil:
    enum:
        LANES
        MAX_GRAM_DEPTH
        MAX_PATHS

    ctypedef struct Band:
        const double* values
        const Py_ssize_t* offsets
        Py_ssize_t width

    ctypedef struct Circle:
        Py_ssize_t rows, columns
        const double* shift_cos
        const double* shift_sin
        const double* root_cos
        const double* root_sin

    ctypedef struct StudentT:
        double df, log_df, constant, constant_slope

    ctypedef struct Map:
        double centre, scale, slope, shift
        int curve

    ctypedef struct Quantity:
        double mean, inverse_sd, tail, low, high

    ctypedef struct Kernels:
        const char* name
        void (*exp)(const double* x, Py_ssize_t n, double* out) noexcept nogil
        void (*log)(const double* x, Py_ssize_t n, double* out) noexcept nogil
        void (*log1p)(const double* x, Py_ssize_t n, double* out) noexcept nogil
        void (*asinh)(const double* x, Py_ssize_t n, double* out) noexcept nogil
        void (*log_hypot)(const double* x, Py_ssize_t n, double* out) noexcept nogil
        double (*sum_log_hypot)(const double* x, Py_ssize_t n, double centre, double scale) noexcept nogil
        double (*softmax)(double* x, const double* log_weights, Py_ssize_t n) noexcept nogil
        double (*sum)(const double* x, Py_ssize_t n) noexcept nogil
        double (*dot)(const double* x, const double* y, Py_ssize_t n) noexcept nogil
        void (*dot_rows)(const double* a, Py_ssize_t stride, Py_ssize_t n, Py_ssize_t p, const double* v,
                         double* out) noexcept nogil
        void (*combine_rows)(const double* a, Py_ssize_t stride, Py_ssize_t n, Py_ssize_t p, const double* w,
                             double* out) noexcept nogil
        void (*add_product)(Py_ssize_t m, Py_ssize_t k, Py_ssize_t n, double scale, const double* a,
                            Py_ssize_t a_row_step, Py_ssize_t a_column_step, const double* b, Py_ssize_t b_stride,
                            double keep, double* out, Py_ssize_t out_stride) noexcept nogil
        void (*add_three)(const double* x, const double* y, double scale, const double* z, Py_ssize_t n,
                          double* out) noexcept nogil
        void (*gram)(const double* a, Py_ssize_t stride, Py_ssize_t n, Py_ssize_t p, const double* w,
                     const double* centre, double* out, double* work) noexcept nogil
        void (*lane_sums)(const double* x, Py_ssize_t n, double* out) noexcept nogil
        void (*band_apply)(const Band* band, Py_ssize_t blocks, const double* v, double* out) noexcept nogil
        void (*band_adjoint)(const Band* band, Py_ssize_t first, Py_ssize_t last, const double* w,
                             double* lanes) noexcept nogil
        void (*band_gram)(const Band* band, Py_ssize_t blocks, const double* w, Py_ssize_t p,
                          double* out) noexcept nogil
        void (*series_values)(const Circle* circle, const double* cosines, const double* sines, Py_ssize_t count,
                              double* values, double* work) noexcept nogil
        void (*series_moments)(const Circle* circle, double* mass, Py_ssize_t count, double* cosines, double* sines,
                               double* work) noexcept nogil
        void (*extremes)(const double* x, Py_ssize_t n, double* least, double* greatest) noexcept nogil
        bint (*are_counts)(const double* x, Py_ssize_t n) noexcept nogil
        void (*affine)(const double* x, Py_ssize_t n, double centre, double scale, double shift,
                       double* out) noexcept nogil
        void (*find_bins)(const double* x, Py_ssize_t n, double origin, double scale, int bins, int* out) noexcept nogil
        void (*find_bins_within)(const double* x, Py_ssize_t n, double low, double high, int bins,
                                 int* out) noexcept nogil
        void (*add_extents)(const double* x, const double* weights, const int* bins, Py_ssize_t n,
                            double* table) noexcept nogil
        void (*add_powers)(const double* x, const double* weights, Py_ssize_t n, Map map, int bins, int count,
                           double* moments) noexcept nogil
        void (*transpose)(const char* source, Py_ssize_t row_step, Py_ssize_t column_step, Py_ssize_t n, Py_ssize_t p,
                          const double* shift, double* out, Py_ssize_t stride) noexcept nogil
        double (*centred_squares)(const double* x, const double* weights, Py_ssize_t n, double centre) noexcept nogil
        void (*paired_variances)(const Quantity* quantity, const double* x, const double* weights, Py_ssize_t n,
                                 double* farthest, double* out) noexcept nogil
        void (*accumulate)(double* out, double scale, const double* x, Py_ssize_t n) noexcept nogil
        void (*add_to_each)(double* out, double term, Py_ssize_t n) noexcept nogil
        void (*unary)(int code, const double* x, Py_ssize_t n, double* out, double* slopes) noexcept nogil
        void (*unary_adjoints)(const double* slopes, Py_ssize_t n, const double* adjoints, double* out) noexcept nogil
        void (*binary)(int code, const double* first, const double* second, int repeats, Py_ssize_t n,
                       double* out) noexcept nogil
        void (*binary_adjoints)(int code, const double* first, const double* second, int repeats, Py_ssize_t n,
                                const double* values, const double* adjoints, double* to_first,
                                double* to_second) noexcept nogil
        void (*mix_rows)(const double** rows, const double* weights, Py_ssize_t count, Py_ssize_t n,
                         double* out) noexcept nogil
        void (*weighted_sums)(const double* x, const double* weights, Py_ssize_t n, double* out) noexcept nogil
        void (*normals)(double* x, Py_ssize_t n) noexcept nogil
        void (*add_scaled)(const double* x, double scale, const double* y, Py_ssize_t n, double* out) noexcept nogil
        void (*logistic)(const double* eta, const double* successes, const double* failures, Py_ssize_t n,
                         double* value, double* slope, double* curvature) noexcept nogil
        void (*chebyshev)(const double* coefficients, Py_ssize_t count, const double* x, Py_ssize_t n,
                          double* out) noexcept nogil
        void (*add_pair_products)(const double* a, Py_ssize_t stride, Py_ssize_t p, Py_ssize_t n, const double* w,
                                  double* out, Py_ssize_t out_stride, double* work) noexcept nogil
        void (*multiply)(const double* matrix, Py_ssize_t m, Py_ssize_t p, const double* a, Py_ssize_t stride,
                         Py_ssize_t n, double* out) noexcept nogil
        void (*add_entrywise)(const double* x, const double* y, Py_ssize_t n, double* out) noexcept nogil
        double (*sum_cubes)(const double* w, const double* x, Py_ssize_t n) noexcept nogil
        double (*logistic_sum)(const double* eta, const double* successes, const double* failures,
                               Py_ssize_t n) noexcept nogil
        double (*logistic_slopes)(const double* eta, const double* successes, const double* failures, Py_ssize_t n,
                                  double* slope) noexcept nogil
        void (*robit)(const StudentT* t, const double* eta, const double* successes, const double* failures,
                      Py_ssize_t n, double* value, double* slope, double* curvature, double* df_slope) noexcept nogil
        void (*band_exp_sums)(const Band* band, Py_ssize_t blocks, const double* weights, const double* points,
                              double* out) noexcept nogil
        void (*band_mirrored_sums)(const Band* band, Py_ssize_t blocks, const double* masses, const double* offsets,
                                   double* ahead, double* behind) noexcept nogil
        void (*combine_streamed_rows)(const double* a, Py_ssize_t stride, Py_ssize_t p, Py_ssize_t n, const double* w,
                                      double* out) noexcept nogil
        void (*pack_rows)(const double* a, Py_ssize_t stride, Py_ssize_t rows, Py_ssize_t p, const double* scales,
                          const double* centre, double* packed, Py_ssize_t depth) noexcept nogil
        void (*add_packed_products)(const double* lefts, const double* rights, Py_ssize_t depth, Py_ssize_t rows,
                                    Py_ssize_t m, bint is_triangle, double* sums, Py_ssize_t size) noexcept nogil
        void (*exp_down_columns)(double* x, Py_ssize_t n, Py_ssize_t m, const double* log_weights, double* peaks,
                                 double* sums, Py_ssize_t sum_rows) noexcept nogil

    Py_ssize_t padded(Py_ssize_t n)
    Py_ssize_t gram_work_size(Py_ssize_t p)

# The table of the instruction set in use. A kernel is called as simd.dot(x, y, n).
cdef const Kernels* simd

cdef double[::1] aligned_empty(Py_ssize_t size)
cdef double[::1] aligned_copy(array)
