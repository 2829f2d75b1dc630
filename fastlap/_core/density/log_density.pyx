"""The log-partition function, and the log-density likelihoods built on it."""

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport INFINITY, fabs, isfinite
from libc.string cimport memcpy, memset

from fastlap._core.density.design cimport BandedDesign, Design
from fastlap._core.util.clock cimport seconds, signals_due
from fastlap._core.util.parallel cimport ENTRIES_PER_THREAD, parallel_for
from fastlap._core.simd.simd cimport LANES, Band, aligned_empty, gram_work_size, padded, simd
from fastlap._core.targets.target cimport OK, REJECTED, Status, Target

import numpy as np

cdef enum:
    # Groups of LANES offsets in one task for a thread: enough to outweigh handing it out, and few enough to share well.
    GROUPS_PER_TASK = 16

# Past an offset of this many nats, a node whose mass at the centre underflowed could matter.
cdef double FARTHEST_MIRROR = 300
# A sum of exponentials below this may have lost terms to underflow, at 1e-308, so it is taken again the careful way.
cdef double LEAST_SAFE_SUM = 1e-200


ctypedef struct Cells:
    # The intervals of a CellLikelihood, whose docstring has the meaning of these.
    Py_ssize_t count
    const Py_ssize_t* firsts
    const Py_ssize_t* lengths
    const unsigned char* nested
    const double* counts


ctypedef struct MirrorJob:
    # What the threads of Partition.mirrored share. `masses` and `phi` are those at the centre.
    const Band* band
    Py_ssize_t blocks, dim, count
    const double* masses
    const double* offsets
    double* scratch
    double* out
    double phi
    Py_ssize_t scratch_size  # for each worker
    const Cells* cells  # may be NULL
    double* of_cells


cdef void mirror_cells(const MirrorJob* job, const double* lanes, double* totals, double* of_cells,
                       double* work) noexcept nogil:
    """For LANES offsets and then their mirror images, the total mass, and the sum of counts_k log(mass of cell k)."""
    cdef Py_ssize_t b, k, both = 2 * LANES
    cdef const Cells* cells = job.cells
    cdef double* masses = work + both * job.blocks
    cdef Band block = job.band[0]
    memset(totals, 0, both * sizeof(double))
    for b in range(job.blocks):
        block.values, block.offsets = job.band.values + b * block.width * LANES, job.band.offsets + b
        simd.band_mirrored_sums(&block, 1, job.masses + b * LANES, lanes, work + both * b, work + both * b + LANES)
        simd.accumulate(totals, 1, work + both * b, both)
    memset(masses, 0, both * cells.count * sizeof(double))
    for k in range(cells.count):
        if cells.nested[k]:
            memcpy(masses + both * k, masses + both * (k - 1), both * sizeof(double))
        for b in range(cells.firsts[k], cells.firsts[k] + cells.lengths[k]):
            simd.accumulate(masses + both * k, 1, work + both * (b if b < job.blocks else b - job.blocks), both)
    simd.log(masses, both * cells.count, masses)
    simd.combine_rows(masses, both, cells.count, both, cells.counts, of_cells)


