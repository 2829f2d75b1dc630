"""What posteriors with atoms have in common, whether or not they also have a continuous part."""

from abc import abstractmethod

import numpy as np

from fastlap._util.types import Array
from fastlap.densities.results.atomic.atoms import Atoms, wrap_into_period
from fastlap.densities.results.atomic.distributions import leading_sums
from fastlap.densities.results.contract import Ensemble
from fastlap.densities.results.estimates import Estimate
from fastlap.densities.results.moments import column_moments

# The median and these quantiles give a rough centre and scale for moments. They are far out, since a single atom may
# hold nearly everything.
LOCATION_QUANTILES = np.array([1e-4, 0.5, 1 - 1e-4])


class AtomicEnsemble(Ensemble):
    """The questions that need only sums over the atoms.

    `atoms` are those that were seen. The `support` of the draws has their values, and may have others.
    """

    def __init__(self, atoms: Atoms, support: Array) -> None:
        self.space = atoms.axis
        self.atoms = atoms
        self.support = support

    @property
    @abstractmethod
    def shares(self) -> Array:
        """The probabilities by draw, with a column for each of the `support` and then for any continuous part."""

    def atom_estimates(self, level: float) -> dict[float, Estimate]:
        columns = self.shares[:, np.searchsorted(self.support, self.atoms.values)]
        rows = np.transpose(Estimate.of(columns, level)).tolist()
        return {value: Estimate(*row) for value, row in zip(self.atoms.values.tolist(), rows, strict=True)}

    def moments(self) -> dict[str, Array]:
        low, centre, high = self.fitted.ppf(LOCATION_QUANTILES)
        scale = max(high - low, np.ptp(self.atoms.values)) or 1.0
        return column_moments(self.expectations, self.nodes, self.space, centre, scale)

    def _atoms_between(self, ends: Array) -> Array:
        """The probability by draw of the atoms from ends[0] to ends[1], inclusive."""
        low, high = wrap_into_period(self.atoms.axis, ends)
        first, last = np.searchsorted(self.support, low), np.searchsorted(self.support, high, side="right")
        sums = leading_sums(self.shares)
        below = sums[:, : len(self.support) + 1] / sums[:, -1:]
        between = below[:, last] - below[:, first]
        if not self.space.periodic:
            return between
        all_atoms = below[:, np.full(low.shape, -1)]
        whole_period, across_seam = ends[1] - ends[0] >= np.ptp(self.space.bounds), low > high
        return np.where(whole_period, all_atoms, np.where(across_seam, between + all_atoms, between))

    def _entropies_of_shares(self) -> Array:
        return -np.sum(self.shares * np.log(np.where(self.shares > 0, self.shares, 1)), axis=1)


def greatest_atoms(estimates: dict[float, Estimate], count: int) -> dict[float, Estimate]:
    """At most this many of the most probable atoms, in ascending order of their values."""
    by_probability = sorted(estimates, key=lambda value: -estimates[value].value)
    return {value: estimates[value] for value in sorted(by_probability[:count])}
