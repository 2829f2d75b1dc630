/* One instruction set's kernels. The including file defines WIDTH, TARGET, PATH_NAME and TABLE. */
#include "simd.h"
#include "vector.h"

#include "elementary.h"

#include "band.h"
#include "elementwise.h"
#include "importance.h"
#include "matrix.h"
#include "normals.h"
#include "passes.h"
#include "product.h"
#include "regression.h"
#include "robit.h"
#include "series.h"

const Kernels TABLE = {
    .name = PATH_NAME,
    .exp = exp_array,
    .log = log_array,
    .log1p = log1p_array,
    .asinh = asinh_array,
    .log_hypot = log_hypot_array,
    .sum_log_hypot = sum_log_hypot,
    .softmax = softmax,
    .sum = sum,
    .dot = dot,
    .dot_rows = dot_rows,
    .combine_rows = combine_rows,
    .add_product = add_product,
    .add_three = add_three,
    .gram = gram,
    .pack_rows = pack_rows,
    .add_packed_products = add_packed_products,
    .exp_down_columns = exp_down_columns,
    .combine_streamed_rows = combine_streamed_rows,
    .lane_sums = lane_sums,
    .band_apply = band_apply,
    .band_adjoint = band_adjoint,
    .band_gram = band_gram,
    .series_values = series_values,
    .series_moments = series_moments,
    .normals = normals,
    .add_scaled = add_scaled,
    .logistic = logistic,
    .chebyshev = chebyshev,
    .add_pair_products = add_pair_products,
    .multiply = multiply,
    .add_entrywise = add_entrywise,
    .sum_cubes = sum_cubes,
    .logistic_sum = logistic_sum,
    .robit = robit,
    .logistic_slopes = logistic_slopes,
    .band_exp_sums = band_exp_sums,
    .band_mirrored_sums = band_mirrored_sums,
    .mix_rows = mix_rows,
    .weighted_sums = weighted_sums,
    .extremes = extremes,
    .are_counts = are_counts,
    .affine = affine,
    .find_bins = find_bins,
    .find_bins_within = find_bins_within,
    .add_extents = add_extents,
    .add_powers = add_powers,
    .transpose = transpose,
    .centred_squares = centred_squares,
    .paired_variances = paired_variances,
    .accumulate = accumulate,
    .add_to_each = add_to_each,
    .unary = unary,
    .unary_adjoints = unary_adjoints,
    .binary = binary,
    .binary_adjoints = binary_adjoints,
};