cdef void mirror_groups(void* argument, Py_ssize_t task, int worker) noexcept nogil:
    """For each offset of one task, phi(centre +- offset) = phi(centre) + log sum_i masses_i exp(+-psi_i . offset)."""
    cdef MirrorJob* job = <MirrorJob*>argument
    cdef Py_ssize_t j, k, group, first, count
    cdef double* lanes = job.scratch + worker * job.scratch_size
    cdef double[LANES] largest
    cdef double[2 * LANES] sums, of_cells
    for group in range(task * GROUPS_PER_TASK, min((task + 1) * GROUPS_PER_TASK, (job.count + LANES - 1) // LANES)):
        first = group * LANES
        count = min(<Py_ssize_t>LANES, job.count - first)
        memset(largest, 0, sizeof(largest))
        for j in range(job.dim):
            for k in range(LANES):
                lanes[j * LANES + k] = job.offsets[j * job.count + first + k] if k < count else 0
                largest[k] = max(largest[k], fabs(lanes[j * LANES + k]))
        if job.cells:
            mirror_cells(job, lanes, sums, of_cells, lanes + job.dim * LANES)
        else:
            simd.band_mirrored_sums(job.band, job.blocks, job.masses, lanes, sums, sums + LANES)
        simd.log(sums, 2 * LANES, sums)
        for k in range(count):
            if largest[k] < FARTHEST_MIRROR:
                job.out[2 * (first + k)] = job.phi + sums[k]
                job.out[2 * (first + k) + 1] = job.phi + sums[LANES + k]
                if job.cells:
                    job.of_cells[2 * (first + k)] = of_cells[k]
                    job.of_cells[2 * (first + k) + 1] = of_cells[LANES + k]


cdef class Partition(Target):
    """phi(v) = log sum_i weights_i exp(psi_i . v). Its derivatives are the mean and covariance of psi."""

    cdef readonly Design design
    cdef readonly object weights
    cdef double[::1] log_weights

    def __init__(self, Design design not None, const double[::1] weights):
        if weights.shape[0] != design.nodes:
            raise ValueError(f"There are {weights.shape[0]} weights for {design.nodes} nodes.")
        self.design = design
        self.weights = weights
        self.log_weights = aligned_empty(design.nodes)
        simd.log(&weights[0], design.nodes, &self.log_weights[0])
        self.dim = design.dim
        self.order = 2
        self.work_size = padded(design.nodes) + padded(design.work_size) + padded(design.dim)

    cdef double normalise(self, const double* v, double* mass, double* work) noexcept nogil:
        """Fill `mass` with each node's share of the sum, and return phi."""
        self.design.apply(v, mass, work)
        cdef double phi = simd.softmax(mass, &self.log_weights[0], self.design.nodes)
        return phi if isfinite(phi) else self.normalise_huge(v, mass, work)

    cdef double normalise_huge(self, const double* v, double* mass, double* work) noexcept nogil:
        """Normalise where Psi v overflows: find its peak for a scaled v, and subtract that before scaling back."""
        cdef double* scaled = work + padded(self.design.work_size)
        cdef double scale = 1, peak = -INFINITY
        cdef Py_ssize_t i, nodes = self.design.nodes
        for i in range(self.dim):
            scale = max(scale, fabs(v[i]))
        for i in range(self.dim):
            scaled[i] = v[i] / scale
        self.design.apply(scaled, mass, work)
        for i in range(nodes):
            if self.log_weights[i] > -INFINITY:
                peak = max(peak, mass[i])
        for i in range(nodes):  # a node of no weight must not overflow, and the product with zero keeps any NaN
            mass[i] = (mass[i] - peak) * scale if self.log_weights[i] > -INFINITY else 0 * mass[i]
        return peak * scale + simd.softmax(mass, &self.log_weights[0], nodes)

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        cdef double* rest = work + padded(self.design.nodes)
        value[0] = self.normalise(v, work, rest)
        if not isfinite(value[0]):
            return REJECTED
        if grad:
            self.design.moments(work, grad, hess, rest)
        return OK

    def values(self, rows):
        """phi at each row.

        B-splines take LANES rows at once. Their curve stays below its greatest coefficient, so subtracting that
        prevents overflow without a search for the curve's peak.
        """
        cdef BandedDesign design = self.design if isinstance(self.design, BandedDesign) else None
        cdef const double[:, ::1] points = np.ascontiguousarray(rows)
        cdef Py_ssize_t j, k, group, count = points.shape[0], dim = self.dim
        if design is None or not design.sums_to_one or points.shape[1] != dim or count < LANES:
            return super().values(rows)
        cdef const double[::1] weights = self.weights
        cdef double[::1] lanes = aligned_empty(dim * LANES), sums = np.empty(padded(count))
        cdef double[::1] peaks = np.empty(padded(count))
        cdef const double* point
        cdef double peak
        with nogil:
            for group in range((count + LANES - 1) // LANES):
                for k in range(LANES):
                    point = &points[min(group * LANES + k, count - 1), 0]  # the last row fills any spare lanes
                    peak = -INFINITY
                    for j in range(dim):
                        peak = max(peak, point[j])
                    for j in range(dim):
                        lanes[j * LANES + k] = point[j] - peak
                    peaks[group * LANES + k] = peak
                simd.band_exp_sums(&design.band, design.blocks, &weights[0], &lanes[0], &sums[group * LANES])
        result = np.asarray(sums[:count])
        # A sum is lost if a coefficient is far above the curve, or is not finite.
        lost = np.flatnonzero(~(result > LEAST_SAFE_SUM))
        simd.log(&sums[0], count, &sums[0])
        for k in range(count):
            sums[k] += peaks[k]
        result[lost] = super().values(np.asarray(points)[lost])
        return result

    def at_rows(self, const double[:, ::1] points, int order):
        """phi and its derivatives up to an order of 1 or 2, each with an entry for each row."""
        cdef Py_ssize_t i, count = points.shape[0], dim = self.dim, side = dim if order == 2 else 0
        if points.shape[1] != dim:
            raise ValueError(f"This target takes {dim} coordinates.")
        results = np.empty(count), np.empty((count, dim)), np.empty((count, side, side))
        cdef double[::1] values = results[0], work = aligned_empty(self.work_size)
        cdef double[:, ::1] gradients = results[1]
        cdef double[:, :, ::1] hessians = results[2]
        cdef double last_signal_check = seconds()
        with nogil:
            for i in range(count):
                self.evaluate(&points[i, 0], &values[i], &gradients[i, 0], &hessians[i, 0, 0] if side else NULL,
                              &work[0])
                if signals_due(&last_signal_check):
                    with gil:
                        PyErr_CheckSignals()
        return results[:order + 1]

    def mirrored(self, const double[::1] centre, const double[:, ::1] offsets, int threads):
        """phi at centre + offset and at centre - offset, side by side, for each column of `offsets`.

        Splines get both from one exponential. It is NaN where that shortcut does not serve, as for any other basis.
        """
        return self.mirror(centre, offsets, threads, NULL)[0]

    cdef tuple mirror(self, const double[::1] centre, const double[:, ::1] offsets, int threads, const Cells* cells):
        """That, and for any cells the sum of counts_k log(mass of cell k), where the masses at the centre sum to 1."""
        cdef BandedDesign design = self.design if isinstance(self.design, BandedDesign) else None
        cdef Py_ssize_t count = offsets.shape[1], groups = (count + LANES - 1) // LANES
        if not centre.shape[0] == offsets.shape[0] == self.dim:
            raise ValueError(f"This target takes {self.dim} coordinates.")
        result = np.full(2 * count, np.nan), np.full(2 * count if cells else 1, np.nan)
        if design is None or not design.sums_to_one or not count:
            return result
        cdef int workers = min(threads, 1 + count * design.nodes // (2 * ENTRIES_PER_THREAD))
        cdef Py_ssize_t scratch_size = LANES * (self.dim + (2 * (design.blocks + cells.count) if cells else 0))
        cdef double[::1] out = result[0], of_cells = result[1]
        cdef double[::1] work = aligned_empty(self.work_size + workers * scratch_size)
        cdef MirrorJob job = MirrorJob(
            &design.band, design.blocks, self.dim, count, &work[0], &offsets[0, 0], &work[self.work_size], &out[0],
            self.normalise(&centre[0], &work[0], &work[design.nodes]), scratch_size, cells, &of_cells[0],
        )
        with nogil:
            parallel_for(workers, (groups + GROUPS_PER_TASK - 1) // GROUPS_PER_TASK, mirror_groups, &job)
        return result


cdef class PointLikelihood(Target):
    """S . v - n phi(v), for n exact observations whose basis values sum to S."""

    cdef Partition partition
    cdef const double[::1] statistics
    cdef double total

    def __init__(self, Partition partition not None, statistics, double total):
        if len(statistics) != partition.dim:
            raise ValueError(f"There are {len(statistics)} statistics for {partition.dim} basis functions.")
        self.partition = partition
        self.statistics = statistics
        self.total = total
        self.dim = partition.dim
        self.order = 2
        self.work_size = partition.work_size

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        cdef const double* statistics = &self.statistics[0]
        cdef double total = self.total
        cdef Py_ssize_t i
        self.partition.evaluate(v, value, grad, hess, work)
        value[0] = simd.dot(statistics, v, self.dim) - total * value[0]
        if not isfinite(value[0]):
            return REJECTED
        if grad:
            for i in range(self.dim):
                grad[i] = statistics[i] - total * grad[i]
        if hess:
            for i in range(self.dim * self.dim):
                hess[i] *= -total
        return OK

    def values(self, rows):
        """The log-likelihood at each row."""
        log_partitions = self.partition.values(rows)
        with np.errstate(over="ignore", invalid="ignore"):
            return np.dot(rows, self.statistics) - self.total * log_partitions

    def mirrored(self, centre, offsets, points, int threads):
        """phi, and the value less S . v, at `points`: the centre plus and minus each column of `offsets`."""
        phi = self.partition.mirrored(centre, offsets, threads)
        declined = np.isnan(phi)
        phi[declined] = self.partition.values(points[declined])
        return phi, -self.total * phi


cdef struct CellWork:
    # The parts of a CellLikelihood's workspace.
    double* mass  # of each node
    double* residuals  # of each node
    double* by_block  # twice round, so that no loop has to wrap
    double* cell_mass
    double* by_cell  # with one more entry, for the whole axis
    double* means  # a row for each cell, and one for the whole axis
    double* rest


cdef class CellLikelihood(Target):
    """sum_k counts_k log P(cell k) for rounded or censored observations, plus S . v - exact phi(v) for `exact` more.

    Cell k is `lengths[k]` blocks of the partition's banded design from `firsts[k]`, and may wrap round. If it is
    `nested[k]`, it also holds all of cell k - 1. So the tails beyond many censoring times cost one pass together.
    With m_k the mean of psi in cell k, m its overall mean and n the number of observations, a node i of mass P_i
    has the residual r_i = P_i (sum of counts_k / P(cell k) over its cells - n). Then

        gradient = S + Psi' r,      Hessian = Psi' diag(r) Psi - sum_k counts_k m_k m_k' + n m m'.
    """

    cdef Partition partition
    cdef BandedDesign design
    cdef const Py_ssize_t[::1] firsts, lengths
    cdef const unsigned char[::1] nested
    cdef const double[::1] counts, statistics
    cdef Py_ssize_t cells
    cdef double exact, total

    def __init__(self, Partition partition not None, firsts, lengths, nested, counts, statistics, double exact):
        self.partition = partition
        self.design = partition.design
        self.firsts = firsts
        self.lengths = lengths
        self.nested = nested.view(np.uint8)
        self.counts = counts
        blocks = self.design.blocks
        if not (len(firsts) == len(lengths) == len(nested) == len(counts) and not nested[0] and 0 <= firsts.min()
                and firsts.max() < blocks and lengths.max() <= blocks and len(statistics) == partition.dim):
            raise ValueError(f"These cells do not fit a rule of {blocks} blocks.")
        self.cells = len(counts)
        self.statistics = statistics
        self.exact = exact
        self.total = exact + np.sum(counts)
        self.dim = partition.dim
        self.order = 2
        self.work_size = (2 * self.design.nodes + padded(2 * blocks) + 2 * padded(self.cells + 1)
                          + padded((self.cells + 1) * self.dim) + partition.work_size + gram_work_size(self.dim))

    cdef Status evaluate(self, const double* v, double* value, double* grad, double* hess,
                         double* work) noexcept nogil:
        cdef CellWork parts
        parts.mass = work
        parts.residuals = parts.mass + self.design.nodes
        parts.by_block = parts.residuals + self.design.nodes
        parts.cell_mass = parts.by_block + padded(2 * self.design.blocks)
        parts.by_cell = parts.cell_mass + padded(self.cells + 1)
        parts.means = parts.by_cell + padded(self.cells + 1)
        parts.rest = parts.means + padded((self.cells + 1) * self.dim)

        value[0] = self.log_likelihood(v, parts)
        if not isfinite(value[0]):
            return REJECTED
        if grad:
            self.fill_gradient(parts, grad)
            if hess:
                self.fill_hessian(parts, hess)
        return OK

    def mirrored(self, const double[::1] centre, const double[:, ::1] offsets, points, int threads):
        """As for a PointLikelihood."""
        cdef Cells cells = Cells(self.cells, &self.firsts[0], &self.lengths[0], &self.nested[0], &self.counts[0])
        phi, of_cells = self.partition.mirror(centre, offsets, threads, &cells)
        rest = of_cells + (self.total - self.exact) * self.partition(centre, 0)[0] - self.total * phi
        declined = np.isnan(phi)
        others = points[declined]
        phi[declined], rest[declined] = self.partition.values(others), self.values(others) - others @ self.statistics
        return phi, rest

    cdef double log_likelihood(self, const double* v, CellWork work) noexcept nogil:
        """The value. It leaves the mass of each node and of each cell in the workspace."""
        cdef Py_ssize_t b, k, blocks = self.design.blocks
        cdef double cell_mass, phi = self.partition.normalise(v, work.mass, work.rest)
        simd.lane_sums(work.mass, blocks, work.by_block)
        memcpy(work.by_block + blocks, work.by_block, blocks * sizeof(double))
        for k in range(self.cells):
            cell_mass = work.cell_mass[k - 1] if self.nested[k] else 0
            for b in range(self.firsts[k], self.firsts[k] + self.lengths[k]):
                cell_mass += work.by_block[b]
            work.cell_mass[k] = cell_mass
        simd.log(work.cell_mass, self.cells, work.by_cell)
        cdef double of_cells = simd.dot(&self.counts[0], work.by_cell, self.cells)
        return of_cells + simd.dot(&self.statistics[0], v, self.dim) - self.exact * phi

    cdef void fill_gradient(self, CellWork work, double* grad) noexcept nogil:
        """It follows log_likelihood(), and leaves the residuals in the workspace."""
        cdef Py_ssize_t b, i, k, blocks = self.design.blocks
        cdef double count_per_mass = 0, excess
        memset(work.by_block, 0, 2 * blocks * sizeof(double))
        for k in range(self.cells - 1, -1, -1):
            count_per_mass += self.counts[k] / work.cell_mass[k]
            for b in range(self.firsts[k], self.firsts[k] + self.lengths[k]):
                work.by_block[b] += count_per_mass
            if not self.nested[k]:
                count_per_mass = 0
        for b in range(blocks):
            excess = work.by_block[b] + work.by_block[b + blocks] - self.total
            for i in range(LANES):
                work.residuals[b * LANES + i] = excess * work.mass[b * LANES + i]
        self.design.adjoint(work.residuals, 0, blocks, grad, work.rest)
        for i in range(self.dim):
            grad[i] += self.statistics[i]

    cdef void fill_hessian(self, CellWork work, double* hess) noexcept nogil:
        """It follows fill_gradient(). The terms in m_k and m are one weighted Gram matrix of those means."""
        cdef Py_ssize_t i, k, blocks = self.design.blocks, cells = self.cells, dim = self.dim
        for k in range(cells):
            self.design.adjoint(work.mass, self.firsts[k], self.lengths[k], work.means + k * dim, work.rest)
            if self.nested[k]:
                for i in range(dim):
                    work.means[k * dim + i] += work.cell_mass[k - 1] * work.means[(k - 1) * dim + i]
            for i in range(dim):
                work.means[k * dim + i] /= work.cell_mass[k]
            work.by_cell[k] = -self.counts[k]
        self.design.adjoint(work.mass, 0, blocks, work.means + cells * dim, work.rest)
        work.by_cell[cells] = self.total
        simd.gram(work.means, dim, cells + 1, dim, work.by_cell, NULL, hess, work.rest)
        simd.band_gram(&self.design.band, blocks, work.residuals, dim, hess)
