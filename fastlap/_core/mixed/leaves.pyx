"""Integrates out the leaves: the levels of the largest factor, which are independent given all else.

Each level has a lattice rule with a random shift, in the standard scores of the surrogate's Gaussian. So each
integral is unbiased, as is their product, and what error there is shows as noise in the importance weights. The
integrand is smooth and falls to nothing at both ends, so that error shrinks very fast with the number of nodes.
"""

from libc.math cimport INFINITY, sqrt

from fastlap._core.mixed.covariances cimport Term
from fastlap._core.regression.families cimport Rows, point_rows_at
from fastlap._core.rows.matrix cimport BLOCK_ROWS, STRIDE
from fastlap._core.simd.simd cimport LANES, padded, simd

# A log integrand this far below its level's highest has no weight, and its exponential does not yet underflow.
cdef double NEGLIGIBLE = -600
# These bits of a seed place the nodes. The others only choose among them.
cdef unsigned long long NODE_BITS = 0xFFFFFFFF


cdef inline unsigned long long random_bits(unsigned long long seed, Py_ssize_t index) noexcept nogil:
    """The SplitMix64 generator's output at this index, which lets a level's nodes be placed again."""
    cdef unsigned long long bits = seed + (<unsigned long long>index + 1) * 0x9E3779B97F4A7C15ULL
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL
    return bits ^ (bits >> 31)


