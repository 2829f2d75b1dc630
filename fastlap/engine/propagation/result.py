"""The answer of expectation propagation, and the measure of its error.

The posterior is the Gaussian times a factor for each row, which at the fixed point is 1 + k3 He_3(z) / 6 + k4 He_4(z) /
24 and so on, in the row's score z and its tilted cumulants. The terms of one row at a time give a direction u its
skewness, sum k3 r^3, where r is the correlation of z with u. They change no mean or variance. Those of two rows add
sum k3 k3' c^2 r r' / 2 to the variance of u, where c is the rows' own correlation. That is the leading error.
"""

import functools
import math

import numpy as np

from fastlap._util.lazy import cached_property
from fastlap._util.types import Array, Mask
from fastlap.engine.cumulants.expansion import MAX_ENTRIES_FOR_ALL_ROWS
from fastlap.engine.cumulants.slices import ParameterSlices, holding_fixed
from fastlap.engine.cumulants.third import ThirdDerivative, weighted_cubes
from fastlap.engine.cumulants.whitened import whitened_chunks
from fastlap.engine.model.precision import DensePrecision
from fastlap.engine.model.protocols import owns_data, require_unchanged
from fastlap.engine.propagation.clusters import Clusters, ClusterSearch
from fastlap.engine.propagation.evidence import corrected_evidence
from fastlap.engine.propagation.marginals import Marginals, marginals_of
from fastlap.engine.propagation.sites import StackedRows
from fastlap.engine.propagation.sweeps import Marginal, NotSettled, Sites
from fastlap.engine.results.bends import Bends
from fastlap.engine.results.deferred import DeferredEvidence
from fastlap.engine.results.laplace import Laplace
from fastlap.engine.results.skew import SkewCorrection

# A unit of kurtosis moves the end of a 95% interval by (z^3 - 3 z) / 24 sds. A share of the variance moves it by about
# as many sds as that share.
END_PER_KURTOSIS = 0.069
# A unit of skewness moves it by (z^2 - 1) / 6, and the product of two skewnesses by (2 z^3 - 5 z) / 18.
END_PER_SKEWNESS = 0.47
END_PER_PAIR = 0.29
# A cluster keeps its whole law if its skewness alone would put such an end more than this many sds out.
MOST_MISFIT = 0.04
# In a large design, draws and predictions leave out the rows that are in no cluster, if those gave no direction that
# was looked at more skewness than this. It moves the end of a 95% interval by under 0.05 sd.
NEGLIGIBLE_SKEWNESS = 0.1