cdef class Leaves:
    """The design's rows are in the order of these `levels`, each of which has an effect for each of the `generators`.

    `scores` and `log_weights` are a fine rule for the standard normal measure, with a power of two of nodes. Node r of
    a level takes, for effect k, the entry that lies r generators[k] / nodes of the way round from a random start.
    """

    def __init__(self, Design design not None, Surrogate surrogate not None, Py_ssize_t levels, Py_ssize_t nodes,
                 generators, scores, log_weights):
        if nodes % LANES or BLOCK_ROWS % nodes or len(scores) & (len(scores) - 1) or len(scores) != len(log_weights):
            raise ValueError(f"{nodes} nodes cannot be taken from these {len(scores)}.")
        self.design, self.surrogate = design, surrogate
        self.levels, self.width, self.nodes = levels, len(generators), nodes
        if not 0 < self.width <= design.width or levels * self.width > design.pattern.sparse:
            raise ValueError("These leaves are not the design's.")
        self.generators, self.scores, self.log_weights = generators, scores, log_weights
        self.totals_at = design.work_size + (1 + design.family.columns) * STRIDE + self.width * nodes
        self.work_size = self.totals_at + levels * nodes + 2 * padded(levels)

    cdef inline Py_ssize_t first_node(self, Py_ssize_t level, Py_ssize_t k, unsigned long long seed) noexcept nogil:
        """Its place in the fine rule, for effect k."""
        return random_bits(seed & NODE_BITS, level * self.width + k) & (self.scores.shape[0] - 1)

    cdef void place_nodes(self, const State* state, Py_ssize_t level, unsigned long long seed, double* offsets,
                          double* totals) noexcept nogil:
        """Fill a row of `offsets` from the mean for each effect, and add the nodes' log weights to the totals."""
        cdef Py_ssize_t k, j, r, at, step, mask = self.scores.shape[0] - 1, nodes = self.nodes
        cdef const double* column
        cdef double* row
        cdef double unit = 1 / sqrt(state.scale), inverse
        for k in range(self.width - 1, -1, -1):
            at = self.first_node(level, k, seed)
            step = self.generators[k] * ((mask + 1) // nodes)
            column, row = state.factor + self.design.pattern.diagonal(level * self.width + k), offsets + k * nodes
            inverse = 1 / column[0]
            for r in range(nodes):
                row[r] = unit * inverse * self.scores[at]
                totals[r] += self.log_weights[at]
                at = (at + step) & mask
            for j in range(k + 1, self.width):
                simd.add_scaled(row, -inverse * column[j - k], offsets + j * nodes, nodes, row)

    cdef void add_prior(self, const State* state, const double* pulls, const double* offsets,
                        double* totals) noexcept nogil:
        cdef Py_ssize_t t, i, j, r, nodes = self.nodes
        cdef Term term
        cdef const double* first
        cdef const double* second
        cdef double slope, curvature
        for t in range(self.surrogate.covariances.count):
            term = self.surrogate.covariances.terms[t]
            for i in range(term.width if term.first < self.width else 0):
                for j in range(i + 1):
                    first, second = offsets + (term.first + i) * nodes, offsets + (term.first + j) * nodes
                    slope = pulls[term.first + i] if i == j else 0
                    curvature = state.precisions[term.block + i * term.width + j] * (0.5 if i == j else 1)
                    for r in range(nodes):
                        totals[r] += first[r] * (slope - curvature * second[r])

    cdef double integrate(self, const State* state, const double* parameters, const double* pulls,
                          unsigned long long seed, const double* x, double* work) noexcept nogil:
        cdef Py_ssize_t block, start, count, length, i, k, r, row, nodes = self.nodes, level = -1
        cdef Py_ssize_t data_columns = self.design.family.columns
        cdef double* centres = work + self.design.eta_at
        cdef double* eta = work + self.design.work_size  # each row once for each node, and then its data likewise
        cdef double* offsets = eta + (1 + data_columns) * STRIDE
        cdef double* totals = work + self.totals_at
        cdef double* highest = totals + self.levels * nodes
        cdef double* sums = highest + padded(self.levels)
        cdef const int* first_columns = &self.design.columns[0, 0]
        cdef const double* data
        cdef double* out
        cdef double entry
        cdef Rows rows
        point_rows_at(&rows, work + self.design.rows_at)
        rows.eta, rows.data, rows.parameters = eta, eta + STRIDE, parameters

        for block in range(self.design.dense.blocks):
            data = self.design.predict(block, x, centres, work)
            length, start = min(<Py_ssize_t>BLOCK_ROWS, self.design.dense.n - block * BLOCK_ROWS), 0
            while start < length:
                count = min(BLOCK_ROWS // nodes, length - start)
                for i in range(count):
                    row = block * BLOCK_ROWS + start + i
                    if first_columns[row] > level * self.width:
                        level += 1
                        out = totals + level * nodes
                        for r in range(nodes):
                            out[r] = 0
                        self.place_nodes(state, level, seed, offsets, out)
                        self.add_prior(state, pulls + level * self.width, offsets, out)
                    out = eta + i * nodes
                    simd.affine(offsets, nodes, 0, self.design.values[0, row], centres[start + i], out)
                    for k in range(1, self.width):
                        simd.add_scaled(out, self.design.values[k, row], offsets + k * nodes, nodes, out)
                    for k in range(data_columns):
                        out, entry = eta + (1 + k) * STRIDE + i * nodes, data[k * STRIDE + start + i]
                        for r in range(nodes):
                            out[r] = entry
                rows.n = count * nodes
                self.design.family.evaluate(&rows)
                for i in range(count):
                    row = first_columns[block * BLOCK_ROWS + start + i]
                    out = totals + (row if self.width == 1 else row // self.width) * nodes
                    simd.add_scaled(out, 1, rows.value + i * nodes, nodes, out)
                start += count

        for level in range(self.levels):
            out, entry = totals + level * nodes, -INFINITY
            for r in range(nodes):
                entry = out[r] if out[r] > entry else entry
            for r in range(nodes):  # a NaN, from an overflow far out, has no weight either
                out[r] = out[r] - entry if out[r] - entry > NEGLIGIBLE else NEGLIGIBLE
            highest[level] = entry
        simd.exp(totals, self.levels * nodes, totals)
        for level in range(self.levels):
            sums[level] = simd.sum(totals + level * nodes, nodes)
        simd.log(sums, self.levels, sums)
        return simd.sum(sums, self.levels) + simd.sum(highest, self.levels)

    cdef void draw_scores(self, unsigned long long seed, Py_ssize_t count, double* out, double* work) noexcept nogil:
        cdef Py_ssize_t level, draw, k, r, nodes = self.nodes, fine = self.scores.shape[0], gap = fine // nodes
        cdef double* totals
        cdef double point
        for level in range(self.levels):
            totals = work + self.totals_at + level * nodes
            for r in range(1, nodes):
                totals[r] += totals[r - 1]
            for draw in range(count):
                point, r = totals[nodes - 1] * (random_bits(~seed, level * count + draw) >> 11) / 2.0**53, 0
                for k in range(nodes - 1):
                    r += totals[k] < point
                for k in range(self.width):
                    out[(draw * self.levels + level) * self.width + k] = self.scores[
                        (self.first_node(level, k, seed) + r * self.generators[k] * gap) & (fine - 1)]