class Propagated(SkewCorrection):
    """The posterior that `laplace` approximates, by expectation propagation over these `rows`.

    It raises `NotSettled` if the sites have no fixed point.

    Attributes
    ----------
    laplace : Laplace
        The Gaussian with the answer's mean and covariance. It is not the one at the mode.
    sweeps, clusters : int
        How many sweeps the sites took, and how many clusters were integrated.
    error : float
        An estimate of the largest error at the end of a 95% interval, in sds. It is made from the `errors`.
    """

    @np.errstate(all="ignore")
    def __init__(self, laplace: Laplace, rows: StackedRows, threads: int) -> None:
        sites = Sites(rows, laplace, threads)
        sites.settle()
        self.sweeps, self._matrices = sites.sweeps, list(zip(rows.matrices, rows.parts, strict=True))
        self._slices: ParameterSlices | None = None
        self.errors: dict[str, float] = {}
        marginal = sites.marginal()

        search = ClusterSearch(sites)
        self.clusters = len(search.clusters.outside)
        if (sites.is_capped & ~search.in_cluster).any():
            raise NotSettled("met a row whose likelihood is nothing like a normal's")
        self._mean, self._parameters, self._cov = sites.mean, sites.parameters, sites.cov.copy()
        self._cubic = sites.tilted.skewness * sites.inverse_sds**3
        is_loose = ~search.in_cluster
        laws = self._integrate_clusters(search.clusters, sites, marginal)
        skewness_of_shift = self._widen_along_shift(sites, search.clusters)
        self.laplace = self._joint_gaussian(laplace, sites, marginal)
        self.mean = self.laplace.mode
        most_skewness = self._find_skewness(sites, is_loose, laws)
        self.bends = self._bends(laws) if laws else None

        self.errors["rows"] = search.loose_skewness**2 / 2
        if self._slices:
            self.errors["parameters"] = self._slices.marginal_size
            self.errors["integration"] = float(np.square(np.log(self.laplace.sd / laplace.sd)[rows.p :]).max()) * 4
        # The shift's error lies along the most skewed direction, which is also where the others are largest.
        self.error = self.errors["shift"] + float(
            np.max([size for name, size in self.errors.items() if name != "shift"])
        )
        is_large = rows.n * rows.p > MAX_ENTRIES_FOR_ALL_ROWS
        if is_large and max(most_skewness, skewness_of_shift, search.loose_skewness) < NEGLIGIBLE_SKEWNESS:
            self._cubic[is_loose] = 0

        evidence = functools.partial(corrected_evidence, sites, marginal)
        self._evidence = DeferredEvidence(evidence if laplace.model.traits.proper else None)
        if not owns_data(laplace.model):
            self._evidence.value()  # found now, so that it outlasts a change to the file

    @property
    def log_evidence(self) -> float | None:
        return self._evidence.value()

    @cached_property
    def third(self) -> ThirdDerivative:
        """The tensor T, which takes another pass over the rows."""
        require_unchanged(self.laplace.model)
        root = self.laplace.internal_precision.dense_root()[: len(self._mean)]
        if self._slices:
            root = holding_fixed(root, self._slices.axes)
        columns, weights = [self._whitened(self._of_clusters).T], [-self._cluster_skewness]
        for matrix, part in self._matrices:
            cubic = self._cubic[part]
            if cubic.any():
                columns += [chunk[:, cubic[rows] != 0] for rows, chunk in whitened_chunks(matrix, root)]
                weights.append(-cubic[cubic != 0])
        of_rows = weighted_cubes(np.hstack(columns), np.concatenate(weights), in_part=False)
        return self._slices.added_to(of_rows) if self._slices else of_rows

    def _evidence_is_at_hand(self) -> bool:
        return True

    def _integrate_clusters(self, clusters: Clusters, sites: Sites, marginal: Marginal | None) -> Marginals | None:
        """Give each cluster's predictor the mean, the variance and the skewness of its marginal."""
        self._of_clusters: Array = np.empty((0, sites.rows.p))  # each one's covariances with the coefficients
        self._cluster_skewness: Array = np.empty(0)
        if not self.clusters:
            return None
        laws, covariances = marginals_of(clusters, sites), clusters.covariances
        if not np.isfinite(laws.misfit).all():
            raise NotSettled("met a predictor whose tail it cannot follow")
        # A member's pull moves the coefficients along its own predictor, less the part of that which is the cluster's.
        members, owners, correlations = clusters.members, clusters.owners, clusters.correlations
        pulls = np.zeros(sites.rows.n)
        pulls[members] = laws.pulls * sites.inverse_sds[members]
        along = laws.mean - np.bincount(owners, laws.pulls * correlations)
        self._mean = self._mean + along @ covariances + sites.cov @ sites.rows.transposed_times(pulls[None])[0]
        if marginal:
            changes = [
                correlations * along[owners] + laws.pulls,
                correlations**2 * (laws.variance - 1 + laws.mean**2)[owners],
                correlations**3 * (laws.skewness * laws.variance**1.5)[owners] - sites.tilted.skewness[members],
            ]
            move = np.einsum("ijk,ik", marginal.sensitivities[..., members], changes)
            self._parameters, self._mean = self._parameters + move, self._mean + move @ marginal.mean_slopes
        self._cov += (covariances.T * (laws.variance - 1)) @ covariances
        self._of_clusters = covariances * np.sqrt(laws.variance)[:, None]
        # The members' cubes stay, for what they have apart from the cluster. This is what they leave of its skewness.
        of_members = np.bincount(owners, sites.tilted.skewness[members] * correlations**3)
        self._cluster_skewness = laws.skewness - of_members * laws.variance**1.5
        outside = clusters.outside
        self.errors["clusters"] = float(np.max(outside * (_departures(laws) + outside / 2)))
        return laws

    def _bends(self, laws: Marginals) -> Bends | None:
        """The whole laws of the clusters that a skewness does not describe."""
        from scipy.special import ndtr

        bent = np.flatnonzero(laws.misfit > MOST_MISFIT)
        if not len(bent):
            return None
        directions = self._whitened(self._of_clusters[bent])
        directions /= np.linalg.norm(directions, axis=1)[:, None]
        return Bends(directions, laws.skewness[bent], ndtr(laws.normal_scores[bent]))

    def _whitened(self, covariances: Array) -> Array:
        """The functions that have these rows of covariances with the coefficients, given the family's parameters."""
        return self.laplace.internal_precision.whiten(np.pad(covariances, [(0, 0), (0, len(self._parameters))]))

    def _widen_along_shift(self, sites: Sites, clusters: Clusters) -> float:
        """Add the leading error to the variance along the trace of T, and return that direction's skewness.

        The variance of every other direction changes along that one, as it does along the intercept if events are
        rare. So its error grows with the number of coefficients, where no skewness need show it.
        """
        rows, cov, cubic = sites.rows, sites.cov, self._cubic
        trace = rows.transposed_times((cubic * sites.sds**2)[None])[0]
        covariances = cov @ trace
        if not trace @ covariances > 0:
            return 0.0
        covariances /= math.sqrt(trace @ covariances)
        along = rows.times(covariances[None])[0]
        weights = cubic * along
        whitened = rows.gram(weights) @ cov
        # The sites already have each row's pair with itself, and a cluster has its members' pairs along its predictor.
        terms = weights * sites.sds**2
        excess = (np.vdot(whitened, whitened.T) - terms @ terms) / 2
        shared = terms[clusters.members] * clusters.correlations**2
        excess -= (np.sum(clusters.sums(shared) ** 2) - shared @ shared) / 2
        self._cov += excess * np.outer(covariances, covariances)
        self.errors["shift"] = float(abs(excess)) / 2
        return abs(float(weights @ along**2))

    def _joint_gaussian(self, laplace: Laplace, sites: Sites, marginal: Marginal | None) -> Laplace:
        mean, cov = self._mean, self._cov
        if marginal:
            across = marginal.cov @ marginal.mean_slopes
            mean = np.append(mean, self._parameters)
            cov = np.block([[cov + marginal.mean_slopes.T @ across, across.T], [across, marginal.cov]])
        try:
            precision = DensePrecision.from_covariance(np.asarray_chkfinite(cov))
        except (np.linalg.LinAlgError, ValueError):
            raise NotSettled("lost its Gaussian") from None
        if marginal:
            root = precision.dense_root()
            self._slices = ParameterSlices(sites.target, sites.point, root, root[sites.rows.p :], sites.hessian)
            mean = mean - precision.unwhiten(self._slices.marginal_trace) / 2
        return Laplace(laplace.coordinates, mean, precision, laplace.model)

    def _find_skewness(self, sites: Sites, is_loose: Mask, laws: Marginals | None) -> float:
        """Set each coordinate's skewness and error. Return the most, by size, that rows outside clusters give one."""
        shear, p, sds = self.laplace.coordinates.shear, sites.rows.p, self.laplace.sd

        def correlations(covariances: Array) -> Array:
            """Those of the coordinates with some functions of the coefficients, given the parameters."""
            padded = np.zeros((len(covariances), len(sds)))
            padded[:, :p] = covariances
            return shear.apply(padded) / sds

        quartic = sites.tilted.kurtosis * sites.inverse_sds**4
        weights = np.array([self._cubic, np.abs(self._cubic) * is_loose, quartic * is_loose])
        self.skewness, by_size, kurtosis = sites.rows.power_sums(correlations(self._cov).T, weights)
        cubes = correlations(self._of_clusters) ** 3
        self.skewness += self._cluster_skewness @ cubes
        if self._slices:
            self.skewness -= self._slices.cubes(self.laplace.root) / sds**3
        errors = by_size**2 / 2 + kurtosis**2 / 6 + END_PER_KURTOSIS * np.abs(kurtosis)
        if laws:
            sizes = _departures(laws)[:, None] * np.abs(cubes)
            errors += END_PER_PAIR * (sizes.sum(axis=0) ** 2 - np.sum(sizes**2, axis=0)) / 2
            errors += np.where(laws.misfit > MOST_MISFIT, 0, laws.misfit) @ np.abs(cubes)
        self.errors["coordinates"] = float(errors.max())
        return float(by_size.max())

    def __repr__(self) -> str:
        return f"Propagated(sweeps={self.sweeps}, clusters={self.clusters}, error={self.error:.3g})"


def _departures(laws: Marginals) -> Array:
    """How far each law is from a normal, as the skewness that would move the end of an interval as far."""
    return np.abs(laws.skewness) + laws.misfit / END_PER_SKEWNESS
